"""Async-KernelUCB: asynchronous kernel bandits with a Nyström dictionary that only grows."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.contextual.algorithm import (
    ClientContext,
    ContextualAlgorithm,
    Prediction,
    Pull,
    SyncTraffic,
    get_active_client_mask,
)
from jaxbandits.algorithms.contextual.kernel import NystromUCB
from jaxbandits.algorithms.contextual.round_queues import RoundQueues
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import get_row, indices, nystrom, repeat_rows, set_row
from jaxbandits.ops.versioned_ridge import MAX_UPDATE_SIZE, ModelVersion, count_max_blocks

_INITIAL_CAPACITY, _MIN_GROWN_CAPACITY = 512, 4096
"""`spec.capacity` bounds both the dictionary's points and the blocks of all models. Unused capacity costs memory but
little time, so one large increase replaces several compilations."""

type _SamplingCarry = tuple[Array, Array, nystrom.Dictionary, Array]
type _UploadCarry = tuple[Array, Array, nystrom.Statistics]


class AsyncKernelUCBState(Struct):
    """The server's model, each client's frozen copy of it, and the samples that are not yet uploaded."""

    dictionary: nystrom.Dictionary
    """The server's dictionary. Clients share it, since points added after their last sync change no prediction."""
    statistics: nystrom.Statistics
    """The server's model, whose pool of blocks also holds the clients' versions."""
    versions: ModelVersion
    """[N, ...]: the version of the server's model at each client's last sync."""
    variance_sums: Array
    """[N]: the sum of σ² over each client's unsent samples, under its frozen model."""
    history: Array
    """[T, d + 2]: each round's arm, its reward, and the uniform draw that decides whether the arm is sampled."""
    unsent: RoundQueues
    candidates: RoundQueues
    """The unsent rounds that pass the sampling test with the client's σ², an upper bound on the server's σ²."""
    is_triggered: Array
    required_capacity: Array
    rejected_count: Array
    """The number of points that did not fit into the dictionary."""
    forced_sync_count: Array


