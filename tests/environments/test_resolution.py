"""Shifting or scaling rewards or features changes only the unit of a result, in float64 if necessary."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.processes.best_arm import BestArmInstance
from jaxbandits.processes.binding import bind_algorithm
from tests.environments.helpers import scan_final_metrics
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, simulate_final_values

MEANS = np.array([0.3, 0.5, 0.6])
HORIZON, RUNS = 400, 64
TIMESTAMPS = 1.7e9 + 3.0 * np.arange(20)[:, None]


def assert_equal_regret(regret, expected):
    """The runs share their random draws, so they differ only where rounding changes a near-tie."""
    assert_mean(np.asarray(regret) - np.asarray(expected), 0, 1e-4 * float(expected.mean()))


def create_function_environment(**options):
    return jb.ContextualEnvironment(jb.tasks.Function(num_arms=2, **{"function": lambda x: x[0], **options}))


@pytest.mark.parametrize(
    "algorithm",
    [
        jb.UCB(),
        jb.Exp3(),
        *map(mark_slow, (jb.KLUCB(), jb.Thompson(), jb.TsallisINF(), jb.Elimination(0.2), jb.SoftElim(), jb.LFRelay())),
        *map(mark_slow, (jb.DiscountedUCB(), jb.SlidingWindowUCB(50), jb.SEAACODC(1.5, 0.2), jb.BARBAR(0.1))),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_regret_is_proportional_to_range_of_two_point_rewards(algorithm):
    ranges = [(0, 1), (0, 100), (-1, 1), (0.25, 0.5), (0, 1.001)]
    probabilities = np.stack([1 - MEANS, MEANS], 1)
    environments = [jb.Environment(jb.arms.Discrete(values, probabilities)) for values in ranges]
    totals = [scan_final_metrics(algorithm, environment, HORIZON, RUNS, "regret") for environment in environments]
    expected, *regrets = np.concatenate(totals) / np.ptp(ranges, axis=1)[:, None]
    for regret in regrets:
        assert_equal_regret(regret, expected)


@pytest.mark.parametrize(
    "algorithm",
    [
        jb.Elimination(0.05),
        *map(mark_slow, (jb.UCB(), jb.KLUCB(), jb.Thompson(), jb.SoftElim(), jb.EpsilonGreedy(), jb.LFRelay())),
        *map(mark_slow, (jb.DiscountedUCB(0.5), jb.SEAACODC(1.5, 0.05))),
        mark_slow(jb.Cooperative(jb.UCB(), jb.protocols.Gossip(2))),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_regret_is_proportional_to_scale_and_independent_of_shift_of_gaussian_rewards(algorithm):
    transforms = [(0, 1), (0, 1e-20), (0, 1e-60), (0, 1e37), (1.7e9, 1), (-5e3, 1)]
    environments = [jb.Environment(jb.arms.Gaussian(shift + scale * MEANS, scale), 2) for shift, scale in transforms]
    totals = simulate_final_values(algorithm, environments, HORIZON, RUNS, tile=8).regret.values
    expected, *regrets = totals / np.array(transforms)[:, 1:]
    for regret in regrets:
        assert_equal_regret(regret, expected)


@pytest.mark.parametrize(
    ("algorithm", "environment", "expected"),
    [
        (jb.UCB(), create_bernoulli_environment([1e-9, 0.5]), False),
        (jb.UCB(), jb.Environment(jb.arms.Gaussian([0, 1e-9, 1], 0.01)), False),
        (jb.UCB(), jb.Environment(jb.arms.Gaussian([300, 301])), False),
        (jb.UCB(), jb.Environment(jb.arms.Gaussian([8000, 8000.01])), True),
        (jb.UCB(), jb.Environment(jb.arms.Changing(jb.arms.Gaussian([0, 1]), [[1e9, 1e9 + 1]])), True),
        (jb.UCB(), jb.Environment(jb.arms.Discrete([1e9, 1e9 + 1], [[0.5, 0.5], [0.4, 0.6]])), True),
        (jb.Uniform(), jb.Environment(jb.arms.Pareto([2, 3], 1e-30)), True),
        (jb.DRAA(delta=1e-50), create_bernoulli_environment([0.2, 0.5]), True),
        (jb.NLinUCB(), create_function_environment(dim=2), False),
        (jb.NLinUCB(), create_function_environment(dim=2, function=lambda x: 1e6 + x[0]), True),
        (jb.NKernelUCB(), create_function_environment(pool=[[0], [1], [2]]), False),
        (jb.NKernelUCB(), create_function_environment(pool=[[0], [1e-20], [2e-20]]), True),
        (jb.AsyncKernelUCB(), create_function_environment(pool=np.r_[TIMESTAMPS, -TIMESTAMPS]), True),
    ],
)
def test_float64_is_selected_if_float32_would_distort_input(algorithm, environment, expected):
    (process,) = bind_algorithm(algorithm, [environment.prepare(100)])
    assert bool(process.needs_float64) == expected


@pytest.mark.parametrize(("shift", "expected"), [(0, False), (1e9, True)])
def test_float64_is_selected_for_sampled_arms_with_large_shift(shift, expected):
    arms = jb.arms.Sampled(lambda key, arm: shift + arm.astype(float) + jax.random.normal(key), 2)
    assert BestArmInstance.from_environment(jb.Environment(arms)).needs_float64 == expected


def test_simulation_that_cannot_switch_to_float64_raises_or_returns_nan():
    def compute_regret(shift):
        environment = jb.Environment(jb.arms.Gaussian(shift + jnp.asarray(MEANS)))
        simulation = jb.Simulation(jb.UCB(), environment, 10)
        return simulation.metrics(simulation.init(jb.run_key(0, 0)))["regret"]

    with pytest.raises(ValueError, match="float32 is not accurate enough for the offset or scale"):
        compute_regret(1e6)
    np.testing.assert_array_equal(jax.jit(jax.vmap(compute_regret))(jnp.array([0, 1e6])), [0, np.nan])


def compute_shifted_sine(arm, origin):
    return jnp.sin((arm[0] - origin[0]) / 10)


@pytest.mark.parametrize(
    ("algorithm_type", "reference_origin"),
    [
        # float32 represents a pool at 1e5 exactly, but float64 is selected for it, so both runs share one program.
        (jb.OneKernelUCB, 1e5),
        *(mark_slow(algorithm_type, 0.0) for algorithm_type in (jb.OneKernelUCB, jb.AsyncKernelUCB, jb.DisKernelUCB)),
    ],
)
def test_kernel_regret_is_independent_of_pool_origin(algorithm_type, reference_origin):
    algorithm = algorithm_type(kernel=jb.kernels.Gaussian(0.01))

    def simulate_regret(origin):
        pool = TIMESTAMPS - TIMESTAMPS[0] + origin
        task = jb.tasks.Function(num_arms=20, theta=[origin], pool=pool, function=compute_shifted_sine)
        return simulate_final_values(algorithm, jb.ContextualEnvironment(task), 50, 16).regret

    assert_equal_regret(simulate_regret(1.7e9), simulate_regret(reference_origin))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (jb.OneLinUCB(), "nearly collinear at ridge=1"),
        (jb.OneKernelUCB(kernel=jb.kernels.Linear()), r"k\(x, x\) / ridge = 5.78e\+18"),
    ],
)
def test_simulate_rejects_features_that_float64_cannot_resolve(algorithm, message):
    with pytest.raises(ValueError, match=message):
        simulate_final_values(algorithm, create_function_environment(pool=np.c_[TIMESTAMPS, TIMESTAMPS[::-1]]), 100)
