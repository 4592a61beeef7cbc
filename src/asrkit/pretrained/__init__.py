"""Published model families. Each has a folder with all that is particular to it."""

__all__: list[str] = []
