"""The fields of a sentencepiece model that decoding depends on.

sentencepiece's generated module cannot be imported with a protobuf older than the version that generated it.
This schema works with every version, and serialization preserves the fields that the schema omits.
"""

from __future__ import annotations

from functools import cache
from typing import Any

# message -> (field name, number, type, default). The numbers are those of sentencepiece_model.proto.
_SCHEMA: dict[str, list[tuple[str, int, str, str | None]]] = {
    "Piece": [("piece", 1, "STRING", None), ("type", 3, "INT32", "1")],
    "Trainer": [("unk_surface", 44, "STRING", " ⁇ ")],
    "Normalizer": [
        ("precompiled_charsmap", 2, "BYTES", None),
        ("add_dummy_prefix", 3, "BOOL", "true"),
        ("remove_extra_whitespaces", 4, "BOOL", "true"),
    ],
    "Model": [
        ("pieces", 1, "Piece", None),
        ("trainer_spec", 2, "Trainer", None),
        ("normalizer_spec", 3, "Normalizer", None),
        ("denormalizer_spec", 5, "Normalizer", None),
    ],
}


def parse_model(serialized: bytes) -> Any:
    return _get_model_class().FromString(serialized)


@cache
def _get_model_class() -> Any:
    try:
        from google.protobuf import descriptor_pb2, message_factory
    except ModuleNotFoundError as error:  # its message names "google", which is an unrelated package
        message = "reading a sentencepiece model needs the package protobuf; run `pip install protobuf`"
        raise ModuleNotFoundError(message, name="google.protobuf") from error

    file_descriptor = descriptor_pb2.FileDescriptorProto(name="safedecode.proto", package="safedecode")
    for message_name, fields in _SCHEMA.items():
        message_descriptor = file_descriptor.message_type.add(name=message_name)
        for name, number, field_type, default in fields:
            is_message = field_type in _SCHEMA
            message_descriptor.field.add(
                name=name,
                number=number,
                label="LABEL_REPEATED" if name == "pieces" else "LABEL_OPTIONAL",
                type="TYPE_MESSAGE" if is_message else f"TYPE_{field_type}",
                type_name=f".safedecode.{field_type}" if is_message else None,
                default_value=default,
            )
    return message_factory.GetMessages([file_descriptor])["safedecode.Model"]
