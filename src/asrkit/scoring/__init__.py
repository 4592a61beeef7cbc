"""Error rates, their uncertainty, and the error report."""

from asrkit.scoring._bootstrap import Comparison, compare, difference_interval, error_interval, wer_interval
from asrkit.scoring._groups import GroupScore, group_rows, length_of, score_by
from asrkit.scoring._hypotheses import is_hypothesis_file, read_hypotheses, write_hypotheses, write_result
from asrkit.scoring._keywords import KeywordScore, check_keywords, keyword_rows, score_keywords
from asrkit.scoring._report import is_report, write_report
from asrkit.scoring._score import Hypothesis, Score, require_references, score

__all__ = [
    "GroupScore",
    "Hypothesis",
    "KeywordScore",
    "Score",
    "compare",
    "error_interval",
    "score",
    "score_by",
    "score_keywords",
    "wer_interval",
    "write_report",
]
