"""What all the losses promise."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from asrkit.runtime._compilation import graph_options
from tests.losses.oracles import LOSSES, U, V, make_batch, padding_of, with_gradients

WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0, 1.5], np.float32)

pytestmark = pytest.mark.parametrize(("loss", "axes"), LOSSES.values(), ids=LOSSES)


def assert_same(actual, expected, tolerance=2e-5):
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_allclose(tf.cast(got, tf.float32), wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def dynamic(loss, axes):
    """The loss and its gradients in a graph that knows only V and J."""
    scores, _ = make_batch(axes)
    shapes = [
        [size if axis in "VJ" else None for axis, size in zip(layout, score.shape, strict=True)]
        for layout, score in zip(axes, scores, strict=True)
    ]
    integers = tuple(tf.TensorSpec([None] * rank, tf.int64) for rank in (2, 1, 1))
    return tf.function(
        lambda scores, targets: with_gradients(loss, scores, targets),
        input_signature=[[tf.TensorSpec(shape) for shape in shapes], integers],
    )


def test_gradients_match_finite_differences(loss, axes, target):
    scores, targets = make_batch(axes)
    value, gradients = with_gradients(loss, scores, targets, WEIGHTS)
    finite, random, step = np.isfinite(value), np.random.default_rng(1), 2e-3

    graph = tf.function(lambda *scores: loss(*scores, *targets), autograph=False)
    run = graph if target == "gpu" else graph.python_function  # For a CPU, it is compiled already.

    def total(index, change):
        moved = [score + change if i == index else score for i, score in enumerate(scores)]
        return np.float64(run(*moved))[finite] @ WEIGHTS[finite]

    for index, gradient in enumerate(gradients):
        for direction in random.normal(size=(4, *gradient.shape)).astype(np.float32):
            slope = (total(index, step * direction) - total(index, -step * direction)) / (2 * step)
            assert np.sum(gradient * direction) == pytest.approx(slope, rel=2e-3, abs=5e-3)


@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_garbage_in_the_padding_changes_nothing(loss, axes, xla, garbage):
    scores, (labels, frames, counts) = make_batch(axes)
    expected = with_gradients(loss, scores, (labels, frames, counts), WEIGHTS)
    paddings = [padding_of(layout, x.shape, frames, counts) for layout, x in zip(axes, scores, strict=True)]
    scores = [np.where(padding, np.float32(garbage), x) for padding, x in zip(paddings, scores, strict=True)]
    labels = np.where(np.arange(U) < counts[:, None], labels, [-7, 10**6, V, -1])
    weights = np.where(frames > 0, WEIGHTS, np.float32(garbage))  # As from dividing by a filler's length.

    with graph_options(xla=xla):
        value, gradients = with_gradients(loss, scores, (labels, frames, counts), weights)

    assert_same((value, gradients), expected)
    assert value[-1] == 0
    for layout, padding, gradient in zip(axes, paddings, gradients, strict=True):
        assert not gradient.numpy()[padding].any()
        assert "B" not in layout or not gradient.numpy()[-1].any()


@pytest.mark.parametrize("xla", [True, False])
def test_one_trace_serves_a_batch_and_a_row_alone(loss, axes, xla):
    scores, targets = make_batch(axes)
    value, gradients = with_gradients(loss, scores, targets)
    with graph_options(xla=xla):
        graph = dynamic(loss, axes).get_concrete_function()
    assert_same(graph(scores, targets), (value, gradients))

    definition = graph.graph.as_graph_def()
    nodes = [*definition.node, *(node for f in definition.library.function for node in f.node_def)]
    assert not {node.op for node in nodes} & {"Assert", "PyFunc", "EagerPyFunc"}

    for row in [2] if xla else range(4):
        labels, frames, counts = (x[row : row + 1] for x in targets)
        cuts = {"B": slice(row, row + 1), "T": slice(frames[0]), "P": slice(counts[0] + 1)}
        cuts = [tuple(cuts.get(axis, slice(None)) for axis in layout) for layout in axes]
        alone = [score[cut] for score, cut in zip(scores, cuts, strict=True)]
        alone_value, alone_gradients = graph(alone, (labels[:, : counts[0]], frames, counts))
        assert_same((alone_value, alone_gradients[0]), (value[row : row + 1], gradients[0][cuts[0]]))


def test_the_compiled_forms_for_a_gpu_give_what_those_for_a_cpu_do(loss, axes):
    scores, (labels, frames, counts) = make_batch(axes, frames=[19, 16, 3, 1, 0], T=19)
    with graph_options(xla=False, target="cpu"):
        expected = with_gradients(loss, scores, (labels, frames, counts))
    paddings = [padding_of(layout, x.shape, frames, counts) for layout, x in zip(axes, scores, strict=True)]
    scores = [np.where(padding, np.float32(np.nan), x) for padding, x in zip(paddings, scores, strict=True)]
    with graph_options(xla=True, target="gpu"):
        graph = dynamic(loss, axes).get_concrete_function()
    assert_same(graph(scores, (labels, frames, counts)), expected, 1e-4)


def test_a_graph_gives_nan_for_rows_that_an_eager_call_refuses(loss, axes):
    scores, (labels, frames, counts) = make_batch(axes)
    labels[0, 1], frames[1], counts[2] = V, 99, 99
    with graph_options(xla=False):
        value = tf.function(loss)(*map(tf.constant, (*scores, labels, frames, counts)))
    assert_array_equal(np.isnan(value), [True, True, True, False, False])


@pytest.mark.usefixtures("target")
def test_nan_in_real_frames_is_not_hidden(loss, axes):
    scores, targets = make_batch(axes)
    scores[0][1, 2] = np.nan
    value, gradients = with_gradients(loss, scores, targets)
    assert_array_equal(np.isnan(value), [False, True, False, False, False])
    assert np.isnan(gradients[0][1]).any()


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.bfloat16, 0.06), (tf.float16, 0.01)])
def test_half_precision_gives_a_float32_loss(loss, axes, dtype, tolerance):
    scores, targets = make_batch(axes)
    halves = [tf.cast(score, dtype) for score in scores]
    with graph_options(xla=False):
        value, gradients = with_gradients(loss, halves, targets)
    assert value.dtype == tf.float32
    assert {gradient.dtype for gradient in gradients} == {dtype}
    expected = with_gradients(loss, [tf.cast(half, tf.float32) for half in halves], targets)
    assert_same((value, gradients), expected, tolerance)
