"""Each setting of a checkpoint is used as transformers and PEFT use it, or is reported."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from asrkit.errors import ModelError
from asrkit.pretrained import PublishedCheckpoint, publish
from asrkit.store import read_model, save_stored
from tests.store.checkpoints import CONTROLS, DIM, wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet
from tests.store.test_published import TENSORS, changed, without

GOLDEN = Path(__file__).with_name("golden_settings")
EMBEDDING, ADAPTER = "model.decoder.embed_tokens.weight", "adapter_model.safetensors"


def laid_over(files, name, folder):
    shutil.copytree(GOLDEN / name, write(folder, files), dirs_exist_ok=True)
    return folder


def and_its_copies(folder):
    """The model as it is read, then from a model folder, then from its export for transformers."""
    yield (stored := read_model(folder))
    save_stored(stored, folder / "saved")
    yield (stored := read_model(folder / "saved"))
    publication = publish(stored)
    tensors = {name: np.ascontiguousarray(x) for name, x in publication.tensors.items()}
    yield read_model(write(folder / "exported", publication.files | {TENSORS: tensors}))


@pytest.mark.parametrize("name", ["added", "lower", "pad", "space", "nested"])
def test_a_ctc_vocabulary_writes_what_transformers_writes(tmp_path, caplog, name):
    expected = json.loads((GOLDEN / f"ctc_{name}/expected.json").read_bytes())
    size = expected["size"]
    files = changed(wav2vec2(), "config.json", vocab_size=size, pad_token_id=0)
    files[TENSORS] |= {"lm_head.weight": np.ones((size, DIM), "f"), "lm_head.bias": np.ones(size, "f")}
    for stored in and_its_copies(laid_over(files, f"ctc_{name}", tmp_path)):
        tokenizer = stored.tokenizer
        assert tokenizer.decode(expected["ids"]) == expected["text"]
        assert tokenizer.decode(tokenizer.encode(expected["text"])) == expected["text"]
        assert tokenizer.blank == stored.spec["ctc"]["blank"] == expected["blank"]
    assert "unlike transformers" not in caplog.text


def test_older_files_name_the_pad_token_and_add_tokens_past_the_output(tmp_path, caplog):
    files = wav2vec2() | {
        "vocab.json": {token: index for index, token in enumerate(["PAD", *"|abcde", "<laugh>"])},
        "added_tokens.json": {"ü": 8, "<s>": 10, "</s>": 11},
        "special_tokens_map.json": {"pad_token": {"content": "PAD"}},
    }
    tokenizer = read_model(write(tmp_path, files)).tokenizer
    assert (tokenizer.blank, tokenizer.decode([2, 1, 8])) == (0, "a ü")
    assert "writes nothing for the tokens '<laugh>'" in caplog.text


def test_whispers_added_tokens_are_text_or_languages_as_in_transformers(tmp_path):
    expected = json.loads((GOLDEN / "whisper_added/expected.json").read_bytes())
    languages = {"<|en|>": CONTROLS["en"], "<|zh-tw|>": expected["special"][0]}
    files = changed(without(whisper(), "added_tokens.json"), "config.json", vocab_size=expected["size"])
    files = changed(files, "generation_config.json", lang_to_id=languages, language="<|zh-tw|>")
    files[TENSORS][EMBEDDING] = np.ones((expected["size"], DIM), "f")
    for stored in and_its_copies(laid_over(files, "whisper_added", tmp_path)):
        assert stored.tokenizer.encode(expected["text"]) == expected["ids"]
        assert stored.tokenizer.decode(expected["ids"] + expected["special"]) == expected["text"]
        prompt = stored.spec["attention"]["prompt"]
        assert (prompt["language"], list(prompt["languages"])) == ("zh-tw", ["en", "zh-tw"])


@pytest.mark.parametrize(("name", "code"), [("Mandarin", "zh"), ("flemish", "nl"), ("nb_NO", "no")])
def test_a_language_may_go_by_its_second_name(tmp_path, name, code):
    files = changed(whisper(), "generation_config.json", lang_to_id={f"<|{code}|>": CONTROLS["de"]})
    folder = write(tmp_path, changed(files, "generation_config.json", language=name))
    assert read_model(folder).spec["attention"]["prompt"]["language"] == code


@pytest.mark.parametrize("name", ["whisper_lora", "whisper_dora", "whisper_patterns", "wav2vec2_head"])
def test_an_adapter_is_merged_as_peft_merges_it(tmp_path, name):
    files = whisper() if name.startswith("whisper") else wav2vec2()
    expected = files[TENSORS] | safetensors.numpy.load_file(GOLDEN / name / "expected.safetensors")
    found = PublishedCheckpoint(laid_over(files, name, tmp_path)).tensors()
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        np.testing.assert_allclose(found[key], tensor, atol=1e-6, err_msg=key)


def test_an_adapter_alone_takes_the_base_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "someone").mkdir()
    base = read_model(write(tmp_path / "someone/base", whisper())).weights
    alone = read_model(GOLDEN / "whisper_lora").weights
    key = "encoder/block_0/attention/input/kernel"
    assert not np.allclose(alone[key], base[key])
    for stored in and_its_copies(laid_over(whisper(), "whisper_lora", tmp_path / "beside")):
        np.testing.assert_array_equal(stored.weights[key], alone[key])


def factors(module, outputs, inputs):
    shapes = {"lora_A": (2, inputs), "lora_B": (outputs, 2)}
    return {f"base_model.model.{module}.{key}.weight": np.ones(shape, "f") for key, shape in shapes.items()}


FC1 = factors("model.encoder.layers.0.fc1", 24, DIM)


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        ({"peft_type": "ADALORA"}, FC1, "peft_type is 'ADALORA'"),
        ({"init_lora_weights": "pissa"}, FC1, "init_lora_weights='pissa'"),
        ({"layer_replication": [[0, 1]]}, FC1, "it sets layer_replication"),
        ({}, None, f"there is no {ADAPTER}"),
        ({}, FC1 | {"gate": np.ones(1)}, "gate is neither a factor"),
        ({}, factors("model.encoder.layers.9.fc1", 24, DIM), "layers.9.fc1.weight, which the model lacks"),
        ({}, factors("model.encoder.layers.0.fc1", DIM, 24), "do not fit model.encoder.layers.0.fc1"),
        ({}, factors("proj_out", *whisper()[TENSORS][EMBEDDING].shape), "proj_out.weight differs"),
    ],
)
def test_what_cannot_be_merged_is_named(tmp_path, settings, tensors, cause):
    files = whisper() | {"adapter_config.json": {"peft_type": "LORA", "r": 2} | settings}
    with pytest.raises(ModelError, match=f"cannot be merged.*{cause}"):
        dict(read_model(write(tmp_path, files | ({ADAPTER: tensors} if tensors else {}))).weights)


def test_an_output_layer_that_is_no_copy_of_the_embedding_is_refused(tmp_path):
    files = whisper()
    files[TENSORS]["proj_out.weight"] = files[TENSORS][EMBEDDING] + 1
    with pytest.raises(ModelError, match=r"proj_out\.weight differs"):
        read_model(write(tmp_path, files))


def test_one_file_of_weights_comes_before_a_stale_index(tmp_path):
    files = wav2vec2()
    old = {name: 2 * x for name, x in files[TENSORS].items()}
    stale = {"old.safetensors": old, f"{TENSORS}.index.json": {"weight_map": {"x": "old.safetensors"}}}
    weights = read_model(write(tmp_path, files | stale)).weights
    np.testing.assert_array_equal(weights["ctc/output/bias"], files[TENSORS]["lm_head.bias"])


def test_generation_settings_that_are_not_followed_are_named(tmp_path, caplog):
    harmless = {"max_length": 16, "num_beams": 1, "use_cache": False, "top_k": 5, "transformers_version": "5"}
    read_model(write(tmp_path / "a", changed(whisper(), "generation_config.json", **harmless)))
    assert not caplog.text
    dropped = {"num_beams": 4, "repetition_penalty": 1.2, "max_length": 9, "not_invented_yet": True}
    for index, (files, name) in enumerate(
        [
            (whisper(), "generation_config.json"),
            (without(whisper(), "generation_config.json"), "config.json"),
            (parakeet("tdt") | {"generation_config.json": {}}, "generation_config.json"),
        ]
    ):
        caplog.clear()
        stored = read_model(write(tmp_path / str(index), changed(files, name, **dropped)))
        assert "repetition_penalty=1.2, max_length=9" in caplog.text
        if prompt := stored.spec.get("attention", {}).get("prompt"):
            assert prompt["beam"] == 4 and "beam" not in caplog.text
        else:
            assert "num_beams=4" in caplog.text and "give --beam 4" in caplog.text
        assert ("not_invented_yet" in caplog.text) == (name != "config.json")
