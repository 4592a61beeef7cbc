"""An objective of your own that needs no labels: BEST-RQ (Chiu et al. 2022).

asrkit train run_dir=runs/best-rq data.train=RECORDINGS objective=examples.best_rq:BestRQ
asrkit train run_dir=runs/ctc data.train=CORPUS init_from=runs/best-rq 'model.ctc={}'
"""

import tensorflow as tf

from asrkit import layers
from asrkit.training import Objective


class BestRQ(Objective):
    """Hide spans of the features, and have the encoder name the random codes that the hidden frames had."""

    needs_labels = False

    def __init__(self, codes=8192, code_dim=16, span_frames=8, masked_share=0.3, **kwargs):
        super().__init__(**kwargs)
        self.codes, self.code_dim = codes, code_dim
        self.span_frames, self.masked_share = span_frames, masked_share

    def build_for(self, model):
        stacked_dim = model.encoder.stride * model.frontend.feature_dim
        self.add_param("projection", (stacked_dim, self.code_dim), "glorot_uniform", trainable=False)
        self.add_param("codebook", (self.codes, self.code_dim), "random_normal", trainable=False)
        self.add_dense("output", model.encoder.output_dim, self.codes)

    def _nearest_codes(self, features, frames, stride):
        """`[B, frames]`: one for each `stride` feature frames. Neither matrix ever learns."""
        p = self.params()
        features = tf.pad(features, [[0, 0], [0, frames * stride - tf.shape(features)[1]], [0, 0]])
        stacked = tf.reshape(features, [-1, frames, stride * features.shape[-1]])
        codebook = tf.math.l2_normalize(p["codebook"], -1)
        return tf.argmax(tf.matmul(stacked @ p["projection"], codebook, transpose_b=True), -1)

    def _masked(self, batch, count, span):
        """`[B, count]`. It is drawn from each utterance's own seed, so batch mates cannot change it."""
        draws = layers.uniform_per_row(layers.fold(batch.seeds, 100), count // span + 1)
        return tf.gather(draws, tf.range(count) // span, axis=1) < self.masked_share

    def terms(self, model, batch, seed):
        features, lengths = model.frontend(batch.audio, batch.audio_lengths)
        stride = model.encoder.stride
        masked = self._masked(batch, tf.shape(features)[1], self.span_frames * stride)
        heard = tf.where(masked[:, :, None], 0.0, features)
        encoded, lengths = model.encoder(heard, lengths, training=True, seed=seed)

        frames = tf.shape(encoded)[1]
        codes = self._nearest_codes(features, frames, stride)
        logits = tf.cast(layers.dense(self.params()["output"], encoded), tf.float32)
        errors = -tf.reduce_sum(tf.one_hot(codes, self.codes) * tf.nn.log_softmax(logits), -1)
        right = tf.cast(tf.argmax(logits, -1) == codes, tf.float32)
        counted = self._counted(batch, lengths, frames)
        return {"loss": tf.reduce_sum(errors * counted, 1), "accuracy": tf.reduce_sum(right * counted, 1)}

    def _counted(self, batch, lengths, frames):
        masked = self._masked(batch, frames, self.span_frames)
        return tf.cast(masked & layers.valid_frames(lengths, frames), tf.float32)

    def target_counts(self, model, batch):
        """Every term is logged for each masked frame."""
        lengths = model.output_lengths(batch.audio_lengths)
        return tf.reduce_sum(self._counted(batch, lengths, model.output_lengths(tf.shape(batch.audio)[1])), 1)
