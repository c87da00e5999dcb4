"""Regret under adversarial corruption of the rewards.

C is the total corruption. The papers write L for the number of agents M. A function whose name ends in `order` sets
every hidden constant to 1, so its value shows how regret grows and is not a bound.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxbandits.core.validation import MAX_INT32, Domain, Validator, validate_integer
from jaxbandits.environments.environment import Environment
from jaxbandits.theory.assumptions import prepare_standard_instance


class _BoundInputs(NamedTuple):
    gaps: np.ndarray
    """[M, K]."""
    arm_sets: np.ndarray
    """bool [M, K]."""
    log_horizon: float
    corruption: float

    @property
    def num_agents(self) -> int:
        return len(self.gaps)

    @property
    def agents_per_arm(self) -> np.ndarray:
        """The number of agents that can pull each arm, omitting the arms that no agent can pull."""
        return self.arm_sets.sum(0)[self.arm_sets.any(0)]

    @property
    def inverse_gaps(self) -> np.ndarray:
        """[M, K]: 1 / gap, or 0 where the gap is 0."""
        return np.divide(1, self.gaps, out=np.zeros_like(self.gaps), where=self.gaps > 0)


def draa_regret_order(
    environment: Environment, horizon: int, corruption: float = 0, *, delta: float = 0.1, estimator: str = "weighted"
) -> float:
    """Return the order of the regret of `DRAA`: (M / M_min) C + (K / smallest gap) ln T ln(K M ln T / delta).

    M_min is the smallest number of agents that share an arm. This is Theorem 1 of Ghaffari et al. (L4DC 2025), which
    holds with probability 1 - delta, and only for the constants `DRAA.THEORY`.

    Args:
        environment: An environment with rewards in [0, 1] and fixed means. Its adversary is ignored.
        horizon: T, at least 3.
        corruption: The total corruption C.
        delta: The failure probability.
        estimator: "weighted" or "naive". For "naive", the first term is M C.
    """
    if estimator not in ("weighted", "naive"):
        raise ValueError(f"estimator must be 'weighted' or 'naive', but is {estimator!r}")
    inputs = _prepare_inputs(environment, horizon, corruption)
    num_arms, log_horizon = len(inputs.agents_per_arm), inputs.log_horizon
    corruption_factor = inputs.num_agents / (inputs.agents_per_arm.min() if estimator == "weighted" else 1)
    log_confidence = math.log(num_arms * inputs.num_agents * log_horizon / _validate_delta(delta))
    stochastic_term = num_arms * inputs.inverse_gaps.max() * log_horizon * log_confidence
    return float(corruption_factor * inputs.corruption + stochastic_term)


def barbar_regret_order(environment: Environment, horizon: int, corruption: float = 0, *, delta: float = 0.1) -> float:
    """Return the order of the group regret of agents that each run `BARBAR` without communication.

    For one agent it is K C plus the sum over arms of ln T ln(K ln T / delta) / gap. This is Theorem 1 of Gupta et al.
    (COLT 2019), for the constants `BARBAR.THEORY`. All of C is assigned to the agent with the largest arm set.

    Args:
        environment: An environment with rewards in [0, 1] and fixed means. Its adversary is ignored.
        horizon: T, at least 3.
        corruption: The total corruption C.
        delta: The failure probability.
    """
    inputs = _prepare_inputs(environment, horizon, corruption)
    arm_counts = inputs.arm_sets.sum(1)
    log_confidences = np.log(arm_counts * inputs.log_horizon / _validate_delta(delta))
    stochastic_term = inputs.log_horizon * log_confidences @ inputs.inverse_gaps.sum(1)
    return float(arm_counts.max() * inputs.corruption + stochastic_term)


def cbarc_regret_order(environment: Environment, horizon: int, corruption: float = 0) -> float:
    """Return the order of the regret of `CBARC`: M C + (K / smallest gap) ln T ln ln T.

    This is the result of Liu et al., as Ghaffari et al. (L4DC 2025) quote it.

    Args:
        environment: An environment with rewards in [0, 1], fixed means and equal arm sets. Its adversary is ignored.
        horizon: T, at least 3.
        corruption: The total corruption C.
    """
    inputs = _prepare_inputs(environment, horizon, corruption, needs_equal_arm_sets=True)
    num_arms, log_horizon = len(inputs.agents_per_arm), inputs.log_horizon
    stochastic_term = num_arms * inputs.inverse_gaps.max() * log_horizon * math.log(log_horizon)
    return float(inputs.num_agents * inputs.corruption + stochastic_term)


def ma_barbat_regret_order(environment: Environment, horizon: int, corruption: float = 0) -> float:
    """Return the order of the group regret of `MABARBAT`: C plus the sum over arms of ln²(M T) / gap.

    The formula is from a summary of the paper; we did not have its text.

    Args:
        environment: An environment with rewards in [0, 1], fixed means and equal arm sets. Its adversary is ignored.
        horizon: T, at least 3.
        corruption: The total corruption C.
    """
    inputs = _prepare_inputs(environment, horizon, corruption, needs_equal_arm_sets=True)
    squared_log = (math.log(inputs.num_agents) + inputs.log_horizon) ** 2
    return float(inputs.corruption + squared_log * inputs.inverse_gaps[0].sum())


def co_ucb_regret_order(environment: Environment, horizon: int) -> float:
    """Return the order of the regret of `COUCB` and `COAAE` without corruption: the sum over arms of ln T / gap.

    An arm's gap is the smallest positive one among the agents that can pull it.

    Args:
        environment: An environment with rewards in [0, 1] and fixed means. Its adversary is ignored.
        horizon: T, at least 3.
    """
    inputs = _prepare_inputs(environment, horizon, 0)
    return float(inputs.log_horizon * inputs.inverse_gaps.max(0).sum())


def tsallis_inf_stochastic_regret(environment: Environment, horizon: int) -> float:
    """Bound the expected group regret of `TsallisINF` with no communication and no corruption.

    Each agent contributes the sum over arms of (ln T + 3) / gap, plus 28 K ln T + 1 / smallest gap + 1.5 sqrt(K) + 32
    (Masoudian and Seldin, COLT 2021).

    Args:
        environment: An environment with rewards in [0, 1] and fixed means, in which each agent has a unique best arm.
            Its adversary is ignored.
        horizon: T, at least 3.
    """
    inputs = _prepare_inputs(environment, horizon, 0)
    arm_counts, inverse_gaps = inputs.arm_sets.sum(1), inputs.inverse_gaps
    if ((inverse_gaps > 0).sum(1) < arm_counts - 1).any():
        raise ValueError("the bound requires each agent to have exactly one best arm")
    other_terms = 28 * arm_counts * inputs.log_horizon + inverse_gaps.max(1) + 1.5 * np.sqrt(arm_counts) + 32
    return float(((inputs.log_horizon + 3) * inverse_gaps.sum(1) + other_terms).sum())


def tsallis_inf_observed_regret(num_arms: int, rounds: int) -> float:
    """Bound the expected regret of one `TsallisINF` agent on the losses that it observes, under any corruption.

    The bound is 2 sqrt(K T) + 10 K ln T + 16 (Masoudian and Seldin, COLT 2021).

    Args:
        num_arms: K.
        rounds: T.
    """
    return 2 * math.sqrt(num_arms * rounds) + 10 * num_arms * math.log(rounds) + 16


def _prepare_inputs(
    environment: Environment, horizon: int, corruption: float, needs_equal_arm_sets: bool = False
) -> _BoundInputs:
    horizon = validate_integer("horizon", horizon, 3, MAX_INT32)
    instance = prepare_standard_instance(environment, horizon)
    if instance.arms.family != "bernoulli" or instance.mean_schedule is not None:
        raise ValueError("the bound requires an environment with rewards in [0, 1] and fixed means")
    if instance.spec.channel is not None or instance.spec.reward_delay is not None:
        raise ValueError("the bound requires an environment without a channel or a reward_delay")
    if needs_equal_arm_sets and not instance.spec.equal_arm_sets:
        raise ValueError("the bound requires an environment with equal arm sets")
    corruption = Validator().validate_array("corruption", corruption, Domain(float, (("at least", 0),)))
    return _BoundInputs(instance.gaps, instance.spec.arm_sets, math.log(horizon), corruption)


def _validate_delta(delta: float) -> float:
    return Validator().validate_array("delta", delta, Domain(float, (("above", 0), ("at most", 1))))
