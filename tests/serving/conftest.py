import logging

import pytest


@pytest.fixture(autouse=True)
def plain_loopback(monkeypatch, caplog):
    """No proxy, no download, and no fault in the server that its client does not see."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ASRKIT_VAD", "off")
    yield
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
