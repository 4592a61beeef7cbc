"""Lets any Keras layer from `(features, lengths)` to `(encoded, lengths)` serve as an encoder."""

import inspect
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit.encoders._base import Encoder, Sequences
from asrkit.errors import ModelError
from asrkit.layers import positional_names, probe, register

_TRIAL_FRAMES = 128


@register
class CustomEncoder(Encoder):
    """Wraps a user's layer, and finds its width, stride and frame rule by running it.

    Args:
        origin: If a config named the layer, its `path` and `options` there, as JSON.
    """

    def __init__(self, *, layer: keras.layers.Layer, origin: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer, self.origin = layer, origin
        self._takes_seed = "seed" in inspect.signature(layer.call).parameters

    def build(self, input_shape: Any) -> None:
        self.feature_dim = input_shape[-1]
        result = self.layer(tf.zeros([1, _TRIAL_FRAMES, self.feature_dim]), tf.constant([_TRIAL_FRAMES]))
        if not isinstance(result, tuple | list) or [len(x.shape) for x in result] != [3, 1]:
            raise ModelError(
                f"{type(self.layer).__name__} must return (encoded [B, T, D], lengths [B]), "
                f"but returned {tf.nest.map_structure(lambda x: tuple(x.shape), result)}"
            )
        encoded, lengths = result
        if not 0 < int(lengths[0]) <= encoded.shape[1]:
            raise ModelError(
                f"{type(self.layer).__name__} turned {_TRIAL_FRAMES} frames into {encoded.shape[1]}, but "
                f"reported a length of {int(lengths[0])}. Return the lengths of its output."
            )
        self.output_dim = encoded.shape[-1]
        self.stride = max(1, round(_TRIAL_FRAMES / encoded.shape[1]))

    def output_lengths(self, lengths: Any) -> Any:
        if hasattr(self.layer, "output_lengths"):
            return self.layer.output_lengths(lengths)

        # Only the lengths are fetched, so TensorFlow prunes the rest of the layer from this graph.
        @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
        def measure(frames: tf.Tensor) -> tf.Tensor:
            features = tf.zeros([tf.size(frames), tf.maximum(tf.reduce_max(frames), 1), self.feature_dim])
            return self.layer(features, frames)[1]

        if tf.is_tensor(lengths):
            return measure(lengths)
        distinct, places = np.unique(lengths, return_inverse=True)
        groups = np.array_split(distinct.astype(np.int32), len(distinct) // 32 + 1)
        return np.concatenate([measure(group) for group in groups])[places]

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        if self._takes_seed:
            options["seed"] = seed
        x, lengths = self.layer(x, lengths, training=seed is not None, **options)
        yield probe(self.layer, tf.cast(x, self.compute_dtype)), tf.cast(lengths, tf.int32)

    def named_weights(self) -> dict[str, keras.Variable]:
        return positional_names(self.layer.weights)

    def streaming_obstacle(self) -> str | None:
        return f"its encoder ({type(self.layer).__name__}) is a custom layer, and no asrkit.encoders.Encoder"

    def get_config(self) -> dict[str, Any]:
        layer = keras.saving.serialize_keras_object(self.layer)
        return {"name": self.name, "dtype": self.dtype_policy.name, "layer": layer, "origin": self.origin}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CustomEncoder":
        return super().from_config(
            {**config, "layer": keras.saving.deserialize_keras_object(config["layer"])}
        )
