"""The dotted keys that carry a mark in the schema."""

import functools

from asrkit.config._fields import all_sections
from asrkit.config._schema import Config
from asrkit.config._section import Mark

PATHS = Mark.INPUT_PATH, Mark.OUTPUT_PATH, Mark.CORPUS_PATH, Mark.MODEL_PATH


@functools.cache
def marked_keys(*marks: Mark) -> frozenset[str]:
    """Those with any of `marks`. A key in a list's entries has no number: `data.train.path`."""
    return frozenset(
        f"{key}.{name}".lstrip(".")
        for key, section in all_sections(Config)
        for name, field in section.model_fields.items()
        if any(mark in field.metadata for mark in marks)
    )


def is_marked(key: str, *marks: Mark) -> bool:
    """Whether `key`, or a section that holds it, has any of `marks`."""
    return any(key == marked or key.startswith(f"{marked}.") for marked in marked_keys(*marks))
