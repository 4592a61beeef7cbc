"""The transducer head (Graves 2012): a prediction network and a joint."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import (
    Params,
    RNNStack,
    State,
    current_learning,
    dense,
    dropout,
    embed,
    fold,
    one_of,
    probe,
    register,
    training_seed,
    uniform_per_row,
    zero_padding,
)
from asrkit.losses import band_covers, joint_rnnt_loss, pruned_rnnt_loss
from asrkit.models._head import Exclusion, Head, Losses, clean_labels, row_seeds, with_noise


@register
class TransducerHead(Head):
    """A prediction network over the labels so far, joined with each frame. The blank starts a sequence.

    Its warm-up and its predictor's fade follow the weight `updates`, the head's own age, which the trainer
    and `fit` advance by `count_update`. The clock (`current_clock`) starts again with each run and is absent
    in decoding. The age is saved with the model, so a trained head does not warm up again when it is
    fine-tuned, and one that was saved during the fade decodes as it trained.

    It takes the settings of `model.transducer`. Dropout is in the predictor. A `monotonic` one need not learn
    whether it has already given the label that it hears, which little speech cannot teach.

    Args:
        vocab_size: Ids, the blank included.
        blank: The blank's id.
        pruned_warmup_steps: Unlike the setting, 0 by default: a loop of your own may never count updates.
    """

    search = "transducer"
    blank: int

    def __init__(
        self,
        *,
        vocab_size: int,
        blank: int = 0,
        predictor: str = defaults.TRANSDUCER.predictor,
        predictor_dim: int = defaults.TRANSDUCER.predictor_dim,
        predictor_layers: int = defaults.TRANSDUCER.predictor_layers,
        embedding_dim: int | None = defaults.TRANSDUCER.embedding_dim,
        context_size: int = defaults.TRANSDUCER.context_size,
        joint_dim: int = defaults.TRANSDUCER.joint_dim,
        activation: str = defaults.TRANSDUCER.activation,
        monotonic: bool = defaults.TRANSDUCER.monotonic,
        loss: str = defaults.TRANSDUCER.loss,
        band_width: int = defaults.TRANSDUCER.band_width,
        simple_weight: float = defaults.TRANSDUCER.simple_weight,
        label_only_scale: float = defaults.TRANSDUCER.label_only_scale,
        pruned_warmup_steps: int = 0,
        predictor_delay_steps: int = defaults.TRANSDUCER.predictor_delay_steps,
        predictor_fade_steps: int = defaults.TRANSDUCER.predictor_fade_steps,
        predictor_drop_share: float = defaults.TRANSDUCER.predictor_drop_share,
        label_noise: float = defaults.TRANSDUCER.label_noise,
        loss_weight: float = defaults.TRANSDUCER.loss_weight,
        dropout: float = defaults.DROPOUT,
        name: str = "transducer",
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size=vocab_size, loss_weight=loss_weight, dropout=dropout, name=name, **kwargs)
        self.blank, self.context_size, self.joint_dim = blank, context_size, joint_dim
        self.predictor_dim, self.embedding_dim = predictor_dim, embedding_dim or predictor_dim
        self.activation = one_of("activation", activation, ("tanh", "relu"))
        self.pruned = one_of("loss", loss, ("pruned", "exact")) == "pruned"
        self.monotonic, self.band_width, self.simple_weight = monotonic, band_width, simple_weight
        self.label_only_scale, self.pruned_warmup_steps = label_only_scale, pruned_warmup_steps
        self.predictor_delay_steps, self.predictor_fade_steps = predictor_delay_steps, predictor_fade_steps
        self.predictor_drop_share, self.label_noise = predictor_drop_share, label_noise
        self.rnn = None
        if one_of("predictor", predictor, ("lstm", "gru", "stateless")) != "stateless":
            self.rnn = RNNStack(
                cell=predictor,
                layers=predictor_layers,
                units=predictor_dim,
                dropout=dropout,
                name="predictor",
                dtype=self.dtype_policy.name,
            )

    def build(self, input_shape: Any) -> None:
        self.add_param("updates", (), "zeros", trainable=False)
        self.add_embedding("embedding", self.vocab_size, self.embedding_dim, scale=1.0)
        if self.rnn is None:
            self.add_dense("predictor/context", self.context_size * self.embedding_dim, self.predictor_dim)
        else:
            self.rnn.build((None, None, self.embedding_dim))
        self.add_dense("joint/encoder", input_shape[-1], self.joint_dim)
        self.add_dense("joint/predictor", self.predictor_dim, self.joint_dim)
        self.add_dense("output", self.joint_dim, self.vocab_size)
        if self.pruned:
            self.add_dense("simple/encoder", input_shape[-1], self.vocab_size)
            self.add_dense("simple/predictor", self.predictor_dim, self.vocab_size)

    def project(self, encoded: tf.Tensor) -> tf.Tensor:
        """The encoder's half of the joint: `[..., D]` to `[..., J]`."""
        return dense(self.params()["joint"]["encoder"], tf.cast(encoded, self.compute_dtype))

    def initial_state(self, batch: tf.Tensor | int) -> State:
        """The predictor's state before the blank that starts a sequence. Entries are batch first."""
        if self.rnn is None:
            return {"context": tf.fill([batch, self.context_size], self.blank)}
        return self.rnn.initial_state(batch)

    def predict(self, labels: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """Read one label `[B]`, and give the predictor's half of the joint, `[B, J]`, and the next state."""
        p = self.params()
        if self.rnn is None:
            state = {"context": tf.concat([state["context"][:, 1:], labels[:, None]], 1)}
            x = tf.cast(tf.gather(p["embedding"], state["context"]), self.compute_dtype)
            x = _mix_context(p, tf.reshape(x, [-1, self.context_size * self.embedding_dim]))
        else:
            x, state = self.rnn.step(tf.gather(p["embedding"], labels), state)
        return dense(p["joint"]["predictor"], self._faded(p, x)), state

    def join(self, projected: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
        """Float32 logits `[..., V]` from the two halves `[..., J]`, which broadcast."""
        return tf.cast(dense(self.params()["output"], self._activate(projected + predicted)), tf.float32)

    def predict_all(self, labels: tf.Tensor, label_lengths: tf.Tensor) -> tf.Tensor:
        """What `predict` gives for the blank and then each of `[B, U]` labels: `[B, U+1, J]`."""
        p = self.params()
        labels = clean_labels(labels, label_lengths, self.blank, self.vocab_size)
        return dense(p["joint"]["predictor"], self._read_labels(p, labels, label_lengths, None))

    def _activate(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(x) if self.activation == "relu" else tf.tanh(x)

    def _last_layer(self, p: Params) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and the bias that the loss makes its logits with."""
        return p["output"]["kernel"], p["output"]["bias"]

    def _loss_options(self) -> dict[str, Any]:
        return {"blank": self.blank, "monotonic": self.monotonic, "activation": self.activation}

    def _faded(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        if not (self.predictor_delay_steps or self.predictor_fade_steps):
            return x
        gain = (p["updates"] + 1 - self.predictor_delay_steps) / (self.predictor_fade_steps + 1)
        return x * tf.cast(tf.clip_by_value(gain, 0.0, 1.0), x.dtype)

    def _read_labels(
        self, p: Params, labels: tf.Tensor, label_lengths: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """The predictor's output `[B, U+1, predictor_dim]`."""
        blanks = self.context_size if self.rnn is None else 1
        history = tf.pad(labels, [[0, 0], [blanks, 0]], constant_values=self.blank)
        x = dropout(embed(p["embedding"], history, self.compute_dtype), self.dropout, fold(seed, 0))
        if self.rnn is None:
            positions = tf.shape(labels)[1] + 1
            x = _mix_context(p, tf.concat([x[:, age : age + positions] for age in range(blanks)], -1))
        else:
            x, _ = self.rnn(x, label_lengths + 1, training=seed is not None, seed=fold(seed, 1))
        return self._faded(p, x)

    def call(
        self,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        labels: tf.Tensor,
        label_lengths: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        seeds: tf.Tensor | None = None,
    ) -> Losses:
        p, encoded = self.params(), zero_padding(encoded, lengths)
        history = clean_labels(labels, label_lengths, self.blank, self.vocab_size)
        if training:
            seeds = row_seeds(seeds, lengths)
            history = with_noise(history, self.label_noise, self.vocab_size, fold(seeds, 0))
        predicted = self._read_labels(p, history, label_lengths, training_seed(seed, training))
        if training and self.predictor_drop_share:
            heard = uniform_per_row(fold(seeds, 1), 1) >= self.predictor_drop_share
            predicted *= tf.cast(heard, predicted.dtype)[:, :, None]

        halves = dense(p["joint"]["encoder"], encoded), dense(p["joint"]["predictor"], predicted)
        joint = *(probe(self, half) for half in halves), *self._last_layer(p)
        targets = labels, lengths, label_lengths
        lattice = self._loss_options()
        if not self.pruned:
            return {"transducer": joint_rnnt_loss(*joint, *targets, **lattice)}
        simple = dense(p["simple"]["encoder"], encoded), dense(p["simple"]["predictor"], predicted)
        # The trainer has left out the rows that the band cannot cover, so it need not wait to ask.
        lattice |= {"band_width": self.band_width, "fallback": current_learning() is None}
        terms = pruned_rnnt_loss(*joint, *simple, *targets, label_only_scale=self.label_only_scale, **lattice)
        # Until the simple joiner has learned where the band lies, the pruned term is mostly noise.
        warm = tf.minimum(p["updates"] / self.pruned_warmup_steps, 1.0) if self.pruned_warmup_steps else 1.0
        total = (1 + warm * (self.simple_weight - 1)) * terms.simple + (0.1 + 0.9 * warm) * terms.pruned
        return {"transducer": total, "transducer_simple": terms.simple, "transducer_pruned": terms.pruned}

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        if self.monotonic:
            reason = "more labels than a monotonic transducer has frames for at the fastest speed"
            return [(labels > frames, reason, "lower the encoder's subsampling, or use a larger vocabulary")]
        if not self.pruned:
            return []
        reason = f"more labels than a band of width {self.band_width} covers at the fastest speed"
        fix = "raise model.transducer.band_width, or set model.transducer.loss=exact"
        return [(~band_covers(frames, labels, self.band_width), reason, fix)]

    def vocabulary_axes(self) -> dict[str, int]:
        axes = {"embedding": 0}
        for name in ("output", "simple/encoder", "simple/predictor") if self.pruned else ("output",):
            axes |= {f"{name}/kernel": 1, f"{name}/bias": 0}
        return axes

    def count_update(self) -> None:
        self._own_weights["updates"].value.assign_add(1.0)  # One op, where Keras would take three.


def _mix_context(p: Params, embedded: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(dense(p["predictor"]["context"], embedded))
