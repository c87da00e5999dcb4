import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import activity
from jaxbandits.ops import RandomStream
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean, create_bernoulli_environment, simulate_final_values


@functools.partial(jax.jit, static_argnums=(1, 2))
def scan_activity(instance, num_rounds, num_runs):
    agents = jnp.arange(instance.spec.shape[0])

    def scan_run(run):
        draws = RandomStream.from_key(jb.run_key(0, run), "environment").select_agent(agents)

        def step(state, time):
            return instance.activity.step(state, time, draws.select_round(time))

        return jax.lax.scan(step, instance.activity.init(), jnp.arange(num_rounds))[1]

    return jax.vmap(scan_run)(jnp.arange(num_runs))


def sample_activity(schedule, num_rounds, num_runs=1):
    """Return the mask of active agents, [run, round, M]."""
    instance = create_bernoulli_environment([0.5], activity=schedule).prepare(num_rounds)
    return np.asarray(scan_activity(instance, num_rounds, num_runs))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (activity.Periodic(period=[3, 4], duration=[1, 2], offset=[1, 3]), ["01001001", "10011001"]),
        (activity.Window(join=[0, 2, 5], leave=[3, 100, 5]), ["11100000", "00111111", "00000000"]),
        (activity.Function(lambda t: jnp.array([t % 2 == 0, t > 5])), ["10101010", "00000011"]),
        (activity.Function(lambda t: jnp.array([t - 3])), ["00001111"]),
        (activity.Trace([[1, 0], [0, 0], [1, 1]], repeat=True), ["10110110", "00100100"]),
        (
            activity.Spells(turn_off=1, turn_on=[1, 0, 1], online=[True, True, False]),
            ["10101010", "10000000", "01010101"],
        ),
        (activity.Random([0, 1]), ["00000000", "11111111"]),
    ],
)
def test_deterministic_schedule_matches_expected_mask(schedule, expected):
    agent_masks = sample_activity(schedule, 8)[0].T
    assert ["".join(map(str, mask.astype(int))) for mask in agent_masks] == expected


def test_random_activity_is_independent_across_agents_and_rounds():
    active = sample_activity(activity.Random([0.2, 0.7]), 2, 50_000)
    assert_mean(active[:, 0, 0], 0.2)
    assert_mean(active[:, 0, 0] & active[:, 0, 1], 0.14)
    assert_mean(active[:, 0, 1] & active[:, 1, 1], 0.49)


def test_spells_match_hidden_markov_model():
    rate, turn_off, turn_on, num_runs = 0.6, 0.3, 0.2, 100_000
    patterns = sample_activity(activity.Spells([rate], turn_off, turn_on), 4, num_runs)[:, :, 0] @ [8, 4, 2, 1]
    transition_matrix = [[1 - turn_off, turn_off], [turn_on, 1 - turn_on]]
    probabilities = []
    for pattern in range(16):
        forward = np.array([1.0, 0.0])  # The forward algorithm over the states (online, offline).
        for bit in f"{pattern:04b}":
            forward = (forward * ([rate, 0] if bit == "1" else [1 - rate, 1])) @ transition_matrix
        probabilities.append(forward.sum())
    assert stats.chisquare(np.bincount(patterns), num_runs * np.array(probabilities)).pvalue > SIGNIFICANCE_LEVEL


def test_simulate_rejects_nan_activity_rate():
    schedule = activity.Function(lambda t: jnp.sqrt(jnp.array([5.0]) - t.astype(float)))
    with pytest.raises(ValueError, match="Function gave a rate that is NaN in round 6 of run 0"):
        simulate_final_values(jb.Uniform(), create_bernoulli_environment([0.5], activity=schedule), 7, 1)
