"""Decoding with FFmpeg, through PyAV, on the container's clock."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import av
import numpy as np

from asrkit.audio._containers import (
    BLOCK_SAMPLES,
    LEAD_IN_SECONDS,
    MPEG_SYNC,
    Layout,
    no_track,
    truncated,
    undecodable,
)
from asrkit.audio._view import FileView
from asrkit.errors import AudioError

_TIMED = ("mp4", "matroska")  # The others are bare streams, which start with their first sample.
_JITTER_SECONDS = 0.1  # Browsers stamp packets by the wall clock, and codecs have delays.
_LONGEST_OVERLAP_SECONDS = 1  # Beyond it the clock has started again, as in recordings that were joined.
_LATEST_START_SECONDS = 600  # Beyond it, stamps are a broadcast's time of day.
_TAIL_SECONDS = 30


@contextmanager
def _demuxed(file: BinaryIO, layout: Layout, trailer: bytes = b"") -> Iterator[Any]:
    try:
        with (
            FileView(file, layout.header, layout.body, trailer) as view,
            # Naming the demuxer keeps FFmpeg from following playlists to other files or hosts.
            av.open(view, "r", layout.demuxer, metadata_errors="ignore") as container,
        ):
            yield container
    except av.FFmpegError as error:
        # A WAV or Ogg file is known to be whole by now, and may hold any codec.
        if layout.needs_ffmpeg and isinstance(error, av.InvalidDataError | av.EOFError):
            raise AudioError(f"is truncated or damaged ({error.strerror})") from error
        raise undecodable("FFmpeg", str(error.strerror)) from error


def check_packets(file: BinaryIO, layout: Layout) -> None:
    """Append the layout's sentinel: a packet that was cut short takes in some of it."""

    def packets(trailer: bytes) -> tuple[int, int, bytes]:
        count, total, last = 0, 0, b""
        with _demuxed(file, layout, trailer) as container:
            for packet in container.demux():
                if packet.size:
                    count, total, last = count + 1, total + packet.size, packet
            return count, total, bytes(last)

    count, total, last = packets(layout.sentinel)
    if layout.demuxer != "mp3":
        if total > packets(b"")[1]:
            raise truncated("it ends before its last packet does")
        return
    # What follows the last frame comes as one more packet: here, what is left of the sentinel.
    extra = len(last) - len(layout.sentinel)
    if (extra < 0 and not any(last)) or (0 < extra < 4 and last.startswith(b"\xff")):
        raise truncated("it ends inside an MP3 frame")
    if count < layout.packets - 1:  # Encoders differ on whether the header's own frame counts.
        raise truncated(f"its header promises {layout.packets:,} MP3 frames, but it has {count - 1:,}")


