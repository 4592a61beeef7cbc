"""Recordings in, a corpus out."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrkit._console import log, progress
from asrkit._ledger import digest, file_digest
from asrkit.audio import probe_audio
from asrkit.corpora import Problem, WholeRecording, find_recordings
from asrkit.errors import AudioError, CorpusError, RunError
from asrkit.labelling._folder import MANIFEST, SKIPPED, LabelFolder, Row, Side, open_folder
from asrkit.labelling._hearing import Teacher
from asrkit.labelling._journal import Journal
from asrkit.labelling._rows import Settings, default_threshold, finished, rows_of
from asrkit.labelling._tracks import TRACKS, extract_track, track_file
from asrkit.shards import fold

if TYPE_CHECKING:
    from asrkit.inference import Recognizer


@dataclass(frozen=True)
class Labelling:
    """The corpus after `label`, with what earlier runs put into it.

    Attributes:
        manifest, skipped: The corpus, and the list of what was left out of it.
        pieces, seconds: In the corpus.
        min_confidence: The threshold of this run.
        skipped_seconds: The speech that was left out, for each reason.
        unspoken_passages: Those of the transcripts that were not heard.
        problems: The recordings that could not be read, or whose transcripts could not.
    """

    manifest: Path
    skipped: Path
    pieces: int
    seconds: float
    min_confidence: float
    skipped_seconds: dict[str, float]
    unspoken_passages: int
    problems: list[Problem]


@dataclass(frozen=True)
class _Job:
    """A recording, the file that its rows name, and digests of all that they depend on."""

    recording: WholeRecording
    audio: Path
    side: Side
    inputs: dict[str, str]


def label(
    recognizer: "Recognizer",
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    max_seconds: float = 15.0,
    min_confidence: float | None = None,
    min_agreement: float = 0.5,
    channel: int | None = None,
    track: int | None = None,
    transcripts: bool = True,
    encoding: str | None = None,
    teacher: str | None = None,
    overwrite: bool = False,
    **search: Any,
) -> Labelling:
    """Cut recordings at their pauses, give each piece its text, and add them to `out/manifest.jsonl`.

    Those that it has from the same audio, transcript, weights and options are not heard again.

    Args:
        sources: Recordings of any length, and folders of them.
        min_confidence: Leave out a piece with the teacher's own words if their mean confidence is lower.
            By default, two thirds of the median piece's.
        min_agreement: Leave out a piece with a transcript's words if the teacher heard less of its letters.
        channel: The one to hear and to name in the rows, from 0. By default, their average.
        track: The audio track to hear, from 0. It is copied to `out`. By default, the one a player plays.
        transcripts: Take the words from a `.txt`, `.srt` or `.vtt` file beside a recording, if there is one.
        encoding: Of those files, if their bytes do not show it.
        teacher: What `label.json` calls the recogniser.
        overwrite: Label anew, rather than refuse, the recordings that the corpus has from other inputs.
        search: The options of `asrkit.inference.Search`.
    """
    settings = Settings(max_seconds, min_confidence, min_agreement, channel, track, encoding)
    recordings = find_recordings(
        [sources] if isinstance(sources, str | os.PathLike) else sources, transcripts
    )
    with open_folder(out, overwrite) as folder:
        jobs, problems = _jobs(recordings, folder, settings, recognizer.provenance(**search))
        waiting, journal = [job for job in jobs if not _is_in_corpus(job, folder)], Journal(folder.path)
        unheard = [job for job in waiting if journal.get(job.side, job.inputs) is None]
        if done := len(jobs) - len(unheard):
            log.info("Continuing: %s of %s recordings are done.", f"{done:,}", f"{len(jobs):,}")
        listener = Teacher(recognizer, search, settings.row_channel, max_seconds)
        for job, result in _label_each(listener, unheard, settings):
            if isinstance(result, list):
                journal.add(job.side, job.inputs, result)
            else:
                problems.append(_problem(job.recording, str(result)))
        new = {job.side: rows for job in waiting if (rows := journal.get(job.side, job.inputs)) is not None}
        if problems and not new and len(waiting) == len(jobs):
            raise CorpusError(f"None of the recordings can be labelled. The first: {problems[0].reason}")
        if min_confidence is None:
            rows_by_job = (new.get(job.side, folder.rows(job.side)) for job in jobs)
            min_confidence = default_threshold(itertools.chain.from_iterable(rows_by_job))
        if labelled := [job for job in waiting if job.side in new]:
            for job, name in zip(labelled, _names(labelled, folder), strict=True):
                rows = [finished(row, name, min_confidence) for row in new[job.side]]
                _put(job, rows, folder, teacher or "")
            folder.write({"teacher": teacher or ""} | asdict(settings) | {"min_confidence": min_confidence})
        journal.forget(new)
    return _summary(Path(out).expanduser(), folder, min_confidence, problems)


def check_labelling(
    sources: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str], overwrite: bool
) -> None:
    """Raise what `label` would of its paths, which takes no model."""
    find_recordings(sources, transcripts=False)
    LabelFolder(out, overwrite).check()


def _jobs(
    recordings: Sequence[WholeRecording], folder: LabelFolder, settings: Settings, provenance: dict[str, Any]
) -> tuple[list[_Job], list[Problem]]:
    common = {"model": provenance["model"], "options": [provenance["options"], asdict(settings)]}
    jobs: dict[Side, _Job] = {}
    problems = []
    with progress("Reading", len(recordings)) as advance:
        for recording in recordings:
            advance(1)
            audio = recording.audio
            if audio.parent.resolve() == folder.path / TRACKS and audio.match("*.track[0-9]*.flac"):
                continue  # `out` lies among the sources.
            try:  # A fault should not wait for hours of decoding.
                own = {
                    "transcript": recording.read_transcript(settings.encoding),
                    "audio": file_digest(audio),
                }
            except CorpusError as error:
                problems.append(_problem(recording, str(error)))
                continue
            except OSError as error:
                problems.append(_problem(recording, f"{audio}: cannot be read: {error.strerror}."))
                continue
            if settings.track is not None:
                audio = track_file(folder.path, audio, settings.track, settings.channel)
            side = Side(os.path.realpath(audio), settings.row_channel)
            inputs = {name: digest(value) for name, value in (own | common).items()}
            jobs.setdefault(side, _Job(recording, audio, side, inputs))
    return list(jobs.values()), problems


def _problem(recording: WholeRecording, reason: str) -> Problem:
    log.warning("%s", reason)
    return Problem(recording.name, reason, str(recording.audio))


def _is_in_corpus(job: _Job, folder: LabelFolder) -> bool:
    """Raise if it is there from other inputs."""
    if job.side not in folder.recordings:
        return False
    old = folder.recordings[job.side]["inputs"]
    differing = [name for name, value in job.inputs.items() if old.get(name) != value]
    if differing and folder.rows(job.side) and not folder.overwrite:
        raise _refusal(job, folder, f"that were not made from the same {' and '.join(differing)}")
    return not differing and job.audio.exists()


def _put(job: _Job, rows: list[Row], folder: LabelFolder, teacher: str) -> None:
    old = folder.rows(job.side)
    is_unknown = job.side not in folder.recordings  # What its rows were made from.
    if is_unknown and not folder.overwrite and set(map(json.dumps, old)) - set(map(json.dumps, rows)):
        raise _refusal(job, folder, "that differ from the new ones")
    folder.put(job.side, rows, {"teacher": teacher, "inputs": job.inputs})


def _refusal(job: _Job, folder: LabelFolder, cause: str) -> RunError:
    return RunError(
        f"{folder.name} holds rows of {job.recording.audio} {cause}, so it is left alone. "
        "Name another folder, or give --overwrite to label such recordings anew. The others' rows stay."
    )


def _names(jobs: Sequence[_Job], folder: LabelFolder) -> Iterator[str]:
    """What each one's ids begin with: what they did before, or its name, numbered if another has that."""
    known = {
        side: str(row["id"]).rpartition("-")[0]
        for side in folder.kept | folder.skipped
        for row in folder.rows(side)
        if "id" in row
    }
    taken = set(map(fold, known.values()))
    for job in jobs:
        numbered = (f"{job.recording.name}-{number}" for number in itertools.count(2))
        candidates = itertools.chain([job.recording.name], numbered)
        name = known.get(job.side) or next(each for each in candidates if fold(each) not in taken)
        taken.add(fold(name))
        yield name


