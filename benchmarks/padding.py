"""The share of the front end's and the encoder's arithmetic that goes to padding, as a CPU trains.

    python benchmarks/padding.py quickstart an4/conformer_ctc

It counts the operations of a forward pass's products, convolutions and FFTs, over the first updates. What
is needed is what the same utterances take with no padding.
"""

import argparse
import contextlib
import functools
import itertools
import math
import tempfile
from collections.abc import Callable
from unittest import mock

from asrkit._tensorflow import import_quietly
from asrkit.config import load_config

# By the function's name, its operations for each entry of the result.
OPERATIONS = {
    "matmul": lambda a, b, transpose_a=False, **_: 2 * a.shape[-2 if transpose_a else -1],
    "nn.conv1d": lambda x, kernel, *_: 2 * math.prod(kernel.shape[:-1]),
    "nn.conv2d": lambda x, kernel, *_: 2 * math.prod(kernel.shape[:-1]),
    "nn.depthwise_conv2d": lambda x, kernel, *_: 2 * math.prod(kernel.shape[:2]),
    "signal.rfft": lambda x, size: 5 * math.log2(size[0]),
    "signal.stft": lambda x, window, hop, size, *_: 5 * math.log2(size),
    "tensordot": lambda a, b, axes: 2 * a.shape[-1],
}


def count(compute: Callable[[], object]) -> float:
    import tensorflow as tf

    counts = []

    def counted(name: str, function: Callable) -> Callable:
        def call(*arguments, **keywords):
            result = function(*arguments, **keywords)
            counts.append(math.prod(result.shape) * OPERATIONS[name](*arguments, **keywords))
            return result

        return call

    with contextlib.ExitStack() as stack:
        for name in OPERATIONS:
            *modules, attribute = name.split(".")
            module = functools.reduce(getattr, modules, tf)
            stack.enter_context(
                mock.patch.object(module, attribute, counted(name, getattr(module, attribute)))
            )
        compute()
    return sum(counts)


def measure(recipe: str, overrides: list[str], updates: int) -> str:
    import tensorflow as tf

    from asrkit.layers import Room, learning
    from asrkit.runtime import graph_options, start_runtime
    from asrkit.training import Task

    with tempfile.TemporaryDirectory() as folder:
        config = load_config(recipe, [*overrides, f"run_dir={folder}", "data.dev=[]"])
        with start_runtime("cpu", None, agreement={}, run_dir=config.run_dir) as runtime:
            task = Task(config, runtime)
    model, budget = task.model, task.frame_budget
    grain = model.frontend.hop * model.encoder.stride

    def encode(samples: int, lengths, room: Room | None = None) -> tuple[float, bool]:
        with graph_options(xla=False, target="cpu"), learning({}, [], room=room) as update:
            operations = count(lambda: model.encode(tf.zeros([len(lengths), samples]), lengths))
        return operations, bool(update.packings)

    @functools.cache
    def unpadded(frames: int, rows: int) -> float:
        return encode(frames * grain, [frames * grain] * rows)[0]

    def least(lengths: list[int]) -> float:
        """The longest utterance, and what each other one adds to a batch of its own length."""
        *others, longest = sorted(math.ceil(length / grain) for length in lengths if length)
        return unpadded(longest, 1) + sum(unpadded(frames, 2) - unpadded(frames, 1) for frames in others)

    done = needed = 0.0
    with contextlib.closing(task.data.updates()) as stream:
        for update in itertools.islice(stream, updates):
            batch = update.micro_batches[0][0]
            rows, samples = batch.audio.shape
            room = Room(budget.size(batch), rows) if budget else None
            whole, packs = encode(samples, batch.audio_lengths, room)
            parts = budget.parts(batch) if packs else [batch]
            done += (
                whole if len(parts) == 1 else sum(encode(samples, p.audio_lengths, room)[0] for p in parts)
            )
            needed += least(batch.audio_lengths.numpy().tolist())
    return f"{task.data.padding_share():.1%} of the samples, {1 - needed / done:.1%} of the arithmetic"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every recipe")
    parser.add_argument("--updates", type=int, default=150)
    options = parser.parse_args()
    import_quietly()
    for recipe in options.recipes:
        print(f"{recipe:32}{measure(recipe, options.set, options.updates)}", flush=True)


if __name__ == "__main__":
    main()
