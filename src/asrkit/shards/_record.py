"""One utterance as a TFRecord that holds a `tf.train.Example`."""

import struct

import google_crc32c
import numpy as np

from asrkit.shards._example import Example

PCM = np.dtype("<i2")
CHECKSUM_BYTES = 4
HEADER_BYTES = 8 + CHECKSUM_BYTES


def checksum(content: bytes) -> int:
    """The masked CRC-32C of the TFRecord format."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(size: int, crc: int) -> tuple[bytes, bytes]:
    """What comes before and after an example of `size` bytes."""
    return struct.pack("<QI", size, checksum(struct.pack("<Q", size))), struct.pack("<I", crc)


def quantise(audio: np.ndarray) -> tuple[bytes, float]:
    """16-bit samples, and the gain that restores them. 16-bit sources are kept exactly, and nothing clips."""
    if audio.min(initial=0) >= -1 and audio.max(initial=0) <= 32767 / 32768:
        scaled = audio * np.float32(32768)
        pcm = scaled.astype(PCM)
        if np.array_equal(pcm, scaled):
            return pcm.tobytes(), 1 / 32768
    gain = max(np.abs(audio).max() / np.float32(32767), np.finfo(np.float32).tiny)
    return np.rint(audio / gain).astype(PCM).tobytes(), float(gain)


def encode_record(
    *, id: str, text: str, speaker: str, sample_rate: int, gain: float, pcm: bytes
) -> tuple[bytes, int]:
    """The framed record and its checksum."""
    facts, audio = Example(), Example()
    for name, value in ("id", id), ("text", text), ("speaker", speaker):
        facts.features.feature[name].bytes_list.value.append(value.encode())
    facts.features.feature["sample_rate"].int64_list.value.append(sample_rate)
    facts.features.feature["gain"].float_list.value.append(gain)
    audio.features.feature["audio"].bytes_list.value.append(pcm)
    # Messages laid end to end are read as one. With the samples last, a reader finds them without parsing.
    example = facts.SerializeToString(deterministic=True) + audio.SerializeToString()
    crc = checksum(example)
    before, after = frame(len(example), crc)
    return before + example + after, crc
