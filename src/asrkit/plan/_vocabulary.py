"""Whether the model to start from can write the transcripts, and what to do where it cannot."""

import unicodedata

from asrkit.models import head_names
from asrkit.plan._draft import Draft
from asrkit.plan._facts import CorpusFacts, Facts, StartFacts
from asrkit.pretrained import FAMILIES

_START_FOR_ANY_SCRIPT = "facebook/w2v-bert-2.0"
_MOST_LOST_LETTERS = 0.3
_NOT_UNDERSTOOD = 0.7  # With such a CER, a model that spells a script in bytes never learned it.
_FRAMES_PER_CHARACTER = 2  # CTC over characters needs about as many, for repeats and fast speakers.
_RESTYLING = ("finetune.keep_style", "finetune.sentence_style")


def plan_vocabulary(draft: Draft, facts: Facts, start: StartFacts) -> tuple[str, ...]:
    """Returns the heads that are trained from nothing."""
    config = draft.config
    unwritable = sum(corpus.seconds for corpus in facts.corpora if _cannot_write(corpus))
    if not start.decodes:
        _new_head(draft, facts, start, "the model has no head")
    elif unwritable >= facts.seconds / 2 and not config.tokenizer.extends:
        _new_head(draft, facts, start, "the model cannot write these transcripts")
        if not (start.family and FAMILIES[start.family].learns_any_script):
            draft.note(
                f"for a script that this model never learned, {_START_FOR_ANY_SCRIPT} is the better start"
            )
    elif not config.tokenizer.kind:
        _keep_vocabulary(draft, facts, start)
    config = draft.config
    heads = config.model.head_names or head_names(start.spec)
    return tuple(name for name in heads if config.tokenizer.kind or name not in start.spec)


def _cannot_write(corpus: CorpusFacts) -> bool:
    fit = corpus.fit
    if fit is None:
        return False
    never_learned = fit.is_spelled_in_bytes and (fit.cer is None or fit.cer > _NOT_UNDERSTOOD)
    return never_learned or fit.lost_letter_share > _MOST_LOST_LETTERS


def _is_restyled(draft: Draft) -> bool:
    return any(map(draft.stated.values.get, _RESTYLING))


def _new_head(draft: Draft, facts: Facts, start: StartFacts, why: str) -> None:
    config = draft.config
    if not config.model.head_names:
        draft.choose({"model.ctc": {}}, f"a CTC head, since {why}")
    if not config.tokenizer.extends:
        fits = facts.characters_per_second * start.frame_seconds * _FRAMES_PER_CHARACTER <= 1
        by_character = fits or any(corpus.unit == "cer" for corpus in facts.corpora)
        draft.choose(
            {"tokenizer.kind": "characters" if by_character else "bpe"}, f"a new vocabulary, since {why}"
        )
    if not _is_restyled(draft):
        style = {"tokenizer.case": "lower", "tokenizer.punctuation": "remove"}
        draft.choose(style, "a new head learns sounds, and neither capitals nor punctuation")
    draft.choose(
        {"train.metric": "cer"}, "characters are scored, since a new head gets words right only late"
    )


def _keep_vocabulary(draft: Draft, facts: Facts, start: StartFacts) -> None:
    fits = [corpus.fit for corpus in facts.corpora if corpus.fit]
    if any(fit.lost_letter_share for fit in fits):
        draft.choose({"tokenizer.add_missing": True}, "the vocabulary lacks some of the letters")
    lost = sorted(set().union(*(fit.lost_marks for fit in fits)))
    if lost and (all(fit.writes_marks for fit in fits) or _is_restyled(draft)):
        replacements = {mark: _stand_in(mark, lost) for mark in lost}
        draft.choose({"tokenizer.replace": replacements}, "the vocabulary lacks these marks")
    elif lost:
        draft.choose({"tokenizer.punctuation": "remove"}, "the vocabulary has no punctuation")
    has_style = any(
        key in draft.plan.values for key in ("tokenizer.case", "tokenizer.punctuation", *_RESTYLING)
    )
    if not has_style and start.writes_both_cases and any(corpus.has_one_case for corpus in facts.corpora):
        draft.choose(
            {"finetune.sentence_style": True}, "the model writes sentences, and transcripts have one case"
        )


def _stand_in(mark: str, lost: list[str]) -> str:
    if mark in "’ʼ" and "'" not in lost:
        return "'"
    is_bracket_or_quote = mark in "\"'" or unicodedata.category(mark) in ("Ps", "Pe", "Pi", "Pf")
    return "" if is_bracket_or_quote else " "
