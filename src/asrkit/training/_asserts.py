"""Checks inside the step. They are plain tensors, so they survive XLA and need no CPU-only op."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit.data import Batch
from asrkit.layers import valid_frames
from asrkit.models import SpeechModel

RowCheck = tuple[str, tf.Tensor]  # What is wrong with a row, and `[B]`: true for the rows that pass.


def input_checks(model: SpeechModel, batch: Batch) -> list[RowCheck]:
    """Faults that no later update can heal."""
    samples, width = tf.shape(batch.audio)[1], tf.shape(batch.labels)[1]
    checks = [
        (
            "its audio length is not within its row",
            (batch.audio_lengths > 0) & (batch.audio_lengths <= samples),
        ),
        (
            "its label count is not within its row",
            (batch.label_lengths >= 0) & (batch.label_lengths <= width),
        ),
    ]
    if model.heads:
        vocab_size = min(head.vocab_size for head in model.heads.values())
        usable = (batch.labels >= 0) & (batch.labels < vocab_size)
        for blank in {head.blank for head in model.heads.values()} - {None}:
            usable &= tf.not_equal(batch.labels, blank)
        usable = tf.reduce_all(usable | ~valid_frames(batch.label_lengths, width), 1)
        checks.append((f"a label is the blank, or outside the vocabulary of {vocab_size}", usable))
    return checks


def finiteness_checks(losses: dict[str, tf.Tensor], probes: Sequence[RowCheck]) -> list[RowCheck]:
    """In the order of computation, so that the first to fail is nearest to the cause."""
    rows = tf.size(losses["loss"])
    # CR-CTC runs each row twice.
    checks = [
        (f"first non-finite in {layer.removeprefix('model/')}", tf.reduce_all(tf.reshape(ok, [-1, rows]), 0))
        for layer, ok in probes
    ]
    terms = sorted(losses, key=lambda name: name == "loss")
    return checks + [
        (f"its {name.replace('_', ' ')} term is not finite", tf.math.is_finite(losses[name]))
        for name in terms
    ]


def faults(verdicts: Sequence[tuple[Batch, tf.Tensor]], checks: Sequence[str], terms: int) -> dict[int, str]:
    """After a failed update, what is wrong with each utterance. The last `terms` checks are the loss's."""
    found = {}
    for batch, failures in verdicts:
        columns = batch.indices, batch.audio, batch.audio_lengths, failures
        for index, audio, length, failure in zip(*(column.numpy() for column in columns), strict=True):
            # A ReLU can turn NaN into 0, so the loss need not show bad audio. If it does, it says less.
            if failure >= len(checks) - terms and not np.isfinite(audio[:length]).all():
                found[int(index)] = "its audio is not finite"
            elif failure < len(checks):
                found[int(index)] = checks[int(failure)]
    return found


def first_failures(checks: Sequence[RowCheck], batch: Batch) -> tf.Tensor:
    """`[B]`: the number of each real row's first failed check, or `len(checks)` if it passes them all."""
    passed = tf.stack([ok for _, ok in checks]) | (batch.weights <= 0)
    numbers = tf.range(len(checks), dtype=tf.float32)[:, None]
    return tf.reduce_min(tf.where(passed, float(len(checks)), numbers), 0)
