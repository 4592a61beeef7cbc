"""Synthesise the quickstart's word bank. Needs espeak-ng: `python scripts/make_word_bank.py`.

Every voice says every word once. The clips go end to end into one Opus file, with an index beside it.
"""

import io
import json
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

FOLDER = Path(__file__).parents[1] / "src/asrkit/quickstart"
SAMPLE_RATE = 16_000
WORDS = "zero one two three four five six seven eight nine yes no stop play"
ACCENTS = "en-US en en-GB-x-rp en-US-nyc en-GB-x-gbclan"
# No whispers or robots. A dev variant has no twin (such as Gene and Gene2) among the training ones.
VARIANTS = {
    "train": "m1 m2 m4 m5 m6 m8 f1 f3 f5 Alex Andrea Andy Diogo Gene Henrique Jacky Lee Mario Mike Nguyen "
    "anika antonio aunty belinda grandpa gustave iven linda max michel miguel quincy",
    "dev": "m3 m7 f2 f4 Annie Denis Hugo Michael",
}
VOICES_PER_VARIANT = {"train": 2, "dev": 1}
PITCHES = {"train": (30, 71), "dev": (40, 61)}
WORDS_PER_MINUTE = {"train": (145, 206), "dev": (160, 191)}
GAP = np.zeros(SAMPLE_RATE // 25)  # Keeps the codec from smearing one word into the next.


def speak(word: str, voice: dict) -> np.ndarray:
    """The word with its silence trimmed, at a fixed peak."""
    command = ["espeak-ng", "--stdout", "-a", "60", "-v", f"gmw/{voice['accent']}+{voice['variant']}"]
    command += ["-p", str(voice["pitch"]), "-s", str(voice["words_per_minute"]), word]
    samples, rate = soundfile.read(
        io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout)
    )
    samples = soxr.resample(samples, rate, SAMPLE_RATE)
    samples *= 0.7 / np.abs(samples).max()
    audible = np.flatnonzero(np.abs(samples) > 0.007)
    return samples[audible[0] : audible[-1] + 1]


def main() -> None:
    rng = np.random.default_rng(0)
    accents = ACCENTS.split()
    voices: list[dict] = []
    clips, position = [GAP], len(GAP)
    for split, variants in VARIANTS.items():
        for variant in variants.split() * VOICES_PER_VARIANT[split]:
            voice: dict = {
                "split": split,
                "variant": variant,
                "accent": accents[len(voices) % len(accents)],
                "pitch": int(rng.integers(*PITCHES[split])),
                "words_per_minute": int(rng.integers(*WORDS_PER_MINUTE[split])),
                "spans": [],
            }
            for word in WORDS.split():
                clip = speak(word, voice)
                voice["spans"].append([position, position + len(clip)])
                clips += [clip, GAP]
                position += len(clip) + len(GAP)
            voices.append(voice)

    audio = FOLDER / "words.opus"
    with soundfile.SoundFile(
        audio, "w", SAMPLE_RATE, 1, "OPUS", format="OGG", compression_level=0.93
    ) as file:
        for clip in clips:
            file.write(clip)
    rows = ",\n".join(json.dumps(voice, separators=(",", ":")) for voice in voices)
    (FOLDER / "words.json").write_text(f'{{"words": {json.dumps(WORDS.split())}, "voices": [\n{rows}\n]}}\n')
    print(f"{len(voices)} voices, {position / SAMPLE_RATE:.0f} s, {audio.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
