"""How much memory the host, or the container, has left."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


@dataclasses.dataclass(frozen=True)
class Memory:
    """Bytes. File cache that the kernel can drop does not count as used."""

    owner: str
    used: int
    limit: int

    @property
    def available(self) -> int:
        return max(self.limit - self.used, 0)

    @property
    def share(self) -> float:
        return self.used / self.limit


def gigabytes(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"


def process_bytes() -> int:
    return psutil.Process().memory_info().rss


def memory_limits() -> list[Memory]:
    """The host's memory, and that of each control group around this process that has less."""
    host = psutil.virtual_memory()
    containers = [memory for memory in _control_groups() if 0 < memory.limit < host.total]
    return [Memory("host", host.total - host.available, host.total), *containers]


def available_host_bytes() -> int:
    """What this process can still allocate before it meets the nearest limit."""
    return min(memory.available for memory in memory_limits())


def _control_groups() -> Iterator[Memory]:
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, names = _CGROUPS, ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            root, names = _CGROUPS / "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        else:
            continue
        # Slurm limits a parent group, and a container sees its own group at the root.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if memory := _read_group(root / folder, *names):
                yield memory


def _read_group(folder: Path, limit_file: str, usage_file: str, prefix: str) -> Memory | None:
    try:
        limit = (folder / limit_file).read_text().strip()
        if limit == "max":
            return None
        usage = int((folder / usage_file).read_text())
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except OSError:  # This level is not mounted here, or has no memory controller.
        return None
    droppable = ("active_file", "inactive_file", "slab_reclaimable")
    cache = sum(int(statistics.get(prefix + name, 0)) for name in droppable)
    return Memory("container", max(usage - cache, 0), int(limit))
