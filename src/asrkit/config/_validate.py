"""From a YAML tree to a `Config`, or to a message that gives the file, line, key and fix."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import pydantic

from asrkit.config import _fields
from asrkit.config._paths import PATH_KEYS, locate
from asrkit.config._schema import Config
from asrkit.config._section import Section
from asrkit.config._yaml import Node, resolve
from asrkit.errors import ConfigError

_MAX_FAULTS_SHOWN = 10
_NUMBER_WITH_COMMA = re.compile(r"[-+]?[0-9.]+,[0-9,.eE+-]+")
_THOUSANDS_WITH_POINT = re.compile(r"[1-9][0-9]{0,2}\.000")
# Words from other toolkits that no spelling distance would find.
_SYNONYMS = {
    "learning_rate": "lr",
    "batch_size": "batch_seconds",
    "epochs": "max_epochs",
    "num_epochs": "max_epochs",
    "output_dir": "run_dir",
    "valid": "dev",
    "validation": "dev",
    "eval": "dev",
    "false": "off",
    "none": "off",
}


def validate(tree: Node) -> Config:
    try:
        return Config.model_validate(_convert(tree, Config, ""))
    except pydantic.ValidationError as error:
        raise ConfigError(_explain(error, tree)) from None


def _convert(node: Node, annotation: Any, key: str) -> Any:
    """Plain values, with each scalar read as the type that its key takes."""
    members, sections = _fields.alternatives(annotation), _fields.sections(annotation)
    if node.is_null:
        if sections and node.value == "":
            if type(None) in members:
                raise _fault(node, key, "is empty. Write {} for its defaults, or null to go without it.")
            return {}
        return None
    if (item := _fields.item_type(annotation)) and (isinstance(node.value, list) or str not in members):
        return [
            _convert(child, item, key) for child in (node.value if isinstance(node.value, list) else [node])
        ]
    if isinstance(node.value, list):
        return [_convert(child, Any, key) for child in node.value]
    if isinstance(node.value, dict):
        if sections:
            return _convert_section(node.value, annotation, key)
        entry = _fields.entry_type(annotation) or Any
        return {name: _convert(child, entry, f"{key}.{name}") for name, child in node.value.items()}
    if path_key := next((name for name in (key, f"{key}.path") if name in PATH_KEYS), None):
        return locate(path_key, node.value, node.place)

    value = node.value if node.quoted else resolve(node.value)
    if int in members and _THOUSANDS_WITH_POINT.fullmatch(node.value):
        raise _fault(node, key, f"{node.value} is ambiguous. Write a whole number with no point.")
    if isinstance(value, bool):
        return value if bool in members or Any in members else node.value
    return node.value if str in members else value


def _convert_section(entries: dict[str, Node], annotation: Any, key: str) -> dict[str, Any]:
    section = _fields.select(annotation, entries["type"].value if "type" in entries else None)
    if section is None:
        names = [_fields.type_name(option) for option in _fields.sections(annotation)]
        given = str(entries["type"].value)[:60]
        message = f"must be one of {', '.join(names)}, not {given!r}.{_suggestion(given, names)}"
        raise _fault(entries["type"], f"{key}.type", message)
    values = {}
    for name, child in entries.items():
        child_key = f"{key}.{name}" if key else name
        if name not in section.model_fields:
            raise _fault(child, child_key, _unknown_key(name, section, key))
        values[name] = _convert(child, section.model_fields[name].annotation, child_key)
    return values


def _unknown_key(name: str, section: type[Section], key: str) -> str:
    everywhere = list(_fields.all_sections(Config))
    if types := [_fields.type_name(s) for at, s in everywhere if at == key and name in s.model_fields]:
        return f"is not a setting of `type: {_fields.type_name(section)}`, only of {', '.join(types)}."
    if spaceless := re.fullmatch(r"(\w+)[:=](\S.*)", name):
        return f"is not a setting. Did you mean `{spaceless[1]}: {spaceless[2]}`?"

    def homes(wanted: str | None) -> list[str]:
        keys = [f"{at}.{wanted}".lstrip(".") for at, s in everywhere if wanted in s.model_fields]
        closest = [home for home in keys if home.startswith(key) or home == name]
        return list(dict.fromkeys([name] if name in keys else closest or keys))

    last = name.rpartition(".")[2]
    near = _nearest(last, section.model_fields, cutoff=0.8)
    found = homes(last)
    if found and not (near and "." not in name):
        parents = [f"under {home.rpartition('.')[0]}" if "." in home else "at the top" for home in found]
        return f"is not a setting here. `{last}` belongs {' or '.join(parents)}, as {found[0]}."
    if near is None:
        found = homes(_nearest(last, {field for _, s in everywhere for field in s.model_fields}, cutoff=0.8))
    if near or (not found and (near := _nearest(last, section.model_fields))):
        found = [f"{key}.{near}".lstrip(".")]
    if found:
        return f"is not a setting. Did you mean {' or '.join(found)}?"
    where = f"under {key}" if key else "at the top"
    return f"is not a setting. Those {where} are: {', '.join(section.model_fields)}."


def _nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    word, known = word.lower().strip("-").replace("-", "_"), sorted(known)
    if _SYNONYMS.get(word) in known:
        return _SYNONYMS[word]
    return next(iter(difflib.get_close_matches(word, known, n=1, cutoff=cutoff)), None)


def _suggestion(word: str, known: Iterable[str]) -> str:
    return f" Did you mean {nearest}?" if (nearest := _nearest(word, known)) else ""


def _fault(node: Node, key: str, message: str) -> ConfigError:
    return ConfigError(f"{node.place}: {key}: {message}")


def _explain(error: pydantic.ValidationError, tree: Node) -> str:
    faults: dict[str, tuple[Node, list[Any]]] = {}
    for detail in error.errors():
        node, key = tree, ""
        for step in detail["loc"]:  # A step that is not in the tree names a member of a union.
            if isinstance(node.value, dict) and step in node.value:
                node, key = node.value[str(step)], f"{key}.{step}"
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node, key = node.value[step], f"{key}[{step}]"
        if detail["type"] == "missing" and isinstance(name := detail["loc"][-1], str):
            key += ".data.train" if detail["loc"] == ("data",) else f".{name}"
        faults.setdefault(key.lstrip("."), (node, []))[1].append(detail)
    return "\n".join(
        f"{node.place}: {key}: {_describe(node, details)}"
        for key, (node, details) in list(faults.items())[:_MAX_FAULTS_SHOWN]
        # A list whose items were refused is also reported as too short.
        if not any(other.startswith(f"{key}[") for other in faults)
    )


def _describe(node: Node, details: list[Any]) -> str:
    first = details[0]
    if first["type"] == "missing":
        return (
            "is required. Add it." if isinstance(first["loc"][-1], str) else "needs more values in its list."
        )
    if first["type"] == "value_error":
        return f"{first['ctx']['error']}."
    if first["type"] == "too_short":
        return "needs at least one value."
    if first["type"] == "too_long":
        return f"takes {first['ctx']['max_length']} values, not {first['ctx']['actual_length']}."
    wanted = " or ".join(dict.fromkeys(_wanted(d) for d in details if d["type"] != "too_short"))
    if not isinstance(node.value, str):
        return f"must be {wanted}, not a {'list' if isinstance(node.value, list) else 'section'}."
    message = f"must be {wanted}, not {repr(node.value[:60]) if node.value else 'empty'}."
    if _NUMBER_WITH_COMMA.fullmatch(node.value):
        return f"{message} Write numbers with a decimal point and no commas, and lists in [brackets]."
    return message + _suggestion(node.value, re.findall(r"'(\w+)'", wanted))


def _wanted(detail: Any) -> str:
    if detail["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return "a section of `key: value` lines"
    if detail["type"] == "string_pattern_mismatch":
        return "an import path such as my_package.parts:MyClass"
    plain = {"int": "a whole number", "float": "a number", "bool": "true or false", "path": "a path"}
    plain |= {"string": "text", "tuple": "a list"}
    return plain.get(detail["type"].split("_")[0], detail["msg"].removeprefix("Input should be "))
