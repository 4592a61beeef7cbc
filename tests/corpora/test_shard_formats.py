"""Parquet and tar."""

import json
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest

from asrkit.corpora import Problem, _cursor, read_corpus
from asrkit.corpora._formats import parquet, tar
from asrkit.corpora._inspection import measure_corpus
from asrkit.errors import CorpusError
from tests.audio.signals import chirp, encode
from tests.corpora import writers
from tests.corpora.writers import ROWS, json_lines, parquet_file, tar_file, write


def numbered(path, count, samples=200):
    """A shard whose utterance `n` holds the value `n`. That is silence, so it has no text."""
    clips = [encode(np.full(samples, number, np.int16)) for number in range(count)]
    if path.suffix == ".parquet":
        return parquet_file(path, [{"audio": {"bytes": clip}, "text": ""} for clip in clips])
    pairs = ([(f"{number}.wav", clip), (f"{number}.txt", "\n")] for number, clip in enumerate(clips))
    return tar_file(path, [member for pair in pairs for member in pair])


@pytest.mark.parametrize("name", ["a.parquet", "a.tar", "a.tar.gz"])
def test_any_order_gives_the_right_audio(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_cursor, "_KEPT_RECORDINGS", 3)
    utterances = pickle.loads(pickle.dumps(list(read_corpus(numbered(tmp_path / name, 20)))))  # noqa: S301
    for number in random.Random(0).choices(range(20), k=40):
        assert utterances[number].load()[0] * 32768 == number


@pytest.mark.parametrize(("name", "module"), [("a.parquet", parquet), ("a.tar.gz", tar)])
def test_threads_share_one_pass_and_little_memory(tmp_path, monkeypatch, name, module):
    corpus, scans, scan = read_corpus(numbered(tmp_path / name, 300, samples=16000)), [], module._scan_audio
    monkeypatch.setattr(module, "_scan_audio", lambda *arguments: scans.append(1) or scan(*arguments))
    tracemalloc.start()
    peaks = [round(result.peak * 32768) for result in measure_corpus(corpus)]
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peaks == list(range(300)) and len(scans) == 1
    assert peak_bytes < 300 * 32000 / 2


@pytest.mark.parametrize("name", ["a.parquet", "a.tar.gz"])
def test_a_rewritten_shard_is_read_anew(tmp_path, name):
    first = next(iter(read_corpus(numbered(tmp_path / name, 2))))
    signature, length = first.signature(), len(first.load())
    second = next(iter(read_corpus(numbered(tmp_path / name, 2, samples=300))))
    assert (length, len(second.load())) == (200, 300) and second.signature() != signature


@pytest.mark.parametrize("name", ["a.parquet", "a.tar", "a.tar.gz"])
def test_a_cut_shard_is_refused(tmp_path, name):
    data = numbered(tmp_path / name, 30).read_bytes()
    for size in 0, len(data) // 2, len(data) // 2 // 2048 * 2048:  # The last is between two members.
        with pytest.raises(CorpusError, match=name):
            list(
                read_corpus(
                    write(tmp_path / "cut" / name.removesuffix(".gz"), data[:size]).rename(tmp_path / name)
                )
            )


def test_a_damaged_tar_header_does_not_end_the_shard_quietly(tmp_path):
    data = bytearray(numbered(tmp_path / "a.tar", 5).read_bytes())
    data[2048] ^= 1
    with pytest.raises(CorpusError, match="truncated or damaged"):
        list(read_corpus(write(tmp_path / "a.tar", data)))


def test_faulty_members_cost_only_themselves(tmp_path):
    clip = encode(chirp(1))
    members = [("ok.wav", clip), ("ok.json", '{"transcript": "no", "lang": "de"}'), ("ok.txt", "yes")]
    members += [("bare.wav", clip), ("mute.txt", "x"), ("odd.wav", clip), ("odd.txt", b"\xff")]
    good, *others = read_corpus(tar_file(tmp_path / "a.tar", members)).entries()
    assert (good.id, good.text, good.language) == ("ok", "yes", "de")
    causes = {"odd": "--encoding", "bare": "no .txt", "mute": "no audio"}
    assert [(entry.id, causes[entry.id] in entry.reason) for entry in others] == [
        (name, True) for name in causes
    ]


def test_splits_are_not_merged(tmp_path):
    for name in "train-00000-of-00001", "test-00000-of-00001":
        numbered(tmp_path / f"data/{name}.parquet", 1)
    with pytest.raises(CorpusError, match=r"several corpora \(data/test-\*.parquet, data/train-\*.parquet"):
        read_corpus(tmp_path)


def test_times_in_a_shard_cut_only_what_is_not_cut_yet(tmp_path):
    rows = [
        {"audio": encode(chirp(2)), "text": "x", "begin_time": 0.5, "end_time": end} for end in (1.5, 2.5)
    ]
    corpus = read_corpus(parquet_file(tmp_path / "a.parquet", rows))
    assert [len(entry.load()) for entry in corpus] == [16000, 32000]


def test_some_of_nemos_shards_and_segments_of_its_members(tmp_path):
    manifest = writers.nemo_tarred(tmp_path) / "tarred_audio_manifest.json"
    assert [entry.id for entry in read_corpus(tmp_path / "audio_1.tar").entries()] == [
        row.id for row in ROWS[1::2]
    ]
    assert len(list(read_corpus(tmp_path / "audio__OP_0..1_CL_.tar"))) == len(ROWS)
    rows = [
        {"audio_filepath": name, "offset": 0.25, "duration": 0.5, "text": ""}
        for name in ("2-1-0-sub1.wav", "x.wav")
    ]
    segment, missing = read_corpus(write(manifest, json_lines(rows))).entries()
    np.testing.assert_array_equal(segment.load(), ROWS[2].samples[4000:12000] / 32768)
    assert isinstance(missing, Problem) and "no shard beside it holds x.wav" in missing.reason


def test_a_manifest_wins_over_a_leftover_archive(tmp_path):
    write(tmp_path / "train.json", json.dumps({"path": "a.wav", "text": "x"}))
    numbered(tmp_path / "download.tar.gz", 1)
    assert read_corpus(tmp_path).format == "jsonl"


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    path = numbered(tmp_path / "a.parquet", 1)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(CorpusError, match=r"needs pyarrow\. Run: pip install"):
        read_corpus(path)
