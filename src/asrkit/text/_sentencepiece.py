"""BPE and unigram word pieces."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sentencepiece import SentencePieceProcessor

from asrkit.text._normalizer import Normalizer
from asrkit.text._tokenizer import SPACE_PIECE, Tokenizer

_MODEL_FILE = "sentencepiece.model"


class SentencePieceTokenizer(Tokenizer):
    """A serialised SentencePiece model whose pad id is the blank, as `train_tokenizer` makes them."""

    kind = "sentencepiece"

    def __init__(self, model: bytes, *, normalizer: Normalizer | None = None) -> None:
        if not model:
            raise ValueError("the SentencePiece model is empty")
        self._model = model
        self._processor = SentencePieceProcessor(model_proto=model)
        blank, unknown = self._processor.pad_id(), self._processor.unk_id()
        pieces = [self._processor.id_to_piece(index) for index in range(self._processor.get_piece_size())]
        super().__init__(
            pieces=pieces,
            surfaces=[
                b""
                if index in (blank, unknown) or self._processor.is_control(index)
                else piece.replace(SPACE_PIECE, " ").encode()
                for index, piece in enumerate(pieces)
            ],
            blank=blank,
            start=blank,
            end=blank,
            unknown=unknown,
            normalizer=normalizer,
        )

    def with_tokens(self, tokens: Sequence[str]) -> Self:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model, known = ModelProto.FromString(self._model), set(self.pieces)
        for piece in dict.fromkeys(token if len(token) == 1 else SPACE_PIECE + token for token in tokens):
            if piece not in known:
                model.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
        return type(self)(model.SerializeToString(), normalizer=self.normalizer)

    def _encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def _stored(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        return {}, {_MODEL_FILE: self._model}

    @classmethod
    def _restore(cls, folder: Path, settings: dict[str, Any], normalizer: Normalizer) -> Self:
        return cls((folder / _MODEL_FILE).read_bytes(), normalizer=normalizer)
