import numpy as np
import pytest

from asrkit.data import Noise, Split, TrainingData, prepare
from asrkit.errors import ConfigError, DataError
from tests.data.tones import tone, write_corpus


@pytest.fixture
def build(tmp_path, letters):
    """u0 is short, u1 long, u2 wordy, u3 unreadable, and u4 has no text."""
    lengths = [800, 32000, *[8000] * 8]
    texts = ["a", "ab", "aabbb abcabc", "a", "", *["abc"] * 5]
    manifest = write_corpus(tmp_path / "corpus", [tone(300, length) for length in lengths], texts)
    (manifest.parent / "u3.wav").write_text("not audio")
    shards = prepare(manifest)
    return lambda **options: TrainingData([shards], **{"tokenizer": letters, "batch_seconds": 2} | options)


def test_one_message_sums_up_what_is_left_out(build, messages):
    data = build(min_seconds=0.1, max_seconds=1, max_target_length=8, max_skipped_share=0.4)
    reasons = {problem.id: problem.reason for problem in data.skipped}
    assert sorted(reasons) == ["u0", "u1", "u2", "u3"]
    assert "data.min_seconds" in reasons["u0"] and "data.max_target_length" in reasons["u2"]
    assert reasons["u1"].startswith("longer than data.max_seconds=1 (2.00 s")
    assert [data.utterance_id(index) for index in range(len(data))] == [f"u{n}" for n in range(4, 10)]
    assert (data.text(0), data.seconds) == ("", 3)
    (summary,) = [message for message in messages.messages if "left out" in message]
    assert "4 of 10" in summary


def test_huge_samples_are_left_out_by_name(tmp_path, letters, messages):
    waveforms = [tone(300, 900, amplitude) for amplitude in (0.5, 1e30, 32768, 3e38)]
    shards = prepare(write_corpus(tmp_path / "corpus", waveforms, subtype="FLOAT"))
    data = TrainingData([shards], tokenizer=letters, batch_seconds=2, max_skipped_share=0.5)
    assert [problem.id for problem in data.skipped] == ["u1", "u3"]
    assert "overflow the features" in data.skipped[0].reason
    assert "u1.wav: its samples reach 1e+30" in messages.text
    assert abs(shards.audio(2)).max() == pytest.approx(1, abs=1e-3)


def test_an_utterance_at_a_limit_stays(build, letters):
    longest = len(letters.encode("aabbb abcabc"))
    data = build(min_seconds=0.05, max_seconds=2, max_target_length=longest, speed_factors=(0.9, 1.1))
    assert [problem.id for problem in data.skipped] == ["u3"]


@pytest.mark.parametrize(
    ("key", "value"), [("max_seconds", 1), ("min_seconds", 0.1), ("max_target_length", 8)]
)
def test_too_much_names_the_setting(build, key, value):
    with pytest.raises(DataError, match=rf"(?s)2 of 10.*data\.{key}.*data\.max_skipped_share") as caught:
        build(**{key: value})
    assert len(caught.value.skipped) == 2


def test_leaving_out_everything_is_never_allowed(build):
    with pytest.raises(DataError, match=r"raise data\.max_seconds \(the longest has 2\.00 s\)") as caught:
        build(max_seconds=0.01, max_skipped_share=1)
    assert "max_skipped_share" not in str(caught.value)


def test_unscreened_the_models_rule_sees_both_speeds_and_repeats(build):
    def rule(samples, label_counts, repeats, longest_samples):
        assert (samples[1], longest_samples[1]) == (25600, 40000)
        assert repeats.tolist() == [0, 0, 3, 0, 0, 0, 0, 0, 0]
        return [(repeats > 0, "too few frames", "subsample less"), (np.zeros(9, bool), "unused", "unused")]

    options = {"length_rule": rule, "speed_factors": (0.8, 1, 1.25), "screen": False}
    assert build(**options, max_skipped_share=0.2).skipped[1].id == "u2"
    with pytest.raises(DataError, match=r"1 too few frames, such as u2\. To keep them: subsample less\."):
        build(**options)


def speeds_drawn(data, name):
    index = [data.utterance_id(number) for number in range(len(data))].index(name)
    draws = [data._plan.epoch(epoch).draws.utterances() for epoch in range(30)]
    return {speed for each in draws for speed in each.speeds[each.indices == index].tolist()}


def window_and_frames(samples, label_counts, repeats, longest_samples):
    """u1 just fits the window, and u2 has just enough frames."""
    too_few = (label_counts > 8) & (samples < 8000)
    return [(longest_samples > 32000, "too long", "cut them"), (too_few, "too few frames", "subsample less")]


@pytest.mark.parametrize("join_seconds", [None, 1])
def test_a_speed_is_drawn_only_where_it_fits(build, join_seconds):
    data = build(speed_factors=(0.9, 1, 1.1), length_rule=window_and_frames, join_seconds=join_seconds)
    assert [problem.id for problem in data.skipped] == ["u3"]
    assert [speeds_drawn(data, name) for name in ("u1", "u2", "u5")] == [{1, 1.1}, {0.9, 1}, {0.9, 1, 1.1}]
    assert data.shapes()[0].samples == 32000


def test_where_no_speed_fits_an_utterance_stays_as_recorded(build):
    data = build(speed_factors=(0.8, 0.9), max_seconds=2)
    assert (speeds_drawn(data, "u1"), speeds_drawn(data, "u5")) == ({1}, {0.8, 0.9})


def test_screening_changes_no_draw_where_all_is_sound_and_fits(build):
    screened, plain = (build(speed_factors=(0.9, 1, 1.1), screen=screen) for screen in (True, False))
    assert screened.shapes() == plain.shapes()
    for name, values in vars(plain._plan.epoch(2).draws).items():
        np.testing.assert_array_equal(getattr(screened._plan.epoch(2).draws, name), values)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_seconds": 0},
        {"speed_factors": ()},
        {"speed_factors": (90,)},
        {"corpus_weights": [1, 1]},
        {"corpus_weights": [0]},
        {"buckets": 0},
    ],
)
def test_bad_options_are_named(build, options):
    with pytest.raises(ConfigError, match=next(iter(options)).replace("_", ".")):
        build(**options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Split(0),
        lambda: Split(2, 1, range(1, 3)),
        lambda: Noise(".", 2),
        lambda: Noise(".", 1, (9, 3)),
    ],
)
def test_bad_splits_and_noises_are_refused(make):
    with pytest.raises(ConfigError):
        make()
