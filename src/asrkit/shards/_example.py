"""One utterance as a TFRecord that holds a `tf.train.Example`, written without loading TensorFlow."""

import struct

import numpy as np

from asrkit.shards._framing import checksum
from asrkit.shards._reader import PCM


def quantise(audio: np.ndarray) -> tuple[bytes, float]:
    """16-bit samples, and the gain that restores them. 16-bit sources are kept exactly, and nothing clips."""
    scaled = audio * np.float32(32768)
    if scaled.min(initial=0) >= -32768 and scaled.max(initial=0) <= 32767:
        pcm = scaled.astype(PCM)
        if np.array_equal(pcm, scaled):
            return pcm.tobytes(), 1 / 32768
    gain = max(np.abs(audio).max() / np.float32(32767), np.finfo(np.float32).tiny)
    return np.rint(audio / gain).astype(PCM).tobytes(), float(gain)


def encode_record(
    *, id: str, text: str, speaker: str, sample_rate: int, gain: float, pcm: bytes
) -> tuple[bytes, int]:
    """The framed record and its checksum. The samples come last, so a reader finds them without parsing."""
    features = {
        "id": _bytes_feature(id.encode()),
        "text": _bytes_feature(text.encode()),
        "speaker": _bytes_feature(speaker.encode()),
        "sample_rate": _field(3, _field(1, _varint(sample_rate))),
        "gain": _field(2, _field(1, struct.pack("<f", gain))),
        "audio": _bytes_feature(pcm),
    }
    entries = (_field(1, _field(1, name.encode()) + _field(2, value)) for name, value in features.items())
    example = _field(1, b"".join(entries))
    length, crc = struct.pack("<Q", len(example)), checksum(example)
    return b"".join([length, struct.pack("<I", checksum(length)), example, struct.pack("<I", crc)]), crc


def _bytes_feature(content: bytes) -> bytes:
    return _field(1, _field(1, content))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protocol buffer field."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
