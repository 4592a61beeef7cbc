"""From what a teacher has heard in a recording to the rows of a manifest."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from asrkit._console import log
from asrkit.corpora import MAX_CHARACTERS_PER_SECOND, WholeRecording
from asrkit.errors import ConfigError
from asrkit.labelling._cutting import Cut, Piece, cut_heard, cut_written
from asrkit.labelling._folder import Row
from asrkit.labelling._hearing import Hearing
from asrkit.labelling._words import split_words
from asrkit.text import MARKER

_MIN_SECONDS, _DOUBTFUL = 0.25, "low confidence"
_SHARE_OF_MEDIAN = 2 / 3  # Teachers' confidences differ in scale, so no one threshold suits them all.


@dataclass(frozen=True)
class Settings:
    max_seconds: float
    min_confidence: float | None
    min_agreement: float
    channel: int | None
    track: int | None
    encoding: str | None

    @property
    def row_channel(self) -> int | None:
        """A track's own file holds only the chosen channel."""
        return self.channel if self.track is None else None

    def __post_init__(self) -> None:
        if not 1 <= self.max_seconds < math.inf:
            raise ConfigError(f"max_seconds is {self.max_seconds}. Give a number from 1 up.")
        for name in "min_confidence", "min_agreement":
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise ConfigError(f"{name} is {value}. Give a number from 0 to 1.")


def rows_of(recording: WholeRecording, hearing: Hearing, settings: Settings) -> list[Row]:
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
            **file,
            "offset": round(piece.start, 3),
            "duration": round(piece.end - piece.start, 3),
            "channel": settings.row_channel,
            "text": piece.text,
            "language": piece.language,
            "confidence": round(piece.confidence, 3),
            "agreement": None if piece.agreement is None else round(piece.agreement, 3),
            "reason": _reason_to_skip(piece, settings, has_transcript=text is not None),
        }
        rows.append({name: value for name, value in row.items() if value is not None})
    if not pieces:
        log.warning("%s: the teacher hears no words in it.", recording.audio)
    elif text is not None and all("reason" in row for row in rows):
        log.warning("%s: matches nothing that the teacher hears in its recording.", recording.transcripts[0])
    side = file if settings.row_channel is None else {**file, "channel": settings.row_channel}
    return rows + [{**side, "passage": passage, "reason": "not heard"} for passage in unspoken]


def _reason_to_skip(piece: Piece, settings: Settings, *, has_transcript: bool) -> str | None:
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
    return row.get("reason", _DOUBTFUL) == _DOUBTFUL and "confidence" in row and "agreement" not in row


def default_threshold(rows: Iterable[Row]) -> float:
    confidences = [row["confidence"] for row in rows if _is_teachers(row)]
    return round(_SHARE_OF_MEDIAN * statistics.median(confidences or [0]), 3)


def finished(row: Row, name: str, min_confidence: float) -> Row:
    """A piece with its id, and with a reason if its confidence is too low."""
    if "passage" in row:
        return row
    row = {"id": f"{name}-{round(1000 * row['offset']):08}", **row}
    return row | {"reason": _DOUBTFUL} if _is_teachers(row) and row["confidence"] < min_confidence else row
