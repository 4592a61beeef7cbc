import contextlib
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from asrkit.cluster._channel import Channel
from asrkit.cluster._members import Cluster, find_cluster
from asrkit.config import ClusterSettings
from asrkit.errors import ClusterError, DataError
from tests.cluster.loopback import free_addresses

A, B, C = "127.0.0.1:2001", "127.0.0.1:2002", "[::1]:2003"  # Only parsed, never called.


def tf_config(index=0, job="worker", **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})


@pytest.fixture(autouse=True)
def no_tf_config(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)


def test_workers_come_from_the_settings_or_else_from_tf_config(monkeypatch):
    assert find_cluster(ClusterSettings()) is None
    assert find_cluster(ClusterSettings(workers=[A])) is None
    monkeypatch.setenv("TF_CONFIG", tf_config(1, worker=[B, C], chief=[A]))
    cluster = find_cluster(ClusterSettings())
    assert (cluster.workers, cluster.index, cluster.address(2)) == ((A, B, C), 2, ("::1", 2003))
    assert find_cluster(ClusterSettings(workers=[B, A], index=0)).workers == (B, A)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"workers": []}, "cluster.workers lists no workers"),
        ({"index": 0}, "cluster.index is set, but there are no workers"),
        ({"workers": [A, B]}, "cluster.index is not set"),
        ({"workers": [A, B], "index": 2}, "cluster.index is 2, but .* from 0 to 1"),
        ({"workers": [A, "localhost"], "index": 0}, "'localhost' is not host:port"),
        ({"workers": [A, "localhost:70000"], "index": 0}, "port from 1 to 65535"),
        ({"workers": [A, A], "index": 0}, f"lists {A} twice"),
    ],
)
def test_bad_settings(settings, expected):
    with pytest.raises(ClusterError, match=expected):
        find_cluster(ClusterSettings(**settings))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{'cluster': {}}", "is not valid JSON"),
        ("[]", "is not a JSON object"),
        (tf_config(worker=[]), "lists no workers"),
        (tf_config(worker=A), "needs a list"),
        (tf_config(2, worker=[A, B]), "has the task index 2, but a worker's must be from 0 to 1"),
        (tf_config(-1, worker=[A, B]), "has the task index -1"),
        (tf_config(worker=[A], ps=[B]), "names the job 'ps'"),
        (tf_config(job="chief", worker=[A, B]), "gives this task the type 'chief'"),
    ],
)
def test_bad_tf_config(monkeypatch, text, expected):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ClusterError, match=f"TF_CONFIG {expected}.* It should look like"):
        find_cluster(ClusterSettings())


def members(count, timeout=20.0):
    workers = free_addresses(count)
    return [Cluster(workers, index, timeout) for index in range(count)]


def together(clusters, task=lambda channel, index: None):
    """Each worker's result, or the message of its error. The workers are threads."""

    def work(cluster):
        channel = None
        try:
            channel = Channel(cluster)
            result = task(channel, cluster.index)
        except Exception as error:
            if channel:
                channel.close(error)
            if isinstance(error, ClusterError | DataError):
                return str(error)
            raise
        channel.close()
        return result

    with ThreadPoolExecutor(len(clusters)) as pool:
        return list(pool.map(work, clusters))


def test_values_go_from_all_to_all_in_order():
    def task(channel, index):
        return [channel.gather({"from": index}), channel.gather("é" * 500_000 * index)]

    expected = [[{"from": index} for index in range(3)], ["é" * 500_000 * index for index in range(3)]]
    assert together(members(3), task) == [expected] * 3


def test_a_caller_that_is_no_worker_is_ignored():
    chief, second = members(2)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(together, [chief], lambda channel, index: channel.gather(index))
        for _ in range(200):
            with (
                contextlib.suppress(ConnectionRefusedError),
                socket.create_connection(chief.address(0)) as call,
            ):
                call.sendall(b"GET /health HTTP/1.1\r\n")
                break
            time.sleep(0.05)
        assert (
            together([second], lambda channel, index: channel.gather(index)) == waiting.result() == [[0, 1]]
        )


def test_a_port_in_use():
    cluster = members(2)[0]
    with socket.create_server(cluster.address(0)):
        [said] = together([cluster])
    assert f"Port {cluster.address(0)[1]} of worker 0 ({cluster.workers[0]}) is already in use" in said


