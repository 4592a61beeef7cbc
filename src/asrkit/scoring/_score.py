"""Word and character error rates."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise, zip_longest
from typing import Literal, NamedTuple

import jiwer

from asrkit.errors import DataError
from asrkit.text import error_unit, is_unspaced, scoring_normalizer, space_characters

Metric = Literal["wer", "cer"]


@dataclass(frozen=True)
class Hypothesis:
    """What a model wrote (`text`) for an utterance, beside what was said (`reference`).

    `language`, such as "tr", chooses the rules of case and spelling.
    """

    id: str
    reference: str
    text: str
    speaker: str = ""
    seconds: float | None = None
    language: str | None = None


@dataclass(frozen=True, kw_only=True)
class Score:
    """Errors over a whole corpus. Rates are fractions."""

    wer: float
    cer: float
    substitutions: int
    deletions: int
    insertions: int
    words: int
    utterances: int

    def as_dict(self) -> dict[str, float]:
        return asdict(self)


class Pair(NamedTuple):
    """One column of an alignment. The side that has no word is empty."""

    said: str
    written: str

    @property
    def kind(self) -> str:
        if self.said == self.written:
            return "match"
        return "insertion" if not self.said else "deletion" if not self.written else "substitution"


@dataclass(frozen=True)
class Alignment:
    """A hypothesis, normalised and lined up with its reference."""

    hypothesis: Hypothesis
    pairs: list[Pair]
    words: int
    errors: int
    characters: int
    character_errors: int

    def counts(self, metric: str) -> tuple[int, int]:
        """The errors, and the length of the reference, in words for "wer" and in characters for "cer"."""
        return (self.errors, self.words) if metric == "wer" else (self.character_errors, self.characters)


def metric_for(hypotheses: Iterable[Hypothesis]) -> Metric:
    return error_unit(each.reference for each in hypotheses)


def _spell(words: list[str]) -> str:
    """The characters that CER counts. In Chinese or Thai a space is arbitrary, or left by punctuation."""
    return "".join(words[:1]) + "".join(
        word if is_unspaced(before[-1]) or is_unspaced(word[0]) else f" {word}"
        for before, word in pairwise(words)
    )


def _align(hypothesis: Hypothesis, reference: str, text: str) -> Alignment:
    said, written = reference.split(), text.split()
    pairs = [
        Pair(*words)
        for chunk in jiwer.process_words(reference, text).alignments[0]
        for words in zip_longest(
            said[chunk.ref_start_idx : chunk.ref_end_idx],
            written[chunk.hyp_start_idx : chunk.hyp_end_idx],
            fillvalue="",
        )
    ]
    spelled = _spell(said)
    letters = jiwer.process_characters(spelled, _spell(written))
    return Alignment(
        hypothesis,
        pairs,
        words=len(said),
        errors=sum(pair.kind != "match" for pair in pairs),
        characters=len(spelled),
        character_errors=letters.substitutions + letters.deletions + letters.insertions,
    )


def require_references(references: Iterable[str], place: str, normalizer: str = "default") -> None:
    """Refuse references with no word among them: an error rate would have nothing to divide by."""
    if not any(map(scoring_normalizer(normalizer), references)):
        raise DataError(
            f"{place}: every reference is empty once normalised, so there is no error rate. "
            "Give utterances that have transcripts."
        )


def units(
    text: str,
    normalizer: str,
    language: str | None,
    *,
    characters: bool = False,
    split_unspaced: bool = False,
) -> str:
    """`text` as it is scored, with spaces between its units."""
    text = scoring_normalizer(normalizer, language=language)(text)
    if characters:
        return " ".join(_spell(text.split()).replace(" ", "␣"))
    return space_characters(text) if split_unspaced else text


def align(hypotheses: Iterable[Hypothesis], normalizer: str, **options: bool) -> list[Alignment]:
    """Line up words. With `characters`, each character that CER counts is a word; with `split_unspaced`, each
    of a script that has no spaces."""
    hypotheses = list(hypotheses)
    scoring_normalizer(normalizer)  # A wrong name is an error even with nothing to score.
    if hypotheses:
        place = f"Scoring {len(hypotheses):,} utterance(s), from {hypotheses[0].id!r} on"
        require_references((each.reference for each in hypotheses), place, normalizer)

    def spelled(text: str, language: str | None) -> str:
        return units(text, normalizer, language, **options)

    return [
        _align(each, spelled(each.reference, each.language), spelled(each.text, each.language))
        for each in hypotheses
    ]


def total(alignments: Sequence[Alignment]) -> Score:
    kinds = [pair.kind for alignment in alignments for pair in alignment.pairs]
    words = sum(alignment.words for alignment in alignments)
    characters = sum(alignment.characters for alignment in alignments)
    return Score(
        wer=sum(alignment.errors for alignment in alignments) / max(words, 1),
        cer=sum(alignment.character_errors for alignment in alignments) / max(characters, 1),
        substitutions=kinds.count("substitution"),
        deletions=kinds.count("deletion"),
        insertions=kinds.count("insertion"),
        words=words,
        utterances=len(alignments),
    )


def score(hypotheses: Iterable[Hypothesis], *, normalizer: str = "default") -> Score:
    """WER and CER, with errors and words summed over all utterances.

    CER counts spaces as jiwer does, except beside a script that is written without them.

    Args:
        normalizer: "default", "none" or "whisper_english".

    Raises:
        DataError: every reference is empty.
    """
    return total(align(hypotheses, normalizer))
