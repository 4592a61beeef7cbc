"""Ranking a corpus's transcripts by how far they are from what a teacher hears."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asrkit.corpora import Corpus
from asrkit.labelling._words import agreement

if TYPE_CHECKING:
    from asrkit.inference import Recognizer


@dataclass(frozen=True)
class Suspect:
    """An utterance with its transcript, and what the teacher `heard`. `agreement` runs from 0 to 1."""

    id: str
    seconds: float
    text: str
    heard: str
    agreement: float


def rank_transcripts(
    recognizer: "Recognizer", corpus: Corpus | str | os.PathLike[str], **search: Any
) -> list[Suspect]:
    """Every utterance that can be read, with those whose transcripts are most likely wrong first.

    `search` holds the options of `asrkit.inference.Search`.
    """
    from asrkit.inference import evaluate

    search = {"lm": None} | search  # A model's own has learned its transcripts by heart, the wrong ones too.
    suspects = [
        Suspect(
            each.id,
            each.seconds or 0.0,
            each.reference,
            each.text,
            agreement(each.reference, each.text, each.language),
        )
        for each in evaluate(recognizer, corpus, **search).hypotheses
    ]
    # Where the shares are equal, more letters are more evidence.
    return sorted(suspects, key=lambda each: (each.agreement, -len(each.text)))
