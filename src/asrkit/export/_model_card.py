"""The README.md of an export for transformers. It states only what the model's own files tell."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from asrkit import __version__
from asrkit.pretrained import CONFIG, Publication

_CARD = """\
---
{header}---

# {architecture}, {millions:,.1f}M parameters

A speech recognition model, exported by asrkit {version}.

```python
import soundfile
from transformers import pipeline

recognize = pipeline("automatic-speech-recognition", "THIS_FOLDER"{options})
audio, rate = soundfile.read("a.flac", dtype="float32")  # Mono, at {rate:,} Hz.
print(recognize({{"raw": audio, "sampling_rate": rate}})["text"])
```
{advice}{origin}
## Before you publish it

Add its licence (`license`), and whatever this card lacks of the model that it started from, its training
data and its scores. The licences of that model and that data may ask for credit.
"""


def model_card(publication: Publication, provenance: Mapping[str, Any]) -> str:
    config = publication.files[CONFIG]
    header: dict[str, object] = {
        "library_name": "transformers",
        "pipeline_tag": "automatic-speech-recognition",
        "tags": ["asrkit"],
    }
    if publication.languages:
        header["language"] = list(publication.languages)
    if on_hub := next((each for each in _ancestors(provenance) if each.get("revision")), None):
        header["base_model"] = on_hub["name"]
    origin = "\n\n".join(_origin(provenance))
    return _CARD.format(
        origin=f"\n## Where it came from\n\n{origin}\n" if origin else "",
        header=yaml.safe_dump(header, sort_keys=False),
        architecture=config["architectures"][0],
        millions=sum(tensor.size for tensor in publication.tensors.values()) / 1e6,
        version=__version__,
        options=", trust_remote_code=True" if "auto_map" in config else "",
        rate=publication.files["preprocessor_config.json"]["sampling_rate"],
        advice=f"\n{publication.advice}\n" if publication.advice else "",
    )


def _ancestors(provenance: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The model that it started from, the one that that started from, and so on."""
    while provenance := provenance.get("base") or next(iter(provenance.get("average_of", ())), {}):
        yield provenance


def _origin(provenance: Mapping[str, Any]) -> Iterator[str]:
    """Paragraphs of Markdown."""
    if members := provenance.get("average_of"):
        yield f"It is the mean of {', '.join(map(_model, members))}. What follows is the record of the first."
        yield from _origin(members[0])
        return
    if ancestors := list(_ancestors(provenance)):
        yield f"It started from {', which started from '.join(map(_model, ancestors))}."
    elif "corpora" in provenance:
        yield "No model is recorded as its start."
    if corpora := provenance.get("corpora"):
        row = "| {} | {role} | {utterances:,} | {hours:g} | `{fingerprint}` |"
        rows = (row.format(_plain(each["name"]), **each) for each in corpora)
        yield "\n".join(
            ["| Corpus | Use | Utterances | Hours | Fingerprint |", "|---|---|--:|--:|---|", *rows]
        )
    if scores := provenance.get("dev"):
        yield (
            f"On dev, which also chose these weights, at update {provenance['step']:,}: "
            f"WER {scores['wer']:.2%}, CER {scores['cer']:.2%}, decoded greedily."
        )
    if "tensorflow" in (versions := provenance.get("versions", {})):
        yield _plain("It was trained with asrkit {asrkit} and TensorFlow {tensorflow}.".format_map(versions))
    if config := provenance.get("config"):
        lines = yaml.safe_dump(config, sort_keys=False, default_flow_style=None).splitlines()
        # Indented, and not fenced, so that no text of the user's can end the block.
        yield (
            "<details><summary>Settings</summary>\n\n" + "".join(f"    {x}\n" for x in lines) + "\n</details>"
        )


def _model(record: Mapping[str, Any]) -> str:
    revision = f" (revision {_plain(record['revision'])})" if record.get("revision") else ""
    return _plain(record.get("name", "an earlier model")) + revision


def _plain(text: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&!~$]", r"\\\g<0>", " ".join(str(text).split()))
