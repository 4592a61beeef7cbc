"""A Whisper model as transformers saves one, with the files that CTranslate2 and whisper.cpp convert from."""

import json
import re
from collections.abc import Callable
from importlib import resources
from typing import Any

from asrkit.models import Spec
from asrkit.pretrained._family import StoredModel
from asrkit.pretrained._publication import Publication, other_formats, require, tokenizer_file, unpublishable
from asrkit.pretrained._vocabularies import added_token, ctc_files
from asrkit.pretrained._weight_names import Link, export_weights
from asrkit.pretrained.whisper._frontend import WhisperFrontend
from asrkit.pretrained.whisper._languages import is_published
from asrkit.pretrained.whisper._prompt import AUTO, Prompt
from asrkit.pretrained.whisper._timestamps import LATEST_FIRST
from asrkit.text import Tokenizer

WITH_CTC = "whisper_ctc"  # The `model_type` of Whisper's encoder under a CTC head.
_CTC_MODULE = "modeling_whisper_ctc"
_TIMESTAMP = re.compile(r"<\|[0-9.]+\|>")


def publish(stored: StoredModel, weight_names: Callable[[Spec], list[Link]]) -> Publication:
    spec = stored.spec
    require(spec, "encoder", type="whisper")
    if "ctc" not in spec and "attention" not in spec:
        raise unpublishable("Whisper's encoder has only its decoder or a CTC head there", other_formats(spec))
    publication = _with_ctc(stored) if "ctc" in spec else _with_decoder(stored)
    # A key's bias changes no result, and Whisper's layers there have none.
    tensors = export_weights(weight_names(spec), stored.weights)
    publication.tensors.update({name: x for name, x in tensors.items() if not name.endswith("k_proj.bias")})
    return publication


def _with_ctc(stored: StoredModel) -> Publication:
    spec, head = stored.spec, stored.spec["ctc"]
    config = {
        "model_type": WITH_CTC,
        "architectures": ["WhisperForCTC"],
        "auto_map": {
            "AutoConfig": f"{_CTC_MODULE}.WhisperCTCConfig",
            "AutoModelForCTC": f"{_CTC_MODULE}.WhisperForCTC",
        },
        **_encoder_config(spec),
        "short_context": spec["frontend"]["short_context"],
        "final_dropout": head["dropout"],
        "vocab_size": head["vocab_size"],
        "pad_token_id": head["blank"],
    }
    features = _features(spec) | {"processor_class": "Wav2Vec2Processor", "return_attention_mask": True}
    code = (resources.files(__package__) / f"{_CTC_MODULE}.txt").read_text(encoding="utf-8")
    files = {"config.json": config, "preprocessor_config.json": features, f"{_CTC_MODULE}.py": code}
    advice = (
        f"This is Whisper's encoder under a CTC head, which `{_CTC_MODULE}.py` defines. It hears up to "
        f"{features['chunk_length']} s at a time: for longer audio, pass `chunk_length_s`."
    )
    return Publication(files | ctc_files(stored.tokenizer, spec), {}, advice=advice)


def _with_decoder(stored: StoredModel) -> Publication:
    spec, decoder = stored.spec, stored.spec["attention"]
    require(spec, "attention", type="whisper")
    if not decoder["prompt"]:
        raise unpublishable(
            "its decoder has a new vocabulary, and Whisper decodes there only with its own",
            "Use --format savedmodel, or fine-tune with the published vocabulary",
        )
    if spec["frontend"]["short_context"]:
        raise unpublishable(
            "it was trained with a short context, but transformers, faster-whisper and whisper.cpp pad all "
            "audio to 30 s, which it no longer expects",
            "Train it on with the full context (init_from=THIS_MODEL finetune.short_context=false) and "
            "export that, or use --format savedmodel",
        )
    prompt = Prompt(**decoder["prompt"])
    ids = {"decoder_start_token_id": decoder["start"]}
    ids |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), decoder["end"])
    config = {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        **_encoder_config(spec),
        **_stack_config("decoder", decoder),
        "max_target_positions": decoder["max_positions"],
        "vocab_size": decoder["vocab_size"],
        **ids,
        # What the model cannot be trusted on stays so when asrkit imports it again.
        "asrkit": {
            "prompt": {key: None for key in ("no_speech", "first_timestamp") if getattr(prompt, key) is None}
        },
    }
    files = {
        "config.json": config,
        "generation_config.json": ids | _generation(prompt, decoder, stored.tokenizer),
        "preprocessor_config.json": _features(spec),
        **_tokenizer_files(stored.tokenizer),
    }
    language = prompt.language if prompt.languages else "en"
    return Publication(files, {}, [] if language == AUTO else [language], _advice(prompt))


