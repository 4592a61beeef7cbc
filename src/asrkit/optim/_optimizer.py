"""One device's optimizer: the state of the rule, the clipping and the running average, and their step."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from asrkit.config import OptimizerSettings
from asrkit.optim._clipping import Clipping
from asrkit.optim._rules import Slots
from asrkit.optim._stacks import Stack

Variables = dict[str, tf.Variable]

NORMS = ("weight_norm", "gradient_norm", "update_norm")
_AVERAGE, _COUNT, _CLIPPING = "average", "count", "clipping"


class Optimizer:
    """It holds no state itself: `new_state` makes one for each device, and the other methods take it.

    Args:
        stacks: Those that wait come last.
        average_steps: About how many updates the running average of the weights spans; 0 for none.
    """

    def __init__(
        self, stacks: Sequence[Stack], clipping: Clipping, settings: OptimizerSettings, average_steps: int
    ) -> None:
        self._stacks, self._clipping = list(stacks), clipping
        self._weight_decay, self._average_steps = settings.weight_decay, average_steps

    def new_state(self) -> dict:
        """Variables on the current device. Weights that wait have a count of updates of their own."""

        def variables(values: Mapping[str, tf.Tensor]) -> Variables:
            return {name: tf.Variable(value, trainable=False) for name, value in values.items()}

        stacks = []
        for stack in self._stacks:
            slots = stack.rule.initial_state(stack.names, stack.shape)
            average = {_AVERAGE: tf.zeros(stack.stacked_shape)} if self._average_steps else {}
            stacks.append(variables(slots | average))
        return {
            "stacks": stacks,
            _COUNT: [tf.Variable(0.0, trainable=False) for _ in range(2)],
            _CLIPPING: variables(self._clipping.initial_state()),
        }

    def step(
        self,
        state: dict,
        weights: Sequence[tf.Tensor],
        gradients: Sequence[tf.Tensor],
        *,
        norm: tf.Tensor,
        lr: tf.Tensor,
        go: tf.Tensor,
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Step the first stacks, as many as are given. Unless `go`, nothing changes.

        Returns:
            Each stack's new weights, and `[3, weights]`: the squares of each weight's `NORMS`.
        """
        stacks = self._stacks[: len(weights)]
        variables = state["stacks"][: len(weights)]
        before = [_read(each) for each in variables]
        factor, clipping = self._clipping(norm, _read(state[_CLIPPING]), gradients=gradients, slots=before)
        _assign(state[_CLIPPING], clipping, go)
        counts = {waits: state[_COUNT][waits] + 1 for waits in {stack.waits for stack in stacks}}

        stepped, squares = [], []
        for stack, own, slots, old, gradient in zip(
            stacks, variables, before, weights, gradients, strict=True
        ):
            new, slots = self._step_stack(stack, slots, old, gradient * factor, lr, counts[stack.waits])
            _assign(own, slots, go)
            stepped.append(tf.where(go, new, old))
            axes = list(range(1, old.shape.rank))
            squares.append(tf.stack([tf.reduce_sum(x * x, axes) for x in (old, gradient, stepped[-1] - old)]))
        for waits, count in counts.items():
            state[_COUNT][waits].assign(tf.where(go, count, count - 1))
        return stepped, tf.concat(squares, 1)

    def _step_stack(
        self,
        stack: Stack,
        slots: Slots,
        weights: tf.Tensor,
        gradient: tf.Tensor,
        lr: tf.Tensor,
        count: tf.Tensor,
    ) -> tuple[tf.Tensor, Slots]:
        rule = stack.rule
        decay = rule.default_decay if self._weight_decay is None else self._weight_decay
        decay = decay if len(stack.shape) > 1 else 0.0
        if decay and not rule.decoupled_decay:
            gradient += decay * weights
        own = {name: value for name, value in slots.items() if name != _AVERAGE}
        if set(stack.lr_multipliers) != {1.0}:
            lr *= np.array(stack.lr_multipliers, np.float32).reshape([-1] + [1] * len(stack.shape))
        updated, after = rule.step(gradient, own, weights=weights, count=count, names=stack.names, lr=lr)
        if decay and rule.decoupled_decay:
            updated -= lr * decay * weights
        if not self._average_steps:
            return updated, after
        # Early on, the window is the last fifth or so of the run, so the random start soon leaves it.
        share = tf.clip_by_value(5 / count, 1 / self._average_steps, 1.0)
        return updated, after | {_AVERAGE: (1 - share) * slots[_AVERAGE] + share * updated}

    def arrays(self, state: dict) -> dict[str, np.ndarray]:
        """The state as `slot/weight`, so that it does not depend on how weights are stacked."""
        arrays = {f"{_CLIPPING}/{name}": np.asarray(x.numpy()) for name, x in state[_CLIPPING].items()}
        for stack, variables in zip(self._stacks, state["stacks"], strict=True):
            count = np.asarray(state[_COUNT][stack.waits].numpy())
            arrays |= {f"{_COUNT}/{name}": count for name in stack.names}
            for slot, variable in variables.items():
                rows = zip(stack.names, variable.numpy(), strict=True)
                arrays |= {f"{slot}/{name}": np.asarray(row) for name, row in rows}
        return arrays

    def restore(
        self, state: dict, arrays: Mapping[str, np.ndarray], weight: Callable[[str], np.ndarray]
    ) -> None:
        """Take up `arrays`. Averaging that was off starts from the weights, and other new state afresh."""
        for name, variable in state[_CLIPPING].items():
            if f"{_CLIPPING}/{name}" in arrays:
                variable.assign(arrays[f"{_CLIPPING}/{name}"])
        for stack, variables in zip(self._stacks, state["stacks"], strict=True):
            state[_COUNT][stack.waits].assign(arrays[f"{_COUNT}/{stack.names[0]}"])
            for slot, variable in variables.items():
                if f"{slot}/{stack.names[0]}" in arrays:
                    variable.assign(np.stack([arrays[f"{slot}/{name}"] for name in stack.names]))
                elif slot == _AVERAGE:
                    variable.assign(np.stack([weight(name) for name in stack.names]))

    def averages(self, state: dict) -> dict[str, np.ndarray]:
        """The running average of each weight that has one yet."""
        averages: dict[str, np.ndarray] = {}
        for stack, variables in zip(self._stacks, state["stacks"], strict=True):
            if state[_COUNT][stack.waits].numpy():
                averages |= dict(zip(stack.names, variables[_AVERAGE].numpy(), strict=True))
        return averages

    def stored_averages(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The same, from a checkpoint's arrays."""
        names = (name for stack in self._stacks for name in stack.names)
        return {name: arrays[f"{_AVERAGE}/{name}"] for name in names if arrays[f"{_COUNT}/{name}"]}


def _read(variables: Variables) -> Slots:
    return {name: variable.read_value() for name, variable in variables.items()}


def _assign(variables: Variables, values: Slots, go: tf.Tensor) -> None:
    for name, value in values.items():
        variables[name].assign(tf.where(go, value, variables[name]))
