import itertools
import zlib

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.environments import random_specs
from jaxbandits.environments.random_specs import sample_random_specs
from tests.helpers import create_bernoulli_environment, mark_slow, simulate_final_values


@pytest.mark.parametrize("options", [{"size": 2}, {"probability": 0.3}])
def test_random_arm_sets_cover_all_agents_and_arms(options):
    for seed in range(10):
        arm_sets = jb.RandomArmSets(4, 6, **options).draw(seed)
        assert arm_sets.any(0).all()
        assert arm_sets.any(1).all()
        if "size" in options:
            assert (arm_sets.sum(1) == 2).all()


def sample_by_plain_rejection(shape, seed, size=None, probability=None):
    """The sampler of version 0.1.0, whose draws saved results depend on. It returns None after 10,000 attempts."""
    rng = np.random.default_rng(seed)
    for _ in range(10_000):
        if size is None:
            mask = rng.random(shape, np.float32) < probability
        else:
            mask = rng.permuted(np.broadcast_to(np.arange(shape[1]) < size, shape), axis=1)
        if mask.any(0).all() and mask.any(1).all():
            return mask
    return None


@pytest.mark.parametrize(
    ("shape", "options"),
    [((5, 100), {"probability": 0.4}), ((7, 3), {"probability": 0.2}), ((3, 9), {"size": 3}), ((9, 5), {"size": 2})],
)
def test_random_arm_sets_keep_the_draws_of_plain_rejection(shape, options):
    expected = {seed: sample_by_plain_rejection(shape, seed, **options) for seed in range(8)}
    expected = {seed: mask for seed, mask in expected.items() if mask is not None}
    assert expected
    for seed, mask in expected.items():
        np.testing.assert_array_equal(jb.RandomArmSets(*shape, **options).draw(seed), mask)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((5, 100), {"probability": 0.2}), ((100, 5), {"probability": 0.2}), ((5, 100), {"size": 20})],
)
def test_random_arm_sets_succeed_where_plain_rejection_fails(shape, options):
    assert sample_by_plain_rejection(shape, 0, **options) is None
    arm_sets = jb.RandomArmSets(*shape, **options).draw(0)
    assert arm_sets.shape == shape
    assert arm_sets.any(0).all()
    assert arm_sets.any(1).all()
    if "size" in options:
        assert (arm_sets.sum(1) == options["size"]).all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [((2, 3), {"probability": 0.3}), ((3, 2), {"probability": 0.3}), mark_slow((3, 4), {"size": 2})],
)
def test_conditional_sampler_has_the_distribution_of_rejection(monkeypatch, shape, options):
    monkeypatch.setattr(jb.RandomArmSets, "_sample_by_rejection", lambda *_: None)
    masks = np.reshape(list(itertools.product((False, True), repeat=np.prod(shape))), (-1, *shape))
    masks = masks[masks.any(1).all(1) & masks.any(2).all(1)]
    if "size" in options:
        masks = masks[(masks.sum(2) == options["size"]).all(1)]
    probability, counts = options.get("probability", 0.5), {mask.tobytes(): 0 for mask in masks}
    weights = np.where(masks, probability, 1 - probability).prod((1, 2))
    spec, sample_count = jb.RandomArmSets(*shape, **options), 3000
    for seed in range(sample_count):
        counts[spec.sample_value(seed).tobytes()] += 1
    assert stats.chisquare(list(counts.values()), sample_count * weights / weights.sum()).pvalue > 1e-4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (jb.RandomArmSets(100, 100, probability=1e-4), "increase probability"),
        (jb.RandomArmSets(100, 4000, size=40), "increase size or num_agents"),
    ],
)
def test_random_arm_sets_report_failure_of_both_samplers(monkeypatch, spec, message):
    monkeypatch.setattr(random_specs, "_MAX_ATTEMPTS", 3)
    with pytest.raises(ValueError, match=message):
        spec.draw(0)


def test_random_arm_sets_reject_size_that_cannot_cover_arms():
    environment = create_bernoulli_environment([0.4, 0.6], arm_sets=jb.RandomArmSets(1, 2, size=1))
    with pytest.raises(ValueError, match="to cover all 2 arms"):
        jb.simulate(jb.UCB(), environment, horizon=10, runs=1)


def test_unseeded_spec_derives_seed_from_field_path():
    """Saved results can be rerun only while the format of the path is unchanged."""
    entropy, random_means = (3, 4), jb.RandomMeans(5)
    seed = np.random.SeedSequence([*entropy, zlib.crc32(b".arms.means")]).generate_state(1, np.uint64)[0]
    environment = sample_random_specs(create_bernoulli_environment(random_means), entropy)
    np.testing.assert_array_equal(environment.arms.means, random_means.draw(seed))


def test_each_run_samples_separate_graph_arm_sets_and_means():
    algorithm = jb.Cooperative(jb.UCB(), jb.protocols.Flooding(2))
    arms, arm_sets = jb.arms.Bernoulli(jb.RandomMeans(4)), jb.RandomArmSets(8, 4, probability=0.6)
    environments = {p: jb.Environment(arms, arm_sets=arm_sets, graph=jb.graphs.ErdosRenyi(8, p)) for p in (0.3, 0.5)}
    result = jb.simulate(algorithm, environments, horizon=50, runs=4, metrics="link_messages")
    data = result.data.isel(algorithm=0, time=-1)
    assert len(np.unique(data.messages)) == 8
    assert len(np.unique(data.means[0, :, 0])) == 4
    np.testing.assert_array_equal(data.means[0], data.means[1])
    np.testing.assert_array_equal(data.link_messages.sum("link"), data.messages)
    single_run = simulate_final_values(algorithm, environments[0.5], 50, 1, first_run=3)
    np.testing.assert_array_equal(single_run.arm_pulls[0], data.arm_pulls[1, 3])
    assert result.links(run=2).loc[0.5].to_numpy().sum() == data.messages[1, 2]
    with pytest.raises(ValueError, match="choose one with run="):
        result.plot_links()