def _stack_config(side: str, part: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{side}_layers": part["layers"],
        f"{side}_attention_heads": part["heads"],
        f"{side}_ffn_dim": part["feed_forward_dim"] or 4 * part["dim"],
    }


def _encoder_config(spec: Spec) -> dict[str, Any]:
    encoder = spec["encoder"]
    return {
        "num_mel_bins": spec["frontend"]["mels"],
        "d_model": encoder["dim"],
        **_stack_config("encoder", encoder),
        "max_source_positions": encoder["max_positions"],
        "dropout": encoder["dropout"],
    }


def _features(spec: Spec) -> dict[str, Any]:
    frontend, rate, hop = spec["frontend"], WhisperFrontend.sample_rate, WhisperFrontend.hop
    return {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": frontend["mels"],
        "sampling_rate": rate,
        "n_fft": 400,
        "hop_length": hop,
        "chunk_length": frontend["max_frames"] * hop // rate,
    }


def _generation(prompt: Prompt, decoder: dict[str, Any], tokenizer: Tokenizer) -> dict[str, Any]:
    layers, heads = decoder["layers"], decoder["heads"]
    upper_half = [[layer, head] for layer in range(layers // 2, layers) for head in range(heads)]
    settings = {
        "max_length": decoder["max_positions"],
        "suppress_tokens": list(prompt.suppressed),
        "begin_suppress_tokens": list(prompt.suppressed_first),
        "no_timestamps_token_id": prompt.no_timestamps,
        "max_initial_timestamp_index": LATEST_FIRST,
        "return_timestamps": False,
        "alignment_heads": list(prompt.alignment_heads) or upper_half,  # Whisper's own default.
        "is_multilingual": bool(prompt.languages),
    }
    if prompt.beam > 1:
        settings["num_beams"] = prompt.beam
    if "<|startofprev|>" in tokenizer.pieces:
        settings["prev_sot_token_id"] = tokenizer.pieces.index("<|startofprev|>")
    if prompt.languages:
        settings["lang_to_id"] = {f"<|{code}|>": index for code, index in prompt.languages.items()}
        settings["task_to_id"], settings["task"] = dict(prompt.tasks), prompt.task
        if prompt.language != AUTO:
            # transformers knows a language that was added only by its token.
            settings["language"] = (
                prompt.language if is_published(prompt.language) else f"<|{prompt.language}|>"
            )
    return settings


def _tokenizer_files(tokenizer: Tokenizer) -> dict[str, Any]:
    """tokenizer.json, and the same as the three older files, which whisper.cpp reads."""
    definition = json.loads(tokenizer_file(tokenizer, "tokenizer.json"))
    added = {
        token["content"]: token["id"] for token in sorted(definition["added_tokens"], key=lambda x: x["id"])
    }
    surfaces = tokenizer.piece_bytes()
    special = [name for name in added if not _TIMESTAMP.fullmatch(name) and not surfaces[added[name]]]
    definition["added_tokens"] = [
        added_token(index, name, special=name in special) for name, index in added.items()
    ]
    vocab, merges = definition["model"]["vocab"], definition["model"]["merges"]
    lines = ["#version: 0.2", *(merge if isinstance(merge, str) else " ".join(merge) for merge in merges)]
    settings = {
        "tokenizer_class": "WhisperTokenizer",
        "processor_class": "WhisperProcessor",
        **dict.fromkeys(
            ("bos_token", "eos_token", "pad_token", "unk_token"), tokenizer.pieces[tokenizer.end]
        ),
        "additional_special_tokens": special,
        "add_prefix_space": False,
        "clean_up_tokenization_spaces": False,
    }
    return {
        "tokenizer.json": definition,
        "tokenizer_config.json": settings,
        "vocab.json": vocab,
        "merges.txt": "\n".join(lines) + "\n",
        "added_tokens.json": {name: index for name, index in added.items() if name not in vocab},
    }


def _advice(prompt: Prompt) -> str:
    advice = (
        "For faster-whisper, convert it with CTranslate2:\n\n```\nct2-transformers-converter "
        "--model THIS_FOLDER --output_dir ct2 --copy_files tokenizer.json preprocessor_config.json\n```"
    )
    advice += (
        "\n\nfaster-whisper has its own list of tokens to suppress. If this model was trained to write "
        "symbols such as `/` or `(`, pass it the `suppress_tokens` of `generation_config.json`; if to write "
        "nothing, `suppress_blank=False`."
    )
    if prompt.first_timestamp is None:
        advice += "\n\nIt may not have been trained on timestamps: pass `without_timestamps=True` there."
    return advice
