"""The special ids and token types that llama.cpp substitutes for a GGUF file's values on loading."""

from __future__ import annotations

from collections.abc import Mapping

from ..decoding.token_formats import CONTROL, NORMAL, USER_DEFINED

# The metadata key without "_token_id" -> the role. The last three keys are deprecated.
ROLES_BY_KEY = {
    **{role: role for role in ("bos", "eos", "eot", "eom")},
    **{f"fim_{part}": f"fim_{part}" for part in ("pre", "suf", "mid", "pad", "rep", "sep")},
    **{"unknown": "unk", "padding": "pad", "prefix": "fim_pre", "suffix": "fim_suf", "middle": "fim_mid"},
}

# By vocabulary type. A default applies if the file has no id for the role, or one that is out of range.
_DEFAULT_SPECIAL_IDS = {
    "llama": {"unk": 0, "eos": 2},
    "bert": {"unk": 100},
    "t5": {"unk": 2, "eos": 1},
    "plamo2": {"unk": 0, "eos": 2},
    "plamo3": {"unk": 0, "eos": 2},
}

# As of llama-cpp-python 0.3.38. These tokens end generation, so they become control tokens.
_END_TOKENS = """
    <|eot_id|> <|eot|> <|eom_id|> <|im_end|> <|ifm|im_end|> <|end|> <|return|> <|call|> <|calls|> <|flush|>
    <|endoftext|> <|end_of_text|> <end_of_turn> <end_of_utterance> </s> <eos> <turn|> <|tool_response>
    <EOT> _<EOT> [EOT] [EOS] [e~[ <｜end▁of▁sentence｜>
""".split()  # noqa: SIM905
# These tokens become control tokens if the file has no id for their role.
_INFILL_TOKENS = {
    "fim_pre": "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|> "
    "<|prefix|> <|plamo:fim_prefix|>",
    "fim_suf": "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|> "
    "<|suffix|> <|plamo:fim_suffix|>",
    "fim_mid": "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|> "
    "<|middle|> <|plamo:fim_middle|>",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|> <|plamo:file_separator|>",
}
# gpt-oss's markers are always shown, since a client needs them to separate the reasoning from the answer.
_CHANNEL_MARKERS = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")


def resolve_special_ids(model: str, declared_ids: Mapping[str, int], token_count: int) -> dict[str, int]:
    """Return the in-range ids of `declared_ids`, and the default of `model` for each other role."""
    candidates = [*_DEFAULT_SPECIAL_IDS.get(model, {}).items(), *declared_ids.items()]
    return {role: token_id for role, token_id in candidates if 0 <= token_id < token_count}


def resolve_token_types(
    tokens: list[str], declared_types: list[int], special_ids: Mapping[str, int], pre_tokenizer: str
) -> list[int]:
    """Return `declared_types` with the overrides that llama.cpp selects by a token's text."""
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    control_tokens = _END_TOKENS.copy()
    for role, infill_tokens in _INFILL_TOKENS.items():
        if role not in special_ids:
            control_tokens += infill_tokens.split()
    if pre_tokenizer == "flint":
        control_tokens += ["<|user|>", "<|observation|>"]
    overrides = dict.fromkeys(control_tokens, CONTROL) | dict.fromkeys(_CHANNEL_MARKERS, USER_DEFINED)
    # If these tokens end a reply, "<|end|>" ends only one message of the reply.
    if ids.keys() & {"<|call|>", "<|calls|>"} and ids.keys() & {"<|return|>", "<|flush|>"}:
        overrides["<|end|>"] = USER_DEFINED
    # In these vocabularies "</s>" is an HTML tag.
    has_plamo_eos = ids.get("<|plamo:eos|>", -1) == special_ids.get("eos")
    if has_plamo_eos or ids.keys() & {"<|tool_response>", '<rfl:parameter name="'}:
        overrides["</s>"] = NORMAL
    token_types = declared_types.copy()
    for token in overrides.keys() & ids.keys():
        token_types[ids[token]] = overrides[token]
    return token_types
