"""Whisper's loss, against plain cross-entropy over the sequences that its paper describes."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from asrkit.data import Spoken
from asrkit.pretrained.whisper import WhisperDecoder
from asrkit.runtime import graph_options
from asrkit.text import CharacterTokenizer
from tests.runs import logged

PIECES = [b" the", b" The", b"n", b",", b".", b"?", b" cat"]
THE, CAPITAL_THE, N, COMMA, STOP, QUESTION, CAT, END, START, EN, DE, TASK, NO_TIMES, ZERO = range(14)


class Pieces(CharacterTokenizer):
    def __init__(self):
        super().__init__([*"abcdefg", "<blank>", *(f"<{number}>" for number in range(1506))])

    def piece_bytes(self):
        return PIECES + [b""] * 1507

    def encode(self, text):
        return [PIECES.index(f" {word}".encode()) for word in text.split()]


def decoder(language):
    prompt = {"no_timestamps": NO_TIMES, "languages": {"en": EN, "de": DE}, "tasks": {"transcribe": TASK}}
    head = WhisperDecoder(
        vocab_size=1514,
        start=START,
        end=END,
        dim=8,
        layers=1,
        heads=2,
        prompt=prompt | {"language": language},
    )
    head.build((None, None, 8))
    rng = np.random.default_rng(0)
    for weight in head.weights:
        weight.assign(rng.normal(0, 0.5, weight.shape))
    return head


ENCODED = tf.constant(np.random.default_rng(1).normal(size=(1, 5, 8)), tf.float32)


def logits_after(head, sequence):
    x = head._transform(ENCODED, tf.constant([5]), tf.constant([sequence]), None)
    return head._output(head.params(), x)[0].numpy()


def plain_loss(head, prompt, text):
    log_probs = log_softmax(logits_after(head, prompt + text), -1)[len(prompt) - 1 :]
    return -log_probs[np.arange(len(text) + 1), [*text, END]].sum()


def losses(head, rows):
    labels = tf.constant([row + [CAT] * (9 - len(row)) for row in rows])  # Garbage as padding.
    encoded, lengths = tf.repeat(ENCODED, len(rows), 0), tf.fill([len(rows)], 5)
    return head(encoded, lengths, labels, tf.constant(list(map(len, rows))))["attention"].numpy()


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_each_row_is_learned_under_its_own_language_and_with_or_without_timestamps(target):
    head, row = decoder("en"), [Spoken("the cat", 0, 1.0), Spoken("", 1.0, 1.5), Spoken("cat", 1.5, 2.004)]
    plain, timed = (head.label_format(Pieces(), timestamp_share=share) for share in (0.0, 1.0))
    rows = [plain(row, "", 0), plain(row, "German", 0), timed(row, "en-US", 0), timed(row, "de", 0), []]
    text, with_times = [THE, CAT, CAT], [THE, CAT, ZERO + 50, ZERO + 75, CAT, ZERO + 100]
    expected = [
        plain_loss(head, [START, EN, TASK, NO_TIMES], text),
        plain_loss(head, [START, DE, TASK, NO_TIMES], text),
        plain_loss(head, [START, EN, TASK, ZERO], with_times),
        plain_loss(head, [START, DE, TASK, ZERO], with_times),
        plain_loss(head, [START, EN, TASK, NO_TIMES], []),
    ]
    with graph_options(target=target):
        np.testing.assert_allclose(losses(head, rows), expected, rtol=1e-5)
    assert len(rows[3]) <= len(text) + len(row) * timed.control_labels("de")


def test_a_model_that_detects_languages_learns_to_from_the_rows_that_name_one():
    head = decoder("auto")
    of_languages = log_softmax(logits_after(head, [START])[0, [EN, DE]])
    named = [plain_loss(head, [START, language, TASK, NO_TIMES], [CAT]) for language in (EN, DE)]
    expected = [*(named - of_languages), named[of_languages.argmax()]]
    np.testing.assert_allclose(losses(head, [[EN, CAT], [DE, CAT], [CAT]]), expected, rtol=1e-5)


def test_a_language_that_whisper_lacks_is_named_once():
    labels = decoder("en").label_format(Pieces())
    with logged() as messages:
        assert [labels([Spoken("cat", 0, 1)], "gsw", 0) for _ in range(2)] == [[CAT], [CAT]]
    assert messages == [
        "Whisper has no language 'gsw', so its rows are learned under finetune.language (en)."
    ]


def test_a_free_style_takes_either_case_and_any_end_and_lets_punctuation_precede_a_word():
    head, text = decoder("en"), [THE, N, CAT, STOP]
    p = softmax(logits_after(head, [START, EN, TASK, NO_TIMES, *text])[3:].astype(np.float64), -1)
    marks = [COMMA, STOP, QUESTION]
    right = [
        (p[0, THE] + p[0, CAPITAL_THE]) / (1 - p[0, marks].sum()),
        p[1, N],
        p[2, CAT] / (1 - p[2, marks].sum()),
        p[3, STOP] + p[3, QUESTION],
        p[4, END],
    ]
    head.leave_style_free(Pieces())
    np.testing.assert_allclose(losses(head, [text]), [-np.log(right).sum()], rtol=1e-6)


def test_malayalam_at_three_tokens_a_character_is_not_too_fast_for_a_short_context():
    frames, labels = np.array([150]), np.array([3 * 60])  # 20 characters a second.
    assert not any(applies.any() for applies, _, _ in decoder("en").exclusions(frames, labels, 0 * labels))
