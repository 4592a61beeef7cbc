"""The workers' side channel: small values from all to all, heartbeats, and word of a worker that is gone."""

import collections
import contextlib
import json
import secrets
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrkit._console import note_progress
from asrkit._exit import end_process, exit_listeners
from asrkit.cluster._members import Cluster
from asrkit.cluster._patience import Patience
from asrkit.cluster._rendezvous import meet
from asrkit.errors import AsrkitError, ClusterError

# After a worker is lost, how long the main thread has to notice before the process is ended for it.
GRACE_SECONDS = 10.0
_FOLDER_SECONDS = 65.0  # NFS may remember for a minute that a file is absent.
_RESUME = "Run the same commands again to resume from the last checkpoint."


class Channel:
    """A star around the chief. With no cluster, every method is trivial."""

    def __init__(self, cluster: Cluster | None) -> None:
        self._cluster = cluster
        self._links = meet(cluster) if cluster else {}
        self._changed = threading.Condition()
        self._inbox: dict[int, collections.deque[Any]] = {index: collections.deque() for index in self._links}
        self._finished: set[int] = set()
        self._failure: str | None = None
        self._failing = threading.Lock()
        self._closed = threading.Event()
        self._patience = (
            {index: Patience(cluster.timeout_seconds) for index in self._links} if cluster else {}
        )
        self._silent: set[int] = set()
        for index, link in self._links.items():
            link.socket.settimeout(None)
            for task in (self._listen, self._beat, self._watch):
                threading.Thread(target=task, args=(cluster, index), name="cluster", daemon=True).start()
        exit_listeners.append(self._announce)

    def gather(self, value: Any) -> list[Any]:
        """Every worker's JSON value, in their order, on every worker. Waits for as long as they live."""
        value = json.loads(json.dumps(value))  # The same types come back with one worker as with many.
        if self._cluster is None:
            return [value]
        if self._cluster.index:
            self._send(0, value=value)
            return self._take(self._cluster, 0)
        values = [value, *(self._take(self._cluster, index) for index in sorted(self._links))]
        for index in self._links:
            self._send(index, value=values)
        return values

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Raise a ClusterError on every worker, naming the keys on which any of them differ."""
        first, *others = self.gather(dict(facts))
        lines = [
            f"  {key}: {first.get(key, 'not set')} on worker 0, {other.get(key, 'not set')} on worker {index}"
            for index, other in enumerate(others, 1)
            for key in {**first, **other}
            if first.get(key) != other.get(key)
        ]
        if lines:
            fix = "Give them the same settings, data, asrkit version and number of devices."
            raise ClusterError("\n".join(["The workers differ:", *lines[:20], fix]))

    def check_shared(self, run_dir: Path) -> None:
        """Raise a ClusterError on every worker unless all of them see a file that the chief writes."""
        if self._cluster is None:
            return
        name = self.gather(f".shared-{secrets.token_hex(8)}")[0]
        mark = run_dir / Path(name).name
        try:
            if self._cluster.index == 0:
                try:
                    run_dir.mkdir(parents=True, exist_ok=True)
                    mark.touch()
                except OSError as error:
                    raise ClusterError(f"run_dir {run_dir} cannot be written: {error.strerror}.") from error
            self.gather(None)
            deadline = time.monotonic() + min(_FOLDER_SECONDS, self._cluster.timeout_seconds / 4)
            while not (seen := mark in run_dir.glob(".shared-*")) and time.monotonic() < deadline:
                time.sleep(0.1)
            views = self.gather([seen, str(run_dir)])
        finally:
            if self._cluster.index == 0 and mark.exists():
                mark.unlink()
        for index, (seen, path) in enumerate(views):
            if not seen:
                raise ClusterError(
                    f"The workers do not share run_dir: a file that worker 0 put in {views[0][1]} is not in "
                    f"{path} on {self._cluster.name(index)}. Put run_dir on a file system that all mount."
                )

    def failure(self, wait_seconds: float = 0.0) -> str | None:
        """Why the cluster is broken, if it is."""
        with self._changed:
            self._changed.wait_for(lambda: self._failure or not self._links, wait_seconds)
            return self._failure

    def close(self, error: BaseException | None = None) -> None:
        """Leave, telling the others whether this is a normal finish or why not."""
        if self._closed.is_set():
            return
        exit_listeners.remove(self._announce)
        if error is None:
            for index in self._links:
                self._send(index, finished=True)
        else:
            known = isinstance(error, AsrkitError)
            self._announce(str(error) if known else f"{type(error).__name__}: {error}".rstrip(": "))
        self._closed.set()
        # Closing with unread heartbeats would reset the connection, and could destroy the last message.
        with self._changed:
            self._changed.wait_for(lambda: self._failure or len(self._finished) == len(self._links), 1.0)
        for link in self._links.values():
            link.close()

    def _announce(self, reason: str) -> None:
        if self._cluster and not self._failure:
            for index in self._links:
                self._send(
                    index, failed=f"{self._cluster.name(self._cluster.index)} stopped: {reason[:4000]}"
                )

    def _send(self, index: int, **message: Any) -> None:
        with contextlib.suppress(OSError):  # The link's listener reports the loss, with its reason.
            self._links[index].send(**message)

    def _take(self, cluster: Cluster, index: int) -> Any:
        with self._changed:
            while not self._inbox[index]:
                if self._failure:
                    raise ClusterError(self._failure)
                if index in self._finished or self._closed.is_set():
                    raise ClusterError(f"{cluster.name(index)} finished while another worker waited for it.")
                self._changed.wait(0.2)
                note_progress()  # If the other worker has stalled, its own watchdog will say so.
            return self._inbox[index].popleft()

    def _beat(self, cluster: Cluster, index: int) -> None:
        while not self._closed.wait(min(cluster.timeout_seconds / 5, 2.0)):
            self._send(index)

    def _watch(self, cluster: Cluster, index: int) -> None:
        while not self._closed.wait(min(cluster.timeout_seconds / 5, 0.5)):
            if self._patience[index].has_run_out():
                self._silent.add(index)
                self._links[index].close()  # Its listener wakes, and reports it.
                return

    def _listen(self, cluster: Cluster, index: int) -> None:
        try:
            while "failed" not in (message := self._links[index].receive()):
                self._patience[index].renew()
                with self._changed:
                    if "value" in message:
                        self._inbox[index].append(message["value"])
                    elif "finished" in message:
                        self._finished.add(index)
                    self._changed.notify_all()
                if "finished" in message:
                    self._links[index].close()
                    return
            reason = message["failed"]
        except OSError as error:
            if index in self._silent:
                fault = f"has not answered for {cluster.timeout_seconds:g} s (cluster.timeout_seconds)"
            else:
                fault = f"is gone ({error.strerror or error})"
            reason = f"{cluster.name(index)} {fault}. {_RESUME}"
        self._links[index].close()
        self._fail(reason)

    def _fail(self, reason: str) -> None:
        with self._failing:  # Workers that are told hang up, and must not be taken for the cause.
            if self._failure:
                return
            if not self._closed.is_set():
                for index in self._links:
                    self._send(index, failed=reason)
            with self._changed:
                self._failure = reason
                self._changed.notify_all()
        if not self._closed.wait(GRACE_SECONDS):  # The main thread is busy, or blocked in a collective.
            end_process(reason, ClusterError.exit_code)
