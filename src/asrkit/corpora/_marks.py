"""What a row says of itself that keeps it out of speech recognition, in whatever format it comes."""

import re
from collections.abc import Mapping
from typing import Any

from asrkit.corpora._utterance import RowSkipped

_FALSE = ("", "0", "0.0", "false", "none", "nan", "[]", "{}")  # A table has only text.
_TRANSLATION_TASKS = ("ast", "s2t_translation", "translate", "translation")


def check_marks(cells: Mapping[str, Any], text_column: str = "text") -> None:
    """Raises RowSkipped for NeMo's `_skipme`, and for Canary's translations."""
    if (mark := str(cells.get("_skipme") or "").strip()).lower() not in _FALSE:
        raise RowSkipped(f"is marked `_skipme` ({mark[:80]})")
    # Beside a column for the translation, the text is what was said.
    if text_column not in ("text", "answer") or "translation" in cells:
        return
    source, target = (_primary(cells.get(name)) for name in ("source_lang", "target_lang"))
    if source and target and source != target:
        raise RowSkipped(f"its text is a translation from {source[:20]} to {target[:20]}, not a transcript")
    if not (source and target) and cells.get("taskname") in _TRANSLATION_TASKS:
        raise RowSkipped(f"its task is {cells['taskname']}, so its text is not a transcript")


def _primary(language: object) -> str:
    return re.split("[-_]", str(language or "").strip().lower())[0]
