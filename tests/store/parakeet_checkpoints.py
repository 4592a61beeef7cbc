"""Small random Parakeet checkpoints, in the files and under the names that the transformers package uses."""

import numpy as np

from tests.store.checkpoints import DIM, layer_shapes, random_tensors

PIECES = ["<unk>", "<|en|>", "7", "▁", *"abcde", "▁a", "▁ab", "<blank>"]
BLANK = len(PIECES) - 1
DURATIONS = [0, 1, 2, 3]
# For the blank and the durations, so that a search neither stays on a frame nor says nothing.
_LAST_BIASES = {"rnnt": [6], "tdt": [3, -9, 0, 0, 0]}
_MELS, _CHANNELS, _JOINT = 24, 4, 12


def _tokenizer():
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    vocab = {piece: index for index, piece in enumerate(PIECES[:BLANK])}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": PIECES[i], "special": i in (0, BLANK), **flags} for i in (0, 1, 2, BLANK)
        ],
        "normalizer": None,
        "pre_tokenizer": spaces,
        "decoder": spaces,
        "model": {"type": "BPE", "unk_token": "<unk>", "vocab": vocab, "merges": [["▁", "a"], ["▁a", "b"]]},
    }


def _encoder_shapes(bias):
    name = "encoder.subsampling"
    shapes = layer_shapes(f"{name}.linear", DIM, _CHANNELS * _MELS // 8)
    for index in 0, 2, 5:
        shapes |= layer_shapes(f"{name}.layers.{index}", _CHANNELS, 1, 3, 3)
    for index in 3, 6:
        shapes |= layer_shapes(f"{name}.layers.{index}", _CHANNELS, _CHANNELS, 1, 1)
    for name in "encoder.layers.0", "encoder.layers.1":
        for norm in "feed_forward1", "self_att", "conv", "feed_forward2", "out":
            shapes |= layer_shapes(f"{name}.norm_{norm}", DIM)
        for module in "feed_forward1", "feed_forward2":
            shapes |= layer_shapes(f"{name}.{module}.linear1", 24, DIM, bias=bias)
            shapes |= layer_shapes(f"{name}.{module}.linear2", DIM, 24, bias=bias)
        for letter in "qkvo":
            shapes |= layer_shapes(f"{name}.self_attn.{letter}_proj", DIM, DIM, bias=bias)
        shapes |= layer_shapes(f"{name}.self_attn.relative_k_proj", DIM, DIM, bias=False)
        shapes |= {f"{name}.self_attn.bias_{letter}": (2, DIM // 2) for letter in "uv"}
        shapes |= layer_shapes(f"{name}.conv.pointwise_conv1", 2 * DIM, DIM, 1, bias=bias)
        shapes |= layer_shapes(f"{name}.conv.depthwise_conv", DIM, 1, 5, bias=bias)
        shapes |= layer_shapes(f"{name}.conv.pointwise_conv2", DIM, DIM, 1, bias=bias)
        shapes |= layer_shapes(f"{name}.conv.norm", DIM)
        shapes |= {f"{name}.conv.norm.running_{moment}": (DIM,) for moment in ("mean", "var")}
    return shapes


def _transducer_shapes(outputs):
    shapes = {"decoder.embedding.weight": (len(PIECES), _JOINT)}
    for suffix in "ih_l0", "hh_l0", "ih_l1", "hh_l1":
        shapes[f"decoder.lstm.weight_{suffix}"] = 4 * _JOINT, _JOINT
        shapes[f"decoder.lstm.bias_{suffix}"] = (4 * _JOINT,)
    shapes |= layer_shapes("decoder.decoder_projector", _JOINT, _JOINT)
    return (
        shapes | layer_shapes("encoder_projector", _JOINT, DIM) | layer_shapes("joint.head", outputs, _JOINT)
    )


def parakeet(head="ctc"):
    """`head` is "ctc", "rnnt" or "tdt". As in the published ones, a TDT has no biases and no input scale."""
    first_generation = head != "tdt"
    encoder = {"model_type": "parakeet_encoder", "hidden_size": DIM, "intermediate_size": 24}
    encoder |= {"num_hidden_layers": 2, "num_attention_heads": 2, "conv_kernel_size": 5}
    encoder |= {"num_mel_bins": _MELS, "subsampling_factor": 8, "subsampling_conv_channels": _CHANNELS}
    encoder |= dict.fromkeys(["attention_bias", "convolution_bias", "scale_input"], first_generation)
    config = {"model_type": f"parakeet_{head}", "encoder_config": encoder, "vocab_size": len(PIECES)}
    shapes = _encoder_shapes(first_generation)
    if head == "ctc":
        config["pad_token_id"] = BLANK
        shapes |= layer_shapes("ctc_head", len(PIECES), DIM, 1)
    else:
        config |= {"blank_token_id": BLANK, "pad_token_id": 0}
        config |= {"decoder_hidden_size": _JOINT, "num_decoder_layers": 2}
        config |= {"durations": DURATIONS} if head == "tdt" else {}
        shapes |= _transducer_shapes(len(PIECES) + len(config.get("durations", [])))

    tensors = random_tensors(shapes)
    for name in shapes:
        if name.endswith("running_var"):
            tensors[name] = np.exp(tensors[name])
            tensors[name.replace("running_var", "num_batches_tracked")] = np.array(9)
        elif ".norm_" in name and name.endswith("weight"):
            tensors[name] += 1
        elif name.startswith(("encoder.subsampling.", "decoder.", "joint.")) and "weight" in name:
            tensors[name] *= 4  # So that the labels vary with the audio and with their history.
    if head != "ctc":
        tensors["joint.head.bias"][BLANK:] += _LAST_BIASES[head]
    return {
        "config.json": config,
        "preprocessor_config.json": {"feature_size": _MELS, "n_fft": 512, "preemphasis": 0.97},
        "tokenizer.json": _tokenizer(),
        "model.safetensors": tensors,
    }


HEADS = "ctc", "rnnt", "tdt"
LABELS = [10, 3, 6, 6, 2]
AUDIO = (np.random.RandomState(0).normal(0.01, 0.1, 24050) * np.sin(np.arange(24050) / 900)).astype(
    np.float32
)
