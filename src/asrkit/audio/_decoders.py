"""libsndfile and, for the containers and codecs that it lacks, FFmpeg through PyAV, behind one interface."""

import functools
import io
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from asrkit._extras import install_hint
from asrkit.audio._containers import Layout, examine, require, truncated
from asrkit.audio._view import FileView
from asrkit.errors import AudioError

Source = str | os.PathLike[str] | bytes | BinaryIO

_BLOCK_SAMPLES = 1 << 19
_LEAD_IN_SECONDS = 1  # After a seek, a lossy decoder needs earlier frames to settle.
_FFMPEG_ONLY = ("mp4", "matroska", "aac", "amr")
# How libsndfile's log notes a wrong size in the header of AIFF, AU, CAF, RF64 and Wave64.
_WRONG_SIZE = re.compile(
    r"^ *(?:FORM|Data Size|data|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_PAD_BYTES = {"AIFF": 1, "W64": 7}  # Writers differ on whether the size counts them.


class Decoder(Protocol):
    rate: int
    channels: int
    frames: int | None  # None where only decoding tells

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
        raise AudioError(f"{name}: {_undecodable('libsndfile', error.error_string)}.") from error


def _undecodable(decoder: str, words: str) -> str:
    """A decoder says the same of damage and of a codec that it lacks, so its words are only quoted."""
    return f"cannot be decoded as audio ({decoder}: {words.rstrip('.')}). If it plays, convert it to FLAC"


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
    if layout.sentinel and _packet_bytes(file, layout, layout.sentinel) > _packet_bytes(file, layout, b""):
        raise truncated("it ends before its last packet does")
    return layout


def _packet_bytes(file: BinaryIO, layout: Layout, trailer: bytes) -> int:
    with FileView(file, trailer=trailer) as view, _demuxed(view, layout) as container:
        return sum(packet.size for packet in container.demux())


def _decoder(file: BinaryIO, layout: Layout, track: int | None, stack: ExitStack) -> Decoder:
    if track and layout.demuxer is None:
        raise _no_track(track, 1)
    if layout.demuxer not in _FFMPEG_ONLY and not track:
        try:
            return _Libsndfile(file, layout, stack)
        except soundfile.LibsndfileError:
            if layout.demuxer is None:
                raise
    view = stack.enter_context(FileView(file, layout.header, layout.body))
    return _FFmpeg(stack.enter_context(_demuxed(view, layout)), layout, track)


def _no_track(track: int, count: int) -> AudioError:
    return AudioError(f"has no audio track {track} (counting from 0); it has {count}")


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Or soundfile seeks after each read, which garbles MP3 and fails on FLAC of unknown length.
        return False


class _Libsndfile:
    def __init__(self, file: BinaryIO, layout: Layout, stack: ExitStack) -> None:
        def opened(header: bytes = b"", body: int = 0) -> soundfile.SoundFile:
            file.seek(0)
            if isinstance(file, io.FileIO) and not header:
                # By descriptor, the extension plays no part and reads run without the GIL. libsndfile
                # closes a descriptor that it fails to open, so it gets its own.
                return stack.enter_context(_Sequential(os.dup(file.fileno())))
            return stack.enter_context(_Sequential(stack.enter_context(FileView(file, header, body))))

        if layout.frames is None or (sound := opened()).frames < layout.frames:
            sound = opened(layout.header, layout.body)
        if layout.demuxer is None and (sizes := _WRONG_SIZE.search(sound.extra_info)):
            require(int(sizes[2]), int(sizes[1]) - _PAD_BYTES.get(sound.format, 0))
        frames = min(sound.frames, layout.frames or sound.frames)
        self._sound = sound
        self.rate, self.channels = int(sound.samplerate), int(sound.channels)
        self.frames = int(frames) if frames < 1 << 62 else None
        # In GSM and some ADPCM, the only way to a segment is from the start.
        seeks = soundfile.SoundFile.seekable(sound) and not sound.subtype.startswith("DWVW")
        self._can_seek = seeks and self.frames is not None

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        lead_in = _LEAD_IN_SECONDS * self.rate if self._sound.format in ("MP3", "OGG") else 0
        position = max(0, start - lead_in) if self._can_seek else 0
        known = [end for end in (stop, self.frames) if end is not None]
        end = min(known, default=1 << 62)
        try:
            if position:
                self._sound.seek(position)
            while position < end:
                block = self._sound.read(
                    min(_BLOCK_SAMPLES // self.channels, end - position), "float32", True
                )
                if not len(block):
                    break
                yield position, block
                position += len(block)
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ").rstrip(".")
            raise AudioError(f"is truncated or damaged ({cause}). Copy or download it again") from error
        slack = 2304 if self._sound.format == "MP3" else 0  # Encoders count their own frames differently.
        if self.frames is not None and position + slack < end:
            raise truncated(f"its header promises {self.frames:,} samples, but it has {position:,}")


@contextmanager
def _demuxed(view: FileView, layout: Layout) -> Iterator[Any]:
    try:
        import av
    except ImportError as error:
        raise AudioError(
            f"needs the decoders of the `media` extra, which are not installed. Run: {install_hint('media')}"
        ) from error
    try:
        # Naming the demuxer keeps FFmpeg from following playlists to other files or hosts.
        with av.open(view, "r", layout.demuxer, metadata_errors="ignore") as container:
            yield container
    except av.FFmpegError as error:
        # A WAV or Ogg file is known to be whole by now, and may hold any codec.
        if layout.demuxer in _FFMPEG_ONLY and isinstance(error, av.InvalidDataError | av.EOFError):
            raise AudioError(f"is truncated or damaged ({error.strerror})") from error
        raise AudioError(_undecodable("FFmpeg", error.strerror)) from error


class _FFmpeg:
    frames: int | None = None

    def __init__(self, container: Any, layout: Layout, track: int | None) -> None:
        tracks = container.streams.audio
        if track is None:
            track = next((n for n, each in enumerate(tracks) if each.disposition.value & 1), 0)
        elif not 0 <= track < len(tracks):
            raise _no_track(track, len(tracks))
        if not tracks or tracks[track].codec_context is None:
            raise AudioError("has no audio track in a codec that is supported. Convert it to FLAC")
        self._container, self._stream, self._demuxer = container, tracks[track], layout.demuxer
        self.rate, self.channels = int(self._stream.rate), int(self._stream.channels)

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        import av

        frames = self._container.decode(self._stream)
        if (first := next(frames, None)) is None:
            return
        position = 0
        if (target := start / self.rate - _LEAD_IN_SECONDS) > _LEAD_IN_SECONDS:
            origin, opening = first.time, first.samples
            self._container.seek(int((origin + target) / self._stream.time_base), stream=self._stream)
            frames = self._container.decode(self._stream)
            # The first frame after a seek may be trimmed, so the second gives the position.
            if (first := next(itertools.islice(frames, 1, None), None)) is None:
                return
            position = round((first.time - origin) * self.rate)
            # WebM rounds times to milliseconds. Where frames are of one size, counting them is exact.
            counted = opening + round((position - opening) / first.samples) * first.samples
            if abs(counted - position) <= 2 * self._stream.time_base * self.rate:
                position = counted
        to_float = av.AudioResampler(format="fltp")
        ended: Iterator[Any] = itertools.chain([first], frames, [None])
        for frame, following in itertools.pairwise(ended):
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise AudioError("changes its rate or channels midway. Convert it to FLAC")
            # AAC pads its last frame, and only the container knows by how much.
            padded = following is None and self._demuxer == "mp4" and frame.duration
            real = round(frame.duration * frame.time_base * self.rate) if padded else None
            for converted in to_float.resample(frame):
                yield position, converted.to_ndarray().T[:real]
                position += converted.samples
            if stop is not None and position >= stop:
                return
