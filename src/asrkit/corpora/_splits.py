"""Refuse a tree that holds both training and test data."""

import re

from asrkit.corpora._paths import list_names, walk
from asrkit.corpora._remote import Location
from asrkit.errors import CorpusError

_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<dev>dev|val|valid|validation)|(?P<test>test(?:ing)?|eval))(?![a-z])",
    re.IGNORECASE,
)


def refuse_mixed_splits(folder: Location, depth: int = 3) -> None:
    """Raises if, within `depth` levels, folders of train, dev or test data lie side by side."""
    names, _ = list_names(folder)
    named = {name: match.lastgroup for name in names if (match := _SPLIT.match(name))}
    splits = {name: kind for name, kind in named.items() if any(files for _, files in walk(folder / name))}
    if len(set(splits.values())) > 1:
        raise CorpusError(
            f"{folder}: holds several splits ({', '.join(splits)}), which must not be mixed. "
            f"Name one, as in {folder / next(reversed(splits))}."
        )
    for name in names if depth > 1 and not splits else ():
        if not name.startswith(".") and not name.isdecimal():  # Numbers are speakers, and there are many.
            refuse_mixed_splits(folder / name, depth - 1)
