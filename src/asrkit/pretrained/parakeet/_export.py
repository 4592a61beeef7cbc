"""A Parakeet model as transformers saves one."""

from typing import Any

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._family import StoredModel
from asrkit.pretrained._publication import Publication, other_formats, require, unpublishable
from asrkit.pretrained._vocabularies import piece_files
from asrkit.pretrained._weight_names import export_weights
from asrkit.pretrained.parakeet._weight_names import weight_names
from asrkit.text import Tokenizer

_CLASSES = {"ctc": "ParakeetForCTC", "rnnt": "ParakeetForRNNT", "tdt": "ParakeetForTDT"}


def publish(stored: StoredModel) -> Publication:
    spec, tokenizer = stored.spec, stored.tokenizer
    require(spec, "frontend", sample_rate=16000)
    require(spec, "encoder", type="fastconformer", convolution_norm="frozen_batch", attention_context=None)
    encoder = spec["encoder"]
    channels = encoder["subsampling_channels"] or min(encoder["dim"], 256)
    spec = spec | {"encoder": encoder | {"subsampling_channels": channels}}
    if "ctc" in spec:
        kind, pad, head, files = "ctc", tokenizer.blank, {}, {}
    elif "transducer" in spec:
        kind = "tdt" if spec["transducer"]["type"] == "tdt" else "rnnt"
        pad, head = _id(tokenizer, "<pad>", tokenizer.blank), _transducer(spec)
        files = {"generation_config.json": _generation(spec["transducer"], tokenizer, pad)}
    else:
        raise unpublishable("Parakeet has only a CTC or transducer head there", other_formats(spec))
    files["config.json"] = {
        "model_type": f"parakeet_{kind}",
        "architectures": [_CLASSES[kind]],
        "encoder_config": _encoder(spec),
        "vocab_size": tokenizer.vocab_size,
        "pad_token_id": pad,
        **head,
    }
    features = _features(spec["frontend"])
    files["preprocessor_config.json"] = features
    files["processor_config.json"] = {
        "processor_class": "ParakeetProcessor",
        "feature_extractor": features,
        "blank_token": tokenizer.pieces[tokenizer.blank],
        "decoder_type": kind,
    }
    files |= piece_files(tokenizer, spec, pad=pad)
    tensors = export_weights(weight_names(spec), stored.weights)
    for index in range(spec["encoder"]["layers"]):
        tensors[f"encoder.layers.{index}.conv.norm.num_batches_tracked"] = np.zeros((), np.int64)
    return Publication(files, tensors)


def _id(tokenizer: Tokenizer, piece: str, default: int) -> int:
    return tokenizer.pieces.index(piece) if piece in tokenizer.pieces else default


def _features(frontend: dict[str, Any]) -> dict[str, Any]:
    return {
        "feature_extractor_type": "ParakeetFeatureExtractor",
        "processor_class": "ParakeetProcessor",
        "feature_size": frontend["mels"],
        "sampling_rate": frontend["sample_rate"],
        "n_fft": 512,
        "win_length": 400,
        "hop_length": 160,
        "preemphasis": frontend["preemphasis"],
        "return_attention_mask": True,
    }


def _encoder(spec: Spec) -> dict[str, Any]:
    encoder = spec["encoder"]
    return {
        "model_type": "parakeet_encoder",
        "num_mel_bins": spec["frontend"]["mels"],
        "hidden_size": encoder["dim"],
        "num_hidden_layers": encoder["layers"],
        "num_attention_heads": encoder["heads"],
        "intermediate_size": encoder["feed_forward_dim"] or 4 * encoder["dim"],
        "conv_kernel_size": encoder["kernel_size"],
        "subsampling_factor": encoder["subsampling"],
        "subsampling_conv_channels": encoder["subsampling_channels"],
        "scale_input": encoder["scale_input"],
        "attention_bias": encoder["bias"],
        "convolution_bias": encoder["bias"],
        "dropout": encoder["dropout"],
    }


def _transducer(spec: Spec) -> dict[str, Any]:
    head = spec["transducer"]
    width = head["predictor_dim"]
    require(spec, "transducer", predictor="lstm", monotonic=False, joint_dim=width)
    if head["embedding_dim"]:
        require(spec, "transducer", embedding_dim=width)
    if "durations" in head:  # Its search takes a duration's index for its value.
        require(spec, "transducer", durations=list(range(len(head["durations"]))))
    config = {
        "blank_token_id": head["blank"],
        "decoder_hidden_size": width,
        "num_decoder_layers": head["predictor_layers"],
        "hidden_act": head["activation"],
        "max_symbols_per_step": 10,
    }
    return config | {"durations": head["durations"]} if "durations" in head else config


def _generation(head: dict[str, Any], tokenizer: Tokenizer, pad: int) -> dict[str, Any]:
    size = tokenizer.vocab_size
    settings: dict[str, Any] = {"decoder_start_token_id": head["blank"], "pad_token_id": pad}
    # `generate` pads a finished row only if there is an end token. One beyond the vocabulary never comes.
    settings["eos_token_id"] = _id(tokenizer, "<|endoftext|>", size)
    if "durations" in head:  # Their logits follow the tokens'.
        settings["suppress_tokens"] = list(range(size, size + len(head["durations"])))
    return settings
