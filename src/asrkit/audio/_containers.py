"""Check a container's own account of its length, since decoders read a truncated file as a short one."""

import mmap
import re
import struct
from dataclasses import dataclass
from typing import Literal

from asrkit.errors import AudioError

Buffer = bytes | mmap.mmap


@dataclass(frozen=True)
class Layout:
    """How to decode a file that is whole."""

    demuxer: str | None = None  # FFmpeg's name for a container that libsndfile does not read
    header: bytes = b""  # A mended header, to stand in for the bytes before `body`
    body: int = 0
    frames: int | None = None  # The true length, where libsndfile only estimates it


def examine(data: Buffer) -> Layout:
    """Recognise a container from its content. Raises AudioError if it is cut short."""
    head = data[:16]
    try:
        if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE":
            return _wav(data)
        if head[:4] == b"FORM":
            _require(data, 8 + int.from_bytes(head[4:8], "big") - 1)  # Writers differ on the pad byte.
        elif head[:4] == b".snd" and head[8:12] != b"\xff" * 4:
            _require(data, sum(struct.unpack(">II", head[4:12])))
        elif head[:4] == b"riff":
            _require(data, struct.unpack("<Q", data[16:24])[0] - 7)
        elif head[:7] == b"NIST_1A":
            _sphere(data)
        elif head[:4] == b"OggS":
            return _ogg(data)
        elif head[4:8] == b"ftyp":
            return _mp4(data)
        elif head[:4] == b"\x1a\x45\xdf\xa3":
            return _matroska(data)
        elif head[:3] == b"ID3" or head[:1] in (b"\xff", b"\0"):
            return _mpeg(data)
    except (struct.error, IndexError) as error:
        raise truncated("it ends inside a header") from error
    return Layout()


def truncated(evidence: str) -> AudioError:
    return AudioError(f"is truncated: {evidence}. Copy or download it again")


def _require(data: Buffer, size: int) -> None:
    if len(data) < size:
        raise truncated(f"its header promises {size:,} bytes, but it has {len(data):,}")


def _wav(data: Buffer) -> Layout:
    order: Literal["big", "little"] = "big" if data[:4] == b"RIFX" else "little"
    position, long_size = 12, None
    while True:
        name, size = struct.unpack((">" if order == "big" else "<") + "4sI", data[position : position + 8])
        position += 8
        if name == b"data":
            break
        if name == b"ds64":
            (long_size,) = struct.unpack("<Q", data[position + 8 : position + 16])
        position += size
        if size % 2 and data[position : position + 1] == b"\0":  # Some writers forget to pad.
            position += 1

    present = len(data) - position
    if long_size is not None and size == 0xFFFFFFFF:
        _require(data, position + long_size)
        return Layout()
    # A program writing to a pipe cannot go back, so it leaves 0, or a number just under 2 or 4 GiB.
    placeholder = size > present and (0x7FFF0000 <= size <= 0x80000000 or size >= 0xFFFF0000)
    unfinished = (
        size == 0 and present > 0 and data[position : position + 4] not in (b"LIST", b"id3 ", b"ID3 ")
    )
    if not (placeholder or unfinished or (size == 0xFFFFFFFF < present)):
        _require(data, position + size)
        return Layout()
    if len(data) > 0xFFFFFFFF:
        raise AudioError("is a WAV file of over 4 GiB, which its header cannot describe. Save it as FLAC")
    header = data[:4] + (len(data) - 8).to_bytes(4, order) + data[8 : position - 4]
    return Layout(header=header + present.to_bytes(4, order), body=position)


def _sphere(data: Buffer) -> None:
    size = int(data[8:15]) if data[8:15].strip().isdigit() else 1024
    _require(data, size)
    header = data[:size]
    if b"embedded-shorten" in header:
        raise AudioError("is a SPHERE file compressed with Shorten. Convert it with `sph2pipe -f wav`")
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -(?:i|s\d) (\d{1,18})\b", header)}
    frame_bytes = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    _require(data, size + fields.get(b"sample_count", 0) * frame_bytes)


def _ogg(data: Buffer) -> Layout:
    position, ended, chained = 0, False, False
    while data[position : position + 4] == b"OggS":
        flags, segments = data[position + 5], data[position + 26]
        chained |= ended and bool(flags & 2)
        ended = bool(flags & 4)
        position += 27 + segments + sum(data[position + 27 : position + 27 + segments])
    _require(data, position)
    if not ended:
        raise truncated("its Ogg stream has no last page")
    if chained:  # libsndfile would stop after the first.
        raise AudioError("holds several Ogg streams, one after another. Convert it to a single FLAC file")
    return Layout()


