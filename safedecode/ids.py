"""Convert a caller's input to integer ids, or raise an error that names the bad value and its position."""

from __future__ import annotations

import operator
import reprlib
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from math import floor, isfinite, prod
from numbers import Rational, Real
from typing import Any, Final, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

# What callers pass: a number or a one-element array; a sequence, array, batch or mapping of those.
ScalarId: TypeAlias = SupportsIndex | SupportsFloat | None
Ids: TypeAlias = Iterable[Any] | ScalarId

Id: TypeAlias = int | None
IdArray: TypeAlias = NDArray[np.int64]
Row: TypeAlias = list[Id] | IdArray
Rows: TypeAlias = list[Row] | IdArray

# Whether mypyc has compiled the package. No decoded result may depend on it.
IS_COMPILED: Final = not __file__.endswith(".py")

# Up to this many ids, an interpreted loop is faster than numpy with its fixed costs.
NUMPY_THRESHOLD: Final = 48
# Up to this length, a list of ids is processed by loops, and beyond it inside numpy.
MAX_LOOP_LENGTH: Final = 2048 if IS_COMPILED else NUMPY_THRESHOLD

_INT64 = np.dtype(np.int64)
_DTYPES_BY_TYPECODE: dict[str, np.dtype[Any]] = {"I": np.dtype(np.uintc), "q": _INT64}
_TEXT_TYPES = (str, bytes, bytearray, memoryview)
_LOGITS_HINT = "if these are logits, take argmax(-1) first"


def convert_to_id(value: Any, position: int | None = None, row: int | None = None) -> Id:
    """Convert an integer, a whole float or a one-element array to an int. None is returned unchanged."""
    if value is None or type(value) is int:
        return value
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return operator.index(value)
    try:  # a torch integer. A masked numpy element also has `item`, but is a missing id.
        if not isinstance(value, np.ndarray) and type(item := value.item()) is int:
            return item
    except (AttributeError, RuntimeError, TypeError, ValueError):
        pass
    if _is_array(value):
        if prod(value.shape) != 1:
            raise ValueError(
                f"expected one id{_format_location(position, row)}, got shape {tuple(value.shape)}"
            )
        _validate_dtype(value)
        return convert_to_id(value.reshape(()).tolist(), position, row)
    if not isinstance(value, (bool, np.bool_)):
        if isinstance(value, (Real, Decimal)):
            if not _is_whole_number(value):
                raise ValueError(
                    f"{value}{_format_location(position, row)} is not a whole number; {_LOGITS_HINT}"
                )
            return operator.index(floor(value))
        if hasattr(value, "__index__"):
            return operator.index(value)
    hint = "; encode text first" if isinstance(value, _TEXT_TYPES) else ""
    description = f"{reprlib.repr(value)} ({type(value).__name__})"
    raise TypeError(f"{description}{_format_location(position, row)} is not a token id{hint}")


def convert_to_rows(ids: Any) -> tuple[Rows, bool]:
    """Return the rows of `ids`, and whether it is nested. A single id or a flat sequence is one row."""
    if type(ids) is list and ids and type(ids[0]) is int:
        return [_convert_flat_row(ids, None)], False
    if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype is _INT64:
        return [ids], False
    ids = _convert_to_sequence(ids)
    if isinstance(ids, np.ndarray):
        ids = ids.astype(np.int64, copy=False)
        return (ids, True) if ids.ndim == 2 else ([ids], False)
    if ids and _is_sequence(ids[0]):
        return [_convert_inner_row(row, row_index) for row_index, row in enumerate(ids)], True
    return [_convert_flat_row(ids, None)], False


def convert_to_row(ids: Any) -> Row:
    """Return one sequence of ids. A batch with a single row is accepted."""
    row: Row = _get_only_row(convert_to_rows(ids)[0])
    return row


def convert_to_batch(ids: Any) -> Rows:
    """Return the rows of a batch. Each element of a flat sequence is a row."""
    ids = _convert_to_sequence(ids)
    if isinstance(ids, np.ndarray):
        return convert_to_rows(ids if ids.ndim == 2 else ids[:, None])[0]
    return [
        _convert_inner_row(row if _is_sequence(row) else [row], row_index)
        for row_index, row in enumerate(ids)
    ]


def convert_to_list(row: Row) -> list[Id]:
    return row if isinstance(row, list) else row.tolist()


def convert_to_prompt(ids: Any) -> Sequence[Any]:
    """Return one sequence without validating its elements, so that the cost is independent of its length."""
    prompt: Sequence[Any] = ids if type(ids) is list else () if ids is None else _convert_to_sequence(ids)
    if len(prompt) and _is_sequence(prompt[0]):
        return convert_to_prompt(_get_only_row(prompt))
    return prompt


