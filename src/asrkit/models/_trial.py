"""Running a user's parts once, which makes their weights and shows their faults before any training."""

from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from asrkit.data import Batch
from asrkit.errors import ModelError

if TYPE_CHECKING:
    from asrkit.models._model import SpeechModel


def trial_batch(sample_rate: int) -> Batch:
    """Two rows of noise, of about a second and a little less, with one label each."""
    audio = np.random.default_rng(0).normal(0, 0.1, (2, sample_rate + 1)).astype(np.float32)
    lengths = np.array([sample_rate + 1, sample_rate * 5 // 7], np.int32)
    labels, numbers = np.ones((2, 1), np.int32), np.arange(2)
    fields = audio, lengths, labels, labels[:, 0], np.ones(2, np.float32), numbers, numbers
    return Batch(*map(tf.constant, fields))


def check_lengths(model: "SpeechModel", batch: Batch) -> None:
    """Raise ModelError unless the front end and the encoder give the shapes that they promise."""
    features = model.frontend(batch.audio, batch.audio_lengths)
    stages = [
        (model.frontend, batch.audio_lengths, features, "feature_dim", "hop"),
        (model.encoder, features[1], model.encoder(*features), "output_dim", "stride"),
    ]
    for part, given, (x, lengths), width, rate in stages:
        name, promised = type(part).__name__, np.asarray(part.output_lengths(given.numpy()))
        if x.shape[-1] != getattr(part, width):
            raise ModelError(
                f"{name} gives a width of {x.shape[-1]}, but its {width} is {getattr(part, width)}."
            )
        if not np.array_equal(promised, lengths) or promised.max() > x.shape[1]:
            raise ModelError(
                f"{name} turned the lengths {given.numpy().tolist()} into {np.asarray(lengths).tolist()} in "
                f"{x.shape[1]} frames, but its output_lengths gives {promised.tolist()}. "
                f"Correct its {rate}, or override output_lengths."
            )
