"""A w2v-BERT checkpoint, with a CTC head or none, as an asrkit model, and back."""

from collections.abc import Iterable
from typing import ClassVar

from asrkit.models import Spec
from asrkit.pretrained._checkpoint import CONFIG, PublishedCheckpoint
from asrkit.pretrained._ctc_head import ctc_config, read_ctc_head
from asrkit.pretrained._family import Family, StoredModel, register_family
from asrkit.pretrained._publication import Publication, other_formats, require, unpublishable
from asrkit.pretrained._tuning import Advice, Situation
from asrkit.pretrained._vocabularies import ctc_files
from asrkit.pretrained._weight_names import Link, export_weights, import_weights
from asrkit.pretrained.w2v_bert import _tuning
from asrkit.pretrained.w2v_bert._encoder import W2VBertEncoder
from asrkit.pretrained.w2v_bert._frontend import W2VBertFrontend
from asrkit.pretrained.w2v_bert._weight_names import BODY, weight_names, with_whole_adapter

# From each of the encoder's settings to its name in config.json.
_SETTINGS = {
    "dim": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "feed_forward_dim": "intermediate_size",
    "kernel_size": "conv_depthwise_kernel_size",
    "left_distance": "left_max_position_embeddings",
    "right_distance": "right_max_position_embeddings",
    "dropout": "hidden_dropout",
}
_FIXED = {"hidden_act": "swish", "position_embeddings_type": "relative_key", "layer_norm_eps": 1e-5}
_USUAL_ADAPTER = {"adapter_kernel_size": 3, "adapter_stride": 2}
_FIXED_FEATURES = {"sampling_rate": 16000, "stride": 2}


@register_family
class W2VBert(Family):
    name, title = "w2v_bert", "w2v-BERT 2.0"
    model_types = ("wav2vec2-bert",)
    parts: ClassVar = {"frontend": W2VBertFrontend, "encoder": W2VBertEncoder}
    learns_any_script = True

    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel:
        config, features = checkpoint.config, checkpoint.feature_settings()
        checkpoint.require(config, **_FIXED, use_intermediate_ffn_before_adapter=False)
        checkpoint.require(features, **_FIXED_FEATURES)
        encoder = {ours: config[theirs] for ours, theirs in _SETTINGS.items()}
        encoder |= {"adapter_layers": 0, "adapter_dim": None, **_USUAL_ADAPTER}
        encoder |= {"adapter_feed_forward_dim": None, "adapter_attends": True}
        if config.get("add_adapter"):
            checkpoint.require(config, adapter_act="relu")
            size = config.get("adapter_kernel_size", 3)
            if config.get("adapter_stride") == 1 and size > 1 and size % 2:
                encoder |= {"adapter_kernel_size": size, "adapter_stride": 1}
            else:
                checkpoint.require(config, **_USUAL_ADAPTER)
            encoder["adapter_layers"] = config["num_adapter_layers"]
            encoder["adapter_dim"] = config.get("output_hidden_size")
        frontend = {"type": self.name, "mels": features.get("num_mel_bins", 80)}
        head, tokenizer = read_ctc_head(checkpoint, headless=["Wav2Vec2BertModel"])
        spec = {"frontend": frontend, "encoder": {"type": self.name, **encoder}, **head}
        tensors = checkpoint.tensors().renamed(_usual_name)
        unused = [f"{BODY}.masked_spec_embed"]  # SpecAugment masks with zeros.
        return StoredModel(
            spec, import_weights(weight_names(spec), tensors, checkpoint.name, unused), tokenizer
        )

    def publish(self, stored: StoredModel) -> Publication:
        spec, encoder, mels = stored.spec, stored.spec["encoder"], stored.spec["frontend"]["mels"]
        require(spec, "encoder", type=self.name)
        if "ctc" not in spec:
            raise unpublishable(f"{self.title} has only a CTC head there", other_formats(spec))
        config = {
            "model_type": self.model_types[0],
            "architectures": ["Wav2Vec2BertForCTC"],
            "feature_projection_input_dim": 2 * mels,
            **{theirs: encoder[ours] for ours, theirs in _SETTINGS.items()},
            **_FIXED,
            "add_adapter": bool(encoder["adapter_layers"]),
            "num_adapter_layers": encoder["adapter_layers"] or 1,
            **{name: encoder[name] for name in _USUAL_ADAPTER},
            "output_hidden_size": encoder["adapter_dim"] or encoder["dim"],
            "mask_time_prob": 0.0,  # Or it would look for the vector that it masks with.
            **ctc_config(spec["ctc"]),
        }
        features = {
            "feature_extractor_type": "SeamlessM4TFeatureExtractor",
            "processor_class": "Wav2Vec2BertProcessor",
            "feature_size": mels,
            "num_mel_bins": mels,
            "padding_value": 0.0,
            "return_attention_mask": True,
            **_FIXED_FEATURES,
        }
        files = {CONFIG: config, "preprocessor_config.json": features} | ctc_files(stored.tokenizer, spec)
        return Publication(
            files, export_weights(weight_names(spec), with_whole_adapter(encoder, stored.weights))
        )

    def weight_names(self, spec: Spec) -> list[Link]:
        return weight_names(spec)

    def layout(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        return _tuning.layout(spec, situation)

    def advise(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        return _tuning.advise(spec, situation)


def _usual_name(name: str) -> str:
    """A model with no head has no prefix."""
    return name if name.startswith((f"{BODY}.", "lm_head.")) else f"{BODY}.{name}"
