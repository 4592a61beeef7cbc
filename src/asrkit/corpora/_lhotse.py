"""Lhotse cuts. Each supervision becomes an utterance."""

from collections.abc import Iterator
from typing import Any

from asrkit.corpora._columns import seconds
from asrkit.corpora._paths import Locator, read_command
from asrkit.corpora._utterance import AudioFile, Entry, RowError, Utterance


def read_cut(cut: dict[str, Any], place: str, locator: Locator) -> Iterator[Entry]:
    """The entries of one cut, whose numbers are still strings."""
    name, supervisions = str(cut.get("id") or place), cut.get("supervisions")
    if "tracks" in cut:
        yield RowError("is a mixed or padded cut. Save its audio with `save_audios`").problem(name, place)
    elif not isinstance(supervisions, list) or not supervisions:
        yield RowError("is a cut with no supervision, so it has no transcript").problem(name, place)
    else:
        for supervision in supervisions:
            own_name = name
            try:
                if len(supervisions) > 1:
                    own_name = str(supervision.get("id") or name)
                if not isinstance(supervision.get("text"), str):
                    raise RowError("its supervision has no text")
                audio = _audio(cut, supervision, locator)
                entry: Entry = Utterance(
                    own_name, supervision["text"], audio, str(supervision.get("speaker") or ""), place
                )
            except RowError as error:
                entry = error.problem(own_name, place)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                entry = RowError(f"is not laid out as a Lhotse cut ({error!r})").problem(own_name, place)
            yield entry


def _audio(cut: dict[str, Any], supervision: dict[str, Any], locator: Locator) -> AudioFile:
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
    elif source["type"] != "file":
        raise RowError(f"its audio is of type {source['type']!r}. Save it as files with `save_audios`")

    start = round(seconds(cut.get("start", 0), "start") + float(supervision.get("start", 0)), 6)
    duration = seconds(supervision.get("duration", cut.get("duration")), "duration")
    whole = not start and abs(duration - float(recording.get("duration", -1))) < 1e-3
    return AudioFile(locator.find(path), seconds(start, "start"), None if whole else duration, channel)
