"""From rows with named columns to utterances, the same for tables, JSON, workbooks and shards."""

import abc
import dataclasses
import functools
import itertools
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asrkit.corpora._columns import TIMES, assign_roles, dialect_of, how_to_name, unit_of
from asrkit.corpora._fields import Fields, Row
from asrkit.corpora._marks import check_marks
from asrkit.corpora._paths import Locator, is_audio_name, manifest_locator
from asrkit.corpora._reader import Reader, ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import EmbeddedAudio, Recording, probe_if_readable
from asrkit.corpora._times import ROUNDING_SECONDS, is_already_cut, seconds
from asrkit.corpora._utterance import Entry, Problem, RowError, Utterance, name_after
from asrkit.errors import AudioError, CorpusError

# #N/A, #NAME?, #DIV/0! and their kin, in any of a spreadsheet's languages.
_ERROR_VALUE = re.compile(r"#(?:N/[ABD]|NV|Н/Д|[¡¿]?[A-ZÀ-ÞА-Я]{3,}(?:/0)?[!?])|Err:\d{3}")
_CLASS, _ROWS_SAMPLED = re.compile(r"-?\d*"), 100
_CHANNELS = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1, "average": None}


@dataclass(frozen=True)
class _Sharing:
    """What only all the rows together tell."""

    divided: frozenset[int] = frozenset()  # The recordings whose rows differ in their times.
    channels: frozenset[str] = frozenset()


