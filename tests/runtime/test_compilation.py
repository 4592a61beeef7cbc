import tensorflow as tf

from asrkit.runtime._compilation import compiled, graph_options


def test_replicas_share_one_trace_and_each_runs_it_on_its_own_device():
    traced = []

    @compiled(by_default=True)
    def double(x, nothing):
        traced.append(x.shape)
        return 2 * x

    strategy = tf.distribute.MirroredStrategy(["/CPU:0", "/CPU:1"])

    def replica():
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        return double(tf.cast(number, tf.float32) + 1, None)

    graph = tf.function(lambda: strategy.run(replica).values, autograph=False).get_concrete_function()
    assert [float(x) for x in graph()] == [2, 4]
    assert len(traced) == 1
    calls = [op for op in graph.graph.get_operations() if op.type == "PartitionedCall"]
    assert [op.device[-5:] for op in calls] == ["CPU:0", "CPU:1"]
    (body,) = graph.graph.as_graph_def().library.function
    assert not any(node.device for node in body.node_def)


def test_options_that_come_to_the_same_share_one_trace():
    traces = []

    @compiled(by_default=True)
    def double(x):
        traces.append(x.shape)
        return 2 * x

    here, other = ("gpu", "cpu") if tf.config.get_visible_devices("GPU") else ("cpu", "gpu")
    for options in {}, {"xla": True}, {"target": here}, {"target": other}:
        with graph_options(**options):
            assert double(tf.constant(1.0)) == 2
    assert len(traces) == 2
