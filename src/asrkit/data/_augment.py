"""Speed perturbation, reverberation and noise: pure functions of a waveform and its seed."""

import dataclasses
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soxr

from asrkit._console import log
from asrkit.corpora import AudioFile, Utterance, is_audio_name
from asrkit.data._prepare import prepare, prepare_entries
from asrkit.errors import ConfigError, DataError
from asrkit.shards import Shards, is_prepared

_MAX_RESPONSE_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class Noise:
    """Add part of a recording from `folder`, at a signal-to-noise ratio drawn evenly from `snr_db`."""

    folder: str | os.PathLike[str]
    probability: float = 0.5
    snr_db: tuple[float, float] = (5.0, 20.0)

    def __post_init__(self) -> None:
        _check_probability("noise", self.probability)
        if len(self.snr_db) != 2 or not -math.inf < self.snr_db[0] <= self.snr_db[1] < math.inf:
            raise ConfigError(f"The noise's snr_db is {self.snr_db}; give (low, high), such as (5, 20).")


@dataclasses.dataclass(frozen=True)
class Reverb:
    """Convolve with a room impulse response from `folder`. Length, timing and power stay as they were."""

    folder: str | os.PathLike[str]
    probability: float = 0.5

    def __post_init__(self) -> None:
        _check_probability("reverberation", self.probability)


class Augmenter:
    def __init__(
        self,
        *,
        sample_rate: int,
        noise: Noise | None,
        reverb: Reverb | None,
        cache_dir: str | os.PathLike[str] | None,
    ) -> None:
        self._sample_rate = sample_rate
        self._noise = (noise, _Sounds(noise.folder, "noise", sample_rate, cache_dir)) if noise else None
        self._reverb = (reverb, _Sounds(reverb.folder, "reverb", sample_rate, cache_dir)) if reverb else None
        #: The shards of the sounds, which `Noise` and `Reverb` also take as their `folder`.
        self.folders = {
            name: [pair[1].shards.path]
            for name, pair in (("noise", self._noise), ("reverb", self._reverb))
            if pair
        }

    def __call__(self, audio: np.ndarray, *, speed: float, length: int, seed: int) -> np.ndarray:
        """`[S]` to `[length]`, which is S / speed to the nearest sample."""
        if speed != 1:
            # The two extra samples cover the resampler's own rounding of the length.
            audio = soxr.resample(np.append(audio, np.zeros(2, np.float32)), speed, 1)[:length]
        if self._reverb:
            reverb, rooms = self._reverb
            random = np.random.default_rng([seed, 0])
            if random.random() < reverb.probability:
                audio = reverberate(audio, rooms.opening(random, _MAX_RESPONSE_SECONDS * self._sample_rate))
        if self._noise:
            noise, sounds = self._noise
            random = np.random.default_rng([seed, 1])
            if random.random() < noise.probability:
                excerpt = sounds.excerpt(random, len(audio))
                audio = audio + _with_rms(excerpt, _rms(audio) * 10 ** (-random.uniform(*noise.snr_db) / 20))
        return audio


def reverberate(audio: np.ndarray, response: np.ndarray) -> np.ndarray:
    # SciPy is slow to import, and most runs have no reverberation.
    from scipy.signal import fftconvolve

    direct_path = int(np.abs(response).argmax())
    wet = fftconvolve(audio, response)[direct_path : direct_path + len(audio)]
    return _with_rms(wet, _rms(audio)) if wet.any() else audio


def _rms(audio: np.ndarray) -> float:
    return math.sqrt(np.square(audio).mean())


def _with_rms(audio: np.ndarray, rms: float) -> np.ndarray:
    present = _rms(audio)
    return audio * np.float32(rms / present) if present else audio


def _check_probability(what: str, probability: float) -> None:
    if not 0 <= probability <= 1:
        raise ConfigError(f"The probability of {what} is {probability}; it must be from 0 to 1.")


class _Sounds:
    """A folder of recordings, kept as shards: a folder of any size costs no memory and no decoding."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        purpose: str,
        sample_rate: int,
        cache_dir: str | os.PathLike[str] | None,
    ) -> None:
        root = Path(folder).expanduser().absolute()
        fix = f"Set the {purpose} folder to one that holds audio files."
        if not root.is_dir():
            raise DataError(f"{root} is not a folder. {fix}")

        def files() -> Iterator[Utterance]:
            for path in sorted(root.rglob("[!.]*")):
                if is_audio_name(path.name) and path.is_file():
                    yield Utterance(path.relative_to(root).as_posix(), "", AudioFile(str(path)))

        self.shards: Shards = (
            prepare(root, sample_rate=sample_rate)
            if is_prepared(root)
            else prepare_entries(str(root), files, cache_dir=cache_dir, sample_rate=sample_rate)
        )
        self._usable = np.flatnonzero(self.shards.samples)
        if problems := self.shards.problems:
            log.warning("Left out %d %s files, such as %s", len(problems), purpose, problems[0].reason)
        if not len(self._usable):
            raise DataError(f"{root} holds no readable audio. {fix}")

    def opening(self, random: np.random.Generator, most: int) -> np.ndarray:
        index, samples = self._choose(random)
        return self.shards.excerpt(index, 0, min(samples, most))

    def excerpt(self, random: np.random.Generator, length: int) -> np.ndarray:
        """`[length]` from a random place in a random recording, looped if that is too short."""
        index, samples = self._choose(random)
        if samples >= length:
            return self.shards.excerpt(index, int(random.integers(samples - length + 1)), length)
        return np.resize(np.roll(self.shards.audio(index), random.integers(samples)), length)

    def _choose(self, random: np.random.Generator) -> tuple[int, int]:
        index = int(self._usable[random.integers(len(self._usable))])
        return index, int(self.shards.samples[index])
