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
        try:
            old = Shards(self.path)
        except DataError:
            is_same = not new or read_manifest(new)["content_hash"] == stated["content_hash"]
            return None if is_same else "holds damaged shards, whose utterances differ from the new ones"
        facts = _facts(old) if new else set(zip(old.ids, old.texts, strict=True))
        lost = {str(fact[0]) for fact in facts.difference(_facts(Shards(new)) if new else self._listed())}
        if not lost:
            return None
        return (
            f"holds {len(lost):,} of {len(old):,} utterances that are changed in the corpus, or that cannot "
            f"be read from it, such as {min(lost)!r}"
        )


def _facts(shards: Shards) -> set[tuple[object, ...]]:
    """All that is known of each utterance, after its id."""
    facts: set[tuple[object, ...]] = set(
        zip(shards.ids, shards.texts, shards.audio_hashes.tolist(), strict=True)
    )
    for role, values in ("speaker", shards.speakers), ("language", shards.languages):
        facts.update((name, role, value) for name, value in zip(shards.ids, values, strict=True) if value)
    return facts
