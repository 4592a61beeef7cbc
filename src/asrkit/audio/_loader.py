"""From a file, its bytes or an array to float32 mono samples at the model's rate."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import soxr
from numpy.typing import ArrayLike

from asrkit.audio._containers import BLOCK_SAMPLES
from asrkit.audio._decoders import Decoder, Source, name_of, open_decoder
from asrkit.audio._repair import Mixer, levelled
from asrkit.audio._spill import gather, in_blocks
from asrkit.errors import AudioError

MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 128
MAX_HOURS = 12  # For one array; a stream has no limit.
OVERSHOOT_SECONDS = 0.5  # Segment times are often rounded up past the end. Kaldi allows as much.


@dataclass(frozen=True)
class AudioInfo:
    """A recording as it is stored. `frames` counts the samples of one channel."""

    sample_rate: int
    channels: int
    frames: int
    seconds: float


def load_audio(
    source: Source,
    *,
    sample_rate: int = 16000,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
    track: int | None = None,
    name: str | None = None,
) -> np.ndarray:
    """Decode a recording to float32 `[samples]`, on its container's clock: a gap or a late start is silence.

    Channels that cancel, floats on an integer scale and very quiet speech are repaired, with a warning.

    Args:
        source: A path, a file's bytes, or a seekable binary file, which is read from byte 0 and left open.
        offset, duration: A segment, in seconds.
        channel: The one to read, from 0. By default they are averaged.
        track: Which of a container's audio tracks to read, from 0. By default, the one that it marks so.
        name: What messages call the recording. By default, its path.

    Raises:
        AudioError: It cannot be decoded, or holds less audio than it should.
    """
    name = name or name_of(source)
    return gather(_pieces(source, name, sample_rate, offset, duration, channel, track, MAX_HOURS * 3600))


def stream_audio(
    path: Source,
    *,
    sample_rate: int = 16000,
    block_seconds: float = 30.0,
    channel: int | None = None,
    track: int | None = None,
    name: str | None = None,
) -> Iterator[np.ndarray]:
    """Yield the samples of `load_audio` in blocks of `block_seconds`, the last one shorter."""
    if not 0 < block_seconds < math.inf:
        raise AudioError(f"block_seconds must be above 0, not {block_seconds}.")
    size = max(1, round(block_seconds * sample_rate))
    pending, samples = [], 0
    for piece in _pieces(path, name or name_of(path), sample_rate, 0.0, None, channel, track, math.inf):
        pending.append(piece)
        samples += len(piece)
        if samples >= size:
            joined, samples = np.concatenate(pending), samples % size
            yield from joined[: len(joined) - samples].reshape(-1, size)
            pending = [joined[len(joined) - samples :]]
    if samples:
        yield np.concatenate(pending)


def probe_audio(source: Source, *, track: int | None = None, name: str | None = None) -> AudioInfo:
    """A recording's rate, channels and length. It is decoded only if its header gives no exact length."""
    with open_decoder(source, name or name_of(source), track) as decoder:
        _check_format(decoder.rate, decoder.channels)
        frames = decoder.count_frames()
        return AudioInfo(decoder.rate, decoder.channels, frames, frames / decoder.rate)


def conform_audio(
    array: ArrayLike, rate: int, *, sample_rate: int = 16000, amplify: bool = True
) -> np.ndarray:
    """Turn `[samples]`, `[samples, channels]` or `[channels, samples]` at `rate` into float32 `[samples]`.

    Integers are scaled by the range of their type. 64-bit integers, which is what a Python list
    becomes, are taken as 16-bit samples. The repairs are those of `load_audio`.

    Args:
        amplify: False for a piece of a live stream, which cannot tell whether the whole is quiet.
    """
    try:
        samples = _to_float(np.asarray(array))
        if samples.ndim == 1:
            samples = samples[:, None]
        if samples.ndim != 2:
            raise AudioError(f"has shape {samples.shape}; give [samples] or [samples, channels]")
        if samples.size and samples.shape[0] < samples.shape[1]:
            samples = samples.T
        _check_format(rate, samples.shape[1] if samples.size else 1)
        name, rate = "The audio array", int(rate)
        mix, size = Mixer(rate, name), BLOCK_SAMPLES // max(samples.shape[1], 1)
        blocks = [mix(block) for block in in_blocks(samples, size) if block.size]
        pieces = _resample(levelled(lambda: blocks, rate, name, amplify=amplify), rate, sample_rate)
        return np.concatenate([np.empty(0, np.float32), *pieces])
    except AudioError as error:
        raise AudioError(f"The audio array {error}.") from None


