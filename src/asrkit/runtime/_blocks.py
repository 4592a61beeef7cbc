"""One pair of XLA programs, forward and backward, for all blocks of a kind.

Left to itself, TensorFlow saves nearly every intermediate tensor of a compiled function for the backward
pass, which undoes XLA's fusion. Here the forward program saves only what the block marks with `keep`: its
matrix products. The backward program traces the block again with those values put back, so XLA drops the
products from it and redoes only the cheap element-wise work.
"""

import functools
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from asrkit.runtime._compilation import compiled, current_options, inside_xla, using_options
from asrkit.runtime._row_sums import join_sums, part_sums

_keeper: ContextVar[Callable[[tf.Tensor], tf.Tensor]] = ContextVar("keeper")


def keep(x: tf.Tensor) -> tf.Tensor:
    """Mark `x` as too costly to compute again in the backward pass."""
    keeper = _keeper.get(None)
    return x if keeper is None else keeper(x)


def _call_with_keeper(keeper: Callable[[tf.Tensor], tf.Tensor], block: Callable[..., Any], *args: Any) -> Any:
    token = _keeper.set(keeper)
    try:
        return block(*args)
    finally:
        _keeper.reset(token)


@compiled()
def _block_inference(inputs: Any, context: Any, *, block: Any, constants: tuple) -> tf.Tensor:
    return block(*inputs, context, **dict(constants))


@compiled()
def _block_forward(
    inputs: Any, context: Any, *, block: Any, constants: tuple, recompute: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    kept = []

    def save(x: tf.Tensor) -> tf.Tensor:
        if not recompute:
            kept.append(x)
        return x

    return _call_with_keeper(save, functools.partial(block, **dict(constants)), *inputs, context), kept


@compiled()
def _block_backward(
    inputs: Any,
    context: Any,
    kept: list[tf.Tensor],
    upstream: tf.Tensor,
    *,
    block: Any,
    constants: tuple,
    wanted: tuple[bool, ...],
) -> tuple[list[tf.Tensor | None], tf.Tensor | None]:
    remaining = iter(kept)

    def restore(x: tf.Tensor) -> tf.Tensor:
        if not kept:
            return x
        saved = next(remaining)
        if not x.dtype.is_floating:
            return saved
        return tf.custom_gradient(lambda _: (saved, lambda gradient: gradient))(x)

    sources = [x for x, wants in zip(tf.nest.flatten(inputs), wanted, strict=True) if wants]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        y = _call_with_keeper(restore, functools.partial(block, **dict(constants)), *inputs, context)
    gradients = tape.gradient(y, sources, upstream, unconnected_gradients="zero")
    return join_sums([tf.convert_to_tensor(gradient) for gradient in gradients])


def run_block(
    block: Callable[..., tf.Tensor],
    params: Any,
    x: Any,
    context: Any,
    *,
    trainable: Any,
    training: bool,
    **constants: Any,
) -> tf.Tensor:
    """Return `block(params, x, context, **constants)`, compiled as `graph_options` asks.

    `x` and `context` are nests of tensors. Gradients flow to `x` and to those `params` whose flag in the
    like-shaped nest `trainable` is set, and not to `context`.
    """
    options = current_options()
    static = {"block": block, "constants": tuple(sorted(constants.items()))}
    if not training or inside_xla() or not (options.xla or options.recompute):
        return _block_inference((params, x), context, **static)
    wanted = (*tf.nest.flatten(trainable), *(True for _ in tf.nest.flatten(x)))

    @tf.custom_gradient
    def differentiable(*leaves: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        # Hidden from the caller's tape, which would otherwise build a backward pass of its own.
        inputs = tf.nest.pack_sequence_as((params, x), [tf.stop_gradient(leaf) for leaf in leaves])
        y, kept = _block_forward(inputs, context, recompute=options.recompute, **static)

        def backward(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            upstream = tf.convert_to_tensor(upstream)
            with using_options(options), tf.control_dependencies([upstream]):
                gradients, joined = _block_backward(inputs, context, kept, upstream, wanted=wanted, **static)
            found = iter(part_sums(gradients, joined, list(itertools.compress(leaves, wanted))))
            return [next(found) if wants else None for wants in wanted]

        return y, backward

    return differentiable(*tf.nest.flatten((params, x)))
