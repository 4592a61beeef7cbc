import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

from asrkit.errors import CorpusError, DataError
from asrkit.scoring import Hypothesis, compare, read_hypotheses, score, wer_interval, write_hypotheses


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, start=1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def with_errors(errors, words=None):
    return [
        Hypothesis(str(i), "a " * length, "b " * wrong + "a " * (length - wrong))
        for i, (wrong, length) in enumerate(zip(errors, words or [10] * len(errors), strict=True))
    ]


sentences = st.lists(st.sampled_from(["a", "b", "ab"]), max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(sentences, sentences), max_size=4))
def test_rates_are_summed_edit_distances(pairs):
    pairs = [(["a"], ["a"]), *pairs]
    result = score(Hypothesis("", " ".join(said), " ".join(written)) for said, written in pairs)
    errors = sum(distance(*pair) for pair in pairs)
    letters = [(" ".join(said), " ".join(written)) for said, written in pairs]
    assert result.substitutions + result.deletions + result.insertions == errors
    assert result.insertions - result.deletions == sum(len(written) - len(said) for said, written in pairs)
    assert result.wer == errors / max(sum(len(said) for said, _ in pairs), 1)
    assert result.cer == sum(distance(*pair) for pair in letters) / max(sum(len(s) for s, _ in letters), 1)


def test_normalising_and_unspaced_scripts():
    assert score([Hypothesis("", "IT'S ON", "It’s on.")]).wer == 0
    assert score([Hypothesis("", "IT'S ON", "It’s on.")], normalizer="none").wer == 1
    assert score([Hypothesis("", "你好，世界。", "你好世间")]).cer == 0.25
    assert score([Hypothesis("", "用 GPU 训练", "用gpu训练")]).cer == 0
    assert score([Hypothesis("", "ice cream", "icecream")]).cer == 1 / 9


@pytest.mark.parametrize(("model", "wer"), [("whisper-tiny", 6.57), ("wav2vec2-base-960h", 2.80)])
def test_published_models_score_as_recorded(corpora, model, wer):
    files = (corpora / "LibriSpeech/dev-clean").rglob("*.trans.txt")
    references = dict(line.split(" ", 1) for file in files for line in file.read_text().splitlines())
    rows = map(json.loads, (corpora / f"reference/{model}.dev-clean.jsonl").read_text().splitlines())
    result = score(Hypothesis(row["id"], references[row["id"]], row["text"]) for row in rows)
    assert round(100 * result.wer, 2) == wer


@pytest.mark.parametrize(
    ("reference", "text", "language", "wer"),
    [
        ("IRMAK İÇİN", "ırmak için", "tr", 0),
        ("sınır", "SINIR", "Turkish", 0),
        ("sınır", "sinir", "tr", 1),
        ("IT IS", "it is", "en", 0),
        ("Wort\u00adende", "wortende", None, 0),
        ("say ‘yes’ [cough] now", "say yes now", None, 0),
        ("we'll go", "well go", None, 0.5),
    ],
)
def test_rules_beyond_english(reference, text, language, wer):
    assert score([Hypothesis("a", reference, text, language=language)]).wer == wer


def test_one_side_that_knows_the_language_is_enough_to_compare():
    known = Hypothesis("a", "IRMAK", "ırmak", language="tr")
    assert compare([replace(known, language=None)], [known]).a.wer == 0


def test_references_that_are_all_empty_have_no_error_rate():
    hypotheses = [Hypothesis("a", "", ""), Hypothesis("b", "[noise].", "hello")]
    for call in score, wer_interval, lambda each: compare(each, each):
        with pytest.raises(DataError, match="every reference is empty"):
            call(hypotheses)
    assert score([*hypotheses, Hypothesis("c", "a b", "a b")]).wer == 0.5


def test_intervals_match_scipy():
    rng = np.random.default_rng(1)
    words = rng.integers(3, 20, 150)
    first = rng.binomial(words, 0.2)
    second = rng.binomial(first, 0.8) + rng.binomial(1, 0.1, 150)

    def expected(errors):
        def rate(errors, words, axis):
            return errors.sum(axis) / words.sum(axis)

        result = stats.bootstrap((errors, words), rate, paired=True, method="percentile", rng=rng)
        return pytest.approx(tuple(result.confidence_interval), abs=0.001)

    a, b = with_errors(first, list(words)), with_errors(second, list(words))
    result = compare(a, reversed(b))
    assert wer_interval(a) == expected(first)
    assert result.interval == expected(second - first)
    assert result.difference == pytest.approx((second - first).sum() / words.sum())
    assert result.significant
    assert result == compare(a, b)


@pytest.mark.parametrize(("a", "b"), [([1, 2, 3], [1, 2, 3]), ([9, 9], [0, 0]), ([1, 0] * 20, [0, 1] * 20)])
def test_no_significance_without_evidence(a, b):
    result = compare(with_errors(a), with_errors(b))
    assert not result.significant
    assert result.p_value >= 0.5


def test_only_the_same_utterances_compare():
    a = with_errors([1, 2])
    with pytest.raises(DataError, match="such as '1', are only in the first"):
        compare(a, a[:1])
    with pytest.raises(DataError, match="'0' occurs 2 times in the second"):
        compare(a, [*a, a[0]])
    with pytest.raises(DataError, match="references of '1' differ"):
        compare(a, [a[0], replace(a[1], reference="other")])
    with pytest.raises(DataError, match="no utterances"):
        compare([], [])


def test_hypothesis_files_round_trip(tmp_path):
    path = tmp_path / "new/hypotheses.jsonl"
    hypotheses = [
        Hypothesis("007", "null", "é\u2028\n"),
        Hypothesis("b", "", "", "kim", np.float32(1.5), "tr"),
    ]
    write_hypotheses(path, hypotheses)
    assert read_hypotheses(path) == hypotheses
    assert list(json.loads(path.read_bytes().splitlines()[0])) == ["id", "reference", "text"]
    path.write_bytes(("\n" + path.read_text(encoding="utf-8")).replace("\n", "\r\n").encode("utf-16"))
    assert read_hypotheses(path) == hypotheses


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "is empty"),
        ("a,b", "line 2: is not JSON"),
        ("[]", "line 2: is not a JSON object"),
        ('{"id": "a", "text": ""}', 'line 2: has no "reference"'),
        ('{"id": "a", "reference": 7, "text": ""}', '"reference" is not text'),
        ('{"id": "a", "reference": "", "text": "", "seconds": -1}', '"seconds" is -1'),
        ('{"id": "a", "reference": "", "text": "", "language": 7}', '"language" is 7'),
    ],
)
def test_faulty_hypothesis_files_are_named(tmp_path, line, message):
    (tmp_path / "h.jsonl").write_text("\n" + line)
    with pytest.raises(CorpusError, match=message):
        read_hypotheses(tmp_path / "h.jsonl")
