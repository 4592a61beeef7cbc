"""From pieces of audio to their words: each in its language, and with no speech passed over."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from asrkit._console import log, note_progress
from asrkit.decoding import Decoded
from asrkit.inference._backend import AUTO, Backend, BatchSize, BatchTooLargeError, Heard, Note, Request
from asrkit.inference._doubt import has_pitch, is_invented, is_sure
from asrkit.inference._joining import Assembly, Reading
from asrkit.inference._missed import filled, is_written, missed, suspect_below
from asrkit.inference._pauses import audible
from asrkit.inference._pieces import Piece
from asrkit.inference._recording import Recording
from asrkit.inference._search import Search
from asrkit.inference._segments import Segment, Word, join_words
from asrkit.inference._times import in_speech, with_turns, within
from asrkit.inference._transcript import Transcript
from asrkit.inference._words import to_segment_words, to_words
from asrkit.text import Scorer

Advance = Callable[[float], None]

_NOTHING = Heard([Decoded()])
_WARNED_SECONDS = 0.5
_INVENTED = "no voice is made out, so the model's guess at words is left out"


@dataclasses.dataclass(eq=False)
class Job:
    """A piece, what has been heard in it, and the parts of it that were heard `again` alone."""

    recording: Recording
    piece: Piece
    heard: Heard = _NOTHING
    language: str | None = None
    context: tuple[int, ...] = ()
    again: list["Job"] = dataclasses.field(default_factory=list)


class PieceReader:
    """Runs one search over the pieces of many recordings.

    Args:
        prompt: The tokens that each piece goes on from.
        advance: Is told of the seconds of audio that are done.
    """

    def __init__(
        self,
        backend: Backend,
        piece_bytes: Sequence[bytes],
        search: Search,
        scorer: Scorer | None,
        prompt: tuple[int, ...],
        size: BatchSize,
        advance: Advance,
    ) -> None:
        self._backend, self._piece_bytes, self._search, self._scorer = backend, piece_bytes, search, scorer
        self._rate, self._prompt, self._advance = backend.sample_rate, prompt, advance
        self._batch_samples = round(size.seconds * self._rate)
        self._rows = max(1, size.rows // search.width) if backend.max_samples else size.rows
        self._in_segments = search.timestamps == "segment" and backend.writes_timestamps

    def assembly(self) -> Assembly:
        nbest = None if self._search.is_greedy else self._search.nbest
        return Assembly(
            self._rate, nbest, by_text=self._backend.times_by_attention, in_segments=self._in_segments
        )

    def read(self, groups: Sequence[Sequence[Job]]) -> None:
        """Fill in the jobs. Each group holds pieces that follow each other in one recording."""
        jobs = [job for group in groups for job in group]
        self._count([job for job in jobs if not len(job.piece.audio)])
        jobs = [job for job in jobs if len(job.piece.audio)]
        for ready in self._rounds(jobs):
            for job in ready:
                room = self._backend.context_limit - len(self._prompt)
                job.context = self._prompt + (job.recording.previous[-room:] if room > 0 else ())
                job.language = job.recording.language
            for batch in self._batches(ready):
                self._hear(batch)
                self._count(batch)
            for job in ready if self._search.previous_text else ():
                # Text that went wrong would lead the next piece astray too.
                kept = (job.recording.previous + job.heard.best[0].ids)[-self._backend.context_limit :]
                job.recording.previous = () if job.heard.notes else kept

        for batch in self._batches([job for group in groups for job in self._outvoted(group)]):
            self._hear(batch)
        for job in (job for job in jobs if job.piece.speech):
            words, grid = self._words(job.piece, job.heard.best[0]), self._backend.frame_samples
            if self._backend.times_by_attention and len(join_words(words)) >= suspect_below(job.piece):
                continue
            parts = missed(job.piece, words, self._rate, grid, self._in_segments)
            if not words and job.heard.notes:  # Its words were rejected, and must not come back bit by bit.
                parts = (part for part in parts if has_pitch(part, self._rate))
            language = job.heard.language or job.language
            job.again = [Job(job.recording, part, language=language, context=self._prompt) for part in parts]
        for batch in self._batches([part for job in jobs for part in job.again]):
            self._hear(batch)

    def add(self, assembly: Assembly, job: Job) -> list[Segment]:
        """Put a job that has been read into its transcript. Gives the segments that this settles."""
        piece, heard = job.piece, job.heard
        for note in heard.notes:
            start, end = ((piece.offset + sample) / self._rate for sample in (note.start, note.end))
            job.recording.warn(f"From {start:.1f} to {end:.1f} s, {note.text}.")
        no_speech = heard.no_speech
        if no_speech is None and piece.speech:
            no_speech = 1 - max(each.probability for each in piece.speech)
        readings = []
        for rank, labels in enumerate(heard.best):
            words = self._words(piece, labels)
            words = self._fitted(piece, words if rank else self._completed(job, words))
            readings.append(Reading(words, labels.score, heard.language, no_speech, heard.temperature))
        return assembly.add(piece, readings)

    def finished(self, assembly: Assembly, recording: Recording) -> Transcript:
        transcript = assembly.transcript()
        told = None if recording.language == AUTO else recording.language
        return recording.finished(transcript, self._search.timestamps, told or transcript.language)

    def _rounds(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """A piece that goes on from the text before it waits for that."""
        if not self._search.previous_text:
            return [list(jobs)]
        rounds: dict[int, list[Job]] = {}
        counts: dict[Recording, int] = {}
        for job in jobs:
            counts[job.recording] = counts.get(job.recording, 0) + 1
            rounds.setdefault(counts[job.recording], []).append(job)
        return list(rounds.values())

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        waiting = sorted(jobs, key=lambda job: -len(job.piece.audio))
        while waiting:
            fitting = self._batch_samples // len(waiting[0].piece.audio)
            count = self._rows if self._backend.max_samples else max(1, min(self._rows, fitting))
            yield waiting[:count]
            waiting = waiting[count:]

    def _hear(self, batch: Sequence[Job]) -> None:
        # Only the times of words show what speech has none.
        requests = [
            Request(job.piece.audio, job.language, job.context, suspect_below(job.piece)) for job in batch
        ]
        for job, heard in zip(batch, self._read_batch(requests), strict=True):
            if is_invented(job.piece, heard, self._piece_bytes, self._rate):
                heard = Heard([Decoded()], heard.language, (Note(0, len(job.piece.audio), _INVENTED),))
            job.heard = heard
        note_progress()

    def _read_batch(self, requests: Sequence[Request]) -> list[Heard]:
        """If it does not fit in memory, its halves are read, and later batches are no larger."""
        try:
            return self._backend.read(requests, self._search, self._scorer)
        except BatchTooLargeError:
            if len(requests) == 1:
                raise
        half = len(requests) // 2
        log.warning("Out of memory with %d pieces in a batch, so batches are halved.", len(requests))
        self._batch_samples = min(self._batch_samples, half * len(requests[0].audio))
        self._rows = min(self._rows, half) if self._backend.max_samples else self._rows
        return self._read_batch(requests[:half]) + self._read_batch(requests[half:])

    def _count(self, jobs: Sequence[Job]) -> None:
        self._advance(sum(job.piece.end - job.piece.start for job in jobs) / self._rate)

    def _outvoted(self, group: Sequence[Job]) -> list[Job]:
        """The jobs that must be heard again, in the language that the recording's vote has given them."""
        jobs = [job for job in group if job.heard.languages]
        ballots = [(job.heard, job.piece.speech_seconds(self._rate)) for job in jobs]
        for job, language in zip(jobs, group[0].recording.vote.settle(ballots), strict=True):
            job.language = language
        return [job for job in jobs if job.language != job.heard.language]

    def _words(self, piece: Piece, labels: Decoded) -> list[Word]:
        frame_seconds, (start, end) = self._backend.frame_seconds, self._span(piece)
        if self._in_segments and labels.ids:
            return to_segment_words(labels, self._piece_bytes, frame_seconds, start)
        return to_words(labels, self._piece_bytes, frame_seconds, start, end)

    def _completed(self, job: Job, words: list[Word]) -> list[Word]:
        """With what was heard again. Speech that is left with no words is warned of."""
        empty, first_words = [], words
        for part in job.again:
            found, speech = self._words(part.piece, part.heard.best[0]), part.piece.speech or ()
            if not found or not is_sure(part.heard) or part.heard.notes:
                empty.append(speech)
            elif not (self._backend.times_by_attention and is_written(found, first_words)):
                words = filled(words, found, speech[0].start, speech[-1].end)
        if not words and not job.heard.notes:
            empty = [job.piece.speech or ()]
        for speech in empty:
            if sum(each.seconds for each in speech) >= _WARNED_SECONDS:
                job.recording.warn(
                    f"From {speech[0].start:.1f} to {speech[-1].end:.1f} s, the voice detector hears speech, "
                    "but the model finds no words for it."
                )
        return words

    def _fitted(self, piece: Piece, words: list[Word]) -> list[Word]:
        speech = piece.speech or ()
        if self._in_segments:
            earliest = speech[0].start if speech else 0.0
            return with_turns([within(word, earliest, math.inf) for word in words], speech[:1])
        # Attention gives every frame to some word, so its times need the pauses even with no detector.
        by_level = piece.speech is None and self._backend.times_by_attention
        sounds = audible(piece.audio, self._rate, piece.offset) if by_level else speech
        return with_turns(in_speech(words, sounds, *self._span(piece)), speech)

    def _span(self, piece: Piece) -> tuple[float, float]:
        return piece.offset / self._rate, (piece.offset + len(piece.audio)) / self._rate
