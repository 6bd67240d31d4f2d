import itertools
from functools import cache

from safedecode.decoding.filters import SPACE_CLEANUP
from tests import real
from tests.streaming.model import get_common_prefix


def generate_texts(alphabet, longest):
    return ["".join(text) for n in range(longest + 1) for text in itertools.product(alphabet, repeat=n)]


def process_characters(text):
    emitted, state = "", SPACE_CLEANUP.get_initial_state(False)
    for character in text:
        piece, state = SPACE_CLEANUP.process_text(state, character)
        emitted += piece
    return emitted, state


def test_whole_and_streamed_it_is_transformers_cleanup():
    native = real.apply_cleanup
    for text in generate_texts(" '.nts", 6) + generate_texts(" 'vre,", 5):
        emitted, state = process_characters(text)
        assert SPACE_CLEANUP.apply(text) == emitted + SPACE_CLEANUP.finish(state) == native(text)


def test_it_holds_only_what_some_ending_would_change():
    native, endings = cache(real.apply_cleanup), generate_texts(" '.nts", 4)
    for text in generate_texts(" 'n.", 5):
        assert process_characters(text)[0] == get_common_prefix([native(text + ending) for ending in endings])
