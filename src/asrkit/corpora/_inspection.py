"""The picture of a corpus before training, from audio that is really decoded."""

import bisect
import hashlib
import operator
import os
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrkit.audio import LOUDEST_FLOAT, SPOILED, collect_warnings, spoiled
from asrkit.corpora._corpus import Corpus
from asrkit.corpora._formats.prepared import PreparedAudio
from asrkit.corpora._utterance import Entry, Problem, RowError, Utterance
from asrkit.errors import AudioError

SILENT_PEAK = 1e-3  # -60 dBFS
CLIPPED_SHARE = 1e-3
MAX_CHARACTERS_PER_SECOND = 30  # Fast English has about 20.
RARE_COUNT, RARE_SHARE = 10, 1e-3
_HISTOGRAM_EDGES = (0, 1, 2, 4, 6, 8, 10, 15, 20, 30, 60)

_REPAIRS = {
    "cancelling_channels": "with channels that cancel, which are put in phase",
    "integer_scale": "with float samples on an integer scale, which are scaled down",
    "very_quiet": "with very quiet speech, which is amplified",
}
WARNINGS = {
    "silent": "silent",
    "clipped": "clipped",
    "beyond_full_scale": "with samples well beyond ±1",
    "long_transcript": "with a transcript implausibly long for the audio",
    "empty_transcript": "with an empty transcript",
    "duplicate_audio": "with the same audio as an earlier one",
    "duplicate_id": "with the id of an earlier one",
    **_REPAIRS,
}


@dataclass(frozen=True)
class Measurement:
    """A usable utterance, decoded at its own rate."""

    utterance: Utterance
    seconds: float
    sample_rate: int
    channels: int
    peak: float
    clipped_share: float
    digest: bytes
    repairs: frozenset[str]


def measure_corpus(corpus: Corpus) -> Iterator[Measurement | Problem]:
    """Decode every entry on several threads, in order. Problems are what `prepare` leaves out."""
    is_transcribed = any(utterance.text for utterance in corpus)
    threads = min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Measurement | Problem]] = deque()
        for entry in corpus.entries():
            pending.append(pool.submit(_measure, entry, is_transcribed))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _measure(entry: Entry, is_transcribed: bool) -> Measurement | Problem:
    if isinstance(entry, Problem):
        return entry
    try:
        info = entry.audio.probe()
        with collect_warnings() as heard:
            samples = entry.load(info.sample_rate)
    except AudioError as error:
        return RowError(str(error).removesuffix(".")).problem(entry.id, entry.place)
    if not len(samples):
        return RowError(f"its audio, {entry.audio.path}, is empty: it has no samples").problem(
            entry.id, entry.place
        )
    level = np.abs(samples)
    peak = float(level.max())
    if peak > 2 * LOUDEST_FLOAT:
        fault = f"its samples reach {peak:.0e}. Scale them to within ±1"
        return RowError(fault).problem(entry.id, entry.place)
    if is_transcribed and (verdict := spoiled(samples, info.sample_rate, entry.text)):
        fault = f"is an utterance {SPOILED[verdict]}. Give it its own audio and transcript"
        return RowError(fault).problem(entry.id, entry.place)
    # Clipping leaves neighbouring samples flat at the peak, which a merely loud recording does not.
    flat = (level[1:] >= peak * 0.99) & (samples[1:] == samples[:-1])
    clipped = np.count_nonzero(flat) / len(samples) if peak >= 0.95 else 0.0
    digest = hashlib.sha256(samples.data).digest()[:12]
    if isinstance(entry.audio, PreparedAudio):  # It was repaired when it was prepared.
        heard = entry.audio.shards.warnings.get(entry.audio.index, [])
    repairs = frozenset(warning.kind for warning in heard)
    seconds = len(samples) / info.sample_rate
    return Measurement(entry, seconds, info.sample_rate, info.channels, peak, clipped, digest, repairs)


def summarise(corpus: Corpus, results: Iterable[Measurement | Problem]) -> dict[str, Any]:
    """The report that `asrkit inspect --json` prints."""
    problems: list[dict[str, str]] = []
    skipped: list[dict[str, str]] = []
    durations = []
    speakers, digests = set(), set()
    rates: Counter[int] = Counter()
    channels: Counter[int] = Counter()
    languages: Counter[str] = Counter()
    characters: Counter[str] = Counter()
    examples: dict[str, str] = {}
    warnings: dict[str, list[str]] = {name: [] for name in WARNINGS}
    for result in results:
        if isinstance(result, Problem):
            listed = skipped if result.intended else problems
            listed.append({"id": result.id, "reason": result.reason, "place": result.place})
            continue
        utterance = result.utterance
        durations.append(result.seconds)
        speakers.add(utterance.speaker)
        rates[result.sample_rate] += 1
        channels[result.channels] += 1
        languages.update([utterance.language] if utterance.language else [])
        characters.update(utterance.text)
        examples.update(dict.fromkeys(set(utterance.text).difference(examples), utterance.id))
        for name in _warnings(result, repeated=result.digest in digests):
            warnings[name].append(utterance.id)
        digests.add(result.digest)

    bins = Counter(bisect.bisect_right(_HISTOGRAM_EDGES, seconds) - 1 for seconds in durations)
    rare = min(RARE_COUNT, max(1, RARE_SHARE * characters.total()))
    return {
        "source": corpus.source,
        "format": corpus.format,
        "utterances": len(durations),
        "seconds": round(sum(durations), 6),
        "hours": round(sum(durations) / 3600, 6),
        "speakers": len(speakers - {""}),
        "languages": dict(languages.most_common()),
        "shortest": min(durations, default=None),
        "median": float(np.median(durations)) if durations else None,
        "longest": max(durations, default=None),
        "histogram": [
            {"from": low, "to": high, "utterances": bins[index]}
            for index, (low, high) in enumerate(
                zip(_HISTOGRAM_EDGES, [*_HISTOGRAM_EDGES[1:], None], strict=True)
            )
        ],
        "sample_rates": {str(rate): count for rate, count in rates.most_common()},
        "channels": {str(number): count for number, count in channels.most_common()},
        "characters": dict(sorted(characters.items())),
        "rare_characters": [
            {
                "character": character,
                "name": unicodedata.name(character, f"U+{ord(character):04X}"),
                "count": count,
                "id": examples[character],
            }
            for character, count in sorted(characters.items(), key=operator.itemgetter(1, 0))
            if count <= rare
        ],
        "warnings": {name: ids for name, ids in warnings.items() if ids or name not in _REPAIRS},
        "problems": problems,
        "skipped": skipped,
    }


def _warnings(result: Measurement, *, repeated: bool) -> list[str]:
    utterance = result.utterance
    checks = {
        "silent": result.peak < SILENT_PEAK,
        "clipped": result.clipped_share > CLIPPED_SHARE,
        "beyond_full_scale": result.peak > 1.5,  # Lossy decoders overshoot a little.
        "long_transcript": len(utterance.text) > MAX_CHARACTERS_PER_SECOND * result.seconds,
        "empty_transcript": not utterance.text,
        "duplicate_audio": repeated,
        # Segments with no ids are all named after their recording, which is no fault.
        "duplicate_id": utterance.audio.duration is None and bool(re.search(r"#\d+$", utterance.id)),
        **{name: name in result.repairs for name in _REPAIRS},
    }
    return [name for name, failed in checks.items() if failed]
