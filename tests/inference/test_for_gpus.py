"""How a recogniser feeds a GPU. A CPU stands in for one."""

import threading

import pytest
import soundfile
import tensorflow as tf

from asrkit.errors import AudioError, DeviceError
from asrkit.inference import Recognizer, _model_backend
from asrkit.inference._threads import Ahead
from asrkit.runtime import _nvidia, free_gpu_bytes, graph_options
from tests import tiny
from tests.runs import logged

TEXTS = ["ab cde", "d a", "cb ea", "ec"] * 10


def on_a_gpu(trained, monkeypatch, gigabytes, most_rows=99):
    """A recogniser, and a list that fills with the rows of each batch that it has encoded."""
    monkeypatch.setattr(_model_backend, "free_gpu_bytes", lambda: gigabytes and gigabytes * 2**30)
    with graph_options(target="gpu"):
        recognizer, rows = Recognizer(trained, tiny.TOKENIZER, head="ctc"), []
    encode = recognizer._backend._encode

    def limited(audio, lengths):
        if len(audio) > most_rows:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        rows.append(len(audio))
        return encode(audio, lengths)

    monkeypatch.setattr(recognizer._backend, "_encode", limited)
    return recognizer, rows


def test_batches_grow_with_free_memory_within_limits(trained, monkeypatch):
    sizes = [on_a_gpu(trained, monkeypatch, free)[0]._batch_size.seconds for free in (None, 1, 8, 16, 800)]
    assert sizes[:2] == [60, 60] and sizes[3] == pytest.approx(2 * sizes[2]) and sizes[4] == 2400


def test_free_memory_is_the_least_of_the_visible_gpus(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\n[ "$3" = --id=1 ] || echo 300\necho 700\necho "[N/A]"\n')
    program.chmod(0o755)
    monkeypatch.setattr(_nvidia.shutil, "which", lambda _: str(program))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert free_gpu_bytes() == 300 * 2**20
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert free_gpu_bytes() == 700 * 2**20


def test_a_batch_that_does_not_fit_is_halved_and_the_words_are_the_same(trained, monkeypatch):
    waveforms = [tiny.speech(text, len(text)) for text in TEXTS]
    recognizer, rows = on_a_gpu(trained, monkeypatch, 80, most_rows=25)
    with logged() as messages:
        assert [each.text for each in recognizer.transcribe_batch(waveforms, 16000)] == TEXTS
    assert rows == [20, 20] and messages == [
        "Out of memory with 40 pieces in a batch, so batches are halved."
    ]
    with pytest.raises(DeviceError, match="out of memory"):
        on_a_gpu(trained, monkeypatch, 80, most_rows=0)[0].transcribe(waveforms[0], 16000)


def test_files_are_read_on_other_threads_and_come_in_order_with_their_errors(trained, tmp_path, monkeypatch):
    files = [tmp_path / f"{number}.wav" for number in range(12)]
    for file, text in zip(files, TEXTS, strict=False):
        soundfile.write(file, tiny.speech(text, len(text)), 16000)
    files[5].write_text("no audio")
    (recognizer, _), readers = on_a_gpu(trained, monkeypatch, 80), set()
    cut = recognizer._cut
    monkeypatch.setattr(recognizer, "_cut", lambda each: readers.add(threading.current_thread()) or cut(each))
    found = list(recognizer.transcribe_files(files))
    assert isinstance(found.pop(5), AudioError) and [each.text for each in found] == TEXTS[:5] + TEXTS[6:12]
    assert len(readers) == 12 and threading.main_thread() not in readers


def test_a_thread_that_is_ahead_passes_an_error_on_and_ends_when_it_is_closed():
    ahead = Ahead(1 // x for x in (1, 0))
    assert next(ahead) == 1
    with pytest.raises(ZeroDivisionError):
        next(ahead)

    before = set(threading.enumerate())
    endless = Ahead(iter(int, 1))
    (thread,) = set(threading.enumerate()) - before
    assert next(endless) == 0
    endless.close()
    thread.join(30)
    assert not thread.is_alive()
