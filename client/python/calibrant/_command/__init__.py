"""The SDK's command. It reads the files that need Python's libraries, with those libraries."""

from calibrant._command.observe import main

__all__ = ["main"]
