"""Only speech gets words, and all speech does. Tones stand for speech, and stand-ins for both networks."""

import dataclasses
import itertools
import threading

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings, strategies as st

from asrkit.decoding import Decoded
from asrkit.errors import ConfigError, DataError
from asrkit.inference import Heard, Recognizer, Word, evaluate, hearing_ahead
from asrkit.inference._missed import is_written
from asrkit.inference._speech import Speech
from asrkit.inference._times import in_speech
from tests.inference.listener import FRAME, RATE, SPACE, Listener, ToneDetector, random_words, say
from tests.tiny import TOKENIZER

A, B, C = (random_words(6, seed) for seed in range(3))


def noise(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def pause(seconds):
    return noise(seconds, 1e-5)


def speech(words, speaker=0):
    return say(words, speaker=speaker)[0]


def detecting(backend=None, **options):
    return Recognizer(backend or Listener(), TOKENIZER, vad=ToneDetector(), **options)


def heard_in(*parts, backend=None, **search):
    return detecting(backend).transcribe(np.concatenate(parts), RATE, **search)


def test_noise_gets_no_words_and_the_speech_keeps_its_times():
    assert Recognizer(Listener(), TOKENIZER).transcribe(noise(9), RATE).text
    assert heard_in(noise(9)).text == ""
    quiet, listener = pause(0.6), Listener()
    result = heard_in(noise(41.4), quiet, speech(A), quiet, noise(4), quiet, speech(B), backend=listener)
    assert (result.text, result.warnings) == (" ".join(A + B), ())
    assert [word.start - 42 for word in result.words[:6]] == pytest.approx(say(A)[1], abs=0.021)
    assert sum(listener.heard) < len(speech(A + B)) + 2 * RATE


@pytest.mark.parametrize(("level", "kept"), [(1e-5, 1.0), (0.1, 0.3)])
def test_a_piece_keeps_less_of_a_loud_sound_beside_its_speech_than_of_a_pause(level, kept):
    listener = Listener()
    heard_in(noise(3, level), speech(A), noise(3, level), backend=listener)
    assert (sum(listener.heard) - len(speech(A))) / RATE == pytest.approx(kept, abs=0.1)


def test_utterances_are_scored_by_the_model_alone_and_long_recordings_are_not(tmp_path):
    recognizer, scores = detecting(), []
    assert recognizer.transcribe_batch([noise(2)], RATE)[0].text
    for seconds in 2, 50:
        soundfile.write(tmp_path / "a.wav", np.concatenate([speech(A), pause(1), noise(seconds)]), RATE)
        (tmp_path / "a.jsonl").write_text(f'{{"audio_filepath": "a.wav", "text": "{" ".join(A)}"}}')
        assert not recognizer.detector.windows
        scores.append(evaluate(recognizer, tmp_path / "a.jsonl").score.wer)
    assert scores[0] > scores[1] == 0


@pytest.mark.parametrize("gain", [0.02, 0.001])  # The second is lost on the detector too, at first.
def test_a_quiet_speaker_between_loud_ones_is_heard(gain):
    class Dazzled(Listener):
        def _hear(self, audio):
            frames = audio[: len(audio) // FRAME * FRAME].reshape(-1, FRAME)
            return super()._hear(
                (frames * (frames.std(1, keepdims=True) > 0.1 * frames.std(1).max())).ravel()
            )

    parts = speech(A), pause(0.6), gain * speech(B), pause(0.6), speech(C)
    assert Recognizer(Dazzled(), TOKENIZER).transcribe(np.concatenate(parts), RATE).text == " ".join(A + C)
    listener = Dazzled()
    assert heard_in(*parts, backend=listener).text == " ".join(A + B + C)
    assert len(listener.heard) == 3


class Skipper(Listener):
    """Writes nothing from 4 to 8 s of what it is given. Alone, it writes that `again`, or something else."""

    def __init__(self, again=None):
        super().__init__()
        self._again = again

    def _hear(self, audio):
        if len(audio) < 8 * RATE:
            return super()._hear(audio if self._again is None else self._again)
        return super()._hear(np.concatenate([audio[: 4 * RATE], pause(4), audio[8 * RATE :]]))


def spaced(*sentences):
    return [np.concatenate([speech(words), pause(4)])[: 4 * RATE] for words in sentences]


@pytest.mark.parametrize("timestamps", ["word", "none"])
def test_speech_that_is_passed_over_is_heard_again_alone(timestamps):
    result = heard_in(*spaced(A, B, C), backend=Skipper(), timestamps=timestamps)
    assert (result.text, result.warnings) == (" ".join(A + B + C), ())
    assert " ".join(segment.text for segment in result.segments) == result.text


def test_speech_that_stays_empty_is_warned_of_and_no_words_are_doubled():
    result = heard_in(*spaced(A, B, C), backend=Skipper(again=pause(1)))
    assert result.text == " ".join(A + C)
    (warning,) = result.warnings
    assert warning.startswith(
        f"From 4.0 to {4 + len(speech(B)) / RATE:.1f} s, the voice detector hears speech"
    )
    repeater = Skipper(again=speech(C))
    assert heard_in(*spaced(A, B, C), backend=repeater).text == " ".join(A + C + C)
    repeater.times_by_attention = True  # Its words may be there after all, at wrong times.
    assert heard_in(*spaced(A, B, C), backend=repeater).text == " ".join(A + C)


def test_words_that_only_resemble_those_beside_them_are_not_taken_for_them():
    def words(text):
        return [Word(word, 0, 1, 1) for word in text.split()]

    written = words("I think the meeting is on Monday, is it not?")
    assert is_written(words("The meeting is on monday."), written)
    assert not is_written(words("The meeting is on Friday."), written)


def test_a_short_quiet_reply_and_a_turn_that_opens_with_one_word_get_pieces_of_their_own():
    word = ["abcde"]
    for reply in [0.03 * speech(word)], [speech(word, 1), pause(0.6), speech(B, 1)]:
        listener = Listener()
        heard_in(speech(A), pause(0.7), *reply, backend=listener)
        assert len(listener.heard) == 2


def test_a_word_for_many_seconds_of_no_voice_is_left_out():
    class Thankful(Listener):
        def _hear(self, audio):
            return Decoded(tuple(TOKENIZER.encode("a")), (-0.1, -0.1), (0, 1))

    result = heard_in(speech(A + B + C), backend=Thankful())  # Tones have no voice's pitch.
    assert result.text == "" and "no voice is made out" in result.warnings[0]
    notes = [part for _ in range(4) for part in (speech(["abcde", "abcd"]), pause(0.3))]
    assert heard_in(*notes, backend=Thankful()).text == ""  # Nor does it come back note by note.


class Polyglot(Listener):
    """Takes a piece's language from its first letter, and is unsure of it with "c"."""

    language, languages = "auto", ("auto", "en", "de", "nl")
    ODDS = (("a", [0.98, 0.01, 0.01]), ("b", [0.01, 0.98, 0.01]), ("c", [0.35, 0.25, 0.4]))

    def read(self, requests, search, scorer):
        found = []
        for request in requests:
            labels = self._hear(request.audio)
            odds = dict(
                zip(self.languages[1:], dict(self.ODDS)[TOKENIZER.decode(labels.ids)[0]], strict=True)
            )
            is_told = request.language != "auto"
            language = request.language if is_told else max(odds, key=odds.get)
            found.append(Heard([labels], language, languages=None if is_told else odds))
        return found


@pytest.mark.parametrize(
    ("openings", "languages", "main"),
    [("abbcb", "en de de de de", "de"), ("cbb", "de de de", "de"), ("aacab", "en en en en de", "en")],
)
def test_a_piece_has_the_recordings_language_unless_it_clearly_has_another(openings, languages, main):
    parts = [part for letter in openings for part in (speech([letter + "d", "de", "ed"]), pause(2.5))]
    result = heard_in(*parts, backend=Polyglot())
    assert ([segment.language for segment in result.segments], result.language) == (languages.split(), main)
    assert {x.language for x in heard_in(*parts, backend=Polyglot(), language="nl").segments} == {"nl"}


def test_a_language_that_the_model_lacks_is_not_taken_as_another():
    recognizer, audio = detecting(Polyglot()), [speech(["ad", "de"])]
    with pytest.raises(ConfigError, match=r"'gsw', which the model lacks\. Give --language"):
        recognizer.transcribe_batch(audio, RATE, languages=["gsw"])
    assert recognizer.transcribe_batch(audio, RATE, languages=["gsw"], language="de")[0].language == "de"


@pytest.mark.parametrize("gap", [0, 0.4, 12])
def test_a_segment_ends_where_the_speaker_changes(gap):
    turns = [(A[:3], 0), (B[:3], 1), (C[:3], 0)] * 2
    parts = [part for words, speaker in turns for part in (speech(words, speaker), pause(gap))]
    result = heard_in(*parts)
    cuts = [0, *(n for n, each in enumerate(result.segments) if each.starts_turn), None]
    said = [" ".join(x.text for x in result.segments[a:b]) for a, b in itertools.pairwise(cuts)]
    assert said == [" ".join(words) for words in (A[:3], B[:3], C[:3] + A[:3], B[:3], C[:3])]


def test_a_segment_has_its_tokens_and_probabilities():
    (segment,) = heard_in(speech(A[:3])).segments
    assert TOKENIZER.decode(segment.tokens) == segment.text and segment.tokens.count(SPACE) == 2
    assert (segment.avg_logprob, segment.no_speech_prob, segment.temperature) == (-0.1, 0.1, 0)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 0.5, 1, 1.01, 2, 5, 6.5, 8]), min_size=2, max_size=30))
