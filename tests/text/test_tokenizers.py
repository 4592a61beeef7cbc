import json
import logging
import re
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.errors import ConfigError, DataError, ModelError
from asrkit.text import (
    CharacterTokenizer,
    Normalizer,
    PretrainedTokenizer,
    _training,
    load_tokenizer,
    match_case,
    train_tokenizer,
)

TEXTS = ["the cat sat on the mat", "it's a ﬁne café²", "नमस्ते दुनिया", "你好世界", "<unk> and <blank>", ""] * 3
WAV2VEC2 = {"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "A": 5, "B": 6, "'": 7}


def byte_level_tokenizer(folder, **ids):
    """The 256 bytes, a few merges, and two added tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    merges = [["Ġ", "t"], ["h", "e"], ["Ġt", "he"]]
    tokens = [*map(chr, [*printable, *range(256, 324)]), *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": 259, "content": "<|end|>", "special": True, **flags},
            {"id": 260, "content": "<|0.00|>", "special": False, **flags},
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges},
    }
    (folder / "source.json").write_text(json.dumps(definition))
    return PretrainedTokenizer(folder / "source.json", **{"start": 260, "end": 259, "blank": 259} | ids)


@pytest.fixture(scope="module", params=["bpe", "unigram", "characters", "pretrained"])
def tokenizer(request, tmp_path_factory):
    if request.param == "pretrained":
        return byte_level_tokenizer(tmp_path_factory.mktemp("pretrained"))
    return train_tokenizer(iter(TEXTS), kind=request.param)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(text=st.sampled_from(TEXTS) | st.text(sorted(set("".join(TEXTS)))))
def test_round_trip(tokenizer, text):
    ids = tokenizer.encode(text)
    assert not {tokenizer.blank, tokenizer.start, tokenizer.end, tokenizer.unknown} & set(ids)
    assert tokenizer.decode(np.array([tokenizer.start, *ids, tokenizer.blank])) == Normalizer()(text)
    assert b"".join(tokenizer.piece_bytes()[token] for token in ids).decode().strip() == Normalizer()(text)


def test_pieces_are_comparable(tokenizer):
    assert len(set(tokenizer.pieces)) == len(tokenizer.piece_bytes()) == tokenizer.vocab_size
    assert {"▁", "t"} <= set(tokenizer.pieces)
    assert tokenizer.encode_batch(["", " "]) == [[], []]
    with pytest.raises(ValueError, match="-1 is outside"):
        tokenizer.decode([-1])


def test_saving_and_copying_keep_everything(tokenizer, tmp_path):
    lower = tokenizer.with_normalizer(Normalizer(case="lower", replace={"&": "and"}))
    lower.save(tmp_path)
    for copy in load_tokenizer(tmp_path), deepcopy(lower):
        assert copy.fingerprint == lower.fingerprint != tokenizer.fingerprint
        assert (copy.pieces, copy.blank, copy.start) == (lower.pieces, lower.blank, lower.start)
        assert copy.encode("The & CAT") == tokenizer.encode("the and cat")


def test_faulty_folders_are_named(tmp_path):
    with pytest.raises(ModelError, match="holds no tokenizer"):
        load_tokenizer(tmp_path)
    train_tokenizer(TEXTS).save(tmp_path)
    for content in b"damaged", b"":
        (tmp_path / "sentencepiece.model").write_bytes(content)
        with pytest.raises(ModelError, match="cannot be read"):
            load_tokenizer(tmp_path)
    (tmp_path / "vocabulary.json").write_text('{"version": 3}')
    with pytest.raises(ModelError, match=r"version 3.*Upgrade"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "characters"])
def test_training_is_quiet_repeatable_and_covers_lines_outside_its_sample(kind, monkeypatch, capfd):
    monkeypatch.setattr(_training, "_SAMPLE_LINES", 20)
    texts = ["rare ж", *(f"line {number}" for number in range(2000)), "x" * 5000 + "ю"]
    tokenizer = train_tokenizer(texts, kind=kind)
    assert tokenizer.fingerprint == train_tokenizer(texts, kind=kind).fingerprint
    assert (tokenizer.blank, tokenizer.start, tokenizer.end) == (0, 0, 0)
    assert not tokenizer.lost_characters(texts)
    assert tokenizer.lost_characters(["line ЖЖ", "q"]) == {"Ж": 2, "q": 1}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("impossible", [3, 5000])
def test_the_range_named_for_an_impossible_size_is_possible(kind, impossible):
    with pytest.raises(ConfigError, match=rf"tokenizer\.vocab_size is {impossible}") as error:
        train_tokenizer(TEXTS, kind=kind, vocab_size=impossible)
    fewest, most = map(int, re.search(r"(\d+) to (\d+)", str(error.value)).groups())
    for size in fewest, (fewest + most) // 2, most:
        assert train_tokenizer(TEXTS, kind=kind, vocab_size=size).vocab_size == size
    for size in fewest - 1, most + 1:
        with pytest.raises(ConfigError):
            train_tokenizer(TEXTS, kind=kind, vocab_size=size)


def test_other_impossible_requests():
    with pytest.raises(ConfigError, match="exactly 5"):
        train_tokenizer(["a b"], kind="characters", vocab_size=9)
    with pytest.raises(DataError, match="empty"):
        train_tokenizer(["", "?"], normalizer=Normalizer(punctuation="remove"))


def test_a_large_alphabet_raises_the_automatic_size():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 600)))
    assert not train_tokenizer([text]).lost_characters([text])


def test_wav2vec2_vocabulary(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps(WAV2VEC2))
    tokenizer = CharacterTokenizer.from_wav2vec2(tmp_path / "vocab.json")
    assert tokenizer.encode("A B|") == [5, 4, 6, 3]
    assert tokenizer.decode([1, 4, 5, 0, 4, 4, 6, 3, 2]) == "A B"
    tuned = CharacterTokenizer.from_wav2vec2({"a": 0, "|": 1, "[UNK]": 2, "[PAD]": 3}, vocab_size=6)
    assert (tuned.blank, tuned.unknown, tuned.vocab_size) == (3, 2, 6)
    with pytest.raises(ModelError, match="several characters, such as 'aɪ'"):
        CharacterTokenizer.from_wav2vec2(WAV2VEC2 | {"aɪ": 8})


def test_added_tokens_are_not_read_from_text(tmp_path):
    tokenizer = byte_level_tokenizer(tmp_path)
    assert [tokenizer.pieces[token] for token in tokenizer.encode("the é")] == [
        "▁the",
        "▁",
        "<0xC3>",
        "<0xA9>",
    ]
    assert tokenizer.decode(tokenizer.encode("<|end|> <|0.00|>")) == "<|end|> <|0.00|>"
    with pytest.raises(ModelError, match="blank id, 0,"):
        byte_level_tokenizer(tmp_path, blank=0)


def test_match_case(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("asrkit"), "propagate", True)
    caplog.set_level(logging.INFO, "asrkit")
    upper, mixed = CharacterTokenizer.from_wav2vec2(WAV2VEC2), byte_level_tokenizer(tmp_path)
    assert match_case(upper, ["AB"]) is upper
    assert match_case(mixed, ["Ab"]) is mixed
    assert not caplog.text
    assert match_case(upper, iter(["Ab"])).encode("Ab") == [5, 6]
    assert "upper case" in caplog.text
    assert match_case(train_tokenizer(["straße"]), ["STRASSE"]).normalizer.case == "lower"
    assert match_case(mixed, ["ALL CAPITALS"]) is mixed
    assert "tokenizer.case" in caplog.text


def test_a_tokenizer_of_format_version_1_keeps_its_rules(tmp_path):
    stored = {
        "version": 1,
        "kind": "characters",
        "normalizer": {"case": "lower", "punctuation": "remove", "replace": {}},
        "settings": {"tokens": ["<blank>", "<unk>", " ", "'", "a", "i", "\u0307", "\u00ad"]},
    }
    (tmp_path / "vocabulary.json").write_text(json.dumps(stored))
    text, old = "'İ\u00ada' [a]", load_tokenizer(tmp_path)
    assert old.encode(text) == [3, 5, 6, 7, 4, 3, 2, 4]
    old.save(tmp_path / "again")
    assert json.loads((tmp_path / "again/vocabulary.json").read_text()) == stored

    old.with_normalizer(Normalizer(case="lower", punctuation="remove", language="tr")).save(tmp_path / "new")
    new = load_tokenizer(tmp_path / "new")
    assert (new.encode(text), new.normalizer.language) == ([5, 4], "tr")
