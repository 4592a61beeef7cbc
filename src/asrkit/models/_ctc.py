"""The CTC head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import dense, dropout, fold, probe, register, training_seed, zero_padding
from asrkit.losses import ctc_loss
from asrkit.models._head import Encoding, Exclusion, Head, Losses


@register
class CTCHead(Head):
    """A projection onto the vocabulary, trained with the CTC loss.

    It takes the settings of `model.ctc`, among them those of intermediate CTC (Lee and Watanabe 2021) and
    CR-CTC (Yao et al. 2024). Dropout is on its input.

    Args:
        vocab_size: Ids, the blank included.
        blank: The blank's id.
    """

    search = "ctc"
    blank: int

    def __init__(
        self,
        *,
        vocab_size: int,
        blank: int = 0,
        intermediate_layers: Sequence[int] = defaults.CTC.intermediate_layers,
        intermediate_weight: float = defaults.CTC.intermediate_weight,
        consistency_weight: float = defaults.CTC.consistency_weight,
        blank_lead: float = defaults.CTC.blank_lead,
        loss_weight: float = defaults.CTC.loss_weight,
        dropout: float = defaults.DROPOUT,
        name: str = "ctc",
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size=vocab_size, loss_weight=loss_weight, dropout=dropout, name=name, **kwargs)
        self.blank, self.blank_lead, self.consistency_weight = blank, blank_lead, consistency_weight
        self.intermediate_layers, self.intermediate_weight = list(intermediate_layers), intermediate_weight
        self.views = 2 if consistency_weight else 1

    def build(self, input_shape: Any) -> None:
        self.add_dense("output", input_shape[-1], self.vocab_size, bias=False)
        lead = self.blank_lead * np.eye(1, self.vocab_size, self.blank, np.float32)[0]
        self.add_param("output/bias", lead.shape, lambda shape, dtype: lead)

    def logits(self, encoded: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """`[B, T, D]` to float32 `[B, T, V]`. With a seed, dropout is on."""
        x = dropout(tf.cast(encoded, self.compute_dtype), self.dropout, seed)
        return tf.cast(dense(self.params()["output"], x), tf.float32)

    def predictions(self, encoding: Encoding) -> tuple[tf.Tensor, tf.Tensor]:
        return self.logits(encoding.encoded), encoding.lengths

    def score(self, encoding: Encoding, **options: Any) -> Losses:
        intermediate = [encoding.hidden_states[index] for index in self.intermediate_layers]
        return super().score(encoding, intermediate=intermediate, paired=encoding.views == 2, **options)

    def call(
        self,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        labels: tf.Tensor,
        label_lengths: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        intermediate: Sequence[tuple[tf.Tensor, tf.Tensor]] = (),
        paired: bool = False,
    ) -> Losses:
        """`intermediate` holds `(output, lengths)` of `intermediate_layers`. If `paired`, the batch's second
        half is another view of its first."""
        seed = training_seed(seed, training)

        def loss_of(logits: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
            return ctc_loss(logits, labels, frames, label_lengths, self.blank)

        logits = probe(self, self.logits(zero_padding(encoded, lengths), fold(seed, 0)))
        total = final = loss_of(logits, lengths)
        terms = {}
        if intermediate:
            inner = [
                loss_of(self.logits(zero_padding(x, frames), fold(seed, index)), frames)
                for index, (x, frames) in enumerate(intermediate, 1)
            ]
            terms["ctc_intermediate"] = mean = tf.add_n(inner) / len(inner)
            total = (1 - self.intermediate_weight) * final + self.intermediate_weight * mean
        if paired:
            terms["ctc_consistency"] = _disagreement(logits, lengths)
            total += self.consistency_weight * terms["ctc_consistency"]
        return {"ctc": total, "ctc_final": final, **terms} if terms else {"ctc": total}

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        reason = "more labels, counting repeats, than CTC has frames for at the fastest speed"
        fix = "lower the encoder's subsampling, or use a larger vocabulary (tokenizer.vocab_size)"
        return [(labels + repeats > frames, reason, fix)]


def _disagreement(logits: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """`[2B]`: each view's KL divergence from the other, which is held fixed, summed over frames."""
    own = tf.nn.log_softmax(logits)
    other = tf.stop_gradient(tf.concat(tf.split(own, 2)[::-1], 0))
    return tf.reduce_sum(zero_padding(tf.reduce_sum(tf.exp(other) * (other - own), -1), lengths), 1)
