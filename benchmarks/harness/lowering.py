"""Writes the XLA programs of the trainer's update, as it is built for a GPU, as StableHLO.

python -m harness.lowering FOLDER ROWS SECONDS LABELS CONFIG [key.path=value ...]

Beside them, update.json says where each program's inputs come from. Only lengths, labels and masks are
stored, in inputs.npz, so the folder is small.
"""

import dataclasses
import json
import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from asrkit._tensorflow import import_quietly

import_quietly()

import tensorflow as tf  # noqa: E402

from asrkit.adapt import Parameters  # noqa: E402
from asrkit.config import Config, load_config  # noqa: E402
from asrkit.data import Batch  # noqa: E402
from asrkit.layers import (  # noqa: E402
    Clock,
    SpecAugment,
    uninitialized,
)
from asrkit.models import build_model  # noqa: E402
from asrkit.optim import make_rule  # noqa: E402
from asrkit.runtime import Runtime, is_compiled_call, start_runtime  # noqa: E402
from asrkit.store import read_model  # noqa: E402
from asrkit.training import Objective, TrainStep  # noqa: E402
from asrkit.training._blueprint import make_spec  # noqa: E402
from asrkit.training._copies import device_copies  # noqa: E402
from asrkit.training._gradients import Sizes  # noqa: E402
from asrkit.training._guard import Guard  # noqa: E402
from harness import hlo  # noqa: E402

_CHARACTERS = 32
_LOOPS_AND_BRANCHES = {"While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"}
_NO_KERNEL = {"Const", "Identity", "IdentityN", "StopGradient", "Reshape", "ExpandDims", "Squeeze", "NoOp"}
_NO_KERNEL |= {"Placeholder", "ReadVariableOp", "EnsureShape", "Shape"}
_ASSIGNMENT = "AssignVariableOp"  # It hands a buffer to a variable, and launches nothing either.


def make_step(config: Config, runtime: Runtime) -> TrainStep:
    """The trainer's step with no corpus. The weights' values do not matter, since nothing is run."""
    start = None
    tokenizer = SimpleNamespace(
        vocab_size=config.tokenizer.vocab_size or _CHARACTERS, blank=0, start=0, end=0
    )
    if config.init_from:
        start = read_model(
            config.init_from, **config.finetune.learned_options, **config.finetune.prompt_options
        )
        start, tokenizer = dataclasses.replace(start, weights=dict.fromkeys(start.weights)), start.tokenizer
    with runtime.strategy.scope():
        with uninitialized():
            model = build_model(
                make_spec(config, start, tokenizer), precision="bfloat16", augment=SpecAugment()
            )
        loaded = set(start.weights) if start else ()
        parameters = Parameters(model, Objective(), make_rule(config.optimizer), config.finetune, loaded)
    return TrainStep(parameters, dataclasses.replace(runtime, target="gpu"), config, total_steps=1)


def make_batch(rows: int, samples: int, labels: int) -> Batch:
    """The first row is full, and the last is three quarters as long."""
    shares, numbers = np.linspace(1, 0.75, rows), np.arange(rows)
    return Batch(
        audio=np.zeros((rows, samples), np.float32),
        audio_lengths=np.int32(shares * samples),
        labels=np.random.default_rng(0).integers(1, 8, (rows, labels), np.int32),
        label_lengths=np.int32(shares * labels),
        weights=np.ones(rows, np.float32),
        seeds=numbers,
        indices=numbers,
    )


def trace(step: TrainStep, batch: Batch) -> tuple[tf.Graph, tf.Graph]:
    """The graphs of `accumulate`, for this batch's shapes, and of one device's share of `apply`."""
    graphs, step_copy = [], step._applier._step_copy

    def recorded(*arguments: Any) -> tf.Tensor:
        graphs.append(tf.compat.v1.get_default_graph())
        return step_copy(*arguments)

    # The trainer's graph takes any shape, and XLA learns the shapes as it runs. Here nothing runs.
    accumulate = step.accumulator.trace(True, Sizes.of(batch)).graph.graph
    with mock.patch.object(step._applier, "_step_copy", recorded):
        step.apply_graph(True)
    return accumulate, graphs[0]


def write_programs(step: TrainStep, batch: Batch, folder: Path) -> dict[str, Any]:
    """Write each distinct program once, and describe the update."""
    accumulate, apply = trace(step, batch)
    programs: dict[str, dict] = {}
    names, outside, wanted = {}, Counter[str](), []
    known = _special_inputs(step, accumulate, apply)
    for graph in accumulate, apply:
        library = graph.as_graph_def().library
        for op in graph.get_operations():
            if not is_compiled_call(op):
                outside[op.type] += 1
                continue
            callee = op.get_attr("f").name
            key = callee, *(_spec(x) for x in op.inputs)
            if key not in names:
                name = names[key] = _new_name("optimizer" if graph is apply else callee, programs)
                variables_last = sorted(op.inputs, key=lambda x: x.dtype == tf.resource)
                sources = [_source(x, known) for x in variables_last]
                wanted += [source["stored"] for source in sources if "stored" in source]
                text, loops = _lower(op, library)
                (folder / f"{name}.stablehlo").write_text(text)
                programs[name] = {"calls": 0, "inputs": sources, "unknown_loops_in_tensorflow": loops}
            programs[names[key]]["calls"] += 1
            known |= {x.ref(): {"output": [names[key], index]} for index, x in enumerate(op.outputs)}
    if outside["PartitionedCall"] or outside["StatefulPartitionedCall"]:
        raise ValueError("The update calls a tf.function outside XLA, whose programs would go uncounted.")

    np.savez_compressed(folder / "inputs.npz", **_evaluate(accumulate, batch, sorted(set(wanted))))
    return {
        "programs": programs,
        "outside_xla": {
            "ops": sum(count for kind, count in outside.items() if kind not in {*_NO_KERNEL, _ASSIGNMENT}),
            "assignments": outside[_ASSIGNMENT],
            "cudnn_rnns": sum(count for kind, count in outside.items() if kind.startswith("CudnnRNN")),
            "loops_and_branches": sum(outside[kind] for kind in _LOOPS_AND_BRANCHES),
        },
    }


