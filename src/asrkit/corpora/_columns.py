"""Which column or key holds what."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from asrkit.corpora._paths import is_audio_name
from asrkit.corpora._reader import ReadOptions
from asrkit.errors import CorpusError

MAX_TITLE_LINES = 50
TIMES = ("offset", "duration", "end")

_UNITS = {
    "seconds": "s sec secs seconds",
    "milliseconds": "ms msec millis milliseconds",
    "samples": "sample samples",
}


def _in_any_unit(names: str) -> list[str]:
    """Ranks for a time: a rank for each unit, so that `start_ms` beside `start_sample` is not ambiguous."""
    spellings = [" ".join(f"{word} in{word}" for word in words.split()) for words in _UNITS.values()]
    return [" ".join(name + word for name in names.split() for word in unit.split()) for unit in spellings]


_STARTS = "start starttime begin begintime"
_OTHER_STARTS = "onset segmentstart segstart starttimestamp tmin"
_ENDS = "end endtime stop"
_OTHER_ENDS = "stoptime segmentend segend endtimestamp tmax"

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
        "txt",
    ),
    "id": ("uttid", "utteranceid", "id"),
    "speaker": ("speaker", "speakerid", "spkid", "spk", "clientid"),
    "language": ("language", "lang", "sourcelang", "locale"),
    "channel": ("channelselector", "channel", "channelindex", "channelid"),
    "offset": ("offset", _STARTS, _OTHER_STARTS, *_in_any_unit(f"offset {_STARTS} {_OTHER_STARTS}")),
    "duration": ("duration", "dur", *_in_any_unit("duration dur")),
    "end": (_ENDS, _OTHER_ENDS, *_in_any_unit(f"{_ENDS} {_OTHER_ENDS}")),
}
_RANKS = {role: [frozenset(names.split()) for names in ranks] for role, ranks in _NAMES.items()}


class _Dialect(NamedTuple):
    """A toolkit's manifest: the columns that win over any others, and those that only mark it."""

    own: dict[str, str]
    marks: tuple[str, ...] = ()


_DIALECTS = {
    "nemo": _Dialect({"audio": "audiofilepath", "text": "text"}),
    "deepspeech": _Dialect({"audio": "wavfilename", "text": "transcript"}),
    "common_voice": _Dialect({"audio": "path", "text": "sentence"}, ("clientid",)),
    "tensorflowasr": _Dialect({"audio": "path", "text": "transcript"}, ("duration",)),
    "wenet": _Dialect({"audio": "wav", "text": "txt", "id": "key"}),
    "speechbrain": _Dialect({}, ("id", "duration", "wav", "start", "stop")),
}


def check_roles(columns: Mapping[str, str]) -> None:
    for role in columns:
        if role not in _NAMES:
            raise CorpusError(f"columns: unknown role {role!r}. The roles are {', '.join(_NAMES)}.")


@functools.lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"[\W_]", "", re.sub(r"[ _(\[]{1,2}(?:s|secs?|seconds)[)\]]?$", "", name))


def dialect_of(header: Sequence[str]) -> str | None:
    names = {_plain(name) for name in header}
    return next((key for key, (own, marks) in _DIALECTS.items() if names >= {*own.values(), *marks}), None)


@functools.lru_cache(maxsize=1024)
def role_of(name: str) -> str | None:
    """The role that a column of this name has where no other competes for it."""
    return next((role for role, ranks in _RANKS.items() if any(_plain(name) in rank for rank in ranks)), None)


def unit_of(name: str) -> str:
    """The unit that a time column's name ends in; "seconds" if it has none."""
    plain = _plain(name)
    others = (unit for unit in ("milliseconds", "samples") if plain.endswith(tuple(_UNITS[unit].split())))
    return next(others, "seconds")


