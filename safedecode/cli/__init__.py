"""The `safedecode` command."""

from .app import main

__all__ = ["main"]
