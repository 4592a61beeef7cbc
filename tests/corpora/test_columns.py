"""Columns that carry meaning: times, channels, languages, and numbers that nothing explains."""

import numpy as np
import pytest

from asrkit.corpora import Problem, read_corpus
from asrkit.errors import CorpusError
from tests.audio.signals import chirp, encode
from tests.corpora.writers import json_lines, write


@pytest.fixture
def read(tmp_path):
    """Each entry's seconds, or its problem. a.wav and b.wav last 4 s; call.wav has two channels."""
    for name in "ab":
        write(tmp_path / f"{name}.wav", encode(chirp(4, 8000), 8000))
    write(tmp_path / "call.wav", encode(np.full((80, 2), [0.25, -0.5])))

    def read(content, measure=lambda entry: len(entry.load()) / 16000, **columns):
        entries = read_corpus(write(tmp_path / "m", content), columns=columns).entries()
        return [entry.reason if isinstance(entry, Problem) else measure(entry) for entry in entries]

    return read


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("start_ms,end_ms", "100,1000", "1000,2500"),
        ("Start (ms),Duration [msec]", "100,900", "1000,1500"),
        ("startTimeMillis,end", "100,1", "1000,2.5"),
        ("start_ms,end_ms", "100,1\xa0000", "1 000,2\u202f500"),
        ("start_sample,end_sample", "800,8000", "8000,20000"),
        ("onset,offset", "0.1,1", "1,2.5"),
        ("onset_ms,offset_ms", "100,1000", "1000,2500"),
        ("segment_start,segment_end", "0.1,1", "1,2.5"),
        ("start,end", "00:00:00.100,00:00:01.000", "0:01.0,0:02.5"),
        ("start,end", '"00:00:00,100",1 s', "1000ms,2.5s"),
    ],
)
def test_times_in_any_name_and_unit(read, names, first, second):
    content = f"file,{names},text\na.wav,{first},one\na.wav,{second},two"
    assert read(content) == [0.9, 1.5]
    assert read(content, lambda entry: entry.audio.offset) == [0.1, 1]


def test_hours_count_and_doubtful_times_are_reported(read):
    assert read("file,start,end,text\na.wav,1:02:03.5,62:04,x", lambda entry: entry.audio.offset) == [3723.5]
    for names, start in ("start", "0:00:01:12"), ("start", "0:75"), ("start_ms", "1.500"):
        (reason,) = read(f"file,{names},text\na.wav,{start},x")
        assert start in reason


@pytest.mark.parametrize(
    ("names", "cause", "columns"),
    [
        ("from,to", "differs in 'from', 'to'.*its start or end", {"offset": "from", "end": "to"}),
        ("start,length", "'length'.*its end", {"end": "length"}),
        ("xx,end", "differs in 'xx'.*hold its start\\.", {"offset": "xx"}),
    ],
)
def test_unexplained_numbers_are_refused_until_they_are_named(read, names, cause, columns):
    content = f"file,{names},text\na.wav,0.1,1.0,one\na.wav,1.0,2.5,two"
    with pytest.raises(CorpusError, match=f"line 3: .*{cause}.*--column"):
        read(content)
    assert read(content, **columns) == [0.9, 1.5]


@pytest.mark.parametrize(
    "content",
    [
        "file,start,text\na.wav,0,one\na.wav,2,two",
        "file,start,length,text\na.wav,1,2,one\nb.wav,1,2,two",
        "file,span,text\na.wav,0:01-0:02,one\nb.wav,0:01-0:02,far apart\na.wav,0:02-0:03,two",
        json_lines({"path": "a.wav", "text": "x", "timestamp": [start, 3]} for start in (1, 2)),
    ],
)
def test_other_rows_that_would_get_too_much_audio(read, content):
    with pytest.raises(CorpusError, match="--column end="):
        read(content)
    assert len(read(content, end="")) == content.count(".wav")


def test_numbers_that_cannot_be_times_are_no_obstacle(read):
    assert read("file,votes,text\na.wav,1,one\nb.wav,2,two\na.wav,1,again") == [4, 4, 4]
    assert read(",file,text\n0,a.wav,one\n1,a.wav,again") == [4, 4]
    assert read("file,start,end,snr,text\na.wav,0,1,10,one\na.wav,1,3,20,two") == [1, 2]


def test_nemos_offset_alone_runs_to_the_end(read):
    rows = [{"audio_filepath": "a.wav", "text": "x", **row} for row in ({}, {"offset": 1}, {"offset": 3})]
    assert read(json_lines(rows)) == [4, 3, 1]


def test_a_segment_that_lost_its_start(read):
    assert "it has no start, but it lasts 1 s" in read("file,end,text\na.wav,1,x")[0]
    rows = [{"duration": 1}, {"duration": 2, "offset": 1}, {"duration": 4}]
    lost, *others = read(json_lines({"path": "a.wav", "text": "x", **row} for row in rows))
    assert "it has no start" in lost and others == [2, 4]


def test_a_clip_that_is_already_cut_keeps_its_source_times(read):
    assert read("file,start_ms,end_ms,text\na.wav,300,4300,x\nb.wav,60000,64000,y") == [4, 4]


def test_spreadsheet_errors_are_no_transcripts(read):
    errors = ["#NAME?", "#N/A", "#DIV/0!", "#WERT!", "#¿NOMBRE?", "#ИМЯ?", "Err:509"]
    texts = ["#1", "#hello!", "N/A"]
    content = "file,text\n" + "".join(f"a.wav,{text}\n" for text in errors + texts)
    found = read(content, lambda entry: entry.text)
    assert all(f"spreadsheet error {error}" in reason for error, reason in zip(errors, found, strict=False))
    assert found[len(errors) :] == texts


def test_each_row_gets_its_channel(read):
    def level(entry):
        return entry.channel, float(entry.load()[0])

    left, right, mixed = (0, 0.25), (1, -0.5), (None, -0.125)
    content = "path,channel,text\n" + "".join(f"call.wav,{name},x\n" for name in ("0", "1", "A", "Right", ""))
    assert read(content, level) == [left, right, left, right, mixed]
    rows = [
        {"audio_filepath": "call.wav", "channel_selector": name, "text": ""} for name in (1, [0], "average")
    ]
    assert read(json_lines(rows), level) == [right, left, mixed]


def test_channels_that_are_not_understood(read):
    agent, beyond, broadcaster = read("path,channel,text\ncall.wav,agent,x\ncall.wav,2,x\na.wav,BBC,x")
    assert "'agent'" in agent and "count from 0" in beyond and broadcaster == 4
    from_one = "path,channel,text\ncall.wav,1,x\ncall.wav,2,y"
    with pytest.raises(CorpusError, match="count from 0"):
        read(from_one)
    assert read(from_one.replace("call", "a"), channel="", end="") == [4, 4]


def test_a_rows_language(read):
    assert read("path,text,lang\na.wav,x, sv-SE\nb.wav,y,", lambda entry: entry.language) == ["sv-SE", None]
