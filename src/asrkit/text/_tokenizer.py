"""What every tokenizer shares."""

import copy
import hashlib
import json
import os
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from asrkit._console import log
from asrkit._files import write_json
from asrkit.errors import ConfigError
from asrkit.text._normalizer import Normalizer
from asrkit.text._writing import MARKER

SETTINGS_FILE = "vocabulary.json"
FORMAT_VERSION = 2

BLANK_PIECE = "<blank>"
UNKNOWN_PIECE = "<unk>"
SPACE_PIECE = "▁"


class Tokenizer(ABC):
    """Turns text into ids and back. It owns the blank id and its normaliser.

    Attributes:
        pieces: a name for each id, with "▁" for a space. Equal names mean equal tokens in any two tokenizers.
        blank: the id of the CTC and transducer blank.
        start, end: the ids that open and close an attention decoder's sequence.
        unknown: the id of characters outside the vocabulary, if there is one.
    """

    kind: ClassVar[str]

    def __init__(
        self,
        *,
        pieces: Sequence[str],
        surfaces: Sequence[bytes],
        blank: int,
        start: int,
        end: int,
        unknown: int | None,
        normalizer: Normalizer | None,
    ) -> None:
        self.pieces = list(pieces)
        self.blank, self.start, self.end, self.unknown = blank, start, end, unknown
        self.normalizer = normalizer or Normalizer()
        self._surfaces = dict(enumerate(surfaces))

    @abstractmethod
    def _encode(self, text: str) -> list[int]:
        """The ids of text that is already normalised."""

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The settings and the files that `_restore` needs."""

    @classmethod
    @abstractmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self: ...

    @property
    def vocab_size(self) -> int:
        """The number of ids, the blank included."""
        return len(self.pieces)

    def encode(self, text: str) -> list[int]:
        """The ids of the normalised text. The blank is never among them."""
        return self._encode(self.normalizer(text))

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return [self.encode(text) for text in texts]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, with single spaces. Special ids, the unknown one too, give no text."""
        try:
            joined = b"".join(self._surfaces[int(token)] for token in ids)
        except KeyError as error:
            raise ValueError(f"Id {error} is outside the vocabulary of {self.vocab_size}.") from None
        return " ".join(joined.decode(errors="replace").split())

    def piece_bytes(self) -> list[bytes]:
        """The UTF-8 text of each id: a word starts with a space, and special ids are empty."""
        return list(self._surfaces.values())

    def lost_characters(self, texts: Iterable[str]) -> Counter[str]:
        """How often each character that the vocabulary cannot spell occurs in the normalised texts."""
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(self.normalizer(text))
        del counts[" "]
        return Counter({c: count for c, count in counts.items() if self.decode(self._encode(c)) != c})

    def missing_characters(self, texts: Iterable[str]) -> list[str]:
        """The characters of the normalised texts that have no token of their own, the commonest first."""
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(self.normalizer(text))
        del counts[" "]
        whole = set(self._surfaces.values())
        return [character for character, _ in counts.most_common() if character.encode() not in whole]

    def with_normalizer(self, normalizer: Normalizer) -> Self:
        """The same vocabulary behind another normaliser."""
        other = copy.copy(self)
        other.normalizer = normalizer
        return other

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        """A vocabulary with one token for each of these characters or words. Special tokens stay."""
        raise ConfigError("This kind of vocabulary cannot be extended. Set tokenizer.kind for a new one.")

    def _with_files(self, files: dict[str, str]) -> Self:
        """The tokenizer that has these settings, and other files."""
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            return self._restore(Path(folder), self._stored()[0], self.normalizer)

    def _header(self) -> dict[str, Any]:
        rules, version = asdict(self.normalizer), FORMAT_VERSION
        if self.normalizer.version == 1 and not self.normalizer.language:
            version = 1  # It keeps its files and its fingerprint.
            del rules["version"], rules["language"]
        return {"version": version, "kind": self.kind, "normalizer": rules}

    @property
    def fingerprint(self) -> str:
        """Equal for tokenizers that have the same vocabulary, rules and normaliser."""
        settings, files = self._stored()
        digest = hashlib.sha256(json.dumps([self._header(), settings], sort_keys=True).encode())
        for content in files.values():
            digest.update(content)
        return digest.hexdigest()[:16]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files that `load_tokenizer` reads. Other files in the folder are left alone."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        settings, files = self._stored()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        write_json(folder / SETTINGS_FILE, {**self._header(), "settings": settings})

    def __repr__(self) -> str:
        return f"{type(self).__name__}(vocab_size={self.vocab_size}, normalizer={self.normalizer})"


def letter_cases(texts: Iterable[str]) -> set[str]:
    """Which of "lower" and "upper" occur, outside markers such as `<unk>`."""
    return _cases(MARKER.sub("", text) for text in texts)


def _cases(texts: Iterable[str]) -> set[str]:
    """Letters such as ß, with no single twin, count as neither."""
    characters: set[str] = set()
    for text in texts:
        characters.update(text)
    paired = (c for c in characters if c.swapcase() != c and len(c.swapcase()) == 1)
    return {"lower" if c.islower() else "upper" for c in paired}


def vocabulary_cases(tokenizer: Tokenizer) -> set[str]:
    return _cases(surface.decode(errors="ignore") for surface in tokenizer.piece_bytes())


def match_case(tokenizer: Tokenizer, texts: Iterable[str]) -> Tokenizer:
    """`tokenizer`, with a case-folding normaliser if it has one case only and `texts` use the other."""
    known = vocabulary_cases(tokenizer)
    used = _cases(map(tokenizer.normalizer, texts))
    if len(known) == 1 and used - known:
        (case,) = known
        log.info("The vocabulary has only %s-case letters, so transcripts are put in %s case.", case, case)
        normalizer = replace(tokenizer.normalizer, case="lower" if case == "lower" else "upper")
        return tokenizer.with_normalizer(normalizer)
    if len(known) == 2 and used == {"upper"}:
        log.warning(
            "The transcripts are all in capitals, but the vocabulary was made for mixed case: targets will "
            "be long and unlike what the model knows. Set finetune.keep_style to true, or tokenizer.case to "
            "lower."
        )
    return tokenizer
