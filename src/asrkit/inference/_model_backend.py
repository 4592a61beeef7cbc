"""The backend of a model in memory. Each graph is traced once, at first use, and reads current weights."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.decoding import (
    AttentionBeamSearch,
    CTCPrefixScorer,
    Decoded,
    TransducerAligner,
    TransducerBeamSearch,
    align_ctc,
    ctc_beam_search,
    greedy_search,
    stream_state,
    stream_step,
    streaming_obstacle,
    unpack,
)
from asrkit.errors import ModelError
from asrkit.inference._backend import Backend, Streamer
from asrkit.layers import State
from asrkit.models import AttentionDecoder, CTCHead, SpeechModel, TransducerHead
from asrkit.runtime import current_options, graph_options
from asrkit.text import Scorer

_WAVEFORMS = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)
_ROWS_AT_ONCE = 4


def _graph(function: Callable[..., Any], *signature: Any) -> tf.types.experimental.PolymorphicFunction:
    def without_xla(*inputs: Any) -> Any:
        # XLA would compile again for each length of audio.
        with graph_options(xla=False, target=current_options().target):
            return function(*inputs)

    return tf.function(without_xla, input_signature=signature, autograph=False)


class ModelBackend(Backend):
    def __init__(self, model: SpeechModel, head: str | None = None) -> None:
        if head is not None and head not in model.heads:
            raise ModelError(f"The model has no {head!r} head. Choose from: {', '.join(model.heads)}.")
        self._model, self._head = model, model.heads[head or next(iter(model.heads))]
        self.sample_rate, self.frame_seconds = model.sample_rate, model.frame_seconds
        self.max_samples = model.frontend.max_samples
        self.longest_seconds = model.longest_seconds
        attends = isinstance(self._head, AttentionDecoder)
        self.has_word_times = not attends or model.ctc is not None
        self._timed_by_ctc = attends and model.ctc is not None
        self._encode = _graph(model.encode, *_WAVEFORMS)
        encoded = tf.TensorSpec([None, None, model.encoder.output_dim], model.encoder.compute_dtype)
        self._greedy = _graph(partial(greedy_search, self._head), encoded, _WAVEFORMS[1])
        self._streamers: dict[int, Streamer] = {}

    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]:
        encoded, frames = self._encode_batch(audio, lengths)
        labels = self._greedy(encoded, frames)
        if not self._timed_by_ctc:
            return unpack(labels)
        return list(map(self._with_frames, unpack(labels), self._ctc_log_probs(encoded, frames.numpy())))

    def beam(
        self, audio: np.ndarray, lengths: np.ndarray, beam: int, scorer: Scorer | None, ctc_weight: float
    ) -> list[list[Decoded]]:
        head, (encoded, frames) = self._head, self._encoded(audio, lengths)
        if isinstance(head, TransducerHead):
            return self._transducer_search(encoded, frames, beam, scorer)
        if self._model.ctc is None:
            return self._attention_search(encoded, frames, beam, scorer)
        blank, rows = self._model.ctc.blank, self._ctc_log_probs(encoded, frames)
        if isinstance(head, CTCHead):
            return [ctc_beam_search(row, blank, beam, scorer) for row in rows]
        ctc = [CTCPrefixScorer(row, blank) for row in rows]
        found = self._attention_search(encoded, frames, beam, scorer, ctc, ctc_weight)
        return [[self._with_frames(x, row) for x in best] for best, row in zip(found, rows, strict=True)]

    def align(self, pieces: Iterable[tuple[np.ndarray, slice]], ids: Sequence[int]) -> Decoded | None:
        head = self._head if isinstance(self._head, TransducerHead) else self._model.ctc
        if head is None:
            raise ModelError(
                "Aligning needs a CTC or transducer head, and this model has only an attention decoder."
            )
        used, compact = np.unique([head.blank, *ids], return_inverse=True)
        parts = []
        for audio, kept in pieces:
            encoded, frames = self._encoded(audio[None], np.array([len(audio)], np.int32))
            if isinstance(head, CTCHead):
                parts.append(self._ctc_log_probs(encoded, frames)[0][kept, used])
            else:
                parts.append(encoded.numpy()[0, : frames[0]][kept])
        if not parts:
            return None
        if isinstance(head, TransducerHead):
            return TransducerAligner(head)(np.concatenate(parts), ids)
        path = align_ctc(np.concatenate(parts), compact[1:].tolist(), int(compact[0]))
        return path and dataclasses.replace(path, ids=tuple(ids))

    def streamer(self, chunk_frames: int | None) -> Streamer:
        model, head = self._model, self._head
        if obstacle := streaming_obstacle(model, head):
            raise ModelError(f"This model cannot stream: {obstacle}.")
        samples = (chunk_frames or model.encoder.stream_chunk) * self.frame_samples
        first = stream_state(model, head, 1)  # It depends on the weights, so it is not kept.
        if samples not in self._streamers:
            graph = _graph(
                lambda audio, length, state: stream_step(model, head, audio[None], length[None], state),
                tf.TensorSpec([samples]),
                tf.TensorSpec([], tf.int32),
                tf.nest.map_structure(tf.TensorSpec.from_tensor, first),
            )

            def step(audio: np.ndarray, length: int, state: State) -> tuple[Decoded, State]:
                labels, state = graph(audio, length, state)
                return unpack(labels)[0], state

            self._streamers[samples] = Streamer(samples, None, step)
        return self._streamers[samples]._replace(first_state=first)

    @cached_property
    def _transducer_search(self) -> TransducerBeamSearch:
        return TransducerBeamSearch(self._head)

    @cached_property
    def _attention_search(self) -> AttentionBeamSearch:
        return AttentionBeamSearch(self._head, self._model.encoder.output_dim)

    def _encode_batch(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        if len(audio) == 1 or self._model.encoder._gains_from_batches or current_options().for_gpu:
            return self._encode(audio, lengths)
        # Rows side by side keep a CPU's cores busy with no padding, and in less memory.
        encode = self._encode.get_concrete_function()
        inputs = [
            (tf.constant(x[None, :n], tf.float32), tf.constant([n], tf.int32))
            for x, n in zip(audio, lengths, strict=True)
        ]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _ROWS_AT_ONCE)) as pool:
            rows, frames = zip(*pool.map(lambda row: encode(*row), inputs), strict=True)
        longest = max(row.shape[1] for row in rows)
        padded = [tf.pad(row, [[0, 0], [0, longest - row.shape[1]], [0, 0]]) for row in rows]
        return tf.concat(padded, 0), tf.concat(frames, 0)

    def _encoded(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, np.ndarray]:
        encoded, frames = self._encode_batch(audio, lengths)
        if not tf.reduce_all(tf.math.is_finite(encoded)):
            raise ModelError(
                "The encoder's output holds NaN or infinity, so nothing can be ranked. Use another model."
            )
        return encoded, frames.numpy()

    def _ctc_log_probs(self, encoded: tf.Tensor, frames: np.ndarray) -> list[np.ndarray]:
        """Each row's `[T, V]`, without its padding."""
        log_probs = tf.nn.log_softmax(self._model.heads["ctc"].logits(encoded)).numpy()
        return [row[:count] for row, count in zip(log_probs, frames, strict=True)]

    def _with_frames(self, labels: Decoded, log_probs: np.ndarray) -> Decoded:
        """An attention decoder's labels, with the frames where the CTC head finds them if it has room."""
        path = align_ctc(log_probs, labels.ids, self._model.heads["ctc"].blank)
        return dataclasses.replace(labels, frames=path.frames) if path else labels
