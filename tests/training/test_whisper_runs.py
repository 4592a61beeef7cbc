"""`finetune.keep_style` and `finetune.short_context`, on a small random Whisper."""

import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from asrkit.corpora import read_corpus
from asrkit.errors import ConfigError, RunError
from asrkit.inference import Recognizer
from asrkit.store import load_model
from asrkit.text._restyle import restyle
from asrkit.training import Callback, _style, _task
from tests.runs import logged, read_lines, run, stored_weights, write_config
from tests.store.checkpoints import whisper, write

TEXTS = ["AB C", "EA", "B", "DD A", "CAB", "E E"]


class Opened(Exception):
    pass


class OnlyOpen(Callback):
    def on_start(self, run):
        raise Opened


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run whose dev WER only rises."""
    folder = tmp_path_factory.mktemp("whisper_run")
    start = write(folder / "whisper", whisper(decoder_layers=1))
    finetune = {"keep_style": True, "short_context": True, "language": "en"}
    config = write_config(folder, TEXTS, init_from=str(start), finetune=finetune, model={}, tokenizer={})
    settings, learned = ["train.max_steps=2", "train.average_steps=0"], []
    rates = itertools.count(1.0)

    def noting(*arguments):
        learned.extend(_style.as_taught(*arguments))
        return learned

    with logged() as messages, pytest.MonkeyPatch.context() as patch:
        patch.setattr(_task, "as_taught", noting)
        patch.setattr(
            "asrkit.training._validation.score", lambda _: SimpleNamespace(wer=next(rates), cer=1.0)
        )
        run(config, *settings)
    return SimpleNamespace(
        folder=folder,
        start=start,
        config=config,
        settings=settings,
        learned=learned,
        said="\n".join(messages),
    )


@pytest.fixture
def copy(finished, tmp_path):
    shutil.copytree(finished.folder / "run", tmp_path / "run")

    def reopen(*overrides):
        settings = [*finished.settings, f"run_dir={tmp_path / 'run'}", "train.max_steps=4", *overrides]
        with logged() as messages, pytest.raises(Opened):
            run(finished.config, *settings, callbacks=[OnlyOpen()])
        return "\n".join(messages)

    return SimpleNamespace(heard=tmp_path / "run" / "heard.jsonl", reopen=reopen)


def test_each_transcript_takes_the_style_of_what_the_start_heard_in_its_audio(finished):
    recognizer = Recognizer(*load_model(finished.start, language="en"))
    corpus = list(read_corpus(finished.folder / "train.jsonl"))
    results = recognizer.transcribe_batch([each.load(16000) for each in corpus], 16000)
    heard = {each.id: result.text for each, result in zip(corpus, results, strict=True)}
    assert {row["id"]: row["text"] for row in read_lines(finished.folder / "run/heard.jsonl", "id")} == heard
    (shards,) = finished.learned
    expected = {each.id: restyle(each.text, heard[each.id]) for each in corpus}
    assert dict(zip(shards.ids, shards.texts, strict=True)) == expected
    assert "all in capitals" not in finished.said


def test_a_run_that_never_beats_its_start_ships_that_with_its_own_context(finished):
    model, latest = finished.folder / "run/model", finished.folder / "run/checkpoints/step-00000002"
    assert [load_model(each)[0].frontend.short_context for each in (model, latest)] == [False, True]
    start = load_model(finished.start)[0].named_weights()
    np.testing.assert_equal(stored_weights(model), {name: weight.numpy() for name, weight in start.items()})
    assert "No evaluation beat the start" in finished.said


def test_transcribing_goes_on_where_a_kill_stopped_it(copy):
    whole = copy.heard.read_bytes()
    copy.heard.write_bytes(b"\n".join(whole.split(b"\n")[:6])[:-3])
    assert "Transcribing 2 training utterances" in copy.reopen()
    assert copy.heard.read_bytes() == whole


@pytest.mark.parametrize(
    ("header", "message"), [('{"version": 2}', "format version 2.*Upgrade"), ("[", "cannot be parsed")]
)
def test_an_unreadable_record_is_named_and_left_alone(copy, header, message):
    copy.heard.write_text(header + "\n")
    with pytest.raises(RunError, match=message):
        copy.reopen()
    assert copy.heard.read_text() == header + "\n"


@pytest.mark.parametrize(
    ("override", "message"),
    [("init_from=null", "needs init_from"), ("tokenizer.case=lower", "both rewrite transcripts")],
)
def test_settings_that_contradict_keep_style_are_named(finished, override, message):
    with pytest.raises(ConfigError, match=message):
        run(finished.config, override)
