"""The `jaxiq` command: arguments in, a table out."""
