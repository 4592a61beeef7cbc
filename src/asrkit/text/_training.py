"""Learning a vocabulary from transcripts."""

import io
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from sentencepiece import SentencePieceTrainer

from asrkit.errors import ConfigError, DataError
from asrkit.text._characters import CharacterTokenizer
from asrkit.text._normalizer import Normalizer
from asrkit.text._sentencepiece import SentencePieceTokenizer
from asrkit.text._tokenizer import BLANK_PIECE, SPACE_PIECE, UNKNOWN_PIECE, Tokenizer

_SPECIAL_PIECES = [BLANK_PIECE, UNKNOWN_PIECE]
_SAMPLE_LINES = 200_000
_LINE_CHARACTERS = 1_000
_SIZE_FOR_CHARACTERS = (10_000, 128), (1_000_000, 256), (10_000_000, 512), (float("inf"), 1024)
_LARGE_SIZE = 16_384
# SentencePiece keeps these for itself, so they cannot be pieces.
_RESERVED = {"\0", "▅", SPACE_PIECE}


@dataclass
class _Survey:
    """Every character of a text, and a uniform sample of its lines."""

    alphabet: set[str] = field(default_factory=set)
    sample: list[str] = field(default_factory=list)
    characters: int = 0


def _survey(texts: Iterable[str]) -> _Survey:
    survey, rng = _Survey(), random.Random(0)
    lines = (text[i : i + _LINE_CHARACTERS] for text in texts for i in range(0, len(text), _LINE_CHARACTERS))
    for seen, line in enumerate(lines):
        survey.alphabet.update(line)
        survey.characters += len(line)
        if seen < _SAMPLE_LINES:
            survey.sample.append(line)
        elif (slot := rng.randrange(seen + 1)) < _SAMPLE_LINES:
            survey.sample[slot] = line
    survey.alphabet.discard(" ")
    return survey


def _train_pieces(survey: _Survey, kind: str, most: int, normalizer: Normalizer) -> Tokenizer:
    alphabet = sorted(survey.alphabet - _RESERVED)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        # The alphabet goes in as lines too, because the sample may lack its rare members.
        sentence_iterator=iter(survey.sample + alphabet),
        required_chars="".join(alphabet),
        character_coverage=1.0,
        model_writer=model,
        model_type=kind,
        vocab_size=most,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        split_by_unicode_script=False,  # Or "it's" could never be one piece.
        pad_id=0,
        pad_piece=BLANK_PIECE,
        unk_id=1,
        unk_piece=UNKNOWN_PIECE,
        bos_id=-1,
        eos_id=-1,
        num_threads=4,  # The same on every machine, because it sets the order of sums.
        minloglevel=2,
    )
    return SentencePieceTokenizer(model.getvalue(), normalizer=normalizer)


def _size_error(asked: int, kind: str, possible: str) -> ConfigError:
    return ConfigError(
        f"tokenizer.vocab_size is {asked}, but a {kind} vocabulary of these transcripts has {possible} "
        "tokens. Choose such a size, or leave the setting out."
    )


def train_tokenizer(
    texts: Iterable[str],
    *,
    kind: Literal["bpe", "unigram", "characters"] = "bpe",
    vocab_size: int | None = None,
    normalizer: Normalizer | None = None,
) -> Tokenizer:
    """A tokenizer that can spell every character of `texts`, which are read once. Id 0 is the blank.

    Args:
        vocab_size: the number of ids, the blank and the unknown id included. None suits it to the text.
    """
    if kind not in ("bpe", "unigram", "characters"):
        raise ConfigError(f"tokenizer.kind is {kind!r}. Use one of: bpe, unigram, characters.")
    normalizer = normalizer or Normalizer()
    survey = _survey(map(normalizer, texts))
    if not survey.alphabet - _RESERVED:
        raise DataError("Every transcript is empty once normalised, so there is no vocabulary to learn.")

    if kind == "characters":
        tokens = [*_SPECIAL_PIECES, " ", *sorted(survey.alphabet)]
        if vocab_size not in (None, len(tokens)):
            raise _size_error(vocab_size or 0, "character", f"exactly {len(tokens)}")
        return CharacterTokenizer(tokens, normalizer=normalizer)

    fewest = len({*_SPECIAL_PIECES, SPACE_PIECE, *(survey.alphabet - _RESERVED)})
    if vocab_size is None:
        size = next(size for limit, size in _SIZE_FOR_CHARACTERS if survey.characters < limit)
        return _train_pieces(survey, kind, max(size, fewest + size // 2), normalizer)
    if vocab_size < fewest:
        large = fewest + _LARGE_SIZE
        most = _train_pieces(survey, kind, large, normalizer).vocab_size
        raise _size_error(vocab_size, kind, f"{fewest} to {most}" if most < large else f"at least {fewest}")
    tokenizer = _train_pieces(survey, kind, min(vocab_size, fewest + 16 * survey.characters), normalizer)
    if tokenizer.vocab_size != vocab_size:
        raise _size_error(vocab_size, kind, f"{fewest} to {tokenizer.vocab_size}")
    return tokenizer
