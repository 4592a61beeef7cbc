"""The token-and-duration transducer's loss (Xu et al. 2023), from logits."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from asrkit.losses._gradient import differentiable
from asrkit.losses._inputs import checked, checked_durations
from asrkit.losses._rnnt import logits_backward, logits_forward


@tf.autograph.experimental.do_not_convert
def tdt_loss(
    token_logits: Any,
    duration_logits: Any,
    labels: Any,
    logit_lengths: Any,
    label_lengths: Any,
    durations: Sequence[int],
    blank: int = 0,
    sigma: float = 0.0,
) -> tf.Tensor:
    """The TDT loss: -log P(labels), summed over every alignment.

    At each step the model emits a token and, independently, the number of frames to move on by. A blank
    moves by at least one, and an alignment ends with a blank that moves exactly to the row's length.

    Args:
        token_logits: `[B, T, U+1, V]`, before the softmax, of any floating-point type.
        duration_logits: `[B, T, U+1, D]`, likewise.
        labels: `[B, U]`.
        logit_lengths: `[B]`, the frames of each row.
        label_lengths: `[B]`, the labels of each row.
        durations: The `D` numbers of frames, such as `[0, 1, 2, 3, 4]`.
        blank: The blank's id; a negative one counts from the end.
        sigma: Taken off every token's log-probability, which favours alignments with long durations.

    Returns:
        `[B]`, float32. Padding is ignored, whatever it holds, and its gradient is zero. A row that the
        durations cannot align gets +inf and a zero gradient.
    """
    durations = checked_durations(durations, sigma)
    arguments = {
        "token_logits": (token_logits, "B, T, U+1, V"),
        "duration_logits": (duration_logits, "B, T, U+1, D"),
    }
    scores, targets = checked(arguments, labels, logit_lengths, label_lengths, blank, durations)
    return differentiable(logits_forward, logits_backward, scores, targets._replace(sigma=float(sigma)))
