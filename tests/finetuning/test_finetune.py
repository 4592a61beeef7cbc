"""`asrkit finetune`, on a small random Whisper."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import asrkit
from asrkit.cli import main
from asrkit.config import dump_config, load_config
from asrkit.errors import ConfigError, CorpusError, RunError
from asrkit.export import export_model
from asrkit.finetuning import finetune
from asrkit.store import average_models, load_model
from asrkit.training import _timing, new_task
from tests import tiny
from tests.runs import TEXTS, logged, newest_checkpoint, read_lines, stored_weights, write_corpus
from tests.store.checkpoints import wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet
from tests.updates import make_runtime

SMALL = ["train.xla=false", "devices=cpu", "train.checkpoint_every=2"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine$tune")
    start = write(folder / "whisper", whisper(decoder_layers=1))
    corpus = write_corpus(folder, "train", [text.upper() for text in TEXTS])
    rows = [row | {"language": ["en", "de"][number % 2]} for number, row in enumerate(read_lines(corpus))]
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with logged() as messages, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_timing, "seconds_per_update", lambda *_: 0.075)  # Half of 0.6 s buys four updates.
        gain = finetune(start, corpus, folder / "run", minutes=0.0101, overrides=SMALL)
    return SimpleNamespace(
        start=start, corpus=corpus, run_dir=folder / "run", gain=gain, said="\n".join(messages)
    )


def test_it_says_what_it_chose_and_writes_an_ordinary_config(tuned):
    config = load_config(tuned.run_dir / "config.yaml")
    assert config == tuned.gain.run.config
    assert (config.data.join_seconds, config.data.dev_share, config.train.max_steps) == (1, 0.2, 4)
    assert (config.finetune.language, config.finetune.sentence_style) == ("auto", True)
    for setting in (
        "data.join_seconds=1",
        "finetune.sentence_style=true",
        "train.max_steps=4",
        "optimizer.lr=",
    ):
        assert setting in tuned.said
    assert "train.checkpoint_every" not in tuned.said
    assert tuned.said.count("are held out as dev") == 1
    assert "guesses each utterance's language" not in tuned.said
    assert not load_model(tuned.run_dir)[0].frontend.short_context


def test_whisper_keeps_the_beam_that_dev_was_scored_with_even_through_an_export(tuned, tmp_path):
    recognizer, audio = asrkit.load(tuned.run_dir, vad="off"), tiny.speech("abc d")
    unasked = recognizer.transcribe(audio, 16000)
    assert unasked.nbest and unasked == recognizer.transcribe(audio, 16000, beam=5)
    assert not recognizer.transcribe(audio, 16000, beam=1).nbest
    assert not asrkit.load(tuned.start, vad="off").transcribe(audio, 16000).nbest

    export_model(recognizer.model, recognizer.tokenizer, tmp_path / "export", format="transformers")
    assert json.loads((tmp_path / "export" / "generation_config.json").read_text())["num_beams"] == 5
    assert asrkit.load(tmp_path / "export", vad="off").provenance()["options"]["beam"] == 5


def test_a_tuned_whisper_is_averaged_with_its_start_though_their_prompts_differ(tuned, tmp_path):
    average_models([tuned.run_dir, tuned.start], tmp_path / "mean")
    assert load_model(tmp_path / "mean")[0].attention.prompt == tuned.gain.run.model.attention.prompt


def test_the_same_command_resumes_exactly_and_ends_with_the_gain_and_the_next_command(
    tuned, tmp_path, capsys
):
    run_dir = shutil.copytree(tuned.run_dir, tmp_path / "run")
    shutil.rmtree(newest_checkpoint(run_dir))
    command = [
        "finetune",
        str(tuned.start),
        str(tuned.corpus),
        "--out",
        str(run_dir),
        "--minutes",
        "99",
        *SMALL,
    ]
    with logged() as messages, pytest.raises(SystemExit, match="0"):
        main(command)
    np.testing.assert_equal(*(stored_weights(newest_checkpoint(each)) for each in (run_dir, tuned.run_dir)))
    assert "Resuming from step 2." in messages
    assert re.search(r"asrkit export \S+ --format transformers", messages[-1])
    figures = f"on 2 utterances: {tuned.gain.before:.2%} before, {tuned.gain.after:.2%} after"
    assert re.fullmatch(rf"Dev WER {figures}\. The change .* \(95% interval .*\n", capsys.readouterr().out)

    other = write_corpus(tmp_path, "other", TEXTS[:9])
    with pytest.raises(RunError, match="holds a different run"):
        finetune(tuned.start, other, run_dir, overrides=SMALL)


def test_a_script_that_the_model_cannot_write_gets_characters_and_a_ctc_head(tuned, tmp_path):
    letters = str.maketrans("abcde", "അകതപമ")
    corpus, dev = write_corpus(tmp_path, "train", TEXTS), write_corpus(tmp_path, "dev", TEXTS, 50)
    for file in corpus, dev:
        rows = [row | {"text": row["text"].translate(letters) + "."} for row in read_lines(file)]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    gain = finetune(tuned.start, corpus, tmp_path / "run", dev=dev, overrides=[*SMALL, "train.max_steps=1"])
    model, tokenizer = load_model(tmp_path / "run")
    assert (list(model.heads), gain.metric, gain.utterances) == (["ctc"], "cer", len(TEXTS))
    assert set(tokenizer.pieces[2:]) == {"▁", *"അകതപമ"}


@pytest.mark.parametrize("files", [lambda: whisper(decoder_layers=1), wav2vec2, parakeet])
def test_a_config_with_a_start_and_data_resolves_as_finetune_does(tmp_path, monkeypatch, files):
    start, corpus = write(tmp_path / "start", files()), write_corpus(tmp_path, "train", TEXTS)
    (tmp_path / "my.yaml").write_text(
        f"{{init_from: {start}, data: {{train: {corpus}}}, run_dir: {tmp_path}/run}}"
    )

    class Stated(Exception):
        pass

    def state(config, **_):
        raise Stated(config)

    monkeypatch.setattr("asrkit.finetuning._finetune.train", state)
    with pytest.raises(Stated) as by_finetune:
        finetune(start, corpus, tmp_path / "run")
    by_file = load_config(tmp_path / "my.yaml")
    assert dump_config(by_finetune.value.args[0]) == dump_config(by_file)
    with make_runtime() as runtime:
        task = new_task(by_file, runtime)
    assert task.config.optimizer.schedule == "linear" and task.config.model.dropout is None
    assert len(task.dev) == 2
    assert task.model.encoder.dropout == load_model(start)[0].encoder.dropout


def test_the_command_takes_several_tables_with_their_columns_and_encoding(tuned, tmp_path, monkeypatch):
    tables = []
    for name, text in ("a", "<x>"), ("b=1", "é"):
        rows = read_lines(write_corpus(tmp_path, name, ["b", "ea", "ad", "ac", "be", "c"], 20 * len(name)))
        tables.append(tmp_path / f"{name}.csv")
        lines = [f'{row["audio_filepath"]},"{text} {row["text"].upper()}"\n' for row in rows]
        tables[-1].write_text("".join(["sound,said\n", *lines]), encoding="mac_roman")
    monkeypatch.chdir(tmp_path)
    options = ["--column", "audio=sound", "--column", "text=said", "--encoding", "mac_roman", "--out", "run"]
    with pytest.raises(SystemExit, match="0"):
        main(["finetune", str(tuned.start), "b=1.csv", "a.csv", *options, *SMALL, "train.max_steps=1"])
    config = load_config(tmp_path / "run" / "config.yaml")
    assert [each.path for each in config.data.train] == list(map(str, tables[::-1]))
    assert config.finetune.sentence_style  # For the second corpus, whose marker is no small letter.
    references = [row["reference"] for row in read_lines(tmp_path / "run" / "dev_at_best.jsonl")]
    assert {text.split()[0] for text in references} == {"<x>", "é"}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"minutes": 0}, ConfigError, "positive"),
        ({"minutes": 5, "overrides": ["train.max_epochs=2"]}, ConfigError, "both set the length"),
        ({"overrides": ["optimizer.learning_rate=1"]}, ConfigError, "optimizer.lr"),
        ({"dev": "no/such/dev.jsonl"}, CorpusError, "dev.jsonl"),
    ],
)
def test_mistakes_are_named_before_the_model_is_read(tuned, tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        finetune("./no/such/model", tuned.corpus, tmp_path / "run", **arguments)
