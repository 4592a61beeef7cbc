"""The recogniser: audio in, transcripts out."""

import contextlib
import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from asrkit._console import log, progress
from asrkit.audio import conform_audio, probe_audio, stream_audio
from asrkit.errors import AudioError, ConfigError
from asrkit.inference._backend import Backend
from asrkit.inference._batching import Advance, BatchDecoder
from asrkit.inference._forced import force_align
from asrkit.inference._pieces import Piece, cut
from asrkit.inference._search import Search
from asrkit.inference._stream import Stream
from asrkit.inference._transcript import Transcript
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.models import SpeechModel

AudioSource = str | os.PathLike[str] | ArrayLike

_SHORTEST_PIECE, _LONGEST_PIECE = 4.0, 30.0
_UNCUT_SHARE = 1.5  # A little more than a piece is better heard whole than cut.
_SEVERAL_UTTERANCES = 15.0  # A model trained on less than this has seldom heard one utterance follow another.
_SECONDS_WITHOUT_BAR = 120


def _ignore(seconds: float) -> None:
    pass


def _backend_of(model: "SpeechModel", head: str | None, device: str | None) -> Backend:
    from asrkit.inference._model_backend import ModelBackend  # It imports TensorFlow.

    return ModelBackend(model, head, device)


class Recognizer:
    """Transcribes, aligns and streams with a model's current weights. `asrkit.load` makes one from a folder.

    The methods that transcribe take the keyword options of `Search`, such as `beam`, `lm` and `hotwords`.

    Args:
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        piece_seconds: Long audio is cut into pieces of at most this. By default, the longest utterance that
            the model was trained on, within 4 to 30.
        batch_seconds: The audio in one batch, padding included. Memory grows with it.
        device: "auto", "cpu", "gpu" or "gpu:N". By default, ops go wherever TensorFlow puts them.

    Attributes:
        model: The model, or `None` for an export.
    """

    def __init__(
        self,
        model: "SpeechModel | Backend",
        tokenizer: Tokenizer,
        *,
        head: str | None = None,
        piece_seconds: float | None = None,
        batch_seconds: float = 60.0,
        device: str | None = None,
    ) -> None:
        for name, value in ("piece_seconds", piece_seconds), ("batch_seconds", batch_seconds):
            if value is not None and not 1 <= value < math.inf:
                raise ConfigError(f"{name} is {value}. Give a number from 1 up.")
        self.model, self.tokenizer = None if isinstance(model, Backend) else model, tokenizer
        self._backend = model if isinstance(model, Backend) else _backend_of(model, head, device)
        trained = self._backend.longest_seconds or _LONGEST_PIECE
        self._piece_seconds = piece_seconds or min(max(trained, _SHORTEST_PIECE), _LONGEST_PIECE)
        self._batch_seconds, self._piece_bytes = batch_seconds, tokenizer.piece_bytes()
        # Reading a language model is slow, and a caller tends to repeat its options.
        self._scorer = functools.lru_cache(1)(lambda search: search.build_scorer(tokenizer))

    @property
    def sample_rate(self) -> int:
        """The model's rate. Audio at any other is resampled."""
        return self._backend.sample_rate

    @property
    def has_word_times(self) -> bool:
        """False for an attention decoder with no CTC head beside it, which times only segments."""
        return self._backend.has_word_times

    def transcribe(self, audio: AudioSource, sample_rate: int | None = None, **search: Any) -> Transcript:
        """Transcribe a file, or an array at `sample_rate`, of any length."""
        blocks, seconds = self._open(audio, sample_rate)
        with _bar("Transcribing", seconds) as advance:
            return next(_raising(self._run([blocks], Search(**search), advance)))

    def transcribe_batch(
        self, waveforms: Sequence[ArrayLike], sample_rate: int, **search: Any
    ) -> list[Transcript]:
        """Transcribe arrays. They are sorted and batched by length, which changes no result."""
        recordings = ([conform_audio(x, sample_rate, sample_rate=self.sample_rate)] for x in waveforms)
        return list(_raising(self._run(recordings, Search(**search))))

    def transcribe_files(
        self, paths: Iterable[str | os.PathLike[str]], *, advance: Advance = _ignore, **search: Any
    ) -> Iterator[Transcript | AudioError]:
        """Yield each file's transcript, in order. For a file that cannot be read, yield the error and go on.

        Args:
            advance: Called with the seconds of audio that have been done since its last call.
        """
        return self._run(map(self._read_file, paths), Search(**search), advance)

    def align(self, audio: AudioSource, text: str, sample_rate: int | None = None) -> Transcript:
        """Find when each word of `text` is said. It needs a CTC or transducer head."""
        blocks, seconds = self._open(audio, sample_rate)

        def reported(advance: Advance) -> Iterator[Piece]:
            for piece in self._cut(blocks):
                yield piece
                advance((piece.end - piece.start) / self.sample_rate)

        with _bar("Aligning", seconds) as advance:
            return force_align(self._backend, self.tokenizer, reported(advance), text)

    def stream(self, sample_rate: int | None = None, *, chunk_ms: float | None = None) -> Stream:
        """Begin a recording that arrives bit by bit. A model that cannot stream raises ModelError.

        Args:
            sample_rate: The rate of the audio; by default the model's.
            chunk_ms: How much audio the model takes at a time; by default, what it was trained for.
        """
        return Stream(self._backend, self.tokenizer, sample_rate, chunk_ms)

    def _run(
        self, recordings: Iterable[Iterable[np.ndarray]], search: Search, advance: Advance = _ignore
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe recordings that each come as blocks at the model's rate."""
        if search.streams:
            return (self._streamed(blocks, search.chunk_ms, advance) for blocks in recordings)
        scorer = self._scorer(search)
        decoder = BatchDecoder(self._backend, self._piece_bytes, search, scorer, self._batch_seconds, advance)
        return decoder.run(map(self._cut, recordings))

    def _streamed(
        self, blocks: Iterable[np.ndarray], chunk_ms: float | None, advance: Advance
    ) -> Transcript | AudioError:
        stream = self.stream(chunk_ms=chunk_ms)
        try:
            for block in blocks:
                stream.feed(block)
                advance(len(block) / self.sample_rate)
        except AudioError as error:
            return error
        return stream.finish()

    def _cut(self, blocks: Iterable[np.ndarray]) -> Iterator[Piece]:
        samples, most = self._piece_seconds * self.sample_rate, self._backend.max_samples or math.inf
        whole, longest = round(min(_UNCUT_SHARE * samples, most)), round(min(samples, most))
        grid, at_breaks = self._backend.frame_samples, self._piece_seconds < _SEVERAL_UTTERANCES
        return cut(blocks, self.sample_rate, whole=whole, longest=longest, grid=grid, at_breaks=at_breaks)

    def _read_file(self, path: str | os.PathLike[str]) -> Iterator[np.ndarray]:
        if os.path.isfile(path) and not os.path.getsize(path):
            log.warning("%s is empty (0 bytes).", path)
        else:
            yield from stream_audio(path, sample_rate=self.sample_rate)

    def _open(self, audio: AudioSource, sample_rate: int | None) -> tuple[Iterable[np.ndarray], float]:
        """A recording's blocks, and its seconds."""
        if isinstance(audio, str | os.PathLike):
            return self._read_file(audio), known_seconds(audio)
        if sample_rate is None:
            raise AudioError("An array of audio needs its rate, as in transcribe(array, sample_rate=16000).")
        samples = conform_audio(audio, sample_rate, sample_rate=self.sample_rate)
        return [samples], len(samples) / self.sample_rate


def known_seconds(path: str | os.PathLike[str]) -> float:
    """A file's length, for a progress bar. A bad file counts as nothing, and is reported when it is read."""
    try:
        return probe_audio(path).seconds
    except AudioError:
        return 0.0


def _bar(description: str, seconds: float) -> contextlib.AbstractContextManager[Advance]:
    return (
        progress(description, seconds) if seconds > _SECONDS_WITHOUT_BAR else contextlib.nullcontext(_ignore)
    )


def _raising(results: Iterable[Transcript | AudioError]) -> Iterator[Transcript]:
    for result in results:
        if isinstance(result, AudioError):
            raise result
        yield result
