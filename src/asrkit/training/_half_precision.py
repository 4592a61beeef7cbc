"""Rounding the blocks' kernels once for an update, in a few launches."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import tensorflow as tf

from asrkit.adapt import Parameters
from asrkit.layers import dense_kernels
from asrkit.runtime import views, will_be_compiled


def half_kernels(
    parameters: Parameters, values: Mapping[str, tf.Tensor], learned: Collection[str]
) -> dict[str, tf.Tensor]:
    """The blocks' kernels in the model's half precision. Those of one shape are rounded together.

    Left to the blocks, each kernel would take three launches: for either pass, and for its gradient.
    """
    model = parameters.model
    dtype = model.encoder.compute_dtype
    if dtype == "float32" or not will_be_compiled():
        return {}
    kernels = {id(kernel) for part in model.parts.values() for kernel in dense_kernels(part)}
    alike = defaultdict(list)
    for name, weight in parameters.everything.items():
        if id(weight) in kernels:
            # Stacked with one that learns, a frozen kernel would seem to need a gradient.
            alike[tuple(weight.shape), name in learned].append(name)
    half: dict[str, tf.Tensor] = {}
    for names in alike.values():
        half.update(
            zip(names, views(tf.cast(tf.stack([values[name] for name in names]), dtype)), strict=True)
        )
    return half


def gradients_of(
    tape: tf.GradientTape, total: tf.Tensor, learned: Mapping[str, tf.Tensor], half: Mapping[str, tf.Tensor]
) -> list[tf.Tensor]:
    """The float32 gradient of each of `learned`, through itself and through its rounded copy."""
    sources = [[x, half[name]] if name in half else [x] for name, x in learned.items()]
    gradients = []
    for (weight, *_), found in zip(sources, tape.gradient(total, sources), strict=True):
        parts = [tf.cast(tf.convert_to_tensor(x), tf.float32) for x in found if x is not None]
        gradients.append(sum(parts[1:], parts[0]) if parts else tf.zeros_like(weight))
    return gradients
