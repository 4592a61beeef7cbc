"""The pruned transducer loss (Kuang et al. 2022, "Pruned RNN-T for fast, memory-efficient ASR training")."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.config import defaults
from asrkit.losses._band import band_starts, check_band_width, covers
from asrkit.losses._gradient import differentiable
from asrkit.losses._inputs import Targets, checked, checked_kind, within
from asrkit.losses._joint import joint_backward, joint_forward
from asrkit.losses._lattice import sum_alignments
from asrkit.losses._nodes import Moves
from asrkit.losses._piece import Joint, Piece
from asrkit.losses._simple import SimpleJoiner
from asrkit.losses._trellis import IMPOSSIBLE
from asrkit.runtime import compiled


class PrunedLoss(NamedTuple):
    """The simple joiner's loss over the whole lattice, and the full joint's over the band. `[B]` each."""

    simple: tf.Tensor
    pruned: tf.Tensor


@tf.autograph.experimental.do_not_convert
def pruned_rnnt_loss(
    encoded: Any,
    predicted: Any,
    kernel: Any,
    bias: Any,
    simple_encoded: Any,
    simple_predicted: Any,
    labels: Any,
    logit_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    band_width: int = defaults.TRANSDUCER.band_width,
    label_only_scale: float = 0.0,
    fallback: bool = True,
    monotonic: bool = False,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    activation: str = "tanh",
) -> PrunedLoss:
    """`joint_rnnt_loss` over only the alignments in a narrow band, which a simple joiner finds.

    Train on a weighted sum of both terms: only `simple` teaches the simple joiner where the band lies.

    Args:
        encoded: `[B, T, J]`.
        predicted: `[B, U+1, J]`.
        kernel: `[J, V]`.
        bias: `[V]`.
        simple_encoded: `[B, T, V]`, the encoder's half of the simple joiner's logits.
        simple_predicted: `[B, U+1, V]`, the prediction network's half.
        labels: `[B, U]`.
        logit_lengths: `[B]`, the frames of each row.
        label_lengths: `[B]`, the labels of each row.
        blank: The blank's id; a negative one counts from the end.
        band_width: Label positions that are kept at each frame.
        label_only_scale: The share of the simple joiner's log-probabilities that comes from
            `simple_predicted` alone (the paper's language-model smoothing).
        fallback: Give the exact loss to a row that the band cannot cover (see `band_covers`).
            If false, the graph has no such branch, and that row's `pruned` is +inf with a zero gradient.
        monotonic: As for `joint_rnnt_loss`. Any band then covers a row that has an alignment.
        durations, sigma, activation: As for `joint_rnnt_loss`. The simple joiner stays a plain transducer,
            so the durations must include 0 and 1, with which a TDT can follow any of its alignments.
    """
    check_band_width(band_width)
    if not 0 <= label_only_scale <= 1:
        raise ValueError(f"label_only_scale is {label_only_scale}, but must be from 0 to 1.")
    kind = checked_kind(monotonic, durations, sigma, activation)
    if durations is not None and not {0, 1} <= set(kind["durations"]):
        raise ValueError(
            f"durations is {durations!r}, but the pruned loss needs 0 and 1 among them. "
            "Add those, or use joint_rnnt_loss."
        )
    arguments = Joint.arguments(encoded, predicted, kernel, bias, tdt=durations is not None) | {
        "simple_encoded": (simple_encoded, "B, T, V"),
        "simple_predicted": (simple_predicted, "B, U+1, V"),
    }
    scores, targets = checked(arguments, labels, logit_lengths, label_lengths, blank, kind["durations"])
    targets = targets._replace(**kind)

    forward = functools.partial(_pruned_forward, width=int(band_width), label_only=float(label_only_scale))
    backward = functools.partial(_pruned_backward, label_only=float(label_only_scale))
    simple, pruned = differentiable(forward, backward, scores, targets)
    if fallback and not monotonic:
        covered = covers(targets.frames, targets.counts, band_width)
        others = targets._replace(
            frames=tf.where(covered, 0, targets.frames), counts=tf.where(covered, 0, targets.counts)
        )
        exact = differentiable(_fallback_forward, _fallback_backward, scores[:4], others)
        pruned = tf.where(covered, pruned, exact)
    return PrunedLoss(simple, pruned)


@compiled(by_default=True)
def _pruned_forward(
    scores: list[tf.Tensor], targets: Targets, *, width: int, label_only: float
) -> tuple[list[tf.Tensor], tuple]:
    joint = Joint(*scores[:4])
    batch, frames, positions = tf.unstack(joint.lattice_shape, 3)
    log_probs, sums = SimpleJoiner(scores[4], scores[5], targets, label_only).log_probs()
    simple, simple_posteriors = sum_alignments(log_probs, targets._replace(durations=()))

    starts = band_starts(simple_posteriors, targets, width)[:, :, None]
    band = starts + tf.range(width)
    real = within(targets.frames, frames)[:, :, None] & (band <= targets.counts[:, None, None])
    first_nodes = tf.reshape(tf.range(batch * frames) * positions, [batch, frames, 1])
    nodes = tf.reshape(tf.where(real & (band < positions), first_nodes + band, -1), [-1])

    piece = Piece(joint, targets, nodes)
    hidden, product = piece.activations()
    log_probs, normaliser = piece.log_probs(product)

    offsets = tf.range(positions) - starts
    slots = tf.clip_by_value(offsets, 0, width - 1)

    def spread(x: tf.Tensor) -> tf.Tensor:
        x = tf.gather(tf.reshape(x, [batch, frames, width]), slots, axis=2, batch_dims=2)
        return tf.where(tf.equal(offsets, slots), x, IMPOSSIBLE)

    pruned, posteriors = sum_alignments(log_probs.map(spread), targets)
    losses = [targets.flag_invalid(loss, frames, joint.vocabulary(targets)) for loss in (simple, pruned)]
    return losses, (sums, simple_posteriors, nodes, (hidden, product, normaliser), posteriors)


@compiled(by_default=True)
def _pruned_backward(
    scores: list[tf.Tensor],
    targets: Targets,
    saved: tuple,
    of_simple: tf.Tensor,
    of_pruned: tf.Tensor,
    *,
    label_only: float,
) -> list[tf.Tensor]:
    sums, simple_posteriors, nodes, (hidden, product, normaliser), posteriors = saved
    joint, simple = Joint(*scores[:4]), SimpleJoiner(scores[4], scores[5], targets, label_only)
    totals = Piece(joint, targets, nodes).add_gradients(
        joint.zero_gradients(), hidden, product, normaliser, posteriors.times(of_pruned)
    )
    of_encoded, of_predicted = simple.gradients(sums, simple_posteriors, of_simple)
    return [
        *joint.shaped(totals),
        tf.cast(of_encoded, scores[4].dtype),
        tf.cast(of_predicted, scores[5].dtype),
    ]


# The branches are outside XLA, so the exact loss is not even compiled until a row needs it.
def _fallback_forward(scores: list[tf.Tensor], targets: Targets) -> tuple[tf.Tensor, tuple]:
    def nothing() -> tuple[tf.Tensor, tuple]:
        zeros = tf.zeros(Joint(*scores).lattice_shape)
        return tf.zeros_like(targets.counts, tf.float32), (Moves.all(zeros, targets), zeros)

    return tf.cond(tf.reduce_any(targets.counts > 0), lambda: joint_forward(scores, targets), nothing)


def _fallback_backward(
    scores: list[tf.Tensor], targets: Targets, saved: tuple, upstream: tf.Tensor
) -> list[tf.Tensor]:
    return tf.cond(
        tf.reduce_any(targets.counts > 0),
        lambda: joint_backward(scores, targets, saved, upstream),
        lambda: [tf.zeros_like(score) for score in scores],
    )
