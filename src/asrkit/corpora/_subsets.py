"""Reproducible subsets by hours or speakers, balanced across speakers."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable

from asrkit._console import log, progress
from asrkit.corpora._utterance import Audio, Entry, Problem
from asrkit.errors import AudioError, CorpusError

Rank = Callable[[str], bytes]
Pools = dict[str, list[tuple[str, Audio]]]


def choose_subset(
    entries: Iterable[Entry], source: str, *, hours: float | None, speakers: int | None, seed: int
) -> set[str]:
    """The ids to keep. They depend on the seed and the ids, not on the order of the entries.

    A subset has its share of the faulty entries, so that the limit on what is left out holds for it too.
    """

    def rank(name: str) -> bytes:
        return hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest()

    pools: Pools = defaultdict(list)
    faulty = []
    for entry in entries:
        if not isinstance(entry, Problem):
            pools[entry.speaker].append((entry.id, entry.audio))
        elif not entry.intended:
            faulty.append(entry.id)
    if not (sound := sum(map(len, pools.values()))):
        return set(faulty)
    chosen = _choose(pools, source, hours, speakers, rank)
    return chosen.union(sorted(faulty, key=rank)[: round(len(faulty) * len(chosen) / sound)])


def _choose(pools: Pools, source: str, hours: float | None, speakers: int | None, rank: Rank) -> set[str]:
    names = sorted(pools, key=rank)
    if speakers is not None:
        if not (names := [name for name in names if name]):
            raise CorpusError(f"{source}: names no speakers, so `speakers` cannot pick any. Use `hours`.")
        if len(names) < speakers:
            log.warning("%s: has %d speakers, not %d; using them all.", source, len(names), speakers)
        names = names[:speakers]
    if hours is None:
        return {name for speaker in names for name, _ in pools[speaker]}

    # Whoever has the least audio so far gives the next utterance, so a smaller subset lies within a larger.
    queues = [sorted(pools[speaker], key=lambda item: rank(item[0])) for speaker in names]
    turns, chosen, total = [(0.0, index) for index in range(len(queues))], set(), 0.0
    with progress("Choosing a subset", hours * 3600) as advance:
        while turns and total < hours * 3600:
            given, index = heapq.heappop(turns)
            name, audio = queues[index].pop()
            chosen.add(name)
            seconds = _seconds(audio)
            total += seconds
            advance(seconds)
            if queues[index]:
                heapq.heappush(turns, (given + seconds, index))
    if total < hours * 3600:
        log.warning("%s: has %.2f hours, not %g; using it all.", source, total / 3600, hours)
    return chosen


def _seconds(audio: Audio) -> float:
    try:
        return audio.duration or max(0.0, audio.probe().seconds - audio.offset)
    except AudioError:  # It stays in the subset, and whoever loads it reports it.
        return 0.0
