import json
from importlib import resources

import numpy as np
import pytest
import soundfile

from asrkit.errors import DataError
from asrkit.quickstart import _corpus, build_corpus


@pytest.fixture(autouse=True)
def fewer_phrases(monkeypatch):
    monkeypatch.setattr(_corpus, "_PHRASES", {"train": 64, "dev": 16})


def rows(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def test_corpus_is_repeatable_and_its_dev_voices_are_unheard(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    train, dev = build_corpus(tmp_path)
    heard, unheard = ({row["speaker"] for row in rows(manifest)} for manifest in (train, dev))
    assert len(heard) >= 40 and len(unheard) >= 6
    assert not {name.split("-")[0] for name in heard} & {name.split("-")[0] for name in unheard}

    _, again = build_corpus(tmp_path / "again")
    assert rows(again) == rows(dev)
    for row in rows(dev):
        samples, rate = soundfile.read(dev.parent / row["audio_filepath"])
        assert 2 <= len(row["text"].split()) <= 5
        assert len(samples) / rate == pytest.approx(row["duration"], abs=1e-4)
        assert 0.1 < np.abs(samples).max() < 1
        np.testing.assert_array_equal(soundfile.read(again.parent / row["audio_filepath"])[0], samples)

    written = train.stat().st_mtime_ns
    assert build_corpus(tmp_path) == (train, dev)
    assert train.stat().st_mtime_ns == written
    assert (tmp_path / "mine.txt").read_text() == "kept"


def test_a_failed_build_leaves_nothing_that_looks_whole(tmp_path, monkeypatch):
    def full_disk(folder, index):
        (folder / "train.jsonl").touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(_corpus, "_write", full_disk)
    with pytest.raises(DataError, match="No space left"):
        build_corpus(tmp_path)
    assert not list(tmp_path.rglob("*.jsonl"))


def test_the_bank_is_small():
    bank = resources.files("asrkit.quickstart")
    assert sum(len((bank / name).read_bytes()) for name in ("words.opus", "words.json")) < 2_000_000
