"""Apply patches to third-party classes and modules, and undo them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from types import ModuleType
from typing import Any, TypeAlias

from ..method_patching import replace_method

Function: TypeAlias = Callable[..., Any]


class PatchSet:
    """The patches of one installation. Each operation is idempotent."""

    def __init__(self) -> None:
        self._patched_members: set[tuple[type, str]] = set()
        self._replacements: list[object] = []
        self._undo_actions: list[Callable[[], None]] = []

    def patch_method(self, owner: type, name: str, create_patch: Callable[[Function], Function]) -> None:
        """Replace a method that `owner` itself defines with `create_patch(original)`."""
        if (owner, name) in self._patched_members:
            return
        if name not in vars(owner):
            raise AttributeError(f"class {owner.__name__} does not define {name}")
        original = vars(owner)[name]
        patch = create_patch(original)
        replace_method(owner, name, patch)
        self._record_member(owner, name, original, patch)

    def watch_subclasses(self, root: Any, callback: Callable[[type], None]) -> None:
        """Call `callback` with each existing descendant of `root`, and with each later one."""
        if (root, "__init_subclass__") in self._patched_members:
            return
        original = vars(root).get("__init_subclass__")

        def initialize_subclass(subclass: Any, /, **kwargs: Any) -> None:
            if original is None:
                super(root, subclass).__init_subclass__(**kwargs)
            else:
                original.__get__(None, subclass)(**kwargs)
            callback(subclass)

        root.__init_subclass__ = patch = classmethod(initialize_subclass)
        self._record_member(root, "__init_subclass__", original, patch)
        descendants = root.__subclasses__()
        for descendant in descendants:
            descendants += descendant.__subclasses__()
            callback(descendant)

    def patch_function(self, original: Function, create_patch: Callable[[Function], Function]) -> None:
        """Replace a module-level function, as `replace_global` does."""
        self.replace_global(original, lambda function: update_wrapper(create_patch(function), function))

    def replace_global(self, original: Any, create_replacement: Callable[[Any], object]) -> None:
        """Replace `original` in every loaded module, which includes copies made by `from ... import`."""
        if not self.is_replacement(original):
            replacement = create_replacement(original)
            self._replacements.append(replacement)
            _rebind_globals(original, replacement)
            self._undo_actions.append(partial(_rebind_globals, replacement, original))

    def is_replacement(self, value: object) -> bool:
        return any(value is replacement for replacement in self._replacements)

    def undo_all(self) -> None:
        while self._undo_actions:
            self._undo_actions.pop()()

    def _record_member(self, owner: type, name: str, original: object, patch: object) -> None:
        self._patched_members.add((owner, name))
        self._undo_actions.append(partial(_restore_member, owner, name, original, patch))


def _restore_member(owner: type, name: str, original: object, patch: object) -> None:
    if vars(owner).get(name) is not patch:  # other code has wrapped the patch, and must keep its wrapper
        return
    if original is None:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def _rebind_globals(old_value: object, new_value: object) -> None:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # `vars` would execute a module of `importlib.util.LazyLoader`.
            namespace = ModuleType.__getattribute__(module, "__dict__")
            namespace.update(
                {name: new_value for name, value in list(namespace.items()) if value is old_value}
            )
