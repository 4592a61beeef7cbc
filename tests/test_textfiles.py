import gzip

import pytest
from hypothesis import given, settings, strategies as st

from asrkit import _textfiles
from asrkit._textfiles import read_lines, read_text
from asrkit.errors import CorpusError

LINE = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n\x1a\ufeff"), max_size=20)


@settings(derandomize=True, deadline=None)
@given(
    lines=st.lists(LINE, max_size=4),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    zipped=st.booleans(),
)
def test_lines_survive_any_way_of_saving(tmp_path_factory, lines, ending, encoding, zipped):
    lines = ["first", *lines]
    data = "".join(line + ending for line in lines).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert list(read_lines(path)) == list(enumerate(lines, 1))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_encodings_with_no_mark(tmp_path, encoding):
    text = "plain\n" * 3000 + "“déjà” l’œuf coûte 3 €, ¿qué? Größe, hääyö, það, “CAFÉ”\n"
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ok\nбедняга".encode("cp1251"), "line 2: the encoding is not UTF-8 or Windows-1252"),
        ("ok\nこんにちは".encode("shift_jis"), "line 2: the encoding"),
        ("ok\n你好世界".encode("gbk"), "line 2: the encoding"),
        ("ok\ncafé".encode("mac_roman"), "line 2: the encoding"),
        ("é\n".encode() + "é".encode("cp1252"), "line 2: holds bytes that are not UTF-8"),
        ("abc".encode("utf-16")[:-1], "not valid utf-16"),
        (b"a long first line\nsecond\0 line, which goes on", "line 2: holds a NUL"),
        (gzip.compress(b"text" * 100)[:-9], "truncated or damaged"),
        (b"PK\x03\x04....", "workbook"),
    ],
    ids=range(9),
)
def test_what_would_be_misread_is_refused(tmp_path, data, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(CorpusError, match=message):
        read_text(tmp_path / "a")


def test_limits_and_missing_files(tmp_path, monkeypatch):
    with pytest.raises(CorpusError, match="No such file"):
        read_text(tmp_path / "a")
    (tmp_path / "a").write_bytes(gzip.compress(b"a" * (_textfiles.MAX_LINE_CHARACTERS + 1)))
    with pytest.raises(CorpusError, match="line 1: is longer than the limit"):
        read_text(tmp_path / "a")
    monkeypatch.setattr(_textfiles, "MAX_TEXT_CHARACTERS", 10)
    (tmp_path / "a").write_text("line\n" * 3)
    with pytest.raises(CorpusError, match="limit of 10 characters"):
        read_text(tmp_path / "a")