def test_every_word_has_a_length_and_none_starts_before_the_speech(times):
    words = [Word("a", start, end, 1.0) for start, end in itertools.pairwise(sorted(times))]
    fitted = in_speech(words, [Speech(1, 2), Speech(5, 7)], 0, 8)
    assert len(fitted) == len(words) and fitted[0].start >= 1 and fitted[-1].end <= 8
    assert all(word.start < word.end for word in fitted)
    assert all(one.end <= other.start for one, other in itertools.pairwise(fitted))


def test_a_word_gives_up_the_pause_that_it_reaches_into():
    words = [Word("a", 0, 1.5, 1.0), Word("b", 1.5, 5.1, 1.0), Word("c", 5.1, 8, 1.0)]
    fitted = in_speech(words, [Speech(1, 2), Speech(5, 7)], 0, 8)
    assert [(word.start, word.end) for word in fitted] == [(1, 1.5), (1.5, 2), (5.1, 7)]


def test_aligning_passes_over_what_is_no_speech():
    class Aligner(Listener):
        def align(self, pieces, ids):
            audio = np.concatenate(
                [x[kept.start * FRAME : kept.stop and kept.stop * FRAME] for x, kept in pieces]
            )
            found = self._hear(audio)
            frames = iter(
                frame for label, frame in zip(found.ids, found.frames, strict=True) if label != SPACE
            )
            last = list(
                itertools.accumulate(ids, lambda at, x: at if x == SPACE else next(frames), initial=0)
            )
            return dataclasses.replace(
                found, ids=tuple(ids), log_probs=(0.0,) * len(ids), frames=tuple(last[1:])
            )

    audio = np.concatenate([noise(9), pause(1), *spaced(A), pause(1), noise(4), pause(1), speech(B, 1)])
    result = detecting(Aligner()).align(audio, " ".join(A + B), RATE)
    starts = [offset + start for offset, words in [(10, A), (20, B)] for start in say(words)[1]]
    assert [word.start for word in result.words] == pytest.approx(starts, abs=0.021)
    assert [word.starts_turn for word in result.words] == [n == 6 for n in range(12)]
    with pytest.raises(DataError, match=r"hears no speech.*--vad off"):
        detecting(Aligner()).align(noise(3), "ab", RATE)


