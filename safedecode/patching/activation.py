"""The start-up entry point of `run` and `enable`: call `install` when a tokenizer library is imported.

Existing `.pth` files call `activate_guard`, so its module, name and signature are part of their format.
This module loads before the program, so the import rule in `import_hook.py` applies.
"""

import os
import sys

from .import_hook import ImportHook
from .messages import write_message

OPTIONS_VARIABLE = "SAFEDECODE_RUN"  # the environment variable with the serialized options of `run`

_serialized_options: str | None = None


def activate_guard(stored_options: str | None = None) -> None:
    """Register the import hook, once. The options of `run` take precedence over `stored_options`."""
    global _serialized_options
    if _serialized_options is None:
        _serialized_options = os.environ.get(OPTIONS_VARIABLE) or stored_options
        _hook.register()


def get_serialized_options() -> str | None:
    """Return the options of `run` or `enable`, or None if neither applies to this process."""
    return _serialized_options


def _install_on_import(module_name: str) -> None:
    """Imports that are already in progress call this too, since `install`'s hook does not see them."""
    try:
        from .installation import install

        installation = install()
    except Exception as error:
        if _hook in sys.meta_path:
            write_message(f"{sys.executable} runs unguarded: {type(error).__name__}: {error}")
    else:
        installation.patch_module(module_name)
    _hook.unregister()


_hook = ImportHook(_install_on_import)
