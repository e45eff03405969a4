"""`python -m jaxiq` is the `jaxiq` command."""

from .cli.main import start

raise SystemExit(start())
