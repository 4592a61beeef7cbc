"""Who the workers are: from the settings, or from `TF_CONFIG`."""

import dataclasses
import json
import os
import re

from asrkit.config import ClusterSettings
from asrkit.errors import ClusterError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)):([0-9]{1,5})", re.ASCII)
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Worker 0 is the chief."""

    workers: tuple[str, ...]
    index: int
    timeout_seconds: float

    def name(self, index: int) -> str:
        return f"worker {index} ({self.workers[index]})"

    def address(self, index: int) -> tuple[str, int]:
        host, _, port = self.workers[index].rpartition(":")
        return host.strip("[]"), int(port)


def find_cluster(settings: ClusterSettings) -> Cluster | None:
    """The checked list of workers, or None if this process works alone."""
    if settings.workers is not None:
        source, index_key = "cluster.workers", "cluster.index"
        workers, index = settings.workers, settings.index
    elif settings.index is not None:
        raise ClusterError("cluster.index is set, but there are no workers. List them in cluster.workers.")
    elif (text := os.environ.get("TF_CONFIG", "").strip()) not in ("", "{}"):
        source, index_key = "TF_CONFIG", "the task index in TF_CONFIG"
        workers, index = _parse_tf_config(text)
    else:
        return None

    if not workers:
        raise ClusterError(f"{source} lists no workers. Give each one's host:port, or leave {source} out.")
    for worker in workers:
        if not (match := _ADDRESS.fullmatch(worker)) or not 0 < int(match[3]) < 2**16:
            raise ClusterError(f"{source}: {worker!r} is not host:port, with a port from 1 to 65535.")
        if workers.count(worker) > 1:
            raise ClusterError(f"{source} lists {worker} twice. Give each worker a port of its own.")
    if index is None and len(workers) == 1:
        index = 0
    if index is None or not 0 <= index < len(workers):
        raise ClusterError(
            f"{index_key} is {'not set' if index is None else index}, but must be this worker's place among "
            f"the {len(workers)} in {source}: from 0 to {len(workers) - 1}."
        )
    return Cluster(workers, index, settings.timeout_seconds) if len(workers) > 1 else None


def _parse_tf_config(text: str) -> tuple[tuple[str, ...], int | None]:
    def fault(cause: str) -> ClusterError:
        return ClusterError(f"TF_CONFIG {cause}. It should look like {_EXAMPLE}")

    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise fault(f"is not valid JSON ({error})") from error
    if not isinstance(content, dict):
        raise fault("is not a JSON object")
    jobs, task = content.get("cluster", {}), content.get("task", {})
    if not isinstance(jobs, dict) or not isinstance(task, dict):
        raise fault('needs objects under "cluster" and "task"')
    if others := [job for job in jobs if job not in ("chief", "worker") and jobs[job]]:
        raise fault(f"names the job {others[0]!r}, but asrkit has only workers and at most one chief")
    chiefs, workers = jobs.get("chief", []), jobs.get("worker", [])
    if not all(isinstance(job, list) and all(isinstance(a, str) for a in job) for job in (chiefs, workers)):
        raise fault('needs a list of "host:port" for each job')
    if len(chiefs) > 1:
        raise fault("lists more than one chief")
    if not chiefs and not workers:
        raise fault("lists no workers")

    job, index = task.get("type", "worker"), task.get("index")
    if job not in ("chief", "worker") or not jobs.get(job):
        raise fault(f"gives this task the type {job!r}, of which its cluster lists none")
    if index is None:
        return (*chiefs, *workers), None
    if not re.fullmatch("[0-9]{1,9}", str(index)) or int(index) >= len(jobs[job]):
        raise fault(f"has the task index {index!r}, but a {job}'s must be from 0 to {len(jobs[job]) - 1}")
    return (*chiefs, *workers), int(index) + (len(chiefs) if job == "worker" else 0)
