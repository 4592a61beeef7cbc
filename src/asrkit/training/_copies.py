"""Each device's copy of the weights."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf


def device_copies(weights: Mapping[str, keras.Variable]) -> list[dict[str, tf.Variable]]:
    """The variables on each of this worker's devices. A model from outside the strategy's scope is on one."""
    copies = {name: _copies(weight) for name, weight in weights.items()}
    count = min(map(len, copies.values()))
    return [{name: own[local] for name, own in copies.items()} for local in range(count)]


def _copies(weight: keras.Variable) -> Sequence[tf.Variable]:
    value = weight.value
    return value.values if isinstance(value, tf.distribute.DistributedValues) else (value,)
