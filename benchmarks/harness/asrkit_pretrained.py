"""asrkit's trainer and recogniser on published models. Every step starts from waveforms."""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

import asrkit
from asrkit._tensorflow import import_quietly
from asrkit.config import Config
from harness.speech import LEARNING_RATE, RATE, WAV2VEC2, WHISPER, read_speech, word_count

_open_runtimes = contextlib.ExitStack()


def _padded(rows: list, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array(list(map(len, rows)), np.int32)
    return np.array([np.pad(row, (0, lengths.max() - len(row))) for row in rows], dtype), lengths


def update(short_context: bool) -> Callable[[], float]:
    """The trainer's own update of every weight, with AdamW and clipping."""
    import_quietly()
    from asrkit.adapt import Parameters
    from asrkit.data import Batch
    from asrkit.data._pipeline import as_tensors
    from asrkit.optim import make_rule
    from asrkit.runtime._devices import start_runtime
    from asrkit.store import load_model
    from asrkit.training import Objective, TrainStep

    settings = {"optimizer": {"lr": LEARNING_RATE, "warmup_steps": 0}, "train": {"average_steps": 0}}
    config = Config(run_dir=Path(), data={"train": "unused"}, **settings)
    runtime = _open_runtimes.enter_context(start_runtime("auto", None, agreement={}, run_dir=Path()))
    with runtime.strategy.scope():
        model, tokenizer = load_model(WHISPER, short_context=short_context, language="en")
        parameters = Parameters(model, Objective(), make_rule(config.optimizer), config.finetune)
    updater = TrainStep(parameters, runtime, config, config.train.max_steps)

    audio, texts = read_speech("train-clean-5")
    padded = *_padded(audio, np.float32), *_padded(tokenizer.encode_batch(texts), np.int32)
    numbers = np.arange(len(texts))
    batch = as_tensors(Batch(*padded, np.ones(len(texts), np.float32), numbers, numbers))
    counter = itertools.count()
    return lambda: updater.update([[batch]], next(counter)).metrics["loss"]


def transcribe(name: str, **options: str) -> Callable[[], float]:
    recognizer, (audio, _) = asrkit.load(name, **options), read_speech("dev-clean")
    return lambda: word_count([result.text for result in recognizer.transcribe_batch(audio, RATE)])


def whisper() -> Callable[[], float]:
    return transcribe(WHISPER, language="en")


def wav2vec2() -> Callable[[], float]:
    return transcribe(WAV2VEC2)
