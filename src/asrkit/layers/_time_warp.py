"""SpecAugment's time warping (Park et al. 2019)."""

import tensorflow as tf

from asrkit.layers._random import uniform_per_row

_LARGEST_SHARE = 0.2  # Of an utterance: more would leave a short one's words too fast to learn from.


def warp_time(x: tf.Tensor, lengths: tf.Tensor, seeds: tf.Tensor, reach: int) -> tf.Tensor:
    """Move one random frame of each row of `[B, T, F]` by up to `reach`, and stretch both sides to fit."""
    frames, last = tf.shape(x)[1], tf.cast(tf.maximum(lengths - 1, 0), tf.float32)[:, None]
    limit = tf.minimum(float(reach), _LARGEST_SHARE * last)
    place, shift = tf.split(uniform_per_row(seeds, 2), 2, 1)
    origin = 2 * limit + place * (last - 4 * limit)  # So neither side shrinks to less than half.
    target = origin + (2 * shift - 1) * limit

    times = tf.cast(tf.range(frames), tf.float32)
    before = tf.math.divide_no_nan(times * origin, target)
    after = last - tf.math.divide_no_nan((last - times) * (last - origin), last - target)
    sources = tf.clip_by_value(tf.where(times < target, before, after), 0.0, last)
    sources = tf.where(times > last, times, sources)
    lower, upper = tf.floor(sources), tf.math.ceil(sources)

    def frames_at(places: tf.Tensor) -> tf.Tensor:
        starts = tf.range(tf.shape(x)[0])[:, None] * frames
        return tf.gather(tf.reshape(x, [-1, x.shape[-1]]), starts + tf.cast(places, tf.int32))

    share = (sources - lower)[:, :, None]
    return (1 - share) * frames_at(lower) + share * frames_at(upper)
