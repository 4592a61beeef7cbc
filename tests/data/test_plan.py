import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from asrkit.data import Split, TrainingData, prepare
from asrkit.data._buckets import _Histogram
from asrkit.data._plan import BatchPlan
from asrkit.text import train_tokenizer
from benchmarks.batch_plan import simulated_index

SPEEDS = (0.9, 1.0, 1.1)


def updates(plan, epoch):
    planned = plan.epoch(epoch)
    return [planned.update(number) for number in range(len(planned))]


def uniform_plan(count=600, **options):
    samples = np.random.default_rng(0).integers(10_000, 100_000, count)
    return BatchPlan(samples, samples // 1000, batch_samples=500_000, **options), samples


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    utterances=st.lists(st.tuples(st.integers(1, 500_000), st.integers(0, 50)), min_size=1, max_size=80),
    batch_samples=st.integers(1, 4_000_000),
    speeds=st.sampled_from([(1.0,), SPEEDS, (2.0, 0.5)]),
    buckets=st.none() | st.integers(1, 20),
    split=st.builds(Split, st.integers(1, 8), st.integers(1, 4)),
    seed=st.integers(-(2**63), 2**64),
)
def test_any_epoch_holds_each_utterance_once_and_whole(
    utterances, batch_samples, speeds, buckets, split, seed
):
    samples, labels = np.array(utterances).T
    plan = BatchPlan(
        samples, labels, batch_samples=batch_samples, seed=seed, speed_factors=speeds, buckets=buckets
    )
    assert len(plan.buckets) <= (buckets or 16)
    seen, partial, real, fed = [], 0, 0, 0
    for draws, bucket in updates(plan, 3):
        rows, shape = plan.buckets[bucket].rows, plan.shape(bucket, split)
        partial += len(draws) < rows
        assert rows == 1 or rows * shape.samples <= 1.7 * batch_samples
        assert draws.lengths.max() <= shape.samples
        assert labels[draws.indices].max() <= shape.labels >= 1
        assert np.abs(draws.lengths - samples[draws.indices] / draws.speeds).max() <= 0.5
        for micro_batch in range(split.accumulation_steps):
            shares = [draws[split._share(rows, micro_batch, replica)] for replica in range(split.replicas)]
            assert max(map(len, shares)) <= shape.rows
            seen += [index for share in shares for index in share.indices]
            real += sum(share.lengths.sum() for share in shares)
            fed += any(map(len, shares)) * split.replicas * shape.rows * shape.samples
    assert sorted(seen) == list(range(len(samples)))
    assert partial <= 1
    assert plan.padding_share(split, 3) == pytest.approx(1 - real / fed)


def test_boundaries_give_the_least_padding_of_all_choices():
    lengths = np.random.default_rng(1).choice(np.arange(1, 13) * 1000, 60)
    histogram = _Histogram([lengths], np.ones(60))

    def padded(tops):
        return sum(min(top for top in tops if top >= length) for length in lengths)

    for count, cuts in enumerate(histogram.best_cuts(4)):
        choices = itertools.combinations(set(lengths), count)
        assert padded(histogram.top[cuts]) == min(padded([*tops, lengths.max()]) for tops in choices)


def test_seed_and_epoch_alone_decide_the_plan():
    def summary(seed, epoch):
        plan, _ = uniform_plan(seed=seed, speed_factors=SPEEDS)
        return [(draws.indices.tolist(), draws.seeds.tolist()) for draws, _ in updates(plan, epoch)]

    assert summary(1, 2) == summary(1, 2)
    plans = [summary(1, 2), summary(2, 1), summary(1, 3)]
    for first, second in itertools.combinations(plans, 2):
        assert len({frozenset(ids) for ids, _ in first} & {frozenset(ids) for ids, _ in second}) <= 1
    seeds = [seed for plan in plans for _, update_seeds in plan for seed in update_seeds]
    assert len(set(seeds)) == len(seeds)
    assert 0 <= min(seeds) < 2**30 < max(seeds) < 2**31


def test_speeds_are_drawn_evenly_and_buckets_are_interleaved():
    plan, _ = uniform_plan(3000, speed_factors=SPEEDS)
    epoch = plan.epoch(0)
    np.testing.assert_allclose(np.unique(epoch.draws.speeds, return_counts=True)[1], [1000] * 3, rtol=0.1)
    assert abs(np.corrcoef(epoch.buckets, np.arange(len(epoch)))[0, 1]) < 0.2


def test_weights_set_the_shares_of_audio_and_every_utterance_gets_its_turn():
    plan, samples = uniform_plan(corpus_sizes=[500, 100], corpus_weights=[1, 3])
    epochs = [plan.epoch(number).draws for number in range(8)]
    for draws in epochs:
        assert draws.lengths[draws.indices >= 500].sum() / draws.lengths.sum() == pytest.approx(
            0.75, abs=0.03
        )
        assert draws.lengths.sum() == pytest.approx(samples.sum(), rel=0.05)
        assert len(set(draws.seeds)) == len(draws)
    uses = np.bincount(np.concatenate([draws.indices for draws in epochs]))
    assert np.ptp(uses[:500]) <= 1 and np.ptp(uses[500:]) <= 1


def test_equal_lengths_need_one_shape():
    plan = BatchPlan(np.full(400, 16000), np.zeros(400, int), batch_samples=160_000)
    assert plan.buckets == [(10, 16000, 1)]
    assert plan.padding_share(Split()) == 0


@pytest.mark.parametrize("batch_seconds", [1500, 2000, 2500])
def test_960_hours_on_8_replicas(batch_seconds):
    samples, labels = simulated_index(281_241)
    plan = BatchPlan(samples, labels, batch_samples=batch_seconds * 16000, speed_factors=SPEEDS)
    assert plan.padding_share(Split(8)) <= 0.1
    assert len(plan.buckets) <= 8
    assert samples.sum() / 16000 / len(plan.epoch(0)) == pytest.approx(batch_seconds, rel=0.1)


@pytest.mark.parametrize(
    ("corpus", "sizes"), [("an4/train.jsonl", [30, 40]), ("LibriSpeech/train-clean-5", [60, 90, 120])]
)
def test_padding_on_real_speech(corpora, corpus, sizes):
    shards = prepare(corpora / corpus)
    tokenizer = train_tokenizer(shards.texts, kind="characters")
    for batch_seconds, speeds in itertools.product(sizes, [(1.0,), SPEEDS]):
        data = TrainingData([shards], tokenizer=tokenizer, batch_seconds=batch_seconds, speed_factors=speeds)
        assert max(data.padding_share(Split(n), epoch) for n in (1, 2) for epoch in range(10)) <= 0.1
        assert data.seconds / data.updates_in_epoch(0) == pytest.approx(batch_seconds, rel=0.15)
