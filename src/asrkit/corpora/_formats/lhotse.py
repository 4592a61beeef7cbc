"""Lhotse's cuts, and its recordings with their supervisions. Each supervision becomes one utterance.

A cut lists every supervision that it touches, so trimmed cuts and windows list some several times.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from asrkit.corpora._commands import read_command
from asrkit.corpora._index import DiskIndex
from asrkit.corpora._jsonfiles import read_objects
from asrkit.corpora._marks import check_marks
from asrkit.corpora._paths import Locator, recipe_locator
from asrkit.corpora._reader import Reader, ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import Recording
from asrkit.corpora._times import seconds
from asrkit.corpora._utterance import Entry, RowError, RowSkipped, Utterance
from asrkit.errors import CorpusError

Manifest = dict[str, Any]  # One of Lhotse's objects, whose numbers are still strings.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
_ROUNDING_SECONDS = 0.01
_OVERHANG_SECONDS = 0.5  # As much as a segment may run past the end of its recording.


class CutsReader(Reader):
    def entries(self) -> Iterator[Entry]:
        locator = recipe_locator(self.path.parent, self.options.downloads)
        seen: set[int] = set()
        for place, cut in self.cuts():
            if isinstance(cut, RowError):
                yield cut.problem(place, place)
            else:
                yield from self._cut_entries(cut, place, locator, seen)

    def cuts(self) -> Iterator[tuple[str, Manifest | RowError]]:
        return read_objects(self.path, self.options.encoding)

    def _cut_entries(self, cut: Manifest, place: str, locator: Locator, seen: set[int]) -> Iterator[Entry]:
        name = str(cut.get("id") or place)
        supervisions = cut.get("supervisions") or ([] if self.options.transcripts else [{}])
        if "tracks" in cut:
            yield RowError("is a mixed or padded cut. Save its audio with `save_audios`").problem(name, place)
            return
        if not isinstance(supervisions, list) or not supervisions:
            yield RowError("has no supervision, so it has no transcript").problem(name, place)
            return
        for supervision in supervisions:
            own_name = name
            try:
                if len(supervisions) > 1:
                    own_name = str(supervision.get("id") or name)
                if not self._is_read_here(cut, supervision, seen):
                    continue
                check_marks({**(cut.get("custom") or {}), **(supervision.get("custom") or {})})
                if self.options.transcripts and not isinstance(supervision.get("text"), str):
                    raise RowError("its supervision has no text")
                text, speaker, language = (
                    str(supervision.get(k) or "") for k in ("text", "speaker", "language")
                )
                entry: Entry = Utterance(
                    own_name, text, _audio(cut, supervision, locator), speaker, place, language
                )
            except RowError as error:
                entry = error.problem(own_name, place)
            except CorpusError:
                raise
            except _MALFORMED as error:
                entry = RowError(f"is not laid out as Lhotse writes it ({error!r})").problem(own_name, place)
            yield entry

    def _is_read_here(self, cut: Manifest, supervision: Manifest, seen: set[int]) -> bool:
        """False if another cut accounts for the supervision. Raises if the cuts hold only a part of it."""
        if _is_own(cut, supervision):
            return True
        key = _identity(cut, supervision)
        if key in seen or self._seconds_held[key] == math.inf:
            return False
        seen.add(key)
        duration, _ = _extent(cut, supervision)
        if (held := self._seconds_held[key]) >= duration - _OVERHANG_SECONDS:
            return True
        fault = f"the cuts hold only {held:g} s of its supervision's {duration:g} s"
        if any(_is_inside(cut, other) for other in cut["supervisions"]):
            raise RowSkipped(f"{fault}, at the edge of another")
        raise RowError(f"{fault}. Give the cuts from before they were truncated")

    @functools.cached_property
    def _seconds_held(self) -> dict[int, float]:
        """How much of each supervision lies in the cuts; infinite if it has a cut to itself."""
        held: dict[int, float] = defaultdict(float)
        for _, cut in self.cuts():
            if isinstance(cut, RowError):
                continue
            with suppress(RowError, *_MALFORMED):  # Reading the entries reports that cut.
                for each in cut["supervisions"]:
                    held[_identity(cut, each)] += math.inf if _is_own(cut, each) else _extent(cut, each)[1]
        return held


class SupervisionsReader(CutsReader):
    """What `lhotse prepare` writes: two files whose names differ in `recordings` and `supervisions`."""

    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        folder, name = self.path.parent, self.path.name
        self._recordings = folder / name.replace("supervisions", "recordings")
        self._supervisions = folder / name.replace("recordings", "supervisions")
        has_pair = self._recordings != self._supervisions and self._supervisions.exists()
        self._has_supervisions = has_pair
        if not self._recordings.exists() or (options.transcripts and not has_pair):
            raise CorpusError(
                f"{self.path}: is a Lhotse recording or supervision, not a cut, and lacks its other half. "
                "Put both in one folder, with names that differ only in `recordings` and `supervisions`."
            )

    def cuts(self) -> Iterator[tuple[str, Manifest | RowError]]:
        encoding = self.options.encoding
        with closing(DiskIndex()) as recordings, closing(DiskIndex()) as supervised:
            for place, recording in read_objects(self._recordings, encoding):
                if isinstance(recording, RowError):
                    yield place, recording
                elif not recordings.add(str(recording.get("id")), [place, recording]):
                    raise CorpusError(f"{place}: the recording {recording.get('id')!r} is listed twice.")
            for place, supervision in (
                read_objects(self._supervisions, encoding) if self._has_supervisions else ()
            ):
                if isinstance(supervision, RowError):
                    yield place, supervision
                elif found := recordings.get(name := str(supervision.get("recording_id"))):
                    _, recording = found
                    supervised.add(name, True)
                    yield place, _whole_cut(recording, supervision.get("id"), [supervision])
                else:
                    yield place, RowError(f"{self._recordings.name} has no recording {name}")
            for name, (place, recording) in recordings.items():
                if not supervised.get(name):
                    yield place, _whole_cut(recording, name, [])


def _whole_cut(recording: Manifest, name: str | None, supervisions: list[Manifest]) -> Manifest:
    cut = {"id": name, "recording": recording, "duration": recording.get("duration")}
    return cut | {"channel": recording.get("channel_ids", "0"), "supervisions": supervisions}


def _extent(cut: Manifest, supervision: Manifest) -> tuple[float, float]:
    """A supervision's seconds, and those of them that lie in the cut."""
    start = float(supervision.get("start", 0))
    duration = seconds(supervision.get("duration", cut.get("duration")), "duration")
    end_of_cut = float(cut.get("duration") or math.inf)
    return duration, max(0.0, min(start + duration, end_of_cut) - max(start, 0.0))


