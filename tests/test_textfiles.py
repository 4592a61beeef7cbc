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
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    zipped=st.booleans(),
)
def test_lines_survive_any_way_of_saving(tmp_path_factory, lines, ending, encoding, zipped):
    lines = ["first", *lines]
    data = "".join(line + ending for line in lines).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert list(read_lines(path)) == list(enumerate(lines, 1))


WESTERN = "“déjà” l’œuf coûte 3 €, ¿qué? Größe, hääyö, það, “CAFÉ”"


@pytest.mark.parametrize("plain_lines", [0, 3000])
def test_windows_1252_is_read_and_shown(tmp_path, caplog, monkeypatch, plain_lines):
    monkeypatch.setattr(_textfiles, "_SAMPLE_BYTES", 1000)
    monkeypatch.setattr(_textfiles.log, "handlers", [caplog.handler])
    text = "plain\n" * plain_lines + WESTERN + "\n"
    (tmp_path / "a").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "a") == text
    assert f"line {plain_lines + 1}" in caplog.text and WESTERN in caplog.text and "--encoding" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_inside_a_character(tmp_path, monkeypatch, encoding):
    text = "ok 你好 😀 café\n" * 20
    (tmp_path / "a").write_bytes(text.encode(encoding))
    for size in range(40, 80, 2):
        monkeypatch.setattr(_textfiles, "_SAMPLE_BYTES", size)
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1254", "ışık ağacı şöyle"),
        ("cp1250", "dobrý den, děkuji, příliš"),
        ("gbk", "你好世界"),
        ("utf-16-le", WESTERN),
        ("utf-32", WESTERN),
    ],
)
def test_any_other_encoding_by_name(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a", encoding=encoding) == text + "\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ok\nбедняга".encode("cp1251"), "not text in UTF-8, UTF-16 or Windows-1252.*--encoding"),
        ("ok\nこんにちは".encode("shift_jis"), "--encoding"),
        ("ok\n你好世界".encode("gbk"), "--encoding"),
        ("plain text".encode("utf-16-le"), "--encoding"),
        ("abc".encode("utf-16")[:-1], "--encoding"),
        (b"a long first line\nsecond\0 line, which goes on", "line 2: holds a NUL"),
        (gzip.compress(b"text" * 100)[:-9], "truncated or damaged"),
    ],
    ids=range(7),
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
