"""Shards that are numbered as one set, and those of them that are missing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from asrkit.corpora._remote import Location
from asrkit.corpora._utterance import Entry, RowError

RECORD_NUMBER = re.compile(r"(?P<number>\d+)(?:-of-(?P<count>\d+))?(?:\.tfrecords?)?(?:\.gz)?$")
SHARD_NUMBER = re.compile(r"(?P<number>\d+)(?:-of-(?P<count>\d+))?(?:-[0-9a-f-]{8,})?(?=(?:\.[A-Za-z]\w*)+$)")
_MAX_SHARDS = 1_000_000


def find_missing(shards: Sequence[Location], numbering: re.Pattern[str]) -> list[Location]:
    """The shards that names such as `3-of-8`, or a gap in numbers that count up from the start, call for."""
    sets: dict[tuple[Location, str], list[re.Match[str]]] = defaultdict(list)
    for shard in shards:
        if match := numbering.search(shard.name):
            sets[shard.parent, numbering.sub("*", shard.name)].append(match)
    missing = []
    for (folder, _), matches in sets.items():
        numbers, first = {int(match["number"]) for match in matches}, matches[0]
        before, after = first.string[: first.start("number")], first.string[first.end("number") :]
        width = min(len(match["number"]) for match in matches)
        expected = _expected(numbers, int(first["count"] or 0), is_padded=width > 1)
        missing += [
            folder / f"{before}{number:0{width}}{after}" for number in expected if number not in numbers
        ]
    return [shard for shard in missing if not shard.exists()]  # An empty TFRecord file is not missing.


def _expected(numbers: set[int], count: int, *, is_padded: bool) -> range:
    if count:
        expected = range(1, count + 1) if count in numbers and 0 not in numbers else range(count)
    elif min(numbers) == 0 or (min(numbers) == 1 and is_padded):  # Other numbers may be years or speakers.
        expected = range(min(numbers), max(numbers))
    else:
        return range(0)
    return expected if expected.stop <= _MAX_SHARDS else range(0)


def with_missing(entries: Iterable[Entry], present: int, missing: Sequence[Location]) -> Iterator[Entry]:
    """`entries`, then for each missing shard as many problems as the others have entries on average."""
    count = 0
    for entry in entries:
        count += 1
        yield entry
    share = max(1, round(count / present))
    fault = RowError(f"no such file; by the other shards, it held about {share:,} utterances. Copy it here")
    for shard in missing:
        yield from [fault.problem(shard.name, str(shard))] * share
