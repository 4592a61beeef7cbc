"""What the reader of a format is given, and what it offers."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrkit.corpora._remote import Location
from asrkit.corpora._utterance import Entry

OWN_LAYOUT_HINT = (
    "For a corpus with a layout of its own (VCTK, MLS, AISHELL), `lhotse prepare` makes what asrkit reads"
)


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_corpus` that readers need."""

    columns: Mapping[str, str]
    encoding: str | None
    transcripts: bool
    downloads: Path
    extras: bool = False


class Reader(abc.ABC):
    """One format. The constructor refuses what cannot be read at all.

    Attributes:
        paths: The folder, the manifest, or the shards.
        dialect: The name to report, where it says more than the format's own: "nemo" among JSON Lines.
    """

    dialect: str | None = None

    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        self.paths, self.path, self.options = paths, paths[0], options

    @abc.abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Read the listing again, in the same order."""
