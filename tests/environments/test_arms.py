"""The CDFs, quantiles and samples of reward distributions agree, and distributions with means run under `simulate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import arms
from jaxbandits.core.jax_compat import use_precision
from jaxbandits.environments.arms.base import draw_samples
from jaxbandits.ops import RandomStream
from tests.environments.helpers import scan_final_metrics
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean, simulate_final_values

MIXTURE_WITH_ATOMS = arms.Mixture(
    [arms.Constant([0, 2]), arms.Uniform(0, 1), arms.Gaussian(5, 1)], [[0.3, 0.7, 0], [0.5, 0.2, 0.3]]
)
SCIPY_CASES = {
    "Gaussian": (arms.Gaussian([0, 1], [1, 3]), stats.norm([0, 1], [1, 3])),
    "Cauchy": (arms.Cauchy([0, 1], 2), stats.cauchy([0, 1], 2)),
    "Pareto": (arms.Pareto([1.5, 3], 2), stats.pareto([1.5, 3], scale=2)),
    "LogNormal": (arms.LogNormal([0, 1], 0.5), stats.lognorm(0.5, scale=np.exp([0, 1]))),
    "Uniform": (arms.Uniform([0, -1], 2), stats.uniform([0, -1], [2, 3])),
}
DISTRIBUTIONS = {name: distributions for name, (distributions, _) in SCIPY_CASES.items()} | {
    "Bernoulli": arms.Bernoulli([0.3, 1]),
    "Discrete": arms.Discrete([[3, -1, 3], [0, 7]], [[0.1, 0.7, 0.2], [0.4, 0.6]]),
    "Empirical": arms.Empirical([[1, 1, 2, 5, 9], [4]]),
    "Mixture": MIXTURE_WITH_ATOMS,
    "nested Mixture": arms.Mixture(
        [arms.Mixture([arms.Constant(0), arms.Constant(1)], [0.5, 0.5]), arms.Pareto([2, 3])], [0.5, 0.5]
    ),
    "SideBySide": arms.SideBySide([arms.Cauchy(0), arms.Bernoulli([0.2, 0.5]), MIXTURE_WITH_ATOMS]),
}


@pytest.mark.parametrize(("distributions", "reference"), SCIPY_CASES.values(), ids=SCIPY_CASES)
def test_parametric_family_matches_scipy(distributions, reference):
    levels, points = np.linspace(0.001, 0.999, 21)[:, None], np.linspace(-3, 9, 25)[:, None]
    np.testing.assert_allclose(distributions.cdf(points), reference.cdf(points), atol=1e-14)
    for quantiles in distributions.quantile(levels), distributions.upper_quantile(levels):
        np.testing.assert_allclose(quantiles, reference.ppf(levels), atol=1e-9)
    np.testing.assert_allclose(distributions.validate().support(), np.broadcast_to(reference.support(), (2, 2)))
    np.testing.assert_allclose(distributions.validate().expectations(), reference.mean())


@pytest.mark.parametrize("distributions", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_quantiles_and_samples_match_cdf(distributions):
    levels, sample_count = np.linspace(0.05, 0.95, 19)[:, None], 20_000
    lower, upper = distributions.quantile(levels), distributions.upper_quantile(levels)
    assert (distributions.cdf(lower) >= levels - 1e-12).all()
    assert (distributions.cdf(lower - 1e-6) < levels).all()
    assert (distributions.cdf(upper - 1e-6) <= levels + 1e-12).all()
    assert (distributions.cdf(upper + 1e-6) > levels).all()

    @jax.jit
    def compute_samples_and_cdf(validated, points):
        all_arms = jnp.arange(validated.num_arms)
        draws = RandomStream.from_key(jb.run_key(0, 0), "environment").select_agent(all_arms)
        samples = jax.vmap(lambda time: validated.sample(all_arms, draws.select_round(time)))(jnp.arange(sample_count))
        return samples, jax.vmap(validated.chance_at_most)(points)

    samples, traced_cdf = compute_samples_and_cdf(distributions.validate(), lower)
    np.testing.assert_allclose(np.asarray(traced_cdf), distributions.cdf(lower), atol=1e-6)
    empirical_cdf = (np.asarray(samples) <= lower[:, None] + 1e-6).mean(1)
    dkw_bound = np.sqrt(np.log(2 / SIGNIFICANCE_LEVEL) / (2 * sample_count))  # Dvoretzky-Kiefer-Wolfowitz.
    assert np.abs(empirical_cdf - distributions.cdf(lower)).max() < dkw_bound


def test_quantiles_at_atoms_and_flat_cdf_segments():
    mixture = MIXTURE_WITH_ATOMS
    assert (mixture.cdf(0)[0], mixture.quantile(0.3)[0], mixture.quantile(0.5)[1]) == (0.3, 0, 2)
    np.testing.assert_allclose(mixture.validate().expectations(), [0.35, 2.6])
    discrete = arms.Discrete([0, 1, 2], [0.1, 0.2, 0.7])
    assert (discrete.quantile(0.3), discrete.upper_quantile(0.3)) == (1, 2)
    assert (discrete.quantile(0), discrete.upper_quantile(1)) == (-np.inf, np.inf)
    disjoint = arms.Mixture([arms.Uniform(0, 1), arms.Uniform(2, 3)], [0.5, 0.5])
    np.testing.assert_allclose([disjoint.quantile(0.5), disjoint.upper_quantile(0.5)], [[1], [2]])


@pytest.mark.parametrize("size", [3, 26, 100, 1000, 100_000])
def test_quantiles_at_levels_equal_to_cdf_values(size):
    values, ranks = np.arange(1, size + 1), np.arange(1, size)[:, None]
    for distributions in arms.Empirical([values]), arms.Discrete(values, [np.full(size, 1 / size)]):
        for levels in ranks / size, 1 - (size - ranks) / size:
            np.testing.assert_array_equal(distributions.quantile(levels), ranks)
            np.testing.assert_array_equal(distributions.upper_quantile(levels), ranks + 1)
    bernoulli, level = arms.Bernoulli([1 / size]), (size - 1) / size
    assert (bernoulli.quantile(level), bernoulli.upper_quantile(level)) == (0, 1)


def test_mean_and_support_include_rare_values():
    distributions = arms.Discrete([0, 1e18], [1, 1e-18]).validate()
    assert distributions.expectations() == pytest.approx(1)
    np.testing.assert_array_equal(distributions.support(), [[0], [1e18]])


class FixedBits(RandomStream):
    """A stream whose every draw returns the 64 bits in `words`."""

    def bits(self, purpose, arm=0):
        return self.words


@jax.jit
def sample_from_bits(distributions, arm_indices, words):
    return distributions.sample(arm_indices, FixedBits(words, jnp.uint32(0)))


@pytest.mark.parametrize("probability", [2.9e-8, 1e-12])
@pytest.mark.parametrize(
    ("create_arms", "get_interval_start"),
    [
        (lambda p: arms.Bernoulli([p]), lambda p: 0),
        (lambda p: arms.Bernoulli([1 - p]), lambda p: 1 - p),
        (lambda p: arms.SideBySide([arms.Bernoulli([1 - p])]), lambda p: 1 - p),
        (lambda p: arms.Changing(arms.Bernoulli([0.5]), [[1 - p]]), lambda p: 1 - p),
        (lambda p: arms.Discrete([0, 1e6], [1 - p, p]), lambda p: 1 - p),
        (lambda p: arms.Discrete([0, 1, 2], [0.5, p, 0.5 - p]), lambda p: 0.5),
        (lambda p: arms.Mixture([arms.Constant(0), arms.Constant(1)], [1 - p, p]), lambda p: 1 - p),
    ],
)
def test_rare_outcome_is_sampled_with_exact_probability(create_arms, get_interval_start, probability):
    """Exactly the uniform draws in [start, start + probability] must give the rare reward."""
    uniforms = get_interval_start(probability) + probability * np.array([-0.02, 0.02, 0.98, 1.02])
    is_valid = (uniforms > 0) & (uniforms < 1)
    words = np.divmod((uniforms[is_valid] * 2.0**64).astype(np.uint64), np.uint64(2**32))
    instance = jb.Environment(create_arms(probability)).prepare(1).pad(1, 2).select_round(np.int32(0))
    arm_indices = np.zeros(is_valid.sum(), np.int32)
    rewards = np.asarray(sample_from_bits(instance.arms, arm_indices, tuple(np.uint32(words))))
    np.testing.assert_array_equal(rewards == rewards[int(is_valid[0])], np.array([False, True, True, False])[is_valid])


@pytest.mark.parametrize("name", ["Pareto", "LogNormal"])
def test_heavy_tail_is_sampled_below_float32_resolution(name):
    (distributions, reference), tail_steps = SCIPY_CASES[name], 2**24
    words = np.full(2, 2**32 - 1, np.uint32), np.full(2, 2**32 - tail_steps, np.uint32)
    rewards = sample_from_bits(distributions.validate(), np.arange(2, dtype=np.int32), words)
    np.testing.assert_allclose(rewards, reference.isf(tail_steps * 2.0**-64), rtol=1e-5)


def test_empirical_accepts_samples_of_unequal_length():
    table = pd.DataFrame({"a": [3, 1, 2], "b": [8, np.nan, np.nan]})
    for samples in table, {"a": [3, 1, 2], "b": [8]}, [np.array([3, 1, 2]), (8,)]:
        assert arms.Empirical(samples).quantile(0.5).tolist() == [2, 8]


@pytest.mark.parametrize(
    ("distributions", "family", "noise_scale"),
    [
        (arms.Uniform([0, 0.5], 1), "bernoulli", 0.5),
        (arms.Uniform([0.25, 0.5], 0.75), "bernoulli", 0.25),
        (arms.AsBounded(arms.Uniform([0.25, 0.5], 0.75), 0, 1), "bernoulli", 0.5),
        (arms.Empirical([[-2, 0], [6]]), "gaussian", 4),
        ([arms.Gaussian(0, 2), arms.Constant(1)], "gaussian", 2),
        (arms.Mixture([arms.Gaussian(0, 4), arms.Gaussian(6, 1)], [0.5, 0.5]), "gaussian", 5),
        (arms.Pareto([2, 3]), "heavy-tailed", np.inf),
        (arms.AsSubGaussian(arms.LogNormal([0, 1]), 3), "gaussian", 3),
    ],
)
def test_reward_spec_has_expected_family_and_noise_scale(distributions, family, noise_scale):
    rewards = jb.Environment(distributions).prepare(10).spec.rewards
    assert (rewards.family, rewards.noise_scale) == (family, pytest.approx(noise_scale))


def test_simulate_accepts_distributions_with_means():
    discrete = arms.Discrete([0, 4], [[0.9, 0.1]])
    environment = jb.Environment([arms.Pareto([3, 2]), arms.LogNormal(0), arms.Empirical([0, 2.5]), discrete])
    data = simulate_final_values(jb.EpsilonGreedy(), environment, 2000, 32, tile=8)
    np.testing.assert_allclose(data.means, [1.5, 2, np.exp(0.5), 1.25, 0.4])
    gaps = data.means.max("arm") - data.means
    np.testing.assert_allclose(data.regret, (data.arm_pulls * gaps).sum("arm"), rtol=1e-5)
    assert data.arm_pulls.mean("run").argmax("arm") == 1


def test_padding_preserves_gaps_and_rewards_of_converted_distributions():
    instance = jb.Environment(arms.Discrete([0, 4], [[0.5, 0.5], [0.1, 0.9]])).prepare(1)
    padded = instance.pad(1, 4)
    np.testing.assert_allclose(padded.gaps, [[1.6, 0, 0, 0]])
    rewards, expected = (draw_samples(variant.arms, jax.random.key(0), 100) for variant in (padded, instance))
    np.testing.assert_array_equal(rewards[:, :2], expected)


@pytest.mark.parametrize("upper", [2, 8])
def test_one_bit_mean_equals_ucb_on_bernoulli_arms_with_scaled_means(upper):
    horizon, runs = 1000, 512
    uniform = jb.Environment(arms.Uniform([0, 1], 2))
    bits, pulls = scan_final_metrics(jb.OneBitMean(upper), uniform, horizon, runs, "bits", "arm_pulls")
    assert (bits == horizon).all()
    bernoulli = jb.Environment(arms.Bernoulli(np.array([1, 1.5]) / upper))
    (expected,) = scan_final_metrics(jb.UCB(), bernoulli, horizon, runs, "arm_pulls")
    assert_mean(pulls[:, 0], expected[:, 0].mean(), expected[:, 0].std() / np.sqrt(runs))


def test_one_bit_mean_traces_in_float64_after_float32():
    programs, key = [], jax.random.key(0)
    for x64 in (False, True):
        with use_precision(x64=x64):
            simulation = jb.Simulation(jb.OneBitMean(), jb.Environment(arms.Bernoulli([0.2, 0.4])), 10)
            programs.append(jax.make_jaxpr(lambda run: run.step(run.init(key), key))(simulation))
    assert "f32" not in str(programs[1])


@pytest.mark.parametrize(
    ("algorithm", "distributions", "message"),
    [
        (jb.UCB(), arms.Cauchy([0, 1]), "arm 0 has no mean"),
        (jb.Uniform(), arms.Pareto([2, 1]), "arm 1 has no mean"),
        (jb.UCB(), arms.Pareto([2, 3]), "UCB assumes light tails"),
        (jb.LFRelay(), arms.LogNormal([2, 3]), "LFRelay assumes light tails"),
        (jb.OneBitMean(1), arms.Uniform([0, 1], 2), r"rewards in \[0, upper\]"),
        (jb.OneBitQuantile(), arms.Bernoulli([0, 1]), "run it with identify"),
        (jb.UCB(), arms.Sampled(lambda key, arm: 0.0, 2), "no known cdf"),
        (jb.UCB(), arms.Uniform([1e14, 1e14 + 0.5], 1e14 + 1), "float64 cannot resolve the arms' means"),
        (jb.UCB(), arms.Gaussian([0, 1e-120], 1e-120), "float64 cannot resolve"),
        (jb.UCB(), arms.Gaussian([0, 1e40], 1), r"at most 3.4e\+38 in magnitude"),
        (jb.UCB(), arms.AsBounded(arms.Uniform([0, 1], 2), 0, 1), r"high=1 and the rewards lie in \[0, 2\]"),
        (jb.UCB(), [arms.AsBounded(arms.Uniform(), 0, 2), arms.Uniform()], "AsBounded describes all arms"),
        (jb.UCB(), arms.Uniform([0, 1], 1), "high must be above"),
        (jb.UCB(), arms.Discrete([0, 1], [0.5, 0.6]), "must sum to 1, but sum to 1.1"),
        (jb.UCB(), arms.Discrete([0, 1], [1]), "one probability for each value"),
        (jb.UCB(), arms.Empirical([[1, np.nan], [2]]), r"arm 0 must be finite, but is nan at \[1\]"),
        (jb.UCB(), arms.Empirical([[1], []]), "arm 1 is empty"),
        (jb.UCB(), arms.Empirical("samples.csv"), "list of numbers"),
        (jb.UCB(), arms.Mixture([arms.Constant([0, 1]), arms.Constant([0, 1, 2])], [0.5, 0.5]), "same number"),
        (jb.UCB(), arms.Mixture([arms.Constant(0)], [0.5, 0.5]), "number of components"),
        (jb.UCB(), arms.Mixture([0, arms.Uniform()], [0.5, 0.5]), r"components\[0\] must be a \w+ such as"),
        (jb.UCB(), arms.Changing(arms.Uniform([0, 0]), [[0, 1]]), "Bernoulli or Gaussian"),
    ],
)
def test_simulate_rejects_invalid_arms(algorithm, distributions, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.simulate(algorithm, jb.Environment(distributions), horizon=10)
