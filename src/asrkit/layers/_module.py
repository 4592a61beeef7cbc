"""The thin Keras layer that holds named weights for pure functions."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import keras
import tensorflow as tf

from asrkit.runtime import run_block

Params = dict[str, Any]
State = dict[str, tf.Tensor]

register = keras.saving.register_keras_serializable(package="asrkit")


def one_of(name: str, value: Any, choices: tuple) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def scoped(prefix: str, state: State) -> State:
    """A part's state under names that are unique in the whole; `unscoped` takes it out again."""
    return {f"{prefix}_{name}": value for name, value in state.items()}


def unscoped(prefix: str, state: State) -> State:
    start = f"{prefix}_"
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}


class Module(keras.layers.Layer):
    """A layer whose weights have path names (`attention/output/kernel`) and are read as a nested dict."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._own_weights: dict[str, keras.Variable] = {}

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """Direct sublayers, which `model.summary` lists under this one."""
        attributes = [value for name, value in vars(self).items() if not name.startswith("_")]
        members = [x for value in attributes for x in (value if isinstance(value, list) else [value])]
        return [member for member in members if isinstance(member, keras.layers.Layer)]

    def add_param(self, path: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True) -> None:
        *scopes, name = path.split("/")
        with ExitStack() as stack:
            for scope in scopes:
                stack.enter_context(keras.name_scope(scope))
            # Not add_weight, which would drop these scopes from the variable's path.
            self._own_weights[path] = keras.Variable(
                keras.initializers.get(initializer), shape, "float32", trainable, autocast=False, name=name
            )

    def add_dense(self, path: str, inputs: int, outputs: int) -> None:
        self.add_param(f"{path}/kernel", (inputs, outputs), "glorot_uniform")
        self.add_param(f"{path}/bias", (outputs,), "zeros")

    def add_convolution(self, path: str, size: int, inputs: int, outputs: int, bias: bool = True) -> None:
        self.add_param(f"{path}/kernel", (size, inputs, outputs), "he_uniform")
        if bias:
            self.add_param(f"{path}/bias", (outputs,), "zeros")

    def add_embedding(self, path: str, count: int, dim: int, scale: float) -> None:
        self.add_param(path, (count, dim), keras.initializers.RandomNormal(stddev=scale))

    def add_norm(self, path: str, dim: int) -> None:
        self.add_param(f"{path}/scale", (dim,), "ones")
        self.add_param(f"{path}/bias", (dim,), "zeros")

    def _nested(self, read: Callable[[keras.Variable], Any]) -> Params:
        tree: Params = {}
        for path, weight in self._own_weights.items():
            *scopes, name = path.split("/")
            branch = tree
            for scope in scopes:
                branch = branch.setdefault(scope, {})
            branch[name] = read(weight)
        return tree

    def params(self) -> Params:
        """This layer's own weights, as float32 tensors. Functions cast them to their input's dtype."""
        return self._nested(lambda weight: tf.convert_to_tensor(weight.value))

    def trainable_flags(self) -> Params:
        return self._nested(lambda weight: weight.trainable)

    def named_weights(self) -> dict[str, keras.Variable]:
        """Every weight here and below, under the name that files store it by."""
        named = dict(self._own_weights)
        for layer in self.layers:
            named |= {f"{layer.name}/{name}": weight for name, weight in layer.named_weights().items()}
        return named

    def run(
        self, block: Callable[..., tf.Tensor], x: Any, context: Any, *, training: bool, **constants: Any
    ) -> tf.Tensor:
        """Apply `block(params, x, context, **constants)`, sharing its compiled code with like layers."""
        trainable = self.trainable_flags()
        with tf.name_scope(self.name):
            return run_block(
                block, self.params(), x, context, trainable=trainable, training=training, **constants
            )
