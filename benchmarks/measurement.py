"""Timing of two callables side by side. This module also runs in the tokenizers 1.x environment."""

import copy
import gc
import operator
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from safedecode.cache import get_tokenizer_cache
from safedecode.decoder import get_engine
from safedecode.ids import IS_COMPILED
from safedecode.vocabulary import Vocabulary

_MAX_ROUND_COUNT = 5
_ROUND_SECONDS = 0.006  # a round repeats a shorter call for this long
_COMPARISON_SECONDS = 1.0  # no further round starts after this long
_UNITS_PER_SECOND = {"ns/id": 1e9, "ns": 1e9, "µs": 1e6, "ms": 1e3}


class Result(NamedTuple):
    workload: str
    peer: str
    case: str
    cost: float  # safedecode's time or memory, in `unit`
    peer_cost: float
    unit: str
    floor: float | None  # the minimum acceptable ratio for this build
    outputs_agree: bool = True

    @property
    def ratio(self):
        return self.peer_cost / self.cost


class CallWithSetup(NamedTuple):
    """A call that needs new state each time: `run(set_up())`, of which only `run` is timed."""

    set_up: Callable[[], Any]
    run: Callable[[Any], Any]


def get_build_floor(compiled_floor):
    """The floors apply to the compiled build, which is the default."""
    return compiled_floor if IS_COMPILED else None


def compare_calls(
    workload, peer, case, call, peer_call, *, id_count=1, unit="ns/id", floor=None, check_outputs=operator.eq
):
    """Time both calls in alternating rounds, and return the fastest round of each.

    `check_outputs(output, peer_output)` tests for agreement. It is None if the outputs are not comparable.
    """
    deadline = time.perf_counter() + _COMPARISON_SECONDS
    timers = _Timer(call), _Timer(peer_call)
    for _ in range(_MAX_ROUND_COUNT):
        for timer in timers:
            timer.run_round()
        if time.perf_counter() > deadline:
            break
    costs = [timer.best_seconds * _UNITS_PER_SECOND[unit] / id_count for timer in timers]
    outputs_agree = check_outputs is None or bool(check_outputs(*(timer.output for timer in timers)))
    return Result(workload, peer, case, *costs, unit, get_build_floor(floor), outputs_agree)


class _Timer:
    def __init__(self, call):
        self._call = call
        self.best_seconds = float("inf")
        self.output = None if isinstance(call, CallWithSetup) else call()  # also warms the caches

    def run_round(self):
        call = self._call
        if isinstance(call, CallWithSetup):
            state = call.set_up()
            gc.collect(1)  # collect the garbage of `set_up`; the collector stays enabled, as it is for users
            start_time = time.perf_counter()
            output = call.run(state)
            seconds = time.perf_counter() - start_time
            self.output = output  # frees the previous output after the timed section
        else:
            call_count = max(1, int(_ROUND_SECONDS / self.best_seconds))
            start_time = time.perf_counter()
            for _ in range(call_count):
                call()
            seconds = (time.perf_counter() - start_time) / call_count
        self.best_seconds = min(self.best_seconds, seconds)


def call_for_each(function, values):
    """Return `[function(value) for value in values]`, from a loop that calls no other function."""
    return _compile_loop(getattr(function, "__qualname__", ""))(function, values)


@cache
def _compile_loop(callee_name):
    """CPython specializes a call site for its callee, so each callee gets a separate code object."""
    return eval("lambda function, values: [function(value) for value in values]")


def clear_decoding_caches(decoder):
    """Return `decoder` to its state after wrapping, without the cost of reading its vocabulary again."""
    vocabulary = copy.copy(get_engine(decoder).vocabulary)
    decoder.refresh()
    get_tokenizer_cache(decoder.__wrapped__).get_or_create((Vocabulary,), lambda: vocabulary)


def split_into_slices(ids, length, max_count):
    """Return consecutive slices of `ids`. A slice often begins or ends inside a character."""
    starts = range(0, len(ids) - length + 1, length)
    return [ids[start : start + length] for start in starts[:max_count]]


def compare_decode(workload, peer, case, decode, peer_decode, rows, floor=None):
    return compare_calls(
        workload,
        peer,
        case,
        lambda: [decode(row) for row in rows],
        lambda: [peer_decode(row) for row in rows],
        id_count=sum(map(len, rows)),
        floor=floor,
        check_outputs=are_texts_equivalent,
    )


def are_texts_equivalent(texts, peer_texts):
    """Libraries differ in how much text they replace around a broken character."""
    pairs = zip(texts, peer_texts, strict=True)
    return all(text == peer_text or "\ufffd" in peer_text for text, peer_text in pairs)
