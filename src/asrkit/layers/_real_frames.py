"""A batch's real frames as one row, so that work on single frames spends nothing on padding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.layers._functional import valid_frames
from asrkit.layers._learning import current_learning
from asrkit.runtime import cpu_form, current_options

_SIZES = 32  # Of a packed row, for each shape of batch. oneDNN makes its kernels anew for every size.


class Packing(NamedTuple):
    """Where the real frames of a batch lie in a row of `N`."""

    real: tf.Tensor  # [N], places among the batch's B * T frames, or B * T where the row has room to spare.
    places: tf.Tensor  # [B, T], each frame's place in the row, or N in the padding.

    @classmethod
    def of(cls, frame_mask: tf.Tensor, size: tf.Tensor | None = None) -> "Packing":
        """`size` is `N`, which must hold the real frames. By default it holds just those."""
        is_real = tf.reshape(frame_mask, [-1])
        real = tf.cast(tf.where(is_real)[:, 0], tf.int32)
        if size is not None:
            real = tf.pad(real, [[0, size - tf.size(real)]], constant_values=tf.size(is_real))
        places = tf.where(is_real, tf.cumsum(tf.cast(is_real, tf.int32), exclusive=True), tf.size(real))
        return cls(real, tf.reshape(places, tf.shape(frame_mask)))


def skips_padding() -> bool:
    """Whether the ops being traced are those of a trainer's update on a CPU.

    A GPU would tune its kernels for every size. A function within the update may be compiled, or used again.
    """
    update = current_learning()
    is_update = update is not None and update.graph is tf.compat.v1.get_default_graph()
    return is_update and not current_options().for_gpu


def can_pack(blocks: Sequence[object]) -> bool:
    """A user's block, or subclass, takes its input for `[B, T, D]`."""
    return all(type(block).__module__.startswith("asrkit.") for block in blocks)


def training_packing(blocks: Sequence[object], lengths: tf.Tensor, frames: tf.Tensor) -> Packing | None:
    """For an encoder's blocks on `[B, frames, D]`: the packing that the trainer asks for, if any."""
    update = current_learning()
    if update is None or update.room is None or not skips_padding() or not can_pack(blocks):
        return None
    rows, frame_mask = tf.size(lengths), valid_frames(lengths, frames)
    size = update.room.frames * rows // update.room.rows  # A head may want several views of each utterance.
    fits = tf.reduce_sum(tf.cast(frame_mask, tf.int32)) <= size  # An objective may encode other audio.
    update.packings.append(Packing.of(frame_mask, tf.where(fits, size, rows * frames)))
    return update.packings[-1]


def pack_frames(x: tf.Tensor, packing: Packing | None) -> tf.Tensor:
    """`[B, T, D]` to `[1, N, D]`, padded with zeros. With no packing, `x` as it is."""
    if packing is None:
        return x
    return _move_frames(x, packing.real[None], packing.places)


def unpack_frames(x: tf.Tensor, packing: Packing | None) -> tf.Tensor:
    """`[1, N, D]` to `[B, T, D]`, padded with zeros. With no packing, `x` as it is."""
    if packing is None:
        return x
    return _move_frames(x, packing.places, packing.real[None])


def _move_frames(x: tf.Tensor, sources: tf.Tensor, destinations: tf.Tensor) -> tf.Tensor:
    """No frame is taken twice, so the gradient is the opposite move, which is far faster than a scatter."""
    dim = x.shape[-1]

    def take(x: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.pad(tf.reshape(x, [-1, dim]), [[0, 1], [0, 0]]), places)

    @tf.custom_gradient
    def move(x: tf.Tensor) -> Any:
        return take(x, sources), lambda upstream: take(upstream, destinations)

    return move(x)


@cpu_form
def causal_on_real_frames(
    function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, lengths: tf.Tensor, stride: int, history: int
) -> tf.Tensor:
    """`function` of `x` with `history` zeros before it, worked out on the utterances laid end to end.

    Args:
        function: `[B, history + n * stride, F]` to `[B, n, D]`. An output frame may read its own `stride`
            input frames and the `history` before them.
        x: `[B, T, F]`, padded with zeros.
        lengths: `[B]`.

    Returns:
        `[B, ceil(T / stride), D]`, padded with zeros.
    """
    (rows, frames, _), dim = tf.unstack(tf.shape(x), 3), x.shape[-1]
    gap = -(-history // stride)  # In output frames, as are the sizes below.
    width = gap + tf.maximum(-(-frames // stride), 1)
    x = tf.pad(x, [[0, 0], [gap * stride, (width - gap) * stride - frames], [0, 0]])

    counts = -(-tf.cast(lengths, tf.int32) // stride)
    is_real = valid_frames(tf.where(counts > 0, gap + counts, 0), width)
    step = -(-rows * width // _SIZES)
    needed = tf.maximum(tf.reduce_sum(tf.cast(is_real, tf.int32)), gap + 1)
    packing = Packing.of(is_real, tf.minimum(-(-needed // step) * step, rows * width))

    row = tf.reshape(pack_frames(tf.reshape(x, [rows, width, stride * dim]), packing), [1, -1, dim])
    y = function(row[:, gap * stride - history :])
    return unpack_frames(tf.pad(y, [[0, 0], [gap, 0], [0, 0]]), packing)[:, gap:]
