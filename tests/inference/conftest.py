import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.runtime._compilation import graph_options
from asrkit.store import save_model
from tests import tiny

STEPS = 350


@pytest.fixture(autouse=True)
def no_published_detector(monkeypatch):
    """It would take a download, and tones are no speech."""
    monkeypatch.setenv("ASRKIT_VAD", "off")


@pytest.fixture(scope="session")
def trained():
    """A streaming model with all three heads, which has learned to read tones."""
    random = np.random.default_rng(0)

    def phrase():
        letters = "".join(random.permutation(list("abcde")))[: random.integers(2, 6)]
        place = random.integers(1, 4)
        return f"{letters[:place]} {letters[place:]}".strip()

    model = tiny.model("causal", "stateless_transducer", "las", "ctc")
    model.frontend.adapt([tiny.speech("abc de")])
    optimizer = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(2e-2, STEPS), global_clipnorm=1.0
    )

    @tf.function(autograph=False)
    def update(batch):
        with graph_options(xla=False), tf.GradientTape() as tape:
            loss = model.mean_loss(batch, training=True)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    optimizer.build(model.trainable_weights)
    for _ in range(STEPS):
        update(tiny.batch([phrase() for _ in range(8)], samples=15000, labels=7))
    return model


@pytest.fixture(scope="session")
def folder(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "model"
    save_model(trained, tiny.TOKENIZER, path)
    return path
