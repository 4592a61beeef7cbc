"""Decoding windows of audio, with the safeguards of Whisper's paper (section 4.5)."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from asrkit.decoding import AttentionBeam, Decoded
from asrkit.errors import ModelError
from asrkit.pretrained.whisper._choosers import Attempt, Beam, Chooser, Rules, Sampler
from asrkit.pretrained.whisper._decoder import WhisperDecoder
from asrkit.pretrained.whisper._loops import sound_length
from asrkit.pretrained.whisper._prompt import AUTO
from asrkit.pretrained.whisper._steps import Cache, DecoderSteps, Memory
from asrkit.pretrained.whisper._timestamps import COUNT, Timestamps
from asrkit.pretrained.whisper._word_times import token_starts
from asrkit.runtime import current_options
from asrkit.text import Tokenizer

_NO_SPEECH_PROBABILITY, _LOW_LOG_PROB = 0.6, -1.0
_RETRY_TEMPERATURES = 0.2, 0.4, 0.6

Fault = Literal["no_speech", "retried", "cut", "overflow"]


@dataclasses.dataclass(frozen=True)
class Window:
    """What is asked about one row of the encoder's output.

    Attributes:
        frames: Those that hold audio, and not the silence that fills the window.
        language, task: By default, the model's own. The language may be "auto".
        context: The tokens of text that came before.
    """

    frames: int
    language: str | None = None
    task: str | None = None
    context: tuple[int, ...] = ()


class Result(NamedTuple):
    """A window's best sequences, the best first.

    Attributes:
        fault: "retried" and "cut" follow a loop; "overflow" is text that outran the decoder's positions.
        left_off_at: The frame from which on the audio should be heard again, in a new window.
        languages: The probability of each, if the language was detected.
        no_speech: That of the no-speech token, if the model can be trusted on it.
    """

    best: list[Decoded]
    language: str
    fault: Fault | None = None
    left_off_at: int | None = None
    languages: dict[str, float] | None = None
    no_speech: float | None = None
    temperature: float = 0.0


class BeamPlan(NamedTuple):
    """`start(row, limit)` gives a window's beam, of this `width`."""

    width: int
    start: Callable[[int, int], AttentionBeam]


