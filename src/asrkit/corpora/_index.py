"""A mapping for joining one file's rows to another's."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any


class DiskIndex:
    """From strings to JSON values, in a temporary database that spills to the disk when it is large."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE items (key TEXT PRIMARY KEY, value TEXT)")

    def add(self, key: str, value: Any) -> bool:
        """False if the key is taken; it keeps its first value."""
        row = json.dumps(key), json.dumps(value)
        return bool(self._database.execute("INSERT OR IGNORE INTO items VALUES (?, ?)", row).rowcount)

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM items WHERE key = ?", (json.dumps(key),)).fetchone()
        return json.loads(row[0]) if row else None

    def items(self) -> Iterator[tuple[str, Any]]:
        for key, value in self._database.execute("SELECT * FROM items ORDER BY rowid"):
            yield json.loads(key), json.loads(value)

    def close(self) -> None:
        self._database.close()
