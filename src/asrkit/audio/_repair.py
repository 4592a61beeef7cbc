"""Repairs of audio that decodes well, but that no model could hear. Other audio passes untouched."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from asrkit.audio._speech import QUIET_LEVEL, has_speech, loud_level
from asrkit.audio._warnings import AudioWarning, warn
from asrkit.errors import AudioError

# Beyond the scale of any integer format. Not far above, a spectrum's power overflows float32.
HUGE_PEAK = 2.0**32
LOUDEST_FLOAT = 16.0  # A float recorder or a mix may pass full scale, but not by more.
_SPEECH_LEVEL = 0.1
_SURVEY_SECONDS = 3600  # A small file can hold days of silence.
_HELD_BLOCKS = 2
# Channels cancel when their average has under this share of the power that unrelated ones would leave.
_CANCELLED_SHARE = 0.25
_SHORTEST_CANCELLING_SECONDS = 0.1  # In less, any two microphones can happen to be opposed.


class Mixer:
    """Averages channels, after inverting those that would cancel the strongest."""

    def __init__(self, rate: int, name: str) -> None:
        self._rate, self._name = rate, name
        self._signs: np.ndarray | None = None

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """`[frames, channels]` to `[frames]`."""
        if not (np.isfinite(block.min()) and np.isfinite(block.max())):
            raise AudioError("holds NaN or infinite samples")
        channels = block.shape[1]
        if channels == 1:
            return np.ascontiguousarray(block[:, 0])
        if len(block) >= _SHORTEST_CANCELLING_SECONDS * self._rate:
            self._align(block)
        if self._signs is not None:
            block = block * self._signs
        return sum((block[:, index] / channels for index in range(1, channels)), block[:, 0] / channels)

    def _align(self, block: np.ndarray) -> None:
        # Some of the frames tell as much as all. The odd step keeps clear of a test tone's period.
        covariance = np.cov(block[:: 1 + len(block) // 65536 * 6], rowvar=False)
        signs = np.ones(len(covariance)) if self._signs is None else self._signs
        if signs @ covariance @ signs >= _CANCELLED_SHARE * covariance.trace():
            return
        if self._signs is None:
            repair = "its channels cancel when they are averaged, so they were put in phase first"
            warn(AudioWarning("cancelling_channels", f"{self._name}: {repair}."))
        powers = covariance.diagonal()
        strongest = np.argmax(powers >= 0.9 * powers.max())  # Of about equal ones, always the first.
        self._signs = np.where(covariance[strongest] < 0, -1, 1).astype(np.float32)


class _Survey:
    """What the blocks so far tell of a recording's level."""

    def __init__(self, rate: int, amplify: bool) -> None:
        self._rate, self._amplify = rate, amplify
        self._peak = self._level = 0.0
        self._is_integers, self._has_speech = True, False
        self.seconds = 0.0

    def add(self, block: np.ndarray) -> None:
        self.seconds += len(block) / self._rate
        self._peak = max(self._peak, float(block.max()), -float(block.min()))
        self._level = max(self._level, loud_level(block, self._rate))
        if self._peak >= 1:
            self._is_integers = self._is_integers and np.array_equal(block, np.rint(block))
        if self._amplify and not self._has_speech and self._is_quiet:
            self._has_speech = has_speech(block, self._rate)

    @property
    def is_ordinary(self) -> bool:
        """Whether there is no need to hear more."""
        return not self._is_quiet and (self._peak < 1 or (self._peak <= 2 and not self._is_integers))

    @property
    def _is_quiet(self) -> bool:
        return self._level / self._full_scale < QUIET_LEVEL

    @property
    def _full_scale(self) -> float:
        if not (1 if self._is_integers else LOUDEST_FLOAT) < self._peak <= HUGE_PEAK:
            return 1.0
        return next(scale for scale in (2.0**15, 2.0**23, 2.0**31) if self._peak <= 2 * scale)

    def gains(self, name: str) -> tuple[float, float]:
        """What brings it to the scale of ±1, and what then amplifies it. Powers of two lose no bits."""
        scale, gain = self._full_scale, 1.0
        if self._peak > HUGE_PEAK:
            cause = f"its samples reach {self._peak:.0e}, and audio lies within ±1"
            warn(AudioWarning("huge_samples", f"{name}: {cause}. Scale it, or export it again."))
        if scale > 1:
            repair = f"its float samples reach {self._peak:,.0f}, so they were divided by {scale:,.0f}"
            warn(AudioWarning("integer_scale", f"{name}: {repair}."))
        if self._is_quiet and self._has_speech and self._level:
            gain = 2.0 ** round(math.log2(_SPEECH_LEVEL * scale / self._level))
            repair = f"its speech is very quiet, so it was amplified by {20 * math.log10(gain):.0f} dB"
            warn(AudioWarning("very_quiet", f"{name}: {repair}."))
        return 1 / scale, gain


def levelled(
    read: Callable[[], Iterable[np.ndarray]], rate: int, name: str, *, amplify: bool = True
) -> Iterator[np.ndarray]:
    """The mono blocks of `read()`, at one gain. Only a long recording that opens oddly is read twice."""
    survey, blocks, opening, count = _Survey(rate, amplify), iter(read()), [], 0
    for count, block in enumerate(blocks, start=1):
        survey.add(block)
        if count <= _HELD_BLOCKS:
            opening.append(block)
        if survey.is_ordinary or survey.seconds > _SURVEY_SECONDS:
            break
    scale, gain = survey.gains(name)
    for block in itertools.chain(opening, blocks) if count <= _HELD_BLOCKS else read():
        if scale != 1:
            block = block * np.float32(scale)
        if gain != 1 and loud_level(block, rate) * gain < 1:  # Not if it grows loud after the survey.
            # An offset or a click would be amplified far past full scale.
            block = ((block - np.median(block)) * np.float32(gain)).clip(-1, 1)
        yield block
