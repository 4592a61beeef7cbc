"""Files that each format's own library wrote, against what it reads from them. See write_owners.py."""

import json
from pathlib import Path

import pytest

from asrkit.corpora import Problem, read_corpus
from tests.corpora.writers import write

OWNERS = Path(__file__).with_name("owners")
EXPECTED = json.loads((OWNERS / "expected.json").read_text())["expected"]


@pytest.mark.parametrize("name", EXPECTED)
def test_the_same_text_and_audio_as_the_owner(name):
    loaded = [(entry.text, entry.load(8000)) for entry in read_corpus(OWNERS / name).entries()]
    found = [[text, round(float(samples[0]) * 32768), len(samples)] for text, samples in loaded]
    assert sorted(found) == sorted(EXPECTED[name])


def test_class_labels_and_webdatasets_keys():
    assert [entry.language for entry in read_corpus(OWNERS / "datasets.parquet")] == ["en", "de", "en", None]
    samples = read_corpus(OWNERS / "webdataset.tar.gz")
    assert [(entry.id, entry.speaker) for entry in samples] == [(f"u{n}", "ann") for n in range(4)]


def summary(tmp_path, name, lines):
    cuts = (OWNERS / name).read_text(encoding="utf-8").splitlines(keepends=True)
    entries = read_corpus(write(tmp_path / name, "".join(cuts[line] for line in lines))).entries()
    return [(entry.id, entry.intended) if isinstance(entry, Problem) else entry.text for entry in entries]


def test_a_cut_that_was_filtered_out_does_not_return_through_its_neighbour(tmp_path):
    assert summary(tmp_path, "cuts_trimmed.jsonl", [0, 3]) == ["first turn", ("s1", True), "third turn"]


def test_a_truncated_supervision_is_damage(tmp_path):
    ((_, intended),) = summary(tmp_path, "cuts_windows.jsonl", [0])
    assert not intended


def test_cuts_that_are_repeated_on_purpose_stay_repeated(tmp_path):
    assert summary(tmp_path, "cuts_alone.jsonl", [0, 0]) == ["first turn"] * 2
