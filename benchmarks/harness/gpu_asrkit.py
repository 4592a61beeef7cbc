"""asrkit on a job of benchmarks/gpu.py: `python -m harness.gpu_asrkit JOB DEVICE` prints the result."""

import itertools
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from asrkit._tensorflow import import_quietly

import_quietly()

import tensorflow as tf  # noqa: E402
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace  # noqa: E402

import asrkit.pretrained  # noqa: E402, F401  It registers the published families' layers.
from asrkit.adapt import Parameters  # noqa: E402
from asrkit.config import Config  # noqa: E402
from asrkit.data import Batch  # noqa: E402
from asrkit.inference import Recognizer  # noqa: E402
from asrkit.models import build_model  # noqa: E402
from asrkit.optim import make_rule  # noqa: E402
from asrkit.run import Progress  # noqa: E402
from asrkit.runtime import Runtime, start_runtime  # noqa: E402
from asrkit.text import train_tokenizer  # noqa: E402
from asrkit.training import Objective, TrainStep  # noqa: E402
from asrkit.training._attention_choice import choose_attention  # noqa: E402
from harness.gpu_jobs import RATE, Job, Kernel, measure  # noqa: E402


def spec(job: Job) -> dict:
    sizes = {"dim": job.dim, "layers": job.layers, "heads": job.heads}
    if job.family == "conformer":
        transducer = {"type": "transducer", "predictor_dim": job.dim, "joint_dim": job.dim * 5 // 4}
        return {
            "frontend": {"type": "log_mel"},
            "encoder": {"type": "conformer", "kernel_size": 31, **sizes},
            "transducer": transducer | {"vocab_size": job.vocabulary},
            "ctc": {"type": "ctc", "vocab_size": job.vocabulary, "loss_weight": 0.3},
        }
    if job.family == "whisper":
        frames, stack = round(100 * job.seconds), {"type": "whisper", "dropout": 0.0, **sizes}
        return {
            "frontend": {"type": "whisper", "max_frames": frames, "short_context": False},
            "encoder": stack | {"max_positions": frames // 2},
            "attention": stack | {"vocab_size": job.vocabulary, "start": 1, "end": 2},
        }
    return {
        "frontend": {"type": "parakeet"},
        "encoder": {"type": "fastconformer", "kernel_size": 9, "subsampling_channels": job.dim // 4, **sizes},
        "ctc": {"type": "ctc", "vocab_size": job.vocabulary},
    }


def time_update(job: Job, runtime: Runtime) -> dict:
    settings = {"optimizer": {"name": "adamw", "lr": 1e-5}, "train": {"average_steps": 0}}
    config = Config(run_dir=Path(), data={"train": "unused"}, **settings)
    with runtime.strategy.scope():
        model = build_model(spec(job), precision="bfloat16")
        parameters = Parameters(model, Objective(), make_rule(config.optimizer), config.finetune)
    step, audio, numbers = TrainStep(parameters, runtime, config, 10**6), job.audio(), np.arange(job.rows)
    choose_attention(step, runtime, config, [audio.shape], Progress())
    lengths, counts = (np.full(job.rows, size, np.int32) for size in (audio.shape[1], job.labels))
    fields = audio, lengths, job.targets(), counts, np.ones(job.rows, np.float32), numbers, numbers
    with tf.device(runtime.devices[0]):
        micro_batches = [[Batch(*map(tf.identity, fields))]]
    clocks, launched = map(step.clock, itertools.count()), []

    def wait() -> None:
        outcome = step.read(launched[-1])
        launched.clear()
        if not outcome.applied or not math.isfinite(outcome.metrics["loss"]):
            raise SystemExit(f"An update was skipped: {outcome.metrics}")

    result = measure(
        job, lambda: launched.append(step.launch(micro_batches, next(clocks))), wait, profiler(runtime)
    )
    return result | {"note": "fused attention" if step.accumulator.fused_attention else "plain attention"}


def time_transcription(job: Job, runtime: Runtime) -> dict:
    tokenizer = train_tokenizer(
        ["".join(map(chr, range(0x4E00, 0x4E00 + job.vocabulary)))], kind="characters"
    )
    parts = spec(job)
    parts["ctc"]["vocab_size"] = tokenizer.vocab_size
    with tf.device(runtime.devices[0]):
        model = build_model(parts, precision="bfloat16")
    recognizer, audio = Recognizer(model, tokenizer, device=runtime.target), list(job.audio())
    return measure(job, lambda: recognizer.transcribe_batch(audio, RATE), lambda: None, profiler(runtime))


def profiler(runtime: Runtime) -> Callable[..., Iterator[Kernel]]:
    """On a CPU, what its pool of threads runs stands in for kernels."""
    plane_name, line_name = ("/device:GPU", "Stream") if runtime.target == "gpu" else ("/host:CPU", "tf_")

    def profile(run: Callable[[], object]) -> Iterator[Kernel]:
        with tempfile.TemporaryDirectory() as folder:
            with tf.profiler.experimental.Profile(folder):
                run()
            space = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
        for plane in (each for each in space.planes if each.name.startswith(plane_name)):
            for line in (each for each in plane.lines if each.name.startswith(line_name)):
                for event in line.events:
                    start = line.timestamp_ns % 10**15 / 1e9 + event.offset_ps / 1e12
                    yield Kernel(
                        plane.event_metadata[event.metadata_id].name, start, event.duration_ps / 1e12
                    )

    return profile


def run(job: Job, device: str) -> dict:
    with start_runtime("gpu:0" if device == "gpu" else "cpu", None, agreement={}, run_dir=Path()) as runtime:
        result = time_update(job, runtime) if job.labels else time_transcription(job, runtime)
        return result | {"device": runtime.describe(), "version": f"TensorFlow {tf.__version__}"}


if __name__ == "__main__":
    print(json.dumps(run(Job(**json.loads(sys.argv[1])), sys.argv[2])))
