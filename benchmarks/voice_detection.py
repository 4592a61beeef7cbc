"""What the voice detector keeps from a model, and what it loses.

`sounds` lists the words that synthetic noises and music get. `utterances` transcribes a corpus's files.
`joined` makes them one recording, and `music` gives that a third of its time as those sounds. `lost` counts
the utterances of some corpora in which the detector finds no speech.
"""

import argparse
import os

import numpy as np
from harness.sounds import RATE, sounds

import asrkit
from asrkit import scoring
from asrkit.corpora import read_corpus
from asrkit.inference import VoiceDetector
from asrkit.inference._speech import SpeechTracker

ROWS = "sounds", "utterances", "joined", "music", "lost"


def with_sounds(waveforms: list[np.ndarray]) -> np.ndarray:
    """After every second utterance, with no pause, a sound of half their length."""
    choices, parts = list(sounds(0, 30).values()), []
    for index in range(0, len(waveforms), 2):
        pair = waveforms[index : index + 2]
        parts += [*pair, choices[index // 2 % len(choices)][: sum(map(len, pair)) // 2]]
    return np.concatenate(parts)


def report(name: str, references: list[str], transcripts: list) -> None:
    pairs = enumerate(zip(references, transcripts, strict=True))
    score = scoring.score(
        [scoring.Hypothesis(str(index), said, heard.text) for index, (said, heard) in pairs]
    )
    errors = f"S {score.substitutions}, D {score.deletions}, I {score.insertions}"
    turns = sum(segment.starts_turn for each in transcripts for segment in each.segments)
    warnings = sum(len(each.warnings) for each in transcripts)
    print(f"{name}: WER {score.wer:.2%} ({errors}), {turns} turns, {warnings} warnings", flush=True)


def count_lost(corpus: str) -> None:
    detector, lost, utterances = VoiceDetector(), 0, list(read_corpus(corpus))
    for utterance in utterances:
        tracker = SpeechTracker(detector, RATE)
        tracker.feed(utterance.load(RATE))
        tracker.finish()
        lost += not tracker.speech
    print(f"{corpus}: no speech in {lost} of {len(utterances)} utterances", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai/whisper-tiny")
    parser.add_argument("--corpus", default="$ASRKIT_CORPORA/LibriSpeech/dev-clean")
    parser.add_argument(
        "--lost-in",
        nargs="+",
        default=[f"$ASRKIT_CORPORA/{x}/dev.jsonl" for x in ("speechocean", "malayalam")],
    )
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--language")
    parser.add_argument("--vad", default="on")
    arguments = parser.parse_args()
    for corpus in arguments.lost_in if "lost" in arguments.only else ():
        count_lost(os.path.expandvars(corpus))
    if arguments.only == ["lost"]:
        return

    recognizer = asrkit.load(arguments.model, language=arguments.language, vad=arguments.vad)

    def transcribe(waveforms: list[np.ndarray]) -> list:
        return recognizer.transcribe_batch(waveforms, RATE, detect=True, timestamps="none")

    if "sounds" in arguments.only:
        made = {f"{name} {seed}": x for seed in range(3) for name, x in sounds(seed).items()}
        texts = {
            name: x.text for name, x in zip(made, transcribe(list(made.values())), strict=True) if x.text
        }
        print(f"sounds: words for {len(texts)} of {len(made)}: {texts}", flush=True)
    utterances = list(read_corpus(os.path.expandvars(arguments.corpus)))
    waveforms, texts = [each.load(RATE) for each in utterances], [each.text for each in utterances]
    if "utterances" in arguments.only:
        report("utterances", texts, transcribe(waveforms))
    for name, join in ("joined", np.concatenate), ("music", with_sounds):
        if name in arguments.only:
            report(name, [" ".join(texts)], transcribe([join(waveforms)]))


if __name__ == "__main__":
    main()
