"""The base class of heads, and what they share."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit._classes import constructor_parameters
from asrkit.data import LabelFormat
from asrkit.encoders import Sequences
from asrkit.layers import Module, State, fold, fresh_seed, uniform_per_row, valid_frames
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.decoding import Labels

Losses = dict[str, tf.Tensor]
Exclusion = tuple[np.ndarray, str, str]  # Which utterances to leave out, the reason, and the fix.


class Encoding(NamedTuple):
    """A batch that has been through the encoder. With several `views`, it is repeated that often.

    Attributes:
        features: The front end's `(x [B, T, F], lengths)`, before augmentation.
        hidden_states: Each encoder layer's `(x, lengths)`. Their padding is not zeroed.
        encoded, lengths: The last of those, `[B, T', D]` with zeros as padding, and `[B]`.
        labels, label_lengths: `[B, U]` and `[B]`.
        seeds: `[B]`, for whatever is drawn for each utterance.
        views: How many augmented views of each utterance there are, one whole batch after another.
    """

    features: Sequences
    hidden_states: list[Sequences]
    encoded: tf.Tensor
    lengths: tf.Tensor
    labels: tf.Tensor
    label_lengths: tf.Tensor
    seeds: tf.Tensor
    views: int


class Head(Module):
    """Scores labels against an encoder's output.

    A subclass writes `call(encoded, lengths, labels, label_lengths)`, which gives a `[B]` loss, or a dict of
    them with the total as "loss" and terms to log beside it. If `call` takes them, it also gets `training`,
    a `seed` for dropout, and `seeds` `[B]` for whatever is drawn for each utterance.

    To decode, it names built-in searches in `search`, and has the step methods that they call; or it writes
    `greedy_search`; or it writes `greedy_state` and `greedy_step`, and then it streams too.

    Args:
        vocab_size: Ids, the blank included.
        loss_weight: This head's weight in the model's loss.
        dropout: The dropout rate.

    Attributes:
        search: "ctc", "transducer" or "attention"; or `None` for the head's own methods.
        has_frames: Whether its labels come with the frames where they were heard.
        blank: An id that no transcript may hold, if it has one.
        views: How many augmented views of each utterance it trains on.
    """

    search: str | None = None
    has_frames = True
    blank: int | None = None
    views = 1

    def __init__(
        self, *, vocab_size: int, loss_weight: float = 1.0, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size, self.loss_weight, self.dropout = vocab_size, loss_weight, dropout

    @classmethod
    def vocabulary_arguments(cls, tokenizer: Tokenizer) -> dict[str, Any]:
        """The constructor's arguments that follow from a new tokenizer."""
        taken = constructor_parameters(cls)
        names = ("vocab_size", "blank", "start", "end")
        return {name: getattr(tokenizer, name) for name in names if name in taken}

    @classmethod
    def finetuned_arguments(cls, arguments: Mapping[str, Any], *, timestamps: bool) -> dict[str, Any]:
        """Those of a trained head's `arguments` that more training changes, with or without timestamps."""
        return {}

    def label_format(self, tokenizer: Tokenizer, *, timestamp_share: float = 0.0) -> LabelFormat | None:
        """How training rows become labels, if this head reads control tokens among them."""
        return None

    def leave_style_free(self, tokenizer: Tokenizer) -> None:
        """From now on, have the loss take any capitals and punctuation as right, if it can."""

    def predictions(self, encoding: Encoding) -> tuple[tf.Tensor, tf.Tensor] | None:
        """For distillation: float32 logits `[B, N, V]` and their lengths, if it has them in that form."""
        return None

    def score(self, encoding: Encoding, **options: Any) -> tf.Tensor | Losses:
        """Call the head. One that needs more than the encoder's last output takes it from `encoding` here."""
        taken = inspect.signature(self.call).parameters
        options = {name: value for name, value in options.items() if name in taken}
        return self(encoding.encoded, encoding.lengths, encoding.labels, encoding.label_lengths, **options)

    @property
    def decodes(self) -> bool:
        return self.search is not None or self.streams or type(self).greedy_search is not Head.greedy_search

    @property
    def streams(self) -> bool:
        """Whether it has a `greedy_step` of its own."""
        return type(self).greedy_step is not Head.greedy_step

    def greedy_search(self, encoded: tf.Tensor, lengths: tf.Tensor) -> "Labels":
        """The labels for `[B, T, D]`, as graph code over any shape. `asrkit.decoding.pack` helps."""
        return self.greedy_step(encoded, lengths, self.greedy_state(tf.shape(encoded)[0]))[0]

    def greedy_state(self, batch: tf.Tensor | int) -> State:
        """The search before the first frame: a flat dict of batch-first tensors of fixed shapes."""
        return {}

    def greedy_step(self, encoded: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple["Labels", State]:
        """Continue the search through more frames, which the labels count from 0."""
        raise NotImplementedError

    def prompt_options(self) -> dict[str, str]:
        """The `language` and `task` that it is set to, if it has a choice of them."""
        return {}

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        """The utterances that this head cannot learn from, by their frames, labels and adjacent repeats."""
        return []

    def vocabulary_axes(self) -> dict[str, int]:
        """The weights that have an entry per token, and along which axis."""
        axes = {"output/kernel": 1, "output/bias": 0}
        return {name: axis for name, axis in axes.items() if name in self._own_weights}

    def count_update(self) -> None:
        """Advance the head's schedules by one update."""


def row_seeds(seeds: tf.Tensor | None, lengths: tf.Tensor) -> tf.Tensor:
    return fresh_seed(tf.shape(lengths)) if seeds is None else tf.cast(seeds, tf.int64)


def clean_labels(labels: tf.Tensor, lengths: tf.Tensor, filler: int, vocab_size: int) -> tf.Tensor:
    """`[B, U]` int32 that are safe to look up: `filler` stands for padding and for ids out of range."""
    labels = tf.cast(labels, tf.int32)
    usable = valid_frames(lengths, tf.shape(labels)[1]) & (labels >= 0) & (labels < vocab_size)
    return tf.where(usable, labels, filler)


def with_noise(labels: tf.Tensor, share: float, vocab_size: int, seeds: tf.Tensor) -> tf.Tensor:
    """Replace a share of `[B, U]` with random ids, so that the history cannot be trusted over the audio."""
    if not share:
        return labels
    count = tf.shape(labels)[1]
    random = tf.cast(uniform_per_row(fold(seeds, 0), count) * vocab_size, tf.int32)
    return tf.where(uniform_per_row(fold(seeds, 1), count) < share, random, labels)
