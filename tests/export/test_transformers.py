"""Exports for transformers. Set $ASRKIT_TRANSFORMERS_PYTHON to a Python with it, to run them there too."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
import yaml

import asrkit
from asrkit.decoding import greedy_search
from asrkit.errors import ModelError
from asrkit.export import export_model
from asrkit.inference import Recognizer
from asrkit.models import build_model, describe_model
from asrkit.pretrained import StoredModel, _vocabularies, publish
from asrkit.store import family_of, load_model, read_model, weight_values
from asrkit.text import CharacterTokenizer, PretrainedPieceTokenizer, train_tokenizer
from tests import tiny
from tests.export.models import WAVEFORMS, assert_same_transcripts, whisper_with_ctc
from tests.store.checkpoints import CONTROLS, headless, mms, w2v_bert, wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet

RELEASED = Path(__file__).parents[1] / "release" / "0.1.0" / "models"
SENTENCES = ["a bad cab", "dead beaded decade", "abba added a bead", "ace faced a cafe facade"]
PUBLISHED = {
    "whisper": whisper(),
    "wav2vec2": wav2vec2(),
    "mms": mms(),
    "w2v_bert": w2v_bert(adapter_dim=8, adapter_stride=1),
    "parakeet_ctc": parakeet("ctc"),
    "parakeet_rnnt": parakeet("rnnt"),
    "parakeet_tdt": parakeet("tdt"),
}
del PUBLISHED["w2v_bert"]["model.safetensors"]["wav2vec2_bert.masked_spec_embed"]  # Its export never masks.


def with_new_vocabulary(folder, files, tokenizer, head="ctc"):
    """A published encoder under a new, untrained head."""
    start, _ = load_model(write(folder, files))
    spec = describe_model(start)
    spec[head] = spec.get(head, {"type": "ctc"}) | {
        "vocab_size": tokenizer.vocab_size,
        "blank": tokenizer.blank,
    }
    keras.utils.set_random_seed(0)
    model, weights = build_model(spec), weight_values(start)
    for name, weight in model.named_weights().items():
        if not name.startswith(head):
            weight.assign(weights[name])
    if head == "transducer":  # transformers would let an untrained TDT stay on a frame for ever.
        model.named_weights()["transducer/duration/bias"].assign([-99.0, 0, 0, 0])
    return model, tokenizer


def published(model, tokenizer):
    return publish(StoredModel(describe_model(model), weight_values(model), tokenizer))


@pytest.mark.parametrize("name", PUBLISHED)
def test_an_imported_checkpoint_is_published_with_its_own_tensors_and_settings(name, tmp_path):
    files = PUBLISHED[name]
    found = published(*load_model(write(tmp_path, files)))
    wanted = files["model.safetensors"]
    assert {key: x.shape for key, x in found.tensors.items()} == {key: x.shape for key, x in wanted.items()}
    for key in wanted:
        # These have other forms that do the same, or serve only training.
        if not any(part in key for part in ("conv.weight_", "lstm.bias", "masked_spec", "num_batches")):
            np.testing.assert_array_equal(found.tensors[key], wanted[key], key)
    for key, value in files["config.json"].items():
        if key == "encoder_config":
            assert value.items() <= found.files["config.json"][key].items()
        elif key != "pad_token_id" or "blank_token_id" not in files["config.json"]:
            assert found.files["config.json"][key] == value, key


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Each case's model, tokenizer and export."""
    root = tmp_path_factory.mktemp("transformers")
    pieces = train_tokenizer(SENTENCES, vocab_size=20)
    models = {
        "whisper": load_model(RELEASED / "whisper", language="de", short_context=False),
        "whisper_ctc": (whisper_with_ctc(), tiny.TOKENIZER),
        "hubert_pieces": with_new_vocabulary(root / "hub", headless("HubertModel"), pieces),
        "tdt_characters": with_new_vocabulary(root / "tdt", parakeet("tdt"), tiny.TOKENIZER, "transducer"),
    }
    if os.environ.get("ASRKIT_TRANSFORMERS_PYTHON"):
        models |= {
            f"published_{name}": load_model(write(root / name[::-1], x)) for name, x in PUBLISHED.items()
        }
        models["released_wav2vec2"] = load_model(RELEASED / "wav2vec2")
        models["whisper_ctc_30s"] = whisper_with_ctc(short_context=False), tiny.TOKENIZER
    models["whisper_ctc"][0].longest_seconds = 1.5
    for name, (model, tokenizer) in models.items():
        assert export_model(model, tokenizer, root / name, format="transformers").labels
    return {name: (*pair, root / name) for name, pair in models.items()}


def test_whispers_encoder_under_ctc_comes_back_with_its_context_and_length(exported):
    model, tokenizer, path = exported["whisper_ctc"]
    again = asrkit.load(path)
    assert again.model.frontend.short_context and again.model.longest_seconds == 1.5
    recognizers = again, Recognizer(model, tokenizer)
    assert_same_transcripts(*(each.transcribe_batch(WAVEFORMS, 16000) for each in recognizers))
    assert family_of(again.model) is None  # It has Whisper's layers, and none of its weights.
    assert "trust_remote_code=True" in (path / "README.md").read_text()


def test_a_released_whisper_gets_all_that_other_runtimes_read(exported):
    *_, path = exported["whisper"]
    generation = json.loads((path / "generation_config.json").read_text())
    assert generation["language"] == "de" and generation["lang_to_id"]["<|de|>"] == CONTROLS["de"]
    assert generation["suppress_tokens"] == [3, 4] and generation["alignment_heads"]
    assert json.loads((path / "added_tokens.json").read_text()) == PUBLISHED["whisper"]["added_tokens.json"]
    assert (path / "merges.txt").read_text() == PUBLISHED["whisper"]["merges.txt"]
    assert yaml.safe_load((path / "README.md").read_text().split("---")[1])["language"] == ["de"]
    assert safetensors.safe_open(path / "model.safetensors", "numpy").metadata() == {"format": "pt"}
    assert load_model(path)[0].attention.prompt.no_speech is None
    assert read_model(path).family == "whisper"


