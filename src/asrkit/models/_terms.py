"""From the losses of a batch's rows to each utterance's share of an update."""

from collections.abc import Sequence

import tensorflow as tf

from asrkit.data import Batch
from asrkit.errors import ModelError
from asrkit.models._head import Losses


def named_terms(name: str, result: tf.Tensor | Losses) -> Losses:
    """A head's losses as they are logged: its total under `name`, and its other terms as `name_term`."""
    if not isinstance(result, dict):
        return {name: result}
    if name not in result and "loss" not in result:
        raise ModelError(f'The head {name} gives the terms {sorted(result)}. Give its total as "loss" too.')
    terms = {}
    for key, value in result.items():
        if key == "loss":
            terms[name] = value
        else:
            terms[key if key == name or key.startswith(f"{name}_") else f"{name}_{key}"] = value
    return terms


def one_per_row(name: str, loss: tf.Tensor) -> tf.Tensor:
    """`loss` in float32, if it is `[B]`."""
    if not tf.is_tensor(loss) or loss.shape.rank not in (1, None):
        found = f"has the shape {loss.shape}" if tf.is_tensor(loss) else f"is a {type(loss).__name__}"
        raise ModelError(
            f"The term {name!r} {found}. Give one value for each utterance, [B], so that padding and the "
            "number of devices cannot change it."
        )
    return tf.cast(loss, tf.float32)


def label_counts(batch: Batch) -> tf.Tensor:
    """`[B]`: each utterance's labels, plus one. An update's loss is divided by their sum."""
    return tf.cast(batch.label_lengths + 1, tf.float32)


def per_utterance(losses: Losses, added: Sequence[tf.Tensor], batch: Batch, counts: tf.Tensor) -> Losses:
    """`[B]` terms with the total first: views averaged, `added` losses included, and filler rows at zero.

    Args:
        added: Keras's `layer.losses`. One with a batch axis counts for each utterance. A scalar counts once
            in an update, so each utterance gets the share of it that it has of `counts`.
    """
    weights = tf.cast(batch.weights, tf.float32)

    def over_views(name: str, loss: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.reshape(one_per_row(name, loss), [-1, tf.size(weights)]), 0)

    if "loss" not in losses:
        raise ModelError(f'The objective gives the terms {sorted(losses)}. Give its total as "loss" too.')
    terms = {name: over_views(name, losses[name]) for name in sorted(losses, key=lambda name: name != "loss")}
    if added:
        shares = [
            over_views("added", tf.reduce_sum(loss, list(range(1, loss.shape.rank))))
            if loss.shape.rank
            else counts * tf.cast(loss, tf.float32)
            for loss in map(tf.convert_to_tensor, added)
        ]
        terms["added"] = tf.add_n(shares)
        terms["loss"] += terms["added"]
    return {name: tf.where(weights > 0, term, 0.0) * weights for name, term in terms.items()}
