"""Real decoding of prepared utterances, shared out among the workers and their devices."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from asrkit._console import progress
from asrkit.data import Shards
from asrkit.inference import BatchSize, Recognizer, with_encoder
from asrkit.models import SpeechModel
from asrkit.run import Scores
from asrkit.runtime import Runtime, graph_options
from asrkit.scoring import Hypothesis, score
from asrkit.text import Tokenizer
from asrkit.training._dev import Dev

ShardRow = tuple[Shards, int]

_UTTERANCES_AT_ONCE = 64  # For each device.


def longest_first(corpora: Sequence[Shards]) -> list[ShardRow]:
    """Every utterance, in an order that wastes little on padding."""
    lengths = {(shards, row): shards.samples[row] for shards in corpora for row in range(len(shards))}
    return sorted(lengths, key=lambda place: -lengths[place])


def transcribe_together(
    recognizers: Mapping[str, Recognizer], places: Sequence[ShardRow], runtime: Runtime
) -> Iterator[list[str]]:
    """The texts of `places`, a stretch at a time, on every worker. Each has a recogniser per device."""
    shares, first = runtime.worker_count * len(recognizers), runtime.worker_index * len(recognizers)

    def transcribe(device: str, share: Sequence[ShardRow]) -> list[str]:
        recognizer, waveforms = recognizers[device], [shards.audio(row) for shards, row in share]
        # A language that the model lacks is heard as finetune.language, under which it is learned.
        languages = [recognizer.language_code(shards.languages[row]) for shards, row in share]
        # Outside the strategy's scope, every device would read the first one's copy of the weights.
        scope = runtime.strategy.scope() if len(recognizers) > 1 else contextlib.nullcontext()
        with scope, tf.device(device), graph_options(target=runtime.target):
            results = recognizer.transcribe_batch(
                waveforms, recognizer.sample_rate, languages=languages, timestamps="none"
            )
        return [result.text for result in results]

    with ThreadPoolExecutor(len(recognizers), "validation") as threads:
        for start in range(0, len(places), _UTTERANCES_AT_ONCE * shares):
            stretch = places[start : start + _UTTERANCES_AT_ONCE * shares]
            own = [stretch[first + local :: shares] for local in range(len(recognizers))]
            texts = [
                x
                for worker in runtime.gather(list(threads.map(transcribe, recognizers, own)))
                for x in worker
            ]
            yield [texts[number % shares][number // shares] for number in range(len(stretch))]


@dataclasses.dataclass(frozen=True)
class DevResult:
    """The result on all dev corpora but the guards and, if there are several, each one's scores."""

    scores: Scores
    by_corpus: dict[str, Scores]
    hypotheses: list[Hypothesis]

    def metrics(self, suffix: str = "") -> dict[str, float]:
        metrics = {f"dev_{name}{suffix}": value for name, value in self.scores.items()}
        for corpus, scores in self.by_corpus.items():
            metrics |= {f"dev_{name}{suffix}/{corpus}": value for name, value in scores.items()}
        return metrics


def steady_recognizer(model: SpeechModel, tokenizer: Tokenizer) -> Recognizer:
    """Batches of another size round otherwise, so free memory must have no say in what a run hears."""
    return Recognizer(model, tokenizer, batch_seconds=BatchSize().seconds)


class Validator:
    """Scores a model's current weights on the dev corpora. `encode` stands in for `model.encode`."""

    def __init__(
        self,
        model: SpeechModel,
        tokenizer: Tokenizer,
        dev: Dev,
        runtime: Runtime,
        encode: Callable | None = None,
    ) -> None:
        # Replicas on one CPU would only get in each other's way.
        devices = runtime.devices if runtime.target == "gpu" else runtime.devices[:1]
        self._recognizers = {device: steady_recognizer(model, tokenizer) for device in devices}
        if encode:
            self._recognizers = {device: with_encoder(x, encode) for device, x in self._recognizers.items()}
        self._dev, self._runtime, self._places = (
            dev.corpora,
            runtime,
            longest_first(list(dev.corpora.values())),
        )
        self._guards = [dev.corpora[name] for name in dev.guards]

    def rehearse(self) -> None:
        """Decode the longest utterances, so that a fault in decoding shows before the first update."""
        longest = self._places[: self._runtime.worker_count * len(self._recognizers)]
        list(transcribe_together(self._recognizers, longest, self._runtime))

    def __call__(self, between: Callable[[], object]) -> DevResult:
        """Every worker calls this in step. `between` is called after each stretch but the last."""
        texts: list[str] = []
        with progress("Evaluating", len(self._places)) as advance:
            for found in transcribe_together(self._recognizers, self._places, self._runtime):
                texts += found
                advance(len(found))
                if len(texts) < len(self._places):
                    between()
        heard = {
            (shards, row): Hypothesis(
                shards.ids[row], shards.texts[row], text, language=shards.languages[row] or None
            )
            for (shards, row), text in zip(self._places, texts, strict=True)
        }
        by_corpus = {}
        if len(self._dev) > 1:
            for name, shards in self._dev.items():
                by_corpus[name] = _scores([heard[shards, row] for row in range(len(shards))])
        scored = [hypothesis for (shards, _), hypothesis in heard.items() if shards not in self._guards]
        return DevResult(_scores(scored), by_corpus, scored)


def _scores(hypotheses: Sequence[Hypothesis]) -> Scores:
    found = score(hypotheses)
    return {"wer": found.wer, "cer": found.cer}
