"""The backend of a model in memory. Each graph is traced once, at first use, and reads current weights."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.decoding import (
    CTCPrefixScorer,
    CTCSearches,
    Decoded,
    align_ctc,
    searches_for,
    stream_state,
    stream_step,
    streaming_obstacle,
    unpack,
)
from asrkit.errors import ModelError
from asrkit.inference._backend import Backend, BatchSize, BatchTooLargeError, Streamer
from asrkit.inference._provenance import weights_digest
from asrkit.layers import State
from asrkit.models import SpeechModel
from asrkit.runtime import claim_device, current_options, free_gpu_bytes, graph_options, is_out_of_memory
from asrkit.text import Scorer

_WAVEFORMS = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int32)
_ROWS_AT_ONCE = 4
_SIZES_PER_OCTAVE = 2
_LARGEST_BATCH = BatchSize(seconds=2400.0, rows=512)  # It fills any GPU.
_SUBSAMPLING_BYTES = 2**19  # For each encoder frame, in the convolutions before the blocks.
_USABLE_SHARE = 0.35  # Of free memory. Rounding a batch's rows and samples up can double it.


def _graph(function: Callable[..., Any], *signature: Any) -> tf.types.experimental.PolymorphicFunction:
    def without_xla(*inputs: Any) -> Any:
        # XLA would compile again for each length of audio.
        with graph_options(xla=False, target=current_options().target):
            return function(*inputs)

    return tf.function(without_xla, input_signature=signature, autograph=False)


def _encode(model: SpeechModel, audio: tf.Tensor, lengths: tf.Tensor, **options: Any) -> Any:
    # A GPU would tune its kernels anew for each count of real frames.
    if model.encoder.takes_packed and not current_options().for_gpu:
        options["packed"] = True
    return model.encode(audio, lengths, **options)


def on_device(method: Callable[..., Any]) -> Callable[..., Any]:
    """Run a backend's method on its device, with graphs that suit that device."""

    @functools.wraps(method)
    def placed(self: "ModelBackend", *arguments: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if self._device is not None:
                target, name = self._device
                stack.enter_context(tf.device(name))
                stack.enter_context(graph_options(target=target))
            try:
                return method(self, *arguments)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                raise BatchTooLargeError(
                    "The device is out of memory. Free some, or choose another device or a smaller model."
                ) from error

    return placed


def rounded_up(size: int, steps_per_octave: int) -> int:
    """The next of a geometric series of sizes."""
    step = math.ceil(round(steps_per_octave * math.log2(size), 9))
    return max(size, math.ceil(2 ** (step / steps_per_octave)))


def choose_head(model: SpeechModel, name: str | None) -> str:
    """`name`, or else the first head that can decode."""
    if name is not None and name not in model.heads:
        raise ModelError(f"The model has no {name!r} head. Choose from: {', '.join(model.heads)}.")
    name = name or next((key for key, head in model.heads.items() if head.decodes), None)
    if name is None:
        raise ModelError(
            "The model has no head that decodes. Give it one: start a run from it, with init_from."
        )
    return name


class ModelBackend(Backend):
    def __init__(
        self, model: SpeechModel, head: str | None = None, device: str | None = None, **encoder_options: Any
    ) -> None:
        self._device = None if device is None else claim_device(device, exclusive=False)
        self.on_gpu = current_options().for_gpu if self._device is None else self._device[0] == "gpu"
        self._model, self._head = model, model.heads[choose_head(model, head)]
        self._searches = searches_for(self._head)
        self._ctc = None if model.ctc is None else CTCSearches(model.ctc)
        self.sample_rate, self.frame_seconds = model.sample_rate, model.frame_seconds
        self.max_samples = model.frontend.max_samples
        self.longest_seconds = model.longest_seconds
        self.has_word_times = self._head.has_frames or self._ctc is not None
        self._encode = _graph(functools.partial(_encode, model, **encoder_options), *_WAVEFORMS)
        encoded = tf.TensorSpec([None, None, model.encoder.output_dim], model.encoder.compute_dtype)
        self._greedy = _graph(self._searches.greedy, encoded, _WAVEFORMS[1])
        self._streamers: dict[int, Streamer] = {}

    def batch_size(self, piece_seconds: float, *, by_memory: bool) -> BatchSize:
        least = super().batch_size(piece_seconds, by_memory=by_memory)
        if not self.on_gpu:
            return least
        # An estimate of the widest tensors, in float32: the feed-forward layers', and attention's scores.
        width, frames = self._model.encoder.output_dim, piece_seconds / self.frame_seconds
        frame_bytes = _SUBSAMPLING_BYTES + 128 * width + 16 * frames * max(width // 64, 4)
        seconds = self._usable_bytes() / frame_bytes * self.frame_seconds if by_memory else 0
        seconds = min(max(seconds, least.seconds), _LARGEST_BATCH.seconds)
        rows = max(int(seconds / piece_seconds), 1) if self.max_samples else _LARGEST_BATCH.rows
        return BatchSize(seconds, rows)

    def _usable_bytes(self) -> float:
        return _USABLE_SHARE * (free_gpu_bytes() or 0)

    def identity(self) -> object:
        head = next(name for name, each in self._model.heads.items() if each is self._head)
        return weights_digest(self._model.named_weights()), head, self._head.prompt_options()

    @on_device
    def greedy(self, audio: np.ndarray, lengths: np.ndarray) -> list[Decoded]:
        encoded, frames = self._encode_batch(audio, lengths)
        found = unpack(self._greedy(encoded, frames))
        if self._head.has_frames or self._ctc is None:
            return found
        rows, blank = self._ctc.log_probs(encoded, frames.numpy()), self._ctc.head.blank
        return [with_frames(labels, row, blank) for labels, row in zip(found, rows, strict=True)]

    @on_device
    def beam(
        self, audio: np.ndarray, lengths: np.ndarray, beam: int, scorer: Scorer | None, ctc_weight: float
    ) -> list[list[Decoded]]:
        encoded, frames = self._encoded(audio, lengths)
        if self._head.has_frames or self._ctc is None:
            return self._searches.beam(encoded, frames, beam, scorer)
        rows, blank = self._ctc.log_probs(encoded, frames), self._ctc.head.blank
        ctc = [CTCPrefixScorer(row, blank) for row in rows]
        found = self._searches.beam(encoded, frames, beam, scorer, ctc, ctc_weight)
        return [[with_frames(x, row, blank) for x in best] for best, row in zip(found, rows, strict=True)]

    @on_device
    def align(self, pieces: Iterable[tuple[np.ndarray, slice]], ids: Sequence[int]) -> Decoded | None:
        searches = self._searches if self._searches.aligns else self._ctc
        if searches is None:
            raise ModelError("Aligning needs a CTC or transducer head, and this model has neither.")

        def encode(audio: np.ndarray) -> np.ndarray:
            encoded, frames = self._encoded(audio[None], np.array([len(audio)], np.int32))
            return encoded.numpy()[0, : frames[0]]

        return searches.align((encode(audio)[kept] for audio, kept in pieces), ids)

    @on_device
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

            @on_device
            def step(_: ModelBackend, audio: np.ndarray, length: int, state: State) -> tuple[Decoded, State]:
                labels, state = graph(audio, length, state)
                return unpack(labels)[0], state

            lookahead = model.encoder.stream_lookahead * model.frontend.hop
            self._streamers[samples] = Streamer(samples, None, functools.partial(step, self), lookahead)
        return self._streamers[samples]._replace(first_state=first)

    def _encode_batch(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        if current_options().for_gpu:
            return self._encode_rounded(audio, lengths)
        if len(audio) == 1 or self._model.encoder.gains_from_batches:
            return self._encode(audio, lengths)
        # Rows side by side keep a CPU's cores busy with no padding, and in less memory.
        encode = self._encode.get_concrete_function()
        inputs = [
            (tf.constant(x[None, :n], tf.float32), tf.constant([n], tf.int32))
            for x, n in zip(audio, lengths, strict=True)
        ]
        encode_row = on_device(lambda _, row: encode(*row))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _ROWS_AT_ONCE)) as pool:
            rows, frames = zip(*pool.map(functools.partial(encode_row, self), inputs), strict=True)
        longest = max(row.shape[1] for row in rows)
        padded = [tf.pad(row, [[0, 0], [0, longest - row.shape[1]], [0, 0]]) for row in rows]
        return tf.concat(padded, 0), tf.concat(frames, 0)

    def _encode_rounded(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """A GPU tunes its kernels anew for each shape, so batches are padded to a few."""
        rows, samples = audio.shape
        padded_rows = rounded_up(rows, _SIZES_PER_OCTAVE)
        padded_samples = rounded_up(max(samples, self.sample_rate), _SIZES_PER_OCTAVE)
        padded_samples = max(samples, min(padded_samples, self.max_samples or padded_samples))
        audio = np.pad(audio, [(0, padded_rows - rows), (0, padded_samples - samples)])
        encoded, frames = self._encode(audio, np.pad(lengths, (0, padded_rows - rows), "edge"))
        return encoded[:rows], frames[:rows]

    def _encoded(self, audio: np.ndarray, lengths: np.ndarray) -> tuple[tf.Tensor, np.ndarray]:
        encoded, frames = self._encode_batch(audio, lengths)
        if not tf.reduce_all(tf.math.is_finite(encoded)):
            raise ModelError(
                "The encoder's output holds NaN or infinity, so nothing can be ranked. Use another model."
            )
        return encoded, frames.numpy()


def with_frames(labels: Decoded, log_probs: np.ndarray, blank: int) -> Decoded:
    """An attention decoder's labels, with the frames where the CTC head finds them if it has room."""
    path = align_ctc(log_probs, labels.ids, blank)
    return dataclasses.replace(labels, frames=path.frames) if path else labels
