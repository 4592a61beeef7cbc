"""From the `devices` and `cluster` settings to a distribution strategy."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from asrkit import __version__
from asrkit._console import log
from asrkit.cluster import Channel, Cluster, find_cluster
from asrkit.config import ClusterSettings, parse_devices
from asrkit.errors import ClusterError, ConfigError, DeviceError
from asrkit.runtime import _nvidia
from asrkit.runtime._heartbeat import outlast_pauses

Target = Literal["cpu", "gpu"]

_AMPERE = (8, 0)
_FRESH_PROCESS = (
    "Start a new process (in a notebook, restart the kernel) and do this before any other TensorFlow op."
)
# A cuDNN RNN whose reserve space or workspace is refused says only that its call failed.
_FAILED_ALLOCATION = re.compile(
    r"out of memory|OOM when|ALLOC(ATION)?_FAILED|(fail\w*|unable) to allocate"
    r"|Failed to call \w*Rnn(For|Back)ward",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Runtime:
    """The devices of this worker, and its way to the others."""

    strategy: tf.distribute.Strategy
    target: Target
    devices: tuple[str, ...]
    worker_index: int
    worker_count: int
    _channel: Channel

    @property
    def replicas(self) -> int:
        return len(self.devices) * self.worker_count

    @property
    def local_replicas(self) -> range:
        return range(self.worker_index * len(self.devices), (self.worker_index + 1) * len(self.devices))

    @property
    def is_chief(self) -> bool:
        return self.worker_index == 0

    def describe(self) -> str:
        count = len(self.devices)
        if self.target == "cpu":
            text = "CPU" if count == 1 else f"{count} CPU replicas"
        else:
            details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
            models = ", ".join(sorted({detail.get("device_name", "unknown model") for detail in details}))
            text = f"{count} GPUs ({models})" if count > 1 else f"1 GPU ({models})"
        if self.worker_count > 1:
            text += f" on each of {self.worker_count} workers; this is worker {self.worker_index}"
        return text

    def gather(self, value: Any) -> list[Any]:
        """Every worker's JSON value, in their order, on every worker. Waits for as long as they live."""
        return self._channel.gather(value)

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Raise a ClusterError on every worker, naming the keys on which any of them differ."""
        self._channel.agree(facts)


@contextmanager
def start_runtime(
    devices: str | Sequence[str],
    cluster: ClusterSettings | None,
    *,
    agreement: Mapping[str, str],
    run_dir: Path,
) -> Iterator[Runtime]:
    """Claim the devices and, in a cluster, meet the other workers. Call it before any other TensorFlow op.

    Args:
        cluster: `None` works alone, whatever `TF_CONFIG` says.
        agreement: What must be the same on every worker.
        run_dir: The folder that every worker must see.
    """
    members = find_cluster(cluster) if cluster else None
    channel = Channel(members)
    try:
        target, names = claim_devices(devices)
        if members is None:
            strategy = mirror(tuple(names))
        else:
            if target == "cpu" and len(names) > 1:
                raise ClusterError(f"devices: {devices}: a worker has one CPU replica. Set devices=cpu.")
            channel.agree({"asrkit": __version__, "TensorFlow": tf.__version__})
            channel.agree({**agreement, "devices": f"{len(names)} {target.upper()}"})
            channel.check_shared(run_dir)
            strategy = _join_workers(members, len(names) if target == "gpu" else 0)
        index, count = (members.index, len(members.workers)) if members else (0, 1)
        yield Runtime(strategy, target, tuple(strategy.extended.worker_devices), index, count, channel)
    except BaseException as error:
        # A collective that lost a worker fails in TensorFlow's words; the channel knows the cause.
        cause = channel.failure(wait_seconds=1.0) if isinstance(error, tf.errors.OpError) else None
        channel.close(error)
        if cause:
            raise ClusterError(cause) from error
        raise
    channel.close()


@functools.cache
def mirror(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    """A process gets one strategy per set of devices: a second would reuse the first's collective keys."""
    on_cpu = all("CPU" in device for device in devices)
    return tf.distribute.MirroredStrategy(
        list(devices), tf.distribute.ReductionToOneDevice() if on_cpu else None
    )


def claim_devices(devices: str | Sequence[str]) -> tuple[Target, list[str]]:
    """For training: make the chosen devices the visible ones, and return their kind and names."""
    try:
        request = parse_devices(devices)
    except ValueError as error:
        raise ConfigError(f"devices: {error}.") from error
    gpus = tf.config.list_physical_devices("GPU")
    if request.kind == "gpu" or (request.kind == "auto" and gpus):
        return "gpu", _claim_gpus(request.indices, gpus, "devices")
    if request.kind == "auto" and (fault := _unusable_gpus()):
        raise DeviceError(f"devices: {fault} Training on the CPU needs devices=cpu. {_nvidia.ASK_DOCTOR}")
    return "cpu", _claim_cpus(len(request.indices or (0,)))