def test_a_worker_that_never_comes_is_named_to_those_that_did():
    first, second, absent = members(3, timeout=2.0)
    for said in together([first, second]):
        assert said.startswith(f"worker 2 ({absent.workers[2]}) did not join within 2 s")


def test_a_chief_that_never_comes():
    cluster = members(2, timeout=0.3)[1]
    with socket.socket() as reserved:  # Ours, and not listening.
        reserved.bind(cluster.address(0))
        [said] = together([cluster])
    assert said.startswith(f"worker 0 ({cluster.workers[0]}) did not answer within 0.3 s")


def test_different_lists_of_workers():
    chief, second, third = free_addresses(3)
    for said in together([Cluster((chief, second), 0, 20), Cluster((chief, third), 1, 20)]):
        assert "different lists of workers" in said
        assert second in said and third in said


def test_different_configs_are_named_by_key():
    def task(channel, index):
        channel.agree({"seed": 1, "data": "same"})
        channel.agree({"seed": 1, "optimizer.lr": 0.1 * (1 + (index == 2))})

    for said in together(members(3), task):
        assert "The workers differ:\n  optimizer.lr: 0.1 on worker 0, 0.2 on worker 2\nGive them" in said


def test_run_dir_must_be_shared(tmp_path):
    assert together(members(2), lambda channel, _: channel.check_shared(tmp_path / "0")) == [None, None]
    clusters = members(2, timeout=4.0)
    for said in together(clusters, lambda channel, index: channel.check_shared(tmp_path / str(index))):
        assert "do not share run_dir" in said
        assert f"is not in {tmp_path / '1'} on worker 1" in said
    assert not list((tmp_path / "0").iterdir())


def test_one_workers_error_reaches_all():
    def task(channel, index):
        if index == 1:
            raise DataError("the corpus is empty")
        channel.gather(None)

    clusters = members(3)
    passed_on = f"{clusters[0].name(1)} stopped: the corpus is empty"
    assert together(clusters, task) == [passed_on, "the corpus is empty", passed_on]


def test_a_worker_that_leaves_early_is_not_waited_for():
    said, _ = together(members(2), lambda channel, index: index or channel.gather(None))
    assert "finished while another worker waited for it" in said


BLOCKED_WORKER = """
import sys, time
from asrkit.cluster import _channel
from asrkit.cluster._members import Cluster

_channel.GRACE_SECONDS = 0.2
cluster = Cluster(tuple(sys.argv[2:]), int(sys.argv[1]), 30)
meet = _channel.meet
_channel.meet = lambda _: meet(cluster)  # Patient while Python starts, and brisk afterwards.
channel = _channel.Channel(Cluster(cluster.workers, cluster.index, 2))
print("joined", flush=True)
time.sleep(120)  # As if in a collective that will never end.
"""


@contextlib.contextmanager
def blocked_workers(addresses):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", BLOCKED_WORKER, str(index), *addresses], **pipes)
        for index in range(len(addresses))
    ]
    try:
        assert [worker.stdout.readline() for worker in workers] == ["joined\n"] * len(workers)
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def test_workers_suspended_together_for_longer_than_the_timeout_go_on():
    with blocked_workers(free_addresses(2)) as (chief, second):
        for worker in chief, second:
            worker.send_signal(signal.SIGSTOP)
        time.sleep(3)
        for worker in chief, second:
            worker.send_signal(signal.SIGCONT)
            time.sleep(0.2)
        time.sleep(1.5)
        assert (chief.poll(), second.poll()) == (None, None)


@pytest.mark.parametrize(
    ("victim", "blow", "expected"),
    [
        (0, signal.SIGKILL, "is gone"),
        (1, signal.SIGKILL, "is gone"),
        (1, signal.SIGSTOP, "has not answered for 2 s"),
    ],
)
def test_blocked_workers_exit_when_a_peer_dies_or_freezes(victim, blow, expected):
    addresses = free_addresses(3)
    with blocked_workers(addresses) as workers:
        workers[victim].send_signal(blow)
        for survivor in workers[:victim] + workers[victim + 1 :]:
            assert survivor.wait(60) == 2
            said = survivor.stderr.read()
            assert f"error: worker {victim} ({addresses[victim]}) {expected}" in said
            assert "Run the same commands again to resume" in said
