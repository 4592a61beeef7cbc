"""From a corpus to its shards: found in the cache, or decoded in parallel and written."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from asrkit._console import log
from asrkit._left_out import TooMuchSkippedError
from asrkit.audio import collect_warnings
from asrkit.corpora import Corpus, Utterance, read_corpus
from asrkit.data._encoding import Entries, survey_entries, write_shards
from asrkit.data._screening import leave_out, spoiled, unusable
from asrkit.errors import AudioError, DataError
from asrkit.shards import InUse, NewerFormatError, Shards, ShardsOutput, is_prepared, shard_cache, trim_cache


def prepare(
    corpus: Corpus | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    sample_rate: int = 16000,
    retry_unreadable: bool = True,
    max_skipped_share: float | None = None,
    overwrite: bool = False,
) -> Shards:
    """Decode a corpus into TFRecord shards, unless that has been done and the corpus is unchanged.

    An interrupted call continues where it stopped. Processes that prepare the same corpus share the result.
    Shards that exist are verified: damaged ones are made anew from the corpus, or refused if there is none.

    Args:
        corpus: A corpus, or whatever `read_corpus` takes. A folder that is already prepared is used as it is.
        out: The folder to write: new, empty, or prepared earlier with nothing that would be lost.
            By default, one under `cache_dir`.
        cache_dir: By default, `$ASRKIT_CACHE`, else `~/.cache/asrkit`.
        sample_rate: The rate to store.
        retry_unreadable: Prepare anew if an entry that could not be read now can.
        max_skipped_share: Write nothing if more is unreadable or spoiled. By default that is left to
            `TrainingData`, which knows what else it leaves out.
        overwrite: Replace the shards in `out`, whatever is lost.
    """

    def accept(shards: Shards) -> None:
        if max_skipped_share is not None:
            # A corpus with no text at all is for an objective that needs none.
            rules = unusable([shards]) + (spoiled([shards]) if any(shards.texts) else [])
            leave_out(
                [shards], rules, what="entries", max_share=max_skipped_share, setting="--max-skipped-share"
            )

    if sample_rate < 1:
        raise DataError(f"The sample rate is {sample_rate}; it must be positive, such as 16000.")
    if isinstance(corpus, str | os.PathLike):
        corpus = read_corpus(corpus, cache_dir=cache_dir)
    if corpus.format == "prepared":
        folder = Path(str(corpus.path))
        if not corpus.is_subset:
            accept(shards := _open_prepared(folder, out, sample_rate))
            return _warn_of_audio(shards)
        if out and Path(out).expanduser().resolve() == folder.resolve():
            raise DataError(f"{out} is the corpus itself. Give a new or empty folder for the shards.")
    return _warn_of_audio(
        prepare_entries(
            str(corpus.path),
            corpus.entries,
            out=out,
            cache_dir=cache_dir,
            sample_rate=sample_rate,
            retry_unreadable=retry_unreadable,
            overwrite=overwrite,
            accept=accept,
        )
    )


def _warn_of_audio(shards: Shards) -> Shards:
    """Sum up the loader's warnings, a line for each kind."""
    by_kind = defaultdict(list)
    for index, warnings in shards.warnings.items():
        for warning in warnings:
            by_kind[warning.kind].append((index, warning.message))
    for found in by_kind.values():
        index, message = found[0]
        amount = f"{len(found):,} of {len(shards):,} utterances"
        log.warning("%s: in %s, such as %r: %s", shards.source, amount, shards.ids[index], message)
    return shards


def prepare_entries(
    source: str,
    entries: Entries,
    *,
    out: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None,
    sample_rate: int,
    retry_unreadable: bool = True,
    overwrite: bool = False,
    accept: Callable[[Shards], None] = lambda shards: None,
) -> Shards:
    """`accept` sees the shards before they take their place, and raises if too much is left out."""
    source = source if "://" in source else os.path.abspath(source)
    source = source.encode(errors="backslashreplace").decode()
    survey, cache = survey_entries(entries, sample_rate), shard_cache(cache_dir)
    elsewhere = "set data.cache_dir to another folder" if out is None else "give another output folder"
    # In the cache, shards that can read more lie beside the earlier ones, which a run may be using.
    versions = [int(path.suffix[1:]) for path in cache.glob(f"{survey.fingerprint}.[0-9]*")]
    latest, following = (cache / f"{survey.fingerprint}.{max(versions, default=0) + n}" for n in (0, 1))
    folder = latest if out is None else Path(out).expanduser().absolute()

    def is_current(shards: Shards) -> bool:
        return not (retry_unreadable and _has_become_readable(shards, entries))

    try:
        if (shards := _whole_shards(folder, survey.fingerprint)) is not None:
            if is_current(shards):
                accept(shards)
                return shards
            folder = following if out is None else folder
        output = ShardsOutput(
            folder,
            source=source,
            sample_rate=sample_rate,
            fingerprint=survey.fingerprint,
            listed=lambda: ((each.id, each.text) for each in entries() if isinstance(each, Utterance)),
            overwrite=overwrite or out is None,
        )
        output.check()
        is_new, _in_use = not folder.exists(), InUse(folder, new=out is None)
        if out is None:
            trim_cache(cache)
        try:
            with output.locked(wait=True):
                if (shards := _whole_shards(folder, survey.fingerprint)) is not None and is_current(shards):
                    accept(shards)  # Another process has made them meanwhile.
                    return shards
                if is_prepared(folder):
                    log.info("The shards in %s are damaged or out of date.", folder)
                built = write_shards(output.aside(), source, entries, survey, sample_rate, elsewhere)
                try:
                    accept(built)
                except TooMuchSkippedError:
                    shutil.rmtree(built.path)
                    raise
                output.move_in()
        finally:
            if is_new:
                with suppress(OSError):  # It holds the shards, or work to continue.
                    folder.rmdir()
        if out is None:
            trim_cache(cache)
        return Shards(folder)
    except OSError as error:
        raise DataError(
            f"{error.filename or folder}: {error.strerror or error}, while preparing {source}. "
            f"Fix that and run again to continue, or {elsewhere}."
        ) from error


def _open_prepared(path: Path, out: str | os.PathLike[str] | None, sample_rate: int) -> Shards:
    shards = Shards(path)
    if out is not None and Path(out).expanduser().resolve() != path.resolve():
        raise DataError(f"{path} is already prepared. Use it as it is, or copy the folder to {out}.")
    if shards.sample_rate != sample_rate:
        raise DataError(
            f"{path} was prepared at {shards.sample_rate} Hz, but {sample_rate} Hz is needed. "
            f"Prepare {shards.source} again with --sample-rate {sample_rate}."
        )
    shards.verify()
    return shards


def _whole_shards(folder: Path, fingerprint: str) -> Shards | None:
    """The shards in `folder` if they are whole and current."""
    if not is_prepared(folder):
        return None
    try:
        shards = Shards(folder)
        if shards.fingerprint != fingerprint:
            return None
        shards.verify()
    except NewerFormatError:
        raise
    except DataError:
        return None
    return shards


def _has_become_readable(shards: Shards, entries: Entries) -> bool:
    """A changed permission makes a file readable without changing the fingerprint."""
    if not (unreadable := {problem.id for problem in shards.problems}):
        return False
    unreadable.difference_update(shards.ids)
    for entry in entries():
        if isinstance(entry, Utterance) and entry.id in unreadable:
            with suppress(AudioError), collect_warnings():
                entry.load(shards.sample_rate)
                return True
    return False
