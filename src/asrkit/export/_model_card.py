"""The README.md of an export for transformers. It states only what the model's own files tell."""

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
{advice}
## Before you publish it

Add the model that it started from (`base_model`), its licence (`license`), its training data and its scores.
The licences of that model and that data may ask for credit.
"""


def model_card(publication: Publication) -> str:
    config = publication.files[CONFIG]
    header: dict[str, object] = {
        "library_name": "transformers",
        "pipeline_tag": "automatic-speech-recognition",
        "tags": ["asrkit"],
    }
    if publication.languages:
        header["language"] = list(publication.languages)
    return _CARD.format(
        header=yaml.safe_dump(header, sort_keys=False),
        architecture=config["architectures"][0],
        millions=sum(tensor.size for tensor in publication.tensors.values()) / 1e6,
        version=__version__,
        options=", trust_remote_code=True" if "auto_map" in config else "",
        rate=publication.files["preprocessor_config.json"]["sampling_rate"],
        advice=f"\n{publication.advice}\n" if publication.advice else "",
    )
