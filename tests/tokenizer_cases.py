"""The real tokenizers under test, each with its native decoder as the oracle."""

import itertools
from dataclasses import replace
from functools import cache, partial

import sentencepiece
import transformers
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

from safedecode import SafeDecoder
from safedecode.backends.gguf import GGUFVocabulary
from safedecode.cli.demo import train_demo_model
from tests import custom, real
from tests.case_types import SKIP_OPTIONS, TokenizerCase, create_tokenizers_case

SKIP_AND_CLEANUP_OPTIONS = [{}] + [
    {"skip_special_tokens": skip, "clean_up_tokenization_spaces": cleanup}
    for skip in (True, False)
    for cleanup in (True, False, None)
]


def create_processor_case(processor, **fields):
    def encode(text):  # with and without the dummy prefix
        return processor.encode(text) + processor.encode("\n" + text)[1:]

    return TokenizerCase(
        processor, lambda ids: processor.decode(ids), encode, range(len(processor)), [{}], **fields
    )


def create_transformers_case(tokenizer, options=SKIP_AND_CLEANUP_OPTIONS, **fields):
    encode = partial(tokenizer.encode, add_special_tokens=False)
    ids = {*tokenizer.get_vocab().values(), *range(tokenizer.vocab_size)}
    return TokenizerCase(tokenizer, tokenizer.decode, encode, ids, options, **fields)


def create_tiktoken_case(encoding):
    ids = {*encoding._mergeable_ranks.values(), *encoding._special_tokens.values()}
    return TokenizerCase(encoding, encoding.decode, encoding.encode, ids, [{}, {"errors": "ignore"}])


def create_token_bytes_case():
    source = create_tiktoken_case(custom.create_encoding())
    tokens = {token_id: source.native.decode_single_token_bytes(token_id) for token_id in source.ids}
    return replace(source, native=SafeDecoder.from_token_bytes(tokens).__wrapped__)


def create_mistral_common_case(path):
    tokenizer = real.load_mistral_common(path).instruct_tokenizer.tokenizer
    policies = SpecialTokenPolicy.IGNORE, SpecialTokenPolicy.KEEP
    options = [{"special_token_policy": policy} for policy in policies]
    encode = partial(tokenizer.encode, bos=False, eos=False)
    return TokenizerCase(tokenizer, tokenizer.decode, encode, range(tokenizer.n_words), options)


def create_llama_cpp_case(path):
    llama = real.load_llama_cpp(path)

    def oracle(ids, special=False):
        # The binding loses a piece of more than 32 bytes.
        if all(len(llama._model.token_get_text(token_id)) <= 10 for token_id in ids):
            return llama.detokenize(ids, special=special).decode(errors="replace")
        return None

    def encode(text):
        return llama.tokenize(text.encode(), False)

    return TokenizerCase(llama, oracle, encode, range(llama.n_vocab()), [{}, {"special": True}])


def create_gguf_case(path, tokenizer):
    return replace(create_tokenizers_case(tokenizer.backend_tokenizer), native=GGUFVocabulary.from_file(path))


