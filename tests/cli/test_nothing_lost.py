"""Every command that writes, run twice into one place. Stand-in models hear tones, so that this is quick."""

import io
import json
import os
import random
import shutil
from pathlib import Path

import pytest
import soundfile

from asrkit.cli import main
from asrkit.export._check import Agreement
from asrkit.export._export import FORMATS
from asrkit.inference import Recognizer
from asrkit.shards import Shards
from tests import tiny
from tests.inference.listener import RATE, Listener, random_words, say

CLIPS = 10  # One of them is within the share that may be left out.
COMMANDS = {
    "prepare": "prepare corpus.jsonl --out out",
    "label": "label model in --out out",
    "transcribe": "transcribe model {clips} --out-dir out",
    "hypotheses": "evaluate model corpus.jsonl --hypotheses out/file",
    "report": "evaluate model corpus.jsonl --report out/file",
    "export_file": "export model --format litert --out out/file",
    "export_folder": "export model --format savedmodel --out out",
    "lm": "lm corpus.jsonl --out out/file",
}


class Inputs:
    """A seeded corpus and a model, in the working folder, and the ways in which they change."""

    def __init__(self, seed):
        self.random, self.texts = random.Random(seed), {}
        os.mkdir("in")
        Path("model").write_text("abcde")
        for number in range(CLIPS):
            self.record(f"in/{number}.wav")

    def record(self, clip):
        words = random_words(3, self.random.randrange(10**6), vocabulary=9)
        soundfile.write(content := io.BytesIO(), say(words)[0], RATE, format="WAV")
        Path(clip).write_bytes(content.getvalue())
        self.texts.setdefault(clip, " ".join(words))

    def arguments(self, command):
        rows = (
            json.dumps({"audio_filepath": clip, "text": text}) + "\n" for clip, text in self.texts.items()
        )
        Path("corpus.jsonl").write_text("".join(rows))
        return COMMANDS[command].format(clips=" ".join(self.texts)).split()

    def any_clip(self):
        return self.random.choice(list(self.texts))

    def equal(self):
        pass

    def audio_changed(self):
        self.record(self.any_clip())

    def text_changed(self):
        self.texts[self.any_clip()] = "dab bad"

    def model_changed(self):
        Path("model").write_text("edcba")

    def one_missing(self):
        os.remove(self.any_clip())

    def all_missing(self):
        shutil.rmtree("in")

    def one_damaged(self):
        Path(self.any_clip()).write_text("not audio")

    def one_dropped(self):
        os.remove(clip := self.any_clip())
        del self.texts[clip]

    def other_recordings(self):
        os.rename("in", "old")
        os.mkdir("in")
        self.texts.clear()
        for name in "new", "0":
            self.record(f"in/{name}.wav")


CHANGES = ["equal", "audio_changed", "text_changed", "model_changed"]
CHANGES += ["one_missing", "all_missing", "one_damaged", "one_dropped", "other_recordings"]


@pytest.fixture(scope="module")
def networks():
    networks = {letters: tiny.model("deepspeech", "ctc") for letters in ("abcde", "edcba")}
    for number, network in enumerate(networks.values()):
        bias = network.named_weights()["ctc/output/bias"]
        bias.assign(bias.numpy() + number)
    return networks


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, networks):
    def export(model, tokenizer, path, request):
        file = path / "saved_model.pb" if path.is_dir() else path
        file.write_text(str(model.named_weights()["ctc/output/bias"].numpy()))
        return Agreement(waveforms=0, encoder_error=0.0, labels=0, edits=0)

    def load_recognizer(model, **options):
        listener = Listener(letters=Path(model).read_text())
        run.heard = listener.heard
        return Recognizer(listener, tiny.TOKENIZER)

    def run(arguments):
        run.heard = []
        with pytest.raises(SystemExit) as end:
            main(arguments)
        run.out, run.err = capsys.readouterr()
        return end.value.code

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Most of the time would go there.
    monkeypatch.setattr("asrkit.cli._recognition.load_recognizer", load_recognizer)
    monkeypatch.setattr(
        "asrkit.store.load_model", lambda m, **_: (networks[Path(m).read_text()], tiny.TOKENIZER)
    )
    for name in "litert", "savedmodel":
        monkeypatch.setattr(FORMATS[name], "export", export)
    return run


