"""The base class and the learner of the full-reward baselines, which test their confidence bounds after every pull.

An arm's bounds after s pulls depend only on its own first s rewards. So the learner computes them for a block of pulls
at once, and then skips to the next pull after which a decision changes. No decision depends on a later reward, so the
results are those of testing after every pull.
"""

import abc
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.algorithms.quantile.bound_buffers import BLOCK_SIZE, BoundBuffers
from jaxbandits.algorithms.quantile.confidence_radii import compute_dkw_radius
from jaxbandits.algorithms.quantile.identifier import (
    InstanceAnalysis,
    Learner,
    QuantileIdentifier,
    StoppingState,
    exceeds_float32_resolution,
)
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.feedback import FullFeedback, OneBitFeedback
from jaxbandits.ops import WideCounter, find_first_true, get_row, indices, repeat_rows, set_row
from jaxbandits.ops.order_statistics import RankWindows

MAX_PULLS = 10**9
LOWER, UPPER = -1, 1
"""The sign with which the radius is added to the level of a bound."""

_INITIAL_CAPACITY = 1024
_CAPACITY_GROWTH = 4


class Decisions(Struct):
    """The state of the algorithm itself."""

    bounds: Array
    """[K, bound]: the values of the bounds, in the order of `SequentialIdentifier.list_bounds`."""
    active: Array
    """bool [K]: the arms that are not eliminated."""
    scheduled: Array
    """bool [K]: the arms that are pulled until a decision changes."""
    total_pulls: Array
    stopping: StoppingState

    @property
    def arm_pulls(self) -> Array:
        """int32 [K]: the number of pulls of each arm. `MAX_PULLS` keeps it within the counter's low word."""
        return self.stopping.arm_pulls.low.astype(jnp.int32)


class SequentialState(Struct):
    """The decisions of a run, and the samples and bounds that it has computed in advance."""

    decisions: Decisions
    buffers: BoundBuffers
    windows: RankWindows
    """For each arm, the order statistics around each distinct bound, after `buffers.ends` rewards."""
    capacity: Array
    """The capacity with which `windows` were built. It is outdated if the engine has just enlarged them."""
    has_missed: Array
    """Whether a bound has left its window. The run then pauses until the windows have grown."""

    @property
    def stopping(self) -> StoppingState:
        """The termination status and the current answer."""
        return self.decisions.stopping


class SequentialIdentifier(QuantileIdentifier[Learner[SequentialState]]):
    """Base class of algorithms whose confidence bounds on quantiles are order statistics of all rewards so far.

    The memory of a run grows with the square root of its number of pulls.

    Args:
        quantile: The level q, between 0 and 1.
        delta: The maximum probability of a wrong answer.
    """

    quantile: float = parameter(0.5, above=0, below=1, tuned=False)
    delta: float = parameter(0.05, at_least=1e-30, below=1, tuned=False)

    @abc.abstractmethod
    def list_bounds(self) -> list[tuple[float, int]]:
        """Return `(level, LOWER or UPPER)` for each confidence bound to maintain for every arm."""

    @abc.abstractmethod
    def schedule_first_arms(self, num_arms: int) -> Array:
        """Return the initial `Decisions.scheduled`."""

    @abc.abstractmethod
    def count_pulls_per_test(self, decisions: Decisions) -> Array:
        """Return the number of pulls before the next stopping test. A run ends if they would exceed its budget."""

    @abc.abstractmethod
    def count_next_pulls(self, decisions: Decisions, buffers: BoundBuffers, max_test_count: Array) -> Array:
        """Return the pulls [K] before the next call of `update_decisions`.

        They cover 1 to `max_test_count` tests, of which only the last may change a decision, and lie within `buffers`.
        The buffer of each scheduled arm holds at least its next pull.
        """

    @abc.abstractmethod
    def update_decisions(self, decisions: Decisions) -> Decisions:
        """Update `active`, `scheduled`, `stopping.answer` and `stopping.is_found` from the bounds."""

    @property
    def level_slack(self) -> float:
        """ρ: an answer is correct if its (q + ρ)-quantile is at least the best q-quantile."""
        return 0.0

    def compute_radius(self, pull_counts: Array, level: float, log_inverse_alpha: Array) -> Array:
        """Return the distance in probability from `level` to its upper bound, for α = delta / K."""
        return compute_dkw_radius(pull_counts, log_inverse_alpha)

    def get_default_budget(self, pull_by_pull: bool) -> int:
        return 2 * 10**6

    def prepare(self, num_arms: int, budget: int, pull_by_pull: bool) -> Learner[SequentialState]:
        name, slack_level = type(self).__name__, self.quantile + self.level_slack
        if slack_level >= 1:
            raise ValueError(f"{name} requires quantile + slack below 1, but the sum is {slack_level:g}")
        if budget > MAX_PULLS:
            raise ValueError(f"{name} draws every pull, so budget must be at most {MAX_PULLS:,}, but is {budget:,}")
        bounds = [(float(level), sign) for level, sign in self.list_bounds()]
        rows = tuple(map(list(dict.fromkeys(bounds)).index, bounds))
        # A step must be long enough to amortise copying the windows of all arms, and short enough for Ctrl-C.
        step_pulls = np.int32(BLOCK_SIZE * min(8 * num_arms, num_arms + 256))
        return SequentialLearner(self, np.int32(budget), step_pulls, num_arms, _INITIAL_CAPACITY, rows)

    def analyze_instance(self, arms: Distributions, learner: Learner[SequentialState]) -> InstanceAnalysis:
        slack_level = self.quantile + self.level_slack
        acceptable = (
            arms.compute_quantiles(slack_level, upper=False) >= arms.compute_quantiles(self.quantile, upper=False).max()
        )
        # A run stops only if one arm's lower bound reaches the upper bound of every other arm, so compare the limits.
        lower_limits = arms.compute_quantiles(slack_level - 1e-9, upper=True)
        upper_limits = arms.compute_quantiles(self.quantile + 1e-9, upper=False)
        second_upper, max_upper = np.sort(np.append(upper_limits, -np.inf))[-2:]
        warning = None
        if not (lower_limits >= np.where(upper_limits == max_upper, second_upper, max_upper)).any():
            warning = "this instance is unsolvable, because its best arms tie, so runs will exhaust their budget"
        return InstanceAnalysis(acceptable, warning, exceeds_float32_resolution(arms, self.quantile))


