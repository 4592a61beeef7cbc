"""A file, its bases and the overrides, merged into one tree."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrkit.config import _fields
from asrkit.config._paths import expand
from asrkit.config._recipes import find_config, run_name
from asrkit.config._relocation import follow_move
from asrkit.config._schema import Config
from asrkit.config._validate import validate
from asrkit.config._yaml import MAX_DEPTH, Node, Place, parse_yaml, read_yaml
from asrkit.errors import ConfigError


def load_config(
    path_or_recipe_name: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()
) -> Config:
    """Read a YAML file or a recipe, apply `key.path=value` overrides, and make local paths absolute.

    With no file, the overrides say everything, and the run is `runs/default` unless they name another.

    Raises:
        ConfigError: with the file, line and key at fault.
    """
    file, tree = None, Node({}, Place())
    if path_or_recipe_name is not None:
        file = find_config(os.path.expanduser(path_or_recipe_name), Path())
        tree = follow_move(_read_with_bases(file, ()), file)
    for override in [overrides] if isinstance(overrides, str) else overrides:
        tree = _merge(tree, _parse_override(override), Config)
    assert isinstance(tree.value, dict)
    name = run_name(file) if file else "default"
    run_dir = Node(f"runs/{name}".replace("$", "$$"), Place(file))
    return validate(Node({"run_dir": run_dir} | tree.value, Place(file)))


def _read_with_bases(file: Path, heirs: tuple[Path, ...]) -> Node:
    tree = read_yaml(file)
    if not isinstance(tree.value, dict):
        raise ConfigError(f"{tree.place}: is not a config, which holds `key: value` lines.")
    base = tree.value.pop("base", None)
    if base is None or base.is_null:
        return tree
    if not isinstance(base.value, str):
        raise ConfigError(f"{base.place}: base: must be one file or recipe name.")
    where = f"{base.place}: base"
    base_file = find_config(expand(base.value, where), file.parent, f"{where}: ")
    chain = (*heirs, file)
    if any(base_file.samefile(heir) for heir in chain):
        circle = " -> ".join(map(str, (*chain, base_file)))
        raise ConfigError(f"{where}: the files inherit in a circle: {circle}. Remove one `base`.")
    if len(chain) > MAX_DEPTH:
        raise ConfigError(f"{where}: passes the limit of {MAX_DEPTH} bases.")
    inherited = _read_with_bases(base_file, chain)
    return _merge(inherited, tree, Config)


def _parse_override(override: str) -> Node:
    key, equals, text = (part.strip() for part in override.partition("="))
    names = key.split(".", MAX_DEPTH)
    if not equals or not all(names):
        raise ConfigError(f"command line: {override!r} is not of the form key.path=value.")
    # Anything else is taken as it stands, so that a path may hold `#` or `: `.
    node = parse_yaml(text, None) if text.startswith(("[", "{", "'", '"')) else Node(text, Place())
    for name in reversed(names):
        node = Node({name: node}, Place())
    return node


def _merge(old: Node, new: Node, annotation: Any) -> Node:
    if new.value == "" and new.is_null and _fields.sections(annotation) == _fields.alternatives(annotation):
        return old  # A heading whose lines are all commented out.
    if not isinstance(old.value, dict) or not isinstance(new.value, dict) or _fields.item_type(annotation):
        return new
    section = _fields.select(annotation, old.value["type"].value if "type" in old.value else None)
    if "type" in new.value and _fields.select(annotation, new.value["type"].value) is not section:
        return new
    entries = dict(old.value)
    for name, node in new.value.items():
        field = section.model_fields.get(name) if section else None
        # Popped, so that the later file's entries come last where order counts.
        entries[name] = (
            _merge(entries.pop(name), node, field.annotation if field else Any) if name in entries else node
        )
    return Node(entries, new.place)
