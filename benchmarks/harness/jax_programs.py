"""Compiles or runs, through JAX, the programs that `harness.lowering` wrote. It needs no TensorFlow.

python -m harness.jax_programs FOLDER count|gpu|cpu
"""

import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from harness import hlo

_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
runtime_version { major: 12 minor: 8 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}"""
_DTYPES = {
    "f64": "float64",
    "f32": "float32",
    "bf16": "bfloat16",
    "i64": "int64",
    "i32": "int32",
    "ui32": "uint32",
    "i1": "bool",
}
_TIMED_RUNS = 10


def load(file: Path) -> tuple[Callable, list[jax.core.ShapedArray]]:
    """A StableHLO module as a function that JAX can compile, and the types of its arguments."""
    text = file.read_text()
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        signature = ir.SymbolTable(module.operation)["main"].type
        arguments, results = (
            [jax.core.ShapedArray(tuple(x.shape), jnp.dtype(_DTYPES[str(x.element_type)])) for x in types]
            for types in (signature.inputs, signature.results)
        )

    def splice(context: mlir.LoweringRuleContext, *values: ir.Value) -> list[ir.Value]:
        outer, inner = context.module_context, ir.Module.parse(text)
        types = ir.SymbolTable(inner.operation)["main"].type.results
        name = mlir.merge_mlir_modules(outer.module, file.stem, inner, dst_symtab=outer.symbol_table)
        return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(values)).results

    program = Primitive(file.stem)
    program.multiple_results = True
    program.def_abstract_eval(lambda *_: results)
    mlir.register_lowering(program, splice)
    return jax.jit(program.bind), arguments


def count(folder: Path, programs: dict) -> dict:
    jax.devices()  # This loads the CUDA plug-in.
    h100 = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1").devices
    place = jax.sharding.NamedSharding(jax.sharding.Mesh(h100, ("gpu",)), jax.sharding.PartitionSpec())
    counts = {}
    for name in programs:
        function, types = load(folder / f"{name}.stablehlo")
        compiled = function.lower(
            *(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place) for x in types)
        ).compile()
        text = compiled.as_text()
        (folder / f"{name}.hlo").write_text(text)  # For reading which kernels there are.
        counts[name] = hlo.count(text) | {"scratch": compiled.memory_analysis().temp_size_in_bytes}
    return counts


def run(folder: Path, programs: dict, platform: str) -> dict:
    """Both devices get the same inputs. What one program hands to another is taken from the CPU's run."""
    stored, outputs, runs = np.load(folder / "inputs.npz"), {}, {}

    def argument(source: dict, kind: jax.core.ShapedArray) -> np.ndarray:
        match source:
            case {"output": [program, index]}:
                value = outputs[program][index]
            case {"stored": name}:
                value = stored[name]
            case {"constant": number}:
                value = np.full(kind.shape, number, kind.dtype)
            case {"random": name}:
                value = _random(name, kind)
            case {"positive": name}:
                value = np.abs(_random(name, kind))
        if (value.shape, value.dtype) != (kind.shape, kind.dtype):
            raise ValueError(
                f"{source} gives {value.dtype}{list(value.shape)}, but the program takes {kind}."
            )
        return value

    for name, program in programs.items():
        function, types = load(folder / f"{name}.stablehlo")
        arguments = [argument(*pair) for pair in zip(program["inputs"], types, strict=True)]
        outputs[name] = jax.device_get(function(*jax.device_put(arguments, jax.devices("cpu")[0])))
        arguments = jax.device_put(arguments, jax.devices(platform)[0])
        found, times = jax.device_get(function(*arguments)), []
        for _ in range(_TIMED_RUNS):
            started = time.perf_counter()
            jax.block_until_ready(function(*arguments))
            times.append(time.perf_counter() - started)
        differences = [difference(*pair) for pair in zip(found, outputs[name], strict=True)]
        runs[name] = {"seconds": median(times), "difference": float(np.max(differences))}
    return runs


def _random(name: str, kind: jax.core.ShapedArray) -> np.ndarray:
    """The same for every program that reads this tensor. A matrix is scaled as a new kernel is."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(kind.shape, np.float32)
    return (values / np.sqrt(kind.shape[0]) if kind.ndim == 2 else values).astype(kind.dtype)


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    """As a share of the expected norm or, for integers, of the entries. NaN if either is not finite."""
    if not jnp.issubdtype(expected.dtype, jnp.floating):
        return np.count_nonzero(found != expected) / max(expected.size, 1)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


def main(folder: Path, task: str) -> None:
    jax.config.update("jax_enable_x64", True)
    programs = json.loads((folder / "update.json").read_text())["programs"]
    if task == "count":  # With no GPU, nothing can be autotuned, and so products go to cuBLAS.
        os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
        (folder / "counts.json").write_text(json.dumps(count(folder, programs)))
    else:
        (folder / "runs.json").write_text(json.dumps(run(folder, programs, task)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
