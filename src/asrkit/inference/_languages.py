"""Which language each piece of a recording is in, for a model that detects it."""

import collections
import statistics
from collections.abc import Sequence

from asrkit.inference._backend import Heard

# A short or accented piece is often taken for another language. Then either that or its text is unsure.
_CLEAR_PROBABILITY, _CLEAR_SECONDS, _CLEAR_LOG_PROB = 0.8, 1.0, -1.0


class LanguageVote:
    """A recording's language is that of most of its speech. Any other must show clearly in a piece."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._last_clear: str | None = None

    @property
    def main(self) -> str | None:
        return max(self._seconds, key=self._seconds.__getitem__, default=None)

    def settle(self, pieces: Sequence[tuple[Heard, float]]) -> list[str | None]:
        """The languages of the recording's next pieces, from what was heard in their seconds of speech.

        A piece that is not clear gets the likeliest of the main language and its clear neighbours'.
        """
        for heard, seconds in pieces:
            for language, probability in _odds(heard).items():
                self._seconds[language] += seconds * probability
        clear = [heard.language if _is_clear(heard, seconds) else None for heard, seconds in pieces]
        languages = []
        for place, (heard, _) in enumerate(pieces):
            self._last_clear = clear[place] or self._last_clear
            following, odds = next(filter(None, clear[place:]), None), _odds(heard)
            candidates = [each for each in (self.main, self._last_clear, following) if each and odds]
            languages.append(max(candidates, key=odds.__getitem__, default=heard.language))
        return languages


def _odds(heard: Heard) -> dict[str, float]:
    """A piece with no words has no vote."""
    return dict(heard.languages) if heard.languages and heard.best[0].ids else {}


def _is_clear(heard: Heard, seconds: float) -> bool:
    return (
        max(_odds(heard).values(), default=0.0) >= _CLEAR_PROBABILITY
        and seconds >= _CLEAR_SECONDS
        and statistics.fmean(heard.best[0].log_probs) > _CLEAR_LOG_PROB
    )
