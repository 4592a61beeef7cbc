import gzip
import json

import numpy as np
import pytest
import soundfile

from asrkit.cli._lm import lm
from asrkit.errors import ConfigError, CorpusError, DataError
from asrkit.text import NGramModel

KALDI = "utt1 HELLO WORLD\nutt2\tHELLO\nutt3\n"


@pytest.fixture
def words(tmp_path):
    def learn(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        lm([str(tmp_path / name)], out=tmp_path / "lm.arpa", order=2, **{"overwrite": True} | options)
        return set(NGramModel(tmp_path / "lm.arpa").unigrams) - {"<s>", "</s>", "<unk>"}

    return learn


@pytest.mark.parametrize("name", ["train.en", "news.2019.de", "corpus", "text", "a.lm.gz"])
def test_plain_text_may_have_any_name(words, name):
    text = "Hello, world!\n\nHello 2 you\n"
    for content in text.encode(), text.encode("utf-16"):
        found = words(name, gzip.compress(content) if name.endswith(".gz") else content)
        assert found == {"hello", "world", "2", "you"}


@pytest.mark.parametrize("name", ["a.jsonl", "manifest.txt", "data.list"])
def test_a_manifest_gives_its_transcripts(words, tmp_path, name):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    assert words(name, json.dumps({"audio_filepath": "a.wav", "text": "HELLO WORLD"})) == {"hello", "world"}
    with pytest.raises(ConfigError, match="also an input"):
        lm([str(tmp_path / name)], out=tmp_path / name)


def test_the_ids_of_a_kaldi_text_are_not_words(words, tmp_path):
    assert words("text", KALDI) == {"hello", "world"}
    assert words("text", KALDI + "odd WORLD\n") == {"hello", "world"}
    (tmp_path / "wav.scp").write_text("ann missing.wav\n")
    assert words("text", "ann HELLO\n") == {"hello"}


@pytest.mark.parametrize(("name", "content"), [("train.txt", KALDI), ("text", "ann HELLO\nbob WORLD\n")])
def test_what_may_be_ids_is_left_to_the_user(words, name, content):
    with pytest.raises(CorpusError, match=rf"such as '{content.split()[0]}'.*--ids.*--no-ids"):
        words(name, content)
    assert words(name, content, ids=True) == {"hello", "world"}
    assert content.split()[0] in words(name, content, ids=False)


def test_languages_and_encodings(words):
    assert words("a.tr", "IŞIK İzmir".encode("cp1254"), language="tr", encoding="cp1254") == {"ışık", "izmir"}
    assert words("a.zh", "你好 世界，GPU\n") == {"你", "好", "世", "界", "gpu"}
    assert words("a.zh", "你好 世界，GPU\n", segmented=True) == {"你好", "世界", "gpu"}


def test_only_a_model_of_the_same_text_is_replaced_unasked(words, tmp_path):
    out = tmp_path / "lm.arpa"
    assert words("a.txt", "one", overwrite=False) == words("b.txt", "one", overwrite=False) == {"one"}
    first = out.read_bytes()
    with pytest.raises(DataError, match="not made from the same text"):
        words("a.txt", "two", overwrite=False)
    assert out.read_bytes() == first and words("a.txt", "two") == {"two"}
    out.write_text("my notes")
    with pytest.raises(DataError, match="left alone"):
        words("a.txt", "two", overwrite=False)
    assert out.read_text() == "my notes"


def test_a_spoiled_corpus_gives_no_model(words, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    rows = json.dumps({"audio_filepath": "a.wav", "text": "one"}) + '\n{"audio_filepath": "b.wav"}\n'
    with pytest.raises(DataError, match=r"1 of 2 utterances(.|\n)*--max-skipped-share"):
        words("a.jsonl", rows)
    assert not (tmp_path / "lm.arpa").exists()
    assert words("a.jsonl", rows, max_skipped_share=0.5) == {"one"}


def test_control_characters_do_not_reach_the_terminal(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("hello\n")
    lm([str(tmp_path / "a.txt")], out=tmp_path / "\x1b[2J.arpa")
    out = capsys.readouterr().out
    assert "\x1b" not in out and "\\x1b[2J.arpa" in out
