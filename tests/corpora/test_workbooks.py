import datetime

import pytest

from asrkit.corpora import Problem, read_corpus
from asrkit.errors import CorpusError
from tests.corpora.writers import workbook_file, write


def texts(source):
    return [
        entry.reason if isinstance(entry, Problem) else entry.text for entry in read_corpus(source).entries()
    ]


def test_cells_that_no_longer_hold_what_was_typed(tmp_path):
    cells = {
        "#N/A": "row 2: its text is the spreadsheet error #N/A",
        "=A1": "a formula with no saved result",
        datetime.date(2026, 1, 2): "turned into the value 2026-01-02",
        True: "turned into the value True",
    }
    rows = [["path", "text"], *(["a.wav", cell] for cell in [*cells, 42, "one_x000D_\ntwo"]), ["a.wav"]]
    found = texts(workbook_file(tmp_path / "a.xlsx", Sheet=rows))
    assert all(cause in reason for cause, reason in zip(cells.values(), found, strict=False))
    assert found[len(cells) :] == ["42", "one two", ""]


def test_time_cells(tmp_path):
    row = ["a.wav", datetime.time(0, 1, 2, 500000), datetime.timedelta(seconds=64), "x"]
    (entry,) = read_corpus(workbook_file(tmp_path / "a.xlsx", Sheet=[["path", "start", "end", "text"], row]))
    assert (entry.audio.offset, entry.audio.duration) == (62.5, 1.5)


def test_several_sheets_need_a_name(tmp_path):
    path = workbook_file(
        tmp_path / "a.xlsx", **{name: [["path", "text"], ["a.wav", name]] for name in ("train", "dev")}
    )
    with pytest.raises(CorpusError, match=r"several sheets .*\(train, dev\).*a\.xlsx#train"):
        read_corpus(path)
    assert texts(f"{path}#dev") == ["dev"]
    with pytest.raises(CorpusError, match="has no sheet 'test'"):
        read_corpus(f"{path}#test")


def test_what_is_no_workbook(tmp_path):
    whole = workbook_file(tmp_path / "a.xlsx", Sheet=[["path", "text"]]).read_bytes()
    for content, message in (
        (whole[:-100], "cannot be read as an .xlsx"),
        (b"\xd0\xcf\x11\xe0", "Save the sheet as"),
    ):
        with pytest.raises(CorpusError, match=message):
            read_corpus(write(tmp_path / "b.xlsx", content))