def create_added_tokens_case(tokenizer, **fields):
    tokenizer.add_tokens(["<tool>", " spaced out", "日本!", "▁odd"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    return create_transformers_case(
        tokenizer, [*SKIP_AND_CLEANUP_OPTIONS, {"spaces_between_special_tokens": False}], **fields
    )


def train_processor(dummy_prefix, remove_extra, suffix=False, **settings):
    return train_demo_model(
        add_dummy_prefix=dummy_prefix,
        remove_extra_whitespaces=remove_extra,
        treat_whitespace_as_suffix=suffix,
        user_defined_symbols=["▁▁", "<u>", "▁x▁"],
        control_symbols=["<c>", "▁c"],
        hard_vocab_limit=False,
        **settings,
    )


_CASE_FACTORIES = {
    "mistral-sentencepiece": lambda: create_processor_case(real.load_mistral_processor()),
    "mistral-transformers": lambda: create_transformers_case(real.load_mistral_transformers()),
    "mistral-added": lambda: create_added_tokens_case(real.load_mistral_transformers.__wrapped__()),
    "gpt2": lambda: create_transformers_case(real.load_hub_tokenizer(real.GPT2)),
    "gpt2-added": lambda: create_added_tokens_case(real.load_hub_tokenizer.__wrapped__(real.GPT2)),
    "smollm2": lambda: create_transformers_case(real.load_hub_tokenizer(real.SMOLLM)),
    "t5": lambda: create_transformers_case(real.load_hub_tokenizer(real.T5)),
    "xlm-r": lambda: create_transformers_case(real.load_hub_tokenizer(real.XLMR)),
    "bert": lambda: create_transformers_case(real.load_hub_tokenizer(real.BERT)),
    "bert-tokenizers": lambda: create_tokenizers_case(real.load_hub_tokenizer(real.BERT).backend_tokenizer),
    "llama3-tiktoken": lambda: create_tiktoken_case(real.load_llama3()),
    "token-bytes": create_token_bytes_case,
    "tekken": lambda: create_mistral_common_case(real.TEKKEN_FILE),
    "mistral-common": lambda: create_mistral_common_case(real.MISTRAL_V3_FILE),
    "tekken-transformers": lambda: create_transformers_case(
        real.load_mistral_common_transformers(real.TEKKEN_FILE)
    ),
    "mistral-common-transformers": lambda: create_transformers_case(
        real.load_mistral_common_transformers(real.MISTRAL_V3_FILE)
    ),
    "gpt2-gguf": lambda: create_gguf_case(real.write_gpt2_gguf(), real.load_hub_tokenizer(real.GPT2)),
    "mistral-gguf": lambda: create_gguf_case(real.write_mistral_gguf(), real.load_mistral_transformers()),
    "whisper": lambda: create_transformers_case(real.load_hub_tokenizer(real.WHISPER)),
    "wav2vec2": lambda: create_transformers_case(
        real.load_hub_tokenizer(real.WAV2VEC2), [*SKIP_AND_CLEANUP_OPTIONS, {"group_tokens": False}]
    ),
    "codegen": lambda: create_transformers_case(real.load_codegen(), has_inferred_table=True),
    "byt5": lambda: create_transformers_case(
        transformers.ByT5Tokenizer(), has_inferred_table=True, errors="ignore"
    ),
    "marian": lambda: create_transformers_case(real.create_marian()),
    "like-qwen": lambda: create_transformers_case(custom.LikeQwen(), has_inferred_table=True),
    "like-glm": lambda: create_transformers_case(custom.LikeGLM(), has_inferred_table=True),
    "like-kimi": lambda: create_transformers_case(custom.LikeKimi(), has_inferred_table=True),
    "like-baichuan": lambda: create_transformers_case(
        custom.LikeBaichuan(), SKIP_OPTIONS, has_inferred_table=True, adds_spaces_around_specials=True
    ),
    "like-chatglm": lambda: create_transformers_case(
        custom.LikeChatGLM(), SKIP_OPTIONS, has_inferred_table=True
    ),
    "pooled": lambda: create_transformers_case(
        custom.create_pooled_tokenizer(real.load_hub_tokenizer.__wrapped__(real.SMOLLM)),
        has_inferred_table=True,
    ),
    "uppercase": lambda: create_processor_case(custom.UppercaseProcessor(model_file=str(real.MISTRAL_FILE))),
}
for _settings in itertools.product((True, False), repeat=3):
    _name = "trained-dummy{:d}-extra{:d}-suffix{:d}".format(*_settings)
    _CASE_FACTORIES[_name] = lambda settings=_settings: create_processor_case(train_processor(*settings))
if real.V4:
    _CASE_FACTORIES |= {
        "slow-deberta": lambda: create_transformers_case(
            transformers.DebertaV2Tokenizer(real.hf_hub_download(real.T5, "spiece.model")),
            adds_spaces_around_specials=True,
        ),
        "slow-llama": lambda: create_transformers_case(
            real.load_mistral_transformers(slow=True, legacy=False), has_inferred_table=True
        ),
        "slow-llama-legacy": lambda: create_transformers_case(
            real.load_mistral_transformers(slow=True, legacy=True),
            has_inferred_table=True,
            adds_spaces_around_specials=True,
        ),
        "slow-llama-added": lambda: create_added_tokens_case(
            real.load_mistral_transformers.__wrapped__(slow=True),
            has_inferred_table=True,
            adds_spaces_around_specials=True,
        ),
    }
    for _name in (real.GPT2, real.T5, real.BERT, real.WHISPER):
        _CASE_FACTORIES[f"slow-{_name.split('/')[1]}"] = lambda name=_name: create_transformers_case(
            real.load_hub_tokenizer(name, use_fast=False),
            has_inferred_table=name == real.GPT2,
            adds_spaces_around_specials=name == real.T5,
        )
else:
    _CASE_FACTORIES["slow-sentencepiece"] = lambda: create_transformers_case(real.load_slow_sentencepiece())
if real.HAS_LLAMA_CPP:
    _CASE_FACTORIES["mistral-llama-cpp"] = lambda: create_llama_cpp_case(real.write_mistral_gguf())
    _CASE_FACTORIES["gpt2-llama-cpp"] = lambda: create_llama_cpp_case(real.write_gpt2_gguf())

NAMES = list(_CASE_FACTORIES)


@cache
def get_case(name):
    return _CASE_FACTORIES[name]()


def generate_processor_case(rng):
    """Return a case for a small sentencepiece model with random settings, including untrainable ones."""
    model = real.parse_model(
        _train_serialized_model(rng.choice(["bpe", "unigram", "char"]), rng.random() < 0.7)
    )
    normalizer = model.normalizer_spec
    normalizer.add_dummy_prefix, normalizer.remove_extra_whitespaces, normalizer.escape_whitespaces = (
        rng.choices((True, False), k=3)
    )
    model.trainer_spec.treat_whitespace_as_suffix = rng.random() < 0.3
    model.trainer_spec.unk_surface = rng.choice([" ⁇ ", "", "▁?", " "])
    for piece in (" lit", " ▁", "▁un"):
        model.pieces.add(piece=piece, type=rng.choice([1, 3, 4, 5]))
    if rng.random() < 0.15:
        model.denormalizer_spec.CopyFrom(
            real.parse_model(_train_serialized_model("char", False)).normalizer_spec
        )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    return create_processor_case(processor, may_rewrite=model.HasField("denormalizer_spec"))


@cache
def _train_serialized_model(model_type, byte_fallback):
    return train_processor(
        True, True, model_type=model_type, byte_fallback=byte_fallback
    ).serialized_model_proto()