def unguarded_text(model, tokenizer, audio):
    """A random Whisper loops, which a `Recognizer` would cut, and transformers does not."""
    labels = greedy_search(next(iter(model.heads.values())), *model.encode(audio[None], [len(audio)]))
    return tokenizer.decode(labels.ids[0, : labels.lengths[0]].numpy().tolist())


def test_transformers_hears_and_spells_what_asrkit_does(exported):
    python = os.environ.get("ASRKIT_TRANSFORMERS_PYTHON")
    if not python:
        pytest.skip("needs transformers: set ASRKIT_TRANSFORMERS_PYTHON")
    waveforms = [WAVEFORMS[0], WAVEFORMS[3]]
    texts = {name: tokenizer.normalizer("ab cab bad") for name, (_, tokenizer, _) in exported.items()}
    spelled = {name: " " + text if name.endswith("whisper") else text for name, text in texts.items()}
    request = {name: str(x[2]) for name, x in exported.items()}, [x.tolist() for x in waveforms], spelled
    oracle = Path(__file__).with_name("transformers_oracle.py")
    done = subprocess.run([python, oracle], input=json.dumps(request), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found, wanted = json.loads(done.stdout), {}
    for name, (model, tokenizer, _) in exported.items():
        heard = [unguarded_text(model, tokenizer, audio) for audio in waveforms]
        wanted[name] = {"texts": heard, "ids": tokenizer.encode(texts[name]), "faults": []}
        found[name]["texts"] = [" ".join(text.replace("<unk>", "").split()) for text in found[name]["texts"]]
    assert not {name: (found[name], wanted[name]) for name in wanted if found[name] != wanted[name]}


@pytest.mark.parametrize("kind", ["characters", "bpe", "unigram"])
def test_a_trained_vocabulary_spells_the_same_as_a_tokenizer_json(kind, tmp_path):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice([*"aabcമലയ്  "], 30)) for _ in range(300)]
    ours = train_tokenizer(texts[:200], kind=kind, vocab_size=None if kind == "characters" else 60)
    write(tmp_path, _vocabularies.piece_files(ours, {}, pad=ours.blank))
    theirs = PretrainedPieceTokenizer(tmp_path / "tokenizer.json", blank=ours.blank)
    assert theirs.piece_bytes() == ours.piece_bytes()
    for text in texts[200:]:
        ids = theirs.encode(text)
        if kind == "unigram":  # Two spellings can tie.
            assert sorted(ids) == sorted(ours.encode(text))
        else:
            assert ids == ours.encode(text)


def test_a_bar_among_the_characters_stays_apart_from_the_space():
    ours = CharacterTokenizer(["<blank>", "|", " ", "▁"])
    files = _vocabularies.ctc_files(ours, {})
    space = files["tokenizer_config.json"]["word_delimiter_token"]
    assert (
        CharacterTokenizer.from_wav2vec2(files["vocab.json"], space=space).piece_bytes() == ours.piece_bytes()
    )


def test_what_transformers_cannot_run_is_refused_with_the_way_on(streaming, tmp_path):
    hub = write(tmp_path / "whisper", whisper())
    windowed = load_model(write(tmp_path / "parakeet", parakeet()), attention_context=4)
    for pair, options, message in (
        (load_model(hub, short_context=True), {}, "short context.*finetune.short_context=false"),
        (windowed, {}, "attention_context=4.*--format onnx"),
        ((streaming, tiny.TOKENIZER), {}, "no published family.*--format onnx"),
        (load_model(hub), {"chunk_ms": 80}, "Leave out --chunk-ms"),
    ):
        with pytest.raises(ModelError, match=message):
            export_model(*pair, tmp_path / "out", format="transformers", **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parakeet", "whisper"]


def test_a_wrong_tensor_fails_the_comparison(exported, tmp_path, monkeypatch):
    model, tokenizer, _ = exported["whisper_ctc"]

    def spoiled(stored):
        publication = publish(stored)
        publication.tensors["lm_head.weight"] = publication.tensors["lm_head.weight"][::-1]
        return publication

    monkeypatch.setattr("asrkit.export._transformers.publish", spoiled)
    with pytest.raises(ModelError, match=r"was not kept.*it hears"):
        export_model(model, tokenizer, tmp_path / "out", format="transformers")
    assert not any(tmp_path.iterdir())


def test_only_an_untouched_export_of_the_same_model_is_replaced(exported, tmp_path):
    model, tokenizer, path = exported["whisper_ctc"]
    edited, other = (shutil.copytree(each, tmp_path / each.name) for each in (path, exported["whisper"][2]))
    (edited / "README.md").write_text("mine")
    (other / ".git").mkdir()
    (other / ".git" / "HEAD").write_text("mine")
    for path, message in (
        (edited, "README.md that has changed"),
        (other, "not made from the same model"),
        (write(tmp_path / "hub", whisper()), "no record of writing"),
        (edited / "README.md", "is a file"),
    ):
        with pytest.raises(ModelError, match=message):
            export_model(model, tokenizer, path, format="transformers")
    export_model(model, tokenizer, other, format="transformers", overwrite=True)
    assert not (other / "merges.txt").exists()
    assert (edited / "README.md").read_text() == (other / ".git" / "HEAD").read_text() == "mine"
