"""A server's work: 200 interleaved streams, text seen once, and a new request in every second round.

This module also runs in the tokenizers 1.x environment.
"""

import gc
import itertools
import re
import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from .measurement import Result, clear_decoding_caches, get_build_floor

STREAM_COUNT = 200

_REPEAT_COUNT = 3
_PATTERN_ROUND_COUNT = 50  # a step with a pattern takes longer, so fewer rounds suffice
_ROUND_LIMIT_MILLISECONDS = 5
_PATTERN_CONTEXT_LENGTH = 100  # the characters of earlier text in which a peer searches for a pattern
_REQUEST_NUMBERS = itertools.count()  # never reset, so that no cache has seen a request's stops


class ServerCase(NamedTuple):
    name: str
    history_ids: list[int]  # decoded before the timed section, as a running server has decoded other text
    prompt: list[int]
    ids_by_round: list[list[int]]  # one id per stream
    has_split_characters: bool


class Peer(NamedTuple):
    name: str
    open_stream: Callable[[list[int]], Any]  # receives the prompt
    tokenizer: Any = None  # set if the stream's method is `step(tokenizer, token_id)`


class StopWorkload(NamedTuple):
    name: str
    create_stops: Callable[[int], Any]  # request number -> a list of strings or one pattern
    floor: float | None  # for the compiled build, beside tokenizers 1.x


NO_STOPS = StopWorkload("no stops", lambda number: [], 2)
STRING_WORKLOADS = (
    StopWorkload("usual stops", lambda number: [f"\nUser{number}:", f"<|end{number}|>", "###"], 2),
    StopWorkload("stops after a space", lambda number: [f" User{number}:", f" Question {number}", "###"], 2),
    StopWorkload("lower-case stops", lambda number: [f"user{number}:", f"the end{number}", "。\n\n"], 2),
    StopWorkload(
        "stops in other scripts", lambda number: [f"ユーザー{number}", f"观察{number}：", f"конец{number}"], 2
    ),
    # Most tokens end with the first character of one of these stops, so most steps hold text.
    StopWorkload(
        "stops that every token may begin", lambda number: [f"{first}~{number}" for first in "estn \n"], 1.5
    ),
)
PATTERN_WORKLOADS = (
    StopWorkload("rare-class pattern, shared", lambda number: re.compile(r"\d+ User:"), 2),
    StopWorkload("rare-class pattern, new per request", lambda number: re.compile(rf"\d+ User{number}:"), 2),
    StopWorkload("common-class pattern, shared", lambda number: re.compile(r"\w+::\n\n"), 1),
    StopWorkload(
        "common-class pattern, new per request", lambda number: re.compile(rf"\w+::\n\n{number}"), 1
    ),
    StopWorkload(
        "pattern with alternatives, new per request",
        lambda number: re.compile(rf"\n(User|Human){number}:"),
        1,
    ),
    StopWorkload(
        "word-boundary pattern, new per request", lambda number: re.compile(rf"\bEND{number}\b"), None
    ),
)


class _Simulation(NamedTuple):
    round_seconds: list[float]
    texts: list[str]  # of the streams that no later request replaced
    has_stopped_stream: bool


class _StringCheckedStream:
    """A peer's stream with a minimal check for stop strings. Unlike safedecode, it holds no text back."""

    __slots__ = ("_context_length", "_native_step", "_stops", "_tail", "stopped")

    def __init__(self, native_step, stops):
        self._native_step = native_step
        self._stops = stops
        self._context_length = max(map(len, stops))
        self._tail = ""
        self.stopped = False

    def step(self, token_id):
        if text := self._native_step(token_id):
            self._tail = tail = self._tail[-self._context_length :] + text
            self.stopped = any(stop in tail for stop in self._stops)
        return text


class _PatternCheckedStream:
    """A peer's stream with a minimal check for a pattern. Unlike safedecode, it holds no text back."""

    __slots__ = ("_native_step", "_search", "_tail", "stopped")

    def __init__(self, native_step, pattern):
        self._native_step = native_step
        self._search = pattern.search
        self._tail = ""
        self.stopped = False

    def step(self, token_id):
        if text := self._native_step(token_id):
            self._tail = tail = self._tail[-_PATTERN_CONTEXT_LENGTH:] + text
            self.stopped = self._search(tail) is not None
        return text


