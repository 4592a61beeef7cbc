import numpy as np
import pytest
import tensorflow as tf

from asrkit.errors import ModelError
from asrkit.pretrained.parakeet import ParakeetFrontend
from asrkit.store import load_model, read_model, save_model
from asrkit.text import PretrainedPieceTokenizer, load_tokenizer
from tests.store.checkpoints import write
from tests.store.parakeet_checkpoints import AUDIO, BLANK, PIECES, parakeet


def test_the_tokenizer_spells_digits_and_keeps_control_tokens_silent(tmp_path):
    read_model(write(tmp_path, parakeet())).tokenizer.save(tmp_path / "saved")
    tokenizer = load_tokenizer(tmp_path / "saved")
    assert (tokenizer.pieces, tokenizer.blank) == (PIECES, BLANK)
    ids = tokenizer.encode("abc 7d")
    assert [PIECES[i] for i in ids] == ["▁ab", "c", "▁", "7", "d"]
    assert tokenizer.decode([1, *ids, 0, BLANK]) == "abc 7d"
    assert tokenizer.encode("") == [] and BLANK not in tokenizer.encode("<blank>")
    assert tokenizer.lost_characters(["abz z"]) == {"z": 2}


def test_a_unigram_vocabulary_that_ends_before_the_blank(tmp_path):
    model = {"type": "Unigram", "unk_id": 0, "byte_fallback": True}
    model["vocab"] = [[piece, -1.0] for piece in ("<unk>", "▁", "▁a", "b", "<0xC3>", "<0xA9>")]
    write(tmp_path, {"tokenizer.json": parakeet()["tokenizer.json"] | {"model": model, "added_tokens": []}})
    tokenizer = PretrainedPieceTokenizer(tmp_path / "tokenizer.json", blank=6)
    assert tokenizer.vocab_size == 7 and tokenizer.encode("ab é") == [2, 3, 1, 4, 5]
    assert tokenizer.decode([2, 0, 3, 1, 4, 5, 6]) == "ab é"


def test_digital_silence_gives_features_of_zero():
    features, frames = ParakeetFrontend(mels=16)(tf.zeros([3, 8000]), tf.constant([8000, 4999, 160]))
    assert frames.numpy().tolist() == [50, 31, 1] and not np.any(features)


def test_a_limit_on_attention_is_saved_with_the_model_and_can_be_lifted(tmp_path):
    def encode(source, **options):
        return load_model(source, **options)[0].encode(AUDIO[None], [len(AUDIO)])[0].numpy()

    published = write(tmp_path / "published", parakeet())
    full, limited = encode(published), encode(published, attention_context=2)
    assert np.abs(full - limited).max() > 0.01
    save_model(*load_model(published, attention_context=2), tmp_path / "saved")
    np.testing.assert_array_equal(encode(tmp_path / "saved"), limited)
    np.testing.assert_array_equal(encode(tmp_path / "saved", attention_context=0), full)
    with pytest.raises(ModelError, match="attention_context must be at least 1"):
        load_model(published, attention_context=-1)
