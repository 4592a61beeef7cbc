"""A stand-in for a network. It hears tones exactly, so a word that is cut short comes out wrong."""

import numpy as np

from asrkit.decoding import Decoded
from asrkit.inference._backend import Backend
from asrkit.inference._detector import TICK, VoiceDetector
from tests.tiny import TOKENIZER

RATE, FRAME, LETTER_FRAMES = 8000, 320, 3
LETTERS = "abcde"
SPACE = TOKENIZER.encode("a a")[-2]
_IDS = {letter: TOKENIZER.encode(letter)[-1] for letter in LETTERS}
_TONES = {symbol: 250 * (1 + place) for place, symbol in enumerate(" " + LETTERS)}
_SECOND_VOICE = 3000  # Hz. It sounds along with all that the second speaker says.


def say(words, pauses=None, speaker=0):
    """The audio, and when each word begins. A tone stands for the space too, so only `pauses` are quiet."""
    time, parts, starts = np.arange(LETTER_FRAMES * FRAME) / RATE, [], []
    for index, word in enumerate(words):
        starts.append(sum(map(len, parts)) / RATE)
        parts += [0.3 * np.sin(2 * np.pi * _TONES[symbol] * time) for symbol in word + " "]
        parts.append(np.zeros(FRAME * (pauses or {}).get(index, 0)))
    audio = np.concatenate(parts)
    audio += 0.05 * speaker * (audio != 0) * np.sin(2 * np.pi * _SECOND_VOICE * np.arange(len(audio)) / RATE)
    return (audio + np.random.default_rng(0).normal(0, 1e-3, len(audio))).astype(np.float32), starts


def random_words(count, seed, vocabulary=500):
    random = np.random.default_rng(seed)
    known = ["".join(random.permutation(list(LETTERS))[: random.integers(2, 5)]) for _ in range(vocabulary)]
    return random.choice(known, count).tolist()


class ToneDetector(VoiceDetector):
    """Takes tones for speech. Like the real one, it misses what is far below a window's loudest sound."""

    def __init__(self):
        super().__init__()
        self.windows = []

    def identity(self):
        return "tones"

    def _run(self, audio):
        self.windows.append(len(audio))
        ticks = audio[: len(audio) // TICK * TICK].reshape(-1, TICK)
        power = np.abs(np.fft.rfft(ticks - ticks.mean(1, keepdims=True))) ** 2  # In steps of 100 Hz.
        tones, voice = power[:, 2:17].sum(1), power[:, _SECOND_VOICE // 100]
        speech = (tones > 0.7 * power.sum(1)) & (tones > 1e-4 * power.sum(1).max())
        second = voice > 0.015 * tones
        speakers = np.roll(
            [speech & ~second, speech & second, 0 * speech], len(audio) % 3, 0
        )  # In any order.
        return 0.9 * np.column_stack([speech, *speakers])


class Listener(Backend):
    sample_rate, frame_seconds = RATE, FRAME / RATE

    def __init__(self, *, timed=True, max_seconds=None, letters=LETTERS):
        self.has_word_times, self.max_samples = timed, max_seconds and max_seconds * RATE
        self.heard, self.letters = [], letters

    def identity(self):
        return self.letters  # With another order, it is a model that spells otherwise.

    def greedy(self, audio, lengths):
        self.heard += lengths.tolist()
        return [self._hear(row[:length]) for row, length in zip(audio, lengths, strict=True)]

    def _hear(self, audio):
        spectra = np.abs(np.fft.rfft(audio[: len(audio) // FRAME * FRAME].reshape(-1, FRAME)))
        energies = spectra[:, [tone * FRAME // RATE for tone in _TONES.values()]]
        labels, previous = Decoded(), None
        for frame, row in enumerate(energies):
            label = [SPACE, *map(_IDS.get, self.letters)][row.argmax()] if row.max() > 1e-3 * FRAME else SPACE
            if label != previous:
                labels = labels.extended(label, -0.1, frame if self.has_word_times else None)
            previous = label
        return labels
