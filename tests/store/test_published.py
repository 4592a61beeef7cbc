"""Reading published checkpoints: their settings, and what is wrong with them."""

import http.server
import threading

import huggingface_hub.constants
import numpy as np
import pytest

from asrkit.errors import ConfigError, ModelError
from asrkit.store import load_model, save_model
from asrkit.store._loading import read_model
from tests.store.checkpoints import CONTROLS, headless, wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import parakeet


def changed(files, name, **changes):
    """`None` removes an entry."""
    return files | {name: {key: value for key, value in (files[name] | changes).items() if value is not None}}


def without(files, name):
    return {key: value for key, value in files.items() if key != name}


def test_whispers_tokenizer_is_read_from_its_three_files(tmp_path):
    tokenizer = read_model(write(tmp_path, whisper())).tokenizer
    ids = tokenizer.encode("ab é")
    assert [tokenizer.pieces[i] for i in ids] == ["▁ab", "▁", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode([tokenizer.start, *ids, CONTROLS["de"], tokenizer.end]) == "ab é"


@pytest.mark.parametrize(
    ("generation", "options", "expected"),
    [
        ({}, {}, ("auto", "transcribe")),
        ({"forced_decoder_ids": [[1, None], [2, CONTROLS["translate"]]]}, {}, ("auto", "translate")),
        ({"forced_decoder_ids": [[1, CONTROLS["haw"]]]}, {}, ("haw", "transcribe")),
        ({"language": "German", "task": "translate"}, {}, ("de", "translate")),
        ({"language": "<|de|>"}, {"task": "translate"}, ("de", "translate")),
        ({"language": "de"}, {"language": "auto"}, ("auto", "transcribe")),
    ],
)
def test_language_and_task_come_from_the_options_or_else_the_files(tmp_path, generation, options, expected):
    folder = write(tmp_path, changed(whisper(), "generation_config.json", **generation))
    prompt = read_model(folder, **options).spec["attention"]["prompt"]
    assert (prompt["language"], prompt["task"]) == expected


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (whisper(), {"language": "xx"}, "no language 'xx'. Use one of: auto, de, en, haw"),
        (whisper(multilingual=False), {"language": "de"}, "no language 'de'. Use one of: auto, en"),
        (whisper(multilingual=False), {"task": "translate"}, "no task 'translate'"),
        (wav2vec2(), {"language": "en"}, "language is part of Whisper's prompt"),
        (wav2vec2(), {"short_context": False}, "short_context is for Whisper"),
        (wav2vec2(), {"attention_context": 8}, "attention_context is for FastConformer models"),
    ],
)
def test_an_option_that_the_model_lacks_is_refused(tmp_path, files, options, message):
    with pytest.raises(ConfigError, match=message):
        read_model(write(tmp_path, files), **options)


def test_a_saved_whisper_keeps_its_options_and_takes_others(tmp_path):
    model, tokenizer = load_model(write(tmp_path / "published", whisper()), short_context=True, language="de")
    save_model(model, tokenizer, tmp_path / "saved")
    again, same = load_model(tmp_path / "saved")
    assert again.frontend.short_context and again.attention.prompt == model.attention.prompt
    assert same.fingerprint == tokenizer.fingerprint
    other, _ = load_model(tmp_path / "saved", short_context=False, language="en")
    assert (other.frontend.short_context, other.attention.prompt.language) == (False, "en")


TENSORS = "model.safetensors"
FAULTS = {
    "model_type 'bert'": changed(whisper(), "config.json", model_type="bert"),
    "lacks the tensor lm_head.bias": changed(wav2vec2(), TENSORS, **{"lm_head.bias": None}),
    r"does not call for, such as model.decoder.layers.1\.": changed(
        whisper(), "config.json", decoder_layers=1
    ),
    r"ctc/output/bias has the shape \(3,\)": changed(wav2vec2(), TENSORS, **{"lm_head.bias": np.zeros(3)}),
    "has no model.safetensors.*never pickled": without(whisper(), TENSORS),
    "has no b.safetensors": without(whisper(), TENSORS)
    | {f"{TENSORS}.index.json": {"weight_map": {"x": "b.safetensors"}}},
    "has no tokenizer.json": without(whisper(), "merges.txt"),
    "has no vocab.json": without(wav2vec2(), "vocab.json"),
    "config.json cannot be read": whisper() | {"config.json": "{"},
    "its settings lack 'd_model'": changed(whisper(), "config.json", d_model=None),
    "sets add_adapter to True": changed(wav2vec2(), "config.json", add_adapter=True),
    "sets hop_length to 80": changed(whisper(), "preprocessor_config.json", hop_length=80),
    "whose head is not for speech recognition": changed(
        wav2vec2(), "config.json", architectures=["Wav2Vec2ForXVector"]
    ),
    "sets conv_pos_batch_norm to True": changed(
        headless("HubertModel"), "config.json", conv_pos_batch_norm=True
    ),
    r"ctc_head.weight has the shape \(12, 16\), which does not fit": changed(
        parakeet(), TENSORS, **{"ctc_head.weight": np.zeros((12, 16))}
    ),
    "ctc/output/bias holds NaN": changed(parakeet(), TENSORS, **{"ctc_head.bias": np.full(12, np.nan)}),
    "sets feature_size to 80": changed(parakeet(), "preprocessor_config.json", feature_size=80),
    "is that of the text 'a'": changed(parakeet("tdt"), "config.json", blank_token_id=4),
    "does not hold SentencePiece pieces": changed(parakeet(), "tokenizer.json", decoder=None),
    "has 11 tokens, but the model has 10": changed(wav2vec2(), "vocab.json", F=10),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_checkpoint_is_explained(tmp_path, message):
    with pytest.raises(ModelError, match=message):
        load_model(write(tmp_path, FAULTS[message]))


def test_truncated_weights_are_named(tmp_path):
    path = write(tmp_path, wav2vec2()) / TENSORS
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"model\.safetensors cannot be read"):
        read_model(tmp_path)


