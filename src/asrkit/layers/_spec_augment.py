"""SpecAugment (Park et al. 2019), with time masks sized by each utterance's own length."""

from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._module import Module, register
from asrkit.layers._random import fold, fresh_seed, uniform_per_row
from asrkit.layers._time_warp import warp_time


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
    """In training, warp normalised features `[B, T, F]` in time, and zero random bands and spans of them.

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
        time_warp: int = defaults.SPEC_AUGMENT.time_warp,
        name: str = "spec_augment",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **{**kwargs, "dtype": "float32"})
        self.frequency_masks, self.frequency_share = frequency_masks, frequency_share
        self.time_masks, self.time_share, self.time_warp = time_masks, time_share, time_warp

    def call(
        self,
        x: tf.Tensor,
        lengths: tf.Tensor,
        training: bool | None = None,
        seeds: tf.Tensor | None = None,
        warp_seeds: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A row's masks depend only on its length and its entry in `seeds` `[B]`; by default they are new.

        Views of one utterance share their `warp_seeds`, so that their frames stay in step.
        """
        if not training:
            return x, lengths
        seeds = fresh_seed(tf.shape(lengths)) if seeds is None else tf.cast(seeds, tf.int64)
        if self.time_warp:
            x = warp_time(x, lengths, fold(seeds if warp_seeds is None else warp_seeds, 2), self.time_warp)
        frames, bands = tf.shape(x)[1], tf.shape(x)[2]
        if self.frequency_masks:
            extents = tf.fill(tf.shape(lengths), bands)
            kept = _unmasked(fold(seeds, 0), self.frequency_masks, self.frequency_share, extents, bands)
            x *= kept[:, None, :]
        if self.time_masks:
            kept = _unmasked(fold(seeds, 1), self.time_masks, self.time_share, lengths, frames)
            x *= kept[:, :, None]
        return x, lengths
