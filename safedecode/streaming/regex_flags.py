"""The flags of the `regex` package, and those with which one of its patterns was compiled."""

from __future__ import annotations

import copyreg
import re
import reprlib
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any, Final

_NON_INITIAL_INLINE_FLAGS: Final = re.compile(r"(?<!\A)\(\?([\w-]+)\)")
_SCOPED_FLAG_LETTERS: Final = "AFILMSWX"


@cache
def get_regex_flags() -> dict[str, int]:
    """Return the flags by name, as ints: an operation on a member of `RegexFlag` runs Python code."""
    import regex  # not at module level: a program under `safedecode run` may have a module of that name

    return {name: int(flag) for name, flag in regex.RegexFlag.__members__.items()}


def find_initial_flags(pattern: Any) -> int:
    """Return the flags that apply at the start of a pattern of `regex`.

    `pattern.flags` are those at its end. They differ after inline flags, as in `a(?i)b`, so the source is
    compiled with each possible value until the result equals `pattern`.
    """
    import regex

    final_flags: int = pattern.flags
    letters = "".join(_NON_INITIAL_INLINE_FLAGS.findall(pattern.pattern)).upper()
    changed_flags = [get_regex_flags()[letter] for letter in _SCOPED_FLAG_LETTERS if letter in letters]
    if not changed_flags:
        return final_flags
    # UNICODE is implied, but passing it explicitly changes the compiled code.
    changed_flags.append(get_regex_flags()["UNICODE"])
    get_state: Any = copyreg.dispatch_table[type(pattern)]  # patterns compare only by identity
    expected_state = get_state(pattern)
    for toggled_count in range(len(changed_flags) + 1):
        for toggled_flags in combinations(changed_flags, toggled_count):
            flags = final_flags ^ sum(toggled_flags)
            # Some flags are mutually exclusive, or make the source invalid.
            with suppress(regex.error, ValueError):
                if get_state(compile_source(pattern.pattern, flags, pattern)) == expected_state:
                    return flags
    raise ValueError(
        f"stop: the initial flags of the pattern {reprlib.repr(pattern.pattern)} cannot be determined; "
        "write its inline flags as a group, such as (?i:...)"
    )


def compile_source(source: str, flags: int, original: object) -> Any:
    """Compile `source` with the named lists of the pattern `original`, without filling `regex`'s cache."""
    import regex

    named_lists = getattr(original, "named_lists", {})
    return regex.compile(source, flags, ignore_unused=True, cache_pattern=False, **named_lists)
