"""asrkit's losses."""

import tensorflow as tf

from asrkit import losses
from asrkit.runtime import graph_options
from harness import shapes
from harness.shapes import CTC, JOINT
from harness.tensorflow_steps import Step, loss_step


def exact() -> Step:
    return loss_step(losses.joint_rnnt_loss, shapes.joint_inputs(), shapes.targets(JOINT, JOINT.frames))


def pruned(xla: bool | None = None) -> Step:
    """All that pruning adds is timed: the simple joiner's projections, its loss and the band search."""

    def loss(*arguments: tf.Tensor) -> tf.Tensor:
        encoded, predicted, kernel, bias, from_encoded, from_predicted, *targets = arguments
        halves = tf.tensordot(encoded, from_encoded, 1), tf.tensordot(predicted, from_predicted, 1)
        with graph_options(xla=xla):
            simple, pruned = losses.pruned_rnnt_loss(
                encoded, predicted, kernel, bias, *halves, *targets, band_width=JOINT.band
            )
        return 0.5 * simple + pruned

    projections = [x / JOINT.width**0.5 for x in shapes.normal(*[(JOINT.width, JOINT.vocabulary)] * 2)]
    return loss_step(loss, shapes.joint_inputs() + projections, shapes.targets(JOINT, JOINT.frames))


def ctc() -> Step:
    logits = shapes.normal((CTC.batch, CTC.frames, CTC.vocabulary))
    return loss_step(losses.ctc_loss, logits, shapes.targets(CTC, CTC.frames))
