"""`dense` with LoRA factors gives what the merged kernel does."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.layers import dense
from asrkit.layers._tuned.cudnn import cudnn_weights
from asrkit.layers._tuned.recurrence import plain_scan
from asrkit.runtime import graph_options, run_block


def adapted(inputs, outputs):
    shapes = {
        "kernel": (inputs, outputs),
        "bias": (outputs,),
        "lora_down": (inputs, 2),
        "lora_up": (2, outputs),
    }
    rng = np.random.default_rng(inputs)
    return {name: tf.constant(rng.normal(0, 0.5, shape), tf.float32) for name, shape in shapes.items()}


def merged(p):
    return {"kernel": p["kernel"] + p["lora_down"] @ p["lora_up"], "bias": p["bias"]}


def block(p, x, _):
    return tf.tanh(dense(p, x))


def assert_same_with_gradients(one, other, sources):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        results = one(), other()
    found, expected = ([y, *tape.gradient(y, sources)] for y in results)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_a_compiled_block_learns_the_factors_and_forms_no_gradient_for_the_kernel():
    p, x = adapted(5, 7), tf.random.stateless_normal([3, 4, 5], [0, 0])
    flags = {name: name.startswith("lora") for name in p}

    def run(p, x):
        with graph_options(xla=True):
            return run_block(block, p, x, (), trainable=flags, training=True)

    factors = [p["lora_down"], p["lora_up"]]
    assert_same_with_gradients(lambda: run(p, x), lambda: block(merged(p), x, ()), [x, *factors])

    @tf.function(jit_compile=True, autograph=False)
    def gradients(p, x):
        return tf.gradients(run(p, x), [p["lora_down"], p["lora_up"]])

    lines = gradients.experimental_get_compiler_ir(p, x)("optimized_hlo").splitlines()
    products = [line.split("=")[1] for line in lines if " dot(" in line]
    assert products and not any(line.startswith((" f32[5,7]", " f32[7,5]")) for line in products)


@pytest.mark.parametrize("training", [False, True])
def test_a_recurrent_layer_takes_factors(training):
    p = {"input": adapted(5, 12), "recurrent": adapted(4, 12)}
    x, initial = tf.random.stateless_normal([2, 3, 5], [0, 0]), (tf.zeros([2, 4]),)

    def plain():
        return {name: merged(part) for name, part in p.items()}

    assert_same_with_gradients(
        lambda: plain_scan(p, x, initial, "gru", training),
        lambda: plain_scan(plain(), x, initial, "gru", False),
        tf.nest.flatten(p),
    )
    np.testing.assert_allclose(cudnn_weights(p), cudnn_weights(plain()), atol=1e-6)
