"""How much it hinders a reader if a line or a cue ends between two pieces of text."""

import re
import unicodedata

from asrkit.text import is_unspaced

SENTENCE, CLAUSE = 0.0, 2.0
_BEFORE_CLAUSE, _BEFORE_PHRASE, _PLAIN, _CLOSE_PAIR, _INSIDE_PHRASE = 3.5, 5.0, 7.0, 9.0, 12.0
#: From this cost on, the two belong together, whatever pause lies between them.
BOUND = 50.0
_INSIDE_WORD = 80.0

_SENTENCE_MARKS = tuple("?!。．？！｡।॥؟۔։።፧။។།\u037e")
_CLAUSE_MARKS = tuple(",;:…–—，、；：､،؛፣፤၊")
_QUOTES = "\"'“”‘’«»‹›()[]（）「」『』 "
# Kinsoku (JIS X 4051), and the vowels and signs of Thai and Lao that lean on a consonant.
_NEVER_FIRST = "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮーｰﾞﾟ々ゝゞヽヾะาำๅๆฯະາຳໆ\u200c\u200d"
_NEVER_LAST = "เแโใไัເແໂໃໄັ¿¡\u200d"
_VIRAMA = 9  # A combining class. It joins two consonants.
_INITIALS = re.compile(r"(?:[^\W\d_]{1,2}\.){2,}|\d{1,2}\.")  # U.S., z.B., or the German 3. of a date.

_TITLES = frozenset(
    """mr mrs ms messrs mister missus dr prof st mt rev hon gen col capt lt sgt gov pres vs cf e.g i.e
    mme mlle sr sra srta dra dott hr fr nr bzw z.b dhr mevr ул проф डॉ ഡോ""".split()  # noqa: SIM905
)
# Words that lean on what follows them. Few models say which language they write, so each list is for all of
# English, German, Dutch, French, Spanish, Portuguese, Italian and Russian.
_OPEN_CLAUSES = frozenset(
    """and but or nor because although though if unless until when while where which who whose whom that
    und oder aber dass weil wenn maar omdat et ou mais que qui quand y pero porque cuando e mas che ma
    и а но или что чтобы если когда""".split()  # noqa: SIM905
)
_OPEN_PHRASES = frozenset(
    """a an the my your his its our their i he she we they than as about after against among at before beside
    between by during for from in into on through to towards under upon with without
    der die das dem den ein eine einem einen einer als im mit zu für het een en dat voor met naar
    le la les un une dans pour avec sur au aux à el los las una con por para al o os um uma com em
    il lo gli per nel в на с к у о по из от для не""".split()  # noqa: SIM905
)
# These lean on what comes before them too.
_LINKS = frozenset("of von des van de du del da di della".split())  # noqa: SIM905
_LEANING = _OPEN_CLAUSES | _OPEN_PHRASES | _LINKS


def cannot_part(before: str, after: str, attached: bool) -> bool:
    """Whether a break would strand a mark, a bracket, or a letter that does not stand alone."""
    last, first = before[-1], after[0]
    if not attached:  # French puts a space before its question mark, and inside its quotes.
        return before in ("«", "-", "–") or after.strip("?!:;»,.%") == ""
    return (
        first in _NEVER_FIRST
        or last in _NEVER_LAST
        or unicodedata.combining(last) == _VIRAMA
        or unicodedata.category(first) in ("Mn", "Mc", "Me", "Pe", "Pf", "Po", "Sk")
        or unicodedata.category(last) in ("Ps", "Pi")
    )


def break_cost(before: str, after: str, attached: bool) -> float:
    """From `SENTENCE`, which is free, up. `attached` says that no space lies between the two."""
    if cannot_part(before, after, attached):
        return _INSIDE_WORD
    if attached and not any(map(_needs_no_space, (before[-1], after[0]))):
        return _INSIDE_PHRASE if before[-1] in "-/–—" else _INSIDE_WORD
    left, right = before.strip(_QUOTES), after.strip(_QUOTES)
    if left.lower().removesuffix(".") in _TITLES:
        return BOUND
    if left.endswith(_SENTENCE_MARKS):
        return CLAUSE if right[:1].islower() else SENTENCE
    if left.endswith("."):
        return _after_full_stop(left, right)
    if left.endswith(_CLAUSE_MARKS):
        return CLAUSE
    return _between_letters(before[-1], after[0]) if attached else _between_words(left, right)


def _needs_no_space(character: str) -> bool:
    return is_unspaced(character) or character in "。．？！｡，、；：､）」』"


def _after_full_stop(left: str, right: str) -> float:
    if len(left) == 2 and left[0].isupper() and left != "I.":  # The J. of a name.
        return BOUND
    if _INITIALS.fullmatch(left) or (left.lower() == "no." and right[:1].isdigit()):
        return _PLAIN
    return CLAUSE if right[:1].islower() else SENTENCE


def _between_letters(last: str, first: str) -> float:
    """In a script without spaces. A Japanese phrase ends in hiragana, and the next seldom begins with it."""
    ends_phrase = _is_hiragana(last) and not _is_hiragana(first)
    return _BEFORE_PHRASE if ends_phrase else _INSIDE_PHRASE if _is_hiragana(first) else _CLOSE_PAIR


def _is_hiragana(character: str) -> bool:
    return "ぁ" <= character <= "ゟ"


def _between_words(left: str, right: str) -> float:
    if left and right and is_unspaced(left[-1]) and is_unspaced(right[0]):  # Thai spaces its clauses.
        return CLAUSE
    if left.lower() in _LEANING:
        return _INSIDE_PHRASE
    if right.lower() in _OPEN_CLAUSES:
        return _BEFORE_CLAUSE
    if right.lower() in _OPEN_PHRASES:
        return _BEFORE_PHRASE
    is_name = left.istitle() and right.istitle()
    return _CLOSE_PAIR if is_name or left[-1:].isdigit() else _PLAIN
