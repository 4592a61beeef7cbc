"""Opening a recording: with libsndfile where it gives exact lengths and seeks, and else with FFmpeg."""

import functools
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from asrkit.audio._containers import (
    BLOCK_SAMPLES,
    LEAD_IN_SECONDS,
    Layout,
    examine,
    no_track,
    require,
    truncated,
    undecodable,
)
from asrkit.audio._view import FileView
from asrkit.errors import AudioError

Source = str | os.PathLike[str] | bytes | BinaryIO

# How libsndfile's log notes a wrong size in the header of AIFF, AU, CAF, RF64 and Wave64.
_WRONG_SIZE = re.compile(
    r"^ *(?:FORM|Data Size|data|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_PAD_BYTES = {"AIFF": 1, "W64": 7}  # Writers differ on whether the size counts them.


class Decoder(Protocol):
    rate: int
    channels: int
    frames: int | None  # None where only decoding tells

    def count_frames(self) -> int: ...

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(position, float32 [frames, channels])`, covering `start` to `stop` or the end."""


def name_of(source: Source) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "audio bytes"


@contextmanager
def open_decoder(source: Source, name: str, track: int | None = None) -> Iterator[Decoder]:
    """Open a whole file. Every fault, here or in the block, becomes an AudioError that names it."""
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                layout = _examine_path(os.fspath(source))
                file: BinaryIO = stack.enter_context(open(source, "rb", buffering=0))
            else:
                file = io.BytesIO(source) if isinstance(source, bytes) else source
                layout = _examine(file)
            yield _decoder(file, layout, track, stack)
    except AudioError as error:
        raise AudioError(f"{name}: {error}.") from error.__cause__
    except FileNotFoundError as error:
        raise AudioError(f"{name}: no such file.") from error
    except OSError as error:
        raise AudioError(f"{name}: cannot be read: {error.strerror or error}.") from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{name}: {undecodable('libsndfile', error.error_string)}.") from error


def _examine_path(path: str) -> Layout:
    if "\0" in path:
        raise FileNotFoundError(path)
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise AudioError("is a folder" if stat.S_ISDIR(status.st_mode) else "is not a regular file")
    # The segments of a long recording open it many times; go through it once.
    examine_file = _examine_file if status.st_size > 1 << 20 else _examine_file.__wrapped__
    return examine_file(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=256)
def _examine_file(path: str, version: tuple[int, ...]) -> Layout:
    with open(path, "rb") as file:
        return _examine(file)


def _examine(file: BinaryIO) -> Layout:
    if not (size := file.seek(0, io.SEEK_END)):
        raise AudioError("is empty (0 bytes)")
    layout = examine(file, size)
    if layout.sentinel:
        from asrkit.audio._ffmpeg import check_packets

        check_packets(file, layout)
    return layout


def _decoder(file: BinaryIO, layout: Layout, track: int | None, stack: ExitStack) -> Decoder:
    if track and layout.demuxer is None:
        raise no_track(track, 1)
    if not (layout.needs_ffmpeg or track):
        try:
            return _Libsndfile(file, layout, stack)
        except soundfile.LibsndfileError:
            if layout.demuxer is None:
                raise
    from asrkit.audio._ffmpeg import FFmpeg  # Its libraries are large, and WAV and FLAC need none of them.

    return FFmpeg(file, layout, track, stack)


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Or soundfile seeks after each read, which fails on FLAC of unknown length.
        return False


class _Libsndfile:
    def __init__(self, file: BinaryIO, layout: Layout, stack: ExitStack) -> None:
        def opened() -> soundfile.SoundFile:
            file.seek(0)
            if isinstance(file, io.FileIO) and not layout.header:
                # By descriptor, the extension plays no part and reads run without the GIL. libsndfile
                # closes a descriptor that it fails to open, so it gets its own.
                return stack.enter_context(_Sequential(os.dup(file.fileno())))
            view = stack.enter_context(FileView(file, layout.header, layout.body))
            return stack.enter_context(_Sequential(view))

        sound = opened()
        if layout.demuxer is None and (sizes := _WRONG_SIZE.search(sound.extra_info)):
            require(int(sizes[2]), int(sizes[1]) - _PAD_BYTES.get(sound.format, 0))
        self._open, self._unread = opened, sound
        self.rate, self.channels = int(sound.samplerate), int(sound.channels)
        self.frames = int(sound.frames) if sound.frames < 1 << 62 else None
        # In GSM and some ADPCM, the only way to a segment is from the start.
        seeks = soundfile.SoundFile.seekable(sound) and not sound.subtype.startswith("DWVW")
        self._can_seek = seeks and self.frames is not None

    def count_frames(self) -> int:
        return sum(len(block) for _, block in self.blocks(0, None)) if self.frames is None else self.frames

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        sound, self._unread = self._open() if self._unread is None else self._unread, None
        lead_in = LEAD_IN_SECONDS * self.rate if sound.format == "OGG" else 0
        position = max(0, start - lead_in) if self._can_seek else 0
        known = [end for end in (stop, self.frames) if end is not None]
        end = min(known, default=1 << 62)
        try:
            if position:
                sound.seek(position)
            while position < end:
                block = sound.read(min(BLOCK_SAMPLES // self.channels, end - position), "float32", True)
                if not len(block):
                    break
                yield position, block
                position += len(block)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ").rstrip(".")
            raise AudioError(f"is truncated or damaged ({cause}). Copy or download it again") from error
        if self.frames is not None and position < end:
            raise truncated(f"its header promises {self.frames:,} samples, but it has {position:,}")
