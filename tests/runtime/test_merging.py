"""The ops between blocks, merged into a few programs, give what they give one by one."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.layers import Clock
from asrkit.runtime import compiled, graph_options, in_few_programs, is_compiled_call
from tests import tiny
from tests.runs import logged
from tests.updates import make_updater


@compiled()
def double(x):
    return 2 * x


def merged(function):
    def call(x):
        with graph_options(xla=True):
            return in_few_programs(function, x)

    return tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec([None, None]))


def test_a_size_reaches_a_later_program_without_its_tensor_or_its_value():
    def function(x):
        wide = tf.concat([x, tf.sin(x)], 1)
        sums = double(double(tf.reduce_sum(wide, 1)))
        return {"spread": tf.broadcast_to(sums[:, None], tf.shape(wide)), "nothing": None}

    graph = merged(function)
    calls = [op for op in graph.graph.get_operations() if is_compiled_call(op)]
    assert len(calls) == 4
    assert [(x.dtype, x.shape.as_list()) for x in calls[0].outputs] == [
        (tf.float32, [None]),
        (tf.float32, [0, None, None]),
    ]
    for shape in (2, 3), (4, 1):
        x = tf.random.stateless_normal(shape, [0, 0])
        np.testing.assert_allclose(graph(x)["spread"], function(x)["spread"], rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tf.boolean_mask(x, x > 0), "does not compile the op Where"),
        (lambda x: tf.range(tf.reduce_max(x)), "shape of range depends on a batch's values"),
    ],
)
def test_what_would_compile_for_each_batch_is_left_as_it_is_and_named(function, reason):
    with logged() as messages:
        graph = merged(function)
    assert reason in messages[0] and not any(map(is_compiled_call, graph.graph.get_operations()))
    x = tf.constant([[3.0, -1.0]])
    np.testing.assert_array_equal(graph(x), function(x))


@pytest.mark.parametrize(
    ("parts", "precision", "tolerance"),
    [
        (("conformer", "stateless_transducer"), "float32", 1e-4),
        (
            ("conformer", "ctc"),
            "bfloat16",
            0.03,
        ),  # In a ReLU block, rounding switches whole units on and off.
    ],
)
def test_an_update_for_a_gpu_has_the_gradients_of_the_plain_one(parts, precision, tolerance):
    batch, sums = tiny.batch(rows=4, garbage=True), []
    for options in {}, {"target": "gpu", "train": {"xla": True, "precision": precision}}:
        with make_updater(*parts, augment=True, **options) as updater:
            sums.append(updater.accumulate([[batch]], Clock(0)).sums[0].numpy())
            sizes = [np.prod(stack.shape) for stack in updater.parameters.stacks for _ in stack.names]
    assert sum(map(is_compiled_call, updater.accumulate_graph(True).graph.get_operations())) <= 7
    for expected, found in zip(*(np.split(each, np.cumsum(sizes)) for each in sums), strict=True):
        assert np.linalg.norm(found - expected) <= tolerance * (3 * np.linalg.norm(expected) + 1)
    assert np.linalg.norm(sums[1] - sums[0]) <= tolerance * np.linalg.norm(sums[0])
