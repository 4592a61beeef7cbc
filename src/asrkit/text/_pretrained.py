"""The byte-level BPE of a published model."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import tokenizers

from asrkit.errors import ConfigError, ModelError
from asrkit.text._merges import with_merges_in_place
from asrkit.text._normalizer import Normalizer
from asrkit.text._tokenizer import SPACE_PIECE, Tokenizer

_DEFINITION_FILE = "tokenizer.json"

# Byte-level vocabularies write printable Latin-1 bytes as themselves, and the others from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_TO_LATIN_1 = dict(enumerate(sorted({*range(0x100)} - {*_PRINTABLE}), start=0x100))
_FROM_LATIN_1 = {byte: written for written, byte in _TO_LATIN_1.items()}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def _piece(surface: bytes) -> str:
    text = surface.decode(errors="surrogateescape").replace(" ", SPACE_PIECE)
    return _STRAY_BYTE.sub(lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)


class PretrainedTokenizer(Tokenizer):
    """A Hugging Face `tokenizer.json` that holds a byte-level BPE, as GPT-2's does.

    Its added tokens (`<|en|>`, timestamps) keep their names in `pieces`, and have no text.

    Args:
        path: the `tokenizer.json`.
        prefix_space: encode the first word with a space before it, like every other word.
        added_text: the ids of those added tokens that are text after all, such as a new word.
        vocab_size: the width of the model's output, where that exceeds the file's ids.
    """

    kind = "pretrained"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        start: int,
        end: int,
        blank: int,
        prefix_space: bool = True,
        added_text: Sequence[int] = (),
        vocab_size: int = 0,
        normalizer: Normalizer | None = None,
    ) -> None:
        try:
            self._definition = Path(path).read_bytes()
            definition = json.loads(self._definition)
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} cannot be read: {error}. Copy or download it again.") from error
        if (definition.get("decoder") or {}).get("type") != "ByteLevel":
            raise ModelError(f"{path} is not a byte-level BPE tokenizer, the only pretrained kind supported.")
        self._prefix_space = prefix_space
        # Without its added tokens and template, it gives text ids alone, whatever the text spells.
        plain = definition | {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
        backend: Any = tokenizers.Tokenizer.from_str(json.dumps(plain))
        self._backend = backend.compile() if hasattr(backend, "compile") else backend  # Since tokenizers 1.0.

        special = {token["id"]: token["content"] for token in definition["added_tokens"]}
        text = {
            index: token.translate(_TO_LATIN_1).encode("latin-1")
            for token, index in definition["model"]["vocab"].items()
            if index not in special
        }
        self._added = {special[index]: index for index in added_text}
        self._added_pattern = re.compile(f"({'|'.join(map(re.escape, sorted(self._added, key=len)[::-1]))})")
        text |= {index: token.encode() for token, index in self._added.items()}
        ids = range(max(vocab_size, max([*text, *special]) + 1))
        for name, index in ("start", start), ("end", end), ("blank", blank):
            if index in text or index not in ids:
                raise ModelError(f"{path}: the {name} id, {index}, is not one of its special tokens.")
        super().__init__(
            pieces=[_piece(text[i]) if i in text else special.get(i, f"<unused{i}>") for i in ids],
            surfaces=[text.get(index, b"") for index in ids],
            blank=blank,
            start=start,
            end=end,
            unknown=None,
            normalizer=normalizer,
        )

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        """They take the ids of the rarest words: some runtimes cannot load a vocabulary that has grown."""
        forms = [form for token in tokens for form in (token, f" {token}")]
        definition = json.loads(self._definition)
        written = [surface.decode("latin-1").translate(_FROM_LATIN_1) for surface in self.piece_bytes()]
        spellings = [[written[index] for index in self._backend.encode(form).ids] for form in forms]
        definition["model"] = with_merges_in_place(definition["model"], spellings)
        extended = self._with_files({_DEFINITION_FILE: json.dumps(definition, ensure_ascii=False)})
        for token in tokens:
            if len(extended._backend.encode(token).ids) > 1:
                raise ConfigError(
                    f"{token!r} cannot be one token: this vocabulary cuts text wherever letters meet digits, "
                    "marks or signs. Add its parts instead."
                )
        return extended

    def _encode(self, text: str) -> list[int]:
        text = " " + text if text and self._prefix_space else text
        ids: list[int] = []
        for part in self._added_pattern.split(text) if self._added else [text]:
            ids += [self._added[part]] if part in self._added else self._backend.encode(part).ids
        return ids

    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        ids = {"start": self.start, "end": self.end, "blank": self.blank, "vocab_size": self.vocab_size}
        added = {"added_text": list(self._added.values())} if self._added else {}
        return {**ids, **added, "prefix_space": self._prefix_space}, {_DEFINITION_FILE: self._definition}

    @classmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self:
        return cls(folder / _DEFINITION_FILE, **settings, normalizer=normalizer)
