"""A chosen audio track as a file of its own, since a manifest's row cannot name one."""

import os
from pathlib import Path

import soundfile

from asrkit._files import sync
from asrkit._ledger import digest
from asrkit._outputs import UNFINISHED
from asrkit.audio import probe_audio, stream_audio

TRACKS = "tracks"


def track_file(folder: Path, recording: Path, track: int, channel: int | None) -> Path:
    origin = digest([os.path.realpath(recording), channel])[:8]
    return folder / TRACKS / f"{recording.stem[:48]}.{origin}.track{track}.flac"


def extract_track(recording: Path, track: int, channel: int | None, target: Path) -> None:
    rate = probe_audio(recording, track=track).sample_rate
    partial = target.parents[1] / UNFINISHED / target.name  # The writer clears away what is left there.
    with soundfile.SoundFile(os.fsencode(partial), "w", rate, 1, format="FLAC") as file:
        for block in stream_audio(recording, sample_rate=rate, channel=channel, track=track):
            file.write(block)
    sync(partial)
    target.parent.mkdir(exist_ok=True)
    partial.replace(target)
