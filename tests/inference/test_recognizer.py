import re

import numpy as np
import pytest
import soundfile
import soxr
import tensorflow as tf

import asrkit
from asrkit.errors import AudioError, ConfigError, DataError, DeviceError, ModelError
from asrkit.inference import Recognizer, Search
from asrkit.runtime import graph_options
from asrkit.text import train_ngram_model
from tests import tiny

pytestmark = pytest.mark.grappler

TEXTS = ["ab cde", "d a", "cb ea", "ec"]
HEADS = ["transducer", "attention", "ctc"]


def speech(text):
    return tiny.speech(text, len(text))


def start_of(text, place):
    """When the tone of a character begins."""
    return (500 + 1920 * (len(tiny.TOKENIZER.encode(text[: place + 1])) - 1)) / 16000


@pytest.fixture(scope="module", params=HEADS)
def recognizer(request, trained):
    return Recognizer(trained, tiny.TOKENIZER, head=request.param)


@pytest.mark.parametrize("beam", [1, 4])
def test_every_head_reads_and_times_the_tones_alone_or_in_a_batch(recognizer, beam):
    waveforms = [*map(speech, TEXTS), np.zeros(0)]
    together = recognizer.transcribe_batch(waveforms, 16000, beam=beam)
    assert [result.text for result in together] == [*TEXTS, ""]
    for waveform, result in zip(waveforms, together, strict=True):
        alone = recognizer.transcribe(waveform, 16000, beam=beam)
        assert alone.segments == result.segments
        assert [w.confidence for w in alone.words] == pytest.approx(
            [w.confidence for w in result.words], abs=1e-4
        )
    first, second = together[0].words
    assert first.start < first.end <= second.start < second.end <= together[0].seconds
    assert second.start == pytest.approx(start_of(TEXTS[0], 3) + 0.06, abs=0.12)


def test_the_n_best_are_distinct_and_in_order(recognizer):
    result = recognizer.transcribe(speech("ab cde"), 16000, nbest=3)
    assert len({each.text for each in result.nbest}) == 3
    assert result.nbest[0].text == result.text == "ab cde"
    assert result.nbest[0].score > result.nbest[1].score > result.nbest[2].score


def test_a_hotword_or_a_language_model_recovers_a_word_that_greedy_misses(recognizer, tmp_path):
    blurred = (speech("ab cde") + speech("ab cae")) / 2
    heard = recognizer.transcribe(blurred, 16000).text
    others = [each.text.split() for each in recognizer.transcribe(blurred, 16000, nbest=8).nbest]
    word = next(words[1] for words in others if words[:-1] == ["ab"] and words[1] not in heard)
    assert recognizer.transcribe(blurred, 16000, hotwords=[word], hotword_weight=3).text == f"ab {word}"
    train_ngram_model([f"ab {word}", "d a", "ec"] * 3, tmp_path / "lm.arpa", order=2)
    assert recognizer.transcribe(blurred, 16000, lm=tmp_path / "lm.arpa", lm_weight=2).text == f"ab {word}"
    assert recognizer.transcribe(speech("cb ea"), 16000, hotwords=[word]).text == "cb ea"


def test_alignment_keeps_the_words_as_written(recognizer, caplog):
    result = recognizer.align(speech("ab cde"), "AB,\n42 Cde!", 16000)
    assert result.text == "AB, 42 Cde!"
    first, unspelled, last = result.words
    assert last.start == pytest.approx(start_of("ab cde", 3) + 0.06, abs=0.12)
    assert first.end == unspelled.start < unspelled.end <= last.start
    wrong = recognizer.align(speech("ab cde"), "ab cae", 16000).words[1]
    assert unspelled.confidence == 0 < wrong.confidence < 0.2 < last.confidence


def test_alignment_keeps_time_across_pieces(trained):
    text = " ".join(TEXTS * 4)
    recognizer = Recognizer(trained, tiny.TOKENIZER, head="ctc", piece_seconds=2)
    starts = [word.start for word in recognizer.align(speech(text), text, 16000).words]
    expected = [start_of(text, word.start()) + 0.06 for word in re.finditer(r"\w+", text)]
    assert starts == pytest.approx(expected, abs=0.12)


