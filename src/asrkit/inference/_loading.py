"""From a model's name to a recogniser."""

import gc
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from asrkit._tensorflow import collector_paused, import_quietly
from asrkit.errors import ConfigError, ModelError
from asrkit.inference._detector import Vad, choose_detector
from asrkit.inference._export_backend import open_export
from asrkit.inference._manifest import SAVEDMODEL, apparent_format
from asrkit.inference._own_lm import own_lm_options
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._search import check_keywords

_RECOGNIZER_OPTIONS = ["piece_seconds", "batch_seconds"]
_PRECISIONS = "auto", "float32", "bfloat16", "float16"


def load(
    model: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    head: str | None = None,
    language: str | None = None,
    task: str | None = None,
    short_context: bool | None = None,
    attention_context: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    vad: Vad = None,
    own_lm: bool = True,
    **options: Any,
) -> Recognizer:
    """A recogniser for a model folder, a run folder, a Hugging Face id or an export.

    Args:
        trust_code: Allow importing the user's encoder class that the folder names.
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        language, task: For Whisper: a code such as "de", and "transcribe" or "translate". For MMS, the
            language chooses the adapter, by a code such as "tur".
        short_context: For Whisper: encode only the audio's own length, and not 30 s.
        attention_context: For FastConformer models: the frames on each side to attend to.
        device: "auto" (the first GPU, or else the CPU), "cpu", "gpu" or "gpu:N". GPU memory grows on demand.
        precision: "float32", "bfloat16", "float16", or "auto" for bfloat16 on GPUs from Ampere on.
        vad: "on", "off", or the folder of the voice detector. By default `$ASRKIT_VAD`, or else "on". It is
            downloaded at its first use; for an export, only if "on" is asked for.
        own_lm: Use the language model that `finetune` has left in the model's folder, if there is one.
        options: `piece_seconds` and `batch_seconds`, as in `Recognizer`.
    """
    check_keywords(options, [*inspect.signature(load).parameters][1:-1] + _RECOGNIZER_OPTIONS)
    check_request(model, device, precision)
    choices = {
        "language": language,
        "task": task,
        "short_context": short_context,
        "attention_context": attention_context,
    }
    if apparent_format(path := Path(model).expanduser()):
        export = open_export(path, head=head, **choices)
        return Recognizer(
            export, export.tokenizer, vad=choose_detector(vad, download=False) or "off", **options
        )

    import_quietly()
    import tensorflow as tf

    with collector_paused():
        from asrkit import runtime, store

        stored = store.read_model(model, trust_code=trust_code, **choices)
        target, device_name = runtime.claim_device(device, exclusive=False)
        if precision == "auto":
            precision = "bfloat16" if runtime.has_native_bfloat16(target) else "float32"
        with tf.device(device_name):
            network = store.build_stored(stored, model, precision=precision)
        if own_lm and (folder := store.model_folder(model)):
            options["own_lm"] = own_lm_options(folder, stored.spec.get("attention", {}).get("prompt") or {})
        return Recognizer(
            network, stored.tokenizer, head=head, device=device, language=language, vad=vad, **options
        )


def check_request(model: str | os.PathLike[str], device: str, precision: str) -> None:
    """Refuse what can be refused before TensorFlow is imported."""
    if not re.fullmatch(r"auto|cpu|gpu(:[0-9]+)?", device.lower()):
        raise ConfigError(f"device: must be auto, cpu, gpu or gpu:N, not {device!r}.")
    if precision not in _PRECISIONS:
        raise ConfigError(f"precision: must be one of {', '.join(_PRECISIONS)}, not {precision!r}.")
    path = Path(model).expanduser()
    if not os.path.lexists(path) and (len(path.parts) != 2 or path.parent.exists()):  # No `owner/name`.
        raise ModelError(
            f"{model} is not a model folder or a run folder. There is no such folder. Check the path, "
            "or give a Hugging Face id such as openai/whisper-tiny."
        )
    export = apparent_format(path)
    if export and precision not in ("auto", "float32"):
        raise ConfigError(f"{model} is an export, and its precision is settled. Leave out {precision}.")
    if export not in (None, SAVEDMODEL) and device.lower().startswith("gpu"):
        raise ConfigError(f"{model} is an export that asrkit runs on the CPU. Leave out the device.")


def claim_for_process(model: str | os.PathLike[str], device: str, precision: str) -> None:
    """For a command: hide every other GPU, so that nothing is reserved on it."""
    check_request(model, device, precision)
    if apparent_format(Path(model).expanduser()) in (None, SAVEDMODEL):
        is_first = "tensorflow" not in sys.modules
        with collector_paused():
            import_quietly()
            from asrkit.runtime import claim_device

            if is_first:  # What was imported lasts, and each search of it for garbage takes half a second.
                gc.freeze()
        claim_device(device)
