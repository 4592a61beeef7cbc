"""Real decoding of prepared utterances, shared out among the workers."""

from collections.abc import Iterator, Sequence

from asrkit._console import progress
from asrkit.data import Shards
from asrkit.inference import Recognizer
from asrkit.models import SpeechModel
from asrkit.runtime import Runtime
from asrkit.scoring import Hypothesis
from asrkit.text import Tokenizer

Place = tuple[Shards, int]

_UTTERANCES_AT_ONCE = 64  # For each worker.


def longest_first(corpora: Sequence[Shards]) -> list[Place]:
    """Every utterance, in an order that wastes little on padding."""
    places = [(shards, row) for shards in corpora for row in range(len(shards))]
    return sorted(places, key=lambda place: -place[0].samples[place[1]])


def transcribe_together(
    recognizer: Recognizer, places: Sequence[Place], runtime: Runtime
) -> Iterator[list[str]]:
    """The texts of `places`, a stretch at a time, on every worker."""
    workers = runtime.worker_count
    for start in range(0, len(places), _UTTERANCES_AT_ONCE * workers):
        stretch = places[start : start + _UTTERANCES_AT_ONCE * workers]
        shares = runtime.gather(_transcribe(recognizer, stretch[runtime.worker_index :: workers]))
        yield [shares[number % workers][number // workers] for number in range(len(stretch))]


def _transcribe(recognizer: Recognizer, places: Sequence[Place]) -> list[str]:
    waveforms = [shards.audio(row) for shards, row in places]
    return [result.text for result in recognizer.transcribe_batch(waveforms, recognizer.sample_rate)]


class Evaluator:
    def __init__(
        self, model: SpeechModel, tokenizer: Tokenizer, dev: Sequence[Shards], runtime: Runtime
    ) -> None:
        self._recognizer = Recognizer(model, tokenizer)
        self._runtime, self._places = runtime, longest_first(dev)

    def rehearse(self) -> None:
        """Decode the longest utterance, so that a fault in decoding shows before the first update."""
        _transcribe(self._recognizer, self._places[:1])

    def hypotheses(self) -> list[Hypothesis]:
        """Every dev utterance with the model's current weights, on every worker."""
        texts: list[str] = []
        with progress("Evaluating", len(self._places)) as advance:
            for found in transcribe_together(self._recognizer, self._places, self._runtime):
                texts += found
                advance(len(found))
        pairs = zip(self._places, texts, strict=True)
        return [Hypothesis(shards.ids[row], shards.texts[row], text) for (shards, row), text in pairs]
