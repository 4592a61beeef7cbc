"""Telling speech from silence and from noise, with no model, so that preparing needs no download."""

from typing import Literal

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.audio._spill import in_blocks

QUIET_LEVEL = 10 ** (-50 / 20)
_HUM_LEVEL = 10 ** (-35 / 20)  # A steady sound below this is a room's or a line's own.
_LOUD_FRAMES = 5  # Of 20 ms. A knock on the microphone is shorter.
_CLICK_FRAMES = 2  # Whatever lasts longer may be a clipped word.
_STRETCH_SECONDS = 10

_RATE, _WINDOW, _HOP, _FFT = 8000, 320, 80, 1024
_BAND = slice(10, 256)  # 80 to 2,000 Hz, where the harmonics of a voice are clearest.
_LAGS = slice(16, 134)  # Pitches from 500 down to 60 Hz.
_VOICED = 0.2  # The autocorrelation at the pitch's lag.
_SYLLABLE_DB = 10.0
_HELD_FRAMES = 4
_GLIDE, _JUMP = 0.01, 0.06  # Changes of log pitch: the least over the held frames, and the most in one.
_FEWEST_GLIDES, _GLIDING_SHARE = 4, 0.3
_PURE_SHARE = 0.75

Spoiled = Literal["text_over_silence", "speech_without_text"]
#: Each verdict in words, as in "3 utterances with ...".
SPOILED: dict[Spoiled, str] = {
    "text_over_silence": "with a transcript over silence",
    "speech_without_text": "with an empty transcript over speech",
}


def spoiled(samples: np.ndarray, sample_rate: int, text: str) -> Spoiled | None:
    """Why this audio and this transcript cannot belong together, if so. No text over noise is sound."""
    stretches = in_blocks(samples, _STRETCH_SECONDS * sample_rate)
    if not text.strip():
        return "speech_without_text" if any(has_speech(each, sample_rate) for each in stretches) else None
    is_silent = len(samples) and all(_is_silent(each, sample_rate) for each in stretches)
    return "text_over_silence" if is_silent else None


def loud_level(samples: np.ndarray, rate: int) -> float:
    """The RMS, without any offset, that the loudest tenth of a second reaches."""
    return float(np.sort(_frame_levels(samples, rate))[-_LOUD_FRAMES:][0])


def _frame_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    size = min(rate // 50, len(samples))
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    with np.errstate(over="ignore", invalid="ignore"):
        power = np.einsum("ij,ij->i", frames, frames) / size - (np.einsum("ij->i", frames) / size) ** 2
    return np.sqrt(np.abs(np.fmin(power, np.inf)))  # What overflowed is loud.


def _is_silent(samples: np.ndarray, rate: int) -> bool:
    levels = np.sort(_frame_levels(samples, rate))
    level = levels[-_CLICK_FRAMES - 1 :][0]
    if level < QUIET_LEVEL:
        return not has_speech(samples, rate)
    return bool(level < _HUM_LEVEL and level < 2 * np.percentile(levels, 10))


def has_speech(samples: np.ndarray, rate: int) -> bool:
    """Whether a voice is heard, at whatever level. Whispers are missed, and singing may count."""
    stretches = in_blocks(samples, _STRETCH_SECONDS * rate)
    return any(np.ptp(each) > 0 and _is_voice(each, rate) for each in stretches)


def _is_voice(samples: np.ndarray, rate: int) -> bool:
    """A voice has syllables, harmonics and a pitch that glides. Noise has no pitch, and notes hold theirs."""
    samples = soxr.resample(samples / np.abs(samples).max(), rate, _RATE)
    if len(samples) < _WINDOW + _HOP * (_HELD_FRAMES + _FEWEST_GLIDES):
        return False
    frames = sliding_window_view(samples, _WINDOW)[::_HOP]
    frames = (frames - frames.mean(axis=1, keepdims=True)) * np.hanning(_WINDOW).astype(np.float32)
    spectra = np.zeros((len(frames), _FFT // 2 + 1), np.float32)
    spectra[:, _BAND] = np.abs(np.fft.rfft(frames, _FFT)[:, _BAND])
    decibels = 10 * np.log10(np.square(spectra).sum(axis=1) + 1e-20)
    if np.ptp(np.percentile(decibels, [10, 95])) < _SYLLABLE_DB:
        return False

    pitch, voiced = _pitch(spectra)
    voiced &= decibels > np.sort(decibels)[-2 * _LOUD_FRAMES :][0] - 30
    continues = voiced[1:] & voiced[:-1] & (np.abs(np.diff(pitch)) < _JUMP)
    held = sliding_window_view(continues, _HELD_FRAMES).all(axis=1)
    glides = held & (np.abs(pitch[_HELD_FRAMES:] - pitch[:-_HELD_FRAMES]) > _GLIDE)
    if glides.sum() < max(_FEWEST_GLIDES, _GLIDING_SHARE * held.sum()):
        return False

    # A siren or a drum glides too, but as one pure tone.
    gliding = spectra[:-_HELD_FRAMES][glides]
    near_peak = np.abs(np.arange(gliding.shape[1]) - gliding.argmax(axis=1, keepdims=True)) <= 8
    return bool(np.median((gliding * near_peak).sum(axis=1) / gliding.sum(axis=1)) < _PURE_SHARE)


def _pitch(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From magnitudes `[T, F]`, each frame's log period, and whether it has one: `[T]` each."""
    # Magnitudes in place of powers keep one strong formant from passing for the pitch.
    correlation = np.fft.irfft(spectra)
    lag, rows = _LAGS.start + correlation[:, _LAGS].argmax(axis=1), np.arange(len(spectra))
    before, peak, after = (correlation[rows, lag + step] for step in (-1, 0, 1))
    voiced = (peak > _VOICED * correlation[:, 0]) & (peak > before) & (peak > after)
    # The top of the parabola through the three gives the lag to a fraction of a sample.
    fraction = np.divide(before - after, 2 * (before - 2 * peak + after), np.zeros(len(lag)), where=voiced)
    return np.log(lag + fraction), voiced
