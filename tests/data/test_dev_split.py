import json

import numpy as np
import pytest

from asrkit.data import TrainingData, prepare, split_dev
from asrkit.errors import DataError
from tests.data.tones import tone, write_corpus


def corpus(folder, texts, speakers):
    manifest = write_corpus(folder, [tone(200 + number, 400) for number in range(len(texts))], texts)
    rows = map(json.loads, manifest.read_text().splitlines())
    lines = [json.dumps(row | {"speaker": speaker}) for row, speaker in zip(rows, speakers, strict=True)]
    manifest.write_text("\n".join(lines))
    return prepare(manifest)


def folded(shards):
    return {text.lower().rstrip(".") for text in shards.texts}


@pytest.mark.parametrize("seed", range(3))
def test_dev_shares_no_speaker_and_no_sentence_however_it_is_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    texts = [rng.choice(["line {}", "Line {}."]).format(number) for number in rng.integers(0, 150, 120)]
    whole = corpus(tmp_path, texts, [f"s{number}" for number in rng.integers(0, 15, 120)])
    split = split_dev(whole, 0.15)
    assert not set(split.train.speakers) & set(split.dev.speakers)
    assert not folded(split.train) & folded(split.dev)
    assert 9 <= len(split.dev) <= 36
    assert len(split.train) + len(split.dev) + split.unused == 120
    assert "no speaker and no sentence" in split.describe()
    for part in split.train, split.dev:
        row = list(whole.ids).index(part.ids[-1])
        assert part.texts[-1] == whole.texts[row]
        np.testing.assert_array_equal(part.audio(len(part) - 1), whole.audio(row))


def test_one_speaker_is_split_by_sentence(tmp_path):
    split = split_dev(corpus(tmp_path, [f"line {number % 20}" for number in range(40)], ["me"] * 40), 0.2)
    assert (len(split.train), len(split.dev)) == (32, 8)
    assert not folded(split.train) & folded(split.dev)
    assert "share speakers and no sentence" in split.describe()


def test_a_few_commands_are_split_by_speaker_and_all_stay_in_training(tmp_path):
    whole = corpus(tmp_path, ["yes", "no", "stop"] * 20, [f"s{number // 6}" for number in range(60)])
    split = split_dev(whole, 0.1)
    assert (len(split.train), len(split.dev), folded(split.train)) == (54, 6, {"yes", "no", "stop"})
    assert "share no speaker and sentences" in split.describe()


def test_one_utterance_cannot_be_split(tmp_path):
    with pytest.raises(DataError, match="too few to hold some out"):
        split_dev(corpus(tmp_path, ["a"], ["me"]), 0.2)


def test_labels_that_are_mostly_unknown_stop_the_run(tmp_path, letters):
    shards = corpus(tmp_path, ["да нет", "a да"], ["me"] * 2)
    with pytest.raises(DataError, match=r"70% of the training labels are the unknown token.*д.*add_missing"):
        TrainingData([shards], tokenizer=letters, batch_seconds=1)
