"""The process for contextual problems. In each round, one of N clients pulls one of K arms with d features."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import (
    ClientContext,
    ContextualAlgorithm,
    Pull,
    SyncTraffic,
    get_active_client_mask,
)
from jaxbandits.core.padding import pad_array
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.tracing_errors import validate_state_structure
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.engine.process import Process, Workload
from jaxbandits.environments.contextual.environment import ContextualInstance
from jaxbandits.environments.contextual.task import Offer
from jaxbandits.ops import CompensatedSum, RandomStream, find_first_true, get_row, indices, set_row
from jaxbandits.ops.matrices import INITIAL_CAPACITY, round_up_size
from jaxbandits.processes.counters import SyncCounters, WaitingTime
from jaxbandits.processes.faults import FaultKind, FirstFault
from jaxbandits.processes.metrics import MetricValues, NamedMetrics, drop_curves, evaluate_metrics
from jaxbandits.results.result import WAITING_TIME
from jaxbandits.results.statistics import MAX_AGENT_REGRET

CONTEXTUAL_METRICS = ("agent_regret", "agent_pulls", MAX_AGENT_REGRET)
"""The built-in curves that a job can request."""
TIE_MARGIN = 1e-6
"""Scores within this relative distance of the maximum are tied. Otherwise rounding would decide for an empty model."""

_ROUNDS_BETWEEN_SYNC_PASSES = 8


class ContextualState(Struct):
    """The state of one contextual run between two rounds, as `Simulation.init` and `Simulation.step` return it.

    `time`, `done` and `learner` are public. The other fields are internal; read totals with `Simulation.metrics`.
    """

    time: Array
    """int32: the number of completed rounds."""
    horizon: Array
    """int32: the total number of rounds."""
    agent: Array
    """int32: the client that was active in the last round."""
    task_state: PyTree
    """The parameters that the task drew for this run. The algorithm cannot read them."""
    learner: PyTree
    """The algorithm's state."""
    pulls: Array
    """int32 [N]: the number of pulls of each client."""
    regret: CompensatedSum
    """[N]: the cumulative regret of each client."""
    counters: SyncCounters
    waiting_time: WaitingTime | None
    """None if the environment has no response times."""
    fault: FirstFault

    @property
    def done(self) -> Array:
        """bool: whether the run has reached its horizon."""
        return self.time >= self.horizon


class ContextualRoundInfo(Struct):
    """The record of one contextual round, which `Simulation.step` returns as `info`."""

    agent: Array
    """int32: the active client."""
    choice: Array
    """int32: the index of the pulled arm among the K arms offered in this round."""
    arm: Array
    """float [d]: the features of the pulled arm."""
    mean: Array
    """float: the mean reward that the client predicted for the pulled arm, before the pull."""
    variance: Array
    """float: the variance of that prediction."""
    reward: Array
    """float: the observed reward."""
    regret: Array
    """float: the highest true mean among the offered arms, minus the true mean of the pulled arm."""
    messages: Array
    """uint32: the number of messages sent in this round, including those of a sync at its end."""
    waiting_time: Array | None = None
    """float: the time for which this round's syncs waited, or None if the environment has no response times."""


class ContextualSnapshot(Struct):
    """The argument of a metric function in a contextual problem: one run at one recording time.

    Pass the function to `simulate` in `metrics`. It is traced by JAX, and must return an array of fixed shape.
    N is the number of clients.
    """

    time: Array
    """int32: the number of completed rounds."""
    agent_pulls: Array
    """int32 [N]: the number of pulls of each client."""
    agent_regret: Array
    """float [N]: the cumulative regret of each client."""
    learner: PyTree
    """The algorithm's state. Its arrays may grow during a run, so a metric's shape must not depend on their sizes."""


