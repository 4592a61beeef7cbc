import json
import os
import subprocess
import sys

import numpy as np
import pytest

from asrkit.cli._inspect import inspect
from asrkit.data import prepare
from asrkit.errors import CorpusError
from tests.audio.signals import chirp, encode, noise, voice
from tests.corpora import writers
from tests.corpora.writers import ROWS, json_lines, write

LISTING = "".join(f"{row.id}\t{row.seconds:.3f}\t{row.text}\n" for row in ROWS)


@pytest.mark.parametrize("writer", writers.WRITERS)
def test_every_format_gives_the_same_list(tmp_path, capsys, writer):
    inspect(str(writer(tmp_path)), as_list=True)
    assert capsys.readouterr().out == LISTING


def test_tfrecords_need_no_tensorflow_and_any_locale_will_do(tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from asrkit.cli import main; main()"
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, "inspect", "--list", writers.tensorflowasr_tfrecord(tmp_path)]
    assert subprocess.check_output(command, env=ascii_locale).decode() == LISTING


@pytest.fixture
def faulty(tmp_path):
    loud = (chirp(1) * 65500).astype(np.int16)  # libsndfile rounds floats differently for WAV and FLAC.
    files = {
        "loud": encode(loud),
        "stereo": encode(np.tile(chirp(2.5, 8000), (2, 1)).T, 8000),
        "copy": encode(loud, format="FLAC"),
        "silent": encode(np.zeros(16000)),
        "clipped": encode(np.clip(chirp(1) * 3, -1, 1)),
        "unscaled": encode(chirp(1) * 32768, subtype="FLOAT"),
        "wordy": encode(chirp(0.5)),
        "again/loud": encode(chirp(1, pitch=300)),
        "empty": encode(np.zeros(0)),
        "cut": encode(chirp(1), format="FLAC")[:-50],
    }
    texts = {"wordy": "ab " * 20, "silent": "", "stereo": "ab\x1b"}
    for name, data in files.items():
        write(tmp_path / f"{name}.wav", data)
    rows = [
        {"path": f"{name}.wav", "text": texts.get(name, "ab"), "speaker": name[0], "duration": 9}
        for name in [*files, "gone"]
    ]
    return str(write(tmp_path / "m.jsonl", json_lines(rows)))


def test_the_report_counts_only_what_decodes(faulty, capsys):
    inspect(faulty, as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert (report["utterances"], report["seconds"], report["speakers"]) == (8, 9.0, 6)
    assert [row["utterances"] for row in report["histogram"][:4]] == [1, 6, 1, 0]
    assert report["sample_rates"] == {"16000": 7, "8000": 1} and report["channels"] == {"1": 7, "2": 1}
    assert report["rare_characters"] == [{"character": "\x1b", "name": "U+001B", "count": 1, "id": "stereo"}]
    assert report["warnings"] == {
        "silent": ["silent"],
        "clipped": ["clipped"],
        "beyond_full_scale": [],
        "integer_scale": ["unscaled"],
        "long_transcript": ["wordy"],
        "empty_transcript": ["silent"],
        "duplicate_audio": ["copy"],
        "duplicate_id": ["loud#2"],
    }
    causes = {"empty": "no samples", "cut": "truncated", "gone": "no such file"}
    assert [problem["id"] for problem in report["problems"]] == list(causes)
    assert all(causes[problem["id"]] in problem["reason"] for problem in report["problems"])


def test_the_summary(faulty, capsys):
    inspect(faulty)
    text = capsys.readouterr().out
    assert "8 usable, 3 not" in text and "1 clipped: clipped" in text and "m.jsonl, line 11" in text
    assert "\x1b" not in text and "\\x1b" in text


def test_control_characters_never_reach_the_terminal(tmp_path, capsys):
    write(tmp_path / "a.wav", encode(chirp(1)))
    text = "\x1b[2Jred\x9b1m\x07 می\u200cروم"
    path = str(write(tmp_path / "m.jsonl", json_lines([{"id": "\x1bc", "path": "a.wav", "text": text}])))
    inspect(path, as_list=True)
    assert capsys.readouterr().out == "\\x1bc\t1.000\t\\x1b[2Jred\\x9b1m\\x07 می\u200cروم\n"
    inspect(path, as_json=True)
    printed = capsys.readouterr().out
    assert not set(printed) & set("\x1b\x9b\x07") and set(json.loads(printed)["characters"]) == set(text)


def test_languages_and_channels_that_cancel(tmp_path, capsys):
    write(tmp_path / "a.wav", encode(np.stack([chirp(1), -chirp(1)], axis=1)))
    path = write(tmp_path / "m.csv", "id,path,text,language,channel\nmixed,a.wav,a,de,\nleft,a.wav,a,de,0")
    for source in path, prepare(path, out=tmp_path / "out").path:
        inspect(str(source), as_json=True)
        report = json.loads(capsys.readouterr().out)
        assert report["warnings"]["cancelling_channels"] == ["mixed"] and report["languages"] == {"de": 2}


def test_a_named_encoding(tmp_path, capsys):
    write(tmp_path / "a.wav", encode(chirp(1)))
    path = str(write(tmp_path / "m.csv", "path;text\na.wav;ışık ağacı şöyle".encode("cp1254")))
    inspect(path, as_list=True, encoding="cp1254")
    assert capsys.readouterr().out == "a\t1.000\tışık ağacı şöyle\n"
    with pytest.raises(CorpusError, match="'turkish' is not a known encoding"):
        inspect(path, encoding="turkish")


def test_rows_skipped_on_purpose_are_counted_apart(tmp_path, capsys):
    write(tmp_path / "a.wav", encode(chirp(1)))
    rows = [{"path": "a.wav", "text": "a", "_skipme": mark} for mark in ("too fast", "")]
    inspect(str(write(tmp_path / "m.jsonl", json_lines(rows))))
    text = capsys.readouterr().out
    assert "1 usable, 0 not, 1 skipped" in text and "line 1: is marked `_skipme` (too fast)" in text
    with pytest.raises(CorpusError, match=r"no utterance is usable.*_skipme"):
        inspect(str(write(tmp_path / "m.jsonl", json_lines(rows[:1]))))


def test_what_prepare_would_leave_out_is_not_usable(tmp_path, capsys):
    clips = {
        "good": (voice(2), "a"),
        "mute": (np.zeros(16000), "a"),
        "lost": (voice(2), ""),
        "hiss": (noise(1, 0.1), ""),
    }
    for name, (samples, _) in clips.items():
        write(tmp_path / f"{name}.wav", encode(samples))
    rows = [{"path": f"{name}.wav", "text": text} for name, (_, text) in clips.items()]
    inspect(str(write(tmp_path / "m.jsonl", json_lines(rows))), as_json=True)
    report = json.loads(capsys.readouterr().out)
    mute, lost = (problem["reason"] for problem in report["problems"])
    assert report["utterances"] == 2 and "line 2" in mute and "over silence" in mute and "over speech" in lost


def test_nothing_usable_is_an_error(tmp_path):
    with pytest.raises(CorpusError, match=r"no utterance is usable.*a\.wav: no such file"):
        inspect(str(write(tmp_path / "m.csv", "x,y\na.wav,hello")), column=["audio=x", "text=y"])