def _to_float(array: np.ndarray) -> np.ndarray:
    kind, bits = array.dtype.kind, 8 * array.dtype.itemsize
    if kind not in "fiu":
        raise AudioError(f"holds {array.dtype}, not floats or integers")
    with np.errstate(over="ignore"):  # Infinities are refused later.
        samples = array.astype(np.float32, copy=False)
    if kind == "f":
        return samples
    if bits == 64:
        if kind == "u" or np.abs(samples).max(initial=0) > 32768:
            raise AudioError(f"holds {array.dtype} of unknown scale. Give int16, int32 or floats within ±1")
        bits = 16
    return samples / 2.0 ** (bits - 1) - (1.0 if kind == "u" else 0.0)


def _check_format(rate: int, channels: int) -> None:
    if rate is None:
        raise AudioError("needs its sample rate, in Hz")
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"has a rate of {rate:,} Hz, outside the limits of {MIN_RATE:,} to {MAX_RATE:,} Hz")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"has {channels:,} channels, outside the limits of 1 to {MAX_CHANNELS}")


def _pieces(
    source: Source,
    name: str,
    sample_rate: int,
    offset: float,
    duration: float | None,
    channel: int | None,
    track: int | None,
    most_seconds: float,
) -> Iterator[np.ndarray]:
    """The one way from a file to samples: decode, mix, level, resample."""
    with open_decoder(source, name, track) as decoder:
        _check_format(decoder.rate, decoder.channels)
        rate, mix = decoder.rate, Mixer(decoder.rate, name)
        too_long = AudioError(f"is longer than the limit of {MAX_HOURS} hours. Give it as segments")
        if (duration if duration is not None else (decoder.frames or 0) / rate - offset) > most_seconds:
            raise too_long
        blocks = levelled(lambda: map(mix, _segment(decoder, offset, duration, channel)), rate, name)
        samples = 0
        for piece in _resample(blocks, rate, sample_rate):
            samples += len(piece)
            if samples > most_seconds * sample_rate:
                raise too_long
            yield piece


def _segment(
    decoder: Decoder, offset: float, duration: float | None, channel: int | None
) -> Iterator[np.ndarray]:
    rate, length = decoder.rate, duration or 0.0
    if not (0 <= offset < 1e9 and length >= 0):
        raise AudioError(f"cannot be read from {offset} s for {duration} s")
    if channel is not None and not 0 <= channel < decoder.channels:
        raise AudioError(f"has no channel {channel} (counting from 0); it has {decoder.channels}")
    start = round(offset * rate)
    stop = None if duration is None else start + round(duration * rate)

    def check_segment(frames: int) -> None:
        if (start and start >= frames) or (stop or 0) > frames + OVERSHOOT_SECONDS * rate:
            span = f"from {offset:g} s" + ("" if duration is None else f" to {offset + duration:g} s")
            raise AudioError(f"ends before the segment {span}: it has at most {frames / rate:g} s")

    if decoder.frames is not None:
        check_segment(decoder.frames)
    reached = 0
    for position, block in decoder.blocks(start, stop):
        reached = position + len(block)
        block = block[max(0, start - position) : None if stop is None else max(0, stop - position)]
        if len(block):
            yield block if channel is None else block[:, channel : channel + 1]
    if decoder.frames is None:
        check_segment(reached or start)


def _resample(blocks: Iterable[np.ndarray], rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    if not MIN_RATE <= sample_rate <= MAX_RATE:
        raise AudioError(f"cannot be resampled to {sample_rate} Hz; give {MIN_RATE:,} to {MAX_RATE:,} Hz")
    if rate == sample_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(rate, sample_rate, 1, dtype="float32", quality="HQ")
    for block in blocks:
        yield resampler.resample_chunk(block)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