class ContextualProcess(Process[ContextualState]):
    """A prepared contextual algorithm, bound to an instance. Its syncs are the deferred work of `Process`."""

    algorithm: ContextualAlgorithm
    instance: ContextualInstance
    metrics: NamedMetrics = static(())
    """The additional curves to record."""

    @property
    def lockstep(self) -> bool:  # type: ignore[override]
        # This depends on the maximum capacity, so that it does not change when the buffers grow.
        return self.instance.spec.max_capacity == 0

    @property
    def workload(self) -> Workload:
        return Workload.LARGE_MATRICES if self.algorithm.is_large(self.instance.spec) else Workload.SMALL_MATRICES

    @property
    def needs_blas(self) -> bool:
        return self.algorithm.is_kernel_method

    @property
    def needs_float64(self) -> Leaf:
        spec = self.instance.spec
        return spec.needs_float64 or self.algorithm.needs_float64(spec)

    @property
    def phase_period(self) -> int | None:
        return _ROUNDS_BETWEEN_SYNC_PASSES if self.algorithm.has_sync else None

    def init(self, key: Array) -> ContextualState:
        spec = self.instance.spec
        return ContextualState(
            time=jnp.int32(0),
            horizon=jnp.asarray(spec.horizon),
            agent=jnp.int32(0),
            task_state=self.instance.task.init(RandomStream.from_key(key, "environment")),
            learner=self.algorithm.init(spec),
            pulls=jnp.zeros(spec.num_agents, jnp.int32),
            regret=CompensatedSum.zeros((spec.num_agents,), float),
            counters=SyncCounters.zeros(spec.num_agents),
            waiting_time=None if self.instance.response_times is None else WaitingTime.zeros(),
            fault=FirstFault.init(),
        )

    def advance(self, state: ContextualState, key: Array, until: Array) -> tuple[ContextualState, ContextualRoundInfo]:
        draws = self.get_round_draws(state, key)
        return self.finish_round(state, key, *self.begin_round(state, key, draws), draws)

    def get_round_draws(self, state: ContextualState, key: Array) -> RandomStream:
        """Return the environment's random stream for the next round."""
        return RandomStream.from_key(key, "environment").select_round(state.time)

    def begin_round(self, state: ContextualState, key: Array, draws: RandomStream) -> tuple[ClientContext, Offer]:
        """Draw the active client and the offered arms of the next round."""
        instance = self.instance
        agent = instance.arrivals.client(state.time, draws, instance.spec.num_agents)
        context = ClientContext(instance.spec, state.time, agent, RandomStream.from_key(key, "learner"))
        return context, instance.task.offer(state.task_state, draws)

    def finish_round(
        self, state: ContextualState, key: Array, context: ClientContext, offer: Offer, draws: RandomStream
    ) -> tuple[ContextualState, ContextualRoundInfo]:
        """Complete the round that `begin_round` has drawn, from the choice of an arm on."""
        instance, agent = self.instance, context.agent
        predictions = self.algorithm.predict(state.learner, context, offer.arms, offer.members)
        scores = predictions.means + self.algorithm.radius(state.learner, context) * _safe_sqrt(predictions.variances)
        max_score = jax.lax.stop_gradient(scores).max()
        choice = find_first_true(scores >= max_score - TIE_MARGIN * jnp.abs(max_score))

        arm, true_mean, prediction = get_row((offer.arms, offer.means, predictions), choice)
        reward = instance.task.reward(true_mean, draws)
        learner, traffic = self.algorithm.learn(state.learner, context, Pull(arm, reward, prediction))
        validate_state_structure(state.learner, learner, self.algorithm, "learn")

        # The product with 0 makes regret NaN if any score or true mean is not finite.
        regret = jnp.where(instance.valid, offer.means.max() - true_mean + 0 * (scores + offer.means).sum(), jnp.nan)
        pull_count, cumulative_regret = get_row((state.pulls, state.regret), agent)
        messages = jnp.uint32(0) if traffic is None else traffic.messages
        next_state = state.replace(
            time=state.time + 1,
            agent=agent,
            learner=learner,
            pulls=set_row(state.pulls, agent, pull_count + 1),
            regret=set_row(state.regret, agent, cumulative_regret.add(regret)),
            counters=state.counters.begin_round(agent).add_traffic(traffic, agent),
            waiting_time=None if state.waiting_time is None else state.waiting_time.begin_round(),
            fault=state.fault.update(state.time, {FaultKind.NOT_FINITE: ~jnp.isfinite(regret)}),
        )
        info = ContextualRoundInfo(agent, choice, arm, prediction.means, prediction.variances, reward, regret, messages)
        return self._add_waiting_time(next_state, context, traffic, key), info

    def has_deferred_work(self, state: ContextualState) -> Array:
        return self.algorithm.pending(state.learner)

    def run_deferred_work(self, state: ContextualState, key: Array) -> ContextualState:
        context = ClientContext(self.instance.spec, state.time - 1, state.agent, RandomStream.from_key(key, "learner"))
        learner, traffic = self.algorithm.sync(state.learner, context)
        validate_state_structure(state.learner, learner, self.algorithm, "sync")
        state = state.replace(learner=learner, counters=state.counters.add_traffic(traffic, state.agent))
        return self._add_waiting_time(state, context, traffic, key)

    def step(self, state: ContextualState, key: Array, until: Array) -> tuple[ContextualState, ContextualRoundInfo]:
        next_state, info = super().step(state, key, until)
        # The record of `advance` lacks the costs of the sync.
        return next_state, info.replace(
            messages=next_state.counters.messages.low - state.counters.messages.low,
            waiting_time=None if next_state.waiting_time is None else next_state.waiting_time.in_round,
        )

    def get_required_capacity(self, state: ContextualState) -> Array | None:
        spec, required = self.instance.spec, self.algorithm.get_required_capacity(state.learner)
        if required is None:
            return None
        return jnp.where((required > spec.capacity) & (spec.capacity < spec.max_capacity), required, 0)

    def grow_capacity(self, capacity: int) -> Self:
        spec, min_capacity = self.instance.spec, INITIAL_CAPACITY // 2
        rounded = min_capacity if capacity <= min_capacity else round_up_size(capacity)
        return self.replace(instance=self.instance.replace(spec=spec.replace(capacity=min(rounded, spec.max_capacity))))

    def get_metrics(self, state: ContextualState) -> MetricValues:
        counters, breakdowns = state.counters, self._compute_breakdowns(state)
        snapshot = ContextualSnapshot(state.time, learner=state.learner, **breakdowns)
        values: MetricValues = {
            "regret": state.regret.value.sum(),
            "messages": counters.messages,
            "contacts": counters.contacts,
            "scalars": counters.scalars,
            "syncs": counters.syncs,
            **self.algorithm.curves(state.learner),
            **evaluate_metrics(self.metrics, snapshot, breakdowns | {MAX_AGENT_REGRET: state.regret.value.max()}),
        }
        if state.waiting_time is None:
            return values
        if WAITING_TIME in values:
            raise ValueError(
                f"an environment with response_times records {WAITING_TIME!r}; "
                "rename the metric or the algorithm's curve that has this name"
            )
        return values | {WAITING_TIME: jnp.where(self.instance.valid, state.waiting_time.total.value, jnp.nan)}

    def get_final_metrics(self, state: ContextualState) -> MetricValues:
        values = self._compute_breakdowns(state) | self.algorithm.report(state.learner) | state.fault.get_metrics()
        return drop_curves(values, self.metrics)

    def _add_waiting_time(
        self, state: ContextualState, context: ClientContext, traffic: SyncTraffic | None, key: Array
    ) -> ContextualState:
        """Return `state` with the waiting time of `traffic`, which the algorithm reported in the round of `context`."""
        distribution, client_count = self.instance.response_times, self.instance.spec.num_agents
        if distribution is None or state.waiting_time is None or traffic is None:
            return state
        draws = RandomStream.from_key(key, "response times").select_round(context.time)
        response_times = distribution.sample(context.time, draws.select_agent(indices(client_count)))
        response_times = _validate_client_array(response_times, client_count, distribution, "sample").astype(float)
        is_awaited = self.algorithm.get_awaited_clients(state.learner, context, traffic)
        is_awaited = _validate_client_array(is_awaited, client_count, self.algorithm, "get_awaited_clients")
        is_awaited = (is_awaited.astype(bool) | get_active_client_mask(context)) & (traffic.messages > 0)
        waiting_time = state.waiting_time.add_sync(is_awaited, jnp.where(response_times >= 0, response_times, jnp.nan))
        fault = state.fault.update(context.time, {FaultKind.NOT_FINITE: ~jnp.isfinite(waiting_time.total.value)})
        return state.replace(waiting_time=waiting_time, fault=fault)

    def _compute_breakdowns(self, state: ContextualState) -> dict[str, Array]:
        """Return the per-client totals, padded to the largest number of clients in the job."""
        shape = (self.instance.reported_agents,)
        return {"agent_regret": pad_array(state.regret.value, shape), "agent_pulls": pad_array(state.pulls, shape)}


def _validate_client_array(values: Array, client_count: int, component: Struct, hook: str) -> Array:
    """Return `values`, which `hook` of `component` returned, or raise a ValueError unless their shape is [N]."""
    values = jnp.asarray(values)
    if values.shape != (client_count,):
        raise ValueError(
            f"{type(component).__name__}.{hook} must return one entry for each of num_agents={client_count}, "
            f"but returns shape {values.shape}"
        )
    return values


def _safe_sqrt(variances: Array) -> Array:
    """Return the square root, with a finite gradient at 0."""
    return jnp.sqrt(jnp.where(variances == 0, jnp.finfo(variances.dtype).tiny, variances))
