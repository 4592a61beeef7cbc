"""A stand-in teacher hears tones exactly, so the right text of any stretch of audio is known."""

import dataclasses
import json
import os
import shutil

import av
import numpy as np
import pytest
import soundfile

from asrkit.cli import main
from asrkit.corpora import read_corpus
from asrkit.data import prepare
from asrkit.errors import ConfigError, CorpusError, RunError
from asrkit.inference import Recognizer
from asrkit.labelling import label, rank_transcripts
from tests.inference.listener import RATE, Listener, ToneDetector, random_words, say
from tests.tiny import TOKENIZER

SENTENCES = [" ".join(random_words(6, seed)) for seed in range(12)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def teacher():
    return Recognizer(Listener(), TOKENIZER)


@pytest.fixture
def run(teacher, monkeypatch, capsys, caplog):
    monkeypatch.setattr("asrkit._console.log.propagate", True)
    monkeypatch.setattr("asrkit.cli._recognition.load_recognizer", lambda *_, **__: teacher)

    def run(*arguments):
        caplog.clear()
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        out, err = capsys.readouterr()
        return stop.value.code, out, caplog.text + err

    return run


def record(path, sentences=SENTENCES, pause_frames=12):
    words = " ".join(sentences).split()
    ends = np.cumsum([len(sentence.split()) for sentence in sentences]) - 1
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    soundfile.write(path, say(words, dict.fromkeys(ends.tolist(), pause_frames))[0], RATE)


def write(path, text, encoding="utf-8"):
    with open(path, "w", encoding=encoding) as file:
        file.write(text)


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def said_in(manifest):
    """What each piece's audio holds, read back as training would."""
    listener = Recognizer(Listener(), TOKENIZER)
    return [listener.transcribe(each.load(RATE), RATE).text for each in read_corpus(manifest)]


def test_a_long_recording_is_cut_at_its_pauses_into_a_corpus(teacher, tmp_path):
    record("talks/one/a.wav")
    result = label(teacher, "talks", "out", max_seconds=5)
    pieces = rows(result.manifest)
    assert [piece["text"] for piece in pieces] == said_in(result.manifest) == SENTENCES
    assert pieces[0]["id"] == "one/a-00000000" and pieces[0]["confidence"] == 0.905
    assert result.seconds == pytest.approx(prepare(result.manifest, out=tmp_path / "shards").seconds)
    assert (result.pieces, result.problems, rows(result.skipped)) == (12, [], [])


def test_long_silence_is_left_out_and_speech_with_no_pause_is_cut_between_words(teacher):
    sentences = [" ".join(SENTENCES[:4]), SENTENCES[4]]
    record("a.wav", sentences, pause_frames=250)
    pieces = rows(label(teacher, "a.wav", "out", max_seconds=4).manifest)
    assert " ".join(piece["text"] for piece in pieces) == " ".join(sentences)
    assert max(piece["duration"] for piece in pieces) <= 4
    assert sum(piece["duration"] for piece in pieces) < soundfile.info("a.wav").duration - 18


@pytest.mark.parametrize("timed", [True, False])
def test_a_piece_ends_where_the_speaker_changes_and_holds_no_noise(timed):
    turns = [say(text.split(), {5: 8}, speaker=n % 2)[0] for n, text in enumerate(SENTENCES[:3])]
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * RATE)
    soundfile.write("a.wav", np.concatenate([*turns, np.zeros(RATE // 2), noise]), RATE)
    result = label(Recognizer(Listener(timed=timed), TOKENIZER, vad=ToneDetector()), "a.wav", "out")
    assert [piece["text"] for piece in rows(result.manifest)] == said_in(result.manifest) == SENTENCES[:3]


def test_the_filter_lists_what_it_leaves_out(teacher):
    record("a.wav", SENTENCES[:2])
    result = label(teacher, "a.wav", "out", min_confidence=0.95)
    (piece,) = rows(result.skipped)
    assert (piece["text"], piece["reason"]) == (" ".join(SENTENCES[:2]), "low confidence")
    assert (result.pieces, result.skipped_seconds) == (0, {"low confidence": piece["duration"]})
    with pytest.raises(ConfigError, match="min_confidence is 70"):
        label(teacher, "a.wav", "out", min_confidence=70)


@pytest.mark.parametrize("scale", [1, 0.4])
def test_the_default_filter_drops_outliers_on_any_teachers_scale(teacher, monkeypatch, scale):
    record("a.wav", SENTENCES[:4])
    heard = teacher.transcribe("a.wav")
    confidences = np.repeat([0.9, 0.4, 0.7, 0.9], 6) * scale
    words = [
        dataclasses.replace(word, confidence=each)
        for word, each in zip(heard.words, confidences, strict=True)
    ]
    monkeypatch.setattr(
        teacher, "transcribe_files", lambda *_, **__: [dataclasses.replace(heard, words=words)]
    )
    result = label(teacher, "a.wav", "out", max_seconds=5)
    assert [row["text"] for row in rows(result.skipped)] == [SENTENCES[1]] and result.pieces == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_passages_that_one_side_lacks_are_skipped(teacher, encoding):
    record("a.wav")
    styled = [f"“{sentence.capitalize()}.”" for sentence in SENTENCES]
    aside = "Nobody would read out this long footnote."
    lines = ["Part 1", *styled[1:4], "[door slams]", *styled[5:8], aside, *styled[8:11]]
    write("a.txt", "\r\n".join(lines), encoding)
    result = label(teacher, "a.wav", "out", max_seconds=5)
    kept = [number for number in range(12) if number not in (0, 4, 11)]
    assert [piece["text"] for piece in rows(result.manifest)] == [styled[number] for number in kept]
    assert said_in(result.manifest) == [SENTENCES[number] for number in kept]
    assert [(row["reason"], row.get("text") or row["passage"]) for row in rows(result.skipped)] == [
        *(("not in the transcript", SENTENCES[number]) for number in (0, 4, 11)),
        ("not heard", "Part 1"),
        ("not heard", aside),
    ]
    assert (
        rows(label(teacher, "a.wav", "plain", max_seconds=5, transcripts=False).manifest)[0]["text"]
        == SENTENCES[0]
    )


def test_the_transcript_wins_where_the_teacher_mishears(teacher):
    record("a.wav", SENTENCES[:3])
    first, second, third = (sentence.split() for sentence in SENTENCES[:3])
    texts = [" ".join(words) for words in ([*first[:5], "zzz"], ["y", *second[1:3], "x", *second[3:]], third)]
    write("a.en.srt", "".join(f"1\n00:09:00,000 --> 00:09:01,000\n<i>{text}</i>\n\n" for text in texts))
    pieces = rows(label(teacher, "a.wav", "out", max_seconds=5).manifest)
    assert [piece["text"] for piece in pieces] == texts
    assert [piece["agreement"] < 1 for piece in pieces] == [True, True, False]
    assert label(teacher, "a.wav", "strict", max_seconds=5, min_agreement=0.99).pieces == 1


def test_for_a_teacher_with_no_word_times_the_recording_is_cut_first():
    record("a.wav", pause_frames=20)
    write("a.txt", " ".join([*SENTENCES[:5], " ".join(SENTENCES[5].split()[:1]), *SENTENCES[6:]]))
    teacher = Recognizer(Listener(timed=False), TOKENIZER)
    result = label(teacher, "a.wav", "out", max_seconds=5)
    assert [piece["text"] for piece in rows(result.manifest)] == SENTENCES[:5] + SENTENCES[6:]
    assert said_in(result.manifest) == SENTENCES[:5] + SENTENCES[6:]
    record("b.wav", [" ".join(SENTENCES[:4])])
    soundfile.write("c.wav", np.zeros(0), RATE)
    pieces = rows(label(teacher, ["b.wav", "c.wav"], "out", max_seconds=5).manifest)
    assert len(pieces) > 2 and max(piece["duration"] for piece in pieces) <= 5


def test_one_side_of_a_call(teacher):
    sides = [say(sentence.split())[0][: 2 * RATE] for sentence in SENTENCES[:2]]
    soundfile.write("call.wav", np.stack(sides, axis=1), RATE)
    manifest = label(teacher, "call.wav", "out", channel=1).manifest
    assert (
        [piece["text"] for piece in rows(manifest)]
        == said_in(manifest)
        == [teacher.transcribe(sides[1], RATE).text]
    )
    assert [piece["channel"] for piece in rows(label(teacher, "call.wav", "out", channel=0).manifest)] == [
        1,
        0,
    ]


def test_another_recordings_transcript_and_silence_give_no_pieces(run):
    record("in/a.wav", SENTENCES[:3])
    write("in/a.txt", "It was the best of times, it was the worst of times, it was the age of wisdom.")
    soundfile.write("in/b.wav", np.zeros(RATE), RATE)
    write("in/b.txt", "Nothing.")
    soundfile.write("in/c.wav", np.zeros(0), RATE)
    code, _, err = run("label", "model", "in", "--out", "out")
    assert code == 0 and "a.txt: matches nothing" in err and "b.wav: the teacher hears no words" in err
    assert "the manifest is empty" in err


def test_a_bad_file_costs_only_itself_and_a_second_run_does_only_that(run, monkeypatch, teacher):
    record("in/a.wav", SENTENCES[:2])
    write("in/b.wav", "not audio")
    code, out, err = run("label", "model", "in", "--out", "out")
    assert (code, out) == (2, "out/manifest.jsonl\n") and "b.wav: cannot be decoded" in err
    assert [each.text for each in read_corpus(out.strip())] == [" ".join(SENTENCES[:2])]

    record("in/b.wav", SENTENCES[2:3])
    with open("out/.asrkit-journal", "a") as journal:
        journal.write("half a li")
    heard, transcribe = [], teacher.transcribe_files
    monkeypatch.setattr(
        teacher, "transcribe_files", lambda paths, **_: transcribe(heard.extend(paths) or paths)
    )
    assert run("label", "model", "in", "--out", "out")[0] == 0
    assert [path.name for path in heard] == ["b.wav"]
    assert [each.text for each in read_corpus(out.strip())] == [" ".join(SENTENCES[:2]), SENTENCES[2]]


def test_a_second_run_adds_to_the_corpus_and_namesakes_get_their_own_ids(teacher):
    for number, day in enumerate(["mon", "tue", "wed"]):
        record(f"{day}/call.wav", SENTENCES[number : number + 1])
    first = rows(label(teacher, ["mon", "tue"], "out").manifest)
    shutil.rmtree("mon")
    os.symlink("tue", "linked")
    result = label(teacher, ["wed", "linked"], "out")
    pieces = rows(result.manifest)
    assert pieces[:2] == first and [piece["text"] for piece in pieces] == SENTENCES[:3]
    assert [piece["id"] for piece in pieces] == ["call-00000000", "call-2-00000000", "call-3-00000000"]
    assert result.pieces == 3


@pytest.mark.parametrize(("letters", "heard"), [("abcde", 1), ("edcba", 2)])
def test_a_stopped_run_continues_only_with_the_same_weights(teacher, monkeypatch, letters, heard):
    record("in/a.wav", SENTENCES[:1])
    record("in/b.wav", SENTENCES[1:2])
    transcribe = teacher.transcribe_files

    def stopped(paths, **options):
        yield next(transcribe(paths, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr(teacher, "transcribe_files", stopped)
    with pytest.raises(KeyboardInterrupt):
        label(teacher, "in", "out", teacher="one/path")
    later = Recognizer(listener := Listener(letters=letters), TOKENIZER)
    pieces = rows(label(later, "in", "out", teacher="another/path" if heard == 1 else "one/path").manifest)
    assert len(listener.heard) == heard
    assert [piece["text"] for piece in pieces] == [later.transcribe(f"in/{x}.wav").text for x in "ab"]
    assert sorted(os.listdir("out")) == ["label.json", "manifest.jsonl", "skipped.jsonl"]


def test_another_models_words_replace_a_recordings_rows_only_on_request(teacher):
    record("a.wav", SENTENCES[:1])
    record("b.wav", SENTENCES[1:2])
    before = rows(label(teacher, ["a.wav", "b.wav"], "out").manifest)
    other = Recognizer(listener := Listener(letters="edcba"), TOKENIZER)
    with pytest.raises(RunError, match=r"a\.wav that were not made from the same model.*--overwrite"):
        label(other, "a.wav", "out")
    assert not listener.heard
    after = rows(label(other, "a.wav", "out", overwrite=True).manifest)
    assert after == [before[0] | {"text": other.transcribe("a.wav").text}, before[1]] != before


def test_a_corpus_of_format_1_is_added_to_and_never_changed_unasked(teacher, tmp_path):
    record("a.wav", SENTENCES[:1])
    record("b.wav", SENTENCES[1:2])
    before = rows(label(teacher, "a.wav", "out").manifest)
    stored = json.loads((tmp_path / "out/label.json").read_text())
    del stored["recordings"]
    write("out/label.json", json.dumps(stored | {"version": 1}))
    write("out/.asrkit-journal", f"{'0' * 64} []\n")
    with pytest.raises(RunError, match="differ from the new ones"):
        label(Recognizer(Listener(letters="edcba"), TOKENIZER), "a.wav", "out")
    after = rows(label(teacher, ["a.wav", "b.wav"], "out").manifest)
    assert after[:1] == before and len(after) == 2


def test_a_chosen_track_is_what_is_heard_and_what_the_corpus_holds(run, teacher):
    with av.open("film.mkv", "w") as film:
        tracks = [film.add_stream("pcm_s16le", RATE, layout="mono") for _ in range(2)]
        for track, sentence in zip(tracks, SENTENCES, strict=False):
            samples = (say(sentence.split())[0] * 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.rate, frame.pts = RATE, 0
            film.mux([*track.encode(frame), *track.encode()])
    assert run("transcribe", "model", "film.mkv", "--track", "1")[1] == SENTENCES[1] + "\n"
    assert "no audio track 2" in run("label", "model", ".", "--out", "out", "--track", "2")[2]
    for options in ["--track", "1"], ["--track", "1"], []:
        assert run("label", "model", ".", "--out", "out", *options)[0] == 0
    texts = [each.text for each in read_corpus("out/manifest.jsonl")]
    assert texts == said_in("out/manifest.jsonl") == [SENTENCES[1], SENTENCES[0]]


def test_an_edited_manifest_and_other_peoples_files_are_never_replaced(teacher):
    record("a.wav", SENTENCES[:1])
    manifest = label(teacher, "a.wav", "out").manifest
    manifest.write_text(corrected := manifest.read_text().replace(SENTENCES[0], "corrected"))
    with pytest.raises(RunError, match="edited since"):
        label(teacher, "a.wav", "out")
    assert manifest.read_text() == corrected
    record("b.wav", SENTENCES[1:2])
    label(teacher, "b.wav", "out", overwrite=True)
    assert [row["text"] for row in rows(manifest)] == ["corrected", SENTENCES[1]]
    write("label.json", "[]")
    with pytest.raises(RunError, match=r"label\.json that was not written by"):
        label(teacher, "a.wav", ".")
    with pytest.raises(RunError, match="is a file"):
        label(teacher, "a.wav", "a.wav")


def test_sources_that_give_nothing(teacher):
    record("in/a.wav", SENTENCES[:1])
    write("in/a.en.vtt", "WEBVTT")
    write("in/a.de.vtt", "WEBVTT")
    os.mkdir("empty")
    for source, cause in (
        ("typo", "no such file"),
        ("empty", "no recordings"),
        ("in", "several subtitle files"),
    ):
        with pytest.raises(CorpusError, match=cause):
            label(teacher, source, "out")


def test_wrong_transcripts_are_ranked_first(teacher, run):
    texts = [sentence.upper() + "!" for sentence in SENTENCES]
    texts[2], texts[7], texts[9] = texts[7], texts[2], texts[9].replace(" ", " \x1b[2Jx ", 1)
    for number, sentence in enumerate(SENTENCES):
        record(f"in/{number}.wav", [sentence])
        write(f"in/{number}.txt", texts[number])
    ranked = rank_transcripts(teacher, "in")
    assert {each.id for each in ranked[:2]} == {"2", "7"} and ranked[2].id == "9" and ranked[3].agreement == 1
    assert ranked[2].heard == SENTENCES[9]

    code, out, _ = run("inspect", "in", "--model", "model")
    assert (
        code == 0 and "hears 3 differently" in out and f"heard:   {SENTENCES[9]}" in out and "\x1b" not in out
    )
    listed = run("inspect", "in", "--model", "model", "--list")[1]
    report = json.loads(run("inspect", "in", "--model", "model", "--json")[1])
    ids = [each.id for each in ranked]
    assert (
        [line.split("\t")[0] for line in listed.splitlines()]
        == [each["id"] for each in report["suspects"]]
        == ids
    )
