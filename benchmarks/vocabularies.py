"""Five real vocabularies, each loaded by every library that supports it."""

import shutil
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import fastokens
import sentencepiece
import tiktoken
import transformers
from huggingface_hub import hf_hub_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks, load_tiktoken_bpe
from transformers.convert_slow_tokenizer import TikTokenConverter

from . import texts

MISTRAL_FILE = str(files("mistral_common") / "data" / "tokenizer.model.v1")
LLAMA3_FILE = str(files("llama_models") / "llama3" / "tokenizer.model")
GPT2 = "openai-community/gpt2"
XLMR = "FacebookAI/xlm-roberta-base"

# Vocabulary name -> the texts on which the single-stream and `decode` benchmarks use it.
_TEXT_NAMES = {
    "smollm2-49k": ("english",),
    "gpt2-50k": ("english", "japanese", "chinese"),
    "xlmr-250k": ("english", "japanese"),
    "mistral-32k": ("english", "japanese", "emoji"),
    "llama3-128k": ("code", "japanese", "emoji"),
}
NAMES = tuple(_TEXT_NAMES)

_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()


@dataclass(eq=False)
class TokenizerSet:
    """One vocabulary's tokenizers. An attribute is None if its library cannot load the vocabulary."""

    name: str
    transformers: Any
    sentencepiece: Any = None
    tiktoken: Any = None

    @property
    def backend(self):
        """The `tokenizers.Tokenizer`."""
        return self.transformers.backend_tokenizer

    @cached_property
    def json_path(self):
        path = str(Path(_TEMPORARY_DIRECTORY.name, f"{self.name}.json"))
        self.backend.save(path)
        return path

    @cached_property
    def fastokens(self):
        try:
            return fastokens.Tokenizer.from_file(self.json_path)
        except ValueError:  # fastokens does not support this model type
            return None


def create_encoding(ranks):
    return tiktoken.Encoding("benchmark", pat_str=r"\s*\S+|\s+", mergeable_ranks=ranks, special_tokens={})


@cache
def load_tokenizers(name):
    if name == "mistral-32k":
        directory = Path(_TEMPORARY_DIRECTORY.name, name)
        directory.mkdir()
        shutil.copy(MISTRAL_FILE, directory / "tokenizer.model")
        processor = sentencepiece.SentencePieceProcessor(model_file=MISTRAL_FILE)
        return TokenizerSet(name, transformers.LlamaTokenizer.from_pretrained(directory), processor)
    if name == "gpt2-50k":
        paths = hf_hub_download(GPT2, "merges.txt"), hf_hub_download(GPT2, "vocab.json")
        encoding = create_encoding(data_gym_to_mergeable_bpe_ranks(*paths))
        return TokenizerSet(name, transformers.AutoTokenizer.from_pretrained(GPT2), tiktoken=encoding)
    if name == "llama3-128k":
        backend = TikTokenConverter(LLAMA3_FILE).converted()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
        return TokenizerSet(name, tokenizer, tiktoken=create_encoding(load_tiktoken_bpe(LLAMA3_FILE)))
    hub_name = {
        "smollm2-49k": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "xlmr-250k": XLMR,
        "t5-32k": "google-t5/t5-small",  # for `failures.py` only
    }[name]
    return TokenizerSet(name, transformers.AutoTokenizer.from_pretrained(hub_name))


@cache
def encode_text(vocabulary_name, text_name):
    """Return the text's ids without special tokens, since libraries differ in how they decode <unk>."""
    tokenizers = load_tokenizers(vocabulary_name)
    text = texts.load_text(text_name)
    (encoding,) = tokenizers.backend.encode_batch_fast([text], add_special_tokens=False)
    special_ids = set(tokenizers.transformers.all_special_ids)
    return [token_id for token_id in encoding.ids if token_id not in special_ids]


def iter_cases(vocabulary_names):
    """Yield (case name, `TokenizerSet`, ids)."""
    for name in vocabulary_names:
        for text_name in _TEXT_NAMES[name]:
            yield f"{name}, {text_name}", load_tokenizers(name), encode_text(name, text_name)
