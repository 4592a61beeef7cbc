"""Test signals, and files made of them."""

import io

import av
import numpy as np
import soundfile


def chirp(seconds, rate=16000, pitch=200.0):
    """A rising tone, known in closed form at any rate, in which any shift of time shows."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (pitch * time + 60 * time**2))).astype(np.float32)


def encode(samples, rate=16000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, subtype=subtype, **options)
    return file.getvalue()


def encode_with_ffmpeg(path, samples, rate, container, codec, bit_rate=None, **options):
    with av.open(str(path), "w", container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        if bit_rate:
            stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def voice(seconds, rate=16000, pitch=120.0):
    """Synthetic syllables: harmonics of a gliding pitch, with pauses between them. The peak is 0.3."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.2 * np.sin(2 * np.pi * 1.3 * time))) / rate
    sound = sum(np.sin(k * phase) / k for k in range(1, 12)) * np.sin(2 * np.pi * 2.5 * time).clip(0)
    return (0.3 * sound / np.abs(sound).max()).astype(np.float32)


def noise(seconds, level, rate=16000, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * rate)).astype(np.float32)


def error(actual, expected, edge=400):
    """The RMS difference, away from the ends, where filters ring."""
    end = min(len(actual), len(expected)) - edge
    return float(np.sqrt(np.mean((actual[edge:end] - expected[edge:end]) ** 2)))