def _label_each(
    teacher: Teacher, jobs: Sequence[_Job], settings: Settings
) -> Iterator[tuple[_Job, list[Row] | AudioError]]:
    readable, seconds = [], 0.0
    for job in jobs:
        try:
            if settings.track is not None:
                extract_track(job.recording.audio, settings.track, settings.channel, job.audio)
            seconds += probe_audio(job.audio).seconds
            readable.append(job)
        except AudioError as error:
            yield job, error
    with progress("Labelling", seconds) as advance:
        for job, hearing in zip(
            readable, teacher.hear([each.audio for each in readable], advance), strict=True
        ):
            if isinstance(hearing, AudioError):
                yield job, hearing
            else:
                yield job, rows_of(replace(job.recording, audio=job.audio), hearing, settings)


def _summary(out: Path, folder: LabelFolder, min_confidence: float, problems: list[Problem]) -> Labelling:
    kept, skipped = (list(itertools.chain(*sides.values())) for sides in (folder.kept, folder.skipped))
    seconds: dict[str, float] = {}
    for row in skipped:
        if "duration" in row and "reason" in row:
            seconds[row["reason"]] = seconds.get(row["reason"], 0.0) + row["duration"]
    return Labelling(
        manifest=out / MANIFEST,
        skipped=out / SKIPPED,
        pieces=len(kept),
        seconds=sum(row.get("duration", 0.0) for row in kept),
        min_confidence=min_confidence,
        skipped_seconds=seconds,
        unspoken_passages=sum("passage" in row for row in skipped),
        problems=problems,
    )
