"""Workers finding and watching each other. It needs no TensorFlow."""

from asrkit.cluster._channel import Channel
from asrkit.cluster._members import Cluster, find_cluster

__all__: list[str] = []
