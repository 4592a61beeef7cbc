import json
import shutil

import numpy as np
import pytest

from asrkit.corpora import Problem, read_corpus
from asrkit.data import Noise, Shards, TooMuchSkippedError, TrainingData, prepare
from asrkit.data._prepare import prepare_entries
from tests.audio.signals import noise, voice
from tests.data.tones import write_corpus

SOUND = [(voice(0.7, pitch=100 + 7 * number), "abc") for number in range(8)]
WANTED = [(noise(0.5, 0.1), ""), (np.zeros(800), ""), (voice(0.7) / 300, "abc")]
SPOILED = [(np.zeros(8000), "abc"), (noise(0.5, 0.001), "abc"), (voice(0.7, pitch=200), "")]


@pytest.fixture
def corpus(tmp_path):
    return lambda name, rows: write_corpus(tmp_path / name, *zip(*rows, strict=True), prefix=name)


@pytest.fixture
def build(letters):
    return lambda train, **options: TrainingData([train], tokenizer=letters, batch_seconds=2, **options)


def without_verdicts(shards):
    manifest = json.loads((shards.path / "shards.json").read_text())
    del manifest["sizes"]["verdicts.bin"], manifest["checksums"]["verdicts.bin"]
    (shards.path / "shards.json").write_text(json.dumps(manifest))
    return Shards(shards.path)


@pytest.mark.parametrize("stored", [lambda shards: shards, without_verdicts])
def test_what_is_spoiled_is_left_out_of_train_and_dev(corpus, build, stored):
    train = stored(prepare(corpus("t", SPOILED + SOUND[:4] + WANTED)))
    dev = stored(prepare(corpus("d", SPOILED + SOUND[3:] + [(noise(0.5, 0.1, seed=1), "")])))
    data = build(train, dev=[dev], max_skipped_share=0.4)
    assert [data.utterance_id(index) for index in range(len(data))] == ["t3", "t4", "t5", "t7", "t8", "t9"]
    assert list(data.dev[0].ids) == [f"d{number}" for number in range(3, 9)]
    reasons = {problem.id: problem.reason for problem in data.skipped}
    assert sorted(reasons) == ["d0", "d1", "d2", "t0", "t1", "t2", "t6"]
    assert "over silence" in reasons["t1"] and "over speech" in reasons["d2"] and "in dev" in reasons["t6"]

    plain = build(train, dev=[dev], screen=False)
    assert (len(plain), plain.dev, plain.skipped) == (10, [dev], [])
    assert len(build(train, labelled=False)) == 10


def test_one_limit_holds_for_train_dev_and_prepare(corpus, build, tmp_path):
    bad, good = corpus("bad", SPOILED + SOUND[:1]), prepare(corpus("good", SOUND[1:]))
    causes = r"2 with a transcript over silence, such as bad0.*1 with an empty transcript over speech"
    with pytest.raises(TooMuchSkippedError, match=f"(?s)3 of 4 entries.*{causes}"):
        prepare(bad, out=tmp_path / "out", max_skipped_share=0.1)
    assert not (tmp_path / "out").exists()
    with pytest.raises(TooMuchSkippedError, match=f"(?s)3 of 4 training utterances.*{causes}"):
        build(prepare(bad))
    with pytest.raises(TooMuchSkippedError, match=f"(?s)3 of 4 dev utterances.*{causes}"):
        build(good, dev=[prepare(bad)])
    with pytest.raises(TooMuchSkippedError, match="7 also in dev"):
        build(good, dev=[good])


def test_a_few_held_out_rows_are_not_held_to_the_limit_alone(corpus, build):
    shards = prepare(corpus("a", SPOILED[:1] + SOUND))
    data = build(shards.subset(np.arange(2, 9)), dev=[shards.subset(np.arange(2))])
    assert list(data.dev[0].ids) == ["a1"]


def test_rows_that_their_file_skips_are_listed_and_not_held_against_it(corpus, build):
    entries = [*read_corpus(corpus("a", SOUND[:1])), Problem("b", "marked _skipme", intended=True)]
    shards = prepare_entries("a", lambda: entries, cache_dir=None, sample_rate=16000)
    assert build(shards, max_skipped_share=0).skipped == entries[1:]


def test_a_runs_own_folders_need_neither_the_corpus_nor_its_audio(corpus, build):
    train, dev, sounds = corpus("t", SOUND[:5]), corpus("d", SOUND[5:]), corpus("n", WANTED[:1])
    first = build(prepare(train), dev=[prepare(dev)], noise=Noise(sounds.parent, 1))
    for manifest in train, dev, sounds:
        shutil.rmtree(manifest.parent)
    folders = first.folders
    again = build(*folders["train"], dev=folders["dev"], noise=Noise(*folders["noise"], 1))
    assert list(again.dev[0].ids) == ["d0", "d1", "d2"]
    np.testing.assert_array_equal(again.covering_batch().audio, first.covering_batch().audio)
