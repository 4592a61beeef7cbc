"""The joint network and the exact transducer loss together, a piece of the lattice at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from asrkit.losses._gradient import differentiable
from asrkit.losses._inputs import Targets, checked, checked_kind
from asrkit.losses._lattice import sum_alignments
from asrkit.losses._nodes import Moves, real_nodes
from asrkit.losses._piece import Joint, Piece
from asrkit.runtime import compiled, current_options

# Nodes in a piece: few enough for a CPU's cache, or enough to fill a GPU.
_CPU_PIECE, _GPU_PIECE = 1024, 32768

# A frame's posteriors add up to at least 1, so float32 cannot register a node with less than this.
_NEGLIGIBLE = 1e-12


@tf.autograph.experimental.do_not_convert
def joint_rnnt_loss(
    encoded: Any,
    predicted: Any,
    kernel: Any,
    bias: Any,
    labels: Any,
    logit_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    monotonic: bool = False,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    activation: str = "tanh",
) -> tf.Tensor:
    """`rnnt_loss` of `tanh(encoded[:, :, None] + predicted[:, None]) @ kernel + bias`, in little memory.

    The logits are made a piece at a time, and again in the backward pass. A CPU skips the padding, and in
    the backward pass every node that no alignment passes. Matrix products are in the type of `encoded`.

    Args:
        encoded: `[B, T, J]`.
        predicted: `[B, U+1, J]`.
        kernel: `[J, V]`.
        bias: `[V]`.
        labels: `[B, U]`.
        logit_lengths: `[B]`, the frames of each row.
        label_lengths: `[B]`, the labels of each row.
        blank: The blank's id; a negative one counts from the end.
        monotonic: Let a label use up its frame, as a blank does (Tripathi et al. 2019). A row with more
            labels than frames then gets +inf and a zero gradient.
        durations: Give `tdt_loss` with these `D` durations. `kernel` and `bias` then have `V + D` columns,
            the durations last.
        sigma: As for `tdt_loss`.
        activation: "tanh", or "relu" in its place.

    Returns:
        `[B]`, float32.
    """
    kind = checked_kind(monotonic, durations, sigma, activation)
    arguments = Joint.arguments(encoded, predicted, kernel, bias, tdt=durations is not None)
    scores, targets = checked(arguments, labels, logit_lengths, label_lengths, blank, kind["durations"])
    return differentiable(joint_forward, joint_backward, scores, targets._replace(**kind))


@compiled(by_default=True)
def joint_forward(scores: list[tf.Tensor], targets: Targets) -> tuple[tf.Tensor, tuple]:
    joint = Joint(*scores)
    shape = joint.lattice_shape

    def score(piece: Piece, lattices: tuple[Moves, tf.Tensor]) -> tuple[Moves, tf.Tensor]:
        return tf.nest.map_structure(piece.add_to, lattices, piece.log_probs(piece.activations()[1]))

    zeros = tf.zeros([tf.reduce_prod(shape)])
    empty = Moves.all(zeros, targets), zeros
    lattices = _fold_pieces(score, empty, joint, targets, real_nodes(targets, shape[1]))
    log_probs, normaliser = tf.nest.map_structure(lambda lattice: tf.reshape(lattice, shape), lattices)
    loss, posteriors = sum_alignments(log_probs, targets)
    return targets.flag_invalid(loss, shape[1], joint.vocabulary(targets)), (posteriors, normaliser)


@compiled(by_default=True)
def joint_backward(
    scores: list[tf.Tensor], targets: Targets, saved: tuple, upstream: tf.Tensor
) -> list[tf.Tensor]:
    joint = Joint(*scores)
    posteriors, normaliser = saved
    visited = ~(posteriors.blank + posteriors.label < _NEGLIGIBLE)  # NaN counts as visited.
    weighted = posteriors.times(upstream)

    def add(piece: Piece, totals: Joint) -> Joint:
        return piece.add_gradients(totals, *piece.activations(), piece.read(normaliser), weighted)

    return joint.shaped(_fold_pieces(add, joint.zero_gradients(), joint, targets, visited))


def _fold_pieces(
    step: Callable[[Piece, Any], Any], totals: Any, joint: Joint, targets: Targets, chosen: tf.Tensor
) -> Any:
    """Run `totals = step(piece, totals)` over the `chosen` nodes `[B, T, U+1]`, packed into pieces."""
    chosen = tf.reshape(chosen, [-1])
    nodes = tf.size(chosen)
    for_gpu = current_options().for_gpu
    size = tf.minimum(_GPU_PIECE if for_gpu else _CPU_PIECE, nodes)
    most = (nodes + size - 1) // size

    # As tf.where(chosen), but with a shape that does not depend on the data, which XLA needs.
    ranks = tf.cumsum(tf.cast(chosen, tf.int32))
    slots = tf.where(chosen, ranks - 1, -1)
    packed = tf.math.unsorted_segment_sum(tf.range(1, nodes + 1), slots, most * size) - 1
    pieces = tf.reshape(packed, [most, size])
    # A GPU would wait for the host at each turn of a loop that stops early, so it runs the empty pieces too.
    count = most if for_gpu else (ranks[-1] + size - 1) // size

    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, totals: (index + 1, step(Piece(joint, targets, tf.gather(pieces, index)), totals)),
        (0, totals),
        shape_invariants=(tf.TensorShape([]), tf.nest.map_structure(_any_shape, totals)),
        parallel_iterations=1,  # Each piece in flight would hold its own logits.
    )[1]


def _any_shape(x: tf.Tensor) -> tf.TensorShape:
    return tf.TensorShape([None] * x.shape.rank)
