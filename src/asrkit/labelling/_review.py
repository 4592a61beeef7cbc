"""The page on which a person listens to doubtful labels, corrects or drops them, and saves a manifest."""

import base64
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from asrkit._console import log, progress
from asrkit._ledger import RecordedOutput, digest
from asrkit.audio import CLIP_RATE, as_data_url, collect_warnings
from asrkit.corpora import AudioFile, Corpus, Utterance
from asrkit.errors import AudioError, CorpusError
from asrkit.labelling._folder import Row
from asrkit.labelling._suspects import Suspect

_MOST_SECONDS = 3 * 3600  # Of audio in a page, which then takes about 60 MB.
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header>
<div><h1>{title}</h1><small id="summary" role="status"></small></div>
<button id="save" type="button">Save the manifest</button>
</header>
<p id="help">Worst first. Ctrl+Space plays the row that you are in, and Enter goes on to the next.</p>
<noscript>This page needs JavaScript.</noscript>
<main id="rows"></main>
<button id="more" type="button">Show more</button>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>
"""


@dataclasses.dataclass(frozen=True)
class _Item:
    """A row of the manifest to be. The lower its `trust`, the earlier it is shown."""

    row: Row
    audio: AudioFile
    trust: float
    note: str
    heard: str | None = None
    dropped: bool = False


class ReviewPage:
    """One self-contained HTML file. Make it before the model runs, so that a bad path does not wait."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        # Edits live in the browser and in the saved manifest, so a page that is untouched holds none.
        self._output = RecordedOutput(path, overwrite=overwrite)
        self._output.check()

    def check_corpus(self, corpus: Corpus) -> None:
        self._output.inputs["corpus"] = os.path.realpath(str(corpus.path))
        self._output.check()
        if other := next((each for each in corpus if not isinstance(each.audio, AudioFile)), None):
            raise CorpusError(
                f"{corpus.source}: the audio of {other.id!r} is no file of its own on this machine, so a "
                "manifest cannot name it. Leave out --review; --list ranks the transcripts too."
            )

    def write_for_corpus(self, corpus: Corpus, suspects: Iterable[Suspect]) -> None:
        """With every utterance of `corpus` that can be read. `suspects` are from `rank_transcripts`."""
        self.check_corpus(corpus)
        ranked, items = {each.id: each for each in suspects}, []
        for each in corpus:
            if (suspect := ranked.get(each.id)) and isinstance(each.audio, AudioFile):
                note = f"{suspect.agreement:.0%} agreement"
                items.append(
                    _Item(_manifest_row(each, each.audio), each.audio, suspect.agreement, note, suspect.heard)
                )
        self._write(items, f"Labels of {Path(str(corpus.path)).name}", Path(str(corpus.path)).stem)

    def write_for_labels(self, manifest: Path, skipped: Path) -> None:
        """With the pieces that `label` has kept and, marked as dropped, those that it has left out."""
        self._output.inputs["corpus"] = os.path.realpath(manifest)
        lines = (
            line for file in (manifest, skipped) if file.exists() for line in file.read_bytes().splitlines()
        )
        items = []
        for row in (row for row in map(json.loads, filter(bytes.strip, lines)) if "text" in row):
            row["audio_filepath"] = os.path.abspath(manifest.parent / row["audio_filepath"])
            audio = AudioFile(
                row["audio_filepath"], row.get("offset", 0.0), row.get("duration"), row.get("channel")
            )
            measure, reason = "agreement" if "agreement" in row else "confidence", row.pop("reason", None)
            note = f"{row.get(measure, 1):.0%} {measure}" + (f"; left out: {reason}" if reason else "")
            items.append(_Item(row, audio, row.get(measure, 1), note, dropped=reason is not None))
        self._write(items, f"Labels in {manifest.parent.name}", manifest.parent.name)

    def _write(self, items: Sequence[_Item], title: str, name: str) -> None:
        order = sorted(
            range(len(items)), key=lambda index: (items[index].trust, -len(items[index].row["text"]))
        )
        data = {
            "key": digest([item.row for item in items]),
            "file": f"{name}-reviewed.jsonl",
            "rows": [item.row for item in items],
            "dropped": [index for index, item in enumerate(items) if item.dropped],
            "shown": _shown(items, order),
        }
        style, script = (
            (resources.files(__package__) / f"review.{kind}").read_text(encoding="utf-8")
            for kind in ("css", "js")
        )
        checksum = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = (
            f"default-src 'none'; style-src 'unsafe-inline'; media-src data:; script-src 'sha256-{checksum}'"
        )
        as_json = json.dumps(data).replace("<", "\\u003c")  # So no text can end the element that holds it.
        self._output.write_text(
            _PAGE.format(policy=policy, title=escape(title), style=style, data=as_json, script=script)
        )


def _manifest_row(utterance: Utterance, audio: AudioFile) -> Row:
    is_part = bool(audio.offset or audio.duration)
    row = {
        "id": utterance.id,
        "audio_filepath": os.path.abspath(audio.path),
        "offset": audio.offset if is_part else None,
        "duration": audio.duration,
        "channel": audio.channel,
        "text": utterance.text,
        "speaker": utterance.speaker or None,
        "language": utterance.language,
    }
    return {name: value for name, value in (dict(utterance.extras) | row).items() if value is not None}


def _shown(items: Sequence[_Item], order: Sequence[int]) -> list[dict[str, Any]]:
    """The worst rows, for as long as there is room for their audio."""
    shown: list[dict[str, Any]] = []
    seconds = 0.0
    with progress("Writing the page", len(order)) as advance, collect_warnings():  # They have been given.
        for index in order:
            if seconds > _MOST_SECONDS:
                log.info(
                    "The page shows the worst %s rows. It saves the others as they are.", f"{len(shown):,}"
                )
                break
            item, url = items[index], None
            try:
                samples = item.audio.load(CLIP_RATE)
                url, seconds = (
                    as_data_url(samples) if len(samples) else None,
                    seconds + len(samples) / CLIP_RATE,
                )
            except AudioError as error:
                log.warning("The page has no audio for %s: %s", item.row.get("id"), error)
            shown.append({"index": index, "note": item.note, "heard": item.heard, "audio": url})
            advance(1)
    return shown
