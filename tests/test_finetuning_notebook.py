from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "finetuning.ipynb"


@pytest.mark.hub
def test_the_small_version_runs(corpora, tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_NOTEBOOK_SMALL", "1")
    notebook = nbformat.read(NOTEBOOK, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=str(tmp_path))
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert "step    0: dev WER" in printed and "step    2: dev WER" in printed
    assert "whisper_english: WER" in printed
