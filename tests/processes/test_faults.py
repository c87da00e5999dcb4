"""A fault in user code stops the job with an error that names the component, the round and the run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.processes.faults import FAULT_METRIC, FaultKind, FirstFault, raise_first_fault
from tests.helpers import create_bernoulli_environment, mark_slow

ENVIRONMENT = create_bernoulli_environment([0.2, 0.8], num_agents=2)


def compute_nan_from_round_five(view):
    """The NaN passes through `clip`, which must propagate it."""
    return jnp.clip(jnp.sqrt(4.0 - view.clock.astype(float)), 0, 1)


class NanScores(jb.Policy):
    def choose(self, view):
        return view.best(view.known.means + compute_nan_from_round_five(view))


class NanProbabilities(jb.RandomizedPolicy):
    def probabilities(self, view):
        return jnp.array([0.5, 0.5]) * (1 + 0 * compute_nan_from_round_five(view))


class OutOfRangeArm(jb.Policy):
    def choose(self, view):
        return view.clock


class NanAttackProbability(jb.Adversary):
    def chance(self, context):
        return jnp.sqrt(2.0 - context.time.astype(float))

    def alter(self, context, arm, reward):
        return 1 - reward


@pytest.mark.parametrize(
    ("algorithm", "adversary", "message"),
    [
        (NanScores(), None, "NanScores returned a score or a probability that is NaN in round 5 of run 7"),
        mark_slow(NanProbabilities(), None, "NanProbabilities returned .* NaN in round 5 of run 7"),
        mark_slow(OutOfRangeArm(), None, "OutOfRangeArm chose an arm outside an agent's arm set in round 2 of run 7"),
        mark_slow(jb.UCB(), NanAttackProbability(), "an attack probability that is NaN.* in round 3 of run 7"),
    ],
    ids=["NaN score", "NaN probability", "illegal arm", "NaN attack probability"],
)
def test_simulate_reports_first_fault(algorithm, adversary, message):
    environment = ENVIRONMENT.replace(adversary=adversary)
    with pytest.raises(ValueError, match=f"algorithm 'custom': .*{message}"):
        jb.simulate({"custom": algorithm}, environment, horizon=9, runs=3, first_run=7, cores=1)


def test_earliest_round_then_lowest_kind_is_reported():
    @jax.jit
    def record_faults():
        record = FirstFault.init().update(3, {FaultKind.NAN_ACTIVITY: False, FaultKind.NAN_SCORE: None})
        faulty = record.update(4, {FaultKind.NOT_FINITE: True, FaultKind.NAN_REWARD: True})
        faulty = faulty.update(5, {FaultKind.NAN_ACTIVITY: True, FaultKind.NAN_REWARD: True})
        return jnp.stack([record.get_metrics()[FAULT_METRIC], faulty.get_metrics()[FAULT_METRIC]])

    with pytest.raises(ValueError, match="a reward that is NaN in round 4 of run 11"):
        raise_first_fault(np.asarray(record_faults()), np.array([10, 11]), "UCB", jb.UCB())


@pytest.mark.slow
def test_fault_under_jit_makes_regret_nan():
    estimate_regret = jax.jit(lambda seed: jb.expected(NanScores(), ENVIRONMENT, horizon=9, runs=2, seed=seed).regret)
    assert jnp.isnan(estimate_regret(0))
