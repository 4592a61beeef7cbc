import json

import pytest

from asrkit.errors import ConfigError
from asrkit.text import (
    PretrainedPieceTokenizer,
    PretrainedTokenizer,
    as_sentence,
    load_tokenizer,
    train_tokenizer,
)

WORDS = "the quick brown foxes jumped over seven lazy dogs while ancient kings watched from their towers"
TEXT = "the മരം asrkit dogs watched മ kings"


@pytest.fixture(scope="module")
def byte_level(tmp_path_factory):
    """It knows the bytes, and each of the words, which it builds letter by letter."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    words = [f"Ġ{word}{ending}" for word in WORDS.split() for ending in ("ly", "ing")]
    merges = list(dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word))))
    tokens = ["<|end|>", *map(chr, printable), *map(chr, range(0x100, 0x144)), *map("".join, merges)]
    rules = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": "<|end|>"}],
        "pre_tokenizer": rules,
        "decoder": rules,
        "model": {"type": "BPE", "vocab": {x: i for i, x in enumerate(tokens)}, "merges": merges},
    }
    path = tmp_path_factory.mktemp("bpe") / "tokenizer.json"
    path.write_text(json.dumps(definition))
    return PretrainedTokenizer(path, start=0, end=0, blank=0)


def test_a_byte_level_vocabulary_keeps_its_size_and_loses_no_text(byte_level, tmp_path):
    missing = byte_level.missing_characters([TEXT])
    assert missing == ["മ", "ര", "ം"]
    extended = byte_level.with_tokens([*missing, "asrkit"])
    assert extended.vocab_size == byte_level.vocab_size
    assert [extended.pieces[index] for index in extended.encode("മരം asrkit")] == ["▁മ", "ര", "ം", "▁asrkit"]
    replaced = [old for old, new in zip(byte_level.pieces, extended.pieces, strict=True) if old != new]
    for text in TEXT, " ".join(replaced).replace("▁", ""):
        assert extended.decode(extended.encode(text)) == text

    extended.save(tmp_path)
    assert load_tokenizer(tmp_path).encode(TEXT) == extended.encode(TEXT)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [(["b2b"], "'b2b' cannot be one token"), (list(map(chr, range(3000, 3200))), "can spare")],
)
def test_what_a_byte_level_vocabulary_cannot_take_is_named(byte_level, tokens, message):
    with pytest.raises(ConfigError, match=message):
        byte_level.with_tokens(tokens)


@pytest.mark.parametrize("kind", ["characters", "bpe", "unigram"])
def test_a_trained_vocabulary_grows_and_its_ids_stay(kind, tmp_path):
    old = train_tokenizer([WORDS], kind=kind)
    words = [] if kind == "characters" else ["asrkit"]
    new = old.with_tokens([*old.missing_characters([TEXT]), *words])
    assert new.pieces == [*old.pieces, "മ", "ര", "ം", *(f"▁{word}" for word in words)]
    assert new.encode(WORDS) == old.encode(WORDS)
    assert all(len(new.encode(word)) == 1 for word in words)
    new.save(tmp_path)
    assert load_tokenizer(tmp_path).decode(new.encode(TEXT)) == TEXT


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("SO I WENT AND I'M BACK", "en-GB", "So I went and I'm back."),
        ("vidi i prijatelja", "hr", "Vidi i prijatelja."),
        ("IŞIK İYİ", "tr", "Işık iyi."),
        ("iyi", "tr", "İyi."),
        ("is it? yes", "en", "Is it? Yes."),
        ("2 MORE!", "en", "2 more!"),
        ("Left as It is", "en", "Left as It is"),
        ("മരം", None, "മരം"),
        ("", None, ""),
    ],
)
def test_one_case_transcripts_become_sentences(text, language, expected):
    assert as_sentence(text, language=language) == expected


def test_published_pieces_grow_beyond_the_blank(tmp_path):
    rules = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    vocab = {token: index for index, token in enumerate(["<unk>", "▁", "a", "b", "▁a"])}
    model = {"type": "BPE", "unk_token": "<unk>", "vocab": vocab, "merges": [["▁", "a"]]}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": rules,
        "decoder": rules,
        "model": model,
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    old = PretrainedPieceTokenizer(tmp_path / "tokenizer.json", blank=5)
    new = old.with_tokens(["ö", "aöb"])
    assert new.pieces == [*old.pieces, "ö", "▁aö", "▁aöb"]
    assert (new.blank, new.encode("aöb bö a")) == (5, [8, 1, 3, 6, 4])
    assert new.decode([8, 5, 1, 3, 6]) == "aöb bö"
