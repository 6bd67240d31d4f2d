"""The reference model of docs/streaming.md: after each id, decode everything and search all text again."""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, product, takewhile
from typing import Any, NamedTuple

import regex

BROKEN = "\ufffd"
# No assertion in the tested patterns looks more than two characters ahead.
CONTINUATIONS = ["".join(characters) for length in range(3) for characters in product("ab. ", repeat=length)]
FORWARD_ASSERTION = re.compile(r"\(\?[=!]|\\b|(?<!\\)\$")


class PolicyError(Exception):
    """The policy raises."""


class Character(NamedTuple):
    """One character of a view. A skipped special token's characters have `start == end`."""

    start: int
    end: int
    special_position: int | None
    special_count: int  # ids up to and including this character's special token; 0 for other characters
    is_interior: bool  # whether the character continues a special token


class Match(NamedTuple):
    """Ordered by precedence."""

    end: int
    special_count: int
    start: int
    negative_length: int
    text: str
    special_position: float
    source: str


@dataclass
class Model:
    decode: Any  # ids -> the native decoder's text
    clean_up: Any  # text -> text
    completions: list  # ids that complete any character
    get_skipped_name: Any  # id -> the name of a skipped special token
    is_valid: Any
    get_substitute: Any  # invalid id -> a valid id or None
    stop: list
    stop_ids: list
    stop_after: str | None
    include_stop: bool
    min_tokens: int
    healed: str

    items: tuple = ()  # per id, the valid id that it stands for, or None
    invalid: tuple = ()  # (id, position)
    emitted: str = ""
    # By a stop's source: the offset and the position from which it sees the text, and its context.
    origins: dict = field(default_factory=dict)
    passed_matches: frozenset = frozenset()  # matches that were certain before `min_tokens`
    unconfirmed_match: Match | None = None
    stop_match: Match | None = None
    held_special_position: float = float("inf")
    stopped: bool = False
    flushed: bool = False
    stop_reason: Any = None
    is_finished: bool = False
    final_length: float = float("inf")

    def step(self, token_id):
        if self.stopped:
            return ""
        may_stop, item = len(self.items) >= self.min_tokens, token_id
        is_stop_id = may_stop and token_id in self.stop_ids
        if is_stop_id and not (self.include_stop and self.is_valid(token_id)):
            item = None
        elif not self.is_valid(token_id):
            item = self.get_substitute(token_id)
            self.invalid += ((token_id, len(self.items)),)
        self.items += (item,)
        previous_length = len(self.emitted)
        self.search_text(self.get_stable_text(), may_stop)
        if not self.stopped and may_stop and self.is_named(item) and self.would_match(self.get_whole_text()):
            self.finish(self.get_whole_text(), may_stop)
        if is_stop_id and not self.stopped:
            self.finish(self.get_whole_text(), may_stop)
            self.stop_reason, self.stopped = self.stop_reason if self.stopped else token_id, True
        return self.emitted[previous_length:]

    def flush(self, drop_unfinished):
        previous_length = len(self.emitted)
        if not (self.stopped or self.flushed):
            text = self.get_complete_characters() if drop_unfinished else self.get_whole_text()
            self.finish(text, len(self.items) > self.min_tokens)
        self.flushed = True
        return self.emitted[previous_length:]

    def set_stops(self, stop, stop_ids):
        if self.stopped or self.flushed:
            return
        text, active_stops = self.get_stable_text(), self.stop if self.stop_after is None else []
        new_origin = len(text), len(self.items), text[-1:]
        self.origins = {item: self.get_origin(item) if item in active_stops else new_origin for item in stop}
        self.stop, self.stop_ids, self.stop_after = stop, stop_ids, None
        self.update_hold(text)

    def peek(self, token_id):
        if self.stopped or self.flushed:
            return ""
        try:
            item = token_id if self.is_valid(token_id) else self.get_substitute(token_id)
        except PolicyError:
            return ""
        old_text, new_text = self.get_complete_characters(), self.get_complete_characters((*self.items, item))
        return new_text[len(get_common_prefix([old_text, new_text])) :]

    def get_released(self):
        if (self.stopped or self.flushed) and self.stop_match is None:
            return len(self.items)
        texts = [self.get_whole_text(self.items[:count]) for count in range(len(self.items) + 1)]
        ends = [min(len(text), self.final_length) for text in texts]
        pending = [
            position for position in range(len(self.items)) if min(ends[position + 1 :]) > len(self.emitted)
        ]
        released = pending[0] if pending else len(self.items)
        if self.stop_match is None:
            return min(released, self.held_special_position)
        if pending and len(get_common_prefix(texts[released : released + 2])) < len(self.emitted):
            released += 1
        return released if self.include_stop else min(released, self.stop_match.special_position)

    def count_broken_characters(self):
        is_pending = self.has_incomplete_character(self.items) and not self.is_finished
        return self.decode(self.items).count(BROKEN) - is_pending

    # The text

    def get_whole_text(self, items=None):
        """The text if the reply ended here."""
        return self.clean_up(self.decode(self.items if items is None else items)).removeprefix(self.healed)

    def get_complete_characters(self, items=None):
        items = self.items if items is None else items
        return self.get_whole_text(items).removesuffix(BROKEN * self.has_incomplete_character(items))

    def get_stable_text(self):
        """The text that no later id could change."""
        raw_text = self.decode(self.items).removesuffix(BROKEN * self.has_incomplete_character(self.items))
        text = get_common_prefix([self.clean_up(raw_text + suffix) for suffix in ("", ".", "' s")])
        return "" if self.healed.startswith(text) else text.removeprefix(self.healed)

    def has_incomplete_character(self, items):
        return any(not self.decode((*items, token_id)).endswith(BROKEN) for token_id in self.completions)

    # The stops

    def finish(self, text, may_stop):
        self.search_text(text, may_stop, is_final=True)
        self.final_length = len(text)
        self.is_finished, self.emitted = True, self.emitted if self.stopped else text

    def search_text(self, text, may_stop, is_final=False):
        if self.stop_after is not None and (
            marker := min(self.find_matches([self.stop_after], text), default=None)
        ):
            position = max(marker.special_count, self.count_ids_before(marker.end, text))
            self.origins = dict.fromkeys(self.stop, (marker.end, position, ""))
            self.stop_after, self.emitted = None, text[: marker.end]
        match, is_confirmed = self.find_first_match(text, is_final) if may_stop else (None, False)
        if is_confirmed:
            cut_offset = match.end if self.include_stop else match.start
            self.stopped, self.stop_match, self.stop_reason = True, match, match.text
            self.emitted = text[: max(cut_offset, len(self.emitted))]
            return
        self.unconfirmed_match = match
        if self.stop_after is None:
            self.passed_matches |= self.find_matches(self.stop, text)
        self.emitted = text[: max(self.update_hold(text), len(self.emitted))]

    def update_hold(self, text):
        """Set `held_special_position`, and return the offset from which `text` is held."""
        stops = [stop for stop in self.stop if not self.include_stop or looks_ahead(stop)]
        holds = [(len(text), float("inf"))]
        for stop in stops if self.stop_after is None else [self.stop_after]:
            holds += self.iter_partial_matches(stop, text)
        if match := self.unconfirmed_match:
            holds.append(
                (match.end, float("inf")) if self.include_stop else (match.start, match.special_position)
            )
        self.held_special_position = min(position for _, position in holds)
        return min(offset for offset, _ in holds)

    def count_ids_before(self, offset, text):
        """The number of ids whose text is all before `offset`, without trailing ids that have no text."""
        texts = (self.get_whole_text(self.items[:count]) for count in range(len(self.items) + 1))
        return next(count for count, prefix in enumerate(texts) if prefix.startswith(text[:offset]))

    def would_match(self, text):
        return self.find_first_match(text, False)[1]

    def find_first_match(self, text, is_final):
        """The first new match, and whether no undecided match precedes it."""
        if self.stop_after is not None:
            return None, False
        matches = (
            self.find_matches(self.stop, text, [""] if is_final else CONTINUATIONS) - self.passed_matches
        )
        # A match that ends in a special token takes effect at that token's position, however late it is seen.
        matches = {match for match in matches if not 0 < match.special_count <= self.min_tokens}
        match = min(matches, default=None)
        if self.unconfirmed_match is not None:
            match = min([self.unconfirmed_match, *matches], key=get_text_rank)
        if match is None or is_final:
            return match, match is not None
        undecided = self.find_matches(self.stop, text, quantifier=any) - self.find_matches(self.stop, text)
        return match, all(get_text_rank(other) >= get_text_rank(match) for other in undecided)

    def find_matches(self, stops, text, continuations=CONTINUATIONS, quantifier=all):
        """The matches within `text` that exist for all continuations, or for any."""
        matches = set()
        for stop in stops:
            for view, characters, context_length in self.iter_views(stop, text):
                suffixes = tuple(continuations) if looks_ahead(stop) else ("",)
                for start, end in find_spans(get_source(stop), view, context_length, suffixes, quantifier):
                    if not isinstance(stop, str) and (
                        characters[start].is_interior or characters[end].is_interior
                    ):
                        continue
                    last = characters[end - 1]
                    special_position = get_first_special_position(characters[start:end])
                    fields = (
                        characters[start].start,
                        start - end,
                        view[start:end],
                        special_position,
                        get_source(stop),
                    )
                    matches.add(Match(last.end, last.special_count, *fields))
        return matches

    def iter_partial_matches(self, stop, text):
        """Per view, the offset of the first partial match and the position of its first special token."""
        for view, characters, context_length in self.iter_views(stop, text):
            for start in range(context_length, len(view)):
                if is_partial_match(stop, view, start):
                    yield characters[start].start, get_first_special_position(characters[start:])
                    break

    def iter_views(self, stop, text):
        """The text that `stop` sees, with each subset of the special tokens that it names."""
        first_offset, first_position, context = self.get_origin(stop)
        specials = [
            (offset, position, name)
            for offset, position, name in self.locate_specials(text)
            if position >= first_position and offset >= first_offset and names_special(stop, name)
        ]
        names = sorted({name for _, _, name in specials})
        for subset in (subset for size in range(len(names) + 1) for subset in combinations(names, size)):
            view, characters, special_count = context, [None] * len(context), 0
            for offset in range(first_offset, len(text) + 1):
                for special_offset, position, name in specials:
                    if special_offset == offset and name in subset:
                        view, special_count = view + name, position + 1
                        characters += [
                            Character(offset, offset, position, special_count, index > 0)
                            for index in range(len(name))
                        ]
                view += text[offset : offset + 1]
                characters.append(Character(offset, offset + 1, None, 0, False))
            yield view, characters, len(context)

    def get_origin(self, stop):
        return self.origins.get(stop, (0, 0, ""))

    def locate_specials(self, text):
        """A skipped special token is visible to stops once the text before it is stable."""
        for position, item in enumerate(self.items):
            if name := self.get_skipped_name(item):
                preceding_text = self.get_whole_text(self.items[:position])
                if len(text) >= len(preceding_text) or not preceding_text.startswith(text):
                    yield len(get_common_prefix([preceding_text, text])), position, name

    def is_named(self, item):
        name = self.get_skipped_name(item)
        return bool(name) and any(names_special(stop, name) for stop in self.stop)


