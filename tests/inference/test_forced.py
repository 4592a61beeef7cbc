from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.decoding import Decoded
from asrkit.inference._forced import force_align
from asrkit.inference._pieces import Piece
from asrkit.text import Normalizer, train_tokenizer

TOKENIZERS = [
    train_tokenizer(["我有个苹果 ok"], kind="characters"),
    train_tokenizer(["我有个苹果 ok"], kind="characters", normalizer=Normalizer(punctuation="remove")),
    train_tokenizer(["我有个苹果 ok", "苹果"] * 9, normalizer=Normalizer(punctuation="remove")),
]


def aligned(tokenizer, text):
    """With a stand-in for the model, which hears a token every second."""

    def align(waveforms, ids):
        list(waveforms)
        return Decoded(ids=ids, frames=list(range(len(ids))), log_probs=[-0.1] * len(ids), score=0.0)

    backend = SimpleNamespace(
        align=align, times_by_attention=False, frame_samples=1, frame_seconds=1.0, sample_rate=1
    )
    piece = Piece(audio=np.zeros(99), offset=0, start=0, end=99, last=True)
    return force_align(backend, tokenizer, [piece], text)


def test_chinese_keeps_its_digits_and_punctuation():
    result = aligned(TOKENIZERS[0], "我有12个“苹果”，OK？")
    assert result.text == "我有12个“苹果”，OK？"
    assert [(word.text, word.start, word.end) for word in result.words] == [
        ("我", 0, 1),
        ("有", 1, 2),
        ("12", 2, 2.02),
        ("个", 2.02, 3),
        ("“苹", 3, 4),
        ("果”，", 4, 5),
        ("OK？", 5, 7),
    ]


def test_a_replaced_digit_has_the_time_of_its_replacement():
    tokenizer = train_tokenizer(["三个"], kind="characters", normalizer=Normalizer(replace={"3": "三"}))
    assert [(word.text, word.start, word.end) for word in aligned(tokenizer, "3个").words] == [
        ("3", 0, 1),
        ("个", 1, 2),
    ]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text("我有个苹果梨 3，“”Ok", max_size=12), st.text("苹果 3，“", max_size=4))
def test_nothing_that_is_written_is_lost(tokenizer, before, after):
    text = f"{before}苹{after}"
    result = aligned(tokenizer, text)
    assert result.text == " ".join(text.split())
    times = [time for word in result.words for time in (word.start, word.end)]
    assert times == sorted(times)
