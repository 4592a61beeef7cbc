"""The thin Keras layer that holds named weights for pure functions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from asrkit.layers._learning import current_learning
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


_initializing: ContextVar[bool] = ContextVar("initializing", default=True)


@contextmanager
def uninitialized() -> Iterator[None]:
    """Let `add_param` make zeros, for a model whose weights are about to be assigned."""
    token = _initializing.set(False)
    try:
        yield
    finally:
        _initializing.reset(token)


def positional_names(weights: list[keras.Variable]) -> dict[str, keras.Variable]:
    """Names for the weights of plain Keras layers. Keras numbers unnamed layers per process, so only the
    order and a weight's last name can be relied on."""
    return {f"{index}/{weight.name}": weight for index, weight in enumerate(weights)}


def _value(weight: keras.Variable) -> tf.Tensor:
    return tf.convert_to_tensor(weight.value)


class Module(keras.layers.Layer):
    """A layer whose weights have path names (`attention/output/kernel`) and are read as a nested dict.

    Make the weights in `build`, with the `add_` methods, and read them with `params`. Plain Keras layers and
    `add_weight` work too. The constructor's arguments are saved with the model, so keep them to JSON values.

    Example:
        class Gate(Module):
            def build(self, input_shape):
                self.add_dense("gate", input_shape[-1], input_shape[-1])

            def call(self, x):
                return x * tf.sigmoid(dense(self.params()["gate"], x))
    """

    # Whether `dense` is all that reads the kernels of `add_dense`, so that LoRA need never form them whole.
    _multiplies_by_dense = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._dense_paths: tuple[str, ...] = ()
        self._own_weights: dict[str, keras.Variable] = {}
        self._given_name: str | None = kwargs.get("name")

    def build(self, input_shape: Any) -> None:
        """Make the weights."""

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The values of the public attributes, and of those that are lists, each with a name."""
        for name, value in vars(self).items():
            if name.startswith("_"):
                continue
            if isinstance(value, list | tuple):
                yield from ((f"{name}_{index}", member) for index, member in enumerate(value))
            else:
                yield name, value

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """Direct sublayers, which `model.summary` lists under this one."""
        return [member for _, member in self._members() if isinstance(member, keras.layers.Layer)]

    def add_param(
        self,
        path: str,
        shape: tuple[int, ...],
        initializer: Any,
        trainable: bool = True,
        *,
        regularizer: Any = None,
    ) -> None:
        """A float32 weight. `initializer` and `regularizer` are Keras's, or their names."""
        *scopes, name = path.split("/")
        initializer = keras.initializers.get(initializer if _initializing.get() else "zeros")
        with ExitStack() as stack:
            for scope in scopes:
                stack.enter_context(keras.name_scope(scope))
            # Not add_weight, which would drop these scopes from the variable's path.
            weight = keras.Variable(initializer, shape, "float32", trainable, autocast=False, name=name)
        weight.regularizer = keras.regularizers.get(regularizer)
        self._own_weights[path] = weight

    def add_dense(self, path: str, inputs: int, outputs: int, bias: bool = True) -> None:
        """`path/kernel` and `path/bias`, for `dense`."""
        self._dense_paths += (f"{path}/kernel",)
        self.add_param(f"{path}/kernel", (inputs, outputs), "glorot_uniform")
        if bias:
            self.add_param(f"{path}/bias", (outputs,), "zeros")

    def add_convolution(self, path: str, size: int, inputs: int, outputs: int, bias: bool = True) -> None:
        self.add_param(f"{path}/kernel", (size, inputs, outputs), "he_uniform")
        if bias:
            self.add_param(f"{path}/bias", (outputs,), "zeros")

    def add_embedding(self, path: str, count: int, dim: int, scale: float) -> None:
        self.add_param(path, (count, dim), keras.initializers.RandomNormal(stddev=scale))

    def add_norm(self, path: str, dim: int) -> None:
        """`path/scale` and `path/bias`, for `layer_norm`."""
        self.add_param(f"{path}/scale", (dim,), "ones")
        self.add_param(f"{path}/bias", (dim,), "zeros")

    def _nested(self, read: Callable[[keras.Variable], Any], read_adapter: Callable[[Any], Any]) -> Params:
        tree: Params = {}
        update = current_learning()
        for path, weight in self._own_weights.items():
            *scopes, name = path.split("/")
            branch = tree
            for scope in scopes:
                branch = branch.setdefault(scope, {})
            branch[name] = read(weight)
            if update and id(weight) in update.adapters:
                branch["lora_down"], branch["lora_up"] = map(read_adapter, update.adapters[id(weight)])
        return tree

    def params(self) -> Params:
        """This layer's own weights, as float32 tensors. Functions cast them to their input's dtype."""
        return self._nested(_value, lambda matrix: matrix)

    def trainable_flags(self) -> Params:
        return self._nested(lambda weight: weight.trainable, lambda _: True)

    def named_weights(self) -> dict[str, keras.Variable]:
        """Every weight here and below, under the name that files store it by."""
        named = dict(self._own_weights)
        for attribute, member in self._members():
            if isinstance(member, keras.Variable):
                named[attribute] = member
            elif isinstance(member, Module):
                prefix = member._given_name or attribute
                named |= {f"{prefix}/{name}": weight for name, weight in member.named_weights().items()}
            elif isinstance(member, keras.layers.Layer):
                own = positional_names(member.weights)
                named |= {f"{attribute}/{name}": weight for name, weight in own.items()}
        # A layer that is shared has one name, and one that no public attribute holds still gets one.
        first_names = {id(weight): name for name, weight in reversed(named.items())}
        others = [weight for weight in self.weights if id(weight) not in first_names]
        return {name: w for name, w in named.items() if first_names[id(w)] == name} | positional_names(others)

    def run(
        self, block: Callable[..., tf.Tensor], x: Any, context: Any, *, training: bool, **constants: Any
    ) -> tf.Tensor:
        """Apply `block(params, x, context, **constants)`, sharing its compiled code with like layers."""
        trainable, update = self.trainable_flags(), current_learning()
        if update and id(self) in update.known:
            return update.known[id(self)]
        if update and not any(tf.nest.flatten(trainable)):
            # In a frozen front part no gradient passes, so nothing is kept for one.
            training = training and any(leaf in update.needs_gradient for leaf in tf.nest.flatten(x))
        half = update.half if update else {}
        params = self._nested(lambda weight: half.get(id(weight), _value(weight)), lambda matrix: matrix)
        with tf.name_scope(self.name):
            y = run_block(block, params, x, context, trainable=trainable, training=training, **constants)
        if update:
            update.outputs[id(self)] = y
        return y


def dense_kernels(layer: keras.layers.Layer) -> list[keras.Variable]:
    """The kernels in and below `layer` to which `dense` can add LoRA as two thin products."""
    if not isinstance(layer, Module):
        return []
    own = [layer._own_weights[path] for path in layer._dense_paths] if layer._multiplies_by_dense else []
    return own + [kernel for sublayer in layer.layers for kernel in dense_kernels(sublayer)]
