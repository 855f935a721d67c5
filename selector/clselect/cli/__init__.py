"""The command line."""

from clselect.cli.main import main

__all__ = ["main"]
