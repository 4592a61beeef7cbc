"""Small synthetic corpora."""

import json

import numpy as np
import soundfile

RATE = 16000


def tone(frequency, samples, amplitude=0.3):
    return (amplitude * np.sin(2 * np.pi * frequency * np.arange(samples) / RATE)).astype(np.float32)


def write_corpus(folder, waveforms, texts=None, *, prefix="u", subtype="PCM_16"):
    """Write WAV files named `<prefix><number>`, and return their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for number, waveform in enumerate(waveforms):
        name = f"{prefix}{number}.wav"
        soundfile.write(folder / name, waveform, RATE, subtype=subtype)
        text = "abc cab ba"[: 1 + number % 10].strip() if texts is None else texts[number]
        lines.append(json.dumps({"audio_filepath": name, "text": text, "speaker": f"s{number % 3}"}) + "\n")
    manifest = folder / "corpus.jsonl"
    manifest.write_text("".join(lines))
    return manifest


def write_tones(folder, count, *, seed=0, prefix="u"):
    """Tones of 0.1 to 0.5 s, each at a pitch of its own."""
    lengths = np.random.default_rng(seed).integers(1600, 8000, count)
    return write_corpus(folder, [tone(200 + 37 * i, n) for i, n in enumerate(lengths)], prefix=prefix)
