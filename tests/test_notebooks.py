from pathlib import Path

import nbclient
import nbformat
import pytest


def execute(name, folder):
    """Run a notebook that is stored without outputs, and return its outputs."""
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks" / name, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=str(folder))
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def test_the_tour_runs(tmp_path):
    outputs = execute("tour.ipynb", tmp_path)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    said, heard, _ = (each.data["text/plain"] for each in outputs if each.output_type == "execute_result")
    assert len(set(heard.strip("'").split()) & set(said.strip("'").split())) >= 3  # Of four words.


@pytest.mark.hub
def test_the_small_version_of_fine_tuning_runs(corpora, tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_NOTEBOOK_SMALL", "1")
    printed = "".join(output.get("text", "") for output in execute("finetuning.ipynb", tmp_path))
    assert "step    0: dev WER" in printed and "step    2: dev WER" in printed
    assert "whisper_english: WER" in printed
