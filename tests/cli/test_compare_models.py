import json

import pytest

from asrkit import inference, load
from asrkit.cli import main
from asrkit.store import save_model
from tests import tiny
from tests.runs import TEXTS, write_corpus


def compare(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["compare", *map(str, arguments)])
    return ending.value.code


def test_two_models_are_compared_on_a_corpus(tmp_path, capsys):
    corpus, folders = write_corpus(tmp_path, "dev", TEXTS), [tmp_path / "a", tmp_path / "b"]
    for seed, folder in enumerate(folders):
        save_model(tiny.model("transformer", "ctc", seed=seed), tiny.TOKENIZER, folder)
    assert compare(*folders, corpus, "--json") == 0
    a, b = (inference.evaluate(load(folder), corpus).score.wer for folder in folders)
    assert a != b and json.loads(capsys.readouterr().out)["difference"] == pytest.approx(b - a)

    assert compare(*folders) == 2
    assert "name a corpus after the two" in capsys.readouterr().err

    with open(corpus, "a") as file:
        file.write('{"audio_filepath": "gone.wav", "text": "a"}\n' * len(TEXTS))
    assert compare(*folders, corpus) == 2
    assert "--max-skipped-share" in capsys.readouterr().err
