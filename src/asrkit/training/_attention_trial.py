"""Tries cuDNN's fused attention beside the plain form, in a process of its own, which it may crash.

`python -m asrkit.training._attention_trial JOB` prints the fault that it has found, or the speed-up, as JSON.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np

from asrkit._tensorflow import import_quietly

import_quietly()

import tensorflow as tf  # noqa: E402

from asrkit.layers import AttentionKind, attend  # noqa: E402
from asrkit.runtime import claim_device, compiled, fusing_attention, graph_options, is_out_of_memory  # noqa: E402

_RESULTS = "output", "query's gradient", "key's gradient", "value's gradient", "bias's gradient"
_LARGEST_GAP = 0.03  # Of a result's norm. A bfloat16 has eight bits.
_GARBAGE = 20.0
_ROUNDS, _CALLS = 5, 10


@compiled()
def _both_passes(inputs: list[tf.Tensor], mask: tf.Tensor | None, upstream: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        query, key, value, *bias = inputs
        y = attend(query, key, value, mask, *bias)
    return [y, *tape.gradient(y, inputs, upstream)]


class _Case:
    """A batch whose rows fall in length. If there is a mask, the last has nothing to attend to, as filler."""

    def __init__(self, kind: AttentionKind, rows: int, queries: int, keys: int) -> None:
        self._kind, random = kind, np.random.default_rng(0)
        lengths = np.full(rows, keys) if kind.extra == "none" else np.linspace(keys, 0, rows).astype(int)
        self._real_rows, visible = lengths > 0, np.arange(keys) < lengths[:, None]
        self._mask = None if kind.extra == "none" else tf.constant(visible[:, None, None])

        def normal(*shape: int) -> np.ndarray:
            return random.standard_normal([rows, *shape], np.float32)

        query, key, value = (normal(kind.heads, size, kind.dim) for size in (queries, keys, keys))
        bias = [normal(kind.heads, queries, keys)] if kind.extra == "bias" else []
        garbage = _GARBAGE * ~visible[:, None, :, None]
        self._inputs = [_half(x) for x in (query, key, value, *bias)]
        self._spoiled = [_half(x) for x in (query, key + garbage, value + garbage, *bias)]
        self._upstream = _half(normal(queries, kind.heads * kind.dim) * self._real_rows[:, None, None])

    def _run(self, inputs: list[tf.Tensor], *, fused: bool) -> list[tf.Tensor]:
        with graph_options(xla=True, target="gpu"), fusing_attention([self._kind] if fused else []):
            return _both_passes(inputs, self._mask, self._upstream)

    def fault(self) -> str | None:
        plain, fused = (list(map(_array, self._run(self._inputs, fused=each))) for each in (False, True))
        for name, expected, found in zip(_RESULTS, plain, fused, strict=False):
            if not np.isfinite(found).all():
                return f"its {name} is not finite"
            expected, found = expected[self._real_rows], found[self._real_rows]
            if (gap := np.linalg.norm(found - expected) / np.linalg.norm(expected)) > _LARGEST_GAP:
                return f"its {name} is off the plain form's by {gap:.0%}"
        spoiled = _array(self._run(self._spoiled, fused=True)[0])
        if not np.array_equal(spoiled[self._real_rows], fused[0][self._real_rows]):
            return "padding changes its output"
        return None

    def seconds(self, *, fused: bool) -> float:
        return _seconds(lambda: self._run(self._inputs, fused=fused))


def _half(x: np.ndarray) -> tf.Tensor:
    return tf.cast(tf.constant(x, tf.float32), tf.bfloat16)


def _array(x: tf.Tensor) -> np.ndarray:
    return tf.cast(x, tf.float32).numpy()


def _seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(_ROUNDS):
        tf.test.experimental.sync_devices()
        began = time.perf_counter()
        for _ in range(_CALLS):
            run()
        tf.test.experimental.sync_devices()
        times.append(time.perf_counter() - began)
    return median(times)


def try_kind(kind: AttentionKind, shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
    """`shapes` are rows and frames. `lasting` says whether another try would end the same."""
    plain = fused = 0.0
    try:
        for rows, frames in shapes:
            # The second is as a decoder attends to its encoder.
            case, across = _Case(kind, rows, frames, frames), _Case(kind, rows, frames // 3 + 1, frames)
            if fault := case.fault() or across.fault():
                return {"fault": fault, "lasting": True}
            plain, fused = plain + case.seconds(fused=False), fused + case.seconds(fused=True)
    except tf.errors.OpError as error:
        if is_out_of_memory(error):
            return {"fault": "its check ran out of memory", "lasting": False}
        return {"fault": f"it fails: {_gist(error.message)}", "lasting": True}
    return {"speedup": plain / fused, "lasting": True}


def _gist(message: str) -> str:
    """TensorFlow puts the cause after the Python stack of the op, and before the names of nodes."""
    lines = [line for line in message.splitlines() if line.strip() and not line[0].isspace()]
    return lines[-1][:200] if lines else "no reason is given"


def main() -> None:
    job = json.loads(sys.argv[1])
    with tf.device(claim_device(job["device"])[1]):
        print(json.dumps(try_kind(AttentionKind(*job["kind"]), job["shapes"])))


if __name__ == "__main__":
    main()
