from collections import Counter

import numpy as np
import pytest

from asrkit.corpora import read_corpus
from asrkit.errors import CorpusError
from tests.audio.signals import encode
from tests.corpora.writers import json_lines, write

SECONDS = {"a": 1, "b": 2, "c": 4, "d": 1}
COUNTS = {"a": 60, "b": 30, "c": 10, "d": 2}
ROWS = [
    {"id": f"{speaker}{index}", "path": f"{speaker}.wav", "text": "x", "speaker": speaker, "duration": 99}
    for speaker, count in COUNTS.items()
    for index in range(count)
]


@pytest.fixture
def choose(tmp_path):
    for speaker, seconds in SECONDS.items():
        write(tmp_path / f"{speaker}.wav", encode(np.zeros(seconds * 1000), 1000))
    return lambda rows=ROWS, **options: [
        entry.id for entry in read_corpus(write(tmp_path / "m", json_lines(rows)), **options)
    ]


def test_hours_are_real_and_shared_evenly(choose):
    given = Counter(name[0] for name in choose(hours=49.5 / 3600))
    assert {speaker: count * SECONDS[speaker] for speaker, count in given.items()} == {
        "a": 16,
        "b": 16,
        "c": 16,
        "d": 2,
    }


def test_a_subset_depends_on_the_seed_alone_and_nests(choose):
    small = choose(hours=0.01)
    assert small == choose(ROWS[::-1], hours=0.01)[::-1] != choose(hours=0.01, seed=1)
    assert set(small) < set(choose(hours=0.02)) < set(choose(hours=5)) == {row["id"] for row in ROWS}


def test_speakers(choose):
    given = Counter(name[0] for name in choose(speakers=2))
    assert len(given) == 2 and given.items() <= COUNTS.items()
    assert {name[0] for name in choose(speakers=2, hours=0.005)} == set(given)
    with pytest.raises(CorpusError, match="names no speakers"):
        choose([{"path": "a.wav", "text": "x"}], speakers=1)
    with pytest.raises(CorpusError, match="`hours` must be above 0"):
        choose(hours=0)


def test_a_subset_keeps_its_share_of_faulty_rows(choose, tmp_path):
    kept = choose(
        [*ROWS, *({"id": f"bad{n}", "path": "", "text": "x"} for n in range(len(ROWS)))], speakers=2
    )
    entries = list(read_corpus(tmp_path / "m", speakers=2).entries())
    assert len(entries) == 2 * len(kept) < 2 * len(ROWS)
