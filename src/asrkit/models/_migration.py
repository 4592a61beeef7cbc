"""What a stored model means by an argument that it leaves out, whatever today's default is.

The values are in `stored_defaults.json`, here and in each pretrained family's folder, and never change. When
a part gains an argument, add it there with the value under which the part computes what it did before.
"""

import functools
import json
from pathlib import Path
from typing import Any

from asrkit.models._parts import Spec


def stored_defaults(name: str, kind: str | None) -> dict[str, Any]:
    """For the part `name` of the type `kind`. A user's class has none."""
    for table in map(json.loads, _tables()):
        if kind in table.get(name, {}):
            return table[name][kind]
    return {}


def with_defaults(spec: Spec) -> Spec:
    """A stored spec, with the arguments that its parts have gained since it was written."""
    return {name: stored_defaults(name, part["type"]) | part for name, part in spec.items()}


@functools.cache
def _tables() -> list[bytes]:
    return [file.read_bytes() for file in Path(__file__).parents[1].rglob("stored_defaults.json")]
