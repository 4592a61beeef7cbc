"""Which column or key holds what, and how a row of them becomes an utterance."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrkit.corpora._paths import Locator
from asrkit.corpora._utterance import AudioFile, Entry, RowError, Utterance, name_after
from asrkit.errors import AudioError, CorpusError

# For each role, names in order of preference. Two names of the same rank are ambiguous.
_NAMES = {
    "audio": (
        "audiofilepath wavfilename",
        "path filepath audiopath wavpath audiofile audiofilename wavfile wavfilepath",
        "filename audio wav file clip recording",
    ),
    "text": (
        "text transcript transcription sentence",
        "normalizedtext rawtranscription words wrd caption label utterance",
    ),
    "id": ("uttid", "utteranceid", "id"),
    "speaker": ("speaker", "speakerid", "spkid", "spk", "clientid"),
    "offset": ("offset", "start starttime begin begintime"),
    "duration": ("duration",),
    "end": ("end endtime stop",),
}
_RANKS = {role: [names.split() for names in ranks] for role, ranks in _NAMES.items()}
_TIMES = ("offset", "duration", "end")
_ROUNDING_SECONDS = 0.1

# Formats whose own audio and text columns win over any others: (audio, text, *what else marks them).
_FORMATS = {
    "nemo": ("audiofilepath", "text"),
    "deepspeech": ("wavfilename", "transcript"),
    "common_voice": ("path", "sentence", "clientid"),
    "tensorflowasr": ("path", "transcript", "duration"),
}


def check_roles(columns: Mapping[str, str]) -> None:
    for role in columns:
        if role not in _NAMES:
            raise CorpusError(f"columns: unknown role {role!r}. The roles are {', '.join(_NAMES)}.")


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"[\W_]", "", re.sub(r"[ _(\[]{1,2}(?:s|secs?|seconds)[)\]]?$", "", name))


def format_of(header: Sequence[str]) -> str | None:
    names = {_plain(name) for name in header}
    return next((name for name, marks in _FORMATS.items() if names.issuperset(marks)), None)


def assign_roles(header: Sequence[str], columns: Mapping[str, str], place: str) -> dict[str, int]:
    """The position of each role that `header` has. `columns` names some; an empty name turns one off."""
    names = [_plain(name) for name in header]
    own = dict(zip(("audio", "text"), _FORMATS.get(format_of(header) or "", ()), strict=False))
    roles: dict[str, int] = {}
    for role in sorted(_RANKS, key=lambda role: role not in columns):
        if role in columns:
            wanted = columns[role]
            exact = [index for index, name in enumerate(header) if name == wanted]
            close = [index for index, name in enumerate(names) if name and name == _plain(wanted)]
            found = (exact or close) if wanted else []
        else:
            free = [(index, name) for index, name in enumerate(names) if index not in roles.values()]
            ranks = [[own[role]], *_RANKS[role]] if role in own else _RANKS[role]
            found = next(
                filter(None, ([index for index, name in free if name in rank] for rank in ranks)), []
            )
        if len(found) > 1:
            first, second = (header[index].strip() for index in found[:2])
            raise CorpusError(
                f"{place}: both {first!r} and {second!r} could hold the {role}. "
                f"Rename one, or choose with the `columns` setting, as in {{{role}: {first}}}."
            )
        if found:
            roles[role] = found[0]
    return roles


def missing_roles(roles: Mapping[str, int], columns: Mapping[str, str]) -> list[str]:
    wanted = ["audio", "text", *(role for role, name in columns.items() if name)]
    return [role for role in dict.fromkeys(wanted) if role not in roles]


def no_columns(place: str, header: Sequence[str], columns: Mapping[str, str]) -> CorpusError:
    missing = missing_roles(assign_roles(header, columns, place), columns)
    wanted = " or ".join(
        f"the {role} ({columns[role]!r})" if role in columns else f"the {role}" for role in missing
    )
    found = ", ".join(repr(name.strip()[:40]) for name in header[:20])
    return CorpusError(
        f"{place}: found no column for {wanted} among {found}. Call them `path` and `text`, "
        "or name them with the `columns` setting, as in {audio: file, text: words}."
    )


def manifest_locator(manifest: Path) -> Locator:
    return Locator([manifest.parent, manifest.parent / "clips", manifest.resolve().parent, Path.cwd()])


def make_entry(row: Mapping[str, Any], place: str, locator: Locator, *, decimal_comma: bool = False) -> Entry:
    """Build an utterance from values by role: strings, or None where a value is absent."""
    cells = {role: value.strip() for role, value in row.items() if isinstance(value, str)}
    name = cells.get("id") or name_after(cells.get("audio", "")) or place
    try:
        if not cells.get("audio"):
            raise RowError("has no audio path")
        if "text" not in cells:
            raise RowError("has no transcript" if row.get("text") is None else "its transcript is not text")
        times = {role: row[role] for role in _TIMES if row.get(role) is not None and cells.get(role) != ""}
        audio = AudioFile(locator.find(cells["audio"]))
        # Without a start, a duration only describes the file, which knows better.
        if "offset" in times:
            audio = AudioFile(audio.path, *_span(times, decimal_comma))
        elif "offset" in row and times:
            _require_whole(audio, _span(times, decimal_comma)[1])
    except RowError as error:
        return error.problem(name, place)
    return Utterance(name, cells["text"], audio, cells.get("speaker", ""), place)


def _span(written: Mapping[str, object], decimal_comma: bool) -> tuple[float, float | None]:
    """The offset and the duration."""
    times = {role: seconds(value, role, decimal_comma=decimal_comma) for role, value in written.items()}
    offset = times.get("offset", 0.0)
    if "end" not in times:
        return offset, times.get("duration") or None
    if times["end"] <= offset:
        raise RowError(f"ends at {times['end']:g} s, which is not after its start at {offset:g} s")
    return offset, times["end"] - offset


def _require_whole(audio: AudioFile, duration: float | None) -> None:
    """A start left empty may mean the whole file, or be a segment's that was lost. The length tells."""
    try:
        whole = audio.probe().seconds
    except AudioError:  # Whoever loads it reports that.
        return
    if duration is not None and duration < whole - _ROUNDING_SECONDS:
        raise RowError(
            f"its start is empty, but it lasts {duration:g} s of a recording of {whole:g} s. "
            "Give its start, or empty its other times to use the whole recording"
        )


def seconds(value: object, what: str, *, decimal_comma: bool = False) -> float:
    """Read a time. `decimal_comma` says that the file's separators show a comma to be the decimal mark."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise RowError(
            f"the comma in its {what}, {text}, could mark decimals or thousands. Write it with a point"
        )
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise RowError(f"its {what}, {text[:40]!r}, is not a number of seconds from 0 up")
    return number
