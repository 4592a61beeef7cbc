"""The review page, in a real browser: Chromium, with its chromedriver on the PATH."""

import json
import os
import shutil
from pathlib import Path

import pytest
import soundfile
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from asrkit.cli import main
from asrkit.corpora import read_corpus
from asrkit.data import prepare
from asrkit.finetuning import finetune
from asrkit.inference import Recognizer
from tests.inference.listener import RATE, Listener, random_words, say
from tests.store.checkpoints import wav2vec2, write
from tests.tiny import TOKENIZER

SENTENCES = [" ".join(random_words(3, seed)) for seed in range(8)]
HOSTILE = '</script><script>document.title = "taken"</script><img src=x onerror="document.title=1"><!--'


@pytest.fixture(scope="module")
def browser():
    driver, program = shutil.which("chromedriver"), shutil.which("chromium") or shutil.which("google-chrome")
    if not driver or not program:
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync mute-audio"
    )
    for flag in [*flags.split(), "disable-component-update", "disable-dev-shm-usage"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "asrkit.cli._recognition.load_recognizer", lambda *_, **__: Recognizer(Listener(), TOKENIZER)
    )

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code, " ".join(capsys.readouterr().err.split())

    return run


@pytest.fixture
def corpus(run):
    texts = dict(enumerate(SENTENCES)) | {2: "eeee dddd", 5: HOSTILE}
    with open("train.jsonl", "w") as file:
        for number, sentence in enumerate(SENTENCES):
            soundfile.write(f"{number}.wav", say(sentence.split())[0], RATE)
            row = {"audio": f"{number}.wav", "text": texts[number], "speaker": "ann", "accent": "north"}
            print(json.dumps(row), file=file)
    return "train.jsonl"


def cards(browser):
    return {
        card.find_element("tag name", "h2").text: card
        for card in browser.find_elements("tag name", "article")
    }


def save(browser, folder):
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    browser.find_element("id", "save").click()
    return WebDriverWait(browser, 30, 0.05).until(lambda _: next(folder.glob("*.jsonl"), None))


def test_a_label_that_is_corrected_on_the_page_is_what_the_next_run_learns(browser, run, corpus, tmp_path):
    assert run("inspect", corpus, "--model", "teacher", "--review", "page.html")[0] == 0
    browser.get((tmp_path / "page.html").as_uri())
    found = cards(browser)
    assert set(list(found)[:2]) == {"2", "5"} and len(found) == len(SENTENCES)
    assert found["5"].find_element("tag name", "textarea").get_property("value") == HOSTILE
    assert browser.title == "Labels of train.jsonl" and not browser.find_elements("tag name", "img")

    field, player = (found["2"].find_element("tag name", tag) for tag in ("textarea", "audio"))
    field.send_keys(Keys.CONTROL, Keys.SPACE)
    WebDriverWait(browser, 30, 0.05).until(
        lambda _: player.get_property("played") and player.get_property("duration")
    )
    assert player.get_property("duration") == pytest.approx(soundfile.info("2.wav").duration, abs=0.2)
    field.clear()
    field.send_keys(SENTENCES[2])
    found["5"].find_element("tag name", "input").click()
    browser.refresh()
    assert "1 corrected · 1 dropped" in browser.find_element("id", "summary").text
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]

    saved = save(browser, tmp_path / "Downloads")
    wanted = [text for number, text in enumerate(SENTENCES) if number != 5]
    rows = list(read_corpus(saved, extras=True))
    assert [(x.text, x.speaker, x.extras) for x in rows] == [
        (text, "ann", {"accent": "north"}) for text in wanted
    ]
    settings = ["train.xla=false", "devices=cpu", "train.max_steps=1", "tokenizer.case=upper"]
    gain = finetune(write(tmp_path / "start", wav2vec2()), saved, "run", overrides=settings)
    learned = {name: text for x in gain.run.train_corpora for name, text in zip(x.ids, x.texts, strict=True)}
    assert learned["2"] == SENTENCES[2] and "5" not in learned


def test_a_piece_that_label_left_out_can_be_taken_back(browser, run, tmp_path):
    soundfile.write("talk.wav", say(" ".join(SENTENCES[:2]).split(), {2: 30})[0], RATE)
    Path("talk.txt").write_text(
        f"{SENTENCES[0]}\n{SENTENCES[1][:-1]}{'e' if SENTENCES[1][-1] != 'e' else 'a'}"
    )
    flags = "--out", "labels", "--review", "page.html", "--min-agreement", "1", "--max-seconds", "2"
    assert run("label", "teacher", "talk.wav", *flags)[0] == 0
    (kept,) = read_corpus("labels/manifest.jsonl")
    browser.get((tmp_path / "page.html").as_uri())
    worst = next(iter(cards(browser).values()))
    assert "left out: low agreement" in worst.text and worst.find_element("tag name", "input").is_selected()
    worst.find_element("tag name", "input").click()
    first, second = read_corpus(save(browser, tmp_path / "Downloads"))
    assert first == kept and second.audio.offset >= kept.audio.offset + kept.audio.duration


def test_what_cannot_be_reviewed_is_refused_before_the_model_is_loaded(run, corpus, monkeypatch):
    monkeypatch.delattr("asrkit.cli._recognition.load_recognizer")
    assert "needs --model" in run("inspect", corpus, "--review", "page.html")[1]
    assert "no record of writing" in run("inspect", corpus, "--model", "m", "--review", corpus)[1]
    shards = prepare(read_corpus(corpus))
    assert (
        "is no file of its own"
        in run("inspect", str(shards.path), "--model", "m", "--review", "page.html")[1]
    )
