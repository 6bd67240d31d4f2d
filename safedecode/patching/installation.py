"""`install`: patch the tokenizer libraries' classes in this process, and restore them."""

from __future__ import annotations

import importlib
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

from ..locks import ProcessLock
from ..policy import OnInvalid
from ..report import Report, Substitute
from .activation import get_serialized_options
from .id_warnings import StderrIdReporter, log_id_warnings
from .import_hook import MODULE_NAMES, ImportHook
from .libraries import LibraryPatcher
from .messages import write_message
from .options import PatchOptions, create_default_options, parse_options
from .patch_set import PatchSet

_installation: Installation | None = None
_lock = ProcessLock()


class Installation:
    """The handle that `install` returns."""

    def __init__(self, options: PatchOptions) -> None:
        self._options = options
        self._patches = PatchSet()
        self._library_patcher = LibraryPatcher(self._patches, options)
        self._import_hook = ImportHook(self.patch_module)

    @property
    def report(self) -> Report:
        """The totals of the guarded calls in this process. An id counts each time that it is decoded."""
        return self._options.policy.totals.copy()

    def uninstall(self) -> None:
        """Restore the libraries' original methods."""
        self._options.is_active = False
        self._import_hook.unregister()
        self._patches.undo_all()

    def patch_module(self, module_name: str) -> None:
        """The callback of the import hooks. Idempotent."""
        if self._options.is_active:
            self._library_patcher.patch_module(module_name)

    def _start_patching(self) -> None:
        self._import_hook.register()
        self._patch_loaded_modules()

    def _patch_loaded_modules(self) -> None:
        for module_name in MODULE_NAMES:
            if sys.modules.get(module_name) is not None:
                # `import_module` waits for an import in another thread. If this thread is still importing the
                # module, the start-up hook patches it afterwards.
                spec = getattr(importlib.import_module(module_name), "__spec__", None)
                if not getattr(spec, "_initializing", False):
                    self.patch_module(module_name)


def install(
    *,
    on_invalid: OnInvalid | None = None,
    replacement: str | None = None,
    id_map: Mapping[Any, Substitute] | None = None,
    mask_logits: bool | None = None,
) -> Installation:
    """Handle each tokenizer call in this process that has an invalid id, as a `SafeDecoder` would.

    `replacement` defaults to "⁇". With `mask_logits`, transformers and mlx-lm do not sample ids that a
    model's tokenizer lacks. A second call returns the same handle, and changes only the options it names.

    >>> installation = safedecode.install()
    >>> processor.decode([22557, 32005, 1526]), installation.report.counts
    ('Hello world', {32005: 1})
    >>> installation.uninstall()
    """
    global _installation
    with _lock.get_lock():
        installation = _installation
        is_new = installation is None or not installation._options.is_active
        if installation is None or is_new:
            installation = Installation(_create_initial_options())
        options = installation._options
        options.policy = options.policy.with_options(on_invalid, replacement, id_map)
        if mask_logits is not None:
            options.mask_logits = bool(mask_logits)
        _installation = installation
    # Outside the lock: patching may wait for an import whose hook is waiting for the lock.
    if is_new:
        installation._start_patching()
    elif mask_logits:
        installation._patch_loaded_modules()
    return installation


def _create_initial_options() -> PatchOptions:
    """The options of `run` or `enable` are the defaults, which a program's own `install` call overrides."""
    options = create_default_options()
    if (serialized_options := get_serialized_options()) is None:
        log_id_warnings(options)
        return options
    try:
        options = parse_options(serialized_options)
    except ValueError as error:
        write_message(
            f"using the default options, since `run` or `enable` passed invalid options "
            f"{reprlib.repr(serialized_options)}: {error}"
        )
    StderrIdReporter(options).start_reporting()
    return options