def _mp4(data: Buffer) -> Layout:
    position, names = 0, set()
    while position + 8 <= len(data):
        size, name = struct.unpack(">I4s", data[position : position + 8])
        names.add(name)
        if size == 1:
            (size,) = struct.unpack(">Q", data[position + 8 : position + 16])
        if size < 8 or not name.isascii():  # A box that runs to the end, or a trailer.
            break
        position += size
    _require(data, position)
    if b"mdat" not in names:
        raise truncated("it ends before its samples")
    return Layout(demuxer="mp4")


def _matroska(data: Buffer) -> Layout:
    position = 0
    while position < len(data):
        name = data[position : position + 9 - data[position].bit_length()]
        position += len(name)
        width = 9 - data[position].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(data[position : position + width], "big") & unknown
        position += width
        if size == unknown:  # A browser's recording: check the children instead.
            continue
        position += size
        if name == b"\x18\x53\x80\x67":  # The segment, which holds everything.
            break
    _require(data, position)
    return Layout(demuxer="matroska")


_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


def _mp3_frame(head: bytes) -> tuple[int, int] | None:
    """The bytes and samples of the layer III frame that begins with `head`, if it is one."""
    if len(head) < 3 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    version, bitrate, rate = head[1] >> 3 & 3, head[2] >> 4, head[2] >> 2 & 3
    if version == 1 or bitrate in (0, 15) or rate == 3:
        return None
    hertz = (44100, 48000, 32000)[rate] >> {3: 0, 2: 1, 0: 2}[version]
    kilobits, samples = (_MPEG1_KILOBITS, 1152) if version == 3 else (_MPEG2_KILOBITS, 576)
    return samples * 125 * kilobits[bitrate] // hertz + (head[2] >> 1 & 1), samples


def _skip_tags(data: Buffer, position: int) -> int:
    while True:
        tag = data[position : position + 10]
        if tag[:3] == b"ID3":
            position += 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
        elif tag[:3] == b"TAG":
            position += 128
        else:
            return position


def _mpeg(data: Buffer) -> Layout:
    start = _skip_tags(data, 0)
    _require(data, start + 1)
    padded = data[start : start + 4096]
    start += len(padded) - len(padded.lstrip(b"\0"))
    head = data[start : start + 4]
    if len(head) == 4 and head[0] == 0xFF and head[1] & 0xF6 == 0xF0:
        return _adts(data, start)
    if not (first := _mp3_frame(head)):
        return Layout()
    position, count = start, 0
    while frame := _mp3_frame(data[position : position + 3]):
        position, count = position + frame[0], count + 1
        if position > len(data):
            raise truncated("it ends inside an MP3 frame")
        if data[position : position + 1] != b"\xff":
            position = _skip_tags(data, position)
    if 0 < len(data) - position < 3 and data[position] == 0xFF:
        raise truncated("it ends inside an MP3 frame")

    mono, samples = head[3] >> 6 == 3, first[1]
    tag_at = 4 + ((17 if mono else 32) if samples == 1152 else (9 if mono else 17))
    tag = data[start + tag_at : start + tag_at + 12]
    if tag[:4] in (b"Xing", b"Info") and tag[7] & 1:
        promised, count = int.from_bytes(tag[8:], "big"), count - 1
        if count < promised - 1 and position >= len(data):
            raise truncated(f"its header promises {promised:,} MP3 frames, but it has {count:,}")
        if count <= promised + 1:
            return Layout()
        start += first[0]  # Files joined end to end: the header counts only the first.
    # libsndfile stops at a length that it estimates from the first frame. This frame states the real one.
    info = bytes((0xFF, head[1] | 1, 0x90 | head[2] & 0x0C, head[3]))
    size, _ = _mp3_frame(info) or first
    info = info.ljust(tag_at, b"\0") + struct.pack(">4sII", b"Xing", 1, count)
    return Layout(header=info.ljust(size, b"\0"), body=start, frames=count * samples)


def _adts(data: Buffer, position: int) -> Layout:
    while data[position : position + 1] == b"\xff":
        position += max(7, struct.unpack(">I", data[position + 2 : position + 6])[0] >> 5 & 0x1FFF)
    _require(data, position)
    return Layout(demuxer="aac")
