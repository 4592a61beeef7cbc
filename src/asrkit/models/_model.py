"""A whole recogniser's network, from waveforms to per-utterance losses."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit.data import Batch
from asrkit.encoders import CustomEncoder, Encoder, Sequences
from asrkit.layers import (
    Frontend,
    LogMel,
    Module,
    SpecAugment,
    clock_at,
    fold,
    probe,
    register,
    training_seed,
    zero_padding,
)
from asrkit.models._attention import AttentionDecoder
from asrkit.models._ctc import CTCHead
from asrkit.models._fit_clock import FitClock
from asrkit.models._head import Encoding, Exclusion, Head, Losses
from asrkit.models._migration import stored_defaults
from asrkit.models._parts import default_arguments, part_type
from asrkit.models._terms import label_counts, named_terms, one_per_row, per_utterance
from asrkit.models._transducer import TransducerHead
from asrkit.models._trial import check_lengths, trial_batch

_HEADS = ("transducer", "attention", "ctc")
_PARTS = ("frontend", "augment", "encoder", *_HEADS)
_RESERVED = (*_PARTS, "loss", "added", "objective")


@register
class SpeechModel(keras.Model):
    """A front end, an encoder and its heads. It is built at once, and `model(batch)` gives losses.

    Args:
        encoder: One of `asrkit.encoders`, or any Keras layer from `(features, lengths)` to the same.
        frontend: By default, `LogMel()`.
        augment: Applied to the features in training.
        transducer, attention, ctc: The built-in heads.
        heads: Heads of your own, by name. A model needs at least one head, unless this is `{}`: then it is
            an encoder for an objective of your own to train.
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
        heads: Mapping[str, Head] | None = None,
        longest_seconds: float | None = None,
        name: str = "model",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.frontend, self.augment = frontend or LogMel(), augment
        self.encoder = encoder if isinstance(encoder, Encoder) else CustomEncoder(layer=encoder)
        self.transducer, self.attention, self.ctc = transducer, attention, ctc
        self.own_heads, self.longest_seconds = dict(heads or {}), longest_seconds
        if not self.heads and heads is None:
            raise ValueError("a model needs at least one head: transducer, attention or ctc")
        for key in self.own_heads:
            if key in _RESERVED or not key.isidentifier():
                raise ValueError(f"a head of your own cannot be named {key!r}; use another identifier")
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
        if not all(type(part).__module__.startswith("asrkit.") for part in self.parts.values()):
            batch = trial_batch(self.sample_rate)
            check_lengths(self, batch)
            if self.heads:
                self.call(batch)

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
        """The heads by name: your own, then transducer, attention and CTC. The first that can, decodes."""
        built_in = {name: head for name in _HEADS if (head := getattr(self, name)) is not None}
        return {**self.own_heads, **built_in}

    @property
    def parts(self) -> dict[str, Module]:
        """The front end, the encoder and the heads, under the names that their weights' names begin with."""
        return {"frontend": self.frontend, "encoder": self.encoder, **self.heads}

    @property
    def sample_rate(self) -> int:
        return self.frontend.sample_rate

    @property
    def frame_seconds(self) -> float:
        """The time from one encoder frame to the next."""
        return self.frontend.hop * self.encoder.stride / self.sample_rate

    def named_weights(self) -> dict[str, keras.Variable]:
        """Every weight under the name that files and patterns know it by, such as `encoder/norm/scale`."""
        return {
            f"{name}/{path}": weight
            for name, part in self.parts.items()
            for path, weight in part.named_weights().items()
        }

    def output_lengths(self, samples: Any) -> Any:
        """Encoder frames for a number of samples: an array or a tensor."""
        return self.encoder.output_lengths(self.frontend.output_lengths(samples))

    def encode(self, audio: tf.Tensor, lengths: tf.Tensor, **options: Any) -> Sequences:
        """Waveforms `[B, S]` to `[B, T, D]`, for inference. Options (`chunk_size`) go to the encoder."""
        features = self.frontend(tf.convert_to_tensor(audio, tf.float32), tf.cast(lengths, tf.int32))
        return self.encoder(*features, training=False, **options)

    def hidden_states(self, audio: tf.Tensor, lengths: tf.Tensor, **options: Any) -> list[Sequences]:
        """As `encode`, but each encoder layer's `(x [B, T, D], lengths)`. The last is what `encode` gives."""
        features, frames = self.frontend(tf.convert_to_tensor(audio, tf.float32), tf.cast(lengths, tf.int32))
        features = tf.cast(features, self.encoder.compute_dtype)
        states = self.encoder.hidden_states(features, frames, **options)
        return [(zero_padding(x, frames), frames) for x, frames in states]

    def encode_batch(self, batch: Batch, seed: tf.Tensor | None = None) -> Encoding:
        """The first half of `call`. With a seed, it is a training pass: augmentation and dropout are on."""
        training = seed is not None
        features, frames = self.frontend(batch.audio, batch.audio_lengths)
        rows = [probe(self.frontend, features), frames, batch.labels, batch.label_lengths, batch.seeds]
        augment_seeds = fold(batch.seeds, 0)
        views = max((head.views for head in self.heads.values()), default=1) if training else 1
        if views > 1:
            rows = [tf.concat([x] * views, 0) for x in rows]
            augment_seeds = tf.concat([fold(batch.seeds, view) for view in range(views)], 0)
        features, frames, labels, label_lengths, seeds = rows

        x = features
        if self.augment is not None:
            warp = {"warp_seeds": fold(seeds, 0)} if views > 1 and self.augment.time_warp else {}
            x, _ = self.augment(x, frames, training=training, seeds=augment_seeds, **warp)
        options = self.encoder.training_options(fold(seeds, 2)) if training else {}
        if self.frontend.fills_rows and self.encoder.takes_full:
            options["full"] = True
        with tf.name_scope(self.encoder.name):
            x = tf.cast(x, self.encoder.compute_dtype)
            states = list(self.encoder.hidden_states(x, frames, fold(seed, 0), **options))
        encoded, lengths = states[-1]
        encoded = zero_padding(encoded, lengths)
        return Encoding((features, frames), states, encoded, lengths, labels, label_lengths, seeds, views)

    def head_losses(self, encoding: Encoding, seed: tf.Tensor | None = None) -> Losses:
        """The second half of `call`: for each row, the heads' weighted sum as "loss", and their terms."""
        terms: Losses = {}
        for index, (name, head) in enumerate(self.heads.items(), 1):
            draws = {"seed": fold(seed, index), "seeds": fold(encoding.seeds, 2 + index)}
            terms |= named_terms(name, head.score(encoding, training=seed is not None, **draws))
        total = tf.zeros(tf.shape(encoding.lengths))
        for name, head in self.heads.items():
            terms[name] = one_per_row(name, terms[name])
            total += head.loss_weight * terms[name]
        return {"loss": total, **terms}

    def call(self, batch: Batch, training: bool | None = None, seed: tf.Tensor | None = None) -> Losses:
        """Losses `[B]`, times the batch's weights: the total as "loss", and each head's terms by name.

        Regularisers and what layers pass to `add_loss` are in the total, and are the term "added".
        In training, `seed` drives dropout (with none, masks are fresh), and the batch's seeds augmentation.
        """
        seed = training_seed(seed, training)
        losses = self.head_losses(self.encode_batch(batch, seed), seed)
        return per_utterance(losses, self.losses, batch, label_counts(batch))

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
            reason = f"longer than the model's limit of {limit / self.sample_rate:g} s"
            rules.append((longest_samples > limit, reason, "cut them into shorter utterances"))
        return rules + [rule for h in self.heads.values() for rule in h.exclusions(frames, labels, repeats)]

    def compute_loss(
        self, x: Batch, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        targets = tf.reduce_sum(tf.cast(x.weights, tf.float32) * label_counts(x))
        return tf.reduce_sum(y_pred["loss"]) / tf.maximum(targets, 1.0)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Keras's, on a dataset of `Batch`. Its updates have a clock, as the trainer's do."""
        callbacks = [self._fit_clock, *tf.nest.flatten(callbacks or [])]
        return super().fit(x, y, batch_size, epochs, verbose, callbacks, *args, **kwargs)

    @functools.cached_property
    def _fit_clock(self) -> FitClock:
        return FitClock()

    # Keras would take a bare `Batch` for an (x, y, weights) tuple.
    def train_step(self, data: Batch) -> dict[str, tf.Tensor]:
        with clock_at(self._fit_clock.read(self.optimizer)):
            logs = super().train_step((Batch(*data),))
        self.count_update()
        return logs

    def test_step(self, data: Batch) -> dict[str, tf.Tensor]:
        return super().test_step((Batch(*data),))

    def summary(self, *args: Any, expand_nested: bool = True, **kwargs: Any) -> None:
        super().summary(*args, expand_nested=expand_nested, **kwargs)

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "trainable": self.trainable, "longest_seconds": self.longest_seconds}
        config |= {name: _serialized(name, getattr(self, name)) for name in _PARTS}
        heads = {name: _serialized(name, head) for name, head in self.own_heads.items()}
        return config | {"heads": heads}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SpeechModel":
        # The published families lie above this package, and register their layers as they are imported.
        importlib.import_module("asrkit.pretrained")
        heads = {name: _restored(name, head) for name, head in config.get("heads", {}).items()}
        parts = {name: _restored(name, config[name]) for name in _PARTS}
        arguments: dict[str, Any] = {**config, **parts, "heads": heads}
        return cls(**arguments)


def _serialized(name: str, part: Module | None) -> dict[str, Any] | None:
    """A part for a `.keras` file. As in a model folder, its defaults are spelled out."""
    stored = keras.saving.serialize_keras_object(part)
    if part_type(name, type(part)):
        stored["config"] = default_arguments(type(part)) | stored["config"]
    return stored


def _restored(name: str, stored: dict[str, Any] | None) -> Module | None:
    if stored is None:
        return None
    kind = part_type(name, keras.saving.get_registered_object(stored["registered_name"]))
    config = stored_defaults(name, kind) | stored["config"]
    return keras.saving.deserialize_keras_object(stored | {"config": config})