def claim_device(device: str = "auto", *, exclusive: bool = True) -> tuple[Target, str]:
    """For inference: the kind and the name, for `tf.device`, of one device. GPU memory grows on demand.

    Args:
        device: "auto" (the first GPU, or else the CPU), "cpu", "gpu" or "gpu:N".
        exclusive: Hide all other GPUs from this process. A command should; a library call should not, since
            its caller may want them later.
    """
    if not re.fullmatch(r"auto|cpu|gpu(:[0-9]+)?", device.lower()):
        raise ConfigError(f"device: must be auto, cpu, gpu or gpu:N, not {device!r}.")
    request, gpus = parse_devices(device), tf.config.list_physical_devices("GPU")
    visible = tf.config.get_visible_devices("GPU")
    if not exclusive:
        with suppress(RuntimeError, ValueError):  # The caller has already started TensorFlow, or set limits.
            for gpu in visible:
                tf.config.experimental.set_memory_growth(gpu, True)
    if request.kind == "cpu" or (request.kind == "auto" and not visible):
        if request.kind == "auto" and not gpus and (fault := _unusable_gpus()):
            log.warning("RUNNING ON THE CPU: %s %s", fault, _nvidia.ASK_DOCTOR)
        return "cpu", _claim_cpus(1)[0] if exclusive else "/CPU:0"
    indices = request.indices or (gpus.index(visible[0]) if visible else 0,)
    if not exclusive and indices[0] < len(gpus) and gpus[indices[0]] in visible:
        return "gpu", f"/GPU:{visible.index(gpus[indices[0]])}"
    return "gpu", _claim_gpus(indices, gpus, "device")[0]


def has_native_bfloat16(target: Target) -> bool:
    """Whether the claimed devices are all GPUs with bfloat16 arithmetic, as those from Ampere on are."""
    gpus = tf.config.get_visible_devices("GPU") if target == "gpu" else []
    return bool(gpus) and all((compute_capability(gpu) or (0, 0)) >= _AMPERE for gpu in gpus)


def compute_capability(gpu: tf.config.PhysicalDevice) -> tuple[int, int] | None:
    """None for a GPU that is not NVIDIA's."""
    return tf.config.experimental.get_device_details(gpu).get("compute_capability")


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    """cuDNN and cuBLAS report a workspace that cannot be allocated as an internal or unknown error."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    return _FAILED_ALLOCATION.search(error.message) is not None


def set_tf32(enabled: bool) -> None:
    """Let GPUs from Ampere on round the inputs of float32 products to 10 bits, or forbid it.

    It holds for the whole process, and for programs that are compiled afterwards.
    """
    tf.config.experimental.enable_tensor_float_32_execution(enabled)


def _unusable_gpus() -> str | None:
    """What is amiss, if anything, where TensorFlow has found no GPU."""
    if _nvidia.hidden_on_purpose() or not (count := _nvidia.count_devices()):
        return None
    return f"this machine has {count} NVIDIA device(s), but TensorFlow can use none."


def _claim_gpus(wanted: Sequence[int] | None, gpus: list[Any], key: str) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    limited = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
    if not gpus:
        raise DeviceError(
            f"{key}: asks for a GPU, but TensorFlow finds no GPU{limited}. {_nvidia.ASK_DOCTOR}"
        )
    indices = wanted or range(len(gpus))
    if max(indices) >= len(gpus):
        raise DeviceError(
            f"{key}: asks for gpu:{max(indices)}, but the last GPU is gpu:{len(gpus) - 1}{limited}."
        )
    if wanted is None and visible is None and (present := _nvidia.count_devices()) > len(gpus):
        log.warning(
            "TensorFlow can use only %d of %d NVIDIA devices. Run `asrkit doctor`.", len(gpus), present
        )
    chosen = [gpus[index] for index in indices]
    try:
        tf.config.set_visible_devices(chosen, "GPU")
    except RuntimeError as error:  # TensorFlow has started, and its devices are fixed.
        started = tf.config.get_visible_devices("GPU")
        if not set(chosen) <= set(started):
            raise DeviceError(f"{key}: TensorFlow has started with other GPUs. {_FRESH_PROCESS}") from error
        return [f"/GPU:{started.index(gpu)}" for gpu in chosen]
    try:
        for gpu in chosen:
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError) as error:
        log.warning("GPU memory cannot be set to grow on demand: %s", error)
    return [f"/GPU:{index}" for index in range(len(chosen))]


def _claim_cpus(count: int) -> list[str]:
    cpu = tf.config.list_physical_devices("CPU")[0]
    have = len(tf.config.get_logical_device_configuration(cpu) or [cpu])
    try:
        tf.config.set_visible_devices([], "GPU")
        if have < count:
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError as error:  # TensorFlow has started; the strategy still keeps to the CPUs named.
        if have < count:
            raise DeviceError(
                f"devices: cpu:{count} needs {count} logical CPUs, but TensorFlow has already started with "
                f"{have}. {_FRESH_PROCESS}"
            ) from error
    return [f"/CPU:{index}" for index in range(count)]


def _join_workers(cluster: Cluster, gpus: int) -> tf.distribute.Strategy:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.workers)}),
        task_type="worker",
        task_id=cluster.index,
        num_accelerators={"GPU": gpus},
        rpc_layer="grpc",
    )
    # Unless it is asked for NCCL, TensorFlow sends a GPU's gradients over gRPC, through host memory.
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if gpus else ways.RING)
    try:
        outlast_pauses(cluster)
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except RuntimeError as error:
        raise ClusterError(f"TensorFlow cannot join the cluster: {error}. {_FRESH_PROCESS}") from error
