"""Equal text scores as equal."""

import sys
import unicodedata

import pytest

from asrkit.scoring import Hypothesis, error_interval, score, write_report
from asrkit.text import (
    CharacterTokenizer,
    NGramModel,
    NGramScorer,
    Normalizer,
    scoring_normalizer,
    spoken_words,
    train_ngram_model,
)

OLD_CHILLU, CHILLU = "അവന്\u200d", "അവൻ"
EQUAL = [
    (OLD_CHILLU, CHILLU, "ml"),
    ("എന്റെ", "എൻ്റെ", None),
    ("എന്\u200dറെ", "എൻ്റെ", None),
    ("അത്\u200c,", "അത്", None),
    ("ﻻ شكــرا ﷲ", "لا شكرا الله", "ar"),
    ("كتاب علي", "کتاب علی", None),
    ("ﻛﺘﺎﺏ على مسی\u0654له خانۀ", "کتاب علی مسئله خانه\u0654", "fa-IR"),
    ("۱۲ ١٢ १२", "12 12 12", None),
    ("হঠাত্\u200d", "হঠাৎ", "bn"),
    ("अ\u093eज अ\u093e\u0947र ख्\u093e", "आज ओर ख", "hi"),
    ("ＧＰＵ［noise］ｶﾞｲﾄﾞ⼈", "gpu ガイド人", "ja"),
    ("น\u0e4d\u0e32 เเดง", "นำ แดง", "th"),
    ("Şi ţară", "și țară", "ro"),
    ("1½ ℃ Acme™ it´s", "1 1/2 °C acme it s", None),
]
DIFFERENT = [
    ("അവന്", CHILLU, "ml"),
    ("على", "علي", "ar"),
    ("سړی", "سړي", "ps"),
    ("10²", "102", None),
    ("ş", "ș", "tr"),
    ("か", "が", "ja"),
]


@pytest.mark.parametrize(("one", "other", "language"), EQUAL)
def test_equivalent_spellings_are_no_errors(one, other, language):
    found = score([Hypothesis("", one, other, language=language)])
    assert (found.wer, found.cer) == (0, 0)


@pytest.mark.parametrize(("one", "other", "language"), DIFFERENT)
def test_other_letters_stay_errors(one, other, language):
    assert score([Hypothesis("", one, other, language=language)]).wer == 1


def test_every_shape_and_width_of_a_letter_is_that_letter():
    normalize = scoring_normalizer("default")
    kinds = "<initial>", "<medial>", "<final>", "<isolated>", "<wide>", "<narrow>", "<font>"
    for letter in filter(str.isalpha, map(chr, range(min(sys.maxunicode, 0x1F000)))):
        if unicodedata.decomposition(letter).startswith(kinds):
            assert normalize(letter) == normalize(unicodedata.normalize("NFKC", letter)), hex(ord(letter))


def test_what_a_run_rests_on_keeps_each_spelling():
    text = f"{OLD_CHILLU} ﻻ كتاب کتاب ۱"
    assert Normalizer(case="lower", punctuation="remove")(text) == spoken_words(text) == text


def test_a_language_model_knows_a_word_in_either_spelling(tmp_path):
    train_ngram_model([f"{OLD_CHILLU} کتاب"], tmp_path / "lm.arpa")
    texts = f"{OLD_CHILLU} كتاب", f"{CHILLU} کتاب", "അവന് کتاب"
    tokenizer = CharacterTokenizer(["<blank>", *sorted(set("".join(texts)))])
    scorer = NGramScorer(NGramModel(tmp_path / "lm.arpa"), tokenizer)

    def running_totals(text):
        state, totals = scorer.start(), [0.0]
        for token in tokenizer.encode(text):
            bonus, state = scorer.extend(state, token)
            totals.append(totals[-1] + bonus)
        return [*totals, totals[-1] + scorer.finish(state)]

    old, new, wrong = map(running_totals, texts)
    assert old[-1] == pytest.approx(new[-1]) and wrong[-1] < new[-1] - 1
    assert min(old) == pytest.approx(min(new))  # A beam would drop it in mid-word.


def test_the_interval_and_the_report_count_what_cer_counts(tmp_path):
    hypotheses = [Hypothesis(str(number), "今天用 the GPU 很好", "今天用 theGPU 不好") for number in range(5)]
    assert score(hypotheses).cer == 2 / 12 and error_interval(hypotheses) == (2 / 12, 2 / 12)
    write_report(tmp_path / "report.html", hypotheses)
    assert "Character error rate</h2><b>16.67%" in (tmp_path / "report.html").read_text()
