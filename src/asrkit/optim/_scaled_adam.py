"""ScaledAdam (Yao et al. 2023, section 3.5): Adam's step times a weight's own size, which also learns."""

import math
from collections.abc import Sequence

import tensorflow as tf

from asrkit.optim._clipping import Clipping, State
from asrkit.optim._rules import Slots, UpdateRule

_SMALLEST, _LARGEST, _LARGEST_SCALAR = 1e-5, 3.0, 10.0  # Limits on a root mean square.
_SCALAR_RATE = 0.1  # A factor on the rate, for scalars and for sizes.
_SIZE_PERIOD, _LARGEST_SIZE_STEP = 4, 0.1
_NORMS_KEPT, _EARLY_ESTIMATES = 100, (10, 20, 40)


class ScaledAdam(UpdateRule):
    """Its momentum is over the steps, rate included. So it defines `step`, and no `direction`."""

    slots = ("velocity", "variance")

    def __init__(self, betas: tuple[float, float], epsilon: float, clipping_scale: float | None) -> None:
        self.betas, self.epsilon, self.clipping_scale = betas, epsilon, clipping_scale

    def initial_state(self, names: Sequence[str], shape: tuple[int, ...]) -> Slots:
        state = super().initial_state(names, shape)
        if math.prod(shape) > 1:
            each = tf.zeros([len(names)] + [1] * len(shape))
            state |= dict.fromkeys(("size", "size_gradient", "size_square", "size_variance"), each)
        return state

    def clipping(self, limit: float | None) -> Clipping:
        return MedianClipping(limit, self.clipping_scale) if self.clipping_scale else Clipping(limit)

    def step(
        self,
        gradient: tf.Tensor,
        slots: Slots,
        *,
        weights: tf.Tensor,
        count: tf.Tensor,
        names: Sequence[str],
        lr: tf.Tensor,
    ) -> tuple[tf.Tensor, Slots]:
        first, second = self.betas
        after = {"variance": second * slots["variance"] + (1 - second) * tf.square(gradient)}
        correction = 1 - tf.pow(second, count)
        correction = tf.where(correction < 0.99, correction, 1.0)  # As icefall has it.
        step = -lr * gradient / (tf.sqrt(after["variance"] / correction) + self.epsilon)
        if is_scalar := "size" not in slots:
            step *= _SCALAR_RATE
        else:
            growth, of_size = self._growth(gradient, slots, weights, count, lr)
            step = step * tf.maximum(of_size["size"], _SMALLEST) + growth * weights
            after |= of_size
        after["velocity"] = first * slots["velocity"] + (1 - first) * step
        stepped = weights + after["velocity"]
        return tf.clip_by_value(stepped, -_LARGEST_SCALAR, _LARGEST_SCALAR) if is_scalar else stepped, after

    def _growth(
        self, gradient: tf.Tensor, slots: Slots, weights: tf.Tensor, count: tf.Tensor, lr: tf.Tensor
    ) -> tuple[tf.Tensor, Slots]:
        """Adam on the logarithm of each weight's size, which steps at every fourth update."""
        axes, decay = list(range(1, weights.shape.rank)), self.betas[1] ** _SIZE_PERIOD
        is_due = count % _SIZE_PERIOD == 0
        size = tf.sqrt(tf.reduce_mean(tf.square(weights), axes, keepdims=True))
        size = tf.where(is_due | (count == 1), size, slots["size"])
        of_size = tf.reduce_sum(weights * gradient, axes, keepdims=True)
        total, square = slots["size_gradient"] + of_size, slots["size_square"] + tf.square(of_size)

        variance = decay * slots["size_variance"] + (1 - decay) * square / _SIZE_PERIOD
        correction = tf.sqrt(1 - tf.pow(decay, count / _SIZE_PERIOD))
        growth = -lr * _SCALAR_RATE * correction * total / (tf.sqrt(variance) + self.epsilon)
        growth = tf.clip_by_value(growth, -_LARGEST_SIZE_STEP, _LARGEST_SIZE_STEP)
        # A weight that is larger already, as some of Whisper's are, only stops growing.
        growth = tf.minimum(growth, tf.nn.relu(_LARGEST / tf.maximum(size, _SMALLEST) - 1))
        return tf.where(is_due & (size >= _SMALLEST), growth, 0.0), {
            "size": size,
            "size_gradient": tf.where(is_due, 0.0, total),
            "size_square": tf.where(is_due, 0.0, square),
            "size_variance": tf.where(is_due, variance, slots["size_variance"]),
        }


class MedianClipping(Clipping):
    """Holds the norm to `scale` times the median of recent ones, and to `limit` too.

    That norm is of the gradients times their weights' sizes, since the steps are.
    """

    def __init__(self, limit: float | None, scale: float) -> None:
        super().__init__(limit)
        self.scale = scale

    def initial_state(self) -> State:
        return {"norms": tf.zeros([_NORMS_KEPT]), "threshold": tf.constant(0.0), "step": tf.constant(0.0)}

    def __call__(
        self, norm: tf.Tensor, state: State, *, gradients: Sequence[tf.Tensor], slots: Sequence[State]
    ) -> tuple[tf.Tensor | float, State]:
        fixed, _ = super().__call__(norm, state, gradients=gradients, slots=slots)
        sized = (x * own.get("size", _SCALAR_RATE) for x, own in zip(gradients, slots, strict=True))
        norm, step = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(x)) for x in sized])), state["step"]
        # The first update finds no sizes yet, so its norm does not count.
        is_its_place = (tf.range(float(_NORMS_KEPT)) == step % _NORMS_KEPT) & (step > 0)
        norms = tf.where(is_its_place, norm, state["norms"])

        is_early = tf.reduce_any(step == tf.constant(_EARLY_ESTIMATES, tf.float32))
        known = tf.cast(tf.minimum(step, _NORMS_KEPT), tf.int32)
        median = tf.gather(tf.sort(norms, direction="DESCENDING"), tf.maximum(known - 1 - known // 4 * 2, 0))
        estimate = self.scale * median * tf.where(is_early, 2.0, 1.0)  # Few norms are a poor guide.
        threshold = tf.where(is_early | (step % _NORMS_KEPT == 0), estimate, state["threshold"])
        factor = tf.where((threshold > 0) & (norm > threshold), threshold / norm, 1.0)
        return tf.minimum(factor, fixed), {"norms": norms, "threshold": threshold, "step": step + 1}
