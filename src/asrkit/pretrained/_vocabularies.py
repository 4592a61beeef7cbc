"""The vocabulary of a CTC or transducer head, in the files of transformers' tokenizers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from asrkit._console import log
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._publication import other_formats, tokenizer_file, unpublishable
from asrkit.text import CharacterTokenizer, PretrainedPieceTokenizer, Tokenizer

_SPACE = "▁"
_SPECIAL_ROLES = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}


def _tokenizer_settings(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    """As in transformers, the older file of special tokens counts only beside older settings."""
    settings = checkpoint.read_optional("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= checkpoint.read_optional("special_tokens_map.json")
    return settings


def _content(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def added_tokens(checkpoint: PublishedCheckpoint) -> list[dict[str, Any]]:
    """The `id`, `content` and `special` of each token that the files beside the vocabulary add to it."""
    settings = _tokenizer_settings(checkpoint)
    if "added_tokens_decoder" in settings:
        tokens = [token | {"id": int(index)} for index, token in settings["added_tokens_decoder"].items()]
    else:
        ids = checkpoint.read_optional("added_tokens.json")
        tokens = [{"id": index, "content": content} for content, index in ids.items()]
    special = {_content(token) for key, token in settings.items() if key in _SPECIAL_ROLES}
    for key in "additional_special_tokens", "extra_special_tokens":
        listed = settings.get(key) or []
        special.update(map(_content, listed.values() if isinstance(listed, dict) else listed))
    return [token | {"special": token.get("special") or token["content"] in special} for token in tokens]


def read_ctc_tokenizer(checkpoint: PublishedCheckpoint) -> Tokenizer:
    """The inverse of `ctc_files`."""
    config, settings = checkpoint.config, _tokenizer_settings(checkpoint)
    if settings.get("tokenizer_class") == "ParakeetTokenizer":
        return PretrainedPieceTokenizer(checkpoint.path("tokenizer.json"), blank=config["pad_token_id"])
    checkpoint.require(settings, replace_word_delimiter_char=" ", phone_delimiter_token=None)
    roles = {key: _content(settings.get(key, usual)) for key, usual in _SPECIAL_ROLES.items()}

    vocab = checkpoint.read("vocab.json")
    # Tokenizers often add <s> and </s> past the end of the model's output.
    added = {x["content"]: x["id"] for x in added_tokens(checkpoint) if x["id"] < config["vocab_size"]}
    if saved := settings.get("target_lang"):  # MMS has a vocabulary for each language.
        language = checkpoint.language or saved
        vocab, added = vocab[language], added if language == saved else {}
    vocab = {token: index for token, index in added.items() if index not in vocab.values()} | vocab
    tokenizer = CharacterTokenizer.from_wav2vec2(
        vocab,
        # transformers decodes by the tokenizer's pad token, and config.json's id may be another.
        blank=vocab.get(roles["pad_token"], vocab.get("[PAD]", config.get("pad_token_id"))),
        space=_content(settings.get("word_delimiter_token")) or "|",
        unknown=roles["unk_token"],
        silent=[roles["bos_token"], roles["eos_token"]],
        lower_case=bool(settings.get("do_lower_case")),
        vocab_size=config["vocab_size"],
        place=f"The vocabulary of {checkpoint.name}",
    )
    _report_differences(checkpoint, settings, vocab, tokenizer, set(roles.values()))
    return tokenizer


def _report_differences(
    checkpoint: PublishedCheckpoint,
    settings: dict[str, Any],
    vocab: Mapping[str, int],
    tokenizer: Tokenizer,
    special: set[str],
) -> None:
    surfaces, usual = tokenizer.piece_bytes(), {*special, *_SPECIAL_ROLES.values(), "[PAD]", "[UNK]"}
    silent = [token for token, index in vocab.items() if not surfaces[index] and token not in usual]
    notes = []
    if markers := [token for token in silent if not token.startswith("<unused")]:
        notes.append(f"writes nothing for the tokens {', '.join(map(repr, markers))}")
    if settings.get("clean_up_tokenization_spaces") and vocab.keys() & set(".?!,'"):
        notes.append("keeps a space that the model writes before punctuation (clean_up_tokenization_spaces)")
    if (settings | checkpoint.feature_settings()).get("processor_class") == "Wav2Vec2ProcessorWithLM":
        notes.append("uses the language model in language_model/ only if --lm names it as an ARPA file")
    if notes:
        log.warning("%s: unlike transformers, asrkit %s.", checkpoint.name, "; and ".join(notes))


def ctc_files(tokenizer: Tokenizer, spec: Mapping[str, Any]) -> dict[str, Any]:
    """wav2vec 2.0's tokenizer for characters. It cannot spell with word pieces, so those get Parakeet's."""
    if not isinstance(tokenizer, CharacterTokenizer):
        return piece_files(tokenizer, spec, pad=tokenizer.blank)
    tokens = list(tokenizer.pieces)
    space = "<space>" if "|" in tokens else "|"
    spaces = [index for index, surface in enumerate(tokenizer.piece_bytes()) if surface == b" "]
    for index in spaces:
        tokens[index] = space if index == spaces[-1] else " "
    if "<pad>" not in tokens:
        tokens[tokenizer.blank] = "<pad>"
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "pad_token": tokens[tokenizer.blank],
        "unk_token": None if tokenizer.unknown is None else tokens[tokenizer.unknown],
        "bos_token": None,
        "eos_token": None,
        "word_delimiter_token": space,
        "do_lower_case": tokenizer.lower_case,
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
