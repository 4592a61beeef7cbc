import random

import pytest

from asrkit.text import letter_cases
from asrkit.text._normalizer import fold
from asrkit.text._restyle import as_sentence, restyle


@pytest.mark.parametrize(
    ("transcript", "heard", "expected"),
    [
        ("WELL IT'S LATE IS IT NOT", " Well, it's late. Is it not?", "Well, it's late. Is it not?"),
        ("MISTER QUILTER IS HERE", "Mr. Quilter is near.", "Mister Quilter is here."),
        ("SAID LINNELL TO ME", "said Lynn L, to me.", "said Linnell, to me."),
        ("TEN PER CENT MORE", "10% more.", "ten per cent more."),
        ("A WORD WAS MISSED", "A was missed.", "A word was missed."),
        ("GO", "Go, go, go, go, go", "Go,"),
        ("ÉTÉ À PARIS", "Été à Paris.", "Été à Paris."),
        ("yes; or no", "Yes, or no?", "Yes; or no?"),
        ("Already in Style", "already, in style.", "Already in Style"),
        ("NOTHING HEARD", "", "nothing heard"),
        ("", "Thank you.", ""),
    ],
)
def test_the_words_stay_and_the_style_is_the_models(transcript, heard, expected):
    assert restyle(transcript, heard) == expected


def test_no_hypothesis_changes_what_was_said():
    rng = random.Random(0)
    words = ["a", "i", "it's", "mister", "été", "o'clock", "b2", "well"]
    strays = [*words, "Mr.", "10%", "—", '"', "well-known", "...", "$5", "'"]
    for _ in range(500):
        said = rng.choices(words, k=rng.randrange(8))
        heard = [word if rng.random() < 0.7 else rng.choice(strays) for word in said if rng.random() < 0.9]
        heard = [rng.choice([str.title, str])(word) + rng.choice(["", "", ",", ".", '?"']) for word in heard]
        assert fold(restyle(" ".join(said).upper(), " ".join(heard))).split() == fold(" ".join(said)).split()


def test_turkish_capitals():
    assert restyle("İZMİR IŞIK", "Kemer ışık.", language="tr") == "İzmir ışık."


def test_a_marker_does_not_make_a_transcript_mixed_in_case():
    assert letter_cases(["SO <unk> WENT", "[noise] ON"]) == {"upper"}
    assert as_sentence("SO <unk> WENT") == "So <unk> went."
    assert as_sentence("<unk> SO WE WENT <unk>") == "<unk> So we went <unk>."
    assert restyle("SO <unk> WENT", "So we went.") == "So <unk> went."
