"""The gaps and bounds of Lau and Scarlett (ALT 2025) for identifying the arm with the best quantile."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.algorithms.quantile.grid import MAX_ROUNDS, GridIdentifier
from jaxbandits.algorithms.quantile.identifier import QuantileIdentifier
from jaxbandits.core.validation import Validator, validate_type
from jaxbandits.environments.arms import LowerBoundInstance
from jaxbandits.environments.arms.base import Distributions, validate_arms
from jaxbandits.environments.arms.conversion import as_distributions
from jaxbandits.environments.environment import Environment
from jaxbandits.environments.quantile_gaps import GapCalculator
from jaxbandits.environments.random_specs import sample_random_specs

type _ArmsLike = Distributions | Sequence[Distributions] | Environment

_MAX_GAMMA = 0.08


class QuantileGaps(NamedTuple):
    """The gaps of an instance, in units of probability."""

    arms: np.ndarray
    """[K]: the gap of each arm."""
    acceptable: np.ndarray
    """bool [K]: whether each arm is a correct answer."""
    instance: float
    """Δ*, the largest gap of a correct answer."""

    @property
    def solvable(self) -> bool:
        """Whether Δ* is positive, so that the algorithm terminates."""
        return self.instance > 0


def quantile_gaps(algorithm: GridIdentifier, arms: _ArmsLike, *, limit: bool = False) -> QuantileGaps:
    """Return the gaps of Definition 10 of Lau and Scarlett (ALT 2025), with the clipping of their Definition 38.

    Args:
        algorithm: A `OneBitQuantile` or `MatchedQuantile`, whose parameters define the gaps.
        arms: At most 2,000 arms from `jaxbandits.arms`, or an environment.
        limit: Whether to take the limit of infinite `resolution`, which gives the gaps that no algorithm can improve on
            at tolerance ε.

    Returns:
        A named tuple with the gaps of the `arms` [K] in units of probability, the mask `acceptable` [K] of the correct
        answers, and the gap of the `instance`, Δ*, which is the largest gap of a correct answer. Its property
        `solvable` tells whether the algorithm terminates. If it does not, then neither does any reliable algorithm at
        the tolerance `resolution` · grid step, even one that observes the full rewards.

    Examples:
        >>> import jaxbandits as jb
        >>> round(quantile_gaps(jb.OneBitQuantile(epsilon=0.1), jb.arms.Uniform([0, 0], 1)).instance, 9)
        0.025
    """
    calculator = _validate_algorithm(algorithm).create_gap_calculator(
        validate_arms("arms", as_distributions(_get_arms(arms)))
    )
    if limit:
        epsilon = calculator.epsilon
        calculator = GapCalculator(calculator.arms, calculator.quantile, epsilon, calculator.upper, 0.0, epsilon)
    return QuantileGaps(calculator.compute_arm_gaps(), calculator.acceptable, calculator.compute_instance_gap())


def quantile_upper_bound(algorithm: GridIdentifier, arms: _ArmsLike) -> float:
    """Bound the pulls of a run in which no quantile search fails, an event with probability at least 1 - δ.

    Each arm is charged for every round up to the one that resolves the larger of its gap and Δ*, at the cost of a round
    in which all arms are active. This explicit form of Theorems 14 and 40 of Lau and Scarlett (ALT 2025) is ours.

    Args:
        algorithm: A `OneBitQuantile` or `MatchedQuantile`.
        arms: Arms from `jaxbandits.arms`, or an environment.

    Returns:
        The bound, which is infinite for an unsolvable instance.
    """
    gaps, algorithm = quantile_gaps(algorithm, arms), _validate_algorithm(algorithm)
    last_rounds = [algorithm.get_last_round(max(gap, gaps.instance)) for gap in gaps.arms]
    if max(last_rounds) > MAX_ROUNDS:
        return math.inf
    cumulative_pulls = np.cumsum(algorithm.plan_rounds(len(last_rounds))[2].max(axis=1))
    return float(sum(cumulative_pulls[int(last_round) - 1] for last_round in last_rounds))


def quantile_lower_bound(algorithm: Any, arms: LowerBoundInstance | Environment) -> float:
    """Return (K - 1) ln(1 / (4δ)) / (12γ²), a lower bound on the expected pulls of any reliable algorithm.

    This is Theorem 16 of Lau and Scarlett (ALT 2025). It holds for q > 1/3 and ε ≤ 3 (1 - q) γ / (4 (2/3 + γ)). We also
    require γ ≤ 0.08, because 12γ² replaces a divergence that exceeds it for larger γ.

    Args:
        algorithm: Any quantile identification algorithm. Its `quantile`, `delta` and `epsilon` give q, δ and ε.
        arms: An `arms.LowerBoundInstance`, which gives K and γ, or an environment with such arms.

    Returns:
        The bound, or NaN if a condition fails or the algorithm has a non-zero `slack`.
    """
    instance = Validator().validate_component(
        validate_type("arms", _get_arms(arms), LowerBoundInstance, "arms.LowerBoundInstance(size, gamma)")
    )
    algorithm = validate_type("algorithm", algorithm, QuantileIdentifier, "OneBitQuantile()")
    algorithm, gamma = Validator().validate_component(algorithm), float(instance.gamma)
    is_applicable = (
        getattr(algorithm, "epsilon", 0) <= 3 * (1 - algorithm.quantile) * gamma / (4 * (2 / 3 + gamma))
        and algorithm.quantile > 1 / 3
        and gamma <= _MAX_GAMMA
        and not getattr(algorithm, "slack", 0)
    )
    if not is_applicable:
        return math.nan
    return max(0.0, (int(instance.size) - 1) * math.log(1 / (4 * algorithm.delta)) / (12 * gamma**2))


def _validate_algorithm(algorithm: object) -> GridIdentifier:
    return Validator().validate_component(validate_type("algorithm", algorithm, GridIdentifier, "OneBitQuantile()"))


def _get_arms(source: _ArmsLike) -> object:
    """Return the arms of `source`, with every random spec in them sampled."""
    return sample_random_specs(source.arms if isinstance(source, Environment) else source)
