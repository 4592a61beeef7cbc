"""What a run writes down as it goes: metrics.jsonl, TensorBoard and profiles."""

import contextlib
import json
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from asrkit._console import escape_controls, log
from asrkit._files import write_text
from asrkit.corpora import Problem
from asrkit.run._files import METRICS, SKIPPED, writing
from asrkit.scoring import Hypothesis, write_hypotheses


def _literal(text: str) -> str:
    """TensorBoard renders Markdown and HTML, so ASCII punctuation goes in as character references."""
    return "".join(f"&#{ord(x)};" if x in string.punctuation else x for x in escape_controls(text))


def _line(step: int, metrics: Mapping[str, Any]) -> bytes:
    return (json.dumps({"step": step, **metrics}) + "\n").encode()


def write_skipped(run_dir: Path, skipped: Iterable[Problem]) -> None:
    lines = (json.dumps({"id": each.id, "reason": each.reason}) + "\n" for each in skipped)
    with writing(run_dir / SKIPPED):
        write_text(run_dir / SKIPPED, "".join(lines))


class Logs:
    """The chief's logs. It drops the lines that came after the checkpoint, since they will come again."""

    def __init__(self, run_dir: Path, resumed_step: int | None) -> None:
        self._metrics, self._board = run_dir / METRICS, run_dir / "tensorboard"
        self._profiling, self._last_line_start = False, 0
        with writing(self._metrics):
            write_text(
                self._metrics, "" if resumed_step is None else "".join(self._lines_up_to(resumed_step))
            )
        with writing(self._board, tf.errors.OpError):
            self._writer = tf.summary.create_file_writer(str(self._board))

    def _lines_up_to(self, step: int) -> Iterator[str]:
        text = self._metrics.read_text("utf-8", "replace") if self._metrics.exists() else ""
        for number, line in enumerate(text.split("\n")[:-1], 1):  # A kill may have cut the last one short.
            try:
                if json.loads(line)["step"] <= step:
                    yield line + "\n"
            except (ValueError, KeyError, TypeError):
                log.warning("%s:%d is not a line of metrics, and is dropped.", self._metrics, number)

    def write(self, step: int, metrics: Mapping[str, Any], samples: Sequence[Hypothesis] = ()) -> None:
        with writing(self._metrics), self._metrics.open("ab") as file:
            self._last_line_start = file.tell()
            file.write(_line(step, metrics))
        self._show_on_board(step, metrics, samples)

    def amend(self, step: int, metrics: Mapping[str, Any], added: Mapping[str, float]) -> None:
        """Add to the line that was written last, which holds `metrics`."""
        with writing(self._metrics), self._metrics.open("r+b") as file:
            file.seek(self._last_line_start)
            file.write(_line(step, {**metrics, **added}))
            file.truncate()
        self._show_on_board(step, added)

    def _show_on_board(
        self, step: int, metrics: Mapping[str, Any], samples: Sequence[Hypothesis] = ()
    ) -> None:
        with writing(self._board, tf.errors.OpError), self.summaries(step):
            for name, value in metrics.items():
                if value is not None:
                    tf.summary.scalar(name, value)
            if samples:
                rows = [[_literal(text) for text in (s.id, s.reference, s.text)] for s in samples]
                tf.summary.text("dev_samples", [["id", "reference", "transcript"], *rows])
            self._writer.flush()

    def summaries(self, step: int) -> contextlib.AbstractContextManager[Any]:
        """Within it, `tf.summary` writes to the run's TensorBoard."""
        return self._writer.as_default(step)

    def write_hypotheses(self, name: str, hypotheses: Sequence[Hypothesis]) -> None:
        write_hypotheses(self._metrics.with_name(name), hypotheses)

    def profile(self, on: bool) -> None:
        if on == self._profiling:
            return
        self._profiling = on
        if on:
            tf.profiler.experimental.start(str(self._board))
        else:
            tf.profiler.experimental.stop()
            log.info("Wrote a profile under %s", self._board / "plugins" / "profile")

    def close(self) -> None:
        self.profile(False)
        self._writer.close()