def assign_roles(header: Sequence[str], columns: Mapping[str, str], place: str) -> dict[str, int]:
    """The position of each role that `header` has. `columns` names some; an empty name turns one off."""
    names = [_plain(name) for name in header]
    own = _own_names(header)
    roles: dict[str, int] = {}
    for role in sorted(_RANKS, key=lambda role: role not in columns):
        if role in columns:
            wanted = columns[role]
            exact = [index for index, name in enumerate(header) if name == wanted]
            close = [index for index, name in enumerate(names) if name and name == _plain(wanted)]
            found = (exact or close) if wanted else []
        else:
            free = [(index, name) for index, name in enumerate(names) if index not in roles.values()]
            ranks = [frozenset([own[role]]), *_RANKS[role]] if role in own else _RANKS[role]
            by_rank = ([index for index, name in free if name in rank] for rank in ranks)
            found = next(filter(None, by_rank), [])
        if len(found) > 1:
            first, second = (header[index].strip() for index in found[:2])
            raise CorpusError(
                f"{place}: both {first!r} and {second!r} could hold the {role}. "
                f"Rename one, or choose with {how_to_name(role, first)}."
            )
        if found:
            roles[role] = found[0]
    return roles


def _own_names(header: Sequence[str]) -> dict[str, str]:
    """The names that mean something else, or nothing, without the other columns."""
    dialect = dialect_of(header)
    own = dict(_DIALECTS[dialect].own) if dialect else {}
    names = [_plain(name) for name in header]
    if "answer" in names and {"taskname", "targetlang"} & {*names} and "text" not in map(role_of, header):
        own["text"] = "answer"  # Canary's.
    for name in names:
        if name.startswith("onset") and (offset := name.replace("onset", "offset")) in names:
            own |= {"offset": name, "end": offset}  # Beside an onset, an offset is where speech stops.
    return own


def how_to_name(role: str, name: str) -> str:
    return f"`--column {role}={name}` (in a config, `columns: {{{role}: {name or repr('')}}}`)"


def missing_roles(roles: Iterable[str], options: ReadOptions) -> list[str]:
    needed = ["audio", "text"] if options.transcripts else ["audio"]
    needed += [role for role, name in options.columns.items() if name]
    return [role for role in dict.fromkeys(needed) if role not in roles]


def no_columns(place: str, header: Sequence[str], missing: list[str], options: ReadOptions) -> CorpusError:
    named = options.columns
    wanted = " or ".join(
        f"the {role} ({named[role]!r})" if role in named else f"the {role}" for role in missing
    )
    found = ", ".join(repr(name.strip()[:40]) for name in header[:20])
    return CorpusError(
        f"{place}: found no column for {wanted} among {found}. Call them `path` and `text`, "
        f"or name them as in {how_to_name('text', 'words')}."
    )


class Header(NamedTuple):
    """A line that may name a table's columns. `line` is 0 for the names of a table that has none."""

    place: str
    line: int
    names: tuple[str, ...]
    delimiter: str = ""


def find_header(candidates: Iterable[Header], table: object, options: ReadOptions) -> Header:
    """The first candidate that names what is needed. Titles may come before it."""
    closest: tuple[tuple[int, int], CorpusError] | None = None
    first_line = None
    for header in candidates:
        first_line = first_line or header.line
        names, is_first = header.names[:1000], header.line == first_line
        audio = [is_audio_name(name) for name in names]
        if is_first and not options.columns:
            if audio in ([True, False], [False, True]):
                return header._replace(line=0, names=("path", "text") if audio[0] else ("text", "path"))
            if audio == [True] and not options.transcripts and not re.search("[\t,;|]", names[0]):
                return header._replace(line=0, names=("path",))
        roles = {} if any(audio) else assign_roles(names, options.columns, header.place)
        if not (missing := missing_roles(roles, options)):
            return header
        likeness = len(roles), len(names) if is_first else 0
        if closest is None or likeness > closest[0]:
            closest = likeness, no_columns(header.place, names, missing, options)
    raise closest[1] if closest else CorpusError(f"{table}: is empty.")
