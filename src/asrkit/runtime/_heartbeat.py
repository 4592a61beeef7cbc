"""Keeping TensorFlow's own heartbeat from ending a cluster whose worker has only paused.

It aborts every worker after 10 s of silence. No public setting reaches it: `MultiWorkerMirroredStrategy`
turns it on unless the eager context already has one, and overwrites any that a `ConfigProto` holds. So this
file uses that private context, and tests/training/test_cluster.py shows when it changes.
"""

from tensorflow.compiler.xla.tsl.protobuf import coordination_config_pb2
from tensorflow.python.eager import context

from asrkit.cluster import Cluster

_NEVER_MS = 2**31 - 1  # About 25 days.


def outlast_pauses(cluster: Cluster) -> None:
    """Leave it to `cluster.timeout_seconds` to say when a worker is lost. Call it before the strategy."""
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader="/job:worker/replica:0/task:0",
        heartbeat_timeout_in_ms=_NEVER_MS,
        coordinated_jobs=[
            coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=len(cluster.workers))
        ],
    )
