"""Hold a file to its own account of its length, since decoders read a truncated file as a short one."""

import re
from dataclasses import dataclass
from typing import BinaryIO, Literal

from asrkit.audio._view import read_at
from asrkit.errors import AudioError

BLOCK_SAMPLES = 1 << 19
LEAD_IN_SECONDS = 1  # After a seek, a lossy decoder needs earlier frames to settle.

MPEG_SYNC = re.compile(rb"\0*\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]")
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
    sentinel: bytes = b""  # Appended to a file, it gives FFmpeg more to read only if the file is cut short
    packets: int = 0  # As many as its header promises
    needs_ffmpeg: bool = False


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
    if MPEG_SYNC.match(head):
        return _mp3(head, start)
    if re.match(rb"\0*\xff[\xf0\xf1\xf8\xf9]", head):
        return Layout("aac", sentinel=_ZEROS, needs_ffmpeg=True)
    if head[4:8] == b"ftyp":
        if re.search(rb"\0\0..moof(?!.*mdat)", read_at(file, max(0, size - 65536), 65536), re.DOTALL):
            raise truncated("its last fragment has no samples")
        return Layout("mp4", sentinel=_ZEROS, needs_ffmpeg=True)
    if segment := re.match(rb"\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67(.{8})", head, re.DOTALL):
        width = 9 - segment[1][0].bit_length()
        unknown = (1 << 7 * width) - 1  # As in a browser's recording.
        if (length := int.from_bytes(segment[1][:width]) & unknown) == unknown:
            return Layout("matroska", sentinel=_HIDDEN_CLUSTER, needs_ffmpeg=True)
        require(size, segment.start(1) + width + length)
        return Layout("matroska", needs_ffmpeg=True)
    return Layout("amr", needs_ffmpeg=True) if head.startswith(b"#!AMR") else Layout()


def truncated(evidence: str) -> AudioError:
    return AudioError(f"is truncated: {evidence}. Copy or download it again")


def undecodable(decoder: str, words: str) -> AudioError:
    """A decoder says the same of damage and of a codec that it lacks, so its words are only quoted."""
    quoted = f"{decoder}: {words.rstrip('.')}"
    return AudioError(f"cannot be decoded as audio ({quoted}). If it plays, convert it to FLAC")


def no_track(track: int, count: int) -> AudioError:
    return AudioError(f"has no audio track {track} (counting from 0); it has {count}")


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
        return Layout("wav", needs_ffmpeg=codec == _MP3_IN_WAV)
    if size > 0xFFFFFFFF:
        raise AudioError("is a WAV file of over 4 GiB, which its header cannot describe. Save it as FLAC")
    header = read_at(file, start, body - start - 4)
    return Layout("wav", header + present.to_bytes(4, order), body, needs_ffmpeg=codec == _MP3_IN_WAV)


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


def _mp3(head: bytes, start: int) -> Layout:
    tag = re.search(rb"(?:Xing|Info)\0\0\0(.)(....)", head[:48], re.DOTALL)
    packets = int.from_bytes(tag[2]) if tag and tag[1][0] & 1 else 0
    return Layout("mp3", body=start, sentinel=_ZEROS, packets=packets, needs_ffmpeg=True)
