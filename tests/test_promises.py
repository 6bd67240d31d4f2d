import pytest

from tests import tokenizer_cases
from tests.promise_properties import PromiseProperties


@pytest.fixture(params=tokenizer_cases.NAMES, scope="module")
def case(request):
    return tokenizer_cases.get_case(request.param)


class TestPromises(PromiseProperties):
    pass
