"""Whisper's codes for languages."""

import re
from collections.abc import Collection

# Fine-tuned checkpoints and manifests often give their language by name.
_LANGUAGE_NAMES = """
    afrikaans=af, albanian=sq, amharic=am, arabic=ar, armenian=hy, assamese=as, azerbaijani=az, bashkir=ba,
    basque=eu, belarusian=be, bengali=bn, bosnian=bs, breton=br, bulgarian=bg, cantonese=yue, catalan=ca,
    chinese=zh, croatian=hr, czech=cs, danish=da, dutch=nl, english=en, estonian=et, faroese=fo, finnish=fi,
    french=fr, galician=gl, georgian=ka, german=de, greek=el, gujarati=gu, haitian creole=ht, hausa=ha,
    hawaiian=haw, hebrew=he, hindi=hi, hungarian=hu, icelandic=is, indonesian=id, italian=it, japanese=ja,
    javanese=jw, kannada=kn, kazakh=kk, khmer=km, korean=ko, lao=lo, latin=la, latvian=lv, lingala=ln,
    lithuanian=lt, luxembourgish=lb, macedonian=mk, malagasy=mg, malay=ms, malayalam=ml, maltese=mt,
    maori=mi, marathi=mr, mongolian=mn, myanmar=my, nepali=ne, norwegian=no, nynorsk=nn, occitan=oc,
    pashto=ps, persian=fa, polish=pl, portuguese=pt, punjabi=pa, romanian=ro, russian=ru, sanskrit=sa,
    serbian=sr, shona=sn, sindhi=sd, sinhala=si, slovak=sk, slovenian=sl, somali=so, spanish=es,
    sundanese=su, swahili=sw, swedish=sv, tagalog=tl, tajik=tg, tamil=ta, tatar=tt, telugu=te, thai=th,
    tibetan=bo, turkish=tr, turkmen=tk, ukrainian=uk, urdu=ur, uzbek=uz, vietnamese=vi, welsh=cy,
    yiddish=yi, yoruba=yo
"""
# Whisper's own second names, and the codes by which standards and corpora know some of its languages.
_ALIASES = """
    burmese=my, castilian=es, flemish=nl, haitian=ht, letzeburgesch=lb, mandarin=zh, moldavian=ro,
    moldovan=ro, panjabi=pa, pushto=ps, sinhalese=si, valencian=ca, cmn=zh, fil=tl, filipino=tl, iw=he,
    jv=jw, nb=no
"""
_CODES = dict(entry.strip().split("=") for entry in f"{_LANGUAGE_NAMES},{_ALIASES}".split(","))


def language_code(language: str, known: Collection[str] = ()) -> str:
    """The code for a name such as "German", a locale such as "sv-SE", or a token such as "<|de|>".

    Args:
        known: The model's codes. One that was added to it, such as "zh-tw", stays as it is.
    """
    name = language.strip("<|> ").lower()
    main = re.split("[-_]", name)[0]
    own = (code for form in (name, main) for code in known if code.lower() == form)
    return next(own, None) or _CODES.get(name) or _CODES.get(main, main)


def is_published(code: str) -> bool:
    return code in _CODES.values()
