"""Scaling an update's whole gradient down, before the rule sees it."""

from collections.abc import Sequence

import tensorflow as tf

State = dict[str, tf.Tensor]


class Clipping:
    """A limit on the global norm. A subclass may keep state, such as recent norms, which checkpoints hold."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit

    def initial_state(self) -> State:
        return {}

    def __call__(
        self, norm: tf.Tensor, state: State, *, gradients: Sequence[tf.Tensor], slots: Sequence[State]
    ) -> tuple[tf.Tensor | float, State]:
        """The factor on every gradient, and the state's new values.

        Args:
            norm: The global norm of `gradients`.
            gradients, slots: Each stack's gradient, and the rule's state for it.
        """
        return (self.limit / tf.maximum(norm, self.limit) if self.limit else 1.0), state
