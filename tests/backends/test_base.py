"""An exact table is verified against the native decoder before it is used."""

import copy
import functools

import pytest
import tokenizers

from safedecode import SafeDecoder
from tests import real

TEXT_TRANSFORMS = {
    "strip": str.strip,
    "collapse spaces": lambda text: text.replace("  ", " "),
    "uppercase": str.upper,
    "append newline": lambda text: text + "\n",
}


def simulate_new_release(monkeypatch, tokenizer_class, name, change):
    """Apply `change` to the method's result. The replacement keeps the library's module name."""
    owner = next(base for base in tokenizer_class.__mro__ if name in vars(base))
    namespace = {"__name__": owner.__module__, "old": vars(owner)[name], "change": change}
    replacement = eval("lambda *args, **kwargs: change(old(*args, **kwargs))", namespace)
    # Wrapper classes are cached with the native signatures, and later tests use the same classes.
    monkeypatch.setattr(owner, name, functools.wraps(vars(owner)[name])(replacement))


@pytest.mark.parametrize("change", TEXT_TRANSFORMS)
def test_changed_transformers_decoding_is_detected(monkeypatch, change):
    native = real.load_hub_tokenizer.__wrapped__(real.GPT2)
    ids, original_text = native.encode(" Hello  world "), " Hello  world "
    simulate_new_release(monkeypatch, type(native), "_decode", TEXT_TRANSFORMS[change])
    decoder = SafeDecoder(native)
    assert (
        decoder.decode([*ids, -100]) == "".join(decoder.iter_text(ids)) == native.decode(ids) != original_text
    )


@pytest.mark.parametrize(
    "load_tokenizer",
    [
        real.load_mistral_processor.__wrapped__,
        real.load_llama3.__wrapped__,
        lambda: tokenizers.Tokenizer.from_str(real.load_hub_tokenizer(real.GPT2).backend_tokenizer.to_str()),
        lambda: copy.deepcopy(real.load_mistral_common(real.MISTRAL_V3_FILE).instruct_tokenizer.tokenizer),
    ],
    ids=["sentencepiece", "tiktoken", "tokenizers", "mistral-common"],
)
def test_changed_decoding_is_detected_in_every_library(monkeypatch, load_tokenizer):
    native, ids = load_tokenizer(), [1526, 1527, 1528]
    original_text = native.decode(ids)
    simulate_new_release(monkeypatch, type(native), "decode", str.upper)
    decoder = SafeDecoder(native)
    assert (
        decoder.decode([*ids, -100])
        == "".join(decoder.iter_text(ids))
        == original_text.upper()
        != original_text
    )
