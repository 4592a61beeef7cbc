import re

import pytest

from asrkit.corpora import Problem, find_recordings, read_corpus
from asrkit.errors import CorpusError
from tests.corpora.writers import write

SRT = "1\n00:00:01,000 --> 00:00:02,500\none\ntwo\n\n2\n00:01:00,000 --> 00:01:01,000\n1984\n"
VTT = "WEBVTT\n\n" + SRT.replace(",", ".")
CUES = [(1, 1.5, "one two"), (60, 1, "1984")]


@pytest.fixture
def read(tmp_path):
    write(tmp_path / "talk.mp4", "")

    def read(content, name="talk.srt"):
        return [
            entry.reason
            if isinstance(entry, Problem)
            else (entry.audio.offset, entry.audio.duration, entry.text)
            for entry in read_corpus(write(tmp_path / name, content)).entries()
        ]

    return read


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        VTT,
        SRT.replace("\n", " \r\n").encode("utf-16"),
        VTT.replace("\n", " \r\n").encode("utf-8-sig"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n\n", "\n\n\n\n"),
        SRT.replace("one", '{\\an8}<font color="red"><i>one</i></font>'),
        SRT.replace("000 -->", "0 -->"),
        VTT.replace("one", "<v Ann><c.loud>one</c><00:00:01.200>&nbsp;"),
        VTT.replace("\n\n2", "\n\nNOTE a comment\n\n2"),
        SRT + "\n3\n00:02:00,000 --> 00:02:01,000\n\n",
        SRT.replace("\n", "\r\r\n"),
        SRT.replace("one", "one\n"),
        VTT.replace("-->", "->"),
        VTT.replace("\n1\n", "\n").replace("one", "\none\n "),
        VTT.replace("WEBVTT", "WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue { color: red }"),
    ],
    ids=range(16),
)
def test_saved_by_any_editor(read, content):
    assert read(content) == CUES


def test_markers_are_text(read):
    assert read(SRT.replace("one", "<unk> a < b &amp;"))[0] == (1, 1.5, "<unk> a < b & two")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            SRT.replace("00:01:00,000 -->", "00:01:0O,000 -->"),
            "line 7: '00:01:0O,000 .* is not a cue's times",
        ),
        (SRT.replace("two\n\n2\n00", "two\nO0"), "line 5: runs into a cue whose times cannot be read"),
        (SRT.replace("00:01:00,000 --> 00:01:01,000\n", ""), "line 6: cue 2 has no times"),
        (SRT.replace("02,500", "02,500 said"), "line 2: .* is not a cue's times"),
        (SRT.replace("02,500", "02,5"), "three digits"),
        (SRT.replace("02,500", "00,500"), "not after its start"),
        (VTT.replace("00:01:00.000", "1m"), "line 9: '1m --> .* is not a cue's times"),
        (VTT.replace("\n1\n", "\n").replace("two", "\ntwo"), "line 6: 'two' follows an empty line"),
        (VTT.replace("two", "two<00:00:02.000><c> three</c>"), "repeat the line before"),
        ("Just a transcript.", "line 1: 'Just a transcript"),
    ],
    ids=range(10),
)
def test_what_would_be_misread_is_reported(read, content, cause):
    assert any(isinstance(entry, str) and re.search(cause, entry) for entry in read(content))


def test_several_languages_need_a_pattern(read, tmp_path):
    assert read(SRT, "talk.de.srt") == read(VTT, "talk.en-US.vtt") == CUES
    write(tmp_path / "talk.info.json", '{"title": "A talk"}')
    with pytest.raises(CorpusError, match=r"several subtitle files.*\*\.de\.srt"):
        list(read_corpus(tmp_path))
    assert [(entry.id, entry.language) for entry in read_corpus(tmp_path / "*.vtt")] == [
        ("talk", "en-US"),
        ("talk#2", "en-US"),
    ]


def test_unpaired_files_are_reported(tmp_path):
    write(tmp_path / "a.wav", "")
    write(tmp_path / "b.srt", SRT)
    assert [(type(entry), entry.id) for entry in read_corpus(tmp_path).entries()] == [
        (Problem, "b"),
        (Problem, "b#2"),
        (Problem, "a"),
    ]


@pytest.mark.parametrize(
    "opening", ["WEBVTT\n\n00:01.000 --> 00:02.000\n\nhello\n", "WEBVTT\n00:01.000 - 00:02.000\nhello\n\n"]
)
def test_text_is_not_lost_as_a_name_or_a_header(read, opening):
    fault, last = read(opening + "00:03.000 --> 00:04.000\nbye\n", "talk.vtt")
    assert re.search(r"line \d", fault) and last == (3, 1, "bye")


def test_label_gets_the_words_on_a_line_of_times(tmp_path):
    write(tmp_path / "talk.mp4", "")
    write(tmp_path / "talk.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000 hello\nthere\n")
    assert find_recordings([tmp_path])[0].read_transcript(None).split() == ["hello", "there"]
