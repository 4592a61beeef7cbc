"""Questions about the schema: which types and keys may stand at a place."""

import types
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from asrkit.config._section import Section


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, without their constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, types.UnionType):
        return [member for argument in get_args(annotation) for member in alternatives(argument)]
    return [annotation]


def sections(annotation: Any) -> list[type[Section]]:
    return [
        member
        for member in alternatives(annotation)
        if isinstance(member, type) and issubclass(member, Section)
    ]


def choices(annotation: Any) -> list[str]:
    literals = [member for member in alternatives(annotation) if get_origin(member) is Literal]
    return [str(choice) for literal in literals for choice in get_args(literal)]


def item_type(annotation: Any) -> Any:
    """The type of a list's items, or None if no list may stand here."""
    return next((get_args(m)[0] for m in alternatives(annotation) if get_origin(m) is tuple), None)


def entry_type(annotation: Any) -> Any:
    """The type of a free mapping's values, or None if no such mapping may stand here."""
    return next((get_args(m)[1] for m in alternatives(annotation) if get_origin(m) is dict), None)


def type_name(section: type[Section]) -> str:
    """The `type:` that selects this section among several."""
    return choices(section.model_fields["type"].annotation)[0]


def select(annotation: Any, name: object) -> type[Section] | None:
    """The section that `type: name` selects. A name of None selects the default."""
    options = sections(annotation)
    if len(options) == 1:
        return options[0]
    for option in options:
        if type_name(option) == name or (name is None and not option.model_fields["type"].is_required()):
            return option
    return None


def all_sections(section: type[Section], key: str = "") -> Iterator[tuple[str, type[Section]]]:
    """This section and all below it, each with its dotted key."""
    yield key, section
    for name, field in section.model_fields.items():
        for child in sections(item_type(field.annotation) or field.annotation):
            yield from all_sections(child, f"{key}.{name}" if key else name)
