"""A wav2vec 2.0 or HuBERT model as transformers saves one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._ctc_head import ctc_config
from asrkit.pretrained._family import StoredModel
from asrkit.pretrained._publication import Publication, other_formats, require, unpublishable
from asrkit.pretrained._vocabularies import ctc_files
from asrkit.pretrained._weight_names import Link, export_weights


def publish(stored: StoredModel, weight_names: Callable[[Spec], list[Link]]) -> Publication:
    spec = stored.spec
    require(spec, "encoder", type="wav2vec2")
    if "ctc" not in spec:
        raise unpublishable("wav2vec 2.0 has only a CTC head there", other_formats(spec))
    files = {"config.json": _config(spec), "preprocessor_config.json": _features(spec["frontend"])}
    files |= ctc_files(stored.tokenizer, spec)
    tensors = export_weights(weight_names(spec), stored.weights)
    tensors["wav2vec2.masked_spec_embed"] = np.zeros(spec["encoder"]["dim"], np.float32)
    prefix = files["config.json"]["model_type"]
    return Publication(files, {name.replace("wav2vec2.", f"{prefix}."): x for name, x in tensors.items()})


def _config(spec: Spec) -> dict[str, Any]:
    frontend, encoder, head = spec["frontend"], spec["encoder"], spec["ctc"]
    kind: dict[str, Any] = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"]}
    if not frontend["final_norm"]:  # The only layer in which the two classes can differ.
        kind = {"model_type": "hubert", "architectures": ["HubertForCTC"], "feat_proj_layer_norm": False}
    return kind | {
        "conv_dim": frontend["channels"],
        "conv_kernel": frontend["kernel_sizes"],
        "conv_stride": frontend["strides"],
        "conv_bias": frontend["bias"],
        "feat_extract_norm": frontend["normalization"],
        "hidden_size": encoder["dim"],
        "num_hidden_layers": encoder["layers"],
        "num_attention_heads": encoder["heads"],
        "intermediate_size": encoder["feed_forward_dim"] or 4 * encoder["dim"],
        "do_stable_layer_norm": encoder["norm_first"],
        "num_conv_pos_embeddings": encoder["position_kernel_size"],
        "num_conv_pos_embedding_groups": encoder["position_groups"],
        "hidden_dropout": encoder["dropout"],
        "adapter_attn_dim": encoder["adapter_dim"],
        **ctc_config(head),
    }


def _features(frontend: dict[str, Any]) -> dict[str, Any]:
    return {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "processor_class": "Wav2Vec2Processor",
        "feature_size": 1,
        "sampling_rate": frontend["sample_rate"],
        "padding_value": 0.0,
        "do_normalize": frontend["standardize"],
        "return_attention_mask": frontend["normalization"] == "layer",  # As the published models have it.
    }
