"""Sequential halving at a fixed budget (Karnin, Koren and Somekh, ICML 2013)."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.algorithms.best_mean.identifier import MAX_PULLS, MeanIdentifier
from jaxbandits.algorithms.best_mean.round_learner import RoundLearner, RoundState
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.best_mean_spec import BestMeanSpec
from jaxbandits.ops import count_true, gather

_DEFAULT_BUDGET = 10_000
_MAX_ARMS_FOR_PAIRS = 256
"""Up to this many arms, comparing all pairs is used instead of a sort, which does not vectorise."""


class _HalvingLearner(RoundLearner):
    """Keeps the better half of the arms in each round."""

    reuses_samples = False

    agent_budget: Leaf

    def plan_pulls(self, is_pulled: Array, round_index: Array) -> Array:
        return (self.agent_budget // (self.max_rounds * jnp.maximum(count_true(is_pulled, 1), 1)))[:, None]

    def select_arms(self, means: Array, state: RoundState, round_index: Array) -> Array:
        kept_count = ((len(means) - 1) >> (round_index + 1)) + 1
        return select_largest(jnp.where(state.active, means, -jnp.inf), state.tie_order, kept_count)


class SequentialHalving(MeanIdentifier[_HalvingLearner]):
    """Identifies the arm with the best mean within a fixed number of pulls, by halving the set of arms in each round.

    There are R = ceil(log2 K) rounds. In a round with S active arms, each agent pulls each of them floor(T / (S R))
    times. The ceil(S / 2) arms with the largest mean reward in that round stay active, and ties are broken at random.

    For one agent, this is the algorithm of Karnin et al. (ICML 2013), recalled from memory. The extension to several
    agents is ours: they pool their samples after each round, and S counts the active arms in an agent's own arm set.
    The algorithm uses no noise scale, so it accepts heavy-tailed arms that have a mean.

    Args:
        agent_budget: T, the number of pulls that each agent may make. It must be at least K R. By default, the
            `budget` of `identify` is divided equally among the agents, and that is 10,000 unless it is given.
    """

    is_collaborative = True
    needs_light_tails = False

    agent_budget: int | None = parameter(None, at_least=1, at_most=MAX_PULLS, kind=int, tuned=False)

    def get_default_budget(self, pull_by_pull: bool) -> int:
        return _DEFAULT_BUDGET if self.agent_budget is None else MAX_PULLS

    def create_learner(self, spec: BestMeanSpec, budget: int) -> _HalvingLearner:
        agent_count, num_arms = spec.count_agents(), spec.num_arms
        agent_budget = budget // agent_count if self.agent_budget is None else int(self.agent_budget)
        round_count = (num_arms - 1).bit_length()
        min_budget = round_count * int(spec.arm_sets.sum(1).max())
        if agent_budget < min_budget:
            source = f"budget={budget:,} gives each" if self.agent_budget is None else "agent_budget is"
            raise ValueError(
                f"SequentialHalving needs {min_budget:,} pulls per agent to pull each arm once in the first of "
                f"{round_count} rounds, but {source} {agent_budget:,}"
            )
        if agent_budget * agent_count > budget:
            raise ValueError(
                f"SequentialHalving.agent_budget={agent_budget:,} for each of {agent_count:,} agents exceeds "
                f"budget={budget:,}"
            )
        return _HalvingLearner(spec, np.int32(budget), np.int32(max(round_count, 1)), np.int32(agent_budget))

    def find_budget_risk(self, gap: float, learner: _HalvingLearner) -> None:
        return None


def select_largest(values: Array, tie_order: Array, count: Array) -> Array:
    """Return the mask [K] of the `count` largest `values`. Among equal values, a lower `tie_order` wins."""

    def precedes(value: Array, order: Array, other_value: Array, other_order: Array) -> Array:
        return (value > other_value) | ((value == other_value) & (order < other_order))

    if len(values) <= _MAX_ARMS_FOR_PAIRS:
        return count_true(precedes(values[:, None], tie_order[:, None], values[None], tie_order[None]), 0) < count
    negated_values, orders = lax.sort((-values, tie_order), num_keys=2)
    return ~precedes(-gather(negated_values, count - 1), gather(orders, count - 1), values, tie_order)
