"""The token-and-duration transducer head (Xu et al. 2023)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import Params, dense, register
from asrkit.models._head import Exclusion
from asrkit.models._transducer import TransducerHead


@register
class TDTHead(TransducerHead):
    """A transducer whose joint also says by how many frames to move on, so that a search skips most frames.

    It takes the arguments of `TransducerHead`, and the settings that `type: tdt` adds. It cannot be
    `monotonic`: durations without 0 have that effect.
    """

    search = "tdt"

    def __init__(
        self,
        *,
        durations: Sequence[int] = defaults.TDT.durations,
        sigma: float = defaults.TDT.sigma,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.durations, self.sigma = list(durations), sigma
        if 1 not in durations or min(durations) < 0 or list(durations) != sorted(set(durations)):
            raise ValueError(f"durations must rise from 0 or 1, and include 1, unlike {list(durations)}")
        if self.pruned and 0 not in durations:
            raise ValueError("the pruned loss needs the duration 0: add it, or set loss to 'exact'")
        if self.monotonic:
            raise ValueError("a TDT is not made monotonic that way: leave 0 out of its durations")

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.add_dense("duration", self.joint_dim, len(self.durations))

    def join_with_durations(self, projected: tf.Tensor, predicted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """What `join` gives, and float32 logits `[..., len(durations)]`."""
        p, hidden = self.params(), self._activate(projected + predicted)
        tokens, durations = dense(p["output"], hidden), dense(p["duration"], hidden)
        return tf.cast(tokens, tf.float32), tf.cast(durations, tf.float32)

    def _last_layer(self, p: Params) -> tuple[tf.Tensor, tf.Tensor]:
        kernel, bias = (
            tf.concat([p["output"][name], p["duration"][name]], -1) for name in ("kernel", "bias")
        )
        return kernel, bias

    def _loss_options(self) -> dict[str, Any]:
        return super()._loss_options() | {"durations": tuple(self.durations), "sigma": self.sigma}

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        if 0 in self.durations:
            return super().exclusions(frames, labels, repeats)
        reason = "more labels than a TDT without the duration 0 has frames for at the fastest speed"
        fix = "add 0 to model.transducer.durations, or use a larger vocabulary"
        return [(labels >= frames, reason, fix)]  # The closing blank takes a frame too.
