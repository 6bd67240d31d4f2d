"""The messages about invalid ids under `install`, `run` and `enable`.

They give no count of occurrences or of broken characters: many programs decode their whole reply again at
each step, which repeats each id and cuts sound characters.
"""

from __future__ import annotations

import atexit
import logging
import os

from ..report import MAX_LISTED
from .messages import write_message
from .options import PatchOptions


def log_id_warnings(options: PatchOptions) -> None:
    """For `install`, whose caller controls the logging configuration."""

    def log_warning(warning: str) -> None:
        remedy = _format_advice(options, "install(mask_logits=True)")
        logging.getLogger("safedecode").warning("safedecode: %s. %s", warning, remedy)

    options.policy.totals.restart(log_warning)


class StderrIdReporter:
    """For `run` and `enable`: a line per new id, and one at exit if there were more ids than lines."""

    def __init__(self, options: PatchOptions) -> None:
        self._options = options
        self._line_count = 0

    def start_reporting(self) -> None:
        self._restart_totals()
        atexit.register(self._write_summary)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restart_totals)

    def _restart_totals(self) -> None:
        self._line_count = 0
        self._options.policy.totals.restart(self._write_warning)

    def _write_warning(self, warning: str) -> None:
        self._line_count += 1
        write_message(f"{warning} in process {os.getpid()}. {_format_advice(self._options, '--mask-logits')}")

    def _write_summary(self) -> None:
        policy = self._options.policy
        invalid_ids = policy.totals.copy().counts.keys()
        if len(invalid_ids - policy.id_map.keys()) > self._line_count:
            bound = "at least " if len(invalid_ids) == MAX_LISTED else ""
            write_message(f"process {os.getpid()} decoded {bound}{len(invalid_ids)} distinct invalid ids")


def _format_advice(options: PatchOptions, mask_option: str) -> str:
    remedy = "To learn why: safedecode doctor MODEL"
    return remedy if options.mask_logits else f"If a model sampled it, {mask_option} prevents that. {remedy}"
