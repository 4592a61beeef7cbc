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

# libyaml takes tabs between tokens, as the standard does. PyYAML's own parser refuses them.
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}|0x[0-9a-fA-F]{1,100}|0o[0-7]{1,100}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_NO_BREAK_SPACE = "holds a no-break space (U+00A0). Type a plain space there, or quote a value that needs it."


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
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        content = line.lstrip()
        indent = line[: len(line) - len(content)]
        if not content or content.startswith("#"):
            lines[number - 1] = indent.count(" ") * " " + content
        elif odd := indent.strip(" "):
            name = "a tab" if odd[0] == "\t" else f"the character U+{ord(odd[0]):04X}"
            raise ConfigError(f"{Place(file, number)}: is indented with {name}. Indent with plain spaces.")
        elif line.startswith("```"):
            raise ConfigError(f"{Place(file, number)}: is a Markdown code fence. Remove the lines with ```.")
        elif re.match(r"(- +)?[\w.]+:\xa0", content):
            raise ConfigError(f"{Place(file, number)}: {_NO_BREAK_SPACE}")
    text = "\n".join(lines)
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        place = Place(file, text.count("\n", 0, control.start()) + 1)
        raise ConfigError(f"{place}: holds the control character U+{ord(control[0]):04X}. Remove it.")
    try:
        return _Composer(yaml.parse(text, _PARSER), file).document()
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain(error, lines, file)) from error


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


class _Composer:
    def __init__(self, events: Iterator[Any], file: Path | None) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not (node := self._node(event, 0)).is_null:
                if root is not None:
                    raise ConfigError(f"{node.place}: a second YAML document starts here. Remove the `---`.")
                root = node
        return root or Node({}, Place(self._file))

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ConfigError(
                    f"{place}: *{event.anchor} refers to no finished &{event.anchor} above it. "
                    "If it is a pattern, put quotes around it."
                )
            node = dataclasses.replace(self._anchors[event.anchor], place=place)
            self._count(place, depth, node)
            return node
        self._count(place, depth)
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise ConfigError(f"{place}: the YAML tag {event.tag} is not supported. Write a plain value.")
        if isinstance(event, yaml.ScalarEvent):
            if "\xa0" in event.value and not event.style:
                raise ConfigError(f"{place}: {_NO_BREAK_SPACE}")
            node = Node(event.value, place, event.tag.endswith(":str") if event.tag else bool(event.style))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), place)
        else:
            node = Node(self._mapping(depth), place)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        children = self._children(depth)
        for key in children:
            value = dataclasses.replace(next(children), place=key.place)
            if not isinstance(key.value, str):
                raise ConfigError(f"{key.place}: a key must be plain text.")
            if key.value == "<<" and not key.quoted:
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise ConfigError(f"{key.place}: `<<` takes a section, or a list of sections.")
                    inherited = source.value | inherited
            elif key.value in entries:
                first = entries[key.value].place.line
                raise ConfigError(f"{key.place}: {key.value}: is already set on line {first}. Keep one.")
            else:
                entries[key.value] = value
        return inherited | entries

    def _count(self, place: Place, depth: int, alias: Node | None = None) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise ConfigError(f"{place}: is nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._values > MAX_VALUES:
            raise ConfigError(f"{place}: passes the limit of {MAX_VALUES:,} values, with aliases expanded.")
        if alias and not isinstance(alias.value, str):
            for child in alias.value.values() if isinstance(alias.value, dict) else alias.value:
                self._count(place, depth + 1, child)
