"""Compare a model's output layer with its tokenizer: inspect the files, then run checks on the result."""

from .checks import Finding, collect_notes, format_summary, run_checks
from .inspection import ModelInspection, inspect_model

__all__ = ["Finding", "ModelInspection", "collect_notes", "format_summary", "inspect_model", "run_checks"]
