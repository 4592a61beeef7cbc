import json

from asrkit.cli._compare import compare
from asrkit.scoring import Hypothesis, write_hypotheses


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


def test_a_script_without_spaces_is_compared_by_characters(tmp_path, capsys):
    a, b = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    for path, text in (a, "今天天气错好"), (b, "错错天错很好"):
        write_hypotheses(path, [Hypothesis(str(number), "今天天气很好", text) for number in range(20)])
    compare(a, b)
    out = capsys.readouterr().out
    assert "CER 16.67%" in out and "+33.33 points" in out and "A is significantly better" in out
