"""What is asked of a release when its fixtures are made, and of today's code when they are opened."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from asrkit.data import Batch
from asrkit.runtime import graph_options

RELEASE = Path(__file__).parent / "0.1.0"  # As ab1ade7 wrote it.
SECOND_RELEASE = Path(__file__).parent / "8bbffe0"
WRITTEN_IN = Path("/tmp/asrkit-fixtures")  # Run folders hold absolute paths, which start with this.


def speech(text, seed=0):
    """A tone for each character, 100 ms long, over a little noise."""
    time = np.arange(1600) / 16000
    tones = [np.sin(2 * np.pi * 450 * (" abcde".index(x) + 1) * time) * np.hanning(1600) for x in text]
    audio = 0.3 * np.concatenate([np.zeros(500), *tones, np.zeros(300 + 37 * seed)])
    return (audio + np.random.RandomState(seed).normal(0, 0.003, len(audio))).astype(np.float32)


PROBES = [speech("abc de", 20), speech("ea", 21)]


def losses(model):
    """The model's loss on each probe, which depends on every weight."""
    audio = np.stack([np.pad(probe, (0, len(PROBES[0]) - len(probe))) for probe in PROBES])
    lengths = np.int32([len(probe) for probe in PROBES])
    labels, label_lengths = np.int32([[3, 4, 5], [6, 3, 0]]), np.int32([3, 2])
    fields = audio, lengths, labels, label_lengths, np.float32([1, 1]), np.int64([0, 1]), np.int64([0, 1])
    with graph_options(xla=False):
        return model(Batch(*map(tf.constant, fields)))["loss"].numpy().tolist()


def transcripts(recognizer):
    """The probes' texts, and the first one's when it is streamed."""
    stream = recognizer.stream()
    stream.feed(PROBES[0])
    return [each.text for each in (*recognizer.transcribe_batch(PROBES, 16000), stream.finish())]
