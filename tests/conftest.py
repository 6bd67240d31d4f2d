"""Shared settings and fixtures. `real` imports transformers, which the tokenizers 1.x environment lacks."""

import os

import pytest
from hypothesis import HealthCheck, settings

from safedecode import SafeDecoder

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# The hub client passes this timeout to `poll`, which overflows at 2**31 milliseconds.
MAX_HUB_TIMEOUT = 2_000_000
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > MAX_HUB_TIMEOUT:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_HUB_TIMEOUT)

pytest.register_assert_rewrite("tests.promises", "tests.promise_properties")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def mistral():
    """Byte b has id b + 3; 22557 is "▁Hello" and 1526 is "▁world"."""
    from tests import real

    return SafeDecoder(real.load_mistral_processor())


@pytest.fixture
def gpt2():
    from tests import real

    return SafeDecoder(real.load_hub_tokenizer(real.GPT2))


@pytest.fixture
def t5():
    from tests import real

    return SafeDecoder(real.load_hub_tokenizer(real.T5))
