"""Telling speech from pauses, and from other sounds, in the latest seconds of live audio."""

import numpy as np
import soxr
from scipy.ndimage import uniform_filter1d

from asrkit.audio import has_speech
from asrkit.inference import VoiceDetector

TICK_SECONDS, WINDOW_SECONDS = 0.01, 3
_RATE, _TICK = 16000, 160  # The detector's.
_LEVEL_TICKS, _FLOOR_TICKS = 5, 60
_ABOVE_FLOOR_DB, _FAR_BELOW_DB, _WELL_BELOW_DB = 8.0, 35.0, 15.0
_STEADY_DB, _SILENCE_DB = 4.0, -55.0


def speech_ticks(
    detector: VoiceDetector | None, window: np.ndarray, rate: int, threshold: float, *, in_turn: bool
) -> np.ndarray:
    """Whether each tick of the window is speech. With no detector, any sound is.

    The detector takes a gap for speech until it has lasted about a second, so the level must agree: a tick
    is a pause if it is near the latest noise floor and well below the loudest sound, or far below that.
    """
    audio = soxr.resample(window, rate, _RATE)
    power = audio[: len(audio) // _TICK * _TICK].reshape(-1, _TICK).var(axis=1, dtype=np.float64)
    levels = 10 * np.log10(uniform_filter1d(power, _LEVEL_TICKS).clip(1e-12))
    floor, peak = np.percentile(levels[-_FLOOR_TICKS:], 10), levels.max()
    is_loud = levels > np.clip(floor + _ABOVE_FLOOR_DB, peak - _FAR_BELOW_DB, peak - _WELL_BELOW_DB)
    if detector is None:
        return is_loud & (levels > _SILENCE_DB)
    if not in_turn and np.ptp(levels) < _STEADY_DB:  # The detector would scale a room's hiss up to speech.
        return np.zeros_like(is_loud)
    return is_loud & (detector.speakers(audio)[:, 0] > threshold)


def is_surely_speech(detector: VoiceDetector, window: np.ndarray, rate: int) -> bool:
    """In so short a window the detector takes some noise for speech, so there must be a voice's pitch too."""
    return has_speech(window, rate) and bool(speech_ticks(detector, window, rate, 0.5, in_turn=False).any())
