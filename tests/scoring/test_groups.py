"""`evaluate --by` and `--keywords`."""

import json
import random
import shlex
from pathlib import Path

import jiwer
import pytest
import soundfile

from asrkit.cli import main
from asrkit.inference import Recognizer
from asrkit.scoring import Hypothesis, error_interval, score_by, score_keywords
from tests.inference.listener import RATE, Listener, random_words, say
from tests.tiny import TOKENIZER


def test_each_group_scores_as_it_would_alone():
    draw = random.Random(0)
    hypotheses = [
        Hypothesis(
            str(n), *(" ".join(random_words(6, n + side, 4)) for side in (0, n % 2)), draw.choice("xy")
        )
        for n in range(30)
    ]
    groups = score_by(hypotheses, lambda each: each.speaker)
    assert [group.rate for group in groups.values()] == sorted(
        (x.rate for x in groups.values()), reverse=True
    )
    for speaker, group in groups.items():
        own = [each for each in hypotheses if each.speaker == speaker]
        assert group.score.wer == jiwer.wer([x.reference for x in own], [x.text for x in own]) > 0
        assert (group.score.utterances, group.interval) == (len(own), error_interval(own))


@pytest.mark.parametrize(
    ("said", "written", "term", "counts"),
    [
        ("I flew to New York, then York.", "i flew to new work then york", "New York", (1, 0, 0)),
        ("I flew to New York, then York.", "i flew to new work then york", "york", (2, 1, 1)),
        ("a cat in a catalogue", "a cat in a cat", "cat", (1, 2, 1)),
        ("cat one two three", "one two three cat", "cat", (1, 1, 0)),
        ("new york", "new uh york", "new york", (1, 0, 0)),
        ("我在北京用GPU训练", "我在背景用gpu训练", "北京", (1, 0, 0)),
        ("我在北京用GPU训练", "我在背景用gpu训练", "GPU", (1, 1, 1)),
    ],
)
def test_a_term_is_right_only_whole_and_in_its_place(said, written, term, counts):
    found = score_keywords([Hypothesis("a", said, written)], [term])[term]
    assert (found.said, found.written, found.right) == counts


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "asrkit.cli._recognition.load_recognizer", lambda *_, **__: Recognizer(Listener(), TOKENIZER)
    )
    rows = ["path,sentence,client_id,Accent"]
    for name, spoken, text, accent in (
        ("a", "ab cd", "ab cd", "north"),
        ("b", "ab de", "ab cd", "<b>"),
        ("c", "cd " * 9, "cd " * 9, ""),
    ):
        soundfile.write(f"{name}.wav", say(spoken.split())[0], RATE)
        rows.append(f"{name}.wav,{text},{name == 'c'},{accent}")
    Path("dev.csv").write_text("\n".join(rows))
    Path("terms.txt").write_text("CD\r\n\r\nde\r\n<i>ee</i>\r\n", "utf-8-sig")

    def run(flags):
        with pytest.raises(SystemExit) as stop:
            main(["evaluate", "model", "dev.csv", *shlex.split(flags)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_both_appear_in_the_json_the_text_and_the_report(evaluate):
    figures = json.loads(evaluate("--by accent --keywords terms.txt --json --report r.html")[1])
    assert {name: (x["wer"], x["utterances"]) for name, x in figures["by"].items()} == {
        "<b>": (0.5, 1),
        "north": (0, 1),
        "(unknown)": (0, 1),
    }
    assert figures["by"]["<b>"]["interval"] == [0.5, 0.5]
    assert figures["keywords"]["CD"] == {
        "recall": 10 / 11,
        "precision": 1,
        "said": 11,
        "written": 10,
        "right": 10,
    }
    assert (figures["keywords"]["de"]["recall"], figures["keywords"]["de"]["precision"]) == (None, 0)
    page = Path("r.html").read_text()
    assert (
        "By accent" in page
        and "<bdi>&lt;b&gt;</bdi>" in page
        and "&lt;i&gt;ee" in page
        and "<bdi>91%" in page
    )
    assert "91%       100%  CD\n" in evaluate("--keywords terms.txt")[1]


@pytest.mark.parametrize(
    ("column", "values"),
    [("speaker", ["False", "True"]), ("client_id", ["False", "True"]), ("length", ["0 to 2 s", "2 to 4 s"])],
)
def test_a_role_a_tables_name_for_it_and_the_length_all_group(evaluate, column, values):
    assert list(json.loads(evaluate(f"--by {column} --json")[1])["by"]) == values


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by age", "Score by one of: length, Accent, client_id, speaker."),
        ("--by language", "No utterance has a value for 'language'"),
        ("--keywords none.txt", "none.txt"),
        ("--keywords marks.txt", "Nothing of the keyword '?!' is scored"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_the_model_is_loaded(evaluate, monkeypatch, flags, message):
    monkeypatch.delattr("asrkit.cli._recognition.load_recognizer")
    Path("marks.txt").write_text("ab\n?!\n")
    code, _, said = evaluate(flags)
    assert code == 2 and message in " ".join(said.split())


@pytest.mark.parametrize("saved_as", ["utf-8", "cp1250"])
def test_keywords_are_read_in_their_own_encoding_or_the_corpus_s(evaluate, saved_as):
    Path("terms.txt").write_text("žluťoučký\n", saved_as)
    assert list(json.loads(evaluate("--keywords terms.txt --encoding cp1250 --json")[1])["keywords"]) == [
        "žluťoučký"
    ]