def held(command):
    """All that the output holds: its utterances, or each line of each of its files."""
    if command == "prepare":
        shards = Shards(Path("out"))
        return {(shards.ids[n], shards.texts[n], shards.audio(n).tobytes()) for n in range(len(shards))}
    files = [file for file in Path("out").rglob("[!.]*") if file.is_file() and file.name != "label.json"]
    return {(file, line) for file in files for line in file.read_text().splitlines()}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_second_run_loses_nothing(run, command, change):
    inputs = Inputs(f"{command} {change}")
    assert run(inputs.arguments(command)) == 0, run.err
    before = held(command)
    getattr(inputs, change)()
    assert run(inputs.arguments(command)) in ((0,) if change == "equal" else (0, 2)), run.err
    assert before and before <= held(command)
    assert not [*Path().rglob("*partial*"), *Path().rglob("*unfinished*")]


@pytest.mark.parametrize("command", COMMANDS)
def test_other_inputs_are_refused_before_the_work_and_replace_it_on_request(run, command):
    inputs = Inputs(command)
    run(inputs.arguments(command))
    before = held(command)
    inputs.model_changed()
    inputs.text_changed()
    assert run(inputs.arguments(command)) == 2
    assert "--overwrite" in run.err and not run.heard
    assert run([*inputs.arguments(command), "--overwrite"]) == 0
    assert before - held(command)


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "prepare"])
def test_an_edit_is_kept(run, command):
    inputs = Inputs(command)
    run(inputs.arguments(command))
    file = min(file for file, _ in held(command))
    file.write_text(edited := file.read_text() + "\n")
    assert run(inputs.arguments(command)) == 2 and file.read_text() == edited


@pytest.mark.parametrize("command", ["prepare", "label", "transcribe", "hypotheses", "report"])
def test_a_recording_that_has_come_back_is_added_unasked(run, command):
    inputs = Inputs(command)
    os.rename("in/3.wav", "away")
    run(inputs.arguments(command))
    before = held(command)
    os.rename("away", "in/3.wav")
    assert run(inputs.arguments(command)) == 0, run.err
    assert before and held(command) - before


def test_recordings_of_one_name_get_a_transcript_each(run):
    Inputs(0)
    clips = ["mon/call.wav", "tue/call.wav", "mon/a.wav", "mon/a.wave", "tue/b.wav"]
    for number, clip in enumerate(clips):
        os.renames(f"in/{number}.wav", clip)
    assert run(["transcribe", "model", *clips, "--out-dir", "out"]) == 0
    names = {file.relative_to("out").as_posix() for file, _ in held("transcribe")}
    assert names == {"mon/call.txt", "tue/call.txt", "a.wav.txt", "a.wave.txt", "b.txt"}
    assert [run(["transcribe", "model", clip, "--out-dir", "apart"]) for clip in clips[:2]] == [0, 2]
    assert "not made from the same recording" in run.err
    assert Path("apart/call.txt").read_text() == Path("out/mon/call.txt").read_text()


def test_evaluate_writes_nothing_of_a_corpus_that_is_mostly_unreadable(run):
    arguments = Inputs(0).arguments("hypotheses")
    for number in range(2, CLIPS):
        Path(f"in/{number}.wav").write_text("not audio")
    assert run(arguments) == 2
    assert "8 of 10 utterances" in run.err and not run.heard and not os.path.exists("out")
    run([*arguments, "--max-skipped-share", "0.9"])
    assert len(held("hypotheses")) == 2


def test_evaluate_leads_with_the_rate_that_suits_the_script(run):
    inputs = Inputs(0)
    inputs.texts = dict.fromkeys(inputs.texts, "今天天气很好")
    arguments = inputs.arguments("hypotheses")[:3]
    assert run(arguments) == 0 and run.out.startswith("CER ")
    run([*arguments, "--json"])
    result = json.loads(run.out)
    assert result["metric"] == "cer" and result["cer_interval"][0] < result["cer"] < result["cer_interval"][1]


def test_hypotheses_with_no_record_may_be_written_again_as_they_are(run):
    inputs = Inputs(0)
    run(inputs.arguments("hypotheses"))
    before = held("hypotheses")
    for change, code in (inputs.equal, 0), (inputs.model_changed, 2):
        os.remove("out/.asrkit-written.jsonl")
        change()
        assert run(inputs.arguments("hypotheses")) == code
        assert held("hypotheses") == before and run.out.startswith("WER")
