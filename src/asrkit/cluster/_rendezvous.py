"""How workers find each other before TensorFlow starts.

Each listens on its own port, and the others call the chief. The listeners are then closed, so that
TensorFlow can take the same ports, while the calls stay open as the side channel.
"""

import contextlib
import errno
import select
import socket
import time
from typing import Any

from asrkit._console import log, note_progress
from asrkit.cluster._link import Link
from asrkit.cluster._members import Cluster
from asrkit.cluster._patience import Patience
from asrkit.errors import ClusterError

_PROTOCOL = 2
_RETRY_SECONDS = 0.1
_GREETING_SECONDS = 5.0
_PORT_SECONDS = 1.0


def meet(cluster: Cluster) -> dict[int, Link]:
    """Links by worker index: for the chief, to all others; for the others, to the chief."""
    with _listen(cluster) as listener:
        log.info("This is %s; waiting for all %d workers.", cluster.name(cluster.index), len(cluster.workers))
        return _welcome(cluster, listener) if cluster.index == 0 else {0: _join(cluster)}


def _listen(cluster: Cluster) -> socket.socket:
    _, port = cluster.address(cluster.index)
    both = socket.has_dualstack_ipv6()
    deadline = time.monotonic() + _PORT_SECONDS  # A worker that was just killed may still be letting go.
    while True:
        try:
            # On every interface, as TensorFlow's server will.
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=1024)
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            if in_use and time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
                continue
            cause = "is already in use" if in_use else f"cannot be opened ({error.strerror})"
            raise ClusterError(
                f"Port {port} of {cluster.name(cluster.index)} {cause}. Choose another port on all workers, "
                "or stop what holds it; and check that each worker has an index of its own."
            ) from error


def _welcome(cluster: Cluster, listener: socket.socket) -> dict[int, Link]:
    links: dict[int, Link] = {}
    callers: list[Link] = []
    patience = Patience(cluster.timeout_seconds)
    try:
        while missing := [index for index in range(1, len(cluster.workers)) if index not in links]:
            note_progress()
            if patience.has_run_out():
                raise ClusterError(
                    f"{', '.join(map(cluster.name, missing))} did not join within "
                    f"{cluster.timeout_seconds:g} s. Start every worker with the same list of workers, "
                    "or raise cluster.timeout_seconds."
                )
            if not select.select([listener], [], [], _RETRY_SECONDS)[0]:
                continue
            link = Link(listener.accept()[0])
            link.socket.settimeout(_GREETING_SECONDS)
            try:
                greeting = link.receive()
            except OSError:  # A health check or a port scan is no worker.
                link.close()
                continue
            callers.append(link)
            links[_check_greeting(cluster, greeting, missing)] = link
        for index in links:
            _check_reachable(cluster, index)
    except BaseException as error:
        for link in callers:
            with contextlib.suppress(OSError):  # Whoever is gone needs no reason.
                link.send(refused=str(error) or "worker 0 was interrupted while the workers gathered.")
            link.close()
        raise
    for link in links.values():
        with contextlib.suppress(OSError):  # The channel reports a worker that has left since.
            link.send(welcome=True)
    return links


def _check_greeting(cluster: Cluster, greeting: dict[str, Any], missing: list[int]) -> int:
    index, workers = greeting.get("index"), greeting.get("workers")
    if greeting.get("protocol") != _PROTOCOL:
        raise ClusterError(f"Worker {index} runs another version of asrkit. Install the same on all.")
    if workers != list(cluster.workers):
        raise ClusterError(
            f"The workers have different lists of workers: worker 0 has {list(cluster.workers)}, "
            f"and worker {index} has {workers}. Give all of them the same list."
        )
    if index not in missing:
        raise ClusterError(f"Two workers have the index {index}. Give each its own place in the list.")
    return missing[missing.index(index)]


def _check_reachable(cluster: Cluster, index: int) -> None:
    try:
        socket.create_connection(cluster.address(index), _GREETING_SECONDS).close()
    except OSError as error:
        raise ClusterError(
            f"{cluster.name(index)} called worker 0, but cannot be reached at its own address ({error}). "
            "Check that it still runs, its host name, and the firewall."
        ) from error


def _join(cluster: Cluster) -> Link:
    deadline = time.monotonic() + cluster.timeout_seconds
    while True:
        note_progress()
        try:
            reply, link = _call_chief(cluster, deadline)
            break
        except OSError as error:  # Also when the chief of the run before is still closing down.
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{cluster.name(0)} did not answer within {cluster.timeout_seconds:g} s ({error}). "
                    "Start it, check its address and the firewall, or raise cluster.timeout_seconds."
                ) from error
            time.sleep(_RETRY_SECONDS)
    if "refused" in reply:
        link.close()
        raise ClusterError(reply["refused"])
    return link


def _call_chief(cluster: Cluster, deadline: float) -> tuple[dict[str, Any], Link]:
    connection = socket.create_connection(cluster.address(0), max(deadline - time.monotonic(), 1.0))
    # The chief replies when all have come, or at its own deadline.
    connection.settimeout(cluster.timeout_seconds + _GREETING_SECONDS)
    link = Link(connection)
    try:
        if connection.getsockname() == connection.getpeername():  # TCP lets a caller draw the port it calls.
            raise ConnectionRefusedError("Connection refused")
        link.send(protocol=_PROTOCOL, index=cluster.index, workers=cluster.workers)
        return link.receive(), link
    except BaseException:
        link.close()
        raise
