"""SpecAugment (Park et al. 2019), with time masks sized by each utterance's own length."""

from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._module import Module, register
from asrkit.layers._random import fold, fresh_seed, uniform_per_row


def _unmasked(seeds: tf.Tensor, count: int, share: float, extents: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`[B, size]`: 0 inside `count` spans per row, each up to `share` of its extent, and 1 elsewhere."""
    extents = tf.cast(extents, tf.float32)[:, None]
    widths = uniform_per_row(fold(seeds, 0), count) * share * extents
    starts = uniform_per_row(fold(seeds, 1), count) * (extents - widths)
    centres = tf.cast(tf.range(size), tf.float32)[:, None] + 0.5
    inside = (centres >= starts[:, None]) & (centres < (starts + widths)[:, None])
    return 1.0 - tf.cast(tf.reduce_any(inside, -1), tf.float32)


@register
class SpecAugment(Module):
    """In training, zero random bands and spans of normalised features `[B, T, F]`.

    Its arguments are the settings of the masks under `augment`.

    Example:
        >>> masked, lengths = SpecAugment()(tf.ones([2, 100, 80]), tf.constant([100, 61]), training=True)
        >>> masked.shape
        TensorShape([2, 100, 80])
    """

    def __init__(
        self,
        *,
        frequency_masks: int = defaults.SPEC_AUGMENT.frequency_masks,
        frequency_share: float = defaults.SPEC_AUGMENT.frequency_share,
        time_masks: int = defaults.SPEC_AUGMENT.time_masks,
        time_share: float = defaults.SPEC_AUGMENT.time_share,
        name: str = "spec_augment",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **{**kwargs, "dtype": "float32"})
        self.frequency_masks, self.frequency_share = frequency_masks, frequency_share
        self.time_masks, self.time_share = time_masks, time_share

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None, seeds: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A row's masks depend only on its length and its entry in `seeds` `[B]`; by default they are new."""
        if not training:
            return x, lengths
        seeds = fresh_seed(tf.shape(lengths)) if seeds is None else tf.cast(seeds, tf.int64)
        frames, bands = tf.shape(x)[1], tf.shape(x)[2]
        if self.frequency_masks:
            extents = tf.fill(tf.shape(lengths), bands)
            kept = _unmasked(fold(seeds, 0), self.frequency_masks, self.frequency_share, extents, bands)
            x *= kept[:, None, :]
        if self.time_masks:
            kept = _unmasked(fold(seeds, 1), self.time_masks, self.time_share, lengths, frames)
            x *= kept[:, :, None]
        return x, lengths
