"""The tokenizers 1.x objects under test."""

from dataclasses import replace
from functools import cache

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, decoders, models

from tests.case_types import create_tokenizers_case

GPT2 = "openai-community/gpt2"
_HUB_NAMES = {
    "gpt2": GPT2,
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google-t5/t5-small",
    "bert": "google-bert/bert-base-uncased",
}
NAMES = [*_HUB_NAMES, "gpt2-added", "t5-added", "byte-fallback", "gpt2-editable"]


@cache
def download_tokenizer_file(hub_name):
    return hf_hub_download(hub_name, "tokenizer.json")


def load_tokenizer(hub_name):
    return Tokenizer.from_file(download_tokenizer_file(hub_name))


def create_byte_fallback_tokenizer():
    """Llama's model type and decoder chain, with a small vocabulary."""
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        *"▁aAB.'",
        "▁a",
        "▁A",
        "▁▁",
    ]
    vocabulary = {piece: token_id for token_id, piece in enumerate(pieces)}
    merges = [("▁", "a"), ("▁", "A"), ("▁", "▁")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


@cache
def get_case(name):
    if name == "gpt2-editable":
        return replace(get_case("gpt2"), native=load_tokenizer(GPT2))
    if name == "byte-fallback":
        return create_tokenizers_case(create_byte_fallback_tokenizer().compile())
    tokenizer = load_tokenizer(_HUB_NAMES[name.removesuffix("-added")])
    if name.endswith("-added"):
        tokenizer.add_tokens([" spaced out", "Müller", "▁odd", "Ġzork"])
        tokenizer.add_special_tokens(["<tool>"])
    return create_tokenizers_case(tokenizer.compile())
