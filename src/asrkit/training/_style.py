"""`finetune.keep_style` and `sentence_style`: transcripts as the model that a run starts from writes.

With these transcripts, the model keeps its style, and is corrected only where its words are wrong.
"""

import copy
import json
from collections.abc import Sequence
from itertools import chain, repeat
from pathlib import Path

from asrkit._console import log, progress
from asrkit._files import check_version, write_text
from asrkit.config import Config
from asrkit.data import Shards
from asrkit.errors import RunError
from asrkit.run import HEARD, writing
from asrkit.runtime import Runtime
from asrkit.text import as_sentence, restyle
from asrkit.training._corpora import Corpora
from asrkit.training._start import load_original
from asrkit.training._validation import longest_first, steady_recognizer, transcribe_together

VERSION = 1


def as_taught(corpora: Sequence[Shards], config: Config, heard: Sequence[str] = ()) -> list[Shards]:
    """`heard` is in the order of `longest_first`. Utterances beyond its end just get small letters."""
    settings = config.finetune
    if not (settings.keep_style or settings.sentence_style):
        return list(corpora)
    texts = {shards: list(shards.texts) for shards in corpora}
    for (shards, row), text in zip(longest_first(corpora), chain(heard, repeat("")), strict=False):
        language = shards.languages[row] or settings.language
        if settings.keep_style:
            texts[shards][row] = restyle(shards.texts[row], text, language=language)
        else:
            texts[shards][row] = as_sentence(
                shards.texts[row], language=language or config.tokenizer.language
            )
    return [with_texts(shards, texts[shards]) for shards in corpora]


def with_languages(corpora: Corpora, languages: Sequence[str | None]) -> Corpora:
    """Give each training corpus's language to its rows that name none."""
    train = list(corpora.train)
    for place, language in enumerate(languages):
        if language:
            train[place] = copy.copy(train[place])
            train[place].languages = [own or language for own in train[place].languages]
    return Corpora(train, corpora.dev)


def with_texts(shards: Shards, texts: Sequence[str]) -> Shards:
    changed = copy.copy(shards)
    changed.texts = texts
    return changed


def hear(corpora: Sequence[Shards], config: Config, runtime: Runtime, resumed: bool) -> list[str]:
    """What `init_from` writes for each utterance. The run folder keeps it, so that it is decoded once."""
    path, places = config.run_dir / HEARD, longest_first(corpora)
    header = {
        "version": VERSION,
        "init_from": config.init_from,
        **config.finetune.prompt_options,
        "corpora": [shards.content_hash for shards in corpora],
    }
    heard: list[str] = runtime.gather(_take_up(path, header, resumed) if runtime.is_chief else [])[0]
    if waiting := places[len(heard) :]:
        log.info("Transcribing %d training utterances with %s, for its style", len(waiting), config.init_from)
        recognizers = {runtime.devices[0]: steady_recognizer(*load_original(config))}
        with progress("Transcribing", len(waiting)) as advance:
            for texts in transcribe_together(recognizers, waiting, runtime):
                if runtime.is_chief:
                    ids = (shards.ids[row] for shards, row in places[len(heard) : len(heard) + len(texts)])
                    _append(path, [{"id": name, "text": text} for name, text in zip(ids, texts, strict=True)])
                heard += texts
                advance(len(texts))
    return heard


def _take_up(path: Path, header: dict, resumed: bool) -> list[str]:
    """The texts that the file holds for `header`. Afterwards it holds just those."""
    # A kill may have cut the last line short.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        records = list(map(json.loads, lines))
        if records:
            check_version(path, records[0]["version"], VERSION, RunError)
        # A resume has made sure that `init_from` is the same model, though it may have moved.
        same = (
            bool(records) and records[0] | ({"init_from": header["init_from"]} if resumed else {}) == header
        )
        kept = records[1:] if same else []
        texts = [record["text"] for record in kept]
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} cannot be parsed ({error!r}). Delete it, and it is made again.") from error
    with writing(path):
        write_text(path, _as_lines([header, *kept]))
    return texts


def _append(path: Path, records: list[dict]) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write(_as_lines(records))


def _as_lines(records: list[dict]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
