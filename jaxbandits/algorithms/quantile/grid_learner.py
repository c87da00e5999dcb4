"""The traced rounds of quantile elimination on a grid. `GridIdentifier` describes the algorithm."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.quantile.identifier import Learner, StoppingState
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.feedback import OneBitFeedback
from jaxbandits.ops import WideCounter, count_true, find_first_max, gather, get_row, indices, search, select


class GridSchedule(Struct):
    """The constants of every round, computed on the host.

    The grid has n intervals and the points 0 to n + 2, where n + 2 is `plans.size`. Points 1 to n + 1 span [0, upper],
    and the first and last points stand for -∞ and +∞.
    """

    upper: Leaf
    resolution: Leaf
    levels: Leaf
    """[round, side]: the probability levels below and above the quantile."""
    plans: search.Plan
    """[round, active arms - 1, side]."""
    arm_costs: WideCounter
    """[round, active arms - 1]: the pulls of each active arm."""
    round_costs: WideCounter
    """[round, active arms - 1]: the pulls of all active arms."""
    budget: WideCounter

    def compute_thresholds(self, points: Array) -> Array:
        """Return the rewards at the grid indices `points`. The grid itself is never materialized."""
        return self.upper * ((points - 1).astype(float) / (self.plans.size - 2).astype(float))


class GridState(Struct):
    """The confidence interval of each arm's quantile, in units of the grid spacing."""

    lower: Array
    """int32 [K]."""
    upper: Array
    """int32 [K]."""
    active: Array
    """bool [K]: the arms that are not eliminated."""
    search_results: Array
    """int32 [side, K]: the grid points that the last round returned, or -1 for arms that it did not pull."""
    round_count: Array
    total_pulls: WideCounter
    stopping: StoppingState


class GridLearner(Learner[GridState]):
    """Executes one elimination round per step. A subclass implements the search."""

    has_long_steps = True
    has_searches = True

    schedule: GridSchedule

    @abc.abstractmethod
    def search_levels(self, plan: search.Plan, feedback: OneBitFeedback, time: Array) -> Array:
        """Return a grid point [side, K] for both levels of each arm, with the guarantee of `ops.search`."""

    @property
    def max_pulls(self) -> int:
        return int(self.schedule.budget.exact())

    def init(self) -> GridState:
        num_arms = self.schedule.plans.steps.shape[1]
        zeros, no_results = jnp.zeros(num_arms, jnp.int32), jnp.full((2, num_arms), -1, jnp.int32)
        state = GridState(
            lower=zeros,
            upper=zeros + (self.schedule.plans.size - 2),
            active=zeros == 0,
            search_results=no_results,
            round_count=jnp.int32(0),
            total_pulls=WideCounter.zeros(),
            stopping=StoppingState.create_initial(num_arms),
        )
        return self._apply_stopping_rule(state, jnp.int32(0))

    def step(self, state: GridState, feedback: OneBitFeedback, time: Array) -> GridState:
        plans, column = self.schedule.plans, count_true(state.active) - 1
        is_pulled = state.active & state.stopping.is_running

        def select_entries(table: Array) -> Array:
            """Return this round's entries of `table`, broadcast to [side, K]."""
            entries = jnp.stack([gather(get_row(table, time), column, side) for side in (0, 1)])
            return jnp.broadcast_to(entries[:, None], state.search_results.shape)

        plan = plans.replace(
            queries=select_entries(plans.queries),
            needed=select_entries(plans.needed),
            steps=select_entries(plans.steps),
        )
        points = self.search_levels(plan, feedback, time)
        lower = jnp.where(is_pulled, jnp.maximum(state.lower, points[0] - 1), state.lower)
        upper = jnp.where(is_pulled, jnp.minimum(state.upper, points[1]), state.upper)
        leader, max_lower = find_first_max(lower, state.active)
        arm_cost = _get_cost(self.schedule.arm_costs, time, column)
        new_pulls = jax.tree.map(lambda word: jnp.where(is_pulled, word, 0), arm_cost)
        new_state = GridState(
            lower=lower,
            upper=upper,
            active=state.active & ((upper > max_lower) | (indices(len(lower)) == leader)),
            search_results=jnp.where(is_pulled[None], points, -1),
            round_count=state.round_count + 1,
            total_pulls=state.total_pulls.add_counter(_get_cost(self.schedule.round_costs, time, column)),
            stopping=state.stopping.replace(answer=leader, arm_pulls=state.stopping.arm_pulls.add_counter(new_pulls)),
        )
        return select(state.stopping.is_running, self._apply_stopping_rule(new_state, time + 1), state)

    def is_step_valid(self, state: GridState, arms: Distributions, time: Array) -> Array:
        levels, last_point = get_row(self.schedule.levels, time), self.schedule.plans.size
        margin = (levels[1] - levels[0]) / 2

        def evaluate_cdf(points: Array) -> Array:
            probabilities = jax.vmap(arms.chance_at_most)(self.schedule.compute_thresholds(points))
            return jnp.where(points <= 0, 0, jnp.where(points >= last_point, 1, probabilities))

        is_not_too_high = evaluate_cdf(state.search_results) < levels[:, None] + margin
        is_not_too_low = evaluate_cdf(state.search_results + 1) > levels[:, None] - margin
        return ((is_not_too_high & is_not_too_low) | (state.search_results < 0)).all()

    def report(self, state: GridState) -> dict[str, Array]:
        is_at_edge = (state.lower >= self.schedule.plans.size - 3) | (state.upper == 0)
        return {"rounds": state.round_count, "at_edge": gather(is_at_edge, state.stopping.answer)}

    def _apply_stopping_rule(self, state: GridState, next_round: Array) -> GridState:
        """Stop if an arm is within the tolerance of all others, or if `next_round` would exceed the budget."""
        top_arm, arms = find_first_max(state.upper, state.active)[0], indices(len(state.upper))
        max_upper, second_upper = (
            jnp.where(state.active & mask, state.upper, -1).max() for mask in (arms >= 0, arms != top_arm)
        )
        rival_upper = jnp.where(arms == top_arm, second_upper, max_upper)
        is_accepted = state.active & (state.lower >= rival_upper - (self.schedule.resolution + 1))
        next_cost = _get_cost(self.schedule.round_costs, next_round, count_true(state.active) - 1)
        next_total = state.total_pulls.add_counter(next_cost)
        answer = jnp.where(is_accepted.any(), find_first_max(state.lower, is_accepted)[0], state.stopping.answer)
        is_exhausted = ~is_accepted.any() & next_total.exceeds(self.schedule.budget)
        stopping = state.stopping.replace(is_found=is_accepted.any(), is_budget_exhausted=is_exhausted, answer=answer)
        return state.replace(stopping=stopping)


def _get_cost(costs: WideCounter, round_index: Array, column: Array) -> WideCounter:
    """Return `costs[round_index, column]`, where `column` is the number of active arms minus 1."""
    return jax.tree.map(lambda word: gather(get_row(word, round_index), column), costs)
