"""A program that tries the devices against NumPy, printing a JSON line before and after each step.

`asrkit doctor` runs it with a time limit, because a broken driver hangs the process that calls it.
"""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from asrkit._tensorflow import import_quietly
from asrkit.errors import AsrkitError

_TOLERANCE = 2e-2  # Recent GPUs round float32 products to ten bits.


def _random(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]


def _matrix_product(on_gpu: bool) -> tuple[Any, np.ndarray]:
    import tensorflow as tf

    a, b = _random((64, 32), (32, 16))
    return tf.matmul(a, b), a @ b


def _convolution(on_gpu: bool) -> tuple[Any, np.ndarray]:
    import tensorflow as tf

    x, kernel = _random((2, 9, 9, 4), (3, 3, 4, 8))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(1, 2))
    return tf.nn.conv2d(x, kernel, 1, "VALID"), np.einsum("bhwcij,ijco->bhwo", windows, kernel)


def _lstm(on_gpu: bool) -> tuple[Any, np.ndarray]:
    """asrkit's own layer, which calls cuDNN on a GPU: a full batch, then a ragged one of the same shape."""
    import tensorflow as tf

    from asrkit.layers import RNN
    from asrkit.runtime import graph_options

    x, kernel, recurrent, bias = _random((2, 5, 8), (8, 32), (8, 32), (32,))
    layer = RNN(cell="lstm", units=8)
    layer.build(x.shape)
    for name, value in {"input/kernel": kernel, "recurrent/kernel": recurrent, "input/bias": bias}.items():
        layer.named_weights()[f"forward/{name}"].assign(value)
    with graph_options(target="gpu" if on_gpu else "cpu", xla=False):
        results = [layer(tf.constant(x), tf.constant(lengths))[0] for lengths in ([5, 5], [5, 2])]

    output = memory = np.zeros((2, 8))
    full = np.zeros_like(x)
    for time in range(5):
        gates = x[:, time] @ kernel + output @ recurrent + bias
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, -1)
        memory = expit(forget_gate) * memory + expit(input_gate) * np.tanh(candidate)
        output = full[:, time] = expit(output_gate) * np.tanh(memory)
    ragged = full.copy()
    ragged[1, 2:] = 0
    return results, np.stack([full, ragged])


def _xla(on_gpu: bool) -> tuple[Any, np.ndarray]:
    import tensorflow as tf

    (x,) = _random((64,))
    return tf.function(lambda x: tf.exp(x) * x, jit_compile=True, autograph=False)(x), np.exp(x) * x


def _all_reduce(devices: Sequence[str]) -> tuple[Any, np.ndarray]:
    import tensorflow as tf

    def step() -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        return context.all_reduce(
            "sum", tf.fill([1024], tf.cast(context.replica_id_in_sync_group + 1, "float32"))
        )

    strategy = tf.distribute.MirroredStrategy(devices)
    sums = strategy.experimental_local_results(tf.function(lambda: strategy.run(step), autograph=False)())
    return sums, np.full((len(devices), 1024), sum(range(len(devices) + 1)))


def _say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _attempt(name: str, compute: Callable[[Any], tuple[Any, np.ndarray]], argument: Any) -> None:
    _say(trying=name)
    try:
        result, expected = compute(argument)
        error = np.abs(np.asarray(result) - expected).max()
        fault = None if error <= _TOLERANCE else f"the result differs from NumPy's by {error:.3g}"
    except Exception as failure:  # noqa: BLE001  Whatever it is, it is this program's result.
        fault = f"{type(failure).__name__}: {failure}"
    _say(tried=name, fault=fault)


def main(devices: str) -> None:
    _say(trying="starting TensorFlow")
    import_quietly(verbose=True)
    import tensorflow as tf

    from asrkit.runtime import claim_devices, compute_capability

    try:
        target, names = claim_devices(devices)
    except AsrkitError as error:
        _say(refused=str(error))
        return
    _say(devices=names, gpus=len(tf.config.list_physical_devices("GPU")))
    if target == "gpu":
        _say(capabilities=[compute_capability(gpu) for gpu in tf.config.get_visible_devices("GPU")])
    steps = {"matrix product": _matrix_product, "convolution": _convolution, "LSTM": _lstm, "XLA": _xla}
    for device in names if target == "gpu" else names[:1]:
        with tf.device(device):
            for step, compute in steps.items():
                _attempt(f"{step} on {device[1:].lower()}", compute, target == "gpu")
    count = f"{len(names)} devices" if len(names) > 1 else "1 device"
    _attempt(f"all-reduce over {count}", _all_reduce, names)


if __name__ == "__main__":
    main(sys.argv[1])