class RowReader(Reader):
    """A format whose entries are rows."""

    decimal_comma = False
    rows_may_share_audio = True
    names_its_classes = False

    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        self.roles_of = functools.lru_cache(maxsize=64)(self._assign_roles)
        # Whoever turns a time off has looked at the columns.
        self._times_are_settled = any(options.columns.get(role) == "" for role in TIMES)

    @abc.abstractmethod
    def rows(self) -> Iterator[Row | Problem]:
        """The rows, and a problem for each line that is none."""

    def locator(self) -> Locator:
        return manifest_locator(self.path, self.options.downloads)

    def entries(self) -> Iterator[Entry]:
        self._refuse_class_numbers()
        sharing, locator = self._sharing, self.locator()
        for row in self.rows():
            yield row if isinstance(row, Problem) else self._entry(self._fields(row), locator, sharing)

    def above_header(self, cells: Sequence[str], header: tuple[str, ...], place: str) -> Iterator[Problem]:
        """A problem if a line before the header is no title but a row, as sorting a whole sheet leaves it."""
        audio_at = self.roles_of(header)["audio"]
        if len(cells) > max(audio_at, 1) and is_audio_name(audio := cells[audio_at].strip()):
            yield RowError("lies above the header. Move the header to the top").problem(
                name_after(audio), place
            )

    def _refuse_class_numbers(self) -> None:
        if self.names_its_classes or "text" in self.options.columns or not self.options.transcripts:
            return
        rows = (self._fields(row) for row in self.rows() if isinstance(row, Row))
        are_numbers = [
            "text" in fields.roles
            and fields.column("text") == "label"
            and _CLASS.fullmatch(fields.text("text"))
            for fields in itertools.islice(rows, _ROWS_SAMPLED)
        ]
        if are_numbers and all(are_numbers):
            raise CorpusError(
                f"{self.path}: 'label' holds numbers of classes, and nothing names them. Add a `text` column "
                f"or, if these numbers are what is said, use {how_to_name('text', 'label')}."
            )

    def _assign_roles(self, names: tuple[str, ...], given: tuple[str, ...] = ()) -> dict[str, int]:
        return assign_roles(names, {**dict.fromkeys(given, ""), **self.options.columns}, str(self.path))

    def _fields(self, row: Row) -> Fields:
        roles = self.roles_of(row.names, tuple(row.given))
        values = {role: row.cells[index] for role, index in roles.items() if index < len(row.cells)}
        return Fields(row, roles, {**row.given, **values})

    def _entry(self, fields: Fields, locator: Locator, sharing: _Sharing) -> Entry:
        place = fields.row.place
        name = fields.text("id") or name_after(fields.text("audio")) or place
        try:
            cells = dict(zip(fields.row.names, fields.row.cells, strict=False))
            check_marks(cells, fields.column("text") if "text" in fields.roles else "text")
            if not fields.row.recording and not fields.text("audio"):
                raise RowError("has no audio path")
            text = fields.values.get("text")
            if "text" in fields.roles and fields.column("text") == "answer" and text in ("na", "predict"):
                text = None  # Canary's manifests for inference say so.
            if text is None and self.options.transcripts:
                raise RowError("has no transcript")
            if not isinstance(text, str | None):
                raise RowError("its transcript is not text")
            for role in "audio", "text":
                if _ERROR_VALUE.fullmatch(value := fields.text(role)):
                    raise RowError(
                        f"its {role} is the spreadsheet error {value}. Type the cell again, as text"
                    )
            audio = fields.row.recording or locator.find(fields.text("audio"))
            audio = _pick_channel(fields, self._cut(fields, audio, sharing), sharing)
        except RowError as error:
            return error.problem(name, place)
        speaker, language = fields.text("speaker"), fields.text("language")
        columns = fields.for_grouping() if self.options.extras else {}
        longest = self._longest_seconds(fields)
        return Utterance(name, text or "", audio, speaker, place, language, longest, **columns)

    def _longest_seconds(self, fields: Fields) -> float | None:
        """Given a duration and no offset, one of NeMo's loaders cuts the file, and the other does not."""
        if fields.has("offset") or not fields.has("duration") or self._times_are_settled:
            return None
        if "audio_filepath" not in fields.row.names or fields.column("duration") != "duration":
            return None
        if not (stated := re.fullmatch(r"\d+(\.\d+)?", fields.text("duration"))) or not float(stated[0]):
            return None  # Such as -1 or 0, for unknown.
        return float(stated[0]) + (0.5 if stated[1] else 1.0)  # It may be rounded.

    def _cut(self, fields: Fields, audio: Recording, sharing: _Sharing) -> Recording:
        is_shared = fields.recording_key in sharing.divided
        if not fields.has("offset"):
            # Without a start, a duration only describes the file, unless something says that a start is lost.
            start_is_lost = "offset" in fields.values or fields.has("end") or is_shared
            if start_is_lost and not self._times_are_settled:
                _require_whole(fields, audio, self._span(fields, audio)[1])
            return audio
        offset, duration = self._span(fields, audio)
        end_is_unknown = offset and fields.lacks_end_column and not self._times_are_settled
        if end_is_unknown and (numbers := fields.unexplained_numbers()):
            raise _unexplained(fields, f"has numbers in {_listed(numbers)}, which may say where it ends")
        if (
            offset
            and duration
            and fields.has("end")
            and not is_shared
            and not isinstance(audio, EmbeddedAudio)
        ):
            info = probe_if_readable(audio)
            if info and is_already_cut(info.seconds, offset, duration):
                return audio
        return dataclasses.replace(audio, offset=offset, duration=duration)

    def _span(self, fields: Fields, audio: Recording) -> tuple[float, float | None]:
        """The offset and the duration, in seconds."""

        def read(role: str, unit: str) -> float:
            per_second = _sample_rate(audio) if unit == "samples" else 1000 if unit == "milliseconds" else 1
            return seconds(fields.values[role], role, per_second=per_second, decimal_comma=self.decimal_comma)

        times = {role: read(role, unit_of(fields.column(role))) for role in TIMES if fields.has(role)}
        # SpeechBrain's start and stop count samples. The duration shows when a table only borrows its names.
        is_speechbrain = len(times) == len(TIMES) and dialect_of(fields.row.names) == "speechbrain"
        if is_speechbrain and times["end"] - times["offset"] > times["duration"] + ROUNDING_SECONDS:
            times |= {role: read(role, "samples") for role in ("offset", "end")}
        offset = times.get("offset", 0.0)
        if "end" not in times:
            return offset, times.get("duration") or None
        if times["end"] <= offset:
            raise RowError(f"ends at {times['end']:g} s, which is not after its start at {offset:g} s")
        return offset, times["end"] - offset

    @functools.cached_property
    def _sharing(self) -> _Sharing:
        """Raises CorpusError if rows would get the same audio although their numbers tell them apart."""
        if not self.rows_may_share_audio:
            return _Sharing()
        times, numbers = array("q"), array("q")  # Pairs of hashes: rows may run to millions.
        channels: set[str] = set()
        for fields in self._rows_that_name_audio():
            if written := [str(fields.values[role]) for role in TIMES if fields.has(role)]:
                times.extend([fields.recording_key, hash((fields.has("offset"), *written))])
            if not fields.is_bounded and not self._times_are_settled:
                numbers.extend([fields.recording_key, hash(str(_distinctions(fields)))])
            if len(channels) < 3:
                channels.add(fields.text("channel"))
        if ambiguous := _keys_with_several_values(numbers):
            self._refuse_shared(ambiguous)
        return _Sharing(_keys_with_several_values(times), frozenset(channels))

    def _rows_that_name_audio(self) -> Iterator[Fields]:
        named = (self._fields(row) for row in self.rows() if isinstance(row, Row) and not row.recording)
        return (fields for fields in named if fields.text("audio"))

    def _refuse_shared(self, ambiguous: frozenset[int]) -> None:
        earlier: dict[int, dict[str, str]] = {}
        for fields in self._rows_that_name_audio():
            if fields.recording_key in ambiguous and not fields.is_bounded:
                own = _distinctions(fields)
                other = earlier.setdefault(fields.recording_key, own)
                if differing := [name for name in own | other if own.get(name) != other.get(name)]:
                    cause = f"shares its recording with an earlier row, and differs in {_listed(differing)}"
                    raise _unexplained(fields, cause)


