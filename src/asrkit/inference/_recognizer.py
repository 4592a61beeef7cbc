"""The recogniser: audio in, transcripts out."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from asrkit._console import log, progress
from asrkit._ledger import digest
from asrkit.audio import conform_audio
from asrkit.errors import AudioError, ConfigError
from asrkit.inference._backend import Backend
from asrkit.inference._batching import Advance, BatchDecoder
from asrkit.inference._forced import force_align
from asrkit.inference._pieces import Piece, cut
from asrkit.inference._provenance import search_facts
from asrkit.inference._recording import Recording, known_seconds
from asrkit.inference._search import Search, search_from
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
_NOT_FOR_SCORERS: dict[str, Any] = {"timestamps": "none", "language": None, "task": None, "prompt": None}


def _ignore(seconds: float) -> None:
    pass


def _backend_of(model: "SpeechModel", tokenizer: Tokenizer, head: str | None, device: str | None) -> Backend:
    # These import TensorFlow, which an export does without.
    from asrkit.inference._model_backend import ModelBackend, choose_head
    from asrkit.inference._whisper_backend import WhisperBackend, is_prompted_whisper

    head = choose_head(model, head)
    if is_prompted_whisper(model.heads[head]):
        return WhisperBackend(model, tokenizer, head, device)
    return ModelBackend(model, head, device)


class Recognizer:
    """Transcribes, aligns and streams with a model's current weights. `asrkit.load` makes one from a folder.

    The methods that transcribe take the keyword options of `Search`, such as `beam`, `lm` and `language`.

    Args:
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        piece_seconds: Long audio is cut into pieces of at most this. By default, the longest utterance that
            the model was trained on, within 4 to 30.
        batch_seconds: The audio in one batch, padding included. Memory grows with it.
        device: "auto", "cpu", "gpu" or "gpu:N". By default, ops go wherever TensorFlow puts them.
        language: For Whisper: the language of every recording, whatever a corpus says of it.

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
        language: str | None = None,
    ) -> None:
        for name, value in ("piece_seconds", piece_seconds), ("batch_seconds", batch_seconds):
            if value is not None and not 1 <= value < math.inf:
                raise ConfigError(f"{name} is {value}. Give a number from 1 up.")
        self.model, self.tokenizer = None if isinstance(model, Backend) else model, tokenizer
        self._backend = model if isinstance(model, Backend) else _backend_of(model, tokenizer, head, device)
        trained = self._backend.longest_seconds or _LONGEST_PIECE
        self._piece_seconds = piece_seconds or min(max(trained, _SHORTEST_PIECE), _LONGEST_PIECE)
        self._batch_seconds, self._piece_bytes = batch_seconds, tokenizer.piece_bytes()
        self._language = self._told_language(language) if language and self._backend.languages else None
        self._unknown_languages: set[str] = set()
        # Reading a language model is slow, and a caller tends to repeat its options.
        self._scorer = functools.lru_cache(1)(lambda search: search.build_scorer(tokenizer))

    @property
    def sample_rate(self) -> int:
        """The model's rate. Audio at any other is resampled."""
        return self._backend.sample_rate

    @property
    def has_word_times(self) -> bool:
        """False for an attention decoder that is not Whisper's and has no CTC head beside it."""
        return self._backend.has_word_times

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes that `language` may be. It is empty for a model that has no such choice."""
        return self._backend.languages

    def transcribe(
        self,
        audio: AudioSource,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        **search: Any,
    ) -> Transcript:
        """Transcribe a file, or an array at `sample_rate`, of any length.

        Args:
            channel: The one channel of a file to hear, from 0. By default, their average.
            track: Which of a file's audio tracks to hear, from 0. By default, the one that a player plays.
        """
        options = search_from(search)
        recording, seconds = self._open(audio, sample_rate, channel, track)
        with _bar("Transcribing", seconds) as advance:
            return next(_raising(self._run([recording], options, advance)))

    def transcribe_batch(
        self,
        waveforms: Sequence[ArrayLike],
        sample_rate: int,
        *,
        languages: Sequence[str | None] | None = None,
        **search: Any,
    ) -> list[Transcript]:
        """Transcribe arrays. They are sorted and batched by length, which changes no result.

        Warnings about the decoding are returned, and not logged.

        Args:
            languages: Each one's, as a corpus writes it: "de", "de-AT" or "German". A model that has no
                choice of language, or lacks that one, keeps its own setting.
        """
        if languages is not None and len(languages) != len(waveforms):
            raise ConfigError(
                f"There are {len(languages)} languages for {len(waveforms)} waveforms. Give one each."
            )
        recordings = (
            Recording(self._read_array(waveform, sample_rate), language=language)
            for waveform, language in zip(waveforms, languages or [None] * len(waveforms), strict=True)
        )
        return list(_raising(self._run(recordings, search_from(search))))

    def transcribe_files(
        self,
        paths: Iterable[str | os.PathLike[str]],
        *,
        advance: Advance = _ignore,
        channel: int | None = None,
        track: int | None = None,
        **search: Any,
    ) -> Iterator[Transcript | AudioError]:
        """Yield each file's transcript, in order. For a file that cannot be read, yield the error and go on.

        Args:
            advance: Called with the seconds of audio that have been done since its last call.
            channel: The one channel to hear, from 0. By default, their average.
            track: Which of a file's audio tracks to hear, from 0. By default, the one that a player plays.
        """
        recordings = (Recording.of_file(path, self.sample_rate, channel, track) for path in paths)
        return self._run(recordings, search_from(search), advance)

    def align(
        self,
        audio: AudioSource,
        text: str,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        language: str | None = None,
    ) -> Transcript:
        """Find when each word of `text` is said. It needs a CTC or transducer head, or Whisper's decoder."""
        language = self._language if language is None else self._told_language(language)
        recording, seconds = self._open(audio, sample_rate, channel, track)

        def reported(advance: Advance) -> Iterator[Piece]:
            for piece in self._cut(recording.blocks()):
                yield piece
                advance((piece.end - piece.start) / self.sample_rate)

        with _bar("Aligning", seconds) as advance:
            transcript = force_align(self._backend, self.tokenizer, reported(advance), text, language)
        return recording.finished(transcript, "word", transcript.language)

    def check(self, **search: Any) -> None:
        """Raise the ConfigError that transcribing with these options would, without decoding anything."""
        self._check(search_from(search))

    def provenance(self, **search: Any) -> dict[str, Any]:
        """What a transcript depends on besides its audio, as plain data: the `model` and the `options`.

        A model is known by its current weights, and a language model by its content, not by their paths.
        """
        facts = search_facts(search_from(search))
        options = {"language": self._language, "piece_seconds": self._piece_seconds} | facts
        return {"model": digest([self._backend.identity(), self.tokenizer.pieces]), "options": options}

    def stream(self, sample_rate: int | None = None, *, chunk_ms: float | None = None) -> Stream:
        """Begin a recording that arrives bit by bit. A model that cannot stream raises ModelError.

        Args:
            sample_rate: The rate of the audio; by default the model's.
            chunk_ms: How much audio the model takes at a time; by default, what it was trained for.
        """
        return Stream(self._backend, self.tokenizer, sample_rate, chunk_ms)

    def _run(
        self, recordings: Iterable[Recording], search: Search, advance: Advance = _ignore
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe recordings, whose languages are as a corpus writes them."""
        self._check(search)
        if search.streams:
            return (self._streamed(recording, search, advance) for recording in recordings)
        told = self._language_for(search)

        def in_its_language(recording: Recording) -> Recording:
            if self._backend.languages:
                own = self._known_language(recording.language) if recording.language and not told else None
                recording.language = told or own or self._backend.language
            else:
                recording.language = None
            return recording

        # A scorer is kept for as long as its own options stay.
        scorer = self._scorer(dataclasses.replace(search, **_NOT_FOR_SCORERS))
        decoder = BatchDecoder(
            self._backend,
            self._piece_bytes,
            search,
            scorer,
            self._prompt(search),
            self._batch_seconds,
            advance,
        )
        return decoder.run(map(in_its_language, recordings), self._cut)

    def _check(self, search: Search) -> None:
        self._language_for(search)
        if search.task is not None:
            _require_choice("task", search.task, self._backend.tasks)
        if (search.prompt or search.previous_text) and not self._backend.context_limit:
            raise ConfigError(
                "This model cannot go on from earlier text; only Whisper, and no export of it, can. "
                "Leave out the prompt and the previous text. To favour some words, give them as hotwords."
            )

    def _language_for(self, search: Search) -> str | None:
        """The language that the caller has named, for this search or for all."""
        return self._language if search.language is None else self._told_language(search.language)

    def _told_language(self, name: str) -> str:
        code = self._backend.language_code(name) or name
        _require_choice("language", code, self._backend.languages)
        return code

    def _known_language(self, name: str) -> str | None:
        if (code := self._backend.language_code(name)) is None and name not in self._unknown_languages:
            self._unknown_languages.add(name)
            log.warning("The model has no language %r, and takes it as %s.", name, self._backend.language)
        return code

    def _prompt(self, search: Search) -> tuple[int, ...]:
        ids, limit = (
            self.tokenizer.encode(search.prompt) if search.prompt else [],
            self._backend.context_limit,
        )
        if len(ids) > limit:
            log.warning("The prompt has %d tokens, and the model reads only the last %d.", len(ids), limit)
        return tuple(ids[-limit:])

    def _streamed(self, recording: Recording, search: Search, advance: Advance) -> Transcript | AudioError:
        stream = self.stream(chunk_ms=search.chunk_ms)
        try:
            for block in recording.blocks():
                stream.feed(block)
                advance(len(block) / self.sample_rate)
        except AudioError as error:
            return error
        return recording.finished(stream.finish(), search.timestamps)

    def _cut(self, blocks: Iterable[np.ndarray]) -> Iterator[Piece]:
        samples, most = self._piece_seconds * self.sample_rate, self._backend.max_samples or math.inf
        whole, longest = round(min(_UNCUT_SHARE * samples, most)), round(min(samples, most))
        grid, at_breaks = self._backend.frame_samples, self._piece_seconds < _SEVERAL_UTTERANCES
        return cut(blocks, self.sample_rate, whole=whole, longest=longest, grid=grid, at_breaks=at_breaks)

    def _read_array(self, array: ArrayLike, sample_rate: int) -> Iterator[np.ndarray]:
        yield conform_audio(array, sample_rate, sample_rate=self.sample_rate)

    def _open(
        self, audio: AudioSource, sample_rate: int | None, channel: int | None, track: int | None
    ) -> tuple[Recording, float]:
        """A recording, and its seconds."""
        if isinstance(audio, str | os.PathLike):
            return Recording.of_file(audio, self.sample_rate, channel, track), known_seconds(audio, track)
        if sample_rate is None:
            raise AudioError("An array of audio needs its rate, as in transcribe(array, sample_rate=16000).")
        for name, value in ("channel", channel), ("track", track):
            if value is not None:
                raise ConfigError(f"{name} is for a file. Of an array, pass that {name} alone.")
        seconds = max(np.shape(audio), default=0) / max(sample_rate, 1)
        return Recording(self._read_array(audio, sample_rate), "The audio array"), seconds


def _require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if not choices:
        raise ConfigError(
            f"{name} is part of Whisper's prompt, and this model has none, or is an export. Leave it out."
        )
    if value not in choices:
        raise ConfigError(f"The model has no {name} {value!r}. Use one of: {', '.join(choices)}.")


def _bar(description: str, seconds: float) -> contextlib.AbstractContextManager[Advance]:
    return (
        progress(description, seconds) if seconds > _SECONDS_WITHOUT_BAR else contextlib.nullcontext(_ignore)
    )


def _raising(results: Iterable[Transcript | AudioError]) -> Iterator[Transcript]:
    for result in results:
        if isinstance(result, AudioError):
            raise result
        yield result