def test_a_long_recording_is_transcribed_only_as_far_as_is_asked():
    audio, listener = np.tile(np.concatenate([speech(A), pause(2.5)]), 20), Listener()
    recognizer = detecting(listener, batch_seconds=5, piece_seconds=6)
    transcription = recognizer.transcription(audio, RATE)
    segments = iter(transcription)
    first = next(segments)
    assert sum(listener.heard) < 15 * RATE and sum(recognizer.detector.windows) < 40 * 16000
    assert transcription.transcript is None
    assert recognizer.transcribe(speech(B), RATE).text == " ".join(B)
    assert (first, *segments) == transcription.transcript.segments
    assert transcription.transcript.text == " ".join(A * 20)


def test_what_was_heard_while_the_model_loaded_is_not_heard_again(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.wav", "bad.wav", "last.wav")]
    soundfile.write(paths[0], speech(A + B + C + A), RATE)
    soundfile.write(paths[2], speech(A), RATE)
    (tmp_path / "bad.wav").write_text("not audio")
    listener, done = Listener(), threading.Event()
    listener.sample_rate = 16000  # At any other rate the windows would differ.
    recognizer = detecting(listener)

    def announced():
        yield from paths
        done.set()

    with hearing_ahead(recognizer.detector, announced()):
        assert done.wait(60)
    windows = list(recognizer.detector.windows)
    assert len(windows) == 3 and recognizer.transcribe(paths[0]) == detecting(listener).transcribe(paths[0])
    assert recognizer.detector.windows == windows
