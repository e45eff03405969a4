"""`python -m jaxiq` is the `jaxiq` command."""

from .cli.main import main

raise SystemExit(main())
