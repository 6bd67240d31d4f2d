"""Interception of the calls of `generate` under `start`, to find the conditions that end each row."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import transformers
import wrapt

from ..streaming.stop_options import convert_to_stop_ids
from .rows import EndConditions

if TYPE_CHECKING:
    from torch import Tensor

# (input_ids, scores) -> one bool per row, or one for all rows
Criterion: TypeAlias = Callable[..., Any]
# Receives the length of `input_ids`, and for each row whether a criterion ends the row.
CriterionObserver: TypeAlias = Callable[[int, list[bool]], None]
CallHook: TypeAlias = Callable[["GenerateCall"], None]

# `generate` identifies these criteria by their class, so they cannot be wrapped.
_UNWRAPPABLE_CRITERIA = (
    transformers.EosTokenCriteria,
    transformers.MaxLengthCriteria,
    transformers.MaxTimeCriteria,
)


def run_with_hook(function: Any, args: tuple[object, ...], kwargs: dict[str, Any], hook: CallHook) -> Any:
    """Call `generate` or a pipeline. `hook` runs before each call of `generate`, and may add arguments."""
    if isinstance(function, partial):
        return run_with_hook(function.func, (*function.args, *args), function.keywords | kwargs, hook)
    is_pipeline = hasattr(function, "task") and hasattr(function, "model")
    if not is_pipeline:
        hook(GenerateCall(function, args, kwargs))
        return function(*args, **kwargs)
    # A pipeline's constructor settings are visible only in the arguments that it passes to `generate`.
    pipeline = copy.copy(function)
    pipeline.model = _HookedModel(function.model, hook)
    result = pipeline(*args, **kwargs)
    # A lazy result generates only while it is iterated.
    return list(result) if isinstance(result, Iterator) else result


class _HookedModel(wrapt.ObjectProxy):
    def __init__(self, model: object, hook: CallHook) -> None:
        super().__init__(model)
        self._self_hook = hook

    def generate(self, *args: object, **kwargs: object) -> Any:
        return run_with_hook(self.__wrapped__.generate, args, kwargs, self._self_hook)


class GenerateCall:
    """The arguments of one call of `generate`. The methods modify `kwargs` in place."""

    def __init__(
        self, generate: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, Any]
    ) -> None:
        self._generate = generate
        self._kwargs = kwargs
        self._criteria = list(kwargs.get("stopping_criteria") or ())
        positional_configs = [value for value in args if isinstance(value, transformers.GenerationConfig)]
        model_config = getattr(getattr(generate, "__self__", None), "generation_config", None)
        # In order of precedence.
        self._configs = *positional_configs, kwargs.get("generation_config"), model_config

    def set_streamer(self, streamer: object) -> None:
        self._kwargs["streamer"] = streamer

    def get_end_conditions(self, streamer_conditions: EndConditions) -> EndConditions:
        """Combine the EOS ids that the streamer was given with those of this call."""
        eos_criterion = self._find_criterion(transformers.EosTokenCriteria)
        eos_ids = convert_to_stop_ids(
            eos_criterion.eos_token_id if eos_criterion else self._get_setting("eos_token_id")
        )
        is_transformers_method = str(getattr(self._generate, "__module__", "")).startswith("transformers.")
        if not (eos_criterion or is_transformers_method or "eos_token_id" in self._kwargs):
            # Code outside transformers may use other ids than those of its model's configuration.
            return EndConditions(
                streamer_conditions.eos_ids,
                probable_eos_ids=eos_ids,
                probable_pad_id=self._get_setting("pad_token_id"),
            )
        is_padded = bool(eos_ids) or any(hasattr(criterion, "eos_token_id") for criterion in self._criteria)
        return EndConditions(eos_ids | streamer_conditions.eos_ids, is_padded, is_transformers_method)

    def observe_criteria(
        self, tokenizer: object, observer: CriterionObserver, streamer_criterion: Criterion
    ) -> None:
        """Report the results of the call's stopping criteria to `observer`, and add `streamer_criterion`."""
        criteria = [
            criterion if type(criterion) in _UNWRAPPABLE_CRITERIA else _ObservedCriterion(criterion, observer)
            for criterion in self._criteria
        ]
        if stop_strings := self._get_setting("stop_strings"):
            if caller_criterion := self._find_criterion(transformers.StopStringCriteria):
                # `generate` omits its own criterion only if it receives an instance of exactly this class.
                criteria.append(caller_criterion)
            else:
                # The criterion that `generate` creates cannot be observed, so observe an equal one.
                tokenizer = self._kwargs.get("tokenizer", tokenizer)
                equal_criterion = transformers.StopStringCriteria(tokenizer, stop_strings)
                criteria.append(_ObservedCriterion(equal_criterion, observer))
        self._kwargs["stopping_criteria"] = transformers.StoppingCriteriaList([*criteria, streamer_criterion])

    def observe_segments(self, observer: Callable[[], None]) -> None:
        """Call `observer` before each audio segment, if `generate` has Whisper's `monitor_progress`."""
        if "monitor_progress" not in inspect.signature(self._generate).parameters:
            return
        caller_callback = self._kwargs.get("monitor_progress")

        def monitor_progress(progress: Tensor) -> None:
            observer()
            if caller_callback:
                caller_callback(progress)

        self._kwargs["monitor_progress"] = monitor_progress

    def _find_criterion(self, criterion_class: type) -> Any:
        """Return the caller's first criterion of exactly this class, or None."""
        return next((criterion for criterion in self._criteria if type(criterion) is criterion_class), None)

    def _get_setting(self, name: str) -> Any:
        if name in self._kwargs:
            return self._kwargs[name]
        values = (getattr(config, name, None) for config in self._configs)
        return next((value for value in values if value is not None), None)


class _ObservedCriterion:
    def __init__(self, criterion: Criterion, observer: CriterionObserver) -> None:
        self._criterion = criterion
        self._observer = observer
        if hasattr(criterion, "eos_token_id"):  # `generate` pads ended rows if a criterion has this attribute
            self.eos_token_id = criterion.eos_token_id

    def __call__(self, input_ids: Tensor, scores: Tensor, **kwargs: object) -> Any:
        result = self._criterion(input_ids, scores, **kwargs)
        result_per_row = input_ids.new_zeros(len(input_ids)).bool() | result  # broadcasts a single bool
        self._observer(input_ids.shape[1], result_per_row.tolist())
        return result
