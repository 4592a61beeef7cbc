"""The backend of a Whisper that has its prompt: it takes a language and earlier text, and times its words."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit.decoding import AttentionBeam, CTCPrefixScorer, Decoded
from asrkit.inference import (
    AUTO,
    BatchSize,
    Heard,
    ModelBackend,
    Note,
    Request,
    Search,
    audible,
    middle_pause,
    on_device,
    padded,
    with_frames,
)
from asrkit.models import SpeechModel
from asrkit.pretrained.whisper._decoder import WhisperDecoder
from asrkit.pretrained.whisper._languages import language_code
from asrkit.pretrained.whisper._search import BeamPlan, Result, WhisperSearch, Window
from asrkit.pretrained.whisper._steps import Memory
from asrkit.runtime import current_options, without_grappler
from asrkit.text import Scorer, Tokenizer

_SHORTEST_HALVED_SECONDS = 4.0  # No speech takes Whisper's 448 tokens in less.
_SHORTEST_REST_SECONDS = 0.5
_GPU_ROWS = 8  # For the encoder, whose attention takes 180 MB a row in the largest Whisper.
_FEWEST_ROWS, _MOST_ROWS = 32, 128
_FAULTS = {
    "no_speech": "the model hears no speech, so its guess at words is left out",
    "retried": "the model fell into a loop, so the passage was decoded again, by sampling",
    "cut": "the model fell into a loop, which was cut; words may be missing",
    "overflow": "the text is longer than the decoder has positions for; words may be missing",
}


def _as_traced() -> contextlib.AbstractContextManager[None]:
    """On a CPU, optimising these graphs gains nothing, and takes longer than a short recording does."""
    return contextlib.nullcontext() if current_options().for_gpu else without_grappler()


class WhisperBackend(ModelBackend):
    """A CTC head beside the decoder still steers its beams and times its words."""

    def __init__(self, model: SpeechModel, tokenizer: Tokenizer, head: str, device: str | None) -> None:
        # Every row that a backend gets has audio, and with the full context each fills its window.
        self._full = not getattr(model.frontend, "short_context", True)
        super().__init__(model, head, device, **({"full": True} if self._full else {}))
        decoder = self._head
        assert isinstance(decoder, WhisperDecoder) and decoder.prompt is not None
        self._search = WhisperSearch(decoder, tokenizer, self.frame_seconds, as_published=self._full)
        self._tokenizer = tokenizer
        self._end, self._label_limit = decoder.end, decoder.label_limit
        self.language = decoder.prompt_options()["language"]
        self.languages = (AUTO, *sorted(decoder.prompt.languages or ["en"]))
        self.tasks = tuple(decoder.prompt.tasks or ["transcribe"])
        self.context_limit, self.own_beam = self._search.context_limit, decoder.prompt.beam
        self.has_word_times, self.times_by_attention = True, self._ctc is None
        self.writes_timestamps = self._search.timestamps is not None and self.times_by_attention

    def batch_size(self, piece_seconds: float, *, by_memory: bool) -> BatchSize:
        """The encoder takes a few rows at a time, so a batch is as large as the decoder's cache allows."""
        decoder = self._head
        assert isinstance(decoder, WhisperDecoder)
        row_bytes = 16 * decoder.max_positions * decoder.dim * decoder.depth  # Keys and values, as they grow.
        fitting = int(self._usable_bytes() / row_bytes) if self.on_gpu and by_memory else 0
        rows = min(max(fitting, _FEWEST_ROWS), _MOST_ROWS)
        return BatchSize(rows * piece_seconds, rows) if self.on_gpu else BatchSize(rows=rows)

    def language_code(self, name: str) -> str | None:
        code = language_code(name, self.languages)
        return code if code in self.languages else None

    @on_device
    def read(self, requests: Sequence[Request], search: Search, scorer: Scorer | None) -> list[Heard]:
        with _as_traced():
            return self._read(requests, search, scorer)

    def _read(self, requests: Sequence[Request], search: Search, scorer: Scorer | None) -> list[Heard]:
        memory = self._memory([request.audio for request in requests])
        windows = [self._window(request, search.task) for request in requests]
        rows = [] if self._ctc is None else self._ctc.log_probs(memory.encoded, memory.lengths.numpy())
        segments = search.timestamps == "segment" and self.writes_timestamps
        beam = (
            None
            if search.is_greedy
            else BeamPlan(search.width, functools.partial(self._beam, search, scorer, rows))
        )
        results = self._search.decode(memory, windows, segments=segments, beam=beam)

        found = []
        for row, (request, result) in enumerate(zip(requests, results, strict=True)):
            request = dataclasses.replace(request, language=result.language)
            if parts := self._halves(request, result):
                heard = self._joined(self._read(parts, search, scorer), len(parts[0].audio))
                found.append(heard._replace(languages=result.languages))
                continue
            best = result.best
            if self._ctc is not None:
                best = [with_frames(labels, rows[row], self._ctc.head.blank) for labels in best]
            elif not segments and (
                search.timestamps != "none" or self._length(best[0]) < request.timed_below
            ):
                timed = self._timed(memory.rows([row]), request, best[0].ids, search.task)
                best = [dataclasses.replace(best[0], frames=timed.frames, ends=timed.ends), *best[1:]]
            notes = (Note(0, len(request.audio), _FAULTS[result.fault]),) if result.fault else ()
            heard = Heard(
                best, result.language, notes, result.languages, result.no_speech, result.temperature
            )
            if rest := self._rest(request, result):
                first = len(request.audio) - len(rest.audio)
                heard = self._joined([heard, *self._read([rest], search, scorer)], first)
            found.append(heard)
        return found

    @on_device
    def place(self, request: Request, ids: Sequence[int]) -> Decoded | None:
        if len(ids) > self._label_limit:
            return None
        with _as_traced():
            return self._timed(self._memory([request.audio]), request, ids, None, score=True)

    def _memory(self, waveforms: Sequence[np.ndarray]) -> Memory:
        if not current_options().for_gpu:
            return self._search.memory(*self._encode_batch(*padded(waveforms)))
        audio, lengths = padded(waveforms)
        groups = (slice(start, start + _GPU_ROWS) for start in range(0, len(audio), _GPU_ROWS))
        encoded, frames = zip(
            *(self._encode_batch(audio[rows], lengths[rows]) for rows in groups), strict=True
        )
        return self._search.memory(tf.concat(encoded, 0), tf.concat(frames, 0))

    def _length(self, labels: Decoded) -> int:
        return len(self._tokenizer.decode(labels.ids).strip())

    def _window(self, request: Request, task: str | None) -> Window:
        frames = max(1, len(request.audio) // self.frame_samples)
        return Window(frames, request.language, task, request.context)

    def _beam(
        self, search: Search, scorer: Scorer | None, ctc_rows: Sequence[np.ndarray], row: int, limit: int
    ) -> AttentionBeam:
        ctc = (
            CTCPrefixScorer(ctc_rows[row], self._ctc.head.blank) if self._ctc and search.ctc_weight else None
        )
        return AttentionBeam(search.width, self._end, limit, scorer, ctc, search.ctc_weight)

    def _timed(
        self, memory: Memory, request: Request, ids: Sequence[int], task: str | None, *, score: bool = False
    ) -> Decoded:
        return self._search.time(memory, self._window(request, task), ids, score=score)

    def _halves(self, request: Request, result: Result) -> list[Request]:
        """Half a minute of Malayalam takes twice the tokens that the decoder has positions for."""
        audio = request.audio
        if result.fault != "overflow" or len(audio) < _SHORTEST_HALVED_SECONDS * self.sample_rate:
            return []
        cut = middle_pause(audio, self.sample_rate) // self.frame_samples * self.frame_samples
        return [dataclasses.replace(request, audio=part) for part in (audio[:cut], audio[cut:])]

    def _rest(self, request: Request, result: Result) -> Request | None:
        """The audio that the model has left for another window."""
        if not result.left_off_at:
            return None
        rest = request.audio[result.left_off_at * self.frame_samples :]
        sounds = audible(request.audio, self.sample_rate, 0)
        if not sounds or sounds[-1].end - result.left_off_at * self.frame_seconds < _SHORTEST_REST_SECONDS:
            return None
        return dataclasses.replace(request, audio=rest)

    def _joined(self, parts: Sequence[Heard], cut: int) -> Heard:
        """Two stretches as one. The second begins at the sample `cut`."""
        left, right = parts
        best = [left.best[0].followed_by(labels, cut // self.frame_samples) for labels in right.best]
        later = (Note(note.start + cut, note.end + cut, note.text) for note in right.notes)
        temperature = max(left.temperature, right.temperature)
        return left._replace(best=best, notes=(*left.notes, *later), temperature=temperature)
