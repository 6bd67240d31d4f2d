"""Write to standard error directly, since a program's logging configuration may hide a warning.

This module loads before the program, so the import rule in `import_hook.py` applies.
"""

import sys

_written_keys: set[object] = set()


def write_message(message: str) -> None:
    """Write one line. Control characters, as in a model name or an error message, are escaped."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in message)
    if sys.__stderr__ is not None:
        try:
            sys.__stderr__.write(f"safedecode: {line}\n")
            sys.__stderr__.flush()
        except (OSError, ValueError):  # the stream is closed
            return


def report_failure(library: str, action: str, error: Exception) -> None:
    """Report that `action` failed for the top-level package `library`, once per process and cause."""
    cause = f"{type(error).__name__}: {error}"
    if (library, cause) not in _written_keys:
        _written_keys.add((library, cause))
        write_message(f"cannot {action} in {library} {_get_version(library)}: {cause}")


def _get_version(library: str) -> str:
    from importlib import metadata

    try:
        return str(getattr(sys.modules.get(library), "__version__", None) or metadata.version(library))
    except metadata.PackageNotFoundError:
        return "(unknown version)"
