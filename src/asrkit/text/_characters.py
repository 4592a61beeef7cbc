"""One id for each character."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from asrkit.errors import ConfigError, ModelError
from asrkit.text._normalizer import Normalizer
from asrkit.text._tokenizer import BLANK_PIECE, SPACE_PIECE, UNKNOWN_PIECE, Tokenizer
from asrkit.text._writing import lower


class CharacterTokenizer(Tokenizer):
    """Spells text character by character, the space included.

    Args:
        tokens: one for each id: a character, "<blank>", "<unk>", or a longer name for an id with no text.
        lower_case: the tokens are written in small letters, whatever their own case, and spell either case.
    """

    kind = "characters"

    def __init__(
        self, tokens: Sequence[str], *, lower_case: bool = False, normalizer: Normalizer | None = None
    ) -> None:
        self._tokens, self.lower_case = list(tokens), lower_case
        self._ids = {token: index for index, token in enumerate(tokens)}
        repeated = len(tokens) - len(self._ids)
        if BLANK_PIECE not in self._ids or repeated > (self._tokens.count(" ") == 2):  # As "|" and as itself.
            raise ModelError(f"A character vocabulary needs {BLANK_PIECE}, and no token twice.")
        blank = self._ids[BLANK_PIECE]
        texts = [token if len(token) == 1 else "" for token in tokens]
        super().__init__(
            pieces=[SPACE_PIECE if token == " " else token for token in tokens],
            surfaces=[(lower(text) if lower_case else text).encode() for text in texts],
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
        unknown: str | None = None,
        silent: Collection[str | None] = (),
        lower_case: bool = False,
        vocab_size: int = 0,
        place: object = "vocab.json",
        normalizer: Normalizer | None = None,
    ) -> Self:
        """From a wav2vec 2.0 `vocab.json`, or its content.

        Args:
            blank: the pad id. By default, that of `<pad>` or `[PAD]`.
            space: the token between words.
            unknown: the token of other characters, if it is neither `<unk>` nor `[UNK]`.
            silent: tokens with no text, besides those in brackets.
            vocab_size: the width of the model's output, where that exceeds the file's ids.
            place: what messages call `vocab`, if it is no file.
        """
        ids = vocab if isinstance(vocab, Mapping) else json.loads(Path(vocab).read_bytes())
        place = place if isinstance(vocab, Mapping) else vocab
        if not ids or not all(isinstance(index, int) for index in ids.values()):
            raise ModelError(f"{place} does not map tokens to ids. Use a model with a single vocabulary.")
        if blank is None:
            blank = ids.get("<pad>", ids.get("[PAD]"))
        if blank is None:
            raise ModelError(f"{place} has no <pad> or [PAD] token to serve as the blank. Give its id.")
        names = {index: token for token, index in ids.items()} | {blank: BLANK_PIECE}
        known = space, unknown, *silent
        long = (name for name in names.values() if len(name) > 1 and name not in known)
        if spelled := [name for name in long if name[0] + name[-1] not in ("<>", "[]")]:
            raise ModelError(
                f"{place} has tokens of several characters, such as {spelled[0]!r}. "
                "Use a model whose vocabulary is single characters."
            )
        renamed = {space: " "}
        if UNKNOWN_PIECE not in ids:
            renamed[unknown if unknown and len(unknown) > 1 and unknown in ids else "[UNK]"] = UNKNOWN_PIECE
        tokens = [names.get(index, f"<unused{index}>") for index in range(max(vocab_size, max(names) + 1))]
        tokens = [renamed.get(token, token) for token in tokens]
        return cls(tokens, lower_case=lower_case, normalizer=normalizer)

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        if words := [token for token in tokens if len(token) > 1]:
            raise ConfigError(
                f"The vocabulary spells character by character, so {words[0]!r} cannot be a token."
            )
        new = [token for token in dict.fromkeys(tokens) if self._id(token) is None]
        return type(self)([*self._tokens, *new], lower_case=self.lower_case, normalizer=self.normalizer)

    def _id(self, character: str) -> int | None:
        forms = (character.upper(), character, character.lower()) if self.lower_case else (character,)
        return next((self._ids[form] for form in forms if form in self._ids), None)

    def _encode(self, text: str) -> list[int]:
        ids = map(self._id if self.lower_case else self._ids.get, text)
        return [token for index in ids if (token := self.unknown if index is None else index) is not None]

    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        return {"tokens": self._tokens} | ({"lower_case": True} if self.lower_case else {}), {}

    @classmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self:
        return cls(**settings, normalizer=normalizer)
