"""Guards: dev corpora on which a model may get only so much worse than its start."""

from collections.abc import Mapping

ByCorpus = Mapping[str, Mapping[str, float]]


def broken_guards(allowed: Mapping[str, float], before: ByCorpus, now: ByCorpus, metric: str) -> list[str]:
    """A sentence for each guard whose error rate has risen by more than is `allowed`."""
    return [
        f"{metric.upper()} on the guard {name} went from {before[name][metric]:.2%} to "
        f"{now[name][metric]:.2%}, which is more than {100 * rise:g} points up"
        for name, rise in allowed.items()
        if now[name][metric] > before[name][metric] + rise
    ]
