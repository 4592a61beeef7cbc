"""Hold a file to its own account of its length, since decoders read a truncated file as a short one."""

import re
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

import soundfile

from asrkit.audio._view import FileView, read_at
from asrkit.errors import AudioError

_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MP3_IN_WAV = b"\x55\0"
_ZEROS = bytes(4096)
# A Void element of 4,111 bytes, which FFmpeg skips unless a cut has put it out of step. It holds one packet.
_HIDDEN_CLUSTER = bytes.fromhex("ec 500f") + _ZEROS + bytes.fromhex("1f43b675 8a e78100 a385 81000080 00")


@dataclass(frozen=True)
class Layout:
    """How to decode a file that is whole."""

    demuxer: str | None = None  # FFmpeg's name for the container, in case libsndfile lacks it or its codec
    header: bytes = b""  # A corrected header, to stand in for the bytes before `body`
    body: int = 0
    frames: int | None = None  # The true length, where libsndfile only estimates it
    sentinel: bytes = b""  # Appended to a file, it gives FFmpeg more to read only if the file is cut short


def examine(file: BinaryIO, size: int) -> Layout:
    """Recognise a container from its content. Raises AudioError if it is cut short."""
    start, head = 0, read_at(file, 0, 1024)
    while head.startswith(b"ID3"):
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
        require(size, start + 1)
        head = read_at(file, start, 1024)
    if re.match(rb"RIF[FX]....WAVE", head, re.DOTALL):
        return _wav(file, start, size, "big" if head.startswith(b"RIFX") else "little")
    if head.startswith(b"OggS"):
        return _ogg(file, start, size)
    if head.startswith(b"NIST_1A"):
        return _sphere(head, size)
    if _MP3_SYNC.match(head):
        return _mp3(file, start)
    if re.match(rb"\0*\xff[\xf0\xf1\xf8\xf9]", head):
        return Layout("aac", sentinel=_ZEROS)
    if head[4:8] == b"ftyp":
        if re.search(rb"\0\0..moof(?!.*mdat)", read_at(file, max(0, size - 65536), 65536), re.DOTALL):
            raise truncated("its last fragment has no samples")
        return Layout("mp4", sentinel=_ZEROS)
    if segment := re.match(rb"\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67(.{8})", head, re.DOTALL):
        width = 9 - segment[1][0].bit_length()
        unknown = (1 << 7 * width) - 1  # As in a browser's recording.
        if (length := int.from_bytes(segment[1][:width]) & unknown) == unknown:
            return Layout("matroska", sentinel=_HIDDEN_CLUSTER)
        require(size, segment.start(1) + width + length)
        return Layout("matroska")
    return Layout("amr" if head.startswith(b"#!AMR") else None)


def truncated(evidence: str) -> AudioError:
    return AudioError(f"is truncated: {evidence}. Copy or download it again")


def require(size: int, promised: int) -> None:
    if size < promised:
        raise truncated(f"its header promises {promised:,} bytes, but it has {size:,}")


def _wav(file: BinaryIO, start: int, size: int, order: Literal["big", "little"]) -> Layout:
    position, codec = start + 12, b""
    while len(chunk := read_at(file, position, 12)) >= 8 and chunk[:4] != b"data":
        codec = chunk[8:10] if chunk.startswith(b"fmt ") else codec
        position += 8 + (length := int.from_bytes(chunk[4:8], order))
        if length % 2 and read_at(file, position, 1) == b"\0":  # Some writers forget to pad.
            position += 1
    require(size, body := position + 8)
    length, present = int.from_bytes(chunk[4:8], order), size - body
    # A program writing to a pipe cannot go back, so it leaves 0, or a number just under 2 or 4 GiB.
    placeholder = length > present and (0x7FFF0000 <= length <= 0x80000000 or length >= 0xFFFF0000)
    unfinished = length == 0 and chunk[8:] not in (b"", b"LIST", b"id3 ", b"ID3 ")
    if not (placeholder or unfinished or length == 0xFFFFFFFF):
        require(size, body + length)
        return _mp3(file, body) if codec == _MP3_IN_WAV and _MP3_SYNC.match(chunk[8:]) else Layout("wav")
    if size > 0xFFFFFFFF:
        raise AudioError("is a WAV file of over 4 GiB, which its header cannot describe. Save it as FLAC")
    header = read_at(file, start, body - start - 4)
    return Layout("wav", header + present.to_bytes(4, order), body)


