"""libsndfile and, for the containers that it lacks, FFmpeg through PyAV, behind one interface."""

import functools
import io
import itertools
import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from asrkit.audio._containers import Layout, examine, truncated
from asrkit.errors import AudioError

Source = str | os.PathLike[str] | bytes

_BLOCK_SAMPLES = 1 << 19
_LEAD_IN_SECONDS = 1  # After a seek, a lossy decoder needs earlier frames to settle.


class Decoder(Protocol):
    rate: int
    channels: int
    frames: int | None  # None where only decoding tells

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(position, float32 [frames, channels])`, covering `start` to `stop` or the end."""


@contextmanager
def open_decoder(source: Source) -> Iterator[Decoder]:
    """Open a whole file. Every fault, here or in the block, becomes an AudioError that names it."""
    name = "audio bytes" if isinstance(source, bytes) else os.fspath(source)
    try:
        with ExitStack() as stack:
            file, layout = _open(source)
            stack.enter_context(file)
            if layout.demuxer:
                yield _FFmpeg(file, layout.demuxer, stack)
            else:
                yield _Libsndfile(file, layout, stack)
    except AudioError as error:
        raise AudioError(f"{name}: {error}.") from error.__cause__
    except FileNotFoundError as error:
        raise AudioError(f"{name}: no such file.") from error
    except OSError as error:
        raise AudioError(f"{name}: cannot be read: {error.strerror or error}.") from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{name}: cannot be decoded as audio: {error.error_string.rstrip('.')}.") from error


def _open(source: Source) -> tuple[BinaryIO, Layout]:
    if isinstance(source, bytes):
        if not source:
            raise AudioError("is empty (0 bytes)")
        return io.BytesIO(source), examine(source)
    path = os.fspath(source)
    if "\0" in path:
        raise FileNotFoundError(path)
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise AudioError("is a folder" if stat.S_ISDIR(status.st_mode) else "is not a regular file")
    if not status.st_size:
        raise AudioError("is empty (0 bytes)")
    # The segments of a long recording open it many times; walk its frames once.
    examine_file = _examine_file if status.st_size > 1 << 20 else _examine_file.__wrapped__
    layout = examine_file(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    return open(path, "rb", buffering=0), layout


@functools.lru_cache(maxsize=256)
def _examine_file(path: str, version: tuple[int, ...]) -> Layout:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return examine(data)


class _Mended(io.RawIOBase):
    """A file as it would be with the layout's header in place of its own."""

    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        self._file, self._header, self._shift = file, layout.header, layout.body - len(layout.header)
        self._size, self._position = file.seek(0, io.SEEK_END) - self._shift, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._header[self._position : self._position + len(buffer)]
        if len(data) < len(buffer):
            self._file.seek(self._position + len(data) + self._shift)
            data += self._file.read(len(buffer) - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Or soundfile seeks after each read, which garbles MP3 and fails on FLAC of unknown length.
        return False


class _Libsndfile:
    def __init__(self, file: BinaryIO, layout: Layout, stack: ExitStack) -> None:
        if layout.header and layout.frames is None:
            sound = stack.enter_context(_Sequential(_Mended(file, layout)))
        else:
            # By descriptor, the extension plays no part and reads run without the GIL. libsndfile
            # closes a descriptor that it fails to open, so it gets its own.
            sound = stack.enter_context(
                _Sequential(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()))
            )
        frames = sound.frames
        if layout.frames is not None:
            if frames < layout.frames:
                sound = stack.enter_context(_Sequential(_Mended(file, layout)))
            frames = min(sound.frames, layout.frames)
        self._sound = sound
        self.rate, self.channels = int(sound.samplerate), int(sound.channels)
        self.frames = int(frames) if frames < 1 << 62 else None

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        lead_in = _LEAD_IN_SECONDS * self.rate if self._sound.format in ("MP3", "OGG") else 0
        position = max(0, start - lead_in) if self.frames is not None else 0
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


class _FFmpeg:
    frames: int | None = None

    def __init__(self, file: BinaryIO, demuxer: str, stack: ExitStack) -> None:
        try:
            import av
        except ImportError as error:
            raise AudioError(
                "M4A, AAC and WebM need the optional decoder. Run: pip install 'asrkit[media]'"
            ) from error
        self._av, self._demuxer = av, demuxer
        with self._faults():
            # Naming the demuxer keeps FFmpeg from following playlists to other files or hosts.
            self._container = stack.enter_context(av.open(file, "r", demuxer, metadata_errors="ignore"))
        if not self._container.streams.audio or self._container.streams.audio[0].codec_context is None:
            raise AudioError("has no audio track that can be decoded")
        self._stream = self._container.streams.audio[0]
        self.rate, self.channels = int(self._stream.rate), int(self._stream.channels)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise AudioError(f"is truncated or damaged ({error.strerror})") from error

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        with self._faults():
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
            to_float = self._av.AudioResampler(format="fltp")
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
