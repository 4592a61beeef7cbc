"""Loops over the first axis whose length XLA can work out from the shapes.

On a GPU, any other loop waits for the host at every turn. `tf.scan` makes such a loop, and so does the
gradient that TensorFlow derives for any loop.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.runtime import compiled, current_options, using_options

map_structure = tf.nest.map_structure


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any, like: Any, *, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, output = step(carry, inputs[n])` for each n. Gives the last carry, and the outputs stacked.

    All are nests of tensors. `like` has the types and shapes of one step's output.
    """
    turns = tf.shape(tf.nest.flatten(inputs)[0])[0]

    def turn(number: tf.Tensor, before: Any, stacks: Any) -> tuple[tf.Tensor, Any, Any]:
        index = turns - 1 - number if reverse else number
        after, output = step(before, map_structure(lambda array: array.read(index), arrays))
        after = map_structure(lambda new, old: tf.ensure_shape(new, old.shape), after, before)
        return number + 1, after, map_structure(lambda stack, y: stack.write(index, y), stacks, output)

    def empty(dtype: tf.DType, shape: tf.TensorShape) -> tf.TensorArray:
        return tf.TensorArray(dtype, turns, element_shape=shape)

    arrays = map_structure(lambda x: empty(x.dtype, x.shape[1:]).unstack(x), inputs)
    stacks = map_structure(lambda y: empty(y.dtype, y.shape), like)
    # With a condition of its own beside the count, the loop's length would be hidden.
    _, carry, stacks = tf.while_loop(lambda *_: True, turn, (0, carry, stacks), maximum_iterations=turns)
    outputs = map_structure(lambda stack: stack.stack(), stacks)
    for output in tf.nest.flatten(outputs):  # A TensorArray forgets its length on its way through a loop.
        output.set_shape([tf.nest.flatten(inputs)[0].shape[0], *output.shape[1:]])
    return carry, outputs


def recur(
    step: Callable[..., Any],
    shared: Any,
    inputs: tf.Tensor,
    initial: Any,
    *,
    training: bool,
    **constants: Any,
) -> Any:
    """The states `[N, ...]` after each `state = step(shared, inputs[n], state, **constants)`.

    In training only the states are kept, and the backward pass works each step out again. Gradients flow to
    `inputs` and to the floating-point tensors of `shared`, and not to `initial`.
    """
    static = {"step": step, "constants": tuple(sorted(constants.items()))}
    if not training:
        return _recur_forward(shared, inputs, initial, **static)
    options = current_options()

    @tf.custom_gradient
    def differentiable(*leaves: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        # Hidden from the caller's tape, which would otherwise build a backward pass of its own.
        given = tf.nest.pack_sequence_as((shared, inputs), [tf.stop_gradient(leaf) for leaf in leaves])
        states = _recur_forward(*given, initial, **static)

        def backward(*upstream: tf.Tensor) -> list[tf.Tensor | None]:
            of_states = tf.nest.pack_sequence_as(initial, list(map(tf.convert_to_tensor, upstream)))
            with using_options(options):
                found = iter(_recur_backward(*given, initial, states, of_states, **static))
            return [next(found) if leaf.dtype.is_floating else None for leaf in leaves]

        return tf.nest.flatten(states), backward

    return tf.nest.pack_sequence_as(initial, differentiable(*tf.nest.flatten((shared, inputs))))


def states_before(initial: Any, states: Any) -> Any:
    """From the states after each step, those before it."""
    return map_structure(lambda first, rest: tf.concat([first[None], rest[:-1]], 0), initial, states)


@compiled()
def _recur_forward(shared: Any, inputs: tf.Tensor, initial: Any, *, step: Any, constants: tuple) -> Any:
    def advance(state: Any, x: tf.Tensor) -> tuple[Any, Any]:
        state = step(shared, x, state, **dict(constants))
        return state, state

    return scan(advance, initial, inputs, like=initial)[1]


@compiled()
def _recur_backward(
    shared: Any, inputs: tf.Tensor, initial: Any, states: Any, upstream: Any, *, step: Any, constants: tuple
) -> list[tf.Tensor]:
    sources = [x for x in tf.nest.flatten(shared) if x.dtype.is_floating]

    def retreat(carry: tuple, turn: tuple) -> tuple[tuple, tf.Tensor]:
        (totals, from_later), (x, state, from_output) = carry, turn
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([sources, x, state])
            after = step(shared, x, state, **dict(constants))
        of_after = map_structure(tf.add, from_later, from_output)
        of_sources, of_x, of_state = tape.gradient(after, [sources, x, state], of_after, "zero")
        totals = [total + tf.cast(part, tf.float32) for total, part in zip(totals, of_sources, strict=True)]
        return (totals, of_state), of_x

    zeros = [tf.zeros_like(x, tf.float32) for x in sources], map_structure(tf.zeros_like, initial)
    turns = inputs, states_before(initial, states), upstream
    (totals, _), of_inputs = scan(retreat, zeros, turns, like=inputs[0], reverse=True)
    return [*(tf.cast(total, x.dtype) for total, x in zip(totals, sources, strict=True)), of_inputs]
