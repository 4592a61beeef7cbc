from pathlib import Path

import pytest

from tests.gpu import report


@pytest.mark.parametrize(
    ("doctor", "tests", "verdict"),
    [(0, 0, "passed"), (0, -11, "failed, with exit code -11"), (2, 0, "doctor failed, so no test was run")],
)
def test_the_report_gives_the_verdict_and_what_was_said(tmp_path, monkeypatch, doctor, tests, verdict):
    results = {"asrkit": (doctor, f"cache {Path.home()}/x"), "pytest": (tests, "x" * 99_000 + "last words")}
    monkeypatch.setattr(report, "run", lambda _python, _flag, module, *_: results[module])
    monkeypatch.chdir(tmp_path)
    assert report.main([]) == (verdict != "passed")
    text = report.REPORT.read_text()
    assert text.startswith(f"## asrkit's GPU tests: {verdict}\n")
    assert "cache ~/x" in text and len(text) < 65_000
    assert ("last words" in text) == (doctor == 0)