def compare_servers(decoder, peers, peer_label, case, workload, floor):
    """Yield the time per id beside the fastest of `peers`, and safedecode's slowest round."""
    if workload in PATTERN_WORKLOADS:
        case = case._replace(ids_by_round=case.ids_by_round[:_PATTERN_ROUND_COUNT])
    simulations = []
    peer_simulations = {peer.name: [] for peer in peers}
    for _ in range(_REPEAT_COUNT):
        # The caller's `re.compile` is not the work of either decoder, so it is not timed.
        request_count = STREAM_COUNT + len(case.ids_by_round) // 2
        stops_by_request = [workload.create_stops(next(_REQUEST_NUMBERS)) for _ in range(request_count)]
        simulations.append(_simulate_safedecode(decoder, case, stops_by_request))
        for peer in peers:
            peer_simulations[peer.name].append(_simulate_peer(peer, case, stops_by_request))

    cost = _get_nanoseconds_per_id(simulations)
    peer_cost = min(map(_get_nanoseconds_per_id, peer_simulations.values()))
    outputs_agree = _do_outputs_agree(simulations[0], peer_simulations[peers[0].name][0])
    name = f"server, {workload.name}"
    if workload is NO_STOPS and case.has_split_characters:
        name += ", split characters"
    yield Result(name, peer_label, case.name, cost, peer_cost, "ns/id", floor, outputs_agree)

    # The minimum over the repeats excludes pauses that the operating system causes.
    slowest_seconds = min(max(simulation.round_seconds) for simulation in simulations)
    yield Result(
        "server, slowest round of 200 steps",
        "the limit",
        f"{case.name}, {workload.name}",
        slowest_seconds * 1e3,
        _ROUND_LIMIT_MILLISECONDS,
        "ms",
        get_build_floor(1),
    )


def _simulate_safedecode(decoder, case, stops_by_request):
    clear_decoding_caches(decoder)
    decoder.stream().feed(case.history_ids)
    prompt = case.prompt
    return _run_rounds(
        lambda stops: decoder.stream(prompt, stop=stops), _step_streams, case, stops_by_request
    )


def _simulate_peer(peer, case, stops_by_request):
    prompt, tokenizer, first_stops = case.prompt, peer.tokenizer, stops_by_request[0]
    if not first_stops:
        step_streams = _step_streams if tokenizer is None else partial(_step_with_tokenizer, tokenizer)
        return _run_rounds(lambda stops: peer.open_stream(prompt), step_streams, case, stops_by_request)
    checked_class = _PatternCheckedStream if isinstance(first_stops, re.Pattern) else _StringCheckedStream

    def open_stream(stops):
        step = peer.open_stream(prompt).step
        return checked_class(step if tokenizer is None else partial(step, tokenizer), stops)

    return _run_rounds(open_stream, _step_streams, case, stops_by_request)


def _step_streams(streams, ids):
    return [stream.step(token_id) for stream, token_id in zip(streams, ids)]  # noqa: B905


def _step_with_tokenizer(tokenizer, streams, ids):
    return [stream.step(tokenizer, token_id) for stream, token_id in zip(streams, ids)]  # noqa: B905


def _run_rounds(open_stream, step_streams, case, stops_by_request):
    """A new request replaces the stream of an earlier one. Opening it counts toward the round's time."""
    streams = [open_stream(stops) for stops in stops_by_request[:STREAM_COUNT]]
    round_seconds = []
    pieces_by_round = []
    replaced_count = 0
    gc.collect(1)
    for round_index, ids in enumerate(case.ids_by_round):
        start_time = time.perf_counter()
        if round_index % 2:
            streams[replaced_count] = open_stream(stops_by_request[STREAM_COUNT + replaced_count])
            replaced_count += 1
        pieces = step_streams(streams, ids)
        round_seconds.append(time.perf_counter() - start_time)
        pieces_by_round.append(tuple(pieces))  # the garbage collector stops tracking a tuple of strings
    texts = ["".join(filter(None, pieces)) for pieces in zip(*pieces_by_round, strict=True)]
    has_stopped_stream = any(getattr(stream, "stopped", False) for stream in streams)
    return _Simulation(round_seconds, texts[replaced_count:], has_stopped_stream)


def _get_nanoseconds_per_id(simulations):
    return min(fmean(simulation.round_seconds) for simulation in simulations) * 1e9 / STREAM_COUNT


def _do_outputs_agree(simulation, peer_simulation):
    """Either decoder may hold the end of a text. A stopped stream does no work, so it is a disagreement."""
    text_pairs = zip(simulation.texts, peer_simulation.texts, strict=True)
    return not simulation.has_stopped_stream and all(
        text.startswith(peer_text) or peer_text.startswith(text) for text, peer_text in text_pairs
    )
