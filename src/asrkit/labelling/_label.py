"""Recordings in, a corpus out."""

import hashlib
import math
import os
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrkit._console import log, progress
from asrkit.audio import probe_audio
from asrkit.corpora import MAX_CHARACTERS_PER_SECOND, Problem, WholeRecording, find_recordings
from asrkit.errors import AudioError, ConfigError, CorpusError
from asrkit.labelling._cutting import Cut, Piece, cut_heard, cut_written
from asrkit.labelling._folder import MANIFEST, SKIPPED, Row, open_folder
from asrkit.labelling._hearing import Hearing, Teacher
from asrkit.labelling._words import split_words
from asrkit.text import MARKER

if TYPE_CHECKING:
    from asrkit.inference import Recognizer

_MIN_SECONDS = 0.25
_SHARE_OF_MEDIAN = 2 / 3  # Teachers' confidences differ in scale, so no one threshold suits them all.


@dataclass(frozen=True)
class Labelling:
    """What `label` made.

    Attributes:
        manifest, skipped: The corpus, and the list of what was left out of it.
        pieces, seconds: In the corpus.
        min_confidence: The threshold that was used.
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
class _Settings:
    teacher: str
    max_seconds: float
    min_confidence: float | None
    min_agreement: float
    channel: int | None
    encoding: str | None

    def __post_init__(self) -> None:
        if not 1 <= self.max_seconds < math.inf:
            raise ConfigError(f"max_seconds is {self.max_seconds}. Give a number from 1 up.")
        for name in "min_confidence", "min_agreement":
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise ConfigError(f"{name} is {value}. Give a number from 0 to 1.")


def label(
    recognizer: "Recognizer",
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    max_seconds: float = 15.0,
    min_confidence: float | None = None,
    min_agreement: float = 0.5,
    channel: int | None = None,
    transcripts: bool = True,
    encoding: str | None = None,
    teacher: str | None = None,
    **search: Any,
) -> Labelling:
    """Cut recordings at their pauses, give each piece its text, and write `out/manifest.jsonl`.

    Args:
        sources: Recordings of any length, and folders of them.
        min_confidence: Leave out a piece with the teacher's own words if their mean confidence is lower.
            By default, two thirds of the median piece's.
        min_agreement: Leave out a piece with a transcript's words if the teacher heard less of its letters.
        channel: The one to hear and to name in the rows, from 0. By default, their average.
        transcripts: Take the words from a `.txt`, `.srt` or `.vtt` file beside a recording, if there is one.
        encoding: Of those files, if that is not UTF-8, UTF-16 or Windows-1252.
        teacher: A name for the recogniser and its options. A stopped run continues under the same name.
        search: The options of `asrkit.inference.Search`.
    """
    settings = _Settings(teacher or "", max_seconds, min_confidence, min_agreement, channel, encoding)
    recordings = find_recordings(
        [sources] if isinstance(sources, str | os.PathLike) else sources, transcripts
    )
    keys = {recording: _key(recording, settings) for recording in recordings}
    listener = Teacher(recognizer, search, channel, max_seconds)
    with open_folder(Path(out)) as folder:
        waiting = [each for each in recordings if teacher is None or keys[each] not in folder]
        if done := len(recordings) - len(waiting):
            log.info("Continuing: %s of %s recordings are done.", f"{done:,}", f"{len(recordings):,}")
        problems = []
        for recording, result in _label_each(listener, waiting, settings):
            if isinstance(result, list):
                folder.add(keys[recording], result)
            else:
                problems.append(Problem(recording.name, str(result), str(recording.audio)))
                del keys[recording]
        if not keys:
            raise CorpusError(f"None of the recordings can be labelled. The first: {problems[0].reason}")
        if min_confidence is None:
            confidences = [row["confidence"] for row in folder.rows(keys.values()) if _is_teachers(row)]
            min_confidence = round(_SHARE_OF_MEDIAN * statistics.median(confidences or [0]), 3)
        facts = asdict(settings) | {"min_confidence": min_confidence}
        folder.write(_filtered(folder.rows(keys.values()), min_confidence), facts)
        summary = _summary(folder.path, folder.rows(keys.values()), min_confidence, problems)
        if not problems:
            folder.forget()
    return summary


def check_labelling(sources: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> None:
    """Raise what `label` would of its paths, which takes no model."""
    find_recordings(sources, transcripts=False)
    with open_folder(Path(out)):
        pass


def _key(recording: WholeRecording, settings: _Settings) -> str:
    files = [path.stat() for path in (recording.audio, *recording.transcripts) if path.exists()]
    facts = recording, settings, [(status.st_size, status.st_mtime_ns) for status in files]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _label_each(
    teacher: Teacher, recordings: Sequence[WholeRecording], settings: _Settings
) -> Iterator[tuple[WholeRecording, list[Row] | AudioError | CorpusError]]:
    readable, seconds = [], 0.0
    for recording in recordings:  # A fault should not wait for hours of decoding.
        try:
            recording.read_transcript(settings.encoding)
            seconds += probe_audio(recording.audio).seconds
            readable.append(recording)
        except (AudioError, CorpusError) as error:
            log.warning("%s", error)
            yield recording, error
    with progress("Labelling", seconds) as advance:
        hearings = teacher.hear([each.audio for each in readable], advance)
        for recording, hearing in zip(readable, hearings, strict=True):
            if isinstance(hearing, AudioError):
                log.warning("%s", hearing)
                yield recording, hearing
            else:
                yield recording, _rows(recording, hearing, settings)


def _rows(recording: WholeRecording, hearing: Hearing, settings: _Settings) -> list[Row]:
    text = recording.read_transcript(settings.encoding)
    if text is None:
        pieces, unspoken = Cut(cut_heard(hearing.words, hearing.boundaries, settings.max_seconds), [])
    else:
        written = split_words(MARKER.sub(" ", text))
        pieces, unspoken = cut_written(written, hearing.words, hearing.boundaries, settings.max_seconds)
    file = {"audio_filepath": str(recording.audio)}
    rows: list[Row] = []
    for piece in pieces:
        row = {
            "id": f"{recording.name}-{round(1000 * piece.start):08}",
            **file,
            "offset": round(piece.start, 3),
            "duration": round(piece.end - piece.start, 3),
            "channel": settings.channel,
            "text": piece.text,
            "language": hearing.language,
            "confidence": round(piece.confidence, 3),
            "agreement": None if piece.agreement is None else round(piece.agreement, 3),
            "reason": _reason_to_skip(piece, settings, has_transcript=text is not None),
        }
        rows.append({name: value for name, value in row.items() if value is not None})
    if not pieces:
        log.warning("%s: the teacher hears no words in it.", recording.audio)
    elif text is not None and all("reason" in row for row in rows):
        log.warning("%s: matches nothing that the teacher hears in its recording.", recording.transcripts[0])
    return rows + [{**file, "passage": passage, "reason": "not heard"} for passage in unspoken]


def _reason_to_skip(piece: Piece, settings: _Settings, *, has_transcript: bool) -> str | None:
    seconds = piece.end - piece.start
    if has_transcript and piece.agreement is None:
        return "not in the transcript"
    if seconds < _MIN_SECONDS or len(piece.text) > MAX_CHARACTERS_PER_SECOND * seconds:
        return "too short for its text"
    if piece.agreement is not None and piece.agreement < settings.min_agreement:
        return "low agreement"
    return None


def _is_teachers(row: Row) -> bool:
    """Whether it is a piece that stands on the teacher's word alone."""
    return "reason" not in row and "agreement" not in row


def _filtered(rows: Iterable[Row], min_confidence: float) -> Iterator[Row]:
    for row in rows:
        is_doubtful = _is_teachers(row) and row["confidence"] < min_confidence
        yield row | {"reason": "low confidence"} if is_doubtful else row


def _summary(folder: Path, rows: Iterable[Row], min_confidence: float, problems: list[Problem]) -> Labelling:
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    for row in _filtered(rows, min_confidence):
        reason = row.get("reason", "kept")
        counts[reason] += 1
        if "duration" in row:
            seconds[reason] = seconds.get(reason, 0.0) + row["duration"]
    return Labelling(
        manifest=folder / MANIFEST,
        skipped=folder / SKIPPED,
        pieces=counts["kept"],
        seconds=seconds.get("kept", 0.0),
        min_confidence=min_confidence,
        skipped_seconds={reason: each for reason, each in seconds.items() if reason != "kept"},
        unspoken_passages=counts["not heard"],
        problems=problems,
    )
