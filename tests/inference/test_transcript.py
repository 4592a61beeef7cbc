import math

import pytest
from hypothesis import given, settings, strategies as st

from asrkit.decoding import Decoded
from asrkit.inference import Word
from asrkit.inference._segments import join_words
from asrkit.inference._words import to_words

PIECES = [
    b"",
    b" ",
    b" the",
    b"re",
    b"s ",
    b"a b",
    b"\xe4\xbd",
    b"\xa0",
    "好".encode(),
    b"\xc3",
    b"\xa9",
    b"\n",
]


def words_of(ids, frames, log_probs=None):
    labels = Decoded(tuple(ids), tuple(log_probs or [0.0] * len(ids)), tuple(frames))
    return to_words(labels, PIECES, 0.04, 10.0, 12.0)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, len(PIECES) - 1), st.integers(0, 55)), max_size=12))
def test_words_spell_the_text_and_never_overlap(tokens):
    ids = [label for label, _ in tokens]
    words = words_of(ids, sorted(frame for _, frame in tokens))
    assert join_words(words) == " ".join(b"".join(PIECES[i] for i in ids).decode(errors="replace").split())
    times = [10.0, *(time for word in words for time in (word.start, word.end)), 12.0]
    assert times == sorted(times)


def test_a_word_has_its_tokens_times_and_their_lowest_probability():
    first, second = words_of([1, 2, 3, 2], [0, 5, 10, 48], [-9.0, -0.1, -0.7, -0.2])
    assert first == Word("there", 10.2, 10.56, pytest.approx(math.exp(-0.7)))
    assert second == Word("the", 11.92, 12.0, pytest.approx(math.exp(-0.2)))


def test_a_script_without_spaces_is_timed_token_by_token():
    words = words_of([6, 7, 8], [5, 6, 20])
    assert [(word.text, word.start, word.attached) for word in words] == [
        ("你", 10.2, False),
        ("好", 10.8, True),
    ]
