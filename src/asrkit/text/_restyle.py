"""Giving a transcript the capitals and punctuation that a model would write it with."""

import re
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from asrkit.text._normalizer import fold, tidy
from asrkit.text._writing import MARKER, capitalize, language_subtag, lower

_LONGEST_ABBREVIATION = 3  # Mr., Mrs., Dr., St.
_ENGLISH_I = re.compile(r"(?<!\S)i\b")
_FIRST_LETTER = re.compile(rf"((?:^|[.?!] )(?:(?:{MARKER.pattern}) )*|^[\"¿¡])([^\W\d_])")


class _Word(NamedTuple):
    letters: str
    gap: str  # The spaces and punctuation up to the next word.


def restyle(transcript: str, heard: str, *, language: str | None = None) -> str:
    """The words of `transcript`, with the capitals and punctuation of those in `heard` that they align with.

    `restyle("MISTER QUILTER IS HERE", "Mr. Quilter is near.")` is "Mister Quilter is here." A transcript's
    own punctuation stays, and one in mixed case is not touched.
    """
    spoken = MARKER.sub("", transcript)
    if spoken not in (spoken.lower(), spoken.upper()):
        return transcript
    (opening, said), (_, written) = _split(lower(transcript, language)), _split(heard)
    said_keys, written_keys = ([fold(word.letters, language) for word in words] for words in (said, written))
    matcher = SequenceMatcher(None, said_keys, written_keys, autojunk=False)
    styled: list[_Word] = []
    for kind, start, end, first, last in matcher.get_opcodes():
        if kind == "equal":
            styled += written[first:last]
        elif end > start:
            styled += _corrected(said[start:end], written[first:last], language, is_end=last == len(written))
    pairs = zip(said, styled, strict=True)
    return (
        opening + "".join(new.letters + (new if own.gap == " " else own).gap for own, new in pairs)
    ).strip()


def as_sentence(transcript: str, *, language: str | None = None) -> str:
    """A one-case transcript with a capital at its start and a full stop at its end.

    `as_sentence("SO I WENT", language="en")` is "So I went." One in mixed case, or in a script without
    capitals, is not touched. The case of a marker such as `<unk>` does not count.
    """
    spoken = MARKER.sub("", transcript)
    if (spoken == spoken.lower()) == (spoken == spoken.upper()):
        return transcript
    text = tidy(lower(transcript, language))
    if language_subtag(language) in ("en", "english"):
        text = _ENGLISH_I.sub("I", text)
    text = _FIRST_LETTER.sub(lambda match: match[1] + capitalize(match[2], language), text)
    return text + "." if spoken.rstrip()[-1].isalnum() else text


def _split(text: str) -> tuple[str, list[_Word]]:
    """What precedes the first word, and the words. The last gap ends with a space, like most others."""
    opening, *runs = ("".join(run) for _, run in groupby(f" {tidy(text)} ", lambda x: fold(x).isspace()))
    return opening, list(map(_Word, runs[::2], runs[1::2]))


def _corrected(said: list[_Word], written: list[_Word], language: str | None, *, is_end: bool) -> list[_Word]:
    """The words that were `said`, in place of others. They take their capitals, and what follows the last."""
    if not written:
        return said
    words = []
    for index, (letters, _) in enumerate(said):
        like = written[index * len(written) // len(said)].letters
        is_capital = like[0].isupper() and (index == 0 or len(written) > 1)
        words.append(_Word(capitalize(letters, language) if is_capital else letters, " "))
    letters, gap = written[-1]
    is_abbreviation = letters.istitle() and len(letters) <= _LONGEST_ABBREVIATION and gap == ". "
    # A sign that goes with the misheard word, as in "10% ", does not carry over.
    if gap[:-1] in {*",.;:?!"} and gap[-1] == " " and (is_end or not is_abbreviation):
        words[-1] = words[-1]._replace(gap=gap)
    return words