@cache
def find_spans(source, view, first_start, suffixes, quantifier):
    pattern, spans = re.compile(source), []
    for start in range(first_start, len(view)):
        matches = [pattern.match(view + suffix, start) for suffix in suffixes]
        ends = [match.end() if match and match.end() <= len(view) else None for match in matches]
        if quantifier(ends):
            spans.append((start, next(filter(None, ends))))
    return spans


@cache
def is_partial_match(stop, view, start):
    if isinstance(stop, str):
        return stop.startswith(view[start:]) and stop != view[start:]
    return bool(regex.fullmatch(stop.pattern, view, pos=start, partial=True))


def get_text_rank(match):
    """The precedence among matches that are known at the same time."""
    return match.end, match.start, match.negative_length


def get_first_special_position(characters):
    positions = (character.special_position for character in characters)
    return next((position for position in positions if position is not None), float("inf"))


def names_special(stop, name):
    """`<\\w>` is the only tested pattern that names a special token without containing its name."""
    return name in get_source(stop).replace("\\", "") or r"<\w>" in get_source(stop)


def looks_ahead(stop):
    return not isinstance(stop, str) and bool(FORWARD_ASSERTION.search(stop.pattern))


def get_common_prefix(texts):
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))
    return "".join(column[0] for column in columns)


def get_source(stop):
    return re.escape(stop) if isinstance(stop, str) else stop.pattern
