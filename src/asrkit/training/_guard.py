"""What a device decides by itself about each update, so that the host need not wait for it.

It skips an update that is not finite, and keeps float16's loss scale. Where the host has to act, it halts:
the updates that were launched after that one change nothing.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.training._sums import Tally

FIRST_LOSS_SCALE, _LARGEST_LOSS_SCALE, _LOSS_SCALE_PATIENCE = 2.0**10, 2.0**16, 1000


class Guard(NamedTuple):
    """The state, as float32 tensors or as numbers. A device keeps it as one vector."""

    loss_scale: Any = 1.0
    updates_at_scale: Any = 0
    bad_updates: Any = 0  # In a row.
    halted: Any = 0


class Verdict(NamedTuple):
    """Of one update, as boolean tensors or as numbers."""

    applied: Any
    overflowed: Any  # Only the scaled gradient is not finite, so the update must be made again.
    halts: Any


def judge(
    guard: Guard, tally: Tally, norm: tf.Tensor, in_earnest: tf.Tensor, *, scales_loss: bool, most_bad: int
) -> tuple[Verdict, Guard]:
    """The verdict on an update with this gradient `norm`, and the state after it."""
    counts = in_earnest & (guard.halted <= 0)
    has_bad_input = tally.bad_rows > 0
    loss_is_sound = tf.math.is_finite(tally.loss) & ~has_bad_input
    applied = counts & loss_is_sound & tf.math.is_finite(norm)
    overflowed = counts & ~applied & loss_is_sound & (guard.loss_scale > 1)
    skipped = counts & ~applied & ~overflowed

    bad_updates = tf.where(applied, 0.0, guard.bad_updates + tf.cast(skipped, tf.float32))
    halts = overflowed | (skipped & (has_bad_input | (bad_updates >= most_bad)))

    updates_at_scale = guard.updates_at_scale + tf.cast(applied & scales_loss, tf.float32)
    grows = updates_at_scale >= _LOSS_SCALE_PATIENCE
    scale = tf.where(grows, tf.minimum(2 * guard.loss_scale, _LARGEST_LOSS_SCALE), guard.loss_scale)
    after = Guard(
        loss_scale=tf.where(overflowed, guard.loss_scale / 2, scale),
        updates_at_scale=tf.where(grows | overflowed, 0.0, updates_at_scale),
        bad_updates=bad_updates,
        halted=tf.where(halts, 1.0, guard.halted),
    )
    return Verdict(applied, overflowed, halts), after
