"""YAML as a tree whose nodes know where they were written. Scalars stay text until the schema is known."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from asrkit._textfiles import read_text
from asrkit.errors import ConfigError, CorpusError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}|0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_TAGS = {"", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_NO_BREAK_SPACE = "holds a no-break space (U+00A0). Type a plain space there, or quote a value that needs it."
# What pasting from a page or a chat leaves behind, and the parser would misread or explain badly.
_SLIPS = {
    r"^ *\t": "is indented with a tab. Indent with plain spaces.",
    r"^ *([^\S \n])": "is indented with the character U+{:04X}. Indent with plain spaces.",
    r"^```": "is a Markdown code fence. Remove the lines with ```.",
    r"^ *(?:- +)?[\w.]+:\xa0": _NO_BREAK_SPACE,
    f"({yaml.reader.Reader.NON_PRINTABLE.pattern})": "holds the control character U+{:04X}. Remove it.",
}


@dataclasses.dataclass(frozen=True)
class Place:
    """A line of a file, or with no file, the command line."""

    file: Path | None = None
    line: int | None = None

    def __str__(self) -> str:
        if self.file is None:
            return "command line"
        return f"{self.file}, line {self.line}" if self.line else str(self.file)


@dataclasses.dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    place: Place
    quoted: bool = False

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and not self.quoted and resolve(self.value) is None


def resolve(text: str) -> Any:
    """What an unquoted scalar means in YAML 1.2, where `no` and `off` are text and `1e-3` is a number."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text, 0 if text[:2] in ("0x", "0o") else 10)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def read_yaml(file: Path) -> Node:
    try:
        text = read_text(file)
    except CorpusError as error:
        raise ConfigError(str(error)) from error
    return parse_yaml(text, file)


def parse_yaml(text: str, file: Path | None) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"{Place(file)}: is longer than the limit of {MAX_CHARACTERS:,} characters.")
    # On a blank line or before a comment, any white space is harmless.
    text = re.sub(r"(?m)^[^\S\n]+(?=#|$)", lambda indent: " " * indent[0].count(" "), text)
    for pattern, fault in _SLIPS.items():
        if slip := re.search(pattern, text, re.MULTILINE):
            place = Place(file, text.count("\n", 0, slip.start()) + 1)
            raise ConfigError(f"{place}: {fault.format(*map(ord, slip.groups()))}")
    budget = iter(range(MAX_VALUES))
    try:
        trees = [_tree(root, file, 0, budget) for root in yaml.compose_all(text, _Loader)]
    except RecursionError:
        raise ConfigError(f"{Place(file)}: is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain(error, text.split("\n"), file)) from error
    first, *others = [tree for tree in trees if not tree.is_null] or [Node({}, Place(file))]
    if others:
        raise ConfigError(f"{others[0].place}: a second YAML document starts here. Remove the `---`.")
    return first


def _explain(error: yaml.MarkedYAMLError, lines: list[str], file: Path | None) -> str:
    mark = error.problem_mark
    if error.context_mark and not str(error.context).startswith("while parsing a block"):
        mark = error.context_mark  # Where the quote, bracket or key that never ended began.
    number = min(mark.line + 1, len(lines)) if mark else 1
    cause = " ".join(filter(None, [error.problem, error.context]))
    return (
        f"{Place(file, number)}: is not valid YAML ({cause}): {lines[number - 1].strip()[:80]}\n"
        "Check the indentation, the space after each colon, and that quotes and brackets are closed. "
        "Put single quotes around a value that holds a backslash or starts with one of * & % @."
    )


class _Loader(yaml.composer.Composer, yaml.CBaseLoader):
    """libyaml's parser, which takes tabs between tokens, with the composer in Python, which cannot crash."""

    DEFAULT_SCALAR_TAG = ""  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        yaml.CBaseLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            self.anchors.pop(event.anchor, None)  # The standard lets an anchor's name be used again.
        return super().compose_node(parent, index)


def _tree(node: yaml.Node, file: Path | None, depth: int, budget: Iterator[int]) -> Node:
    place = Place(file, node.start_mark.line + 1)
    if depth > MAX_DEPTH:
        raise ConfigError(f"{place}: holds itself, or is nested deeper than the limit of {MAX_DEPTH} levels.")
    if next(budget, None) is None:
        raise ConfigError(f"{place}: passes the limit of {MAX_VALUES:,} values, with aliases expanded.")
    if node.tag not in _TAGS:
        raise ConfigError(f"{place}: the YAML tag {node.tag} is not supported. Write a plain value.")
    if isinstance(node, yaml.ScalarNode):
        if "\xa0" in node.value and not node.style:
            raise ConfigError(f"{place}: {_NO_BREAK_SPACE}")
        return Node(node.value, place, node.tag.endswith(":str") if node.tag else bool(node.style))
    if isinstance(node, yaml.SequenceNode):
        return Node([_tree(item, file, depth + 1, budget) for item in node.value], place)
    entries: dict[str, Node] = {}
    inherited: dict[str, Node] = {}
    for pair in node.value:
        key, value = (_tree(each, file, depth + 1, budget) for each in pair)
        if not isinstance(key.value, str):
            raise ConfigError(f"{key.place}: a key must be plain text.")
        if key.value in entries:
            first = entries[key.value].place.line
            raise ConfigError(f"{key.place}: {key.value}: is already set on line {first}. Keep one.")
        if key.value == "<<" and not key.quoted:
            for source in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise ConfigError(f"{key.place}: `<<` takes a section, or a list of sections.")
                inherited = source.value | inherited
        else:
            entries[key.value] = dataclasses.replace(value, place=key.place)
    return Node(inherited | entries, place)
