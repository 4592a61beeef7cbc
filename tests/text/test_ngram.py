import gzip
import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.errors import ConfigError, CorpusError, DataError
from asrkit.text import NGramModel, _arpa_cache, train_ngram_model

ARPA = """made elsewhere

\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1.0 </s>
-0.3\ta\t-0.25
-2.0\tb

\\2-grams:
-0.1\t<s> a
-0.2\ta b

\\end\\
"""


def kneser_ney(sentences, order):
    """The textbook recursion, on dictionaries."""
    rows = [["<s>", *sentence.split(), "</s>"] for sentence in sentences]
    seen = Counter(
        tuple(r[i : i + n]) for r in rows for n in range(1, order + 1) for i in range(len(r) - n + 1)
    )
    del seen["<s>",]
    before = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in seen.items()}

    def probability(word, history):
        lower = probability(word, history[1:]) if history else 1 / (sum(len(g) == 1 for g in counts) + 1)
        n = Counter(count for gram, count in counts.items() if len(gram) == len(history) + 1)
        y = n[1] / (n[1] + 2 * n[2])
        discount = [0, *(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))]
        after = {gram[-1]: count for gram, count in counts.items() if gram[:-1] == history}
        if not after:
            return lower
        count, freed = after.get(word, 0), sum(discount[min(c, 3)] for c in after.values())
        return (count - discount[min(count, 3)] + freed * lower) / sum(after.values())

    return probability


def test_estimates_match_the_textbook(tmp_path):
    rng = np.random.default_rng(0)
    sentences = [" ".join(f"w{n % 300}" for n in rng.zipf(1.4, rng.integers(1, 9))) for _ in range(400)]
    train_ngram_model(sentences, tmp_path / "lm.arpa.gz")
    assert gzip.decompress((tmp_path / "lm.arpa.gz").read_bytes()).startswith(b"\\data\\")
    model, expected = NGramModel(tmp_path / "lm.arpa.gz"), kneser_ney(sentences, 3)
    for history in ("<s>",), ("<s>", "w1"), ("w1", "w2"), ("w9", "w40"), ("new", "w3"):
        for word in "w1", "w2", "w17", "new", "</s>":
            assert math.exp(model.log_probability(word, history)) == pytest.approx(
                expected(word, history), rel=1e-4
            )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "<unk>"]), min_size=1, max_size=6), min_size=1),
    st.integers(1, 5),
)
def test_every_distribution_sums_to_one(tmp_path_factory, sentences, order):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa"
    train_ngram_model(map(" ".join, sentences), path, order=order, normalizer="none")
    model = NGramModel(path)
    for length in range(4):
        for history in itertools.product(["a", "b", "new"], repeat=length):
            logs = [model.log_probability(word, ("<s>", *history)) for word in model.unigrams]
            assert np.exp(logs).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "encoded", [ARPA.encode(), ARPA.replace("\n", "\r\n").encode("utf-16")], ids=["plain", "windows"]
)
def test_backing_off(tmp_path, encoded):
    (tmp_path / "lm").write_bytes(encoded)
    model = NGramModel(tmp_path / "lm")
    for words, log10 in {"<s> a": -0.1, "b a b": -0.2, "a a": -0.55, "b a": -0.3, "a new": -2.25}.items():
        *history, word = words.split()
        assert model.log_probability(word, history) == pytest.approx(log10 * math.log(10))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("just words", "not an ARPA file"),
        (ARPA[: ARPA.index("-0.2\t")], "declares 2 2-grams but holds 1"),
        (ARPA.replace("a b", "a"), "line 15: is not a log probability, 2 word"),
        (ARPA.replace("-0.3", "nan"), "line 10: is not a log probability"),
        (ARPA.replace("a b", "a c"), "line 15: 'c' is not among the 1-grams"),
        (ARPA.replace("1=4", "1=four"), "line 4: is not a count"),
    ],
    ids=range(6),
)
def test_faulty_files_are_named(tmp_path, text, message):
    (tmp_path / "lm").write_text(text)
    with pytest.raises(CorpusError, match=message):
        NGramModel(tmp_path / "lm")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(_arpa_cache, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr("asrkit._console.log.propagate", True)
    (tmp_path / "lm").write_text(ARPA.replace("b\n", "é\u2028\n"), encoding="utf-8")
    return tmp_path / "cache"


def probabilities(model):
    pairs = itertools.product([*model.unigrams, "new"], repeat=2)
    return model.order, model.unigrams, [model.log_probability(word, [before]) for before, word in pairs]


def test_a_model_is_parsed_once_for_each_content(tmp_path, cache, monkeypatch):
    parsed = probabilities(NGramModel(tmp_path / "lm"))
    with monkeypatch.context() as patch:
        patch.setattr(_arpa_cache, "read_arpa", lambda _: pytest.fail("it was parsed again"))
        assert probabilities(NGramModel((tmp_path / "lm").rename(tmp_path / "moved"))) == parsed
    (tmp_path / "moved").write_bytes((tmp_path / "moved").read_bytes().replace(b"-0.3", b"-0.4"))
    assert NGramModel(tmp_path / "moved").unigrams["a"] == pytest.approx(-0.4 * math.log(10))


def test_a_damaged_cache_never_changes_the_model(tmp_path, cache, caplog):
    parsed = probabilities(NGramModel(tmp_path / "lm"))
    (file,) = cache.rglob("*.npz")
    whole = file.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in range(0, len(whole), 13))
    for content in b"", whole[:200], *flipped:
        file.write_bytes(content)
        assert probabilities(NGramModel(tmp_path / "lm")) == parsed
    assert "so it is made again" in caplog.text


def test_a_cache_that_cannot_be_written_is_named(tmp_path, cache, caplog):
    cache.write_text("a file")
    assert NGramModel(tmp_path / "lm").order == 2
    assert "Set ASRKIT_CACHE" in caplog.text


def test_impossible_requests_leave_no_file(tmp_path):
    with pytest.raises(DataError, match="no words"):
        train_ngram_model(["", "?!"], tmp_path / "lm")
    with pytest.raises(ConfigError, match="order is 0"):
        train_ngram_model(["a"], tmp_path / "lm", order=0)
    (tmp_path / "folder").mkdir()
    with pytest.raises(DataError, match="cannot be written"):
        train_ngram_model(["a"], tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"mmap lm http://kheafield.com/code format version 5\n\0\0\x80\xff", "a KenLM binary"),
        (b"iARPA\n\n\\data\\\nngram 1=1\n\n\\1-grams:\n-1 a\n\\end\\\n", "iARPA format"),
    ],
)
def test_another_format_is_named(tmp_path, content, cause):
    for name, stored in ("a.lm", content), ("a.lm.gz", gzip.compress(content)):
        (tmp_path / name).write_bytes(stored)
        with pytest.raises(CorpusError, match=cause):
            NGramModel(tmp_path / name)
