"""Parquet files as Hugging Face's data sets store them: the audio is a file's bytes, samples, or a path."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrkit._extras import install_hint
from asrkit.corpora._columns import assign_roles, missing_roles, no_columns
from asrkit.corpora._cursor import Scan, fetch
from asrkit.corpora._fields import AUDIO_CONTENT, Row, object_row
from asrkit.corpora._paths import Locator
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._sources import EmbeddedAudio, Samples
from asrkit.corpora._utterance import name_after
from asrkit.errors import CorpusError

_BUFFER_BYTES = 1 << 20
_LISTED_ROWS = 1024
_AUDIO_ROWS = 4


@dataclass(frozen=True, slots=True)
class ParquetCell:
    shard: Location
    column: str
    group: int
    row: int  # In the file, from 1.

    def __str__(self) -> str:
        return f"{self.shard}, row {self.row}"

    def read(self) -> bytes | Samples:
        return fetch(self.row, _scan_audio, self.shard, self.column, self.group)


class ParquetReader(RowReader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        with _open(self.path) as file:
            self._audio_column(file, self.path)
            self.names_its_classes = "label" in _class_names(file, self.path)

    def locator(self) -> Locator:
        folder = self.path.parent  # A repository keeps its shards in data/, and paths start above that.
        return Locator([*super().locator().folders, folder.parent], self.options.downloads)

    def rows(self) -> Iterator[Row]:
        for shard in self.paths:
            with _open(shard) as file:
                audio, numbers = self._audio_column(file, shard), itertools.count(1)
                classes = _class_names(file, shard)
                for group in range(file.num_row_groups):
                    for cells, has_content in _list_group(file, group, audio):
                        for name in classes.keys() & cells.keys():
                            cells[name] = classes[name].get(cells[name])
                        yield self._row(cells, ParquetCell(shard, audio, group, next(numbers)), has_content)

    def _row(self, cells: dict[str, Any], cell: ParquetCell, has_content: bool) -> Row:
        audio = cells.pop(cell.column, None)
        path = audio.get("path") if isinstance(audio, dict) else audio
        written = path if isinstance(path, str) else ""
        if has_content and not written:  # The name gives the id, if no column does.
            names = (cells.get(name) for name in ("path", "file", "file_name"))
            unnamed = f"{name_after(cell.shard.name)}-{cell.row}.audio"
            written = next((name for name in names if name and isinstance(name, str)), unnamed)
        values = {name: _as_written(value) for name, value in cells.items()}
        if isinstance(audio, dict):
            inner = {key: _as_written(value) for key, value in audio.items() if key not in AUDIO_CONTENT}
            values[cell.column] = inner | {"path": None}
        return object_row(str(cell), values, {"audio": written}, EmbeddedAudio(cell) if has_content else None)

    def _audio_column(self, file: Any, shard: Location) -> str:
        """A column that holds audio wins over one that names it, as `path` does beside it in Common Voice."""
        names, columns = file.schema_arrow.names, self.options.columns
        holding = [field.name for field in file.schema_arrow if _content_leaf(field)]
        if holding and "audio" not in columns:
            known = assign_roles(holding, {}, str(shard)).get("audio")
            if known is not None or len(holding) == 1:
                columns = {**columns, "audio": holding[known or 0]}
        roles = assign_roles(names, columns, str(shard))
        if missing := missing_roles(roles, self.options):
            raise no_columns(str(shard), names, missing, self.options)
        return names[roles["audio"]]


@contextmanager
def _open(shard: Location) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise CorpusError(f"{shard}: Parquet needs pyarrow. Run: {install_hint('parquet')}") from error
    try:
        with open(shard, "rb") as file:  # With a buffer, it reads a page at a time and not a whole column.
            yield pyarrow.parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CorpusError(f"{shard}: cannot be read as Parquet ({str(error).strip()}).") from error


def _class_names(file: Any, shard: Location) -> dict[str, dict[int, str]]:
    """For each `ClassLabel` column, what its numbers stand for. The number -1 stands for no class."""
    try:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features") or {}
        return {
            name: dict(enumerate(feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise CorpusError(f"{shard}: its Hugging Face features cannot be read ({error!r}).") from error


def _content_leaf(field: Any) -> str | None:
    """The path in the schema of a column's bytes or samples, if it has any."""
    import pyarrow

    if pyarrow.types.is_struct(field.type):
        parts = {part.name for part in field.type}
        if "bytes" in parts:
            return f"{field.name}.bytes"
        return f"{field.name}.array" if {"array", "sampling_rate"} <= parts else None
    return field.name if "binary" in str(field.type).partition("<")[0] else None


def _list_group(file: Any, group: int, audio: str) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each row's small cells, and whether it holds its audio. That is left unread where the footer tells."""
    metadata = file.metadata.row_group(group)
    chunks = {chunk.path_in_schema: chunk for chunk in map(metadata.column, range(metadata.num_columns))}
    content = _content_leaf(file.schema_arrow.field(audio))
    # Other columns with bytes or lists, such as features, may be as large as the audio.
    plain = [field.name for field in file.schema_arrow if field.name in chunks and not _content_leaf(field)]
    inner = [path for path in chunks if path.rpartition(".")[0] == audio]
    # Nested numbers, such as a segment's two ends, tell the rows of one recording apart.
    nested = [
        path
        for path, chunk in chunks.items()
        if path.partition(".")[0] not in (path, audio)
        and chunk.physical_type != "BYTE_ARRAY"
        and chunk.num_values <= 2 * metadata.num_rows
    ]
    columns = [*plain, *nested, *(path for path in inner if path.rpartition(".")[2] not in AUDIO_CONTENT)]
    statistics = chunks[content].statistics if content in chunks else None
    must_look = content in chunks and not (
        statistics and statistics.has_null_count and not statistics.null_count
    )
    for batch in file.iter_batches(
        _AUDIO_ROWS if must_look else _LISTED_ROWS,
        row_groups=[group],
        columns=[*columns, content] if must_look else columns,
        use_threads=False,
    ):
        for cells in batch.to_pylist():
            yield cells, bool(_content(cells[audio])) if must_look else content is not None


def _scan_audio(shard: Location, column: str, group: int) -> Scan:
    with _open(shard) as file:
        numbers = itertools.count(1 + sum(file.metadata.row_group(index).num_rows for index in range(group)))
        for batch in file.iter_batches(_AUDIO_ROWS, row_groups=[group], columns=[column], use_threads=False):
            for cell in batch.column(0):
                if cell.is_valid and hasattr(cell, "keys") and "bytes" not in cell.keys():  # noqa: SIM118
                    values = np.asarray(cell["array"].values if cell["array"].is_valid else [])
                    yield next(numbers), Samples(values, cell["sampling_rate"].as_py())
                else:
                    yield next(numbers), _content(cell.as_py())


def _content(cell: dict[str, Any] | bytes | None) -> bytes:
    return (cell.get("bytes") if isinstance(cell, dict) else cell) or b""


def _as_written(value: object) -> object:
    """A cell as a table would give it. pandas stores a missing integer as NaN, and the others as floats."""
    if isinstance(value, float):
        return None if np.isnan(value) else str(value).removesuffix(".0")
    if hasattr(value, "total_seconds"):
        return f"{value.total_seconds()} s"
    return value if isinstance(value, str | bool | None) else str(value)
