import logging

import pytest

from asrkit._console import log
from asrkit.data import prepare
from asrkit.text import train_tokenizer
from tests.data.tones import write_tones


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def messages(caplog, monkeypatch):
    """Captures the library's log, however an earlier test has set it up."""
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return caplog


@pytest.fixture(scope="session")
def letters():
    return train_tokenizer(["abc cab"], kind="characters")


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    return prepare(write_tones(folder / "corpus", 41), out=folder / "shards")
