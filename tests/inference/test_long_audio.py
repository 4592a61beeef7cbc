import itertools
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from asrkit.errors import AudioError
from asrkit.inference import Recognizer, Word, evaluate
from asrkit.inference._joining import Assembly, Reading, seam
from asrkit.inference._pieces import Piece, Segmenter
from tests.inference.listener import FRAME, RATE, Listener, ToneDetector, random_words, say
from tests.tiny import TOKENIZER


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("pause_every", [3, 25, 1000])
def test_no_word_is_lost_or_doubled_at_the_joins(timed, pause_every):
    words, listener = random_words(200, pause_every), Listener(timed=timed)
    audio, starts = say(words, dict.fromkeys(range(0, 200, pause_every), 12))
    result = Recognizer(listener, TOKENIZER, piece_seconds=9).transcribe(audio, RATE)
    assert result.text == " ".join(words) == " ".join(segment.text for segment in result.segments)
    assert len(listener.heard) > 10
    assert max(listener.heard) <= 9 * RATE
    assert (sum(listener.heard) == len(audio)) == (pause_every == 3)  # Only a cut outside a pause overlaps.
    assert result.seconds == len(audio) / RATE
    assert result.has_word_times == timed
    if timed:
        assert [word.start for word in result.words] == pytest.approx(starts)


def test_times_keep_a_repeated_word_from_being_lost_or_doubled():
    words = random_words(300, 0, vocabulary=1)
    result = Recognizer(Listener(), TOKENIZER, piece_seconds=5).transcribe(say(words)[0], RATE)
    assert result.text == " ".join(words)


def test_pieces_that_agree_on_nothing_still_give_each_word_once():
    left = [Word(text, start, start + 0.3, 1.0) for text, start in [("a", 9.0), ("to", 9.98), ("c", 10.6)]]
    right = [Word(text, start, start + 0.3, 1.0) for text, start in [("x", 9.0), ("two", 10.02), ("z", 10.6)]]
    for ours, theirs in (left, right), (right, left):
        i, j = seam(ours, theirs, 10.0, 1.5)
        assert i == j


def test_pieces_follow_the_training_lengths_and_the_front_ends_limit():
    audio = say(random_words(100, 0))[0]
    trained_short, limited = Listener(), Listener(max_seconds=12)
    trained_short.longest_seconds = 6.0
    for listener, seconds, whole in (trained_short, 6, 9), (limited, 12, 12):
        recognizer = Recognizer(listener, TOKENIZER)
        recognizer.transcribe(audio[: whole * RATE], RATE)
        assert listener.heard.pop() == whole * RATE
        recognizer.transcribe_batch([audio, audio[: whole * RATE + 1]], RATE)
        assert max(listener.heard) <= seconds * RATE


def test_a_model_of_short_utterances_hears_one_at_a_time():
    words, counts = random_words(120, 0), {}
    audio = say(words, dict.fromkeys(range(2, 120, 3), 20))[0]  # Forty utterances of about 2 s.
    for seconds in 8.0, 20.0:
        listener = Listener()
        listener.longest_seconds = seconds
        assert Recognizer(listener, TOKENIZER).transcribe(audio, RATE).text == " ".join(words)
        counts[seconds] = len(listener.heard)
    assert counts[20.0] < 15 < 37 < counts[8.0] <= 40


_AUDIO = say(random_words(60, 1), {7: 30, 40: 400})[0]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, len(_AUDIO))), st.integers(RATE, 10 * RATE), st.booleans(), st.booleans())
def test_pieces_tile_the_recording_however_it_is_read(places, longest, at_breaks, detects):
    segmenter = Segmenter(rate=RATE, whole=longest, longest=longest, grid=FRAME, at_breaks=at_breaks)
    detector = ToneDetector() if detects else None
    pieces, at_once = (list(segmenter.cut(x, detector)) for x in (np.split(_AUDIO, sorted(places)), [_AUDIO]))
    assert [(p.offset, p.end, p.speech) for p in pieces] == [(p.offset, p.end, p.speech) for p in at_once]
    assert [piece.start for piece in pieces] + [len(_AUDIO)] == [0] + [piece.end for piece in pieces]
    for piece in pieces:
        assert len(piece.audio) <= longest
        assert piece.offset <= piece.start < piece.end
        assert len(piece.own_audio) in (0, piece.end - piece.start)
        np.testing.assert_array_equal(piece.audio, _AUDIO[piece.offset :][: len(piece.audio)])


