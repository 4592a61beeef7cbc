"""A whole model of icefall's: its encoder from the reference numbers, with random heads."""

import io

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

import asrkit
from asrkit.errors import ModelError
from asrkit.export import export_model
from asrkit.pretrained.icefall import IcefallFrontend
from asrkit.store import load_model
from tests import tiny
from tests.store.checkpoints import layer_shapes, random_tensors, write
from tests.zipformer import reference

TOKENS = ["<blk>", "<sos/eos>", "<unk>", "▁AB", "▁", "A", "B", "C"]


def checkpoint(form="offline", tokens=TOKENS):
    settings, tensors = reference(form)
    size = len(tokens)
    shapes = layer_shapes("ctc_output.1", size, 32) | layer_shapes("simple_am_proj", size, 32)
    shapes |= layer_shapes("simple_lm_proj", size, 8) | layer_shapes("joiner.output_linear", size, 6)
    shapes |= layer_shapes("joiner.encoder_proj", 6, 32) | layer_shapes("joiner.decoder_proj", 6, 8)
    shapes |= {"decoder.embedding.weight": (size, 8), "decoder.conv.weight": (8, 4, 3)}
    tensors = {name: x for name, x in tensors.items() if not name.startswith("case")} | random_tensors(shapes)
    # As train.py takes them.
    settings = {key: ",".join(map(str, x)) if isinstance(x, list) else x for key, x in settings.items()}
    return {
        "config.json": settings | {"model_type": "zipformer"},
        "tokens.txt": "".join(f"{token} {index}\r\n" for index, token in enumerate([*tokens, "#0", "#1"])),
        "model.safetensors": tensors,
    }


def test_the_heads_compute_what_icefalls_do_and_it_does_not_warm_up_again(tmp_path):
    files = checkpoint()
    model, tokenizer = load_model(write(tmp_path, files))
    assert model.encoder.warmup_steps == 0 and list(model.heads) == ["transducer", "ctc"]
    assert tokenizer.encode("ABC AB") == [3, 7, 3] and tokenizer.decode([1, 3, 0, 7, 2, 4, 5]) == "ABC A"

    weights, labels = files["model.safetensors"], [3, 7, 5, 5]
    embedded = np.pad(weights["decoder.embedding.weight"][[0, *labels]], [(2, 0), (0, 0)])
    windows = np.stack([embedded[tap : tap + 5] for tap in range(3)], -1).reshape(5, 2, 4, 3)
    mixed = np.einsum("ugik,goik->ugo", windows, weights["decoder.conv.weight"].reshape(2, 4, 4, 3))
    wanted = np.maximum(mixed.reshape(5, 8), 0) @ weights["joiner.decoder_proj.weight"].T
    found = model.transducer.predict_all(tf.constant([labels]), tf.constant([4]))[0]
    np.testing.assert_allclose(found, wanted + weights["joiner.decoder_proj.bias"], atol=1e-5)


def test_a_bpe_model_spells_as_it_did_for_icefall(tmp_path):
    file, text = io.BytesIO(), ["A CAB AB ABBA", "BAA CAB CAB"] * 5
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_writer=file,
        vocab_size=8,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    (write(tmp_path, checkpoint()) / "bpe.model").write_bytes(file.getvalue())
    tokenizer = load_model(tmp_path)[1]
    assert tokenizer.blank == 0 and tokenizer.decode([0, 1]) == ""
    assert tokenizer.encode(text[0]) == sentencepiece.SentencePieceProcessor(
        model_proto=file.getvalue()
    ).encode(text[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens.txt": "<blk> 0\n<unk> 1\nA 2\n"}, "has 3 tokens, but the model has 8"),
        ({"tokens.txt": "<blk> 0\n<unk> 2\n"}, "skips an id"),
        ({"tokens.txt": "<blk>\n"}, r"tokens.txt:1 is not a token and its id"),
        ({"config.json": {"model_type": "zipformer"}}, "lacks the tensor .* config.json calls for"),
    ],
)
def test_files_that_do_not_belong_together_are_named(tmp_path, change, message):
    with pytest.raises(ModelError, match=message):
        load_model(write(tmp_path, checkpoint() | change))


def kaldi_features(audio):
    """By Kaldi's definition, one window at a time, with `snip_edges=false` and `high_freq=-400`."""
    padded, rows = np.pad(audio.astype(np.float64), (120, 400), "symmetric"), []
    mels = 1127 * np.log(1 + np.arange(257) * 16000 / 512 / 700)
    edges = np.linspace(1127 * np.log(1 + 20 / 700), 1127 * np.log(1 + 7600 / 700), 82)
    filters = np.stack([np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(80)])
    for frame in range((len(audio) + 80) // 160):
        window = padded[160 * frame :][:400] - padded[160 * frame :][:400].mean()
        window = (window - 0.97 * np.r_[window[0], window[:-1]]) * np.hanning(400) ** 0.85
        rows.append(np.log(np.maximum(filters @ np.abs(np.fft.rfft(window, 512)) ** 2, 2.0**-23)))
    return np.array(rows)


def test_the_front_end_is_kaldis_among_garbage():
    audio, lengths = tiny.speech("abc"), np.array([6000, 4879, 4880, 0])
    batch = np.where(np.arange(6100) < lengths[:, None], audio[:6100], np.nan).astype(np.float32)
    features, frames = IcefallFrontend()(batch, lengths)
    assert frames.numpy().tolist() == [38, 30, 31, 0]
    for row, length in enumerate(lengths[:3]):
        np.testing.assert_allclose(features[row, : frames[row]], kaldi_features(audio[:length]), atol=5e-3)


@pytest.mark.grappler
def test_a_causal_model_streams_what_it_hears_whole_and_exports(tmp_path):
    recognizer, audio = (
        asrkit.load(write(tmp_path / "a", checkpoint("causal")), head="ctc", vad="off"),
        tiny.speech("abc de ab"),
    )
    whole, streamed = (recognizer.transcribe(audio, 16000, stream=stream) for stream in (False, True))
    assert whole.text and [(w.text, w.start) for w in streamed.words] == [
        (w.text, w.start) for w in whole.words
    ]
    assert export_model(recognizer.model, recognizer.tokenizer, tmp_path / "b", head="ctc").labels
