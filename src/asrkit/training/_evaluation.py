"""Dev error rates by real decoding, shared out among the workers."""

from collections.abc import Sequence

from asrkit._console import progress
from asrkit.data import Shards
from asrkit.inference import Recognizer
from asrkit.models import SpeechModel
from asrkit.runtime._devices import Runtime
from asrkit.scoring import Hypothesis
from asrkit.text import Tokenizer

_UTTERANCES_AT_ONCE = 128


class Evaluator:
    def __init__(
        self, model: SpeechModel, tokenizer: Tokenizer, dev: Sequence[Shards], runtime: Runtime
    ) -> None:
        self._recognizer, self._runtime, self._rate = Recognizer(model, tokenizer), runtime, model.sample_rate
        utterances = [(shards, row) for shards in dev for row in range(len(shards))]
        self._utterances = sorted(utterances, key=lambda place: -place[0].samples[place[1]])

    def rehearse(self) -> None:
        """Decode the longest utterance, so that a fault in decoding shows before the first update."""
        self._transcribe(self._utterances[:1])

    def hypotheses(self) -> list[Hypothesis]:
        """Every dev utterance with the model's current weights, on every worker."""
        workers = self._runtime.worker_count
        mine, texts = self._utterances[self._runtime.worker_index :: workers], []
        with progress("Evaluating", len(mine)) as advance:
            for start in range(0, len(mine), _UTTERANCES_AT_ONCE):
                texts += self._transcribe(chunk := mine[start : start + _UTTERANCES_AT_ONCE])
                advance(len(chunk))
        shares = self._runtime.gather(texts)
        return [
            Hypothesis(shards.ids[row], shards.texts[row], shares[number % workers][number // workers])
            for number, (shards, row) in enumerate(self._utterances)
        ]

    def _transcribe(self, utterances: Sequence[tuple[Shards, int]]) -> list[str]:
        waveforms = [shards.audio(row) for shards, row in utterances]
        return [result.text for result in self._recognizer.transcribe_batch(waveforms, self._rate)]
