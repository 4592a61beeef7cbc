"""One utterance as a TFRecord that holds a `tf.train.Example`."""

import hashlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np

from asrkit.audio import gather, in_blocks
from asrkit.shards._example import Example

PCM = np.dtype("<i2")
CHECKSUM_BYTES = 4
HEADER_BYTES = 8 + CHECKSUM_BYTES


class Record(NamedTuple):
    content: np.ndarray  # [bytes], framed
    checksum: int
    gain: float
    audio_hash: int


def checksum(content: bytes) -> int:
    """The masked CRC-32C of the TFRecord format."""
    return masked(google_crc32c.value(content))


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(size: int, crc: int) -> tuple[bytes, bytes]:
    """What comes before and after an example of `size` bytes."""
    return struct.pack("<QI", size, checksum(struct.pack("<Q", size))), struct.pack("<I", crc)


def encode_record(audio: np.ndarray, sample_rate: int, strings: dict[str, str]) -> Record:
    """Block by block, since a recording may last hours."""
    gain, facts, size = _gain(audio), Example(), len(audio) * PCM.itemsize
    for name, value in strings.items():
        facts.features.feature[name].bytes_list.value.append(value.encode())
    facts.features.feature["sample_rate"].int64_list.value.append(sample_rate)
    facts.features.feature["gain"].float_list.value.append(gain)
    # Messages laid end to end are read as one. With the samples last, a reader finds them without parsing.
    opening = facts.SerializeToString(deterministic=True) + _audio_opening(size)
    crc, digest = google_crc32c.value(opening), hashlib.sha256()

    def parts() -> Iterator[bytes]:
        nonlocal crc
        yield frame(len(opening) + size, 0)[0] + opening
        for block in in_blocks(audio):
            pcm = np.rint(block / np.float32(gain)).astype(PCM).tobytes()
            crc = google_crc32c.extend(crc, pcm)
            digest.update(pcm)
            yield pcm
        yield frame(0, masked(crc))[1]

    content = gather((np.frombuffer(part, np.uint8) for part in parts()), np.uint8)
    return Record(content, masked(crc), gain, int.from_bytes(digest.digest()[:8], "little"))


def _gain(audio: np.ndarray) -> float:
    """The value of one step of the 16-bit samples. 16-bit sources are kept exactly, and nothing clips."""
    if all(map(_is_16_bit, in_blocks(audio))):
        return 1 / 32768
    peak = max(np.abs(block).max() for block in in_blocks(audio))
    return float(max(peak / np.float32(32767), np.finfo(np.float32).tiny))


def _is_16_bit(block: np.ndarray) -> bool:
    if block.min() < -1 or block.max() > 32767 / 32768:
        return False
    scaled = block * np.float32(32768)
    return np.array_equal(np.rint(scaled), scaled)


def _audio_opening(size: int) -> bytes:
    """An Example whose only feature is "audio", up to where its `size` bytes begin."""
    opening = b""
    # From the inside out: BytesList.value, Feature.bytes_list, the map's key and value, its entry, features.
    for tag in b"\x0a", b"\x0a", b"\x0a\x05audio\x12", b"\x0a", b"\x0a":
        opening = tag + _varint(len(opening) + size) + opening
    return opening


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
