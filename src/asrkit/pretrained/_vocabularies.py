"""The vocabulary of a CTC or transducer head, in the files of transformers' tokenizers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._publication import other_formats, tokenizer_file, unpublishable
from asrkit.text import CharacterTokenizer, PretrainedPieceTokenizer, Tokenizer

_SPACE = "▁"


def read_ctc_tokenizer(checkpoint: PublishedCheckpoint) -> Tokenizer:
    """The inverse of `ctc_files`."""
    config, settings = checkpoint.config, checkpoint.read_optional("tokenizer_config.json")
    if settings.get("tokenizer_class") == "ParakeetTokenizer":
        return PretrainedPieceTokenizer(checkpoint.path("tokenizer.json"), blank=config["pad_token_id"])
    space = settings.get("word_delimiter_token") or "|"
    return CharacterTokenizer.from_wav2vec2(
        checkpoint.path("vocab.json"),
        blank=config["pad_token_id"],
        space=space["content"] if isinstance(space, dict) else space,
        vocab_size=config["vocab_size"],
    )


def ctc_files(tokenizer: Tokenizer, spec: Mapping[str, Any]) -> dict[str, Any]:
    """wav2vec 2.0's tokenizer for characters. It cannot spell with word pieces, so those get Parakeet's."""
    if not isinstance(tokenizer, CharacterTokenizer):
        return piece_files(tokenizer, spec, pad=tokenizer.blank)
    tokens = list(tokenizer.pieces)
    space = "<space>" if "|" in tokens else "|"
    if b" " in (surfaces := tokenizer.piece_bytes()):
        tokens[surfaces.index(b" ")] = space
    if "<pad>" not in tokens:
        tokens[tokenizer.blank] = "<pad>"
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "pad_token": tokens[tokenizer.blank],
        "unk_token": None if tokenizer.unknown is None else tokens[tokenizer.unknown],
        "bos_token": None,
        "eos_token": None,
        "word_delimiter_token": space,
        "do_lower_case": False,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "vocab.json": {token: index for index, token in enumerate(tokens)},
        "tokenizer_config.json": settings,
    }


def piece_files(tokenizer: Tokenizer, spec: Mapping[str, Any], *, pad: int) -> dict[str, Any]:
    """Parakeet's tokenizer, which drops the id `pad` and can merge repeats."""
    if tokenizer.kind == PretrainedPieceTokenizer.kind:
        definition = json.loads(tokenizer_file(tokenizer, "tokenizer.json"))
    elif tokenizer.kind == CharacterTokenizer.kind:
        definition = _definition(_bpe(tokenizer), first_space="never")
    elif tokenizer.kind == "sentencepiece":
        definition = _definition(_sentencepiece_model(tokenizer), first_space="always")
    else:
        raise unpublishable(
            "no CTC or transducer tokenizer there has Whisper's vocabulary", other_formats(spec)
        )
    listed = {token["id"] for token in definition["added_tokens"]}
    special = {index for index in (tokenizer.blank, tokenizer.unknown, pad) if index is not None}
    for index in sorted(special - listed):
        definition["added_tokens"].append(added_token(index, tokenizer.pieces[index], special=True))
    settings = {
        "tokenizer_class": "ParakeetTokenizer",
        "pad_token": tokenizer.pieces[pad],
        "unk_token": None if tokenizer.unknown is None else tokenizer.pieces[tokenizer.unknown],
        "clean_up_tokenization_spaces": False,
    }
    return {"tokenizer.json": definition, "tokenizer_config.json": settings}


def added_token(index: int, content: str, *, special: bool) -> dict[str, Any]:
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"id": index, "content": content, **flags, "special": special}


def _definition(model: dict[str, Any], first_space: str) -> dict[str, Any]:
    spaces = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": first_space, "split": True}
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": spaces, "decoder": spaces, "model": model}


def _sentencepiece_model(tokenizer: Tokenizer) -> dict[str, Any]:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

    model = ModelProto.FromString(tokenizer_file(tokenizer, "sentencepiece.model"))
    if model.trainer_spec.model_type == TrainerSpec.BPE:
        return _bpe(tokenizer)
    vocab = [[piece.piece, piece.score] for piece in model.pieces]
    return {"type": "Unigram", "unk_id": tokenizer.unknown, "vocab": vocab, "byte_fallback": False}


def _bpe(tokenizer: Tokenizer) -> dict[str, Any]:
    vocab = {piece: index for index, piece in enumerate(tokenizer.pieces)}
    unknown = None if tokenizer.unknown is None else tokenizer.pieces[tokenizer.unknown]
    spelled = [piece for piece, text in zip(vocab, tokenizer.piece_bytes(), strict=True) if text]
    return {"type": "BPE", "unk_token": unknown, "fuse_unk": True, "vocab": vocab, "merges": _merges(spelled)}


def _merges(pieces: Sequence[str]) -> list[list[str]]:
    """SentencePiece joins whichever two neighbours make the earliest piece."""
    known = set(pieces)
    halves = ([piece[:cut], piece[cut:]] for piece in pieces for cut in range(1, len(piece)))
    return [pair for pair in halves if known.issuperset(pair)]
