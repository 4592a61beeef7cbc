import gzip
import json

import numpy as np
import pytest
import soundfile

from asrkit.cli._compare import compare
from asrkit.cli._lm import lm
from asrkit.errors import ConfigError
from asrkit.scoring import Hypothesis, write_hypotheses
from asrkit.text import NGramModel


def test_compare(tmp_path, capsys):
    a, b = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    for path, text in (a, "one"), (b, "One, two."):
        write_hypotheses(path, [Hypothesis(str(number), "one two", text) for number in range(20)])
    compare(a, b, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert (result["a"]["wer"], result["difference"], result["significant"]) == (0.5, -0.5, True)
    compare(a, b)
    assert "B is significantly better" in capsys.readouterr().out
    compare(a, a)
    assert "not significant" in capsys.readouterr().out


def test_lm_reads_text_and_corpora(tmp_path, capsys):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    manifest = json.dumps({"audio_filepath": "a.wav", "text": "HELLO WORLD"}).encode()
    sources = {"a.txt.gz": gzip.compress(b"Hello, world!\n\n"), "a.jsonl": manifest, "manifest.txt": manifest}
    for name, content in sources.items():
        (tmp_path / name).write_bytes(content)
        lm([str(tmp_path / name)], out=tmp_path / "lm.arpa", order=2)
        assert set(NGramModel(tmp_path / "lm.arpa").unigrams) == {"<s>", "</s>", "<unk>", "hello", "world"}
        assert "5 1-grams, 3 2-grams" in capsys.readouterr().out
    with pytest.raises(ConfigError, match="also an input"):
        lm([str(tmp_path / "a.jsonl")], out=tmp_path / "a.jsonl")
