"""What a model that reads a prompt is told: a language, a task and earlier text."""

from collections.abc import Sequence

from asrkit._console import log
from asrkit.errors import ConfigError
from asrkit.inference._backend import Backend
from asrkit.inference._search import Search
from asrkit.text import Tokenizer


class Prompting:
    """Checks a caller's choices against what the network knows.

    Attributes:
        language: The code for every recording, if the caller has named one.
    """

    def __init__(self, backend: Backend, tokenizer: Tokenizer, language: str | None) -> None:
        self._backend, self._tokenizer = backend, tokenizer
        self.language = self._code(language) if language and backend.languages else None

    def check(self, search: Search) -> None:
        self.told(search.language)
        if search.task is not None:
            _require_choice("task", search.task, self._backend.tasks)
        if (search.prompt or search.previous_text) and not self._backend.context_limit:
            raise ConfigError(
                "This model cannot go on from earlier text; only Whisper, and no export of it, can. "
                "Leave out the prompt and the previous text. To favour some words, give them as hotwords."
            )

    def told(self, name: str | None) -> str | None:
        """The language that the caller has named, for this call or for all."""
        return self.language if name is None else self._code(name)

    def language_of(self, written: str | None, search: Search) -> str | None:
        """The code in which to hear a recording, whose corpus has `written` a language or not."""
        if not self._backend.languages:
            return None
        if told := self.told(search.language):
            return told
        if not written:
            return self._backend.language
        if (code := self._backend.language_code(written)) is None:
            raise ConfigError(
                f"The corpus names the language {written!r}, which the model lacks. Give --language, or "
                f"language=, with the one to hear it in: {', '.join(self._backend.languages)}."
            )
        return code

    def tokens(self, search: Search) -> tuple[int, ...]:
        ids = self._tokenizer.encode(search.prompt) if search.prompt else []
        if len(ids) > (limit := self._backend.context_limit):
            log.warning("The prompt has %d tokens, and the model reads only the last %d.", len(ids), limit)
        return tuple(ids[-limit:])

    def _code(self, name: str) -> str:
        code = self._backend.language_code(name) or name
        _require_choice("language", code, self._backend.languages)
        return code


def _require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if not choices:
        raise ConfigError(
            f"{name} is part of Whisper's prompt, and this model has none, or is an export. Leave it out."
        )
    if value not in choices:
        raise ConfigError(f"The model has no {name} {value!r}. Use one of: {', '.join(choices)}.")
