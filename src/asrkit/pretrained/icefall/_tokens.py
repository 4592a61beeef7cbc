"""icefall's tokens.txt, and the SentencePiece model that it was made from."""

import re

from asrkit.errors import ModelError
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.text import SentencePieceTokenizer, Tokenizer

_TOKENS, _PIECES = "tokens.txt", "bpe.model"
_BLANK, _UNKNOWN, _SILENT = "<blk>", "<unk>", ("<blk>", "<sos/eos>")
_DISAMBIGUATION, _BYTE = re.compile(r"#\d+"), re.compile("<0x[0-9A-F]{2}>")


def read_tokenizer(checkpoint: PublishedCheckpoint) -> Tokenizer:
    """With no bpe.model, transcripts to learn from are spelled in the fewest tokens."""
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    kinds, model = ModelProto.SentencePiece, ModelProto()
    if checkpoint.has(_PIECES):
        try:
            model.ParseFromString(checkpoint.path(_PIECES).read_bytes())
        except DecodeError as error:
            raise ModelError(
                f"{checkpoint.path(_PIECES)} cannot be read ({error}). Copy it again."
            ) from error
    else:
        for token in _tokens(checkpoint):
            model.pieces.add(
                piece=token, score=-1.0, type=kinds.UNKNOWN if token == _UNKNOWN else kinds.NORMAL
            )
        model.normalizer_spec.add_dummy_prefix = any(each.piece.startswith("▁") for each in model.pieces)
    names = [each.piece for each in model.pieces]
    if names[:1] != [_BLANK] or _UNKNOWN not in names or any(map(_BYTE.fullmatch, names)):
        raise ModelError(
            f"The tokens of {checkpoint.name} must be word pieces or characters, and not bytes, with "
            f"{_BLANK} as the first and {_UNKNOWN} among them. Use a model that has such a vocabulary."
        )
    for each in model.pieces:
        if each.piece in _SILENT:
            each.type = kinds.CONTROL
    model.trainer_spec.pad_id, model.trainer_spec.pad_piece = 0, _BLANK
    return SentencePieceTokenizer(model.SerializeToString())


def _tokens(checkpoint: PublishedCheckpoint) -> list[str]:
    """In the order of their ids, without the symbols that only k2's graphs have."""
    if not checkpoint.has(_TOKENS):
        raise ModelError(
            f"{checkpoint.name} has neither {_PIECES} nor {_TOKENS}. Copy one from its lang folder."
        )
    path, by_id = checkpoint.path(_TOKENS), {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if match := re.fullmatch(r"(.+?)[ \t]+(\d+)\s*", line):
            by_id[int(match[2])] = match[1]
        elif line.strip():
            raise ModelError(f"{path}:{number} is not a token and its id. Use icefall's own {_TOKENS}.")
    tokens = {index: token for index, token in by_id.items() if not _DISAMBIGUATION.fullmatch(token)}
    if sorted(tokens) != list(range(len(set(tokens.values())))):
        raise ModelError(f"{path} skips an id or repeats a token. Use icefall's own {_TOKENS}.")
    return [tokens[index] for index in sorted(tokens)]
