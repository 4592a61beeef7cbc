"""TensorFlowASR 3.1.1: its own loss, model and training function."""

import itertools

import keras
import numpy as np
import tensorflow as tf
from tensorflow_asr import schemas
from tensorflow_asr.losses.rnnt_loss import RnntLoss
from tensorflow_asr.models.transducer.conformer import Conformer

from harness import shapes
from harness.shapes import JOINT, UPDATE
from harness.tensorflow_steps import Step, loss_step


def exact(*, xla: bool = False) -> Step:
    rnnt_loss = RnntLoss(blank=0)

    def loss(*arguments: tf.Tensor) -> tf.Tensor:
        encoded, predicted, kernel, bias, labels, frames, counts = arguments
        logits = tf.tensordot(tf.tanh(encoded[:, :, None] + predicted[:, None]), kernel, 1) + bias
        return rnnt_loss.call(schemas.TrainLabel(labels, counts), schemas.TrainOutput(logits, frames))

    return loss_step(loss, shapes.joint_inputs(), shapes.targets(JOINT, JOINT.frames), xla=xla)


def update(*, xla: bool = False) -> Step:
    s = UPDATE
    model = Conformer(
        blank=0,
        vocab_size=s.vocabulary,
        speech_config={"num_feature_bins": s.mels},
        encoder_subsampling={
            "class_name": "tensorflow_asr.models.layers.subsampling>Conv2dSubsampling",
            "config": {"filters": [s.width] * 2, "kernels": [3, 3], "strides": [2, 2]},
        },
        encoder_dmodel=s.width,
        encoder_num_blocks=s.blocks,
        encoder_num_heads=s.heads,
        encoder_head_size=s.width // s.heads,
        encoder_kernel_size=s.kernel,
        encoder_dropout=s.dropout,
        prediction_embed_dim=s.predictor,
        prediction_rnn_units=s.predictor,
        prediction_layer_norm=False,
        joint_dim=s.joint,
        kernel_regularizer=None,  # Its default L2 penalty is work that the others do not do.
    )
    output_shapes = model.make([s.samples], [s.labels + 1], batch_size=s.batch)
    model.compile(keras.optimizers.Adam(1e-4), output_shapes=output_shapes, jit_compile=xla)
    model.make_train_function()

    labels, samples, counts = shapes.targets(s, s.samples)
    inputs = schemas.TrainInput(shapes.waveforms(), samples, np.pad(labels, [(0, 0), (1, 0)]), counts + 1)
    batch = tf.nest.map_structure(tf.identity, schemas.TrainData(inputs, schemas.TrainLabel(labels, counts)))
    batches = itertools.repeat(batch)

    def step() -> float:
        logs = model.train_function(batches)
        tf.test.experimental.sync_devices()
        return float(logs["loss"])

    step.parameters = sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
    shapes.check_parameters(step.parameters)
    return step
