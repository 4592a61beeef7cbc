"""Scoring a recogniser on a corpus."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrkit import scoring
from asrkit._console import progress
from asrkit.audio import collect_warnings, stream_audio
from asrkit.corpora import AudioFile, Corpus, Problem, Utterance, read_corpus
from asrkit.errors import AudioError, CorpusError
from asrkit.inference._backend import AUTO
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._recording import LONGEST_UTTERANCE, Recording
from asrkit.text import scoring_normalizer


@dataclass(frozen=True)
class Evaluation:
    """The `score` over `hypotheses`. `problems` are entries that could not be read, and are not scored."""

    score: scoring.Score
    hypotheses: list[scoring.Hypothesis] = field(repr=False)
    problems: list[Problem]
    normalizer: str
    _utterances: Mapping[str, Utterance] = field(repr=False)

    def by(self, column: str) -> Mapping[str, scoring.GroupScore]:
        """A score for each "speaker", "language" or "length", or each value of a column of the corpus.

        For a column, the corpus must have been read with `extras=True`.
        """
        values = column_values(self._utterances.values(), column)
        key = scoring.length_of if values is None else lambda hypothesis: values[hypothesis.id]
        return scoring.score_by(self.hypotheses, key, normalizer=self.normalizer)

    def keywords(self, terms: Iterable[str]) -> dict[str, scoring.KeywordScore]:
        """Recall and precision for each term."""
        return scoring.score_keywords(self.hypotheses, terms, normalizer=self.normalizer)

    def write_report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Error report",
        by: str | None = None,
        keywords: Iterable[str] | None = None,
    ) -> None:
        """Write one self-contained HTML page, with the audio of the worst utterances."""
        scoring.write_report(
            path,
            self.hypotheses,
            title=title,
            normalizer=self.normalizer,
            audio=lambda name: self._utterances[name].load(),
            by=None if by is None else (by, self.by(by)),
            keywords=None if keywords is None else self.keywords(keywords),
        )


def column_values(utterances: Iterable[Utterance], column: str) -> dict[str, str] | None:
    """By id. `None` stands for "length", which is known once the audio is read. A table's own comes first."""
    rows = {
        each.id: {"speaker": each.speaker, "language": each.language, **each.roles, **each.extras}
        for each in utterances
    }
    names = sorted({name for row in rows.values() for name, value in row.items() if value})
    if same := [name for name in names if name.casefold() == column.casefold()]:
        name = column if column in same else same[0]
        return {key: (row.get(name) or "").strip() for key, row in rows.items()}
    if column.casefold() in ("length", "duration"):
        return None
    raise CorpusError(
        f"No utterance has a value for {column!r}. Score by one of: {', '.join(['length', *names])}."
    )


def _blocks(utterance: Utterance, sample_rate: int) -> Iterator[np.ndarray]:
    path, channel = utterance.audio.path, utterance.channel
    if utterance.audio == AudioFile(path, channel=channel):  # A whole file, which may run for hours.
        samples = 0
        for block in stream_audio(path, sample_rate=sample_rate, channel=channel):
            samples += len(block)
            yield block
        utterance.check_length(samples / sample_rate)
    else:
        yield utterance.load(sample_rate)


def _known_seconds(utterance: Utterance) -> float:
    try:
        return utterance.audio.duration or utterance.audio.probe().seconds - utterance.audio.offset
    except AudioError:  # It is reported when it is read.
        return 0.0


def has_long_recordings(corpus: Corpus) -> bool:
    """Whether any entry is too long for an utterance, so that `evaluate` would use a voice detector."""
    utterances = (entry for entry in corpus.entries() if isinstance(entry, Utterance))
    with collect_warnings():  # `evaluate` gives them.
        return any(_known_seconds(each) > LONGEST_UTTERANCE for each in utterances)


def readable_parts(corpus: Corpus) -> tuple[list[tuple[str, object]], list[Problem]]:
    """Each readable utterance's id, with all that its score depends on; and the other entries."""
    parts: list[tuple[str, object]] = []
    problems, entries = [], list(corpus.entries())
    with progress("Reading", len(entries)) as advance, collect_warnings():  # `evaluate` gives them.
        for entry in entries:
            advance(1)
            if isinstance(entry, Problem):
                problems.append(entry)
                continue
            try:
                checksums = [zlib.crc32(block.tobytes()) for block in _blocks(entry, 16000)]
                parts.append((entry.id, (entry.text, entry.speaker, entry.language, checksums)))
            except AudioError as error:
                problems.append(Problem(entry.id, str(error), entry.place))
    return parts, problems


def evaluate(
    recognizer: Recognizer,
    corpus: Corpus | str | os.PathLike[str],
    *,
    normalizer: str = "default",
    detect: bool | None = None,
    **search: Any,
) -> Evaluation:
    """Transcribe and score every utterance, whatever its length. `search` holds the options of `Search`.

    Each is scored in its row's language and, unless the caller has named one, decoded in it.

    Args:
        detect: Whether the recogniser's voice detector hears the audio first. By default it hears only long
            recordings, so that cut utterances score the model alone.
    """
    options = recognizer._search({"timestamps": "none", **search})
    scoring_normalizer(normalizer)  # A wrong name should not wait for the decoding.
    corpus = corpus if isinstance(corpus, Corpus) else read_corpus(corpus)
    entries = list(corpus.entries())
    utterances = [entry for entry in entries if isinstance(entry, Utterance)]
    problems = [entry for entry in entries if isinstance(entry, Problem)]
    if utterances:
        scoring.require_references((each.text for each in utterances), str(corpus.source), normalizer)
    recordings = (
        Recording(_blocks(each, recognizer.sample_rate), each.id, each.language, detect=detect)
        for each in utterances
    )
    told = recognizer._language_for(options)
    told, hypotheses = None if told == AUTO else told, []
    with progress("Transcribing", sum(map(_known_seconds, utterances))) as advance:
        results = recognizer._run(recordings, options, advance)
        for each, result in zip(utterances, results, strict=True):
            if isinstance(result, AudioError):
                problems.append(Problem(each.id, str(result), each.place))
            else:
                language = each.language or told
                hypotheses.append(
                    scoring.Hypothesis(
                        each.id, each.text, result.text, each.speaker, result.seconds, language
                    )
                )
    if not hypotheses:
        raise CorpusError(
            f"{corpus.source}: none of its utterances can be read. The first: {problems[0].reason}"
        )
    score = scoring.score(hypotheses, normalizer=normalizer)
    return Evaluation(score, hypotheses, problems, normalizer, {each.id: each for each in utterances})
