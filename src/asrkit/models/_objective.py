"""What a run minimises."""

from typing import Any

import tensorflow as tf

from asrkit.data import Batch
from asrkit.errors import ModelError
from asrkit.layers import Module
from asrkit.models._head import Encoding, Losses
from asrkit.models._model import SpeechModel
from asrkit.models._terms import label_counts, one_per_row, per_utterance


class Objective(Module):
    """By default, the weighted sum of the heads' losses.

    To add to it, write `extra_terms`. To replace it, write `terms`. Every term has one value for each row,
    which must not depend on padding or on other rows, and is logged under its name. An update's terms are
    summed over its utterances, and divided by the sum of their `target_counts`.

    Weights that it makes in `build_for` are trained and checkpointed, but are no part of the saved model.

    Attributes:
        needs_labels: If false, transcripts are not read, and a model needs no head.
        unsaved: How the names of weights begin that every start makes alike, and checkpoints leave out.
    """

    needs_labels = True
    unsaved: tuple[str, ...] = ()

    def __init__(self, *, name: str = "objective", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def build_for(self, model: SpeechModel) -> None:
        """Make the weights, if there are any."""

    def terms(self, model: SpeechModel, batch: Batch, seed: tf.Tensor) -> Losses:
        """`[B]` losses, with their total as "loss". `seed` is for dropout, `batch.seeds` for other draws."""
        encoding = model.encode_batch(batch, seed)
        terms = model.head_losses(encoding, seed)
        for name, term in self.extra_terms(model, encoding).items():
            if name in terms:
                raise ModelError(
                    f"{type(self).__name__} adds the term {name!r}, which there is already. Rename it."
                )
            terms[name] = one_per_row(name, term)
            terms["loss"] += terms[name]
        return terms

    def extra_terms(self, model: SpeechModel, encoding: Encoding) -> Losses:
        """Losses to add to the heads', already weighted, with one value for each row of `encoding`."""
        return {}

    def target_counts(self, model: SpeechModel, batch: Batch) -> tf.Tensor:
        """`[B]`: each utterance's labels plus one or, with no labels, its encoder frames."""
        if self.needs_labels:
            return label_counts(batch)
        return tf.cast(model.output_lengths(batch.audio_lengths), tf.float32)

    def call(
        self, batch: Batch, *, model: SpeechModel, seed: tf.Tensor, training: bool = True
    ) -> tuple[Losses, tf.Tensor]:
        """Each utterance's terms, with the added losses, and its target count. Filler gets zeros."""
        terms = self.terms(model, batch, seed)
        counts = tf.where(batch.weights > 0, tf.cast(self.target_counts(model, batch), tf.float32), 0.0)
        return per_utterance(terms, [*model.losses, *self.losses], batch, counts), counts * batch.weights
