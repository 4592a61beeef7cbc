"""The gradients of a block's vectors, such as biases, each of which is a sum over all frames.

A GPU takes such a sum in two launches: by groups of rows, and then over the groups. The second is tiny, so
one launch does it for all the vectors of a block.
"""

from collections.abc import Sequence

import tensorflow as tf

from asrkit.runtime._compilation import current_options

_GROUPS = 64
_OVER_GROUPS = "sum_over_groups"


def sum_of_rows(x: tf.Tensor) -> tf.Tensor:
    """`[..., D]` to `[D]`."""
    if not current_options().for_gpu:
        return tf.reduce_sum(x, list(range(x.shape.rank - 1)))
    rows = tf.reshape(x, [-1, x.shape[-1]])
    rows = tf.pad(rows, [[0, -tf.shape(rows)[0] % _GROUPS], [0, 0]])
    by_group = tf.reduce_sum(tf.reshape(rows, [_GROUPS, -1, x.shape[-1]]), 1)
    return tf.reduce_sum(by_group, 0, name=_OVER_GROUPS)


def join_sums(gradients: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor | None], tf.Tensor | None]:
    """Inside a program: the gradients with None for each `sum_of_rows`, and those sums end to end."""

    def is_sum(x: tf.Tensor) -> bool:
        return tf.is_symbolic_tensor(x) and x.op.name.rpartition("/")[2].startswith(_OVER_GROUPS)

    by_group = [x.op.inputs[0] for x in gradients if is_sum(x)]
    joined = tf.reduce_sum(tf.concat(by_group, 1), 0) if by_group else None
    return [None if is_sum(x) else x for x in gradients], joined


def part_sums(
    gradients: Sequence[tf.Tensor | None], joined: tf.Tensor | None, sources: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """After the program: the gradient of each of `sources` again."""
    sizes = [source.shape[0] for source, x in zip(sources, gradients, strict=True) if x is None]
    sums = iter(tf.split(joined, sizes) if sizes else ())
    return [next(sums) if x is None else x for x in gradients]