def _sphere(head: bytes, size: int) -> Layout:
    if b"embedded-shorten" in head:
        raise AudioError("is a SPHERE file compressed with Shorten. Convert it with `sph2pipe -f wav`")
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -(?:i|s\d) (\d{1,18})\b", head)}
    frame_bytes = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    body = int(head[8:15]) if head[8:15].strip().isdigit() else 1024
    require(size, body + fields.get(b"sample_count", 0) * frame_bytes)
    return Layout()


def _ogg(file: BinaryIO, position: int, size: int) -> Layout:
    ended = False
    while (page := read_at(file, position, 27 + 255)).startswith(b"OggS") and len(page) >= 27:
        flags, segments = page[5], page[26]
        if ended and flags & 2:  # libsndfile would stop after the first.
            raise AudioError("holds several Ogg streams, one after another. Convert it to a single FLAC file")
        ended = bool(flags & 4)
        position += 27 + segments + sum(page[27 : 27 + segments])
    require(size, position)
    if not ended:
        raise truncated("its Ogg stream has no last page")
    return Layout("ogg")


class _Mp3Scan(FileView):
    """Follows libsndfile's reads, which alternate between a frame's 4-byte header and its body."""

    ends_inside_frame = _follows_header = False

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        if count < len(buffer):
            is_header = len(buffer) == 4 and buffer[:count].startswith(b"\xff")
            self.ends_inside_frame |= is_header or self._follows_header
        self._follows_header = count == 4 and bool(_MP3_SYNC.match(buffer[:]))
        return count


def _mp3(file: BinaryIO, start: int) -> Layout:
    """libsndfile stops at the count in the Xing tag or, with no tag, at an estimate from the file's size."""
    head = read_at(file, start, 48)
    tag = re.search(rb"(?:Xing|Info)\0\0\0(.)(....)", head, re.DOTALL)
    # Given neither a tag nor a size, it counts the frames.
    untagged = head[: tag.start()] + bytes(4) if tag else b""
    with _Mp3Scan(file, untagged, start + len(untagged)) as view:
        view.size = 0
        scan = soundfile.info(view)
    if view.ends_inside_frame:
        raise truncated("it ends inside an MP3 frame")
    frame_samples = 1152 if scan.samplerate >= 32000 else 576
    count = scan.frames // frame_samples
    if tag and tag[1][0] & 1:
        promised, count = int.from_bytes(tag[2]), count - 1
        if count < promised - 1:
            raise truncated(f"its header promises {promised:,} MP3 frames, but it has {count:,}")
        if count <= promised + 1:
            return Layout()
        # Files joined end to end: the tag counts only the first.
        header = head[: tag.start()] + struct.pack(">4sIIx", b"Xing", 1, count)
        return Layout(None, header, start + len(header), count * frame_samples)
    # A frame of the same stream, with bitrate index 9, that holds just a tag with the true count.
    mono, kilobits = scan.channels == 1, 128 if frame_samples == 1152 else 80
    tag_at = 4 + ((17 if mono else 32) if frame_samples == 1152 else (9 if mono else 17))
    header = bytes((0xFF, head[1] | 1, 0x90 | head[2] & 0x0C, head[3])).ljust(tag_at, b"\0")
    header += struct.pack(">4sII", b"Xing", 1, count)
    frame_bytes = frame_samples * 125 * kilobits // scan.samplerate
    return Layout(None, header.ljust(frame_bytes, b"\0"), start, scan.frames)