class FFmpeg:
    frames: int | None = None

    def __init__(self, file: BinaryIO, layout: Layout, track: int | None, stack: ExitStack) -> None:
        self._open = lambda: stack.enter_context(_demuxed(file, layout))
        self._demuxer, self._unread = layout.demuxer, self._open()
        tracks = self._unread.streams.audio
        if track is None:
            defaults = [bool(each.disposition & av.stream.Disposition.default) for each in tracks]
            track = defaults.index(True) if any(defaults) else 0
        elif not 0 <= track < len(tracks):
            raise no_track(track, len(tracks))
        if not tracks or tracks[track].codec_context is None:
            raise AudioError("has no audio track in a codec that is supported. Convert it to FLAC")
        self._track, self.rate, self.channels = track, int(tracks[track].rate), int(tracks[track].channels)
        self._opens_at = (self._unread.start_time or 0) / av.time_base
        self._stated_seconds = (self._unread.duration or 0) / av.time_base

    def count_frames(self) -> int:
        # Stamps in Matroska are too coarse to give the place of the tail to the sample.
        tail = 0 if self._demuxer == "matroska" else max(0, self._stated_seconds - _TAIL_SECONDS)
        pieces = self._on_the_clock(round(tail * self.rate))
        return max((position + frame.samples - cut for position, frame, cut in pieces), default=0)

    def blocks(self, start: int, stop: int | None) -> Iterator[tuple[int, np.ndarray]]:
        size, fifo, reached = BLOCK_SAMPLES // self.channels, av.AudioFifo(), start
        to_float, excess = av.AudioResampler(format="fltp"), 0

        def drained() -> Iterator[tuple[int, np.ndarray]]:
            if fifo.samples:
                position = reached - fifo.samples
                block = np.concatenate([x.to_ndarray().T for x in to_float.resample(fifo.read())])
                yield position, block[: len(block) - excess]

        for position, frame, cut in self._on_the_clock(start):
            if position != reached or fifo.samples >= size:
                yield from drained()
            for silent in range(max(reached, start), min(position, stop or position), size):
                yield silent, np.zeros((min(size, position - silent), self.channels), np.float32)
            frame.pts = None
            fifo.write(frame)
            reached, excess = position + frame.samples, cut
            if stop is not None and reached >= stop:
                break
        yield from drained()

    def _on_the_clock(self, start: int) -> Iterator[tuple[int, Any, int]]:
        """From `start` or earlier: each frame's position, the frame, and how much of its end is padding."""
        container, frames = self._decode()
        if (first := next(frames, None)) is None:
            return
        origin, position = first.time or 0.0, 0
        if self._demuxer in _TIMED:
            zero = self._opens_at if self._opens_at > _LATEST_START_SECONDS else 0.0
            if origin - zero > _JITTER_SECONDS:
                origin, position = zero, round((origin - zero) * self.rate)
        if start > position + 2 * LEAD_IN_SECONDS * self.rate:
            stream, opening = container.streams.audio[self._track], position + first.samples
            target = origin + start / self.rate - LEAD_IN_SECONDS
            container.seek(int(target / stream.time_base), stream=stream)
            frames = self._frames(container)
            # The first frame after a seek may be trimmed, so the second gives the position.
            found = next(itertools.islice(frames, 1, None), None)
            if found is not None and (stamp := round((found.time - origin) * self.rate)) <= start:
                # WebM rounds times to milliseconds. Where frames are of one size, counting them is exact.
                counted = opening + round((stamp - opening) / found.samples) * found.samples
                is_exact = abs(counted - stamp) <= 2 * stream.time_base * self.rate
                first, position = found, counted if is_exact else stamp
            else:  # It has landed past the start, at a gap or at the end.
                _, frames = self._decode()
                first = next(frames)
        yield from self._placed(itertools.chain([first], frames), origin, position)

    def _placed(self, frames: Iterator[Any], origin: float, position: int) -> Iterator[tuple[int, Any, int]]:
        """Frames follow each other, unless their stamps are further off than jitter takes them."""
        ended: Iterator[Any] = itertools.chain(frames, [None])
        for frame, following in itertools.pairwise(ended):
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise AudioError("changes its rate or channels midway. Convert it to FLAC")
            if self._demuxer in _TIMED and frame.pts is not None:
                late = frame.time - origin - position / self.rate
                if late > _JITTER_SECONDS:
                    position += round(late * self.rate)
                elif late < -_LONGEST_OVERLAP_SECONDS:
                    origin += late
                elif late < -_JITTER_SECONDS - frame.samples / self.rate:
                    continue
            cut = 0
            if following is None and self._demuxer == "mp4" and frame.duration:
                # AAC pads its last frame, and only the container knows by how much.
                cut = max(0, frame.samples - round(frame.duration * frame.time_base * self.rate))
            yield position, frame, cut
            position += frame.samples

    def _decode(self) -> tuple[Any, Iterator[Any]]:
        container, self._unread = self._unread or self._open(), None
        return container, self._frames(container)

    def _frames(self, container: Any) -> Iterator[Any]:
        for packet in container.demux(audio=self._track):
            # In MP3, tags and padding between or after the frames come as packets too.
            if self._demuxer != "mp3" or not packet.size or MPEG_SYNC.match(packet):
                yield from packet.decode()
