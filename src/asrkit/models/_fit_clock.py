"""The clock under Keras's `fit`."""

from typing import Any

import keras
import tensorflow as tf

from asrkit.layers import Clock


class FitClock(keras.callbacks.Callback):
    """Keeps the epoch and the share of the run, which only `fit` knows, where a graph can read them."""

    def __init__(self) -> None:
        super().__init__()
        with tf.init_scope():
            self._epoch, self._share = (tf.Variable(0.0, trainable=False) for _ in range(2))

    def read(self, optimizer: keras.optimizers.Optimizer) -> Clock:
        step = tf.cast(optimizer.iterations.value, tf.float32)
        return Clock(step, tf.convert_to_tensor(self._epoch), tf.convert_to_tensor(self._share))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch.assign(epoch)
        self._finished_epochs = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        steps = self.params["steps"]  # None for a dataset that does not know its length.
        epochs = self._finished_epochs + (batch / steps if steps else 0)
        self._share.assign(epochs / self.params["epochs"])
