"""The recogniser."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from asrkit._console import note_progress
from asrkit.audio import conform_audio
from asrkit.decoding import Labels, greedy_search, unpack
from asrkit.models import SpeechModel
from asrkit.runtime._compilation import current_options, graph_options
from asrkit.text import Tokenizer


@dataclass(frozen=True)
class Transcript:
    text: str


class Recognizer:
    """Transcribes with a model's current weights."""

    def __init__(self, model: SpeechModel, tokenizer: Tokenizer, *, head: str | None = None) -> None:
        self.model, self.tokenizer = model, tokenizer
        chosen = model.heads[head or next(iter(model.heads))]

        def greedy(audio: tf.Tensor, lengths: tf.Tensor) -> Labels:
            with graph_options(xla=False, target=current_options().target):
                return greedy_search(chosen, *model.encode(audio, lengths))

        signature = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)
        self._greedy = tf.function(greedy, input_signature=signature, autograph=False)

    def transcribe_batch(self, waveforms: Sequence[np.ndarray], sample_rate: int) -> list[Transcript]:
        audio = [conform_audio(x, sample_rate, sample_rate=self.model.sample_rate) for x in waveforms]
        order = sorted(range(len(audio)), key=lambda index: -len(audio[index]))
        texts = {}
        while order:
            width = max(1, len(audio[order[0]]))
            count = min(32, max(1, 100 * self.model.sample_rate // width))
            rows, order = order[:count], order[count:]
            padded = np.stack([np.pad(audio[row], (0, width - len(audio[row]))) for row in rows])
            labels = self._greedy(padded, np.array([len(audio[row]) for row in rows], np.int32))
            texts |= {row: self.tokenizer.decode(x.ids) for row, x in zip(rows, unpack(labels), strict=True)}
            note_progress()
        return [Transcript(texts[row]) for row in range(len(audio))]
