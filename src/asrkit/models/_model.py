"""A whole recogniser's network, from waveforms to per-utterance losses."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit.data import Batch
from asrkit.encoders import CustomEncoder, Encoder, Sequences
from asrkit.layers import Frontend, LogMel, SpecAugment, fold, probe, register, training_seed, zero_padding
from asrkit.models._attention import AttentionDecoder
from asrkit.models._ctc import CTCHead
from asrkit.models._head import Exclusion, Head, Losses
from asrkit.models._transducer import TransducerHead

HEADS = ("transducer", "attention", "ctc")
PARTS = ("frontend", "augment", "encoder", *HEADS)


@register
class SpeechModel(keras.Model):
    """A front end, an encoder and its heads. It is built at once, and `model(batch)` gives losses.

    Args:
        encoder: One of `asrkit.encoders`, or any Keras layer from `(features, lengths)` to the same.
        frontend: By default, `LogMel()`.
        augment: Applied to the features in training.
        transducer, attention, ctc: The heads; at least one. The first of them decodes by default.
        longest_seconds: The longest utterance that it was trained on, if known. Longer audio is cut up.
    """

    def __init__(
        self,
        *,
        encoder: keras.layers.Layer,
        frontend: Frontend | None = None,
        augment: SpecAugment | None = None,
        transducer: TransducerHead | None = None,
        attention: AttentionDecoder | None = None,
        ctc: CTCHead | None = None,
        longest_seconds: float | None = None,
        name: str = "model",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.frontend, self.augment = frontend or LogMel(), augment
        self.encoder = encoder if isinstance(encoder, Encoder) else CustomEncoder(layer=encoder)
        self.transducer, self.attention, self.ctc = transducer, attention, ctc
        self.longest_seconds = longest_seconds
        if not self.heads:
            raise ValueError("a model needs at least one head: transducer, attention or ctc")
        self.supports_jit = False  # Blocks are compiled one by one, as `graph_options` says.
        self.build()

    def build(self, input_shape: Any = None) -> None:
        if not self.frontend.built:
            self.frontend.build((None, None))
        for layer in (self.augment, self.encoder):
            if layer is not None and not layer.built:
                layer.build((None, None, self.frontend.feature_dim))
        for head in self.heads.values():
            if not head.built:
                head.build((None, None, self.encoder.output_dim))
        if self.ctc is not None and self.ctc.intermediate_layers:
            self._check_intermediate(self.ctc.intermediate_layers)

    def _check_intermediate(self, layers: list[int]) -> None:
        features = tf.zeros([1, self.encoder.stride, self.frontend.feature_dim], self.encoder.compute_dtype)
        *widths, last = (x.shape[-1] for x, _ in self.encoder.hidden_states(features, tf.constant([1])))
        usable = [index for index, width in enumerate(widths) if width == last]
        if not set(layers) <= set(usable):
            raise ValueError(
                f"intermediate_layers is {list(layers)}, but the encoder's earlier layers as wide as "
                f"its last are {usable}"
            )

    @property
    def heads(self) -> dict[str, Head]:
        """The heads by name, the one that decodes by default first."""
        return {name: head for name in HEADS if (head := getattr(self, name)) is not None}

    @property
    def sample_rate(self) -> int:
        return self.frontend.sample_rate

    @property
    def frame_seconds(self) -> float:
        """The time from one encoder frame to the next."""
        return self.frontend.hop * self.encoder.stride / self.sample_rate

    def named_weights(self) -> dict[str, keras.Variable]:
        """Every weight under the name that files and patterns know it by, such as `encoder/norm/scale`."""
        parts = {name: part for name in PARTS if (part := getattr(self, name)) is not None}
        return {
            f"{name}/{path}": w for name, part in parts.items() for path, w in part.named_weights().items()
        }

    def output_lengths(self, samples: Any) -> Any:
        """Encoder frames for a number of samples: an array or a tensor."""
        return self.encoder.output_lengths(self.frontend.output_lengths(samples))

    def encode(self, audio: tf.Tensor, lengths: tf.Tensor, **options: Any) -> Sequences:
        """Waveforms `[B, S]` to `[B, T, D]`, for inference. Options (`chunk_size`) go to the encoder."""
        features = self.frontend(tf.convert_to_tensor(audio, tf.float32), tf.cast(lengths, tf.int32))
        return self.encoder(*features, training=False, **options)

    def call(self, batch: Batch, training: bool | None = None, seed: tf.Tensor | None = None) -> Losses:
        """Losses `[B]`, times the batch's weights: the total as "loss", and each head's terms by name.

        In training, `seed` drives dropout (with none, masks are fresh), and the batch's seeds augmentation.
        """
        seed = training_seed(seed, training)
        features, frames = self.frontend(batch.audio, batch.audio_lengths)
        rows = [probe(self.frontend, features), frames, batch.labels, batch.label_lengths, batch.seeds]
        augment_seeds = fold(batch.seeds, 0)
        paired = bool(training and self.ctc is not None and self.ctc.consistency_weight)
        if paired:
            rows = [tf.concat([x, x], 0) for x in rows]
            augment_seeds = tf.concat([augment_seeds, fold(batch.seeds, 1)], 0)
        features, frames, labels, label_lengths, seeds = rows
        if self.augment is not None:
            features, frames = self.augment(features, frames, training=training, seeds=augment_seeds)

        options = self.encoder.training_options(fold(seeds, 2)) if training else {}
        with tf.name_scope(self.encoder.name):
            features = tf.cast(features, self.encoder.compute_dtype)
            states = list(self.encoder.hidden_states(features, frames, fold(seed, 0), **options))
        inputs = zero_padding(*states[-1]), states[-1][1], labels, label_lengths

        losses: Losses = {}
        for index, head in enumerate(self.heads.values(), 1):
            if isinstance(head, CTCHead):
                extras = {"intermediate": [states[i] for i in head.intermediate_layers], "paired": paired}
            else:
                extras = {"seeds": fold(seeds, 2 + index)}
            losses |= head(*inputs, training=training, seed=fold(seed, index), **extras)
        losses = {
            "loss": tf.add_n([h.loss_weight * losses[name] for name, h in self.heads.items()]),
            **losses,
        }
        if paired:
            losses = {name: tf.add_n(tf.split(loss, 2)) / 2 for name, loss in losses.items()}
        weights = tf.cast(batch.weights, tf.float32)
        return {name: tf.where(weights > 0, loss, 0.0) * weights for name, loss in losses.items()}

    def mean_loss(self, batch: Batch, training: bool | None = None) -> tf.Tensor:
        """The scalar that the trainer minimises: the total loss over the batch's labels plus utterances."""
        return self.compute_loss(batch, y_pred=self(batch, training=training))

    def count_update(self) -> None:
        """Advance the heads' schedules. A training loop of your own calls this after each update."""
        for head in self.heads.values():
            head.count_update()

    def length_rule(
        self, samples: np.ndarray, labels: np.ndarray, repeats: np.ndarray, longest_samples: np.ndarray
    ) -> list[Exclusion]:
        """The utterances that this model cannot train on; `asrkit.data` takes it as `length_rule`."""
        frames = np.asarray(self.output_lengths(samples))
        rules = [(frames < 1, "too short to give an encoder frame", "remove them, or lower the subsampling")]
        if limit := self.frontend.max_samples:
            reason = f"longer, at the slowest speed, than the model's limit of {limit / self.sample_rate:g} s"
            rules.append((longest_samples > limit, reason, "cut them into shorter utterances"))
        return rules + [rule for h in self.heads.values() for rule in h.exclusions(frames, labels, repeats)]

    def compute_loss(
        self, x: Batch, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        return tf.reduce_sum(y_pred["loss"]) / tf.maximum(target_count(x), 1.0)

    # Keras would take a bare `Batch` for an (x, y, weights) tuple.
    def train_step(self, data: Batch) -> dict[str, tf.Tensor]:
        logs = super().train_step((Batch(*data),))
        self.count_update()
        return logs

    def test_step(self, data: Batch) -> dict[str, tf.Tensor]:
        return super().test_step((Batch(*data),))

    def summary(self, *args: Any, expand_nested: bool = True, **kwargs: Any) -> None:
        super().summary(*args, expand_nested=expand_nested, **kwargs)

    def get_config(self) -> dict[str, Any]:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in PARTS}
        return {
            "name": self.name,
            "trainable": self.trainable,
            "longest_seconds": self.longest_seconds,
            **parts,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SpeechModel":
        return cls(**config | {name: keras.saving.deserialize_keras_object(config[name]) for name in PARTS})


def target_count(batch: Batch) -> tf.Tensor:
    """The batch's real labels plus utterances, by which losses are divided."""
    return tf.reduce_sum(tf.cast(batch.weights, tf.float32) * tf.cast(batch.label_lengths + 1, tf.float32))
