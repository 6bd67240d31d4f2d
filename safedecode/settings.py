"""Detect a change to the settings of a tokenizer that can change without a call to a mutator."""

from __future__ import annotations

from collections.abc import Callable
from typing import final


@final
class SettingsSnapshot:
    """The values of the instance attributes `names`, and the result of `compute_setting`, at one time."""

    def __init__(
        self, tokenizer: object, names: tuple[str, ...], compute_setting: Callable[[], object] | None = None
    ) -> None:
        attributes = getattr(tokenizer, "__dict__", None)
        self._attributes: dict[str, object] = attributes if isinstance(attributes, dict) else {}
        self._names = list(names) if isinstance(attributes, dict) else []
        self._compute_setting = compute_setting
        self.values: list[object] = []
        for name in self._names:
            value = self._attributes.get(name)
            self.values.append(value.copy() if isinstance(value, dict) else value)
        if compute_setting is not None:
            self.values.append(compute_setting())

    def is_current(self) -> bool:
        """Return whether no setting has changed. Every decode calls this."""
        for index, name in enumerate(self._names):
            value = self._attributes.get(name)
            if value is not self.values[index] and value != self.values[index]:
                return False
        return self._compute_setting is None or self._compute_setting() == self.values[-1]
