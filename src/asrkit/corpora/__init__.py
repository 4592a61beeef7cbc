"""Every corpus format, read into one `Utterance` record."""

from asrkit.corpora._corpus import Corpus, read_corpus
from asrkit.corpora._utterance import Problem, Utterance

__all__ = ["Corpus", "Problem", "Utterance", "read_corpus"]
