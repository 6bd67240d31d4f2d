"""The options of an installation, and the JSON form in which `run` and `enable` pass them on.

`enable` stores the JSON in a file, so later releases must read every earlier `FORMAT_VERSION`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass

from ..policy import OnInvalid, Policy
from ..report import Substitute

FORMAT_VERSION = 1
# Not U+FFFD: host programs take that for an incomplete character, and withhold all later text.
DEFAULT_REPLACEMENT = "⁇"


@dataclass(slots=True)
class PatchOptions:
    """Shared by all patches of an installation, which read the current values on each call."""

    policy: Policy
    mask_logits: bool = False
    # False after `uninstall`: a patch that other code has wrapped cannot be removed, and must pass through.
    is_active: bool = True


def create_default_options() -> PatchOptions:
    return PatchOptions(Policy("skip", DEFAULT_REPLACEMENT, None))


def serialize_options(
    on_invalid: OnInvalid, replacement: str, id_map: Mapping[int, Substitute], mask_logits: bool
) -> str:
    """Return one line of ASCII."""
    return json.dumps(
        {
            "version": FORMAT_VERSION,
            "on_invalid": on_invalid,
            "replacement": replacement,
            "id_map": id_map,
            "mask_logits": mask_logits,
        }
    )


def parse_options(serialized_options: str) -> PatchOptions:
    """Raise `ValueError` for text that `serialize_options` did not write."""
    try:
        fields = json.loads(serialized_options)
        if fields["version"] != FORMAT_VERSION:
            raise ValueError(f"version must be {FORMAT_VERSION}, got {fields['version']!r}")
        id_map = {int(token_id): substitute for token_id, substitute in fields["id_map"].items()}
        policy = Policy(fields["on_invalid"], fields["replacement"], id_map)
        return PatchOptions(policy, fields["mask_logits"] is True)
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"a field is missing or has the wrong type: {error}") from error
