"""Small random checkpoints, in the files and under the names that the transformers package uses."""

import json
from typing import NamedTuple

import numpy as np
import safetensors.numpy

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_TEXT = [*map(chr, _PRINTABLE), *map(chr, range(0x100, 0x144)), "Ġa", "Ġab"]
_CONTROLS = ["endoftext", "startoftranscript", "en", "de", "haw", "translate", "transcribe", "notimestamps"]
CONTROLS = {name: index for index, name in enumerate(_CONTROLS, len(_TEXT))}
LETTERS = ["<s>", "<unk>", "|", *"ABCDE'", "<pad>"]
DIM = 16


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if name.endswith(".safetensors"):
            safetensors.numpy.save_file(content, folder / name, {"format": "pt"})
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder


def random_tensors(shapes):
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(0, 0.3, shape) + name.endswith("norm.weight") for name, shape in shapes.items()
    }
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def layer_shapes(name, *shape, bias=True):
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def _attention(name, key_bias):
    shapes = {}
    for part in "q", "k", "v", "out":
        shapes |= layer_shapes(f"{name}.{part}_proj", DIM, DIM, bias=key_bias or part != "k")
    return shapes


def whisper(*, mels=80, multilingual=True, decoder_layers=2):
    """It hears 1 s and writes up to 16 tokens."""
    vocab_size, end = len(_TEXT) + len(CONTROLS), CONTROLS["endoftext"]
    shapes = layer_shapes("model.encoder.conv1", DIM, mels, 3) | layer_shapes(
        "model.encoder.conv2", DIM, DIM, 3
    )
    shapes["model.decoder.embed_tokens.weight"] = vocab_size, DIM
    for side, layers, positions in ("encoder", 1, 50), ("decoder", decoder_layers, 16):
        shapes |= layer_shapes(f"model.{side}.layer_norm", DIM)
        shapes[f"model.{side}.embed_positions.weight"] = positions, DIM
        for name in (f"model.{side}.layers.{index}" for index in range(layers)):
            for kind in ["self_attn"] + ["encoder_attn"] * (side == "decoder"):
                shapes |= _attention(f"{name}.{kind}", False) | layer_shapes(f"{name}.{kind}_layer_norm", DIM)
            shapes |= layer_shapes(f"{name}.fc1", 24, DIM) | layer_shapes(f"{name}.fc2", DIM, 24)
            shapes |= layer_shapes(f"{name}.final_layer_norm", DIM)
    config = {"model_type": "whisper", "d_model": DIM, "num_mel_bins": mels, "vocab_size": vocab_size}
    config |= {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
    config |= {"decoder_layers": decoder_layers, "decoder_attention_heads": 4, "decoder_ffn_dim": 24}
    config |= {"max_source_positions": 50, "max_target_positions": 16}
    ids = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": end + 1}
    generation = {
        "is_multilingual": multilingual,
        "suppress_tokens": [3, 4],
        "begin_suppress_tokens": [5, end],
    }
    return {
        "config.json": config | ids,
        "generation_config.json": generation | ids,
        "preprocessor_config.json": {"feature_size": mels, "chunk_length": 1},
        "vocab.json": {token: index for index, token in enumerate(_TEXT)},
        "added_tokens.json": {f"<|{name}|>": index for name, index in CONTROLS.items()},
        "merges.txt": "#version: 0.2\nĠ a\nĠa b\n",
        "model.safetensors": random_tensors(shapes),
    }


def wav2vec2(*, large=False):
    sizes, strides = [10, 8, 4], [5, 8, 4]
    position_size = 5 if large else 24
    shapes = layer_shapes("lm_head", len(LETTERS), DIM) | layer_shapes("wav2vec2.encoder.layer_norm", DIM)
    for index, size in enumerate(sizes):
        name = f"wav2vec2.feature_extractor.conv_layers.{index}"
        shapes |= layer_shapes(f"{name}.conv", 8, 8 if index else 1, size, bias=large)
        shapes |= layer_shapes(f"{name}.layer_norm", 8) if large or index == 0 else {}
    shapes |= layer_shapes("wav2vec2.feature_projection.layer_norm", 8)
    shapes |= layer_shapes("wav2vec2.feature_projection.projection", DIM, 8)
    shapes |= {
        "wav2vec2.masked_spec_embed": (DIM,),
        "wav2vec2.encoder.pos_conv_embed.conv.weight_g": (1, 1, position_size),
        "wav2vec2.encoder.pos_conv_embed.conv.weight_v": (DIM, DIM // 2, position_size),
        "wav2vec2.encoder.pos_conv_embed.conv.bias": (DIM,),
    }
    for name in (f"wav2vec2.encoder.layers.{index}" for index in range(2)):
        shapes |= _attention(f"{name}.attention", True)
        shapes |= layer_shapes(f"{name}.layer_norm", DIM) | layer_shapes(f"{name}.final_layer_norm", DIM)
        shapes |= layer_shapes(f"{name}.feed_forward.intermediate_dense", 24, DIM)
        shapes |= layer_shapes(f"{name}.feed_forward.output_dense", DIM, 24)
    config = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], "vocab_size": len(LETTERS)}
    config |= {"conv_dim": [8] * 3, "conv_kernel": sizes, "conv_stride": strides, "conv_bias": large}
    config |= {"feat_extract_norm": "layer" if large else "group", "do_stable_layer_norm": large}
    config |= {"hidden_size": DIM, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config |= {"num_conv_pos_embeddings": position_size, "num_conv_pos_embedding_groups": 2}
    return {
        "config.json": config | {"pad_token_id": len(LETTERS) - 1},
        "preprocessor_config.json": {"do_normalize": not large, "sampling_rate": 16000},
        "vocab.json": {token: index for index, token in enumerate(LETTERS)},
        "model.safetensors": random_tensors(shapes),
    }


def headless(architecture):
    """A Wav2Vec2ForPreTraining, as XLS-R is; a Wav2Vec2Model; or a HubertModel like DistilHuBERT."""
    files = wav2vec2(large=architecture == "Wav2Vec2ForPreTraining")
    config = files["config.json"] | {"architectures": [architecture]}
    tensors = {name: x for name, x in files["model.safetensors"].items() if not name.startswith("lm_head")}
    if architecture == "Wav2Vec2ForPreTraining":
        config |= {"codevector_dim": 4, "proj_codevector_dim": 4, "num_codevectors_per_group": 3}
        shapes = layer_shapes("project_q", 4, 4) | layer_shapes("project_hid", 4, DIM)
        shapes |= layer_shapes("quantizer.weight_proj", 6, 8) | {"quantizer.codevectors": (1, 6, 2)}
        tensors |= random_tensors(shapes)
    else:
        tensors = {name.removeprefix("wav2vec2."): x for name, x in tensors.items()}
    if architecture == "HubertModel":
        config |= {"model_type": "hubert", "feat_proj_layer_norm": False}
        tensors = {name: x for name, x in tensors.items() if "feature_projection.layer_norm" not in name}
    features = files["preprocessor_config.json"]
    return {"config.json": config, "preprocessor_config.json": features, "model.safetensors": tensors}


def hubert_with_ctc():
    files = wav2vec2(large=True)
    config = files["config.json"] | {"model_type": "hubert", "architectures": ["HubertForCTC"]}
    tensors = {name.replace("wav2vec2.", "hubert."): x for name, x in files["model.safetensors"].items()}
    return files | {"config.json": config, "model.safetensors": tensors}


def mms():
    """Its English lies in the main file. Turkish has a file of its own, and one more letter."""
    files, shapes = wav2vec2(large=True), {}
    for name in (f"wav2vec2.encoder.layers.{index}.adapter_layer" for index in range(2)):
        shapes |= layer_shapes(f"{name}.norm", DIM) | layer_shapes(f"{name}.linear_1", 3, DIM)
        shapes |= layer_shapes(f"{name}.linear_2", DIM, 3)
    turkish = random_tensors(layer_shapes("lm_head", len(LETTERS) + 1, DIM) | shapes)
    vocab = {"eng": files["vocab.json"], "tur": files["vocab.json"] | {"Ç": len(LETTERS)}}
    return files | {
        "config.json": files["config.json"] | {"adapter_attn_dim": 3},
        "vocab.json": vocab,
        "tokenizer_config.json": {"target_lang": "eng"},
        "model.safetensors": files["model.safetensors"] | random_tensors(shapes),
        "adapter.tur.safetensors": turkish,
    }


def w2v_bert(*, head=True, adapter_dim=None, adapter_layers=1, adapter_stride=2, layers=2):
    def feed_forward(name, dim):
        shapes = layer_shapes(f"{name}.intermediate_dense", 24, dim) | layer_shapes(f"{name}_layer_norm", dim)
        return shapes | layer_shapes(f"{name}.output_dense", dim, 24)

    def attention(name, dim):
        parts = (layer_shapes(f"{name}.linear_{part}", dim, dim) for part in ("q", "k", "v", "out"))
        return layer_shapes(f"{name}_layer_norm", dim) | {k: x for part in parts for k, x in part.items()}

    shapes = layer_shapes("feature_projection.layer_norm", 160) | {"masked_spec_embed": (DIM,)}
    shapes |= layer_shapes("feature_projection.projection", DIM, 160)
    for name in (f"encoder.layers.{index}" for index in range(layers)):
        shapes |= feed_forward(f"{name}.ffn1", DIM) | feed_forward(f"{name}.ffn2", DIM)
        shapes |= attention(f"{name}.self_attn", DIM) | layer_shapes(f"{name}.final_layer_norm", DIM)
        shapes[f"{name}.self_attn.distance_embedding.weight"] = 8, DIM // 2
        for norm in "layer_norm", "depthwise_layer_norm":
            shapes |= layer_shapes(f"{name}.conv_module.{norm}", DIM)
        shapes[f"{name}.conv_module.pointwise_conv1.weight"] = 2 * DIM, DIM, 1
        shapes[f"{name}.conv_module.depthwise_conv.weight"] = DIM, 1, 5
        shapes[f"{name}.conv_module.pointwise_conv2.weight"] = DIM, DIM, 1
    config = {"model_type": "wav2vec2-bert", "hidden_size": DIM, "num_hidden_layers": layers}
    config |= {"num_attention_heads": 2, "intermediate_size": 24, "conv_depthwise_kernel_size": 5}
    config |= {"left_max_position_embeddings": 5, "right_max_position_embeddings": 2, "hidden_dropout": 0.0}
    if dim := adapter_dim:
        config |= {"add_adapter": True, "num_adapter_layers": adapter_layers, "output_hidden_size": dim}
        config |= {"adapter_stride": adapter_stride}
        for name in (f"adapter.layers.{index}" for index in range(adapter_layers)):
            shapes |= feed_forward(f"{name}.ffn", dim) | attention(f"{name}.self_attn", dim)
            shapes |= layer_shapes(f"{name}.residual_layer_norm", dim)
            for pool in "residual_conv", "self_attn_conv":
                shapes |= layer_shapes(f"{name}.{pool}", 2 * dim, dim, 3)
        if dim != DIM:
            shapes |= layer_shapes("adapter.proj", dim, DIM) | layer_shapes("adapter.proj_layer_norm", dim)
    files = {"preprocessor_config.json": {"num_mel_bins": 80, "stride": 2}}
    if head:
        shapes = {f"wav2vec2_bert.{name}": shape for name, shape in shapes.items()}
        shapes |= layer_shapes("lm_head", len(LETTERS), adapter_dim or DIM)
        config |= {"vocab_size": len(LETTERS), "pad_token_id": len(LETTERS) - 1}
        files["vocab.json"] = {token: index for index, token in enumerate(LETTERS)}
    config["architectures"] = ["Wav2Vec2BertForCTC" if head else "Wav2Vec2BertModel"]
    return files | {"config.json": config, "model.safetensors": random_tensors(shapes)}


W2V_BERT_CASES = {
    "headless": w2v_bert(head=False),
    "ctc": w2v_bert(),
    "adapter": w2v_bert(adapter_dim=DIM),
    "narrow_adapter": w2v_bert(adapter_dim=8),
    "unstrided_adapter": w2v_bert(adapter_dim=8, adapter_layers=2, adapter_stride=1),
}
W2V_BERT_SAMPLES = 4001, 4161, 4321, 4481  # From 23 to 26 windows: each remainder of the two halvings.

ENCODER_CASES = {name: headless(name) for name in ("Wav2Vec2ForPreTraining", "Wav2Vec2Model", "HubertModel")}
ENCODER_CASES["HubertForCTC"] = hubert_with_ctc()


class Case(NamedTuple):
    """A checkpoint on which asrkit and transformers must give the same logits."""

    files: dict
    samples: int
    stored_dtype: str
    options: dict
    prompt: list[str] | None  # Whisper's control tokens, between its first and its last.


LABELS = [70, 257, 9, 120]
_GERMAN = {"language": "de", "task": "translate"}
CASES = {
    "whisper": Case(whisper(), 9001, "float32", _GERMAN, ["de", "translate"]),
    "whisper_128_mels": Case(
        whisper(mels=128, decoder_layers=1), 16000, "float16", _GERMAN, ["de", "translate"]
    ),
    "whisper_english": Case(whisper(multilingual=False), 150, "bfloat16", {}, []),
    "wav2vec2_base": Case(wav2vec2(), 9001, "float32", {}, None),
    "wav2vec2_large": Case(wav2vec2(large=True), 9001, "float32", {}, None),
}


def case_audio(case):
    return np.random.RandomState(0).normal(0.01, 0.1, case.samples).astype(np.float32)