class AsyncKernelUCB(NystromUCB[AsyncKernelUCBState]):
    """Kernel UCB in which each client predicts from a frozen Nyström model and syncs with the server independently.

    A client syncs when the sum of σ² over its unsent samples exceeds `threshold`. It then:

    1. downloads the server's model;
    2. adds each unsent point to the dictionary with probability min(1, oversampling · σ²(x)) under that model;
    3. uploads the sums of its embedded samples, and freezes the resulting model.

    This is a reconstruction of Li, Wang, Wang and Wang (ICLR 2023). The trigger and the statistics are from their
    slides, and the rest of the protocol is recalled. See `KernelUCB` for `kernel`, `alpha` and `ridge`, and
    `NystromUCB` for `tolerance`.

    Args:
        threshold: D, at least 0; it may be infinite. Keep N · D · ridge well below the horizon T, because a client does
            not learn before its first sync. The default is min(d · (T / N)^(2/3) / 16, 2^d, 0.4 · T / N).
        oversampling: q, above 0; it may be infinite. The default is max((2 / d)^1.5, 2 · sqrt((d + 1) / T)). On a
            pool of n arms with 10 n² ≤ T (d + 1), it is 8, and the default `threshold` takes d = 1.
        capacity: The maximum number of points in the dictionary. By default the dictionary grows as needed.
        buffer: The number of unsent samples that forces a client to sync. By default there is no limit.

    Examples:
        >>> import jaxbandits as jb
        >>> algorithm = jb.AsyncKernelUCB(threshold=5, kernel=jb.kernels.Matern(length_scale=0.5))
    """

    threshold: Leaf = parameter(None, at_least=0, infinite=True)
    oversampling: Leaf = parameter(None, above=0, infinite=True)
    capacity: int | None = static(None)
    _: KW_ONLY
    buffer: int | None = parameter(None, at_least=1, kind=int)

    def prepare(self, spec: ContextualSpec) -> tuple[ContextualAlgorithm, ContextualSpec]:
        algorithm, spec = super().prepare(spec)
        max_point_count = spec.max_capacity
        max_capacity = max(max_point_count, count_max_blocks(max_point_count, spec.num_agents))
        spec = spec.replace(capacity=min(_INITIAL_CAPACITY, max_capacity), max_capacity=max_capacity)
        return algorithm.replace(capacity=max_point_count), spec

    def init(self, spec: ContextualSpec) -> AsyncKernelUCBState:
        point_count = min(spec.capacity, self.capacity or spec.capacity)
        block_count = min(spec.capacity, count_max_blocks(point_count, spec.num_agents))
        statistics, zero = nystrom.Statistics.empty(point_count, self.ridge, block_count), jnp.int32(0)
        queues = RoundQueues.empty(spec.num_agents, spec.length)
        return AsyncKernelUCBState(
            dictionary=nystrom.Dictionary.empty(self.kernel, spec.task.dim, point_count),
            statistics=statistics,
            versions=repeat_rows(statistics.model.version, spec.num_agents),
            variance_sums=jnp.zeros(spec.num_agents),
            history=jnp.zeros((spec.length, spec.task.dim + 2)),
            unsent=queues,
            candidates=queues,
            is_triggered=jnp.bool_(False),
            required_capacity=zero,
            rejected_count=zero,
            forced_sync_count=zero,
        )

    def predict(
        self, state: AsyncKernelUCBState, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        model = state.statistics.model.replace(version=get_row(state.versions, context.agent))
        return Prediction(*nystrom.posterior(state.dictionary, model, arms, self.ridge))

    def learn(self, state: AsyncKernelUCBState, context: ClientContext, pull: Pull) -> tuple[AsyncKernelUCBState, None]:
        client, time, variance = context.agent, context.time, pull.prediction.variances
        uniform = context.draws.select_round(time).uniform("keep")
        is_candidate = nystrom.leverage_sample(variance, uniform, self.oversampling)
        unsent, unsent_count = state.unsent.append_round(client, time)
        candidates, candidate_count = state.candidates.append_round(client, time, is_candidate)
        variance_sum = get_row(state.variance_sums, client) + variance
        is_due = variance_sum > self.threshold
        is_forced = jnp.bool_(False) if self.buffer is None else ~is_due & (unsent_count >= self.buffer)
        required_capacity = self._compute_required_capacity(state, candidate_count, context.facts)
        return state.replace(
            variance_sums=set_row(state.variance_sums, client, variance_sum),
            history=set_row(state.history, time, jnp.concatenate([pull.arm, pull.reward[None], uniform[None]])),
            unsent=unsent,
            candidates=candidates,
            is_triggered=is_due | is_forced,
            required_capacity=jnp.where(is_due | is_forced, required_capacity, 0),
            forced_sync_count=state.forced_sync_count + is_forced.astype(jnp.int32),
        ), None

    def pending(self, state: AsyncKernelUCBState) -> Array:
        return state.is_triggered

    def sync(self, state: AsyncKernelUCBState, context: ClientContext) -> tuple[AsyncKernelUCBState, SyncTraffic]:
        client, dim = context.agent, context.facts.task.dim
        dictionary, rejected_count = self._extend_dictionary(state, client)
        statistics = self._upload_samples(state, client, dictionary)
        old_size, new_size = state.dictionary.size, dictionary.size
        old_sums_size, new_sums_size = map(context.facts.count_statistics_scalars, (old_size, new_size))
        message_sizes = (
            old_size * dim + old_sums_size,  # Download: the dictionary and the server's sums.
            (new_size - old_size) * dim + new_sums_size,  # Upload: the new points and the client's sums.
            new_sums_size,  # Download: the updated sums.
        )
        return state.replace(
            dictionary=dictionary,
            statistics=statistics,
            versions=set_row(state.versions, client, statistics.model.version),
            variance_sums=set_row(state.variance_sums, client, 0),
            unsent=state.unsent.clear_queue(client),
            candidates=state.candidates.clear_queue(client),
            is_triggered=jnp.bool_(False),
            rejected_count=rejected_count,
        ), SyncTraffic.from_transfers(get_active_client_mask(context), *((1, size) for size in message_sizes))

    def report(self, state: AsyncKernelUCBState) -> dict[str, Array]:
        return {"refused": state.rejected_count, "forced_syncs": state.forced_sync_count}

    def _compute_required_capacity(
        self, state: AsyncKernelUCBState, candidate_count: Array, spec: ContextualSpec
    ) -> Array:
        """Return the capacity that a sync with `candidate_count` candidates requires, or 0 if it cannot overflow."""
        point_count = jnp.clip(state.dictionary.size + candidate_count, 1, self.capacity)
        required = jnp.maximum(point_count, state.statistics.count_required_blocks(point_count))
        return jnp.where(
            required > spec.capacity, jnp.maximum(required, min(_MIN_GROWN_CAPACITY, spec.max_capacity)), 0
        )

    def _extend_dictionary(self, state: AsyncKernelUCBState, client: Array) -> tuple[nystrom.Dictionary, Array]:
        """Sample the candidates of `client`, oldest first. Return the new dictionary and `rejected_count`."""
        queues = state.candidates

        def sample_candidate(carry: _SamplingCarry) -> _SamplingCarry:
            remaining_count, time, dictionary, rejected_count = carry
            row = get_row(state.history, time)
            point, features = row[:-2], dictionary.embed(row[:-2])
            # A point added earlier in this loop does not change σ², because the statistics are not yet updated.
            _, variance = dictionary.predict(state.statistics.model, point, features, self.ridge)
            is_sampled = nystrom.leverage_sample(variance, row[-1], self.oversampling)
            dictionary, is_rejected = dictionary.offered(point, features, self.tolerance, is_sampled)
            remaining_count, time = remaining_count - 1, queues.get_next_round(time)
            return remaining_count, time, dictionary, rejected_count + is_rejected.astype(jnp.int32)

        initial = queues.get_length(client), queues.get_first_round(client), state.dictionary, state.rejected_count
        return lax.while_loop(lambda carry: carry[0] > 0, sample_candidate, initial)[2:]

    def _upload_samples(
        self, state: AsyncKernelUCBState, client: Array, dictionary: nystrom.Dictionary
    ) -> nystrom.Statistics:
        """Return the server's statistics with the unsent samples of `client` added, as `dictionary` embeds them."""
        queues = state.unsent

        def add_batch(carry: _UploadCarry) -> _UploadCarry:
            remaining_count, time, statistics = carry
            time, times = lax.scan(
                lambda time, _: (queues.get_next_round(time), time), time, length=MAX_UPDATE_SIZE, unroll=True
            )
            rows, mask = state.history[times], indices(MAX_UPDATE_SIZE) < remaining_count
            features = dictionary.embed(rows[:, :-2])
            statistics = statistics.add_samples(features, rows[:, -2], mask, dictionary.size, state.versions)
            return remaining_count - MAX_UPDATE_SIZE, time, statistics

        initial = queues.get_length(client), queues.get_first_round(client), state.statistics
        return lax.while_loop(lambda carry: carry[0] > 0, add_batch, initial)[2]