class WhisperSearch:
    """Decodes and times windows with a decoder that has a prompt.

    Args:
        frame_seconds: The time from one encoder frame to the next.
        as_published: Whether windows are filled with silence, as when the no-speech token was trained.
    """

    def __init__(
        self, head: WhisperDecoder, tokenizer: Tokenizer, frame_seconds: float, *, as_published: bool
    ) -> None:
        assert head.prompt is not None
        self._head, self._prompt, self._frame_seconds = head, head.prompt, frame_seconds
        self._piece_bytes, pieces = tokenizer.piece_bytes(), tokenizer.pieces
        self._no_speech = self._prompt.no_speech if as_published else None
        self._previous = pieces.index("<|startofprev|>") if "<|startofprev|>" in pieces else None
        self._suppressed = np.array(self._prompt.suppressed, int)
        self.timestamps = None
        if (first := self._prompt.first_timestamp) is not None:
            surfaces = self._piece_bytes[first : first + COUNT]
            count = sum(1 for _ in itertools.takewhile(lambda text: not text, surfaces))
            self.timestamps = Timestamps(range(first, first + count), head.end) if count else None

    @property
    def context_limit(self) -> int:
        """The most tokens of earlier text that it reads."""
        return 0 if self._previous is None else self._head.max_positions // 2 - 1

    @functools.cached_property
    def _steps(self) -> DecoderSteps:
        depth, heads = self._head.depth, self._head.heads
        # A distilled model may list its teacher's. With none, Whisper's own code takes the upper layers.
        listed = [pair for pair in self._prompt.alignment_heads if pair[0] < depth and pair[1] < heads]
        return DecoderSteps(
            self._head, listed or list(itertools.product(range(depth // 2, depth), range(heads)))
        )

    def memory(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Memory:
        return self._steps.memory(encoded, lengths)

    def decode(
        self, memory: Memory, windows: Sequence[Window], *, segments: bool, beam: BeamPlan | None = None
    ) -> list[Result]:
        """With `segments`, it writes timestamps, and each token gets its segment's frames."""
        timestamps = self.timestamps if segments else None
        results = self._listen(memory, windows)
        languages = [result.language for result in results]
        openings = [self._opening(*pair, timestamps) for pair in zip(windows, languages, strict=True)]
        rules = [self._rules(*pair, timestamps) for pair in zip(windows, openings, strict=True)]
        firsts: dict[int, Sampler | Beam] = {
            row: Beam(each, beam.start(row, each.limit), beam.width) if beam else Sampler(each, [0.0])
            for row, each in enumerate(rules)
        }
        # A beam's paths, and the rules of timestamps, need the host at each token.
        on_device = current_options().for_gpu and not beam and not timestamps
        self._run(memory, openings, dict(firsts), on_device=on_device)
        attempts = [chooser.attempts[0] for chooser in firsts.values()]
        # A loop is sure of itself, so it counts as low probability.
        silent = [
            (result.no_speech or 0) > _NO_SPEECH_PROBABILITY
            and (attempt.looped or attempt.mean_log_prob < _LOW_LOG_PROB)
            for result, attempt in zip(results, attempts, strict=True)
        ]
        retries = {
            row: Sampler(rules[row], _RETRY_TEMPERATURES)
            for row, attempt in enumerate(attempts)
            if attempt.looped and not silent[row]
        }
        self._run(memory, openings, dict(retries))

        for row, attempt in enumerate(attempts):
            fault: Fault | None = "overflow" if attempt.overflowed else None
            if silent[row]:
                attempt, fault = Attempt([Decoded()], 0.0), "no_speech"
            elif row in retries:
                attempt, fault = _after_loop(attempt, retries[row].attempts)
            best, left_off_at = attempt.best, None
            if timestamps:
                left_off_at = timestamps.left_off_at(best[0].ids)
                best = [timestamps.segments(labels, windows[row].frames) for labels in best]
            results[row] = results[row]._replace(
                best=best, fault=fault, left_off_at=left_off_at, temperature=attempt.temperature
            )
        return results

    def time(self, memory: Memory, window: Window, ids: Sequence[int], *, score: bool = False) -> Decoded:
        """Place `ids` in the one window of `memory`. Their log probabilities are 0 unless it must `score`."""
        if not ids:
            return Decoded(ends=())
        language = window.language or self._prompt.language
        if language == AUTO:
            language = self._listen(memory, [window])[0].language
        opening = self._opening(dataclasses.replace(window, context=()), language, None)
        advance = self._steps.advance(np.array([[*opening, *ids]]), memory)
        # The position that reads a token listens for the next, so it begins where that token ends.
        attention = np.asarray(advance.alignment[0, len(opening) - 1 :, :, : window.frames], np.float32)
        edges = token_starts(attention).tolist()
        log_probs = [0.0] * len(ids)
        if score:
            everything = tf.nn.log_softmax(self._steps.logits(advance.hidden[0, len(opening) - 1 : -1]))
            log_probs = everything.numpy()[np.arange(len(ids)), list(ids)].tolist()
        return Decoded(tuple(ids), tuple(log_probs), tuple(edges[:-1]), ends=tuple(edges[1:]))

    def _listen(self, memory: Memory, windows: Sequence[Window]) -> list[Result]:
        """What the token after `start` says of each window: its language, and whether it holds speech."""
        prompt = self._prompt
        languages = [(window.language or prompt.language) if prompt.languages else "en" for window in windows]
        if self._no_speech is None and AUTO not in languages:
            return [Result([], language) for language in languages]
        hidden = self._steps.advance(np.full([len(windows), 1], self._head.start), memory).hidden
        results = []
        for language, logits in zip(languages, self._steps.logits(hidden[:, 0]), strict=True):
            odds = None
            if language == AUTO:
                shares = softmax(logits[list(prompt.languages.values())])
                odds = dict(zip(prompt.languages, shares.tolist(), strict=True))
                language = max(odds, key=odds.__getitem__)
            no_speech = None if self._no_speech is None else softmax(logits).item(self._no_speech)
            results.append(Result([], language, languages=odds, no_speech=no_speech))
        return results

    def _opening(self, window: Window, language: str, timestamps: Timestamps | None) -> list[int]:
        prompt, tokens = self._prompt, [self._head.start]
        if window.context and self._previous is not None:
            tokens = [self._previous, *window.context[-self.context_limit :], *tokens]
        if prompt.languages:
            tokens += [prompt.languages[language], prompt.tasks[window.task or prompt.task]]
        return tokens if timestamps else [*tokens, prompt.no_timestamps]

    def _rules(self, window: Window, opening: Sequence[int], timestamps: Timestamps | None) -> Rules:
        def restrict(logits: np.ndarray, written: Sequence[int]) -> None:
            logits[self._suppressed] = -np.inf
            if not written:
                logits[list(self._prompt.suppressed_first)] = -np.inf
            if timestamps:
                logits[self._prompt.no_timestamps] = -np.inf
                timestamps.restrict(logits, written)

        seconds = window.frames * self._frame_seconds
        check = functools.partial(sound_length, piece_bytes=self._piece_bytes, seconds=seconds)
        return Rules(self._head.end, self._head.max_positions - len(opening), restrict, check)

    def _run(
        self,
        memory: Memory,
        openings: Sequence[Sequence[int]],
        choosers: dict[int, Chooser],
        *,
        on_device: bool = False,
    ) -> None:
        """Drive each row's chooser until it is done. Rows with openings of one length advance together."""
        for length in sorted({len(openings[row]) for row in choosers}):
            rows = [row for row in choosers if len(openings[row]) == length]
            self._run_together(
                memory.rows(rows), [openings[row] for row in rows], [choosers[row] for row in rows], on_device
            )

    def _run_together(
        self, memory: Memory, openings: list[Sequence[int]], choosers: list[Any], on_device: bool
    ) -> None:
        width, cache = choosers[0].width, None
        tokens = np.repeat(openings, width, 0)
        while True:
            hidden, cache, _ = self._steps.advance(tokens, memory, cache)
            logits = self._steps.logits(hidden[:, -1])
            _refuse_nan(logits[:, 0])
            running, parents, labels = [], [], []
            for place, chooser in enumerate(choosers):
                own_parents, own_labels = chooser.choose(logits[place * width : (place + 1) * width])
                if not chooser.done:
                    running.append(place)
                    parents += [place * width + parent for parent in own_parents]
                    labels += own_labels
            if not running:
                return
            if parents != list(range(len(logits))):  # Finished rows leave, and a beam's paths change places.
                cache = _rows(cache, parents)
            memory, choosers = memory.rows(running), [choosers[place] for place in running]
            if on_device:
                self._finish_greedily(memory, cache, labels, choosers)
                return
            tokens = np.array(labels)[:, None]

    def _finish_greedily(
        self, memory: Memory, cache: Cache, tokens: list[int], samplers: list[Sampler]
    ) -> None:
        """From each row's first token on. Only the chosen tokens come to the host, several at a time."""
        penalties = np.zeros(self._head.vocab_size, np.float32)
        penalties[self._suppressed] = -np.inf
        on_device = tf.constant(penalties)
        while True:
            labels, log_probs, cache = self._steps.run_greedily(tokens, memory, cache, on_device)
            _refuse_nan(log_probs)
            for sampler, *chosen in zip(samplers, labels.tolist(), log_probs.tolist(), strict=True):
                sampler.follow(*chosen)
            running = [place for place, sampler in enumerate(samplers) if not sampler.done]
            if not running:
                return
            if len(running) < len(samplers):
                memory, cache = memory.rows(running), _rows(cache, running)
            tokens, samplers = labels[running, -1].tolist(), [samplers[place] for place in running]


def _rows(cache: Cache, rows: Sequence[int]) -> Cache:
    return tf.nest.map_structure(functools.partial(tf.gather, indices=tf.constant(rows)), cache)


def _refuse_nan(scores: np.ndarray) -> None:
    if np.isnan(scores).any():
        raise ModelError("The decoder's output holds NaN. Use another model, or float32.")


def _after_loop(looped: Attempt, retries: Sequence[Attempt]) -> tuple[Attempt, Fault]:
    """The coolest retry that is sound and likely, or else what came before the loop."""
    for retry in retries:
        if not retry.looped and not retry.overflowed and retry.mean_log_prob >= _LOW_LOG_PROB:
            score = None if looped.best[0].score is None else retry.mean_log_prob
            return retry._replace(best=[dataclasses.replace(retry.best[0], score=score)]), "retried"
    return looped, "cut"