def convert_to_iterable(ids: Any) -> Iterable[Any]:
    """Return an iterable of ids. An iterator is not consumed."""
    if _is_array(ids) or isinstance(ids, Mapping) or not _is_sequence(ids):
        return convert_to_list(convert_to_row(ids))
    iterable: Iterable[Any] = ids
    return iterable


def is_scalar_id(ids: Any) -> bool:
    """Return whether `ids` is a single id and not a sequence."""
    return type(ids) is int or not _is_sequence(ids)


def _get_only_row(rows: Any) -> Any:
    if len(rows) != 1:
        raise ValueError(f"expected one sequence of ids, got a batch of {len(rows)} rows")
    return rows[0]


def _convert_to_sequence(ids: Any) -> Any:
    """Return a list, a tuple, or an integer ndarray of one or two dimensions."""
    if isinstance(ids, (list, tuple)):
        return ids
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(ids, torch.Tensor):
        if ids.is_nested:
            return list(ids.unbind())
        is_int64 = ids.dtype is torch.int64
        if not is_int64:
            _validate_dtype(ids)
        ids = ids.numpy() if is_int64 and ids.is_cpu else ids.numpy(force=True)  # `force` doubles the cost
    if type(ids) is np.ndarray and ids.dtype is _INT64 and 0 < ids.ndim <= 2:
        return ids
    if isinstance(ids, Mapping):
        if "input_ids" not in ids:
            raise TypeError(f"a mapping of ids needs the key 'input_ids', got {reprlib.repr(list(ids))}")
        return _convert_to_sequence(ids["input_ids"])
    if type(ids) is getattr(sys.modules.get("tokenizers"), "Encoding", None):
        return ids.ids
    if hasattr(ids, "columns") and hasattr(ids, "__array__"):  # iterating a data frame yields column names
        ids = np.asarray(ids)
    if not _is_array(ids):
        return list(ids) if _is_sequence(ids) else [ids]
    _validate_dtype(ids)
    if ids.ndim > 2:
        raise ValueError(f"ids have 1 or 2 dimensions, got shape {tuple(ids.shape)}; {_LOGITS_HINT}")
    if ids.ndim and type(ids) is np.ndarray and np.can_cast(ids.dtype, np.int64):
        return ids
    return ids.tolist() if ids.ndim else [ids.tolist()]


def _convert_inner_row(row: Any, row_index: int) -> Row:
    if not _is_sequence(row):
        raise TypeError(f"row {row_index} is {reprlib.repr(row)}, not a sequence of ids like row 0")
    row = _convert_to_sequence(row)
    if len(row) and _is_sequence(row[0]):
        raise ValueError(f"ids have 1 or 2 dimensions, but row {row_index} is nested again; {_LOGITS_HINT}")
    return (
        row.astype(np.int64, copy=False) if isinstance(row, np.ndarray) else _convert_flat_row(row, row_index)
    )


def _convert_flat_row(ids: Sequence[Any], row: int | None) -> Row:
    values: list[Any] = ids if type(ids) is list else list(ids)
    if len(values) <= MAX_LOOP_LENGTH and _are_plain_ids(values):
        return values
    if len(values) > NUMPY_THRESHOLD and type(values[0]) is int:
        for typecode in _DTYPES_BY_TYPECODE:  # "I" is three times as fast as "q", but rejects negative ids
            packed = array(typecode)
            try:
                packed.fromlist(values)
            except (TypeError, OverflowError):
                continue
            return np.frombuffer(packed, _DTYPES_BY_TYPECODE[typecode]).astype(_INT64, copy=False)
    return [convert_to_id(value, position, row) for position, value in enumerate(values)]


def _are_plain_ids(values: list[Any]) -> bool:
    for value in values:  # noqa: SIM110  # a generator would double the cost in the pure build
        if type(value) is not int and value is not None:
            return False
    return True


def _is_whole_number(value: Any) -> bool:
    """Compare exactly: a conversion to float would round a large `Fraction` or `Decimal`."""
    return (isinstance(value, Rational) or isfinite(value)) and bool(value == floor(value))


def _is_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return True
    return (
        hasattr(value, "ndim")
        and hasattr(value, "tolist")
        and not isinstance(value, (np.generic, *_TEXT_TYPES))
    )


def _is_sequence(value: Any) -> bool:
    if type(value) is int:
        return False
    if _is_array(value):
        return bool(value.ndim)
    return isinstance(value, Iterable) and not isinstance(value, _TEXT_TYPES)


def _validate_dtype(array: Any) -> None:
    dtype = array.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iu":
        return
    name = str(dtype)
    if "bool" in name:
        raise TypeError(f"a {name} array holds no token ids; is it a mask?")
    if "float16" in name or "float8" in name:
        raise TypeError(f"a {name} array cannot hold token ids exactly; {_LOGITS_HINT}")


def _format_location(position: int | None, row: int | None) -> str:
    if position is None:
        return ""
    return f" at position {position}" if row is None else f" at row {row}, position {position}"
