"""The folder of `asrkit transcribe --out-dir`: a file for each recording."""

import functools
import os
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from asrkit._ledger import Ledger, RecordedOutput, file_digest


class TranscriptFolder:
    def __init__(self, folder: Path, sources: Sequence[str], suffix: str, overwrite: bool) -> None:
        ledger = Ledger(folder.expanduser().resolve())
        self._outputs = {
            source: RecordedOutput(folder / f"{name}.{suffix}", overwrite=overwrite, ledger=ledger)
            for source, name in _names(sources).items()
        }
        self._content = functools.cache(_content)

    def check(self, inputs: Mapping[str, object]) -> None:
        """Add to what the transcripts are made from, and refuse if one would replace something else."""
        for source, output in self._outputs.items():
            output.inputs.update(inputs)
            if os.path.exists(output.path) and os.access(source, os.R_OK):
                output.inputs["recording"] = self._content(source)
            output.check()

    def write(self, source: str, text: str) -> None:
        self._outputs[source].inputs["recording"] = self._content(source)
        self._outputs[source].write_text(text)


def _content(source: str) -> str:
    return file_digest(source) if os.path.isfile(source) else secrets.token_hex(8)  # A pipe is read once.


def _names(sources: Sequence[str]) -> dict[str, str]:
    """Each recording's stem, with as much of its path as tells it from the others."""
    paths = {source: Path(os.path.abspath(source)) for source in sources}
    namesakes = defaultdict(set)
    for path in paths.values():
        namesakes[path.stem.casefold()].add(path)
    names = {}
    for group in namesakes.values():
        root = os.path.commonpath([path.parent for path in group])
        needs_extension = len({path.parent for path in group}) < len(group)
        for path in group:
            names[path] = str((path if needs_extension else path.parent / path.stem).relative_to(root))
    return {source: names[path] for source, path in paths.items()}