def _distinctions(fields: Fields) -> dict[str, str]:
    """The numbers that may make a row a segment, though it will not be read as one with both its ends."""
    # In NeMo's manifests, an offset with no duration is defined to run to the end.
    is_open = fields.lacks_end_column and dialect_of(fields.row.names) != "nemo"
    start = {fields.column("offset"): fields.text("offset")} if is_open else {}
    return dict(sorted((start | fields.unexplained_numbers()).items()))


def _keys_with_several_values(pairs: array) -> frozenset[int]:
    keys, values = np.frombuffer(pairs, np.int64).reshape(-1, 2).T
    order = np.argsort(keys)
    keys, values = keys[order], values[order]
    return frozenset(keys[1:][(keys[1:] == keys[:-1]) & (values[1:] != values[:-1])].tolist())


def _listed(names: Mapping[str, str] | Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names)


def _unexplained(fields: Fields, cause: str) -> CorpusError:
    lacking = "end" if fields.has("offset") else "start" if fields.has("end") else "start or end"
    return CorpusError(
        f"{fields.row.place}: {cause}, but no column is known to hold its {lacking}. Name the times with "
        "`--column offset=NAME` for the start and `--column end=NAME` or `--column duration=NAME`. "
        f"If it has no such times, say so with {how_to_name('end', '')}."
    )


def _sample_rate(audio: Recording) -> int:
    try:
        return audio.probe().sample_rate
    except AudioError as error:
        raise RowError(str(error).removesuffix(".")) from error


def _require_whole(fields: Fields, audio: Recording, duration: float | None) -> None:
    """A row with no start may mean the whole file, or be a segment that lost it. The length tells."""
    if (
        duration is not None
        and (info := probe_if_readable(audio))
        and duration < info.seconds - ROUNDING_SECONDS
    ):
        cause = "its start is empty" if "offset" in fields.roles else "it has no start"
        raise RowError(
            f"{cause}, but it lasts {duration:g} s of a recording of {info.seconds:g} s. "
            "Give its start (`--column offset=NAME`), or empty its other times to use the whole recording"
        )


def _pick_channel(fields: Fields, audio: Recording, sharing: _Sharing) -> Recording:
    if not fields.has("channel"):
        return audio
    value = fields.values["channel"]
    written = str(value[0] if isinstance(value, list) and len(value) == 1 else value).strip()
    if written.lower() in _CHANNELS:
        channel = _CHANNELS[written.lower()]
    elif number := re.fullmatch(r"([0-9]{1,3})(?:[.,]0+)?", written):
        channel = int(number[1])
    elif (info := probe_if_readable(audio)) and info.channels > 1:
        raise RowError(
            f"its channel, {written[:40]!r}, is not a number from 0, A, B, left or right. "
            f"To mix the channels, use {how_to_name('channel', '')}"
        )
    else:
        return audio  # Such as the name of a broadcaster.
    if (
        channel
        and not isinstance(audio, EmbeddedAudio)
        and (info := probe_if_readable(audio))
        and channel >= info.channels
    ):
        fault = (
            f"it asks for channel {channel}, but channels count from 0 and {audio.path} has {info.channels}. "
            f"Renumber them, or use whole recordings with {how_to_name('channel', '')}"
        )
        if sharing.channels == {"1", "2"}:  # They count from 1, so the other rows would get the wrong voice.
            raise CorpusError(f"{fields.row.place}: {fault}.")
        raise RowError(fault)
    return dataclasses.replace(audio, channel=channel)
