"""Settings written back out, and compared."""

from collections.abc import Mapping
from typing import Any

import yaml

from asrkit.config._paths import PATH_KEYS, absolute, is_name
from asrkit.config._schema import Config
from asrkit.config._yaml import resolve


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML quotes by the rules of YAML 1.1, under which `1e3` is text already.
        needs_quotes = not isinstance(resolve(text), str) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def dump_config(config: Config) -> str:
    """The settings that are set, as YAML that loads back equal from any folder."""
    values = _with_absolute_paths(config.model_dump(mode="json", exclude_unset=True), "")
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _with_absolute_paths(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _with_absolute_paths(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(item, key) for item in value]
    if key in PATH_KEYS and value is not None:
        return (value if is_name(key, value) else absolute(value)).replace("$", "$$")
    return value


def differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """`{dotted key: (old, new)}` between two nested dicts. Lists compare whole; a missing key is None."""
    found: dict[str, tuple[Any, Any]] = {}
    for key in {**a, **b}:
        old, new = a.get(key), b.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found |= {f"{key}.{inner}": pair for inner, pair in differences(old, new).items()}
        elif _with_lists(old) != _with_lists(new):
            found[key] = (old, new)
    return found


def _with_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value
