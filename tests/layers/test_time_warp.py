import numpy as np
import tensorflow as tf

from asrkit.layers import SpecAugment
from asrkit.layers._time_warp import warp_time
from asrkit.losses import pruned_rnnt_loss
from asrkit.models import build_model
from tests import tiny


def test_a_ramp_comes_out_as_two_straight_lines_between_the_same_ends():
    lengths = np.array([0, 1, 2, *np.random.default_rng(0).integers(20, 600, 60)], np.int32)
    ramp = np.tile(np.arange(600, dtype=np.float32)[None, :, None], [len(lengths), 1, 1])
    seeds = tf.range(len(lengths), dtype=tf.int64)
    warped, shifts = warp_time(ramp, lengths, seeds, 80).numpy()[..., 0], []
    for row, length in zip(warped, lengths, strict=True):
        np.testing.assert_array_equal(row[length:], np.arange(length, 600))
        if length > 2:
            np.testing.assert_allclose(row[[0, length - 1]], [0, length - 1], atol=1e-3)
            slopes = np.diff(row[:length])
            assert slopes.min() > 0.6 and slopes.max() < 2.01 and (np.abs(np.diff(slopes)) > 1e-3).sum() <= 2
            shifts.append(np.abs(row - np.arange(600)).max() / min(80, length / 5))
    assert 0.9 < max(shifts) <= 1
    alone = warp_time(ramp[5:6, : lengths[5]], lengths[5:6], seeds[5:6], 80)
    np.testing.assert_array_equal(alone[0, :, 0], warped[5, : lengths[5]])


def test_cr_ctcs_views_are_warped_alike_and_masked_apart(monkeypatch):
    spec = tiny.spec("transformer", "ctc")
    spec["ctc"]["consistency_weight"] = 0.2
    model = build_model(
        spec, augment=SpecAugment(frequency_masks=0, time_masks=3, time_share=0.1, time_warp=80)
    )
    seen, encode = [], model.encoder.hidden_states
    monkeypatch.setattr(model.encoder, "hidden_states", lambda x, *rest: encode(seen.append(x) or x, *rest))
    encoding = model.encode_batch(tiny.batch(["abc d"]), tf.constant(1, tf.int64))
    first, second = seen[0].numpy()[:, : encoding.features[1][0]]
    in_both = first.any(1) & second.any(1)
    assert (first.any(1) != second.any(1)).any()
    np.testing.assert_array_equal(first[in_both], second[in_both])
    assert np.abs(first - encoding.features[0][0, : len(first)])[in_both].max() > 0.5


def test_the_transducer_head_passes_on_its_label_only_scale(monkeypatch):
    spec, scales = tiny.spec("transformer", "stateless_transducer"), []
    spec["transducer"]["label_only_scale"] = 0.25

    def loss(*arguments, **options):
        scales.append(options["label_only_scale"])
        return pruned_rnnt_loss(*arguments, **options)

    monkeypatch.setattr("asrkit.models._transducer.pruned_rnnt_loss", loss)
    build_model(spec)(tiny.batch(["ab"]))
    assert scales == [0.25]
