"""Real tokenizers. Each is loaded once, so a test that mutates one must use a copy."""

import base64
import json
import shutil
import tempfile
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
import tiktoken
import tokenizers
import transformers
from huggingface_hub import hf_hub_download
from transformers.convert_slow_tokenizer import import_protobuf

from safedecode.cli.demo import train_demo_model
from safedecode.loading.directories import ensure_model_schema_module

GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
XLMR = "FacebookAI/xlm-roberta-base"
BERT = "google-bert/bert-base-uncased"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"

ROOT = Path(__file__).parent.parent
MISTRAL_FILE = Path(str(files("mistral_common") / "data" / "tokenizer.model.v1"))
MISTRAL_V3_FILE = MISTRAL_FILE.with_name("mistral_instruct_tokenizer_240323.model.v3")
TEKKEN_FILE = MISTRAL_FILE.with_name("tekken_240718.json")
LLAMA3_FILE = Path(str(files("llama_models") / "llama3" / "tokenizer.model"))
LLAMA_EMOJI_IDS = [243, 162, 169, 156]  # "🦙" in Mistral's byte tokens

V4 = transformers.__version__.startswith("4.")
HAS_LLAMA_CPP = find_spec("llama_cpp") is not None

_TEMPORARY_ROOT = tempfile.TemporaryDirectory(
    ignore_cleanup_errors=True
)  # Windows cannot delete a mapped file

ensure_model_schema_module()


def parse_model(serialized):
    """Parse with the full schema, from the generated module that the installed protobuf accepts."""
    return import_protobuf().ModelProto.FromString(serialized)


def apply_cleanup(text):
    """Apply the native cleanup of transformers, through a tokenizer whose only token is `text`."""
    tokenizer = _create_fast_tokenizer()
    tokenizer._tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({text: 0}, text))
    return tokenizer.decode([0], clean_up_tokenization_spaces=True)


@cache
def _create_fast_tokenizer():
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def create_temporary_directory():
    return Path(tempfile.mkdtemp(dir=_TEMPORARY_ROOT.name))


@cache
def load_hub_tokenizer(name, **options):
    return transformers.AutoTokenizer.from_pretrained(name, **options)


@cache
def load_mistral_processor():
    return sentencepiece.SentencePieceProcessor(model_file=str(MISTRAL_FILE))


@cache
def load_mistral_transformers(slow=False, **options):
    path = create_temporary_directory()
    shutil.copy(MISTRAL_FILE, path / "tokenizer.model")
    tokenizer_class = transformers.LlamaTokenizerFast if V4 and not slow else transformers.LlamaTokenizer
    return tokenizer_class.from_pretrained(path, **options)


@cache
def load_slow_sentencepiece():
    """Load the sentencepiece base class of transformers 5."""
    from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

    return SentencePieceBackend(
        vocab_file=str(MISTRAL_FILE), bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


@cache
def load_llama3():
    """Load Llama 3's ranks, with two of its special tokens and holes between them."""
    lines = map(bytes.split, LLAMA3_FILE.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    specials = {"<|begin_of_text|>": 128000, "<|eot_id|>": 128009}
    pattern = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return tiktoken.Encoding("llama3", pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)


@cache
def load_mistral_common(path):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.from_file(str(path))


@cache
def load_mistral_common_transformers(path):
    module = pytest.importorskip("transformers.tokenization_mistral_common")  # from version 4.54
    return (module.MistralCommonTokenizer if V4 else module.MistralCommonBackend)(path)


@cache
def load_codegen():
    tokenizer_class = transformers.CodeGenTokenizerFast if V4 else transformers.CodeGenTokenizer
    return tokenizer_class.from_pretrained(GPT2)


@cache
def create_marian():
    path = create_temporary_directory()
    processor = train_demo_model(byte_fallback=False, vocab_size=200)
    (path / "both.spm").write_bytes(processor.serialized_model_proto())
    pieces = [*map(processor.id_to_piece, range(len(processor))), "<pad>"]
    (path / "vocab.json").write_text(json.dumps({piece: token_id for token_id, piece in enumerate(pieces)}))
    return transformers.MarianTokenizer(
        str(path / "both.spm"), str(path / "both.spm"), str(path / "vocab.json")
    )


def write_gguf(path, model=None, tokens=(), types=(), *, merges=None, width=None, shapes=None, **metadata):
    """Write a file that llama.cpp loads with `vocab_only`. `metadata` names `GGUFWriter.add_*` methods."""
    writer = gguf.GGUFWriter(path, "llama")
    if model:  # only the first shard has a vocabulary
        writer.add_tokenizer_model(model)
        writer.add_token_list(tokens)
        writer.add_token_types(types)
    if merges:
        writer.add_token_merges(merges)
    for name, value in metadata.items():
        getattr(writer, f"add_{name}")(value)
    for name, shape in ({"output": (width, 2)} if width else shapes or {}).items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@cache
def write_mistral_gguf():
    pieces = parse_model(MISTRAL_FILE.read_bytes()).pieces
    return write_gguf(
        create_temporary_directory() / "mistral.gguf",
        "llama",
        [piece.piece for piece in pieces],
        [piece.type for piece in pieces],
        token_scores=[piece.score for piece in pieces],
        unk_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
    )


def load_gpt2_tokens():
    vocabulary = load_hub_tokenizer(GPT2).get_vocab()
    merges = Path(hf_hub_download(GPT2, "merges.txt")).read_text("utf-8").splitlines()[1:]
    return sorted(vocabulary, key=vocabulary.get), merges


@cache
def write_gpt2_gguf():
    tokens, merges = load_gpt2_tokens()
    return write_gguf(
        create_temporary_directory() / "gpt2.gguf",
        "gpt2",
        tokens,
        [gguf.TokenType.NORMAL] * 50256 + [gguf.TokenType.CONTROL],
        merges=merges if HAS_LLAMA_CPP else None,
        tokenizer_pre="gpt-2",
        bos_token_id=50256,
        eos_token_id=50256,
    )


def load_llama_cpp(path, **options):
    from llama_cpp import Llama

    return Llama(str(path), vocab_only=True, verbose=False, **options)


def create_random_model(width, seed=0):
    """Create a tiny language model with random weights and no EOS."""
    transformers.set_seed(seed)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 1, "n_positions": 2048}
    config = transformers.GPT2Config(vocab_size=width, bos_token_id=None, eos_token_id=None, **sizes)
    return transformers.GPT2LMHeadModel(config).eval()
