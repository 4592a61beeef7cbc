"""One id for each character."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from asrkit.errors import ConfigError, ModelError
from asrkit.text._normalizer import Normalizer
from asrkit.text._tokenizer import BLANK_PIECE, SPACE_PIECE, UNKNOWN_PIECE, Tokenizer


class CharacterTokenizer(Tokenizer):
    """Spells text character by character, the space included.

    Args:
        tokens: one for each id: a character, "<blank>", "<unk>", or a longer name for an id with no text.
    """

    kind = "characters"

    def __init__(self, tokens: Sequence[str], *, normalizer: Normalizer | None = None) -> None:
        self._tokens = list(tokens)
        self._ids = {token: index for index, token in enumerate(tokens)}
        if BLANK_PIECE not in self._ids or len(self._ids) != len(tokens):
            raise ModelError(f"A character vocabulary needs {BLANK_PIECE}, and no token twice.")
        blank = self._ids[BLANK_PIECE]
        super().__init__(
            pieces=[SPACE_PIECE if token == " " else token for token in tokens],
            surfaces=[token.encode() if len(token) == 1 else b"" for token in tokens],
            blank=blank,
            start=blank,
            end=blank,
            unknown=self._ids.get(UNKNOWN_PIECE),
            normalizer=normalizer,
        )

    @classmethod
    def from_wav2vec2(
        cls,
        vocab: Mapping[str, int] | str | os.PathLike[str],
        *,
        blank: int | None = None,
        space: str = "|",
        vocab_size: int = 0,
        normalizer: Normalizer | None = None,
    ) -> Self:
        """From a wav2vec 2.0 `vocab.json`, or its content.

        Args:
            blank: the pad id. By default, that of `<pad>` or `[PAD]`.
            space: the token between words.
            vocab_size: the width of the model's output, where that exceeds the file's ids.
        """
        ids = vocab if isinstance(vocab, Mapping) else json.loads(Path(vocab).read_bytes())
        place = "vocab.json" if isinstance(vocab, Mapping) else vocab
        if not ids or not all(isinstance(index, int) for index in ids.values()):
            raise ModelError(f"{place} does not map tokens to ids. Use a model with a single vocabulary.")
        if blank is None:
            blank = ids.get("<pad>", ids.get("[PAD]"))
        if blank is None:
            raise ModelError(f"{place} has no <pad> or [PAD] token to serve as the blank. Give its id.")
        names = {index: token for token, index in ids.items()} | {blank: BLANK_PIECE}
        spelled = [
            name for name in names.values() if len(name) > 1 and name[0] + name[-1] not in ("<>", "[]")
        ]
        if spelled := [name for name in spelled if name != space]:
            raise ModelError(
                f"{place} has tokens of several characters, such as {spelled[0]!r}. "
                "Use a model whose vocabulary is single characters."
            )
        renamed = {space: " ", "[UNK]": UNKNOWN_PIECE}
        tokens = [names.get(index, f"<unused{index}>") for index in range(max(vocab_size, max(names) + 1))]
        return cls([renamed.get(token, token) for token in tokens], normalizer=normalizer)

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        if words := [token for token in tokens if len(token) > 1]:
            raise ConfigError(
                f"The vocabulary spells character by character, so {words[0]!r} cannot be a token."
            )
        return type(self)(list(dict.fromkeys([*self._tokens, *tokens])), normalizer=self.normalizer)

    def _encode(self, text: str) -> list[int]:
        ids = (self._ids.get(character, self.unknown) for character in text)
        return [token for token in ids if token is not None]

    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        return {"tokens": self._tokens}, {}

    @classmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self:
        return cls(settings["tokens"], normalizer=normalizer)
