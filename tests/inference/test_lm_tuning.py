import json
import math
import random
import shlex
import tempfile

import pytest
import soundfile

from asrkit.cli import main
from asrkit.errors import ConfigError
from asrkit.inference import ModelBackend, Recognizer, Search, evaluate, tune_lm
from asrkit.inference._lm_tuning import best_weights, middle_weights
from asrkit.scoring import Score
from asrkit.text import train_ngram_model
from tests import tiny

TEXTS = "ab", "ab ab"


@pytest.fixture(scope="module")
def untrained():
    """It hears nothing, so all that is right comes from the language model."""
    return Recognizer(tiny.model("deepspeech", "ctc"), tiny.TOKENIZER)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("dev.jsonl", "w") as lines:
        for number, text in enumerate(TEXTS):
            soundfile.write(f"{number}.wav", tiny.speech(text), 16000)
            print(json.dumps({"audio_filepath": f"{number}.wav", "text": text}), file=lines)
    train_ngram_model(TEXTS, "my lm.arpa", order=2)


@pytest.fixture
def run(files, untrained, capsys, monkeypatch):
    monkeypatch.setattr("asrkit.cli._recognition.load_recognizer", lambda *_, **__: untrained)

    def run(flags):
        with pytest.raises(SystemExit) as stop:
            main(["evaluate", "model", "dev.jsonl", *shlex.split(flags)])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("seed", range(20))
def test_the_search_reaches_the_floor_of_a_slanted_valley(seed):
    rng = random.Random(seed)
    weight, bonus, tried = math.exp(rng.uniform(-2.5, 0.9)), rng.uniform(-3, 5), set()

    def errors(w, b):
        tried.add((w, b))
        off = math.log(w / weight)
        return (off**2 + 0.1 * (b - bonus - 2 * off) ** 2,)

    assert errors(*best_weights(errors))[0] < 0.08
    assert len(tried) <= 40


def test_the_search_keeps_the_defaults_on_a_tie_and_crosses_a_plateau():
    assert best_weights(lambda w, b: (0,)) == (Search.lm_weight, Search.word_bonus)
    assert best_weights(lambda w, b: (w < 2,))[0] >= 2


@pytest.mark.parametrize(("words", "expected"), [(150, 0.5), (150_000, 1.0)])
def test_a_small_dev_set_gets_the_middle_of_its_plateau_and_a_large_one_its_best(words, expected):
    def scored(wer):
        counts = {"substitutions": round(wer * words), "deletions": 0, "insertions": 0}
        return Score(wer=wer, cer=0.2, words=words, utterances=10, **counts)

    rates = {0.1: 0.7, 0.25: 0.52, 0.5: 0.53, 1.0: 0.5, 2.0: 0.7}
    assert middle_weights({(weight, 1.0): scored(wer) for weight, wer in rates.items()}) == (expected, 1.0)


def test_the_encoder_runs_once_and_nothing_is_left(files, untrained, monkeypatch, tmp_path):
    rows, encode = [], ModelBackend._encode_batch

    def counted(self, audio, lengths):
        rows.extend(lengths)
        return encode(self, audio, lengths)

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(ModelBackend, "_encode_batch", counted)
    found = tune_lm(untrained, "dev.jsonl", "my lm.arpa", beam=4)
    assert len(rows) == len(TEXTS)
    assert not list(scratch.glob("asrkit-*"))

    weights = {"lm_weight": found.lm_weight, "word_bonus": found.word_bonus}
    again = evaluate(untrained, "dev.jsonl", lm="my lm.arpa", beam=4, **weights)
    assert again.hypotheses == found.evaluation.hypotheses
    assert len(rows) == 2 * len(TEXTS)  # The caller's recogniser keeps nothing.
    assert found.evaluation.score.wer < found.without_lm.wer
    with pytest.raises(ConfigError, match="finds lm_weight itself"):
        tune_lm(untrained, "dev.jsonl", "my lm.arpa", lm_weight=1.0)


def test_the_printed_flags_give_the_printed_score(run):
    code, out, _ = run("--lm 'my lm.arpa' --tune-lm --beam 2")
    *score, without, flags = out.splitlines()
    assert code == 0 and without.startswith("Without the language model: WER")
    assert run(flags.removeprefix("Best flags: "))[1].splitlines() == score
    figures = json.loads(run("--lm 'my lm.arpa' --tune-lm --beam 2 --json")[1])
    assert f"--lm-weight {figures['lm_weight']:g} --word-bonus {figures['word_bonus']:g}" in flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--tune-lm", "needs --lm"), ("--tune-lm --lm 'my lm.arpa' --word-bonus 2", "finds --word-bonus")],
)
def test_tuning_refuses_flags_that_contradict_it(run, flags, message):
    code, _, err = run(flags)
    assert code == 2 and message in err


def test_where_cer_leads_it_has_the_interval(run):
    with open("dev.jsonl", "w") as lines:
        print(json.dumps({"audio_filepath": "0.wav", "text": "今天天气很好"}), file=lines)
    headline = run("")[1].splitlines()[0]
    assert headline.startswith("CER ") and headline.index("95% interval") < headline.index("WER")
