"""The frame around each record of a TFRecord file."""

import google_crc32c

CHECKSUM_BYTES = 4
HEADER_BYTES = 8 + CHECKSUM_BYTES


def checksum(content: bytes) -> int:
    """The masked CRC-32C of the TFRecord format."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
