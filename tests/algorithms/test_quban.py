"""QuBan: its code, its rounding, a reference implementation on the same draws, and the paper's figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.quantile.quban import Centers, count_codeword_bits
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, simulate_final_values
from tests.reference import quban
from tests.reference.draws import ReferenceDraws

OFFSETS = [
    *range(-300, 300),
    *(sign * 2**power + shift for sign in (-1, 1) for power in (20, 27) for shift in range(-5, 6)),
]
PAPER_SCALE = 0.1**0.5


def bind_quban(algorithm, environment):
    return jb.Simulation(algorithm, environment, 10).process


def test_concatenated_codewords_decode_to_their_offsets():
    bits = iter("".join(map(quban.encode_offset, OFFSETS)))
    assert [quban.decode_offset(bits) for _ in OFFSETS] == OFFSETS
    assert next(bits, None) is None


def test_counted_bits_are_the_codeword_lengths():
    lengths = dict(zip(OFFSETS, jax.jit(count_codeword_bits)(np.int32(OFFSETS)).tolist(), strict=True))
    assert lengths == {offset: len(quban.encode_offset(offset)) for offset in OFFSETS}
    assert [lengths[offset] for offset in range(-6, 10)] == [8, 6, 5, 4, 3, 3, 3, 3, 3, 3, 4, 5, 6, 8, 8, 10]


def test_decoded_reward_is_unbiased_within_a_step_and_independent_of_center():
    agent_count, step = 4096, 0.25
    process = bind_quban(jb.QuBan(0.5), jb.Environment(jb.arms.Gaussian([0.0], 0.5), agent_count))

    @jax.jit
    def transmit_reward(reward, center_level):
        zeros, active = jnp.zeros((agent_count, 1), jnp.int32), jnp.ones(agent_count, bool)
        draws = jb.RandomStream.from_key(jax.random.key(0), "learner")
        context = jb.RoundContext(process.instance.spec, jnp.int32(0), active, zeros, draws)
        samples = jb.Samples(active, zeros[:, 0], jnp.full(agent_count, reward))
        return process.algorithm.transmit_rewards(Centers(zeros + center_level, zeros), context, samples)

    for reward in (-7.3, 0.05, 2.0, 95.2):
        near, far = (transmit_reward(reward, int(reward // step) + distance) for distance in (0, 1000))
        np.testing.assert_array_equal(near.rewards, far.rewards)
        assert np.abs(np.asarray(near.rewards) - reward).max() < step
        assert_mean(near.rewards, reward)
        assert (near.bit_count, far.bit_count) == (3 * agent_count, 24 * agent_count)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("center", "num_arms"), [("arm", 4), mark_slow("all", 4), mark_slow("arm", 40)])
def test_pulls_and_bits_match_reference(center, num_arms):
    """Quantized rewards often tie. The steps are dyadic, so that sums are exact and rounding breaks no tie."""
    seed, horizon, scale, leave = 3, 300, 0.75, [300, 120]
    arm_sets = ~np.eye(2, num_arms, dtype=bool)
    for epsilon, offset in (1.0, 95.0), (0.125, -1.0), (2.5, -1000.0):
        means = offset + np.linspace(0, 2, num_arms)
        environment = jb.Environment(
            jb.arms.Gaussian(means, scale), activity=jb.activity.Window(leave=leave), arm_sets=arm_sets
        )
        algorithm = jb.QuBan(epsilon, policy=jb.UCB(ties="first"), center=center)
        data = simulate_final_values(algorithm, environment, horizon, 2, seed=seed)
        for run in range(2):
            draws = ReferenceDraws(seed, run)
            outputs = [
                quban.simulate_quban(draws, means, scale, range(leave[agent]), agent, arms, epsilon, center)
                for agent, arms in enumerate(map(np.flatnonzero, arm_sets))
            ]
            pulls, bit_counts = zip(*outputs, strict=True)
            np.testing.assert_array_equal(data.arm_pulls[run], np.sum(pulls, 0))
            assert data.bits[run] == sum(bit_counts)


@pytest.mark.parametrize(
    ("arms", "epsilon", "noise_scale", "bounds"),
    [
        (jb.arms.Gaussian([0, 1], 2), 1.5, 2.5, [-np.inf, np.inf]),
        (jb.arms.Bernoulli([0.2, 0.7]), 1, 0.5, [0, 1]),
        (jb.arms.Uniform([-1, 0], 3), 1, 3, [-2, 4]),
        (jb.arms.Constant([2, 2]), 1, 0.5, [2, 3]),
    ],
)
def test_policy_receives_scale_and_range_of_decoded_rewards(arms, epsilon, noise_scale, bounds):
    rewards = bind_quban(jb.QuBan(epsilon), jb.Environment(arms)).algorithm.rewards
    assert (rewards.noise_scale, rewards.bounds.tolist()) == (noise_scale, bounds)
    assert rewards.is_bounded == np.isfinite(bounds).all()


@pytest.mark.parametrize(
    ("algorithm", "arms", "message"),
    [
        (jb.QuBan(0), jb.arms.Gaussian([0, 1]), "QuBan.epsilon must be"),
        (jb.QuBan(center="median"), jb.arms.Gaussian([0, 1]), "QuBan.center must be one of 'arm', 'all'"),
        (jb.QuBan(policy=jb.Uniform()), jb.arms.Pareto([2, 3]), "QuBan's step is epsilon times the noise scale"),
        (jb.QuBan(policy=jb.Exp3()), jb.arms.Gaussian([0, 1]), "Exp3 needs rewards in"),
        (jb.QuBan(), jb.arms.Gaussian([0, 1e8]), "QuBan requires rewards within 67,108,864 steps of 0"),
        (jb.QuBan(), jb.arms.Changing(jb.arms.Gaussian([0, 1]), [[0, 1e8]], [5]), "QuBan requires rewards within"),
    ],
)
def test_simulate_rejects_invalid_arguments(algorithm, arms, message):
    with pytest.raises(ValueError, match=message):
        jb.simulate(algorithm, jb.Environment(arms), horizon=10, runs=1)


@pytest.mark.slow
def test_bits_stay_exact_where_float32_does_not_resolve_a_step():
    """The means are far apart, so that only the step requires float64."""
    means = [0.0, 6e7]
    data = simulate_final_values(jb.QuBan(), jb.Environment(jb.arms.Gaussian(means)), 200, 1)
    # The first two rounds pull each arm once, in a random order.
    ranked_arms = np.argsort(ReferenceDraws(0, 0).draw_tie_ranks(0, 2))
    assert (
        data.bits == quban.simulate_quban(ReferenceDraws(0, 0), means, 1.0, range(200), 0, ranked_arms, 1.0, "arm")[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.Thompson(), jb.Elimination(0.2)], ids=lambda policy: type(policy).__name__)
def test_bernoulli_rewards_are_lossless_and_bits_are_comparable_with_one_bit_mean(policy):
    algorithms = {"full": policy, "QuBan": jb.QuBan(policy=policy), "one bit": jb.OneBitMean(policy=policy)}
    data = simulate_final_values(algorithms, create_bernoulli_environment([0.3, 0.5, 0.6], num_agents=2), 200)
    np.testing.assert_array_equal(data.arm_pulls[1], data.arm_pulls[0])
    np.testing.assert_array_equal(data.bits.T, [[np.nan, 3 * 400, 400]] * 8)


@pytest.mark.slow
@pytest.mark.parametrize(("location", "spread"), [(0, 10), (95, 1)])
def test_paper_setting_takes_at_most_published_bits_and_regret(location, spread):
    """The paper's bounds are 3.4 bits per pull and 1 + ε / 2 times the regret, and it observes about 3 bits."""
    horizon, means = 50_000, np.random.default_rng(0).normal(location, spread, 100)
    algorithms = {"full": jb.UCB(), "arm": jb.QuBan(), "all": jb.QuBan(center="all")}
    data = simulate_final_values(algorithms, jb.Environment(jb.arms.Gaussian(means, PAPER_SCALE)), horizon, 10)
    bits_per_pull, regret = data.bits[1:] / horizon, data.regret.mean("run")
    assert ((bits_per_pull > 3) & (bits_per_pull < 3.4)).all()
    np.testing.assert_array_equal(data.arm_pulls[1], data.arm_pulls[2])
    assert regret[1] < 1.5 * regret[0]
