"""An encoder of your own that streams: gated causal convolutions.

asrkit train --config quickstart run_dir=runs/gated \\
    'model.encoder={type: custom, path: "examples.streaming_encoder:GatedEncoder"}'
asrkit evaluate runs/gated quickstart:dev --stream --trust-code
"""

import tensorflow as tf

from asrkit import layers
from asrkit.encoders import Encoder


class GatedEncoder(Encoder):
    """Stacks `stride` frames into one, and then each block looks at the last `kernel_size` of those."""

    def __init__(self, dim=128, blocks=4, kernel_size=5, stride=4, dropout=0.1, **kwargs):
        super().__init__(**kwargs)
        self.output_dim, self.stride = dim, stride
        self.blocks, self.kernel_size, self.dropout = blocks, kernel_size, dropout

    def build(self, input_shape):
        self.add_dense("input", self.stride * input_shape[-1], self.output_dim)
        for index in range(self.blocks):
            self.add_norm(f"block_{index}/norm", self.output_dim)
            self.add_dense(f"block_{index}/mix", self.kernel_size * self.output_dim, 2 * self.output_dim)

    def _stack(self, x, lengths):
        x = layers.zero_padding(tf.cast(x, self.compute_dtype), lengths)
        x = tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % self.stride], [0, 0]])
        x = tf.reshape(x, [tf.shape(x)[0], -1, self.stride * x.shape[-1]])
        return layers.dense(self.params()["input"], x), self.output_lengths(lengths)

    def _block(self, name, x, past, seed):
        """The block's output for `x`, which follows the frames `past`, and the past of what comes next."""
        p, frames = self.params()[name], tf.shape(x)[1]
        seen = tf.concat([past, layers.layer_norm(p["norm"], x)], 1)
        windows = tf.concat([seen[:, tap : tap + frames] for tap in range(self.kernel_size)], -1)
        signal, gate = tf.split(layers.dense(p["mix"], windows), 2, -1)
        return x + layers.dropout(signal * tf.sigmoid(gate), self.dropout, seed), seen[:, frames:]

    def hidden_states(self, x, lengths, seed=None):
        x, lengths = self._stack(x, lengths)
        for index, (name, past) in enumerate(self.stream_state(tf.shape(x)[0]).items()):
            x, _ = self._block(name, x, past, layers.fold(seed, index))
            yield x, lengths

    def stream_state(self, batch):
        silence = tf.zeros([batch, self.kernel_size - 1, self.output_dim], self.compute_dtype)
        return {f"block_{index}": silence for index in range(self.blocks)}

    def stream_step(self, x, lengths, state):
        x, lengths = self._stack(x, lengths)
        after = {}
        for name in (f"block_{index}" for index in range(self.blocks)):
            x, after[name] = self._block(name, x, state[name], None)
        return layers.zero_padding(x, lengths), lengths, after
