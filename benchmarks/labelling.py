"""How well a teacher finds swapped transcripts, and cuts a recording by a loose transcript.

swaps: 5% of a corpus's transcripts change places. How many of them are among the 8% that are ranked worst?
The teacher hears the corpus once, and that serves every draw of swaps.

cuts: a corpus is joined into one file, and every tenth utterance is left out of its transcript. In a second
trial, the transcript has a passage more at those places. Each trial is made from all ten starts. A word is
right if its piece overlaps its utterance. A piece has a fault if a word in it is not right, or if it reaches
into an utterance that was left out.
"""

import argparse
import functools
import itertools
import json
import os
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile

import asrkit
from asrkit.corpora import read_corpus
from asrkit.labelling import label, rank_transcripts
from asrkit.labelling._words import agreement

RATE = 16000
SWAPPED, TOP, DRAWS = 0.05, 0.08, 200
EDGE_SECONDS = 0.6  # Utterances begin and end with about this much silence at most.


def swaps(recognizer, corpus: str) -> dict[str, float]:
    ranked = rank_transcripts(recognizer, corpus)
    count, top = round(SWAPPED * len(ranked)), round(TOP * len(ranked))
    random, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        scores = np.array([each.agreement for each in ranked])
        chosen = random.choice(len(ranked), count, replace=False)
        for own, other in zip(chosen, np.roll(chosen, 1), strict=True):
            scores[own] = agreement(ranked[other].text, ranked[own].heard)
        order = random.permutation(len(ranked))  # Ties must not go by the first ranking.
        found.append(np.isin(chosen, order[np.argsort(scores[order], kind="stable")][:top]).mean())
    return {
        "utterances": len(ranked),
        "found_mean": np.mean(found),
        "found_least": np.min(found),
        "draws_from_90_percent": np.mean(np.array(found) >= 0.9),
    }


class Remembering:
    """Lets the trials share one hearing of the recording."""

    def __init__(self, recognizer) -> None:
        self._recognizer, self._hear = recognizer, functools.cache(recognizer.transcribe)

    def __getattr__(self, name):
        return getattr(self._recognizer, name)

    def transcribe_files(self, paths, **_):
        return map(self._hear, paths)


def read_rows(path: Path) -> list[dict]:
    return [row for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()) if "text" in row]


def score_cuts(
    rows: list[dict], written: list[tuple[str, float, float]], lacking: list[tuple[float, float]]
) -> dict:
    """`written` has each word with its utterance's span, and `lacking` the other utterances' spans."""
    placed = [(word, number) for number, row in enumerate(rows) for word in row["text"].split()]
    chunks = jiwer.process_words(" ".join(w for w, *_ in written), " ".join(w for w, _ in placed)).alignments[
        0
    ]
    right, faulty = 0, set()
    for chunk in (chunk for chunk in chunks if chunk.type == "equal"):
        pairs = zip(
            written[chunk.ref_start_idx :], placed[chunk.hyp_start_idx : chunk.hyp_end_idx], strict=False
        )
        for (_, start, end), (_, number) in pairs:
            if overlap(rows[number], start, end) > min(EDGE_SECONDS, rows[number]["duration"] / 2):
                right += 1
            else:
                faulty.add(number)
    faulty |= {n for n, row in enumerate(rows) if any(overlap(row, *span) > EDGE_SECONDS for span in lacking)}
    return {
        "words_right": right / len(written),
        "words_misplaced": (len(placed) - right) / len(written),
        "pieces": len(rows),
        "pieces_with_a_fault": len(faulty),
        "median_seconds": np.median([row["duration"] for row in rows]),
    }


def overlap(row: dict, start: float, end: float) -> float:
    return min(end, row["offset"] + row["duration"]) - max(start, row["offset"])


def cuts(recognizer, corpus: str, scratch: Path):
    utterances, audio = list(read_corpus(corpus)), scratch / "joined.flac"
    with soundfile.SoundFile(audio, "w", RATE, 1) as file:
        edges = [0.0]
        for utterance in utterances:
            file.write(utterance.load(RATE))
            edges.append(file.frames / RATE)
    spans, teacher = list(itertools.pairwise(edges)), Remembering(recognizer)

    def trial(lines: list[tuple[str, tuple[float, float]]], lacking: list[tuple[float, float]]) -> dict:
        audio.with_suffix(".txt").write_text(" ".join(text for text, _ in lines), encoding="utf-8")
        rows = read_rows(label(teacher, audio, scratch / "out", overwrite=True).manifest)
        words = [(word, *span) for text, span in lines for word in text.split()]
        spoken = sum(end > start for _, start, end in words) / len(words)
        scores = score_cuts(rows, words, lacking)
        return scores | {name: scores[name] / spoken for name in ("words_right", "words_misplaced")}

    lines = [(each.text, span) for each, span in zip(utterances, spans, strict=True)]
    trials = [
        trial([line for n, line in enumerate(lines) if n % 10 != first], spans[first::10])
        for first in range(10)
    ]
    yield {"trial": "the transcript lacks every tenth utterance", **summarise(trials)}

    trials, unspoken = [], [(lines[n - len(lines) // 2][0], (0.0, 0.0)) for n in range(len(lines))]
    for first in range(10):
        added = [[unspoken[n], line] if n % 10 == first else [line] for n, line in enumerate(lines)]
        trials.append(trial(list(itertools.chain(*added)), []))
    yield {"trial": "the transcript has a passage more at every tenth", **summarise(trials)}


def summarise(trials: list[dict]) -> dict:
    means = {name: np.mean([trial[name] for trial in trials]) for name in trials[0]}
    return means | {"words_right_least": min(trial["words_right"] for trial in trials)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trial", choices=["swaps", "cuts"])
    parser.add_argument("model")
    parser.add_argument(
        "corpus", nargs="?", help="By default AN4's train set for swaps, and dev-clean for cuts."
    )
    parser.add_argument("--language")
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    default = "an4/train.jsonl" if arguments.trial == "swaps" else "LibriSpeech/dev-clean"
    corpus = arguments.corpus or os.path.expandvars(f"$ASRKIT_CORPORA/{default}")
    recognizer = asrkit.load(arguments.model, language=arguments.language, precision=arguments.precision)
    with tempfile.TemporaryDirectory() as scratch:
        results = (
            [swaps(recognizer, corpus)]
            if arguments.trial == "swaps"
            else cuts(recognizer, corpus, Path(scratch))
        )
        for result in results:
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
