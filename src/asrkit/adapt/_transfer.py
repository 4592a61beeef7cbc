"""Carrying a trained model's weights into the model that a run starts with."""

from collections.abc import Collection

import numpy as np

from asrkit._console import log
from asrkit.adapt._names import describe, token_axes
from asrkit.errors import ModelError
from asrkit.models import SpeechModel
from asrkit.pretrained import StoredModel
from asrkit.text import Tokenizer


def transfer(
    start: StoredModel, model: SpeechModel, tokenizer: Tokenizer, source: str, *, extended: bool = False
) -> list[str]:
    """Copy what fits, by name. With a new vocabulary, tokens that stay keep their rows.

    In one that is `extended`, an added token starts as the mean of those that spelled it before.

    Returns:
        The names of the weights that were copied whole.
    """
    axes = token_axes(model)
    old_ids = {piece: index for index, piece in enumerate(start.tokenizer.pieces)}
    staying = {new: old_ids[piece] for new, piece in enumerate(tokenizer.pieces) if piece in old_ids}
    staying[tokenizer.blank] = start.tokenizer.blank
    new_vocabulary = tokenizer.pieces != start.tokenizer.pieces
    spellings = _old_spellings(start.tokenizer, tokenizer, staying) if extended else {}

    weights, loaded, carried = model.named_weights(), [], []
    for name in filter(start.weights.__contains__, weights):
        weight, old = weights[name], start.weights[name]
        if new_vocabulary and name in axes:
            fresh, old = np.moveaxis(np.array(weight.numpy()), axes[name], 0), np.moveaxis(old, axes[name], 0)
            if fresh.shape[1:] == old.shape[1:]:
                fresh[list(staying)] = old[list(staying.values())]
                for token, parts in spellings.items():
                    fresh[token] = old[parts].mean(0)
                weight.assign(np.moveaxis(fresh, 0, axes[name]))
                carried.append(name)
        elif old.shape == tuple(weight.shape):
            weight.assign(old)
            loaded.append(name)
        elif name.split("/")[0] not in model.heads:
            raise ModelError(
                f"init_from: {name} has the shape {old.shape} in {source}, but {tuple(weight.shape)} in this "
                "config. Leave model.frontend and model.encoder out of the config, to take that model's own."
            )
    if not any(name.startswith("encoder/") for name in loaded):
        raise ModelError(
            f"init_from: no weight of the encoder in {source} fits this config's encoder. "
            "Leave model.encoder out of the config, to take that model's own."
        )

    log.info("From %s:", source)
    log.info("  loaded    %s", describe(loaded, weights))
    if carried:
        log.info(
            "  carried   %d of %d tokens, in %s",
            len(staying),
            tokenizer.vocab_size,
            describe(carried, weights),
        )
    log.info("  new       %s", describe(weights.keys() - {*loaded, *carried}, weights))
    if unused := start.weights.keys() - weights.keys():
        log.info("  not used  %s", describe(unused, start.weights))
    return loaded


def _old_spellings(old: Tokenizer, new: Tokenizer, staying: Collection[int]) -> dict[int, list[int]]:
    """For each added token, the old ids of its text. Where there are none, all ids: an average token."""
    spellings, old_pieces = {}, old.piece_bytes()
    for token, piece in enumerate(new.piece_bytes()):
        if token not in staying:
            ids = [index for index in old.encode(piece.decode(errors="ignore")) if old_pieces[index].strip()]
            spellings[token] = ids or list(range(old.vocab_size))
    return spellings