def test_what_cannot_be_aligned_is_refused(trained):
    recognizer = Recognizer(trained, tiny.TOKENIZER, head="ctc")
    for audio, cause in (speech("ab"), "do not fit"), ([], "no sound"):
        with pytest.raises(DataError, match=cause):
            recognizer.align(audio, "abcde " * 9, 16000)
    with pytest.raises(DataError, match="no word"):
        recognizer.align(speech("ab"), "42", 16000)


def test_a_lone_attention_decoder_times_only_segments():
    recognizer, audio = Recognizer(tiny.model("transformer", "gru_las"), tiny.TOKENIZER), speech("abc")
    result = recognizer.transcribe(audio, 16000)
    assert not recognizer.has_word_times
    assert result.as_dict()["times"] == "segments"
    (segment,) = result.as_dict()["segments"]
    assert (segment["text"], segment["start"], segment["end"]) == (result.text, 0, round(result.seconds, 3))
    with pytest.raises(ModelError, match="CTC or transducer"):
        recognizer.align(audio, "abc", 16000)


def test_a_loaded_model_transcribes_files_and_arrays_at_any_rate(folder, tmp_path):
    recognizer, audio = asrkit.load(folder), soxr.resample(speech("cb ea"), 16000, 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([audio, audio], 1), 44100)
    assert (
        recognizer.transcribe(tmp_path / "a.wav").text == recognizer.transcribe(audio, 44100).text == "cb ea"
    )
    with pytest.raises(AudioError, match="needs its rate"):
        recognizer.transcribe(audio)


@pytest.mark.parametrize(
    ("head", "precision"), [("lstm_transducer", "bfloat16"), ("transformer", "bfloat16"), ("ctc", "float16")]
)
def test_one_trace_reads_current_mirrored_weights_in_any_precision(head, precision):
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = tiny.model("transformer", head, precision=precision)
    traces, encode = [], model.encode
    model.encode = lambda *inputs: traces.append(1) or encode(*inputs)
    recognizer, bias = (
        Recognizer(model, tiny.TOKENIZER),
        next(iter(model.heads.values())).named_weights()["output/bias"],
    )
    for letter, texts in ("a", TEXTS), ("b", TEXTS[1:2]):
        bias.assign(50 * np.eye(bias.shape[0])[tiny.TOKENIZER.encode(letter)[-1]])
        results = recognizer.transcribe_batch(list(map(speech, texts)), 16000)
        assert {character for result in results for character in result.text} == {letter}
    assert len(traces) == 1
    assert set(recognizer.transcribe(speech("a"), 16000, beam=2).text) == {"b"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam is 0"),
        ({"beam": 2.5}, "whole number"),
        ({"beam": 2, "nbest": 3}, "keeps only 2"),
        ({"ctc_weight": 1.0}, "ctc_weight is 1.0"),
    ],
)
def test_bad_search_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Search(**options)


def test_a_missing_head_is_named():
    with pytest.raises(ModelError, match=r"no 'attention' head. Choose from: ctc"):
        Recognizer(tiny.model("lstm", "ctc"), tiny.TOKENIZER, head="attention")


def test_a_gpu_gets_a_few_rounded_shapes_and_the_same_words(trained, monkeypatch):
    recognizer, shapes = Recognizer(trained, tiny.TOKENIZER, head="ctc"), set()
    texts = [" ".join((TEXTS * 3)[:count]) for count in range(1, 13)]
    expected = [recognizer.transcribe(speech(text), 16000).text for text in texts]
    encode = recognizer._backend._encode
    monkeypatch.setattr(recognizer._backend, "_encode", lambda x, n: shapes.add(x.shape) or encode(x, n))
    with graph_options(target="gpu"):  # The graphs were traced above, so they still run on a CPU.
        found = [recognizer.transcribe_batch([speech(text)] * 5, 16000)[4].text for text in texts]
    assert found == expected
    assert len(shapes) <= 7 and {rows for rows, _ in shapes} == {6}


def test_a_model_loads_on_a_device_and_in_a_precision(folder):
    recognizer = asrkit.load(folder, device="cpu", precision="bfloat16", head="ctc")
    assert recognizer.model.encoder.compute_dtype == "bfloat16"
    assert recognizer.transcribe(speech("cb ea"), 16000).text == "cb ea"
    with pytest.raises(DeviceError, match="asks for"):
        asrkit.load(folder, device="gpu:99")