def test_memory_does_not_grow_with_the_recording(tmp_path):
    half_minute, peaks = say(["ab"] * 10, dict.fromkeys(range(10), 66))[0], []
    for copies in 8, 24:
        soundfile.write(path := tmp_path / f"{copies}.wav", np.tile(half_minute, copies), RATE)
        tracemalloc.start()
        assert len(Recognizer(Listener(), TOKENIZER, batch_seconds=10).transcribe(path).words) == 10 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_silence_never_reaches_the_network(tmp_path):
    hiss, listener = np.random.default_rng(0).normal(0, 0.003, 70 * RATE), Listener()
    hum = 0.2 + 0.01 * np.sin(2 * np.pi * 50 * np.arange(RATE) / RATE)
    recognizer = Recognizer(listener, TOKENIZER, vad=ToneDetector())
    results = recognizer.transcribe_batch([[], np.zeros(1), np.zeros(99 * RATE)], RATE)
    results += recognizer.transcribe_batch([hiss, hum], RATE, detect=True)
    soundfile.write(tmp_path / "none.wav", np.zeros(0), RATE)
    (tmp_path / "nothing.wav").touch()
    results += recognizer.transcribe_files([tmp_path / "none.wav", tmp_path / "nothing.wav"])
    assert [(result.text, result.segments) for result in results] == [("", ())] * 7
    assert listener.heard == []


def test_faint_or_brief_speech_is_not_silence():
    speech = say(["ab", "cd"], {0: 10})[0]
    listener, brief = Listener(), np.concatenate([np.zeros(RATE), speech[:400]])
    Recognizer(listener, TOKENIZER).transcribe_batch([speech / 300, speech[:100], brief], RATE)
    assert sorted(listener.heard) == [100, len(brief), len(speech)]


def test_a_file_that_fails_midway_spoils_no_other(tmp_path):
    words = random_words(200, 0)
    audio = say(words)[0]
    soundfile.write(tmp_path / "good.wav", audio, RATE)
    soundfile.write(tmp_path / "bad.wav", np.concatenate([audio, [np.nan]]), RATE, "FLOAT")
    recognizer = Recognizer(Listener(), TOKENIZER, batch_seconds=5)
    first, bad, last = recognizer.transcribe_files(
        tmp_path / f"{name}.wav" for name in ("good", "bad", "good")
    )
    assert first.text == last.text == " ".join(words)
    assert isinstance(bad, AudioError)
    with pytest.raises(AudioError, match=r"bad\.wav.*NaN"):
        recognizer.transcribe(tmp_path / "bad.wav")


def test_evaluation_takes_long_files_and_segments(tmp_path):
    words, listener = random_words(200, 0), Listener(max_seconds=10)
    audio, starts = say(words)
    soundfile.write(tmp_path / "a.wav", audio, RATE)
    (tmp_path / "corpus.jsonl").write_text(
        f'{{"id": "all", "audio_filepath": "a.wav", "text": "{" ".join(words)} extra"}}\n'
        f'{{"id": "end", "audio_filepath": "a.wav", "text": "{" ".join(words[150:])}", '
        f'"offset": {starts[150]}}}\n'
    )
    score = evaluate(Recognizer(listener, TOKENIZER), tmp_path / "corpus.jsonl").score
    assert (score.words, score.deletions, score.insertions, score.substitutions) == (251, 1, 0, 0)


def test_the_n_best_of_several_pieces_are_the_best_combinations():
    choices = [{"a": -1.0, "b": -1.5, "c": -4.0}, {"d": -0.5, "e": -1.2}, {"f": 0.0, "g": -0.1}]
    assembly = Assembly(1, nbest=5)
    for index, options in enumerate(choices):
        readings = [Reading([Word(text, None, None, 1.0)], score) for text, score in options.items()]
        assembly.add(Piece(np.zeros(1), index, index, index + 1, last=index == 2), readings)
    everything = {
        " ".join(texts): sum(options[text] for options, text in zip(choices, texts, strict=True))
        for texts in itertools.product(*choices)
    }
    nbest = assembly.transcript().nbest
    assert [each.text for each in nbest] == sorted(everything, key=everything.get, reverse=True)[:5]
    assert [each.score for each in nbest] == pytest.approx([everything[each.text] for each in nbest])
