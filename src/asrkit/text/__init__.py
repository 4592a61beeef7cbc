"""Normalisers, tokenizers, and the scorers that steer a beam search."""

from asrkit.text._characters import CharacterTokenizer
from asrkit.text._hotwords import HotwordScorer
from asrkit.text._kneser_ney import train_ngram_model
from asrkit.text._loading import load_tokenizer
from asrkit.text._ngram import NGramModel
from asrkit.text._normalizer import Normalizer, fold, scoring_normalizer, spoken_words
from asrkit.text._pretrained import PretrainedTokenizer
from asrkit.text._pretrained_pieces import PretrainedPieceTokenizer
from asrkit.text._restyle import as_sentence, restyle
from asrkit.text._scorers import NGramScorer, Scorer, SumScorer
from asrkit.text._sentencepiece import SentencePieceTokenizer
from asrkit.text._spoken_numbers import write_numbers
from asrkit.text._tokenizer import Tokenizer, letter_cases, match_case, vocabulary_cases
from asrkit.text._training import train_tokenizer
from asrkit.text._writing import MARKER, error_unit, is_unspaced, space_characters

__all__ = [
    "HotwordScorer",
    "NGramModel",
    "NGramScorer",
    "Normalizer",
    "Scorer",
    "SumScorer",
    "Tokenizer",
    "error_unit",
    "load_tokenizer",
    "train_tokenizer",
]
