"""The losses as Keras objects."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from asrkit.losses._ctc import ctc_loss
from asrkit.losses._rnnt import rnnt_loss


class _AlignmentLoss(keras.losses.Loss):
    _function: ClassVar[Callable[..., tf.Tensor]]

    def __init__(
        self, *, blank: int = 0, reduction: str | None = "sum_over_batch_size", name: str | None = None
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self.blank = blank

    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        if isinstance(y_pred, tuple | list):
            logits, frames = y_pred
        else:
            logits, frames = y_pred, tf.fill(tf.shape(y_pred)[:1], tf.shape(y_pred)[1])
        if isinstance(y_true, tuple | list):
            labels, counts = y_true
        else:
            blank = self.blank if self.blank >= 0 else tf.shape(logits)[-1] + self.blank
            labels = tf.cast(y_true, tf.int32)
            counts = tf.math.count_nonzero((labels >= 0) & tf.not_equal(labels, blank), axis=1)
        # Keras has made floats of everything.
        integers = [tf.cast(x, tf.int32) for x in (labels, frames, counts)]
        return type(self)._function(logits, *integers, self.blank)

    def get_config(self) -> dict[str, Any]:
        return {"blank": self.blank, "reduction": self.reduction, "name": self.name}


@keras.saving.register_keras_serializable(package="asrkit")
class RNNTLoss(_AlignmentLoss):
    """`rnnt_loss`, called as `loss((labels, label_lengths), (logits, logit_lengths))`.

    Labels that come without lengths are padded with the blank or -1; such logits have no padding.
    """

    _function = rnnt_loss


@keras.saving.register_keras_serializable(package="asrkit")
class CTCLoss(_AlignmentLoss):
    """`ctc_loss`, called as `loss((labels, label_lengths), (logits, logit_lengths))`.

    Labels that come without lengths are padded with the blank or -1; such logits have no padding.
    """

    _function = ctc_loss
