"""A run's own copy of its settings holds absolute paths, which must follow the run when it is moved."""

import dataclasses
import json
import os
from pathlib import Path

from asrkit._console import log
from asrkit.config._paths import PATH_KEYS
from asrkit.config._yaml import Node


def follow_move(tree: Node, file: Path) -> Node:
    """If `file` lies in the run that it describes, but names where that run was, point it at what moved."""
    folder = file.absolute().parent
    written = tree.value.get("run_dir") if isinstance(tree.value, dict) else None
    if written is None or not isinstance(written.value, str):
        return tree
    old = Path(written.value.replace("$$", "$"))
    if str(old) not in _recorded_places(folder) or os.path.realpath(old) == os.path.realpath(folder):
        return tree
    log.info("The run has moved from %s, and goes on in %s.", old, folder)
    # Whatever lay beside the run may have moved with it, as far up as the two paths have the same shape.
    moves = [(old, folder), *zip(old.parents, folder.parents, strict=False)]
    return _rebased(tree, "", moves)


def _recorded_places(folder: Path) -> set[str]:
    """The `run_dir` that the folder's checkpoints were written with."""
    places = set()
    for record in folder.glob("checkpoints/step-*/checkpoint.json"):
        try:
            places.add(json.loads(record.read_bytes())["identity"]["config"]["run_dir"])
        except (OSError, ValueError, KeyError, TypeError):
            continue  # The trainer reports a damaged checkpoint, and sets it aside.
    return places


def _rebased(node: Node, key: str, moves: list[tuple[Path, Path]]) -> Node:
    if isinstance(node.value, dict):
        entries = {name: _rebased(x, f"{key}.{name}".lstrip("."), moves) for name, x in node.value.items()}
        return dataclasses.replace(node, value=entries)
    if isinstance(node.value, list):
        return dataclasses.replace(node, value=[_rebased(item, key, moves) for item in node.value])
    path = Path(node.value.replace("$$", "$"))
    if key not in PATH_KEYS or (key != "run_dir" and os.path.exists(path)):
        return node
    for old, new in moves:
        if path.is_relative_to(old) and os.path.exists(moved := new / path.relative_to(old)):
            return dataclasses.replace(node, value=str(moved).replace("$", "$$"))
    return node
