"""A published Whisper checkpoint as an asrkit model."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from asrkit.layers import Module
from asrkit.models import Spec, SpeechModel
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._family import Family, StoredModel, register_family
from asrkit.pretrained._publication import Publication
from asrkit.pretrained._tuning import Advice, Situation
from asrkit.pretrained._vocabularies import read_ctc_tokenizer
from asrkit.pretrained._weight_names import Link, import_weights, linear, norm, projections
from asrkit.pretrained.whisper import _export
from asrkit.pretrained.whisper._decoder import WhisperDecoder
from asrkit.pretrained.whisper._encoder import WhisperEncoder
from asrkit.pretrained.whisper._frontend import WhisperFrontend
from asrkit.pretrained.whisper._options import published_prompt, with_options
from asrkit.pretrained.whisper._tokenizer import read_tokenizer
from asrkit.pretrained.whisper._tuning import advise
from asrkit.text import Tokenizer


@register_family
class Whisper(Family):
    name, title = "whisper", "Whisper"
    model_types = ("whisper", _export.WITH_CTC)
    parts: ClassVar = {"frontend": WhisperFrontend, "encoder": WhisperEncoder, "attention": WhisperDecoder}
    options = ("short_context", "language", "task", "beam")

    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel:
        config = checkpoint.config
        checkpoint.require(
            config, activation_function="gelu", scale_embedding=False, tie_word_embeddings=True
        )
        checkpoint.require(checkpoint.feature_settings(), sampling_rate=16000, n_fft=400, hop_length=160)
        spec = _encoder_spec(config)
        if config["model_type"] == _export.WITH_CTC:
            tokenizer = read_ctc_tokenizer(checkpoint)
            spec["ctc"] = _ctc_spec(config, tokenizer.blank)
        else:
            tokenizer = read_tokenizer(checkpoint)
            spec["attention"] = _decoder_spec(checkpoint, tokenizer)
        tied = {"proj_out.weight": "model.decoder.embed_tokens.weight"}
        tensors = checkpoint.tensors(tied=tied)
        weights = import_weights(self.weight_names(spec), tensors, checkpoint.name, unused=list(tied))
        return StoredModel(spec, weights, tokenizer)

    def publish(self, stored: StoredModel) -> Publication:
        return _export.publish(stored, self.weight_names)

    def weight_names(self, spec: Spec) -> list[Link]:
        table = [
            *linear("encoder/conv_0", "model.encoder.conv1"),
            *linear("encoder/conv_1", "model.encoder.conv2"),
        ]
        sides = {"encoder": "model.encoder"}
        if "attention" in spec:
            sides["attention"] = "model.decoder"
            table.append(Link("attention/embedding", ["model.decoder.embed_tokens.weight"]))
        if "ctc" in spec:
            table += linear("ctc/output", "lm_head")
        for part, side in sides.items():
            table.append(Link(f"{part}/positions", [f"{side}.embed_positions.weight"]))
            for index in range(spec[part]["layers"]):
                table += _block(
                    f"{part}/block_{index}", f"{side}.layers.{index}", decoder=part == "attention"
                )
            table += norm(f"{part}/norm", f"{side}.layer_norm")
        return table

    def with_options(self, spec: Spec, source: object, options: Mapping[str, Any]) -> Spec:
        return with_options(spec, source, **options)

    def permit(self, model: SpeechModel, tokenizer: Tokenizer, texts: Collection[str]) -> None:
        for head in model.heads.values():
            if isinstance(head, WhisperDecoder):
                head.permit(map(tokenizer.encode, texts))

    def backend(self, head: Module) -> str | None:
        # A subclass may decode otherwise, and a new vocabulary has no prompt.
        is_prompted = type(head) is WhisperDecoder and head.prompt is not None and not head.monotonic_prior
        return "asrkit.pretrained.whisper._backend:WhisperBackend" if is_prompted else None

    def advise(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        return advise(spec, situation)


def _stack(config: Mapping[str, Any], side: str) -> dict[str, Any]:
    return {
        "type": "whisper",
        "dim": config["d_model"],
        "layers": config[f"{side}_layers"],
        "heads": config[f"{side}_attention_heads"],
        "feed_forward_dim": config[f"{side}_ffn_dim"],
        "dropout": config.get("dropout", 0.0),
    }


def _encoder_spec(config: Mapping[str, Any]) -> Spec:
    frames = config["max_source_positions"]
    frontend = {"type": "whisper", "mels": config["num_mel_bins"], "max_frames": 2 * frames}
    return {
        "frontend": frontend | {"short_context": config.get("short_context", False)},
        "encoder": _stack(config, "encoder") | {"max_positions": frames},
    }


def _decoder_spec(checkpoint: PublishedCheckpoint, tokenizer: Tokenizer) -> dict[str, Any]:
    config = checkpoint.config
    return {
        **_stack(config, "decoder"),
        "max_positions": config["max_target_positions"],
        "vocab_size": config["vocab_size"],
        "start": tokenizer.start,
        "end": tokenizer.end,
        "prompt": published_prompt(checkpoint, tokenizer) | config.get("asrkit", {}).get("prompt", {}),
    }


def _ctc_spec(config: Mapping[str, Any], blank: int) -> dict[str, Any]:
    sizes = {"vocab_size": config["vocab_size"], "blank": blank}
    return {"type": "ctc", **sizes, "dropout": config["final_dropout"]}


def _block(ours: str, theirs: str, *, decoder: bool) -> list[Link]:
    table = [
        *norm(f"{ours}/attention/norm", f"{theirs}.self_attn_layer_norm"),
        *projections(f"{ours}/attention/input", f"{theirs}.self_attn", "qkv"),
        *linear(f"{ours}/attention/output", f"{theirs}.self_attn.out_proj"),
        *norm(f"{ours}/feed_forward/norm", f"{theirs}.final_layer_norm"),
        *linear(f"{ours}/feed_forward/expand", f"{theirs}.fc1"),
        *linear(f"{ours}/feed_forward/contract", f"{theirs}.fc2"),
    ]
    if decoder:
        table += [
            *norm(f"{ours}/cross_attention/norm", f"{theirs}.encoder_attn_layer_norm"),
            *projections(f"{ours}/cross_attention/query", f"{theirs}.encoder_attn", "q"),
            *projections(f"{ours}/cross_attention/memory", f"{theirs}.encoder_attn", "kv"),
            *linear(f"{ours}/cross_attention/output", f"{theirs}.encoder_attn.out_proj"),
        ]
    return table
