"""A row with named columns, and its values by role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from asrkit.corpora._columns import TIMES, role_of
from asrkit.corpora._sources import EmbeddedAudio

_NUMERIC = re.compile(r"(?=.*\d)(?:[\d\W]|m?s\b|e[-+]\d)+|[\[{].*\d.*")
_ROW_COUNTERS = ("", "Unnamed: 0", "index")  # What pandas writes first.
AUDIO_CONTENT = ("bytes", "array", "sampling_rate")


@dataclass(frozen=True, slots=True)
class Row:
    """Cells under their columns' names. Numbers are strings, and an absent value is None.

    Attributes:
        given: Values by role that the format itself supplies, unless the user names a column for the role.
        recording: The audio, if the row holds it and does not just name it.
    """

    place: str
    names: tuple[str, ...]
    cells: Sequence[Any]
    given: Mapping[str, str] = field(default_factory=dict)
    recording: EmbeddedAudio | None = None


def object_row(
    place: str,
    values: Mapping[str, Any],
    given: Mapping[str, str] | None = None,
    recording: EmbeddedAudio | None = None,
) -> Row:
    """The row of an object whose audio may be an object too: `{"audio": {"path": ..., "start": ...}}`.

    The inner times and channel count as the row's own. Other inner keys become columns such as `audio.gain`.
    """
    cells = []
    for name, value in values.items():
        if not isinstance(value, dict) or not ("path" in value or role_of(name) == "audio"):
            cells.append((name, value))
            continue
        path_key = "path" if "path" in value else next((k for k in value if role_of(k) == "audio"), None)
        cells.append((name, value.get(path_key)))
        for key, inner in value.items():
            if key == path_key or key in AUDIO_CONTENT:
                continue
            role = role_of(key)
            # Beside a start outside, a duration inside is that of the whole file.
            describes_file = role == "duration" and not any(role_of(each) == "offset" for each in value)
            if role not in (*TIMES, "channel") or describes_file:
                cells.append((f"{name}.{key}", inner))
            elif inner is not None and inner != values.get(key):
                cells.append((key, inner))
    names = tuple(name for name, _ in cells)
    return Row(place, names, [cell for _, cell in cells], given or {}, recording)


@dataclass(frozen=True, slots=True)
class Fields:
    """A row's values by role."""

    row: Row
    roles: Mapping[str, int]
    values: dict[str, Any]

    def text(self, role: str) -> str:
        value = self.values.get(role)
        return value.strip() if isinstance(value, str) else ""

    def has(self, role: str) -> bool:
        value = self.values.get(role)
        return bool(value.strip()) if isinstance(value, str) else value is not None

    def column(self, role: str) -> str:
        return self.row.names[self.roles[role]]

    @property
    def recording_key(self) -> int:
        return hash((self.text("audio"), str(self.values.get("channel"))))

    @property
    def is_bounded(self) -> bool:
        return self.has("offset") and (self.has("duration") or self.has("end"))

    @property
    def lacks_end_column(self) -> bool:
        return self.has("offset") and not {"duration", "end"} & self.roles.keys()

    def for_grouping(self) -> dict[str, dict[str, str]]:
        """An utterance's `extras` and `roles`."""
        cells = enumerate(zip(self.row.names, self.row.cells, strict=False))
        plain = {index: (name, str(cell)) for index, (name, cell) in cells if isinstance(cell, str | bool)}
        labels = {self.roles.get(role) for role in ("speaker", "language", "channel")}
        others = {index: cell for index, cell in plain.items() if index not in self.roles.values()}
        # In another table, a column with a role's name would be given that role.
        labels |= {index for index, (name, _) in others.items() if role_of(name)}
        return {
            "extras": dict(cell for index, cell in others.items() if index not in labels),
            "roles": dict(cell for index, cell in plain.items() if index in labels),
        }

    def unexplained_numbers(self) -> dict[str, str]:
        return {
            name: str(cell)
            for index, (name, cell) in enumerate(zip(self.row.names, self.row.cells, strict=False))
            if index not in self.roles.values()
            and (index or name not in _ROW_COUNTERS)
            and _NUMERIC.fullmatch(str(cell).strip())
        }
