"""Error rates, their uncertainty, and the error report."""

from asrkit.scoring._score import Hypothesis, Score, score

__all__ = ["Hypothesis", "Score", "score"]
