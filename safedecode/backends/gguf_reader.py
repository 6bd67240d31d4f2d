"""A `gguf.GGUFReader` that reads only a file's header.

The base class creates several numpy views per array element, which takes twenty times as long, and it rejects
tensor types that are newer than the installed package.
"""

from __future__ import annotations

import struct
from typing import Any

import gguf

_ARRAY = gguf.GGUFValueType.ARRAY
_STRING = gguf.GGUFValueType.STRING
_ARRAY_HEADER = struct.Struct("=IQ")  # the element type and the element count
_STRING_HEADER = struct.Struct("=Q")  # the length in bytes


class HeaderReader(gguf.GGUFReader):  # type: ignore[misc]
    shapes: dict[str, list[int]]  # by tensor name, with the row count first

    def get_value(self, key: str, default: object = None) -> Any:
        field = self.get_field(key)
        return default if field is None else field.contents()

    def get_strings(self, key: str) -> list[str]:
        """Return an array of strings. Bytes that are not valid UTF-8 are kept by `surrogateescape`."""
        field = self.get_field(key)
        if field is None:
            return []
        return [field.parts[index].tobytes().decode("utf-8", "surrogateescape") for index in field.data]

    def _build_tensors(self, start: int, fields: list[Any]) -> None:
        self.shapes = {field.name: field.parts[3].tolist()[::-1] for field in fields}

    def _get_field_parts(self, start: int, raw_type: int) -> Any:
        """Return the field's size, its parts, the indices of the parts that are values, and its types."""
        if raw_type != _ARRAY or self.byte_order != "I":  # "I" is the native byte order
            return super()._get_field_parts(start, raw_type)
        data = memoryview(self.data)
        element_type, element_count = _ARRAY_HEADER.unpack_from(data, start)
        offset = start + _ARRAY_HEADER.size
        parts = []
        if element_type == _STRING:
            for _ in range(element_count):
                (length,) = _STRING_HEADER.unpack_from(data, offset)
                offset += _STRING_HEADER.size + length
                parts.append(data[offset - length : offset])
        elif element_type in self.gguf_scalar_to_np:
            parts.append(self._get(offset, self.gguf_scalar_to_np[element_type], element_count))
            offset += element_count * parts[0].itemsize
        else:
            return super()._get_field_parts(start, raw_type)
        if offset > len(data):
            raise ValueError(f"the file ends inside the array at offset {start}")
        return offset - start, parts, range(len(parts)), [_ARRAY, gguf.GGUFValueType(element_type)]
