"""The forms of the `devices` setting."""

import dataclasses
import re
from collections.abc import Sequence

MAX_LOGICAL_CPUS = 256


@dataclasses.dataclass(frozen=True)
class DeviceRequest:
    kind: str
    """"auto", "cpu" or "gpu"."""
    indices: tuple[int, ...] | None
    """None stands for all."""


def parse_devices(devices: str | Sequence[str]) -> DeviceRequest:
    """Raises ValueError for a form that is not known."""
    names = [name.strip().lower() for name in (devices.split(",") if isinstance(devices, str) else devices)]
    if names in (["auto"], ["gpu"]):
        return DeviceRequest(names[0], None)
    if len(names) == 1 and (cpus := re.fullmatch(r"cpu(?::([0-9]+))?", names[0])):
        count = int(cpus[1] or 1)
        if not 1 <= count <= MAX_LOGICAL_CPUS:
            raise ValueError(f"in cpu:N, N is the number of replicas, from 1 to {MAX_LOGICAL_CPUS}")
        return DeviceRequest("cpu", tuple(range(count)))
    if names and all(re.fullmatch("gpu:[0-9]+", name) for name in names):
        indices = tuple(int(name.removeprefix("gpu:")) for name in names)
        if len(set(indices)) < len(indices):
            raise ValueError("name each GPU once")
        return DeviceRequest("gpu", indices)
    raise ValueError(f"must be auto, cpu, cpu:N, gpu, or a list such as [gpu:0, gpu:2], not {devices!r}")
