"""Scoring a recogniser on a corpus."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrkit import scoring
from asrkit._console import progress
from asrkit.audio import stream_audio
from asrkit.corpora import AudioFile, Corpus, Problem, Utterance, read_corpus
from asrkit.errors import AudioError, CorpusError
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._search import Search
from asrkit.text import scoring_normalizer


@dataclass(frozen=True)
class Evaluation:
    """The `score` over `hypotheses`. `problems` are entries that could not be read, and are not scored."""

    score: scoring.Score
    hypotheses: list[scoring.Hypothesis] = field(repr=False)
    problems: list[Problem]
    normalizer: str
    _utterances: Mapping[str, Utterance] = field(repr=False)

    def write_report(self, path: str | os.PathLike[str], *, title: str = "Error report") -> None:
        """Write one self-contained HTML page, with the audio of the worst utterances."""
        scoring.write_report(
            path,
            self.hypotheses,
            title=title,
            normalizer=self.normalizer,
            audio=lambda name: self._utterances[name].load(),
        )


def _blocks(utterance: Utterance, sample_rate: int) -> Iterator[np.ndarray]:
    if utterance.audio == AudioFile(utterance.audio.path):  # A whole file, which may run for hours.
        yield from stream_audio(utterance.audio.path, sample_rate=sample_rate)
    else:
        yield utterance.load(sample_rate)


def _known_seconds(utterance: Utterance) -> float:
    try:
        return utterance.audio.duration or utterance.audio.probe().seconds - utterance.audio.offset
    except AudioError:  # It is reported when it is read.
        return 0.0


def evaluate(
    recognizer: Recognizer,
    corpus: Corpus | str | os.PathLike[str],
    *,
    normalizer: str = "default",
    **search: Any,
) -> Evaluation:
    """Transcribe and score every utterance, whatever its length. `search` holds the options of `Search`."""
    scoring_normalizer(normalizer)  # A wrong name should not wait for the decoding.
    corpus = corpus if isinstance(corpus, Corpus) else read_corpus(corpus)
    entries = list(corpus.entries())
    utterances = [entry for entry in entries if isinstance(entry, Utterance)]
    problems = [entry for entry in entries if isinstance(entry, Problem)]
    recordings, hypotheses = (_blocks(each, recognizer.sample_rate) for each in utterances), []
    with progress("Transcribing", sum(map(_known_seconds, utterances))) as advance:
        results = recognizer._run(recordings, Search(**search), advance)
        for each, result in zip(utterances, results, strict=True):
            if isinstance(result, AudioError):
                problems.append(Problem(each.id, str(result), each.place))
            else:
                hypotheses.append(
                    scoring.Hypothesis(each.id, each.text, result.text, each.speaker, result.seconds)
                )
    if not hypotheses:
        raise CorpusError(
            f"{corpus.source}: none of its utterances can be read. The first: {problems[0].reason}"
        )
    score = scoring.score(hypotheses, normalizer=normalizer)
    return Evaluation(score, hypotheses, problems, normalizer, {each.id: each for each in utterances})