class SequentialLearner(Learner[SequentialState]):
    """Computes the bounds of the scheduled arms in blocks, and delegates all decisions to `identifier`."""

    has_divergent_loops = True

    identifier: SequentialIdentifier
    budget: Leaf
    step_pulls: Leaf
    """A step ends at the first test after this many pulls. The value does not affect the results."""
    num_arms: int = static()
    capacity: int = static()
    """The number of rewards in each window."""
    rows: tuple[int, ...] = static()
    """For each bound, its index among the distinct bounds. Equal bounds share a window and a buffer."""

    @property
    def max_pulls(self) -> int:
        return int(self.budget)

    def init(self) -> SequentialState:
        infinities = jnp.array([sign * math.inf for _, sign in self._list_distinct_bounds()], float)
        buffers = BoundBuffers.create_initial(repeat_rows(infinities, self.num_arms), self.rows)
        decisions = Decisions(
            bounds=buffers.get_all_bounds(jnp.zeros(self.num_arms, jnp.int32)),
            active=jnp.ones(self.num_arms, bool),
            scheduled=self.identifier.schedule_first_arms(self.num_arms),
            total_pulls=jnp.int32(0),
            stopping=StoppingState.create_initial(self.num_arms),
        )
        return SequentialState(
            decisions=self._apply_budget(decisions),
            buffers=buffers,
            windows=self._create_empty_windows(),
            capacity=jnp.int32(self.capacity),
            has_missed=jnp.bool_(False),
        )

    def step(self, state: SequentialState, feedback: OneBitFeedback, time: Array) -> SequentialState:
        assert isinstance(feedback, FullFeedback)
        return lax.cond(state.stopping.is_running, lambda state: self._run_step(state, feedback), lambda x: x, state)

    def get_required_capacity(self, state: SequentialState) -> Array:
        must_grow = state.has_missed & (state.capacity == self.capacity)
        return jnp.where(must_grow, jnp.int32(_CAPACITY_GROWTH * self.capacity), 0)

    def grow_capacity(self, required_capacity: int) -> Self:
        return self.replace(capacity=required_capacity)

    def _list_distinct_bounds(self) -> list[tuple[float, int]]:
        bounds = self.identifier.list_bounds()
        return [bounds[self.rows.index(row)] for row in sorted(set(self.rows))]

    def _create_empty_windows(self) -> RankWindows:
        return repeat_rows(RankWindows.create_empty(len(set(self.rows)), self.capacity), self.num_arms)

    def _reset_windows(self, state: SequentialState) -> SequentialState:
        """Empty the windows. Refills rebuild them from each arm's first pull, whose address gives the same reward."""
        return state.replace(
            buffers=state.buffers.replace(ends=jnp.zeros_like(state.buffers.ends)),
            windows=self._create_empty_windows(),
            capacity=jnp.int32(self.capacity),
            has_missed=jnp.bool_(False),
        )

    def _run_step(self, state: SequentialState, feedback: FullFeedback) -> SequentialState:
        state = lax.cond(state.capacity < self.capacity, self._reset_windows, lambda state: state, state)
        step_end = state.decisions.total_pulls + self.step_pulls

        def is_due(decisions: Decisions) -> Array:
            return decisions.stopping.is_running & (decisions.total_pulls < step_end)

        def find_exhausted_arm(decisions: Decisions, buffers: BoundBuffers) -> Array:
            return find_first_true(decisions.scheduled & (buffers.ends <= decisions.arm_pulls))

        def consume_buffers(state: SequentialState) -> SequentialState:
            state = lax.while_loop(
                lambda state: ~state.has_missed & (find_exhausted_arm(state.decisions, state.buffers) < self.num_arms),
                lambda state: self._refill_buffer(state, feedback, find_exhausted_arm(state.decisions, state.buffers)),
                state,
            )
            buffers, has_missed = state.buffers, state.has_missed
            decisions = lax.while_loop(
                lambda decisions: (
                    is_due(decisions) & ~has_missed & (find_exhausted_arm(decisions, buffers) == self.num_arms)
                ),
                lambda decisions: self._skip_to_next_change(decisions, buffers, step_end),
                state.decisions,
            )
            return state.replace(decisions=decisions)

        return lax.while_loop(lambda state: is_due(state.decisions) & ~state.has_missed, consume_buffers, state)

    def _refill_buffer(self, state: SequentialState, feedback: FullFeedback, arm: Array) -> SequentialState:
        """Draw the next block of rewards of `arm`, and compute its bounds after each of them."""
        earlier_pulls = get_row(state.buffers.ends, arm) + indices(BLOCK_SIZE)
        rewards = jax.vmap(lambda pull_count: feedback.pull_arms(arm[None], pull_count[None])[0])(earlier_pulls)
        ranks = jnp.stack([self._compute_ranks(*bound, earlier_pulls + 1) for bound in self._list_distinct_bounds()])
        windows, values, has_missed = get_row(state.windows, arm).insert_block(rewards, ranks)
        return state.replace(
            buffers=state.buffers.append_block(arm, values),
            windows=set_row(state.windows, arm, windows),
            has_missed=has_missed,
        )

    def _compute_ranks(self, level: float, sign: int, pull_counts: Array) -> Array:
        """Return the rank of a bound after each of `pull_counts`. Rank 0 stands for -∞, and s + 1 for +∞."""
        counts, log_inverse_alpha = pull_counts.astype(float), math.log(self.num_arms) - jnp.log(self.identifier.delta)
        radii = self.identifier.compute_radius(counts, level if sign == UPPER else 1 - level, log_inverse_alpha)
        levels = level + sign * radii
        ranks = jnp.where(levels >= 1, pull_counts, jnp.floor(levels * counts).astype(jnp.int32)) + 1
        return jnp.where(levels > 0, ranks, 0)

    def _skip_to_next_change(self, decisions: Decisions, buffers: BoundBuffers, step_end: Array) -> Decisions:
        """Make the pulls up to the next test that may change a decision, and apply that test."""
        test_pulls = self.identifier.count_pulls_per_test(decisions)
        max_test_count = lax.div(
            jnp.minimum(step_end + test_pulls - 1, self.budget) - decisions.total_pulls, test_pulls
        )
        new_pulls = self.identifier.count_next_pulls(decisions, buffers, max_test_count)
        arm_pulls, stopping = decisions.arm_pulls + new_pulls, decisions.stopping
        decisions = decisions.replace(
            bounds=buffers.get_all_bounds(arm_pulls),
            total_pulls=decisions.total_pulls + new_pulls.sum(dtype=jnp.int32),
            stopping=stopping.replace(arm_pulls=WideCounter(stopping.arm_pulls.high, arm_pulls.astype(jnp.uint32))),
        )
        return self._apply_budget(self.identifier.update_decisions(decisions))

    def _apply_budget(self, decisions: Decisions) -> Decisions:
        """Stop the run if the pulls before its next test would exceed the budget."""
        next_total = decisions.total_pulls + self.identifier.count_pulls_per_test(decisions)
        is_exhausted = ~decisions.stopping.is_found & (next_total > self.budget)
        return decisions.replace(stopping=decisions.stopping.replace(is_budget_exhausted=is_exhausted))
