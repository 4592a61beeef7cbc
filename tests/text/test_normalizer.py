import unicodedata
from copy import deepcopy

import pytest
from hypothesis import given, settings, strategies as st

from asrkit.errors import ConfigError
from asrkit.text import Normalizer, error_unit, scoring_normalizer
from asrkit.text._english import normalize_english


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, " Cafe\u0301,\u00a0\tﬁne² \n", "Café, ﬁne²"),
        ({"case": "upper"}, "straße", "STRASSE"),
        ({"case": "lower", "punctuation": "remove"}, "It’s well-known: $5!", "it's well known 5"),
        ({"punctuation": "remove"}, "नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ({"case": "lower"}, "İzmir IS", "izmir is"),
        ({"case": "lower", "language": "tr"}, "IŞIK İzmir", "ışık izmir"),
        ({"case": "upper", "language": "az-Latn"}, "ışık izmir", "IŞIK İZMİR"),
        ({}, "\ufeffSilben\u00adtrennung\u200e\x1b [noise]", "Silbentrennung [noise]"),
        ({"punctuation": "remove"}, "‘It’s <unk> on’ [door slams]", "It's on"),
        ({"replace": {"a": "b", "b": "a", "ab": "."}}, "a b ab", "b a ."),
        (
            {"replace": {"&": " And ", "<noise>": ""}, "case": "lower", "punctuation": "remove"},
            "R&D <noise>",
            "r and d",
        ),
    ],
)
def test_normalizer(options, text, expected):
    assert Normalizer(**options)(text) == expected


@settings(derandomize=True, deadline=None)
@given(st.text(), st.sampled_from(["keep", "lower", "upper"]), st.sampled_from(["keep", "remove"]))
def test_output_is_nfc_with_single_spaces(text, case, punctuation):
    result = Normalizer(case=case, punctuation=punctuation)(text)
    assert unicodedata.is_normalized("NFC", result)
    assert result == " ".join(result.split())


def test_normalizers_are_values():
    normalizer = Normalizer(replace={"a": "b"})
    assert {normalizer, deepcopy(normalizer)} == {Normalizer(replace={"a": "b"})}
    assert normalizer != Normalizer()


@pytest.mark.parametrize("options", [{"case": "title"}, {"punctuation": "drop"}, {"replace": {"": "x"}}])
def test_bad_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Normalizer(**options)


def test_scoring_normalizers():
    assert scoring_normalizer("default")("Straße, O’Neil's 42… मैं") == "strasse o'neil's 42 मैं"
    assert scoring_normalizer("none")(" Hello,  World ") == "Hello, World"
    with pytest.raises(ConfigError, match="whisper_english"):
        scoring_normalizer("whisper")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u200fمرحبا\u200e \u202bبكم\u202c", "مرحبا بكم"),
        ("zero\u200bwidth 葛\U000e0100", "zerowidth 葛"),
        ("می\u200cخواهم\u200c \u200cمن", "می\u200cخواهم من"),
        ("ශ්\u200dරී", "ශ්\u200dරී"),
        ("\x1b[1;32mgreen\x1b[0m [a]", "green"),
        ("Auf\u200clage", "auflage"),
        ("he said 'it's' and ‘l’eau’", "he said it's and l'eau"),
        ("'Tis true", "'tis true"),
        ("the boys’ ball, 'yes,' he said.'", "the boys' ball yes he said"),
        ("пʼять п’ять", "п'ять п'ять"),
        ("他说‘你好’吗", "他说 你好 吗"),
        ("turn<unk> [loud noise] left <SPOKEN_NOISE>", "turn left"),
        ("a < b and c > d", "a b and c d"),
    ],
)
def test_the_default_rules_in_many_scripts(text, expected):
    assert scoring_normalizer("default")(text) == expected


@settings(derandomize=True, deadline=None)
@given(st.text("aIİı'‘’<>[] \u200c\u00adیक्好,ന്\u200dറـ½Ａ"), st.sampled_from([None, "tr"]))
def test_normalising_twice_changes_nothing(text, language):
    normalize = scoring_normalizer("default", language=language)
    assert normalize(normalize(text)) == normalize(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Park won't go (aside) [noise], um, he's been ill.", "mister park will not go he has been ill"),
        ("The naïve colour", "the naive color"),
        ("two thousand and twenty four", "2024"),
        ("nineteen ninety nine", "1999"),
        ("the nineteen sixties", "the 1960s"),
        ("thirty first", "31st"),
        ("double oh seven", "007"),
        ("three point one four", "3.14"),
        ("two and a half million", "2500000"),
        ("twenty one dollars and five cents", "$21.05"),
        ("$0.50", "¢50"),
        ("minus ten per cent", "-10%"),
        ("one percent", "1%"),
        ("one dollar", "$1"),
        ("minus one", "-1"),
        ("1.1 or 1", "1.1 or one"),
        ("1,000 miles", "1000 miles"),
        ("no one has a point", "no one has a point"),
    ],
)
def test_whisper_english(text, expected):
    assert normalize_english(text, {"colour": "color"}) == expected


@pytest.mark.hub
def test_whisper_english_uses_the_published_spellings():
    assert scoring_normalizer("whisper_english")("My favourite theatre") == "my favorite theater"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], "wer"),
        (["turn left", "the word 你好 is a greeting"], "wer"),
        (["오늘 날씨가 좋다", "അവൻ വന്നു"], "wer"),
        (["今天天气好 [background noise here] <unk> 1 2 3 4 5"], "cer"),
        (["我要download这个application"], "cer"),
        (["ｺﾝﾆﾁﾊ"], "cer"),
        (["วันนี้อากาศดี"], "cer"),
        (["ꆈꌠꁱꂷ"], "cer"),
    ],
)
def test_the_unit_of_a_script(texts, expected):
    assert error_unit(iter(texts)) == expected
