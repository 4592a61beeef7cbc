"""One way to write English, for scoring any model: the rules of Radford et al. (2022), appendix C."""

import functools
import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from asrkit.errors import ModelError
from asrkit.text._spoken_numbers import write_numbers
from asrkit.text._writing import without_invisibles

_SPELLINGS_FILE = "openai/whisper-tiny", "normalizer.json"


def _table(entries: str) -> dict[str, str]:
    return dict(entry.split("=") for entry in re.split(r",\s+", entries))


_INFORMAL = _table(
    """won't=will not, can't=can not, let's=let us, ain't=aint, y'all=you all, wanna=want to, gotta=got to,
    gonna=going to, i'ma=i am going to, imma=i am going to, woulda=would have, coulda=could have,
    shoulda=should have, ma'am=madam"""
)
_TITLES = _table(
    """mr=mister, mrs=missus, st=saint, dr=doctor, prof=professor, capt=captain, gov=governor, ald=alderman,
    gen=general, sen=senator, rep=representative, pres=president, rev=reverend, hon=honorable,
    asst=assistant, assoc=associate, lt=lieutenant, col=colonel, jr=junior, sr=senior, esq=esquire"""
)
_ENDINGS = _table(
    """'d been=had been, 's been=has been, 'd gone=had gone, 's gone=has gone, 'd done=had done,
    's got=has got, n't=not, 're=are, 's=is, 'd=would, 'll=will, 't=not, 've=have, 'm=am"""
)
_UNDECOMPOSED = str.maketrans(_table("œ=oe, ø=o, æ=ae, ß=ss, đ=d, ð=d, þ=th, ł=l"))


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Mn":
        return ""
    return " " if category[0] in "MSP" and character not in ".%$¢€£" else character


def normalize_english(text: str, spellings: Mapping[str, str]) -> str:
    """Drop asides and fillers, spell out contractions, write numbers in digits, and respell words."""
    text = re.sub(r"[<\[][^>\]]*[>\]]", "", without_invisibles(text).lower())
    text = re.sub(r"\([^)]+\)", "", text)
    text = re.sub(r"\b(?:hmm|mm|mhm|mmm|uh|um)\b", "", text)
    text = re.sub(r"\s+'", "'", text)
    text = re.sub(rf"\b(?:{'|'.join(_INFORMAL)})\b", lambda match: _INFORMAL[match[0]], text)
    text = re.sub(rf"\b(?:{'|'.join(_TITLES)})\b", lambda match: _TITLES[match[0]] + " ", text)
    text = re.sub(rf"(?:{'|'.join(_ENDINGS)})\b", lambda match: " " + _ENDINGS[match[0]], text)

    text = re.sub(r"(\d),(\d)", r"\1\2", text)
    text = re.sub(r"\.([^0-9]|$)", r" \1", text)
    text = "".join(map(_plain, unicodedata.normalize("NFKD", text).translate(_UNDECOMPOSED)))
    text = " ".join(spellings.get(word, word) for word in write_numbers(text).split())

    # What is left of the symbols that were kept for the sake of numbers.
    text = re.sub(r"[.$¢€£]([^0-9])", r" \1", text)
    return " ".join(re.sub(r"([^0-9])%", r"\1 ", text).split())


@functools.cache
def american_spellings() -> dict[str, str]:
    """The paper's table from British to American spellings, downloaded once."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(*_SPELLINGS_FILE)
        path = cached if isinstance(cached, str) else hf_hub_download(*_SPELLINGS_FILE)
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(
            f"The whisper_english normaliser needs {'/'.join(_SPELLINGS_FILE)} from Hugging Face, which "
            f"cannot be had: {error} Run once with a network, or use the default normaliser."
        ) from error
