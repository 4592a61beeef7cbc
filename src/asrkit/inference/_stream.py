"""Recognising audio as it arrives."""

import codecs
import re

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asrkit.audio import conform_audio
from asrkit.decoding import Decoded
from asrkit.errors import ConfigError
from asrkit.inference._backend import Backend
from asrkit.inference._segments import join_words
from asrkit.inference._subtitles import phrases
from asrkit.inference._transcript import Transcript
from asrkit.inference._words import to_words
from asrkit.text import Tokenizer

_MAX_CHUNK_MS = 10_000


def frames_in_chunk(chunk_ms: float, frame_ms: float) -> int:
    if (
        not frame_ms / 2 < chunk_ms <= _MAX_CHUNK_MS
        or abs(chunk_ms - round(chunk_ms / frame_ms) * frame_ms) > 0.5
    ):
        raise ConfigError(
            f"The chunk is {chunk_ms:g} ms. Give a multiple of this model's frame, {frame_ms:g} ms, "
            f"up to {_MAX_CHUNK_MS:,}."
        )
    return round(chunk_ms / frame_ms)


class Stream:
    """One recording that is being recognised; `Recognizer.stream` makes it.

    Attributes:
        text: What has been heard so far. It only ever grows at its end.
        sample_rate: The rate of the audio that `feed` takes.
        chunk_ms: How much audio is gathered before the model runs.
        lookahead_samples: How much more it needs, at the model's rate, past a chunk's end.
    """

    def __init__(
        self, backend: Backend, tokenizer: Tokenizer, sample_rate: int | None, chunk_ms: float | None
    ) -> None:
        frames = None if chunk_ms is None else frames_in_chunk(chunk_ms, 1000 * backend.frame_seconds)
        self._backend, self._streamer = backend, backend.streamer(frames)
        self._piece_bytes = tokenizer.piece_bytes()
        self.text, self.sample_rate = "", backend.sample_rate if sample_rate is None else sample_rate
        self.chunk_ms = 1000 * self._streamer.chunk_samples / backend.sample_rate
        chunk, _, _, lookahead = self._streamer
        self.lookahead_samples = lookahead
        silence = chunk - lookahead if lookahead else 0
        self._state, self._samples = self._streamer.first_state, -silence
        self._next_frame = -chunk // backend.frame_samples if lookahead else 0
        self._pending = np.pad(self._conform([]), (silence, 0))  # Which also refuses an impossible rate.
        self._resampler = None
        if self.sample_rate != backend.sample_rate:
            self._resampler = soxr.ResampleStream(self.sample_rate, backend.sample_rate, 1, quality="HQ")
        self._ids: list[int] = []
        self._log_probs: list[float] = []
        self._frames: list[int] = []
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held_space = ""
        self._result: Transcript | None = None

    def feed(self, audio: ArrayLike) -> str:
        """Take the next samples, `[samples]` or `[samples, channels]`, of any number. Gives `text`."""
        if self._result is not None:
            raise ConfigError("This stream is finished. Start another with recognizer.stream().")
        samples = self._conform(audio)
        self._take(samples if self._resampler is None else self._resampler.resample_chunk(samples))
        return self.text

    def finish(self) -> Transcript:
        """Recognise what is left of the audio, and give the whole transcript."""
        if self._result is None:
            if self._resampler is not None:
                self._take(self._resampler.resample_chunk(np.empty(0, np.float32), last=True))
            if len(self._pending):
                self._step(self._pending)
            if self._streamer.lookahead_samples:
                self._step(self._pending[:0])
            labels = Decoded(tuple(self._ids), tuple(self._log_probs), tuple(self._frames))
            seconds = self._samples / self._backend.sample_rate
            words = to_words(labels, self._piece_bytes, self._backend.frame_seconds, 0.0, seconds)
            self.text = join_words(words)
            self._result = Transcript(self.text, seconds, tuple(words), tuple(phrases(words)))
        return self._result

    def _conform(self, audio: ArrayLike) -> np.ndarray:
        samples = np.asarray(audio)
        if samples.ndim == 2 and 0 < len(samples) < samples.shape[1] <= 8:
            # So short a piece would be taken for `[channels, samples]`.
            return np.concatenate([self._conform(frame).mean(keepdims=True) for frame in samples])
        return conform_audio(samples, self.sample_rate, sample_rate=self.sample_rate, amplify=False)

    def _take(self, samples: np.ndarray) -> None:
        pending, size = np.concatenate([self._pending, samples]), self._streamer.chunk_samples
        whole, heard = len(pending) // size * size, len(self._ids)
        for chunk in pending[:whole].reshape(-1, size):
            self._step(chunk)
        self._pending = pending[whole:]
        self._spell(self._ids[heard:])

    def _spell(self, ids: list[int]) -> None:
        """Add new labels to the text. A space waits for its word, and a character for all its bytes."""
        letters = self._utf8.decode(b"".join(self._piece_bytes[label] for label in ids))
        letters = re.sub(r"\s+", " ", self._held_space + letters)
        self._held_space = " " if letters.endswith(" ") else ""
        self.text += letters.rstrip() if self.text else letters.strip()

    def _step(self, chunk: np.ndarray) -> None:
        padded = np.pad(chunk, (0, self._streamer.chunk_samples - len(chunk)))
        labels, self._state = self._streamer.step(padded, len(chunk), self._state)
        self._ids += labels.ids
        self._log_probs += labels.log_probs
        self._frames += [self._next_frame + frame for frame in labels.frames or ()]
        self._next_frame += len(padded) // self._backend.frame_samples
        self._samples += len(chunk)
