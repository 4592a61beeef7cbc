import os
import time

import pytest

from asrkit.data import find_shards, pin_shards, prepare, unpin_shards
from asrkit.errors import ConfigError
from tests.data.tones import write_tones


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.fixture
def make(tmp_path):
    """Prepares a corpus, and gives its folder, which was last used `days` ago."""

    def make(name, days=0.0, count=2):
        folder = prepare(write_tones(tmp_path / name, count)).path
        age(folder / ".asrkit-used", days)
        return folder

    return make


def test_a_corpus_keeps_two_versions(make):
    other = make("other", 400)
    versions = [make("a", 0.1 / count, count) for count in range(1, 6)]
    assert [folder.exists() for folder in versions] == [False, False, False, True, True]
    assert other.exists()


def test_past_its_size_the_longest_unused_go(make, monkeypatch):
    old, used_again, newer = make("a", 9), make("b", 8), make("c", 7)
    prepare(used_again)
    size = sum(file.stat().st_size for file in old.iterdir())
    monkeypatch.setenv("ASRKIT_CACHE_GB", str(3.5 * size / 1e9))
    make("d")
    assert [folder.exists() for folder in (old, used_again, newer)] == [False, True, True]


def test_what_is_needed_stays(make, monkeypatch, tmp_path):
    read, pinned, moved, deleted, released, spare = folders = [make(name, 40) for name in "abcdef"]
    recent, reader = make("g", 0.5), prepare(read)
    age(read / ".asrkit-used", 40)
    (released / ".asrkit-used").unlink()
    for run_dir, folder in (tmp_path, pinned), (tmp_path / "moved", moved), (tmp_path / "gone", deleted):
        pin_shards(run_dir, [folder])
    for folder in pinned, deleted:
        age(*folder.glob(".asrkit-pin-*"), 40)
    monkeypatch.setenv("ASRKIT_CACHE_GB", "0")
    make("h")
    assert [folder for folder in [*folders, recent] if not folder.exists()] == [deleted, spare]

    reader.verify()
    del reader
    unpin_shards(tmp_path, [pinned])
    make("i")
    assert [folder for folder in folders if folder.exists()] == [moved, released]


def test_a_folder_of_the_users_gets_no_pin(tmp_path):
    folder = prepare(write_tones(tmp_path / "a", 2), out=tmp_path / "out").path
    pin_shards(tmp_path, [folder])
    assert not list(folder.glob(".*"))


def test_shards_are_found_by_their_content(make):
    first, second = make("a"), make("b", count=3)
    assert [find_shards(prepare(each).content_hash[:12]) for each in (first, second)] == [first, second]
    assert find_shards("0" * 12) is None


def test_a_size_that_is_no_number_is_named(make, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE_GB", "20G")
    with pytest.raises(ConfigError, match="ASRKIT_CACHE_GB is '20G'"):
        make("a")
