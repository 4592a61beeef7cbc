"""Write docs/config-reference.md from the schema."""

import inspect
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from asrkit.config import Config, Mark, _fields
from asrkit.config._section import Section

PAGE = Path(__file__).resolve().parents[1] / "docs" / "config-reference.md"

_INTRODUCTION = """\
# Config reference

Every setting, generated from the schema by `make docs`.
Where a default is *chosen*, [the plan](plan.md) says how.
[Configuration](configuration.md) explains files, bases, paths and overrides.
"""
_NAMES = {
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    bool: "`true`, `false`",
    Any: "anything",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render() -> str:
    places: dict[type[Section], list[str]] = {}
    for key, section in _fields.all_sections(Config):
        places.setdefault(section, []).append(key)
    return "\n".join([_INTRODUCTION, *(line for item in places.items() for line in _section(*item))])


def _section(section: type[Section], keys: list[str]) -> Iterator[str]:
    title = ", ".join(f"`{key}`" for key in keys if key) or "Top level"
    if kind := section.model_fields.get("type"):
        title += f" with `type: {_fields.type_name(section)}`{'' if kind.is_required() else ' (the default)'}"
    yield from [f"## {title}", "", inspect.getdoc(section) or "", ""]
    yield from ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    for name, field in section.model_fields.items():
        if name != "type":
            meaning = " ".join((field.description or _summary(field)).split())
            takes = _takes(field.annotation, field.metadata)
            yield f"| `{name}` | {takes} | {_default(name, field)} | {meaning} |"
    yield ""


def _summary(field: FieldInfo) -> str:
    """A key that holds a section is described by it. Any other needs a docstring of its own."""
    options = _fields.sections(field.annotation)
    if len(options) > 1:
        return f"By `type`: {', '.join(f'`{_fields.type_name(option)}`' for option in options)}."
    [section] = options
    return (inspect.getdoc(section) or "").partition(". ")[0].rstrip(".") + "."


def _default(name: str, field: FieldInfo) -> str:
    if Mark.CHOSEN in field.metadata:
        return "*chosen*"
    if field.is_required():
        return "" if name == "run_dir" else "required"  # The loader names the run after its file.
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Section):
        return ""
    return "`{}`".format(re.sub(r'"(\w+)"', r"\1", json.dumps(value)))


def _takes(annotation: Any, constraints: Sequence[Any] = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        extras = [inner for extra in arguments[1:] for inner in getattr(extra, "metadata", [extra])]
        return _takes(arguments[0], extras)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is tuple:
        return f"[{_takes(arguments[0])}, …]" if arguments[-1] is ... else f"two of: {_takes(arguments[0])}"
    if origin is dict:
        return f"map of {_takes(arguments[0])} to {_takes(arguments[1])}"
    if arguments:
        return ", or ".join(dict.fromkeys(_takes(a) for a in arguments if a is not type(None)))
    bounds = [f"{sign} {getattr(c, b)}" for c in constraints for b, sign in _BOUNDS.items() if hasattr(c, b)]
    return "section" if _fields.sections(annotation) else f"{_NAMES[annotation]} {', '.join(bounds)}".strip()


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
