"""A cell over a whole sequence as one cuDNN call, which has no XLA kernel. bfloat16 runs as float32."""

import tensorflow as tf

from asrkit.layers._functional import without_lora
from asrkit.layers._module import Params
from asrkit.layers._recurrence import CellState


def cudnn_weights(p: Params) -> tf.Tensor:
    """cuDNN's flat layout: the gates' input matrices `[H, D]`, their recurrent ones, then both biases."""
    input_bias = p["input"]["bias"]
    kernels = [without_lora(p[name])["kernel"] for name in ("input", "recurrent")]
    matrices = [tf.reshape(tf.transpose(kernel), [-1]) for kernel in kernels]
    return tf.concat([*matrices, input_bias, p["recurrent"].get("bias", tf.zeros_like(input_bias))], 0)


def cudnn_scan(p: Params, x: tf.Tensor, lengths: tf.Tensor, initial: CellState, cell: str) -> tf.Tensor:
    """Outputs `[B, T, H]` for `[B, T, D]`."""
    dtype = tf.float16 if x.dtype == tf.float16 else tf.float32
    outputs = tf.raw_ops.CudnnRNNV3(
        input=tf.cast(x, dtype),
        input_h=tf.cast(initial[0][:, None], dtype),
        input_c=tf.cast(initial[-1][:, None], dtype),
        params=tf.cast(cudnn_weights(p), dtype),
        sequence_lengths=tf.maximum(tf.cast(lengths, tf.int32), 1),  # cuDNN refuses an empty row.
        rnn_mode=cell,
        is_training=True,
        # A time-major call whose rows are all full turns padding off in a descriptor that TensorFlow caches
        # by shape, and a later ragged batch of that shape then fails (tensorflow#41630).
        time_major=False,
    ).output
    return tf.ensure_shape(tf.cast(outputs, x.dtype), [None, None, initial[0].shape[-1]])
