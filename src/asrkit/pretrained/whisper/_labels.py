"""Whisper's training labels: a row's own language, and timestamps.

Both travel at the front of the row's labels, as `[language] [<|0.00|>] text...`, where each is optional.
They take the place of the prompt's language and of its `<|notimestamps|>`.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit._console import log
from asrkit.data import LabelFormat, Spoken
from asrkit.errors import ConfigError
from asrkit.pretrained.whisper._languages import language_code
from asrkit.pretrained.whisper._prompt import Prompt
from asrkit.pretrained.whisper._timestamps import COUNT
from asrkit.text import Tokenizer

_TIMESTAMP_SECONDS = 0.02
_TIMESTAMP_DRAW = 2  # Augmentation draws from the same seed, under 0 and 1.


class WhisperLabels(LabelFormat):
    def __init__(self, tokenizer: Tokenizer, prompt: Prompt, timestamp_share: float) -> None:
        super().__init__(tokenizer)
        self._prompt, self._timestamp_share = prompt, timestamp_share
        self._first_timestamp = prompt.no_timestamps + 1
        self._language_labels = functools.cache(self._find_language)
        if timestamp_share and self._first_timestamp + COUNT > tokenizer.vocab_size:
            raise ConfigError(
                "finetune.timestamp_share is set, but the vocabulary has no timestamps. Drop it."
            )

    def _find_language(self, language: str) -> list[int]:
        prompt, code = self._prompt, language_code(language, self._prompt.languages)
        if not language or not prompt.languages or code == prompt.language:
            return []
        if code not in prompt.languages:
            log.warning(
                "Whisper has no language %r, so its rows are learned under finetune.language (%s).",
                language,
                prompt.language,
            )
            return []
        return [prompt.languages[code]]

    def control_labels(self, language: str) -> int:
        return len(self._language_labels(language)) + (2 if self._timestamp_share else 0)

    def __call__(self, row: Sequence[Spoken], language: str, seed: int) -> list[int]:
        labels = list(self._language_labels(language))
        is_timed = np.random.default_rng([seed, _TIMESTAMP_DRAW]).random() < self._timestamp_share
        # The first timestamp stands for <|0.00|>, so the row must open with speech.
        if not is_timed or not self.tokenizer.encode(row[0].text):
            return labels + super().__call__(row, language, seed)
        for text, start, end in row:
            if tokens := self.tokenizer.encode(text):
                labels += [self._timestamp(start), *tokens, self._timestamp(end)]
        return labels

    def _timestamp(self, seconds: float) -> int:
        return self._first_timestamp + min(round(seconds / _TIMESTAMP_SECONDS), COUNT - 1)


class Controls(NamedTuple):
    """What stands at the front of each row's labels. All are `[B]`.

    Attributes:
        language: Its token, or -1.
        closing: The prompt's last token.
        count: How many labels those take up.
    """

    language: tf.Tensor
    closing: tf.Tensor
    count: tf.Tensor

    def drop_from(self, labels: tf.Tensor, filler: int) -> tf.Tensor:
        """`[B, U]` without them."""
        places = tf.range(tf.shape(labels)[1])[None, :] + self.count[:, None]
        return tf.gather(tf.pad(labels, [[0, 0], [0, 2]], constant_values=filler), places, batch_dims=1)


def read_controls(prompt: Prompt, labels: tf.Tensor, filler: int) -> Controls:
    """`labels` is `[B, U]`, with `filler` as padding."""
    first, second = tf.unstack(tf.pad(labels, [[0, 0], [0, 2]], constant_values=filler)[:, :2], 2, axis=1)
    languages = tf.constant(list(prompt.languages.values()), tf.int32)
    has_language = tf.reduce_any(tf.equal(first[:, None], languages[None, :]), 1)
    is_timed = tf.equal(tf.where(has_language, second, first), prompt.no_timestamps + 1)
    return Controls(
        language=tf.where(has_language, first, -1),
        closing=prompt.no_timestamps + tf.cast(is_timed, tf.int32),
        count=tf.cast(has_language, tf.int32) + tf.cast(is_timed, tf.int32),
    )
