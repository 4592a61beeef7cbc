"""Telling the logs and the callbacks what happens, and logging what callbacks add."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from asrkit.errors import TrainingError
from asrkit.run import Logs
from asrkit.scoring import Hypothesis
from asrkit.training._callbacks import Callback, Run


class Reporter:
    """Every worker has one, for its own callbacks. Only the chief's has logs."""

    def __init__(self, run: Run, callbacks: Sequence[Callback], logs: Logs | None) -> None:
        self._run, self.callbacks, self.logs = run, callbacks, logs

    def has(self, hook: str) -> bool:
        """Whether any callback overrides it."""
        idle = getattr(Callback, hook)
        return any(getattr(getattr(each, hook), "__func__", None) is not idle for each in self.callbacks)

    def call(self, hook: str, *arguments: Any) -> None:
        if not self.callbacks:
            return
        with self.logs.summaries(self._run.step) if self.logs else contextlib.nullcontext():
            for callback in self.callbacks:
                getattr(callback, hook)(self._run, *arguments)

    def show_metrics(self, hook: str, metrics: Mapping[str, float]) -> dict[str, float]:
        """Returns the metrics that the callbacks have added."""
        shown: dict[str, Any] = dict(metrics)
        self.call(hook, shown)
        added = {}
        for name in [name for name in shown if name not in metrics]:
            try:
                added[name] = float(shown[name])
            except (TypeError, ValueError) as error:
                raise TrainingError(
                    f"A callback's {hook} adds the metric {name!r}, which is no number."
                ) from error
        return added

    def write(self, line: Mapping[str, Any], samples: Sequence[Hypothesis] = ()) -> None:
        """A line is written before callbacks see it, so that none of them can lose it."""
        if self.logs:
            self.logs.write(self._run.step, line, samples)

    def show_line(self, line: Mapping[str, Any], *hooks: str) -> None:
        """Show the callbacks the line that was written last, and add their metrics to it."""
        metrics = {name: value for name, value in line.items() if value is not None}
        added: dict[str, float] = {}
        for hook in hooks:
            added |= self.show_metrics(hook, metrics | added)
        if self.logs and added:
            self.logs.amend(self._run.step, line, added)

    def write_hypotheses(self, name: str, hypotheses: Sequence[Hypothesis]) -> None:
        if self.logs:
            self.logs.write_hypotheses(name, hypotheses)
