"""Kaldi data folders: wav.scp and text, with segments and utt2spk where they exist."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from asrkit._textfiles import read_lines
from asrkit.corpora._columns import seconds
from asrkit.corpora._paths import Locator, read_command, recipe_locator
from asrkit.corpora._utterance import AudioFile, Entry, RowError, Utterance, fold
from asrkit.errors import CorpusError

_FILES = {"text": "text", "recordings": "wav.scp", "segments": "segments", "speakers": "utt2spk"}


def read_kaldi(folder: Path) -> Iterator[Entry]:
    if not (folder / "text").exists():
        raise CorpusError(f"{folder}: has a wav.scp but no file called `text`, so it has no transcripts.")
    locator, segmented = recipe_locator(folder), (folder / "segments").exists()
    # A temporary database joins the files in any order, and spills to disk when they are large.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:

        def look_up(table: str, key: str) -> str | None:
            row = database.execute(f"SELECT value FROM {table} WHERE key = ?", (key,)).fetchone()
            return row[0] if row else None

        for table, name in _FILES.items():
            _load(database, table, folder / name)
        for name, text, number in database.execute("SELECT * FROM text ORDER BY rowid"):
            place = f"{folder / 'text'}, line {number}"
            try:
                recording, offset, duration, channel = (
                    _segment(look_up("segments", name)) if segmented else (name, 0.0, None, None)
                )
                if not (written := look_up("recordings", recording)):
                    raise RowError(f"wav.scp has no recording {recording}")
                path, picked = _recording(written, locator)
                audio = AudioFile(path, offset, duration, channel if picked is None else picked)
                yield Utterance(name, text, audio, look_up("speakers", name) or "", place)
            except RowError as error:
                yield error.problem(name, place)
        table = "segments" if segmented else "recordings"
        for name, number in database.execute(
            f"SELECT key, line FROM {table} WHERE key NOT IN (SELECT key FROM text) ORDER BY rowid"
        ):
            yield RowError("has no transcript in `text`").problem(
                name, f"{folder / _FILES[table]}, line {number}"
            )


def _load(database: sqlite3.Connection, table: str, path: Path) -> None:
    database.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value TEXT, line INTEGER)")
    for number, line in read_lines(path) if path.exists() else ():
        if fields := line.split(maxsplit=1):
            key, value = fold(fields[0]), "".join(fields[1:]).strip()
            try:
                database.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", (key, value, number))
            except sqlite3.IntegrityError:
                earlier, first = database.execute(
                    f"SELECT value, line FROM {table} WHERE key = ?", (key,)
                ).fetchone()
                if earlier != value:
                    raise CorpusError(
                        f"{path}, line {number}: {key} has another value on line {first}. Keep one of them."
                    ) from None


def _segment(line: str | None) -> tuple[str, float, float | None, int | None]:
    if line is None:
        raise RowError("`segments` has no line for it")
    fields = line.split()
    if len(fields) < 3 or not re.fullmatch(r"[0-9]{0,3}", " ".join(fields[3:])):
        raise RowError(f"its segment, {line[:80]!r}, is not `recording start end`")
    start = seconds(fields[1], "start")
    duration = None if re.fullmatch(r"-1(\.0*)?", fields[2]) else seconds(fields[2], "end") - start
    if duration is not None and duration <= 0:
        raise RowError(f"its segment ends at {fields[2]} s, which is not after its start at {fields[1]} s")
    return fold(fields[0]), start, duration, int(fields[3]) if fields[3:] else None


def _recording(written: str, locator: Locator) -> tuple[str, int | None]:
    if re.search(r"\.ark:\d+$", written):
        raise RowError(f"{written} is inside a Kaldi archive. Write it out with `wav-copy`")
    path, channel = read_command(written) if written.endswith("|") else (written, None)
    return locator.find(path), channel
