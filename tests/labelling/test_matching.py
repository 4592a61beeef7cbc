import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.labelling import _matching
from asrkit.labelling._matching import Move, match
from asrkit.labelling._words import agreement, split_words

WORDS = st.lists(st.sampled_from(["a", "the", "then", "cat", "cats", "dog"]), min_size=1, max_size=7)


def pairs_of(moves):
    i = j = 0
    for move in moves:
        if move is Move.PAIR:
            yield i, j
        i, j = i + move.written, j + move.heard


@settings(derandomize=True, deadline=None)
@given(WORDS, WORDS, st.lists(st.booleans(), min_size=8, max_size=8))
def test_no_path_scores_better(written, heard, pauses):
    pairs = _matching._pair_scores(written, heard)

    def price(move, i, j, skipping):
        switch = _matching._SKIP_AT_PAUSE if pauses[j] else _matching._SKIP_IN_SPEECH
        step = (
            0
            if move is None or move.skips
            else int(pairs[i, j])
            if move is Move.PAIR
            else _matching._UNPAIRED
        )
        return step + (switch if skipping != bool(move and move.skips) else 0)

    @functools.cache
    def best(i, j, skipping):
        moves = [move for move in Move if i + move.written <= len(written) and j + move.heard <= len(heard)]
        scores = (
            price(move, i, j, skipping) + best(i + move.written, j + move.heard, move.skips) for move in moves
        )
        return max(scores, default=price(None, i, j, skipping))

    i, j, skipping, score = 0, 0, False, 0
    for move in match(written, heard, pauses[: len(heard) + 1]):
        score += price(move, i, j, skipping)
        i, j, skipping = i + move.written, j + move.heard, move.skips
    assert (i, j) == (len(written), len(heard))
    assert score + price(None, i, j, skipping) == best(0, 0, False)


def test_a_long_text_with_a_preface_and_a_poor_teacher_that_goes_on_after_it():
    random = np.random.default_rng(0)
    vocabulary = ["".join(random.choice(list("abcdefghijklmnop"), 5)) for _ in range(2000)]
    preface, shared, ending = (random.choice(vocabulary, size).tolist() for size in (3000, 8000, 3000))
    misheard = [word if random.random() < 0.7 else random.choice(vocabulary) for word in shared]
    pairs = list(pairs_of(match(preface + shared, misheard + ending, [0] * 11001)))
    assert sum(i - 3000 == j and j < 8000 for i, j in pairs) > 7900 and len(pairs) < 8020


def test_texts_that_share_nothing_are_skipped_whatever_their_size():
    assert set(match(["one"] * 9000, ["two"] * 9000, [0] * 9001)) == {Move.SKIP_WRITTEN, Move.SKIP_HEARD}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("— Oui, c’est l'été !\n« Bon »", ["— Oui, ", "c’est ", "l'été !\n", "« Bon »"]),
        ("你好，我有3个iPhone。", ["你", "好，", "我", "有", "3", "个", "iPhone。"]),
        ("മലയാളം നല്ലത്", ["മലയാളം ", "നല്ലത്"]),
    ],
)
def test_words_keep_every_character(text, parts):
    assert [word.text for word in split_words(text)] == parts


def test_agreement_is_blind_to_style_and_not_to_words():
    same = [
        ("MARCH THIRD NINETEEN TWENTY EIGHT", "March 3rd, 1928."),
        ("ONE FIVE TWO FOUR ONE", "1, 5, 2, 4, 1."),
        ("R O Y [noise]", "R-O-Y."),
    ]
    assert list(itertools.starmap(agreement, same)) == [1, 1, 1]
    assert agreement("ISPARTA", "ısparta", "tr") == 1
    assert (agreement("ONE FIVE TWO", "999"), agreement("stop", "stow"), agreement("go", "")) == (0, 0.75, 0)
