"""Validate and compile regular expressions for use as stops, and cache the results."""

from __future__ import annotations

import re
import reprlib
import sys
from typing import Any, Final, final

from ..locks import ProcessLock
from . import pattern_variants
from .match_deadline import MatchDeadline
from .pattern_prefix import create_first_character_prefix
from .pattern_syntax import (
    Element,
    ElementType,
    find_unsupported_syntax,
    looks_ahead,
    looks_behind,
    split_pattern,
)
from .prefix_reader import read_prefix
from .regex_flags import compile_source, find_initial_flags, get_regex_flags
from .regex_translation import PatternTranslator

MAX_PATTERNS: Final = 100
MAX_PATTERN_LENGTH: Final = 1000  # characters
MAX_CACHED_SIZE: Final = 50_000  # the total `size` of the cached patterns; at most about 20 MB
MAX_CACHED_PATTERN_SIZE: Final = 5000

_MIN_CACHED_SIZE: Final = 200  # accounts for a pattern's fixed overhead
_MAX_CACHED_NAMES: Final = 4096
_MAX_DEFERRED_SIZE: Final = 500  # a larger pattern is compiled at once, so that no step stalls


@final
class StopPattern:
    """A pattern with its variants from `pattern_variants.py`. Each is compiled on its first use."""

    def __init__(self, original: Any, translation: str | None, flags: int, size: int) -> None:
        regex_flags = get_regex_flags()
        self.original = original
        self.source: str = original.pattern
        self.size = size
        self._translation = translation
        self._flags = flags
        if self._flags & regex_flags["REVERSE"]:
            raise ValueError(f"stop: the pattern {reprlib.repr(self.source)} has the REVERSE flag; remove it")
        flag_letters = "".join([letter for letter in "MWX" if self._flags & regex_flags[letter]]).lower()
        self._elements: list[Element] = split_pattern(
            self.source if translation is None else translation,
            flag_letters,
            bool(self._flags & regex_flags["VERSION1"]),
        )
        if (syntax := find_unsupported_syntax(self._elements)) is not None:
            raise ValueError(
                f"stop: the pattern {reprlib.repr(self.source)} has {syntax}, which a stream cannot match"
            )
        self.looks_ahead = looks_ahead(self._elements)
        self.looks_behind = looks_behind(self._elements)
        self.has_keep = any(element.type is ElementType.KEEP for element in self._elements)
        self._compiled_by_source: dict[str, Any] = {self.source: original} if translation is None else {}
        self._variants: dict[object, Any] = {}
        self._named_specials: dict[str, bool] = {}
        ignores_case = bool(self._flags & regex_flags["IGNORECASE"])
        has_full_case_folding = ignores_case and self._flags & regex_flags["FULLCASE"]  # "ß" can match "ss"
        prefix = None if has_full_case_folding else read_prefix(self._elements, self._flags, ignores_case)
        self.has_source_prefix = prefix is not None
        self.prefix = prefix or create_first_character_prefix(
            self._get_variant(pattern_variants.write_context_free_variant)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return StopPattern, (self.original, self._translation, self._flags, self.size)

    def get_certain_variant(self) -> Any:
        return self._get_variant(pattern_variants.write_certain_variant)

    def get_possible_variant(self) -> Any:
        return self._get_variant(pattern_variants.write_possible_variant)

    def get_final_variant(self) -> Any:
        return self._get_variant(pattern_variants.write_final_variant)

    def names_special(self, name: str, deadline: MatchDeadline) -> bool:
        is_named = self._named_specials.get(name)
        if is_named is None:
            variant = self._get_variant(pattern_variants.write_naming_variant)
            is_named = deadline.run(self.source, variant.fullmatch, name, 0, len(name), False) is not None
            if len(self._named_specials) < _MAX_CACHED_NAMES:
                self._named_specials[name] = is_named
        return is_named

    def _get_variant(self, write_variant: Any) -> Any:
        variant = self._variants.get(write_variant)
        if variant is None:
            source = write_variant(self._elements)
            if (
                source not in self._compiled_by_source
            ):  # the variants of a pattern without assertions are equal
                self._compiled_by_source[source] = self._compile_source(source)
            variant = self._variants[write_variant] = self._compiled_by_source[source]
        return variant

    def _compile_source(self, source: str) -> Any:
        try:
            return compile_source(source, self._flags, self.original)
        except RecursionError:
            raise _make_nesting_error() from None


@final
class _PatternCache:
    """Evicts the oldest patterns when the total size exceeds `MAX_CACHED_SIZE`."""

    def __init__(self) -> None:
        self.patterns: dict[object, StopPattern] = {}
        self._total_size = 0
        self._lock = ProcessLock()

    def add(self, pattern: StopPattern) -> None:
        with self._lock.get_lock():
            if pattern.original in self.patterns:
                return
            self.patterns[pattern.original] = pattern
            self._total_size += _get_cached_size(pattern)
            while self._total_size > MAX_CACHED_SIZE:
                self._total_size -= _get_cached_size(self.patterns.pop(next(iter(self.patterns))))


_CACHE: Final = _PatternCache()


def is_pattern(value: object) -> bool:
    return isinstance(value, re.Pattern) or type(value) is getattr(sys.modules.get("regex"), "Pattern", None)


def compile_stop_patterns(patterns: list[Any]) -> list[StopPattern]:
    """Check the size limits of all `patterns` first, and only then compile those that are not cached."""
    if len(patterns) > MAX_PATTERNS:
        raise ValueError(f"stop: at most {MAX_PATTERNS} stop patterns are allowed, got {len(patterns):,}")
    translator = PatternTranslator()
    cached_patterns = [_CACHE.patterns.get(pattern) for pattern in patterns]
    translations: list[tuple[str | None, int]] = []
    for pattern, cached_pattern in zip(patterns, cached_patterns, strict=True):
        if cached_pattern is None:
            translations.append(_translate_pattern(pattern, translator))
        else:
            translator.add_size(cached_pattern.size)
            translations.append((None, 0))
    deadline = MatchDeadline()
    return [
        cached_patterns[index] or _compile_pattern(patterns[index], translation, size, deadline)
        for index, (translation, size) in enumerate(translations)
    ]


def _translate_pattern(pattern: Any, translator: PatternTranslator) -> tuple[str | None, int]:
    """Return the source for `regex` and its size. A pattern of `regex` gives (None, 0)."""
    source: object = pattern.pattern
    if not isinstance(source, str):
        raise TypeError(
            f"stop: the pattern {reprlib.repr(source)} must be compiled from a str, not from bytes"
        )
    if len(source) > MAX_PATTERN_LENGTH:
        raise ValueError(
            f"stop: a pattern has at most {MAX_PATTERN_LENGTH:,} characters, got {len(source):,}"
        )
    if not isinstance(pattern, re.Pattern):
        return None, 0
    previous_size = translator.size
    try:
        translation = translator.translate(pattern)
    except RecursionError:
        raise _make_nesting_error() from None
    return translation, translator.size - previous_size


def _compile_pattern(
    original: Any, translation: str | None, size: int, deadline: MatchDeadline
) -> StopPattern:
    try:
        flags = find_initial_flags(original) if translation is None else get_regex_flags()["VERSION1"]
        pattern = StopPattern(original, translation, flags, size)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "stop patterns need the package regex; run `pip install regex`", name="regex"
        ) from error
    # A prefix that was read from the source requires a character, so the pattern cannot match the empty text.
    if not pattern.has_source_prefix or _get_cached_size(pattern) > _MAX_DEFERRED_SIZE:
        pattern.get_certain_variant()
        if deadline.run(pattern.source, pattern.get_final_variant().match, "", 0, 0, False):
            raise ValueError(f"stop: the pattern {reprlib.repr(pattern.source)} matches the empty text")
    if _get_cached_size(pattern) <= MAX_CACHED_PATTERN_SIZE:
        _CACHE.add(pattern)
    return pattern


def _get_cached_size(pattern: StopPattern) -> int:
    """A pattern of `regex` has no node count, so its memory is converted at about 100 bytes per node."""
    return max(pattern.size or sys.getsizeof(pattern.original) // 100, _MIN_CACHED_SIZE)


def _make_nesting_error() -> ValueError:
    return ValueError("stop: a pattern's groups are nested too deeply")
