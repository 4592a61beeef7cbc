"""`finetune.distillation_weight`: learning without forgetting (Li and Hoiem 2016)."""

import tensorflow as tf

from asrkit.data import Batch
from asrkit.errors import ConfigError
from asrkit.layers import zero_padding
from asrkit.models import Encoding, Losses, Objective, SpeechModel, label_counts


class Distillation(Objective):
    """The heads' losses, plus the model's distance from a frozen teacher on the same audio.

    That is the KL divergence between their predictions, if they share a CTC or attention head. Otherwise it
    is the mean squared difference between their encoders' outputs.

    Args:
        shared_heads: The heads that both models have, over the same vocabulary.
    """

    unsaved = ("teacher/",)

    def __init__(self, teacher: SpeechModel, weight: float, shared_heads: list[str]) -> None:
        super().__init__()
        teacher.trainable = False
        self.teacher, self._weight, self._shared_heads = teacher, weight, tuple(shared_heads)

    def terms(self, model: SpeechModel, batch: Batch, seed: tf.Tensor) -> Losses:
        encoding = model.encode_batch(batch, seed)
        terms = model.head_losses(encoding, seed)
        repeated = Batch(*(tf.concat([field] * encoding.views, 0) for field in batch))
        distances, lengths = self._distances(model, encoding, self.teacher.encode_batch(repeated))
        mean = tf.reduce_sum(zero_padding(distances, lengths), 1) / tf.cast(
            tf.maximum(lengths, 1), tf.float32
        )
        terms["distillation"] = mean * label_counts(repeated)  # So that it weighs as a loss for each label.
        return terms | {"loss": terms["loss"] + self._weight * terms["distillation"]}

    def _distances(self, model: SpeechModel, own: Encoding, taught: Encoding) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B, N]`, and each row's length."""
        for name in self._shared_heads:
            found, wanted = model.heads[name].predictions(own), self.teacher.heads[name].predictions(taught)
            if found is not None and wanted is not None:
                logits, lengths = found
                target = tf.stop_gradient(tf.nn.log_softmax(wanted[0][:, : tf.shape(logits)[1]]))
                return tf.reduce_sum(tf.exp(target) * (target - tf.nn.log_softmax(logits)), -1), lengths
        if len({(each.encoder.output_dim, each.frame_seconds) for each in (model, self.teacher)}) > 1:
            raise ConfigError(
                "finetune.distillation_weight compares the model with init_from, but they share no head, and "
                "their encoders differ in width or frame rate. Drop it."
            )
        target = tf.stop_gradient(taught.encoded[:, : tf.shape(own.encoded)[1]])
        difference = tf.cast(own.encoded, tf.float32) - tf.cast(target, tf.float32)
        return tf.reduce_mean(tf.square(difference), -1), own.lengths