def _is_inside(cut: Manifest, supervision: Manifest) -> bool:
    duration, inside = _extent(cut, supervision)
    return inside >= duration - _ROUNDING_SECONDS


def _is_own(cut: Manifest, supervision: Manifest) -> bool:
    return len(cut.get("supervisions") or ()) <= 1 and _is_inside(cut, supervision)


def _identity(cut: Manifest, supervision: Manifest) -> int:
    """The same for a supervision in each cut that lists it. Ids alone are not always unique."""
    start = float(cut.get("start", 0)) + float(supervision.get("start", 0))
    # Lhotse rounds each cut's start to a sample. The offset keeps round times away from a step's edge.
    step = math.floor(start * 10 + 0.4321)
    described = [supervision.get(name) for name in ("id", "duration", "channel", "text")]
    return hash(str([(cut.get("recording") or {}).get("id"), step, described]))


def _audio(cut: Manifest, supervision: Manifest, locator: Locator) -> Recording:
    if not (recording := cut.get("recording")):
        raise RowError("is a cut with no recording; features alone cannot be used")
    for transform in recording.get("transforms") or ():
        if transform["name"] != "Resample":
            raise RowError(f"its recording has a {transform['name']} transform. Give the cuts from before it")

    wanted = supervision.get("channel", cut.get("channel", "0"))
    wanted = wanted if isinstance(wanted, list) else [wanted]
    for source in recording["sources"]:
        channels = source.get("channels", wanted)
        if set(wanted) == set(channels) or (len(wanted) == 1 and wanted[0] in channels):
            break
    else:
        raise RowError(f"no one file of its recording holds just channel {', '.join(wanted)}")
    path, channel = source["source"], channels.index(wanted[0]) if len(wanted) == 1 else None
    if source["type"] == "command":
        path, picked = read_command(path)
        channel = channel if picked is None else picked
    elif source["type"] not in ("file", "url"):
        raise RowError(f"its audio is of type {source['type']!r}. Save it as files with `save_audios`")

    start = round(seconds(cut.get("start", 0), "start") + float(supervision.get("start", 0)), 6)
    duration = seconds(supervision.get("duration", cut.get("duration")), "duration")
    whole = not start and abs(duration - float(recording.get("duration", -1))) < 1e-3
    return dataclasses.replace(
        locator.find(path),
        offset=seconds(start, "start"),
        duration=None if whole else duration,
        channel=channel,
    )
