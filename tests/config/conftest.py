import pytest

from asrkit.config import load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load `text` as run.yaml in a fresh working folder. A corpus is added below it unless it has `data`."""
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        corpus = "" if "data:" in text or "base:" in text else "\ndata: {train: train.jsonl}\n"
        (tmp_path / "run.yaml").write_text(text + corpus, encoding="utf-8")
        return load_config("run.yaml", overrides)

    return load