def _new_name(callee: str, taken: dict) -> str:
    stem = re.sub(r"^__inference_+|_\d+$", "", callee)
    earlier = sum(re.sub(r"_\d+$", "", name) == stem for name in taken)
    return f"{stem}_{earlier + 1}" if earlier else stem


def _spec(x: tf.Tensor) -> tf.TensorSpec:
    """Of a tensor, or of the variable that it is a handle to."""
    if x.dtype == tf.resource:
        with x.graph.as_default():
            x = tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32)
    if not x.shape.is_fully_defined():
        raise ValueError(
            f"The shape of {x.name} is {x.shape}, and a program can be lowered only for a whole one."
        )
    return tf.TensorSpec(x.shape, x.dtype)


def _special_inputs(step: TrainStep, accumulate: Any, apply: Any) -> dict[Any, dict]:
    """The sources of the floats that make no sense as random numbers of either sign."""
    guard = step._applier.guards[0]
    by_handle = {id(guard.handle): {"constant": list(Guard())}}
    for name, weight in step.parameters.not_learnable().items():
        by_handle[id(device_copies({name: weight})[0][name].handle)] = {"positive": name}
    known = {
        inner.ref(): by_handle[id(handle)]
        for graph in (accumulate, apply)
        for handle, inner in graph.captures
        if id(handle) in by_handle
    }
    given = Batch(*accumulate.inputs[: len(Batch._fields)])
    tally = next(op for op in apply.get_operations() if op.type == "SplitV").outputs[-1]
    counted = [1, 0] + [1] * (tally.shape[0] - 2)
    return known | {given.weights.ref(): {"constant": 1}, tally.ref(): {"constant": counted}}


def _source(x: tf.Tensor, known: dict) -> dict[str, Any]:
    """An earlier program's output, an optimizer's slot, stored integers, or random numbers."""
    while x.op.type in ("Identity", "IdentityN", "StopGradient"):
        x = x.op.inputs[x.value_index]
    if found := known.get((x.op.inputs[0] if x.op.type == "ReadVariableOp" else x).ref()):
        return found
    if x.dtype == tf.resource:
        return {"constant": 0}
    if not x.shape.rank and x.dtype in (tf.float32, tf.bool):  # The optimizer's rate and go-ahead.
        return {"constant": 1}
    return {"random": x.name} if x.dtype.is_floating else {"stored": x.name}


def _lower(op: tf.Operation, library: Any) -> tuple[str, int]:
    """The call as StableHLO, and its loops of unknown length when TensorFlow compiles it for this CPU."""
    graph = tf.compat.v1.GraphDef(library=library)
    for index, x in enumerate(op.inputs):
        graph.node.add(name=f"input_{index}", op="Placeholder").attr["dtype"].type = x.dtype.as_datatype_enum
    inputs = [node.name for node in graph.node]
    graph.node.add(name="call", op=op.type, input=inputs, attr=op.node_def.attr)
    variables = {
        name: tf.Variable(tf.zeros(_spec(x).shape))
        for name, x in zip(inputs, op.inputs, strict=True)
        if x.dtype == tf.resource
    }
    specs = {name: _spec(x) for name, x in zip(inputs, op.inputs, strict=True) if name not in variables}

    @tf.function(jit_compile=True, autograph=False)
    def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
        handles = {name: tf.identity(variable.handle) for name, variable in variables.items()}
        given = dict(zip(specs, tensors, strict=True)) | handles
        return tf.import_graph_def(graph, given, [f"call:{index}" for index in range(len(op.outputs))])

    stages = call.experimental_get_compiler_ir(*specs.values())
    # An updated variable is returned through a copy, which XLA drops and StableHLO has no op for.
    text = stages("stablehlo").replace("mhlo.copy", "stablehlo.convert")
    # JAX's XLA finds the length of some loops that TensorFlow's does not.
    return text, hlo.count(stages("optimized_hlo"))["unknown_loops"] if "stablehlo.while" in text else 0


def _evaluate(accumulate: tf.Graph, batch: Batch, names: list[str]) -> dict[str, np.ndarray]:
    """Tensors that follow from the batch's lengths and labels, without running the rest of the graph."""
    seed, rate_and_clock = 0, [1.0, *Clock(0)]
    fed = {x.name: value for x, value in zip(accumulate.inputs, [*batch, seed, rate_and_clock], strict=False)}
    nodes = [name.partition(":")[0] for name in [*names, *fed]]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(
            tf.compat.v1.graph_util.extract_sub_graph(accumulate.as_graph_def(), nodes), name=""
        )
        return session.run({name: name for name in names}, fed)


def main(folder: Path, rows: int, seconds: float, labels: int, config: Config) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with start_runtime("cpu", None, agreement={}, run_dir=folder) as runtime:
        step = make_step(config, runtime)
        batch = make_batch(rows, round(seconds * step.model.sample_rate), labels)
        update = write_programs(step, batch, folder)
    shape = {"rows": rows, "seconds": seconds, "labels": labels}
    (folder / "update.json").write_text(json.dumps(update | {"shape": shape}))


if __name__ == "__main__":
    folder, rows, seconds, labels, config, *settings = sys.argv[1:]
    main(Path(folder), int(rows), float(seconds), int(labels), load_config(config, settings))
