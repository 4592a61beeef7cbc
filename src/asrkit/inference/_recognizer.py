"""The recogniser: audio in, transcripts out."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from asrkit._classes import import_class
from asrkit._console import progress
from asrkit._ledger import digest
from asrkit.errors import AudioError, ConfigError, ModelError
from asrkit.inference._backend import AUTO, Backend, BatchSize
from asrkit.inference._batching import Step, decode
from asrkit.inference._detector import Vad, choose_detector
from asrkit.inference._forced import force_align
from asrkit.inference._pieces import Piece, Segmenter
from asrkit.inference._prompting import Prompting
from asrkit.inference._provenance import search_facts
from asrkit.inference._reader import Advance, PieceReader
from asrkit.inference._recording import AudioSource, Recording, open_recording
from asrkit.inference._search import Search, search_from
from asrkit.inference._stream import Stream
from asrkit.inference._transcript import Transcript
from asrkit.inference._transcription import Transcription
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.models import SpeechModel

_SHORTEST_PIECE, _LONGEST_PIECE = 4.0, 30.0
_UNCUT_SHARE = 1.5  # A little more than a piece is better heard whole than cut.
_SEVERAL_UTTERANCES = 15.0  # A model trained on less than this has seldom heard one utterance follow another.
_POOL_BATCHES = 6  # Batches' worth of audio that is read ahead, so that it can be sorted by length.
_GPU_POOL_BATCHES = 2
_MOST_READERS = 8
_SECONDS_WITHOUT_BAR = 120
_NOT_FOR_SCORERS: dict[str, Any] = {"timestamps": "none", "language": None, "task": None, "prompt": None}


def _ignore(seconds: float) -> None:
    pass


def _backend_of(model: "SpeechModel", tokenizer: Tokenizer, head: str | None, device: str | None) -> Backend:
    # These import TensorFlow, which an export does without.
    from asrkit.inference._model_backend import ModelBackend, choose_head
    from asrkit.pretrained import backend_path

    head = choose_head(model, head)
    if path := backend_path(model.heads[head]):
        own: Any = import_class(path, ModelBackend, "back end", ModelError)
        return own(model, tokenizer, head, device)
    return ModelBackend(model, head, device)


class Recognizer:
    """Transcribes, aligns and streams with a model's current weights. `asrkit.load` makes one from a folder.

    The methods that transcribe take the keyword options of `Search`, such as `beam`, `lm` and `language`.

    Args:
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        piece_seconds: Long audio is cut into pieces of at most this. By default, the longest utterance that
            the model was trained on, within 4 to 30.
        batch_seconds: The audio in one batch, padding included. By default, 60 on a CPU, and on a GPU what
            its free memory allows.
        device: "auto", "cpu", "gpu" or "gpu:N". By default, ops go wherever TensorFlow puts them.
        language: For Whisper: the language of every recording, whatever a corpus says of it.
        vad: "on" for a voice detector before the model, the folder of one, or "off".
        own_lm: The `lm`, its weights and the `beam` of every search that does not say otherwise. A search
            goes without them if it has `lm=None` or `beam=1`, or if it streams.

    Attributes:
        detector: The voice detector, or `None`.
        model: The model, or `None` for an export.
    """

    def __init__(
        self,
        model: "SpeechModel | Backend",
        tokenizer: Tokenizer,
        *,
        head: str | None = None,
        piece_seconds: float | None = None,
        batch_seconds: float | None = None,
        device: str | None = None,
        language: str | None = None,
        vad: Vad = "off",
        own_lm: Mapping[str, Any] | None = None,
    ) -> None:
        for name, value in ("piece_seconds", piece_seconds), ("batch_seconds", batch_seconds):
            if value is not None and not 1 <= value < math.inf:
                raise ConfigError(f"{name} is {value}. Give a number from 1 up.")
        self.model, self.tokenizer = None if isinstance(model, Backend) else model, tokenizer
        self._backend = model if isinstance(model, Backend) else _backend_of(model, tokenizer, head, device)
        trained = self._backend.longest_seconds or _LONGEST_PIECE
        self._piece_seconds = piece_seconds or min(max(trained, _SHORTEST_PIECE), _LONGEST_PIECE)
        self._batch_seconds, self._piece_bytes = batch_seconds, tokenizer.piece_bytes()
        self._prompting, self.detector = Prompting(self._backend, tokenizer, language), choose_detector(vad)
        self._own_lm = dict(own_lm or {})
        # Reading a language model is slow, and a caller tends to repeat its options.
        self._scorer = functools.lru_cache(1)(lambda search: search.build_scorer(tokenizer))

    @property
    def sample_rate(self) -> int:
        """The model's rate. Audio at any other is resampled."""
        return self._backend.sample_rate

    @property
    def has_word_times(self) -> bool:
        """False for an attention decoder that cannot time its words and has no CTC head beside it."""
        return self._backend.has_word_times

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes that `language` may be. It is empty for a model that has no such choice."""
        return self._backend.languages

    def language_code(self, name: str) -> str | None:
        """The one of `languages` that "de-AT" or "German" stands for, or `None` if the model lacks it."""
        return self._backend.language_code(name) if name else None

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
        options = self._search(search)
        recording, seconds = open_recording(audio, sample_rate, self.sample_rate, channel, track)
        with _bar("Transcribing", seconds) as advance:
            return next(_raising(self._run([recording], options, advance)))

    def transcription(
        self, audio: AudioSource, sample_rate: int | None = None, **search: Any
    ) -> Transcription:
        """Begin to transcribe a file or an array, whose segments then come as they are asked for.

        Other calls may come in between. Warnings about the decoding are returned, and not logged.
        """
        recording, _ = open_recording(audio, sample_rate, self.sample_rate, None, None)
        recording.name = None
        return Transcription(self._steps([recording], self._search(search), _ignore, in_bulk=False))

    def transcribe_batch(
        self,
        waveforms: Sequence[ArrayLike],
        sample_rate: int,
        *,
        languages: Sequence[str | None] | None = None,
        detect: bool = False,
        **search: Any,
    ) -> list[Transcript]:
        """Transcribe arrays. They are sorted and batched by length, which changes no result.

        Warnings about the decoding are returned, and not logged.

        Args:
            languages: Each one's, as a corpus writes it: "de", "de-AT" or "German". A model that has no
                choice of language ignores them, and one that lacks a language refuses it.
            detect: Whether the voice detector hears them first. By default they are taken for utterances.
        """
        if languages is not None and len(languages) != len(waveforms):
            raise ConfigError(
                f"There are {len(languages)} languages for {len(waveforms)} waveforms. Give one each."
            )
        recordings = (
            Recording.of_array(waveform, sample_rate, self.sample_rate, language=language, detect=detect)
            for waveform, language in zip(waveforms, languages or [None] * len(waveforms), strict=True)
        )
        return list(_raising(self._run(recordings, self._search(search))))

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
        return self._run(recordings, self._search(search), advance)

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
        """Find when each word of `text` is said. The model must be able to time words."""
        language = self._prompting.told(language)
        recording, seconds = open_recording(audio, sample_rate, self.sample_rate, channel, track)

        def reported(advance: Advance) -> Iterator[Piece]:
            for piece in self._cut(recording):
                yield piece
                advance((piece.end - piece.start) / self.sample_rate)

        with _bar("Aligning", seconds) as advance:
            transcript = force_align(self._backend, self.tokenizer, reported(advance), text, language)
        return recording.finished(transcript, "word", transcript.language)

    def speech_pieces(
        self, path: str | os.PathLike[str], max_seconds: float, *, channel: int | None = None
    ) -> Iterator[Piece]:
        """A file's utterances, none longer than `max_seconds`, with their audio at the model's rate."""
        samples, grid = round(max_seconds * self.sample_rate), self._backend.frame_samples
        segmenter = Segmenter(
            rate=self.sample_rate, whole=samples, longest=samples, grid=grid, at_breaks=True, overlaps=False
        )
        blocks = Recording.of_file(path, self.sample_rate, channel, None).blocks()
        return (piece for piece in segmenter.cut(blocks, self.detector) if len(piece.audio))

    def check(self, **search: Any) -> None:
        """Raise the ConfigError that transcribing with these options would, without decoding anything."""
        self._prompting.check(self._search(search))

    def provenance(self, **search: Any) -> dict[str, Any]:
        """What a transcript depends on besides its audio, as plain data: the `model` and the `options`.

        A model is known by its current weights, and a language model by its content, not by their paths.
        """
        facts = search_facts(self._search(search))
        options = {"language": self._prompting.language, "piece_seconds": self._piece_seconds} | facts
        if self.detector:
            options["vad"] = self.detector.identity()
        return {"model": digest([self._backend.identity(), self.tokenizer.pieces]), "options": options}

    def stream(self, sample_rate: int | None = None, *, chunk_ms: float | None = None) -> Stream:
        """Begin a recording that arrives bit by bit. A model that cannot stream raises ModelError.

        Args:
            sample_rate: The rate of the audio; by default the model's.
            chunk_ms: How much audio the model takes at a time; by default, what it was trained for.
        """
        return Stream(self._backend, self.tokenizer, sample_rate, chunk_ms)

    def _search(self, options: dict[str, Any]) -> Search:
        """As asked, with the model's own language model or beam where the options leave that open."""
        search = search_from(options)
        if search.beam == 1 or search.streams:
            return search
        if self._own_lm and "lm" not in options and self._writes_own_language(search):
            return search_from(self._own_lm | options)
        if search.is_greedy and self._backend.own_beam > 1:
            return dataclasses.replace(search, beam=self._backend.own_beam)
        return search

    def _writes_own_language(self, search: Search) -> bool:
        """The own language model knows the language of the model's transcripts, and no other."""
        told = self._prompting.told(search.language)
        return search.task != "translate" and (not told or self._backend.language in (None, AUTO, told))

    def _run(
        self, recordings: Iterable[Recording], search: Search, advance: Advance = _ignore
    ) -> Iterator[Transcript | AudioError]:
        """Transcribe recordings, whose languages are as a corpus writes them."""
        steps = self._steps(recordings, search, advance, in_bulk=True)
        return (result for _, result in steps if result is not None)

    def _steps(
        self, recordings: Iterable[Recording], search: Search, advance: Advance, *, in_bulk: bool
    ) -> Iterator[Step]:
        """Unless `in_bulk`, little is read ahead, so that the first steps come soon."""
        self._prompting.check(search)
        if search.streams:
            return (self._streamed(recording, search, advance) for recording in recordings)

        def in_its_language(recording: Recording) -> Recording:
            recording.language = self._prompting.language_of(recording.language, search)
            return recording

        # A scorer is kept for as long as its own options stay.
        scorer, prompt = (
            self._scorer(dataclasses.replace(search, **_NOT_FOR_SCORERS)),
            self._prompting.tokens(search),
        )
        size = self._batch_size
        reader = PieceReader(self._backend, self._piece_bytes, search, scorer, prompt, size, advance)
        # Free memory has no say in the groups, which could change a result.
        group = pool = (self._batch_seconds or BatchSize().seconds) * (_POOL_BATCHES if in_bulk else 1)
        threads = 0
        if in_bulk and self._backend.on_gpu:
            pool = max(group, _GPU_POOL_BATCHES * size.seconds)
            threads = min(os.cpu_count() or 1, _MOST_READERS)
        return decode(
            reader,
            map(in_its_language, recordings),
            self._cut,
            group_samples=round(group * self.sample_rate),
            pool_samples=round(pool * self.sample_rate),
            threads=threads,
        )

    @functools.cached_property
    def _batch_size(self) -> BatchSize:
        size = self._backend.batch_size(self._piece_seconds, by_memory=not self._batch_seconds)
        return size._replace(seconds=self._batch_seconds) if self._batch_seconds else size

    def _language_for(self, search: Search) -> str | None:
        return self._prompting.told(search.language)

    def _streamed(self, recording: Recording, search: Search, advance: Advance) -> Step:
        stream = self.stream(chunk_ms=search.chunk_ms)
        try:
            for block in recording.blocks():
                stream.feed(block)
                advance(len(block) / self.sample_rate)
        except AudioError as error:
            return [], error
        transcript = recording.finished(stream.finish(), search.timestamps)
        return list(transcript.segments), transcript

    def _cut(self, recording: Recording) -> Iterator[Piece]:
        samples, most = self._piece_seconds * self.sample_rate, self._backend.max_samples or math.inf
        segmenter = Segmenter(
            rate=self.sample_rate,
            whole=round(min(_UNCUT_SHARE * samples, most)),
            longest=round(min(samples, most)),
            grid=self._backend.frame_samples,
            at_breaks=self._piece_seconds < _SEVERAL_UTTERANCES,
        )
        blocks, detect = recording.opened(self.sample_rate)
        return segmenter.cut(blocks, self.detector if detect else None)


def _bar(description: str, seconds: float) -> contextlib.AbstractContextManager[Advance]:
    return (
        progress(description, seconds) if seconds > _SECONDS_WITHOUT_BAR else contextlib.nullcontext(_ignore)
    )


def _raising(results: Iterable[Transcript | AudioError]) -> Iterator[Transcript]:
    for result in results:
        if isinstance(result, AudioError):
            raise result
        yield result
