"""Joining a loss's forward and backward passes into one differentiable call."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from asrkit.losses._inputs import Targets


def differentiable(
    forward: Callable[..., Any], backward: Callable[..., Any], scores: Sequence[tf.Tensor], targets: Targets
) -> Any:
    """Run `forward`, and have `backward` give its gradient.

    Args:
        forward: `(scores, targets) -> (losses, saved)`.
        backward: `(scores, targets, saved, *gradients of losses) -> gradients of scores`.
    """
    # The tape may ask for the gradient after the caller has left `graph_options`.
    context = contextvars.copy_context()

    @tf.custom_gradient
    def run(*scores: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        # A tape that saw these tensors go into a compiled function would differentiate its loops too.
        detached = [tf.stop_gradient(score) for score in scores]
        losses, saved = forward(detached, targets)

        def gradient(*upstream: tf.Tensor) -> Any:
            # Picking rows of the loss with tf.gather makes its gradient an IndexedSlices.
            dense = [tf.stop_gradient(tf.convert_to_tensor(part)) for part in upstream]
            return context.copy().run(backward, detached, targets, saved, *dense)

        return losses, gradient

    return run(*scores)
