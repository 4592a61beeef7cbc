"""Synthetic noises and music, in which nothing is said."""

import numpy as np
from scipy import signal

RATE = 16000
LEVEL = 0.05  # About that of read speech.
SCALE = 0, 2, 4, 5, 7, 9, 11, 12, 14, 16, 19, 24


def sounds(seed: int, seconds: int = 10) -> dict[str, np.ndarray]:
    random, time = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE

    def noise(slope: float = 0.0) -> np.ndarray:
        spectrum = np.fft.rfft(random.normal(size=len(time)))
        return np.fft.irfft(spectrum / (1 + np.arange(len(spectrum))) ** slope)

    def phase(hertz: np.ndarray) -> np.ndarray:
        return 2 * np.pi * np.cumsum(hertz) / RATE

    def wave(hertz: float) -> np.ndarray:
        return np.sin(2 * np.pi * hertz * time)

    def clicks(per_second: int) -> np.ndarray:
        click = noise()[:300] * np.exp(-np.arange(300) / 50)
        return np.convolve(random.random(len(time)) < per_second / RATE, click, "same")

    def notes(step: float, harmonics: int, decay: float, voices: int, vibrato: float = 0.0) -> np.ndarray:
        music = np.zeros(len(time))
        for start in np.arange(0, len(time), round(step * RATE)).repeat(voices):
            since = time[: min(round(2 * step * RATE), len(time) - start)]
            angle = phase(110 * 2 ** (random.choice(SCALE) / 12) * (1 + vibrato * wave(5.5)[: len(since)]))
            tone = sum(np.sin(n * angle) / n for n in range(1, harmonics))
            music[start : start + len(since)] += tone * np.exp(-decay * since) * np.minimum(1, 50 * since)
        return music

    drums = noise() * np.exp(-25 * (time % 0.25)) + 2 * wave(60) * np.exp(-12 * (time % 0.5))
    speech_band = signal.lfilter(*signal.butter(2, [300, 3000], "band", fs=RATE), noise())
    made = {
        "white noise": noise(),
        "pink noise": noise(0.5),
        "wind": noise(0.8) * (1.2 + wave(0.4)),
        "pulsing noise": speech_band * np.maximum(0, wave(4)),
        "hum": sum(wave(50 * n) / n for n in range(1, 20)),
        "engine": signal.sawtooth(phase(150 + 40 * wave(0.9))),
        "siren": np.sin(phase(800 + 300 * wave(0.7))),
        "dialling": (wave(697) + wave(1209)) * (time % 0.3 < 0.15),
        "birds": np.sin(phase(2500 + 6000 * (time % 0.2))) * (time % 1 < 0.6),
        "typing": clicks(6),
        "applause": clicks(200),
        "drums": drums,
        "piano": notes(0.3, 8, 4, 2),
        "violin": notes(0.5, 16, 1, 1, vibrato=0.015),
        "organ": notes(1, 6, 0, 3),
        "band": notes(0.25, 10, 3, 3, vibrato=0.01) + 2 * drums,
    }
    return {name: (LEVEL * x / x.std()).clip(-1, 1).astype(np.float32) for name, x in made.items()}
