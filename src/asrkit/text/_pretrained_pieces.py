"""The SentencePiece vocabulary of a published model."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import tokenizers

from asrkit.errors import ModelError
from asrkit.text._merges import with_merges
from asrkit.text._normalizer import Normalizer
from asrkit.text._tokenizer import SPACE_PIECE, Tokenizer

_DEFINITION_FILE = "tokenizer.json"
_BYTE, _CONTROL = re.compile("<0x([0-9A-F]{2})>"), re.compile("<.+>")


class PretrainedPieceTokenizer(Tokenizer):
    """A Hugging Face `tokenizer.json` that was converted from SentencePiece, such as Parakeet's.

    Added tokens in angle brackets (`<unk>`, `<|en|>`) have no text. Others, such as digits, are text.

    Args:
        path: the `tokenizer.json`.
        blank: the blank's id. It may be the one after the file's last.
    """

    kind = "pretrained_pieces"

    def __init__(
        self, path: str | os.PathLike[str], *, blank: int, normalizer: Normalizer | None = None
    ) -> None:
        try:
            self._definition = Path(path).read_bytes()
            definition = json.loads(self._definition)
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} cannot be read: {error}. Copy or download it again.") from error
        if (definition.get("decoder") or {}).get("type") != "Metaspace":
            raise ModelError(
                f"{path} does not hold SentencePiece pieces. Use the model's own tokenizer.json."
            )
        # Without its added tokens and template, it gives text ids alone, whatever the text spells.
        plain = definition | {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
        backend: Any = tokenizers.Tokenizer.from_str(json.dumps(plain))
        self._backend = backend.compile() if hasattr(backend, "compile") else backend  # Since tokenizers 1.0.

        model = definition["model"]
        if model["type"] == "Unigram":
            names, unknown = (
                {index: piece for index, (piece, _) in enumerate(model["vocab"])},
                model["unk_id"],
            )
        else:
            names = {index: piece for piece, index in model["vocab"].items()}
            unknown = model["vocab"].get(model.get("unk_token"))
        added = {token["id"]: token["content"] for token in definition["added_tokens"]}
        names |= added
        names.setdefault(blank, "<blank>")
        if not _CONTROL.fullmatch(names[blank]):
            raise ModelError(f"{path}: the blank's id, {blank}, is that of the text {names[blank]!r}.")
        silent = {blank, unknown, *(index for index, name in added.items() if _CONTROL.fullmatch(name))}
        ids = range(max(names) + 1)
        super().__init__(
            pieces=[names.get(index, f"<unused{index}>") for index in ids],
            surfaces=[b"" if index in silent else _surface(names.get(index, "")) for index in ids],
            blank=blank,
            start=blank,
            end=blank,
            unknown=unknown,
            normalizer=normalizer,
        )

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        if json.loads(self._definition)["model"]["type"] != "BPE":
            return super().with_tokens(tokens)
        spelled = self._with_spellings([[character] for token in tokens for character in token])
        words = (spelled._encode(token) for token in tokens if len(token) > 1)
        return spelled._with_spellings([[spelled.pieces[index] for index in ids] for ids in words])

    def _with_spellings(self, spellings: Sequence[Sequence[str]]) -> Self:
        definition = json.loads(self._definition)
        definition["model"]["vocab"][self.pieces[self.blank]] = (
            self.blank
        )  # So that no new token takes its id.
        definition["model"] = with_merges(definition["model"], spellings)
        return self._with_files({_DEFINITION_FILE: json.dumps(definition, ensure_ascii=False)})

    def _encode(self, text: str) -> list[int]:
        return list(self._backend.encode(text).ids) if text else []

    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        return {"blank": self.blank}, {_DEFINITION_FILE: self._definition}

    @classmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self:
        return cls(folder / _DEFINITION_FILE, **settings, normalizer=normalizer)


def _surface(piece: str) -> bytes:
    byte = _BYTE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE_PIECE, " ").encode()
