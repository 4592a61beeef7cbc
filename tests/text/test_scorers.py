import math
import re

import pytest
from hypothesis import given, settings, strategies as st

from asrkit.errors import ConfigError
from asrkit.text import (
    HotwordScorer,
    NGramModel,
    NGramScorer,
    Normalizer,
    SumScorer,
    train_ngram_model,
    train_tokenizer,
)
from asrkit.text._spelling import SpellingModel
from tests.text.test_tokenizers import byte_level_tokenizer

SENTENCES = ["the cat sat", "the cat ate the rat", "a rat sat", "the cats sat"]
SPELLER = train_tokenizer([*SENTENCES, "xyz"], kind="characters")
SPELLING = SpellingModel(sorted(set(" ".join(SENTENCES).split())))


def bonuses(scorer, ids):
    """The bonus of each token, then that of the end."""
    state, steps = scorer.start(), []
    for token in ids:
        bonus, state = scorer.extend(state, token)
        steps.append(bonus)
    return [*steps, scorer.finish(state)]


def total(scorer, tokenizer, text):
    return sum(bonuses(scorer, tokenizer.encode(text)))


@pytest.fixture(scope="module", params=[1, 2, 3])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa"
    train_ngram_model(SENTENCES, path, order=request.param)
    return NGramModel(path)


@pytest.mark.parametrize("sentence", ["", "the cat sat", "rat the cats", "the ca sat", "a tact"])
def test_ngram_total_is_the_sentence_probability_however_it_is_written(model, sentence, tmp_path):
    words = ["<s>", *sentence.split(), "</s>"]
    log_probability = sum(model.log_probability(words[i], words[:i]) for i in range(1, len(words)))
    spelling = sum(SPELLING.log_probability(f"{word} ") for word in words if word not in model.unigrams)
    expected = 0.7 * (log_probability + spelling) + 0.4 * len(sentence.split())
    for tokenizer, text in [
        (SPELLER, sentence),
        (train_tokenizer(map(str.upper, SENTENCES), vocab_size=16), sentence.upper()),
        (byte_level_tokenizer(tmp_path), sentence.title().replace(" ", ", ") + "."),
    ]:
        scorer = NGramScorer(model, tokenizer, weight=0.7, word_bonus=0.4)
        assert total(scorer, tokenizer, text) == pytest.approx(expected)


def test_words_are_paid_for_as_they_are_spelled(model):
    scorer = NGramScorer(model, SPELLER, weight=1, word_bonus=0)
    c, a, x, y, _ = bonuses(scorer, SPELLER.encode("caxy"))
    assert c == pytest.approx(max(model.unigrams["cat"], model.unigrams["cats"]))
    assert a == 0
    assert x < -5
    assert y == pytest.approx(SPELLING.log_probability("caxy") - SPELLING.log_probability("cax"))


def test_a_spelling_has_the_probability_that_kneser_ney_gives_by_hand():
    # "a" begins both words, so it follows one context, as "b" and "c" do.
    # The end follows two. With a place for unseen letters, the alphabet has five.
    wanted = (1 - 0.8 + 0.8 * 4 / 5) / 5
    for _ in range(3):
        wanted = 1 - 0.8 + 0.8 * wanted
    wanted = (2 - 0.8 + 0.8 * wanted) / 2
    assert SpellingModel(["ab", "ac"]).log_probability("a") == pytest.approx(math.log(wanted))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("abc", min_size=1, max_size=7), min_size=1), st.text("abcx", max_size=7))
def test_the_ways_to_go_on_spelling_share_all_of_the_probability(words, beginning):
    spelling = SpellingModel(words)
    ways = [spelling.log_probability(beginning + letter) for letter in {*"".join(words), " ", "?"}]
    assert math.log(sum(map(math.exp, ways))) == pytest.approx(spelling.log_probability(beginning), abs=1e-9)


def test_an_unknown_word_costs_less_if_it_is_spelled_like_the_known_ones(model):
    scorer = NGramScorer(model, SPELLER)
    assert total(scorer, SPELLER, "the rats") > total(scorer, SPELLER, "the tsra") + 2


def test_unknown_tokens_and_glued_words_do_not_pay(model):
    scorer = NGramScorer(model, SPELLER)
    for worse in "thecatsat", "the caQt sat":
        assert total(scorer, SPELLER, worse) < total(scorer, SPELLER, "the cat sat") - 2


def test_a_cased_model_serves_an_uncased_vocabulary(tmp_path):
    train_ngram_model(["The cat ate the rat"], tmp_path / "lm", order=2, normalizer="none")
    model = NGramModel(tmp_path / "lm")
    words = ["<s>", "The", "cat", "ate", "the", "rat", "</s>"]
    expected = sum(model.log_probability(words[i], words[:i]) for i in range(1, len(words)))
    scorer = NGramScorer(model, SPELLER, weight=1, word_bonus=0)
    assert total(scorer, SPELLER, "the cat ate the rat") == pytest.approx(expected)


def sentence_probability(model, words):
    words = ["<s>", *words, "</s>"]
    return sum(model.log_probability(words[i], words[:i]) for i in range(1, len(words)))


