"""`asrkit transcribe`, `evaluate` and `align`, here because they share this folder's trained model."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from asrkit.cli import main
from tests import tiny

TEXTS = {"one": "ab cde", "two": "cb ea"}


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in TEXTS.items():
        soundfile.write(f"{name}.wav", tiny.speech(text, len(text)), 16000)
    (tmp_path / "bad.wav").write_text("not audio")


@pytest.fixture
def run(capsys, folder):
    def run(command, *arguments):
        with pytest.raises(SystemExit) as stop:
            main([command, str(folder), *arguments])
        return stop.value.code, *capsys.readouterr()

    return run


def test_subtitles_take_their_layout_and_a_missing_detector_is_named(run):
    code, out, _ = run("transcribe", "one.wav", "--format", "srt", "--max-line-width", "3")
    assert code == 0 and "ab\ncde" in out
    assert "needs --format srt or vtt" in run("transcribe", "one.wav", "--max-lines", "1")[2]
    code, _, err = run("align", "one.wav", "--text", "ab", "--vad", "nowhere")
    assert code == 2 and "--vad nowhere" in err


def write_corpus(**texts):
    with open("corpus.jsonl", "w") as lines:
        for name, text in texts.items():
            print(json.dumps({"audio_filepath": f"{name}.wav", "text": text}), file=lines)


def test_a_bad_file_is_reported_and_the_rest_are_done(run):
    code, out, err = run("transcribe", "one.wav", "bad.wav", "two.wav")
    assert (code, out) == (2, "ab cde\n\ncb ea\n")
    assert "error: bad.wav" in err
    assert "1 of 3 files" in err


def test_json_has_words_and_an_n_best_list(run, tmp_path):
    (tmp_path / "words.txt").write_text("ab\ncde\n")
    options = "--format", "json", "--nbest", "2", "--head", "ctc", "--hotwords", "words.txt"
    code, out, _ = run("transcribe", "one.wav", "two.wav", *options)
    first, second = map(json.loads, out.splitlines())
    assert (code, first["file"], first["times"], second["text"]) == (0, "one.wav", "words", "cb ea")
    assert [word["word"] for word in first["words"]] == ["ab", "cde"]
    assert len(first["nbest"]) == 2
    assert first["nbest"][0]["score"] > 0 > second["nbest"][0]["score"]  # Only a hotword's bonus is above 0.


def test_subtitles_go_to_a_file_each(run, tmp_path):
    assert run("transcribe", "one.wav", "two.wav", "--format", "srt", "--out-dir", "subs")[:2] == (0, "")
    assert (tmp_path / "subs/two.srt").read_text().splitlines()[::2] == ["1", "cb ea"]


def pcm(name):
    return soundfile.read(f"{name}.wav", dtype="int16")[0].astype("<i2").tobytes()


def test_a_stream_may_be_cut_within_a_sample(run, monkeypatch):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return super().read1(333)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(pcm("two"))))
    assert run("transcribe", "--stream", "--chunk-ms", "120")[:2] == (0, "cb ea\n")


def test_a_real_process_streams_as_it_hears_and_prints_no_noise(folder):
    command = [sys.executable, "-m", "asrkit", "transcribe", folder, "--stream"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as process:
        process.stdin.write(pcm("one"))
        process.stdin.flush()
        assert process.stdout.raw.read(1) == b"a"  # While the input is still open.
        assert process.communicate() == (b"b cde\n", b"")
    assert process.returncode == 0


def test_evaluate_scores_and_writes_hypotheses_and_a_report(run, tmp_path):
    write_corpus(one="AB, cde!", two="cb b ee b")
    code, out, _ = run("evaluate", "corpus.jsonl", "--json", "--hypotheses", "h.jsonl", "--report", "r.html")
    counts = {"wer": 0.5, "substitutions": 1, "deletions": 2, "insertions": 0, "words": 6, "utterances": 2}
    assert code == 0
    assert json.loads(out).items() >= counts.items()
    row = json.loads((tmp_path / "h.jsonl").read_text().splitlines()[0])
    assert row.items() >= {"id": "one", "reference": "AB, cde!", "text": "ab cde"}.items()
    assert "<audio" in (tmp_path / "r.html").read_text()


def test_evaluate_names_what_it_cannot_read(run):
    write_corpus(one="ab cde", bad="ab")
    code, out, err = run("evaluate", "corpus.jsonl", "--stream", "--json")
    result = json.loads(out)
    assert (code, result["wer"], result["utterances"], result["problems"][0]["id"]) == (2, 0, 1, "bad")
    assert "bad.wav" in err


def test_align_prints_a_line_per_word(run, tmp_path):
    (tmp_path / "said.txt").write_text("Ab\ncde.\n")
    code, out, _ = run("align", "one.wav", "said.txt", "--head", "ctc")
    rows = [line.split("\t") for line in out.splitlines()]
    assert (code, [row[3] for row in rows]) == (0, ["Ab", "cde."])
    assert (np.diff([float(time) for row in rows for time in row[:2]]) >= 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transcribe", "give audio files"),
        ("transcribe one.wav --nbest 2", "needs --format json"),
        ("transcribe one.wav --lm-weight 1", "needs --lm"),
        ("transcribe one.wav --lm none.arpa", "none.arpa"),
        ("transcribe one.wav --hotwords none.txt", "none.txt"),
        ("transcribe one.wav --language de", "Whisper"),
        ("align one.wav --text ab --track 1", "no audio track 1"),
        ("evaluate corpus.jsonl --hypotheses corpus.jsonl", "is the corpus"),
        ("evaluate corpus.jsonl --normalizer loud", "no scoring normaliser"),
        ("align one.wav", "either a text file or --text"),
    ],
)
def test_a_users_fault_exits_with_two(run, arguments, message):
    write_corpus(one="ab")
    code, out, err = run(*arguments.split())
    assert (code, out) == (2, "")
    assert message in err


def test_the_package_loads_tensorflow_only_on_demand():
    script = "import sys, asrkit; asrkit.scoring.score; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
