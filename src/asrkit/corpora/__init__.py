"""Every corpus format, read into one `Utterance` record."""

from asrkit.corpora._corpus import Corpus, prepared_corpus, read_corpus
from asrkit.corpora._detect import is_corpus_name
from asrkit.corpora._inspection import (
    MAX_CHARACTERS_PER_SECOND,
    WARNINGS,
    Measurement,
    measure_corpus,
    summarise,
)
from asrkit.corpora._paths import is_audio_name
from asrkit.corpora._problems import check_problems
from asrkit.corpora._recordings import WholeRecording, find_recordings
from asrkit.corpora._sentences import read_sentences
from asrkit.corpora._utterance import AudioFile, Problem, Utterance

__all__ = ["Problem", "Utterance", "read_corpus"]