class Asked(list):
    replies: list


@pytest.fixture
def empty_hub(monkeypatch, tmp_path):
    """A hub on loopback that has only someone/real, with no revisions, and the paths it was asked for.

    It first gives the `(status, headers, body)` that a test has put in the list's `replies`.
    """
    asked = Asked()
    asked.replies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if asked.replies:
                status, headers, body = asked.replies.pop(0)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)
                return
            self.send_response(404)
            self.send_header("X-Error-Code", "RevisionNotFound" if "/real/" in self.path else "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.chdir(tmp_path)
        yield asked
        server.shutdown()


@pytest.mark.parametrize("source", ["runs/typo", "./a/b", "typo", "a/b/c", "runs", "runs/a@b/c", "a/b@"])
def test_a_mistyped_path_is_not_looked_up(empty_hub, tmp_path, source):
    (tmp_path / "runs").mkdir()
    with pytest.raises(ModelError, match="is not a model folder or a run folder"):
        read_model(source)
    assert not empty_hub


def test_an_unknown_id_is_explained(empty_hub):
    with pytest.raises(
        ModelError, match="someone/model is neither a folder here nor a model on Hugging Face"
    ):
        read_model("someone/model")
    assert any("someone/model" in path for path in empty_hub)


def test_without_a_network_only_a_cached_model_loads(empty_hub, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(
        ModelError, match=r"cannot be downloaded from Hugging Face.*hf download someone/model"
    ):
        read_model("someone/model")
    cache_model(tmp_path)
    assert read_model("someone/model").spec["encoder"]["type"] == "wav2vec2"


def test_a_revision_is_asked_for_and_an_unknown_one_explained(empty_hub):
    with pytest.raises(ModelError, match="someone/real has no revision 'refs/pr/7'"):
        read_model("someone/real@refs/pr/7")
    assert any("someone/real/revision/refs%2Fpr%2F7" in path for path in empty_hub)


def test_a_pull_request_gives_the_weights_that_the_main_branch_lacks(empty_hub, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    cached, files = tmp_path / "cache/models--someone--model", headless("Wav2Vec2ForPreTraining")
    for folder in "snapshots", "refs/refs/pr":
        (cached / folder).mkdir(parents=True)
    write(cached / "refs", {"main": "a" * 40, "refs/pr/7": "b" * 40})
    write(cached / "snapshots" / ("a" * 40), without(files, TENSORS))
    write(cached / "snapshots" / ("b" * 40), files)
    with pytest.raises(ModelError, match=r"never pickled.*someone/model@refs/pr/NUMBER"):
        read_model("someone/model")
    for revision in "refs/pr/7", "b" * 40:
        assert list(read_model(f"someone/model@{revision}").spec) == ["frontend", "encoder"]


def cache_model(tmp_path):
    cached = tmp_path / "cache/models--someone--model"
    (cached / "snapshots").mkdir(parents=True)
    write(cached / "refs", {"main": "a" * 40})
    write(cached / "snapshots" / ("a" * 40), wav2vec2())


def test_a_folder_with_the_owners_name_does_not_hide_the_hub(empty_hub, tmp_path):
    cache_model(tmp_path)
    (tmp_path / "someone").mkdir()
    write(tmp_path / "someone/other", whisper())
    assert "ctc" in read_model("someone/model").spec


def test_a_name_beside_the_users_own_models_is_a_path_unless_it_has_a_revision(empty_hub, tmp_path):
    cache_model(tmp_path)
    (tmp_path / "someone").mkdir()
    write(tmp_path / "someone/mine", {"model.json": {}})
    with pytest.raises(ModelError, match="such as someone/model@main"):
        read_model("someone/model")
    assert not empty_hub and "ctc" in read_model("someone/model@main").spec


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", b"<html>Caf\xe9</html>"])
def test_behind_a_sign_in_page_only_a_cached_model_loads(empty_hub, tmp_path, page):
    empty_hub.replies += [
        (302, {"Location": "/login"}, b""),
        *[(200, {"Content-Type": "text/html"}, page)] * 2,
    ]
    with pytest.raises(ModelError, match="sign-in page"):
        read_model("someone/model")
    cache_model(tmp_path)
    assert "ctc" in read_model("someone/model").spec


def test_too_many_requests_are_tried_again_and_then_named(empty_hub):
    refusal = 429, {"Retry-After": "0"}, b""
    empty_hub.replies += [refusal] * 2
    with pytest.raises(ModelError, match="neither a folder here nor a model"):  # The third answer.
        read_model("someone/model")
    empty_hub.replies += [refusal] * 6
    with pytest.raises(ModelError, match="HTTP 429: too many requests"):
        read_model("someone/model")
