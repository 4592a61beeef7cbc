"""What a prepared folder would lose if new shards took its place."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from asrkit._outputs import Output
from asrkit.errors import DataError
from asrkit.shards._format import MANIFEST, TABLES, is_prepared, read_manifest
from asrkit.shards._reader import Shards

_SHARD_FILE = re.compile(r"shard-\d{5,}\.tfrecord")


class ShardsOutput(Output):
    """Shards may be the last copy of their corpus, so only those that hold all of them replace them.

    Args:
        listed: Gives the id and the text of each utterance to come, so that a refusal waits for no decoding.
    """

    manifest = MANIFEST

    def __init__(
        self,
        path: Path,
        *,
        source: str,
        sample_rate: int,
        fingerprint: str,
        listed: Callable[[], Iterable[tuple[str, str]]],
        overwrite: bool,
    ) -> None:
        super().__init__(path, is_folder=True, overwrite=overwrite, resume=fingerprint)
        self._source, self._sample_rate, self._listed = source, sample_rate, listed

    def own_files(self) -> Iterator[Path]:
        for file in self.path.iterdir():
            if file.name in (MANIFEST, *TABLES) or _SHARD_FILE.fullmatch(file.name):
                yield file

    def objection(self, new: Path | None) -> str | None:
        if not is_prepared(self.path):
            example = min(os.listdir(self.path), key=lambda name: (name.startswith("."), name))
            return f"holds other files, such as {example}"
        try:
            stated = read_manifest(self.path)
        except DataError:
            return f"holds shards whose {MANIFEST} is damaged"
        if stated["source"] != self._source:
            return f"holds the shards of {stated['source']}"
        if stated["sample_rate"] != self._sample_rate:
            return f"holds shards at {stated['sample_rate']} Hz, not at {self._sample_rate} Hz"
        if new and read_manifest(new)["content_hash"] == stated["content_hash"]:
            return None
        try:
            old = Shards(self.path)
        except DataError:
            return "holds damaged shards, whose utterances differ from the new ones" if new else None
        lost: set[tuple[object, ...]] = _rows(old) if new else set(zip(old.ids, old.texts, strict=True))
        lost.difference_update(_rows(Shards(new)) if new else self._listed())
        if not lost:
            return None
        return (
            f"holds {len(lost):,} of {len(old):,} utterances that are changed in the corpus, or that cannot "
            f"be read from it, such as {min(str(row[0]) for row in lost)!r}"
        )


def _rows(shards: Shards) -> set[tuple[object, ...]]:
    return set(zip(shards.ids, shards.texts, shards.audio_hashes.tolist(), strict=True))