@pytest.mark.parametrize(
    ("learned", "text", "words"),
    [
        ("今 天 天 气 好", "今天，天气好。", "今 天 天 气 好"),
        ("今天 天 天气 天气预报 好 预", "今天天气预好", "今天 天气 预 好"),
        ("卡 拉 卡拉ok 好 gpu", "卡拉OK好GPU卡", "卡拉ok 好 gpu 卡"),
        ("c a t | s a t", "Cat sat", "c a t | s a t"),
        ("안 녕 하 세 요", "안녕 하세요", "안 녕 하 세 요"),
        ("the cat's cat", "'the cat's cat'", "the cat's cat"),
    ],
)
def test_text_is_cut_into_the_models_own_words(tmp_path, learned, text, words):
    train_ngram_model([learned], tmp_path / "lm", normalizer="none", segmented=True)
    model = NGramModel(tmp_path / "lm")
    for tokenizer in train_tokenizer([text], kind="characters"), byte_level_tokenizer(tmp_path):
        scorer = NGramScorer(model, tokenizer, weight=1, word_bonus=0)
        assert total(scorer, tokenizer, text) == pytest.approx(sentence_probability(model, words.split()))


def test_a_model_of_chinese_text_prefers_its_own_characters(tmp_path):
    train_ngram_model(["今天天气很好", "天气很冷", "汽车很好"], tmp_path / "lm")
    tokenizer = train_tokenizer(["今天气汽很好冷车雨"], kind="characters")
    scorer = NGramScorer(NGramModel(tmp_path / "lm"), tokenizer)
    right, *wrong = (
        total(scorer, tokenizer, text) for text in ("今天天气很冷", "今天天汽很冷", "今天天雨很冷", "今天")
    )
    assert right > max(wrong)


def test_scorers_follow_the_tokenizers_language(tmp_path):
    train_ngram_model(["ışık izmir"], tmp_path / "lm", language="tr")
    model = NGramModel(tmp_path / "lm")
    tokenizer = train_tokenizer(["Işık İzmir ışık"], kind="characters", normalizer=Normalizer(language="tr"))
    scorer = NGramScorer(model, tokenizer, weight=1, word_bonus=0)
    assert total(scorer, tokenizer, "Işık İzmir") == pytest.approx(
        sentence_probability(model, ["ışık", "izmir"])
    )
    assert total(HotwordScorer(["ışık"], tokenizer), tokenizer, "Işık") == 4


def test_unusable_scorers_are_refused(model):
    with pytest.raises(ConfigError, match="same language"):
        NGramScorer(model, train_tokenizer(["кот"]))
    with pytest.raises(ConfigError, match="weight is nan"):
        HotwordScorer(["cat"], SPELLER, weight=math.nan)


phrases = st.lists(st.sampled_from(["a", "at", "cat", "cats"]), min_size=1, max_size=3).map(" ".join)


@settings(derandomize=True, deadline=None)
@given(st.lists(phrases, max_size=4), st.lists(phrases, max_size=3).map(" ".join))
def test_hotword_total_counts_the_letters_inside_phrases(hotwords, text):
    matches = (m for phrase in hotwords for m in re.finditer(rf"(?=\b({phrase})\b)", text))
    covered = {i for match in matches for i in range(*match.span(1)) if text[i] != " "}
    scorer = HotwordScorer(hotwords, SPELLER, weight=1.5)
    assert total(scorer, SPELLER, text) == 1.5 * len(covered)


def test_a_partial_hotword_is_paid_and_refunded():
    scorer = HotwordScorer(["Cat"], SPELLER, weight=2)
    assert bonuses(scorer, SPELLER.encode("cats")) == [2, 2, 2, -6, 0]
    assert bonuses(scorer, SPELLER.encode("ca")) == [2, 2, -4]


def test_hotwords_ignore_case_punctuation_and_pieces(tmp_path):
    tokenizer = byte_level_tokenizer(tmp_path)
    scorer = HotwordScorer(["the café", "世界"], tokenizer)
    assert total(scorer, tokenizer, "At THE, Café!") == total(scorer, tokenizer, "the café") == 7
    assert total(scorer, tokenizer, "你好世界们") == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("അവ\u0d7b", "അവ\u0d28\u0d4d\u200d"),  # Malayalam's two forms of a chillu.
        ("\u0639\u0644\u06cc", "\u0639\u0644\u064a"),  # The Persian and the Arabic yeh.
        ("\u0e41ม\u0e27", "\u0e40\u0e40ม\u0e27"),
        ("ＡＢ1", "ab१"),
    ],
)
def test_hotwords_match_equivalent_spellings(tmp_path, one, other):
    for hotword, written in (one, other), (other, one):
        text = f"éééééééé {written} éééééééé"
        for tokenizer in train_tokenizer([text], kind="characters"), byte_level_tokenizer(tmp_path):
            assert total(HotwordScorer([hotword], tokenizer), tokenizer, text) == 3
            assert total(HotwordScorer([hotword], tokenizer), tokenizer, written[:-2] or "é") == 0


def test_a_hotword_that_cannot_be_spelled_is_named(caplog, monkeypatch):
    monkeypatch.setattr("asrkit._console.log.propagate", True)
    HotwordScorer(["cat", "", "R2"], SPELLER)
    assert "'R2'" in caplog.text
    assert "cat" not in caplog.text


def test_sum(model):
    parts = NGramScorer(model, SPELLER), HotwordScorer("rat", SPELLER)
    ids, scorer = SPELLER.encode("a rat"), SumScorer(parts)
    assert bonuses(scorer, ids) == pytest.approx(
        [*map(sum, zip(*(bonuses(p, ids) for p in parts), strict=True))]
    )
    assert len({scorer.extend(scorer.start(), token)[1] for token in (ids[0], ids[0], ids[2])}) == 2
