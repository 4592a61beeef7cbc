import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile

from asrkit.errors import AudioError
from asrkit.scoring import Hypothesis, write_report


class Page(HTMLParser):
    def __init__(self, folder, hypotheses, **options):
        super().__init__()
        write_report(folder / "report.html", hypotheses, **options)
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data + "|"


def test_figures_groups_and_order(tmp_path):
    hypotheses = [
        Hypothesis("right", "a b c d", "a b c d", "ann", 1.0),
        Hypothesis("slip", "a b c d", "a x c d", "ann", 2.0),
        Hypothesis("worst", "a b", "a x y", "bo", 99.0),
    ]
    text = Page(tmp_path, hypotheses).text
    assert "Word error rate|30.00%|95% interval 0.00% to 100.00%" in text
    assert "bo|100.0%|2 words|ann|12.5%|8 words" in text
    assert "0 to 2 s|0.0%|4 words|2 to 4 s|25.0%|4 words|30 s up|100.0%" in text
    assert text.index("|worst|2 errors") < text.index("|slip|1 error")
    assert "|right|" not in text


def test_users_text_stays_text(tmp_path):
    markup = '"><script>alert(1)</script><img/src=x>'
    hypothesis = Hypothesis(markup, f"{markup} {markup}1", f"{markup} {markup}2", markup)
    page = Page(tmp_path, [hypothesis], title=markup, normalizer="none")
    assert not page.tags & {"script", "img", "link"}
    assert ("title", markup) in page.attributes
    assert f"{markup}1|{markup}2" in page.text


def test_only_the_worst_get_audio_and_a_bad_recording_is_named(tmp_path):
    def audio(name):
        if name == "lost":
            raise AudioError("lost.wav: no such file")
        return {"tone": 0.5 * np.sin(np.arange(7000) * 2 * np.pi * 440 / 7000), "empty": np.zeros(0)}[name]

    hypotheses = [Hypothesis("right", "a", "a"), *(Hypothesis(n, "a", "") for n in ("tone", "empty", "lost"))]
    page = Page(tmp_path, hypotheses, audio=audio, sample_rate=7000)
    (source,) = (value for name, value in page.attributes if name in ("src", "href"))
    samples, rate = soundfile.read(
        io.BytesIO(base64.b64decode(source.removeprefix("data:audio/mpeg;base64,")))
    )
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=2)
    assert "lost.wav: no such file" in page.text


def test_unspaced_scripts_are_aligned_by_character(tmp_path):
    text = Page(tmp_path, [Hypothesis("a", "你好世界", "你好世间")]).text
    assert "Character error rate|25.00%" in text
    assert "你好世|界|间" in text


def test_a_perfect_score(tmp_path):
    assert (
        "No errors"
        in Page(tmp_path, [Hypothesis("a", "", "", "ann", 0.0), Hypothesis("b", "yes", "Yes.")]).text
    )
