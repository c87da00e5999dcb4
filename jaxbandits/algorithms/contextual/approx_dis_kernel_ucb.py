"""Approx-DisKernelUCB: synchronous kernel bandits with a Nyström dictionary that is resampled in every sync."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.contextual.algorithm import (
    ClientContext,
    Prediction,
    Pull,
    SyncTraffic,
    get_all_clients_mask,
)
from jaxbandits.algorithms.contextual.kernel import NystromUCB
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import (
    CompensatedSum,
    RidgeModel,
    compute_moments,
    count_true,
    get_row,
    indices,
    nystrom,
    repeat_rows,
    set_row,
)
from jaxbandits.ops.matrices import INITIAL_CAPACITY

_BLOCK_SIZE = INITIAL_CAPACITY
"""The number of history rows that are embedded at once. It divides the length of the history."""


class ApproxDisKernelUCBState(Struct):
    """The model of the last sync, each client's correction to it, and all samples."""

    dictionary: nystrom.Dictionary
    shared_model: RidgeModel
    corrections: RidgeModel
    """[N, ...]: each client's regression of the residuals of `shared_model`, on features that it whitens."""
    variance_sums: Array
    """[N]: the sum of σ² over each client's samples since the last sync, under `shared_model`."""
    history: Array
    """[T, d + 1]: each round's arm and reward."""
    is_triggered: Array
    required_capacity: Array
    rejected_count: Array
    """The number of points that did not fit into the dictionary."""


class ApproxDisKernelUCB(NystromUCB[ApproxDisKernelUCBState]):
    """Kernel UCB in which all clients sync together and sample a new Nyström dictionary from all data.

    Between syncs each client learns from its own samples. All clients sync when the sum of σ² over one client's new
    samples exceeds `threshold`. Each point of the whole history is then sampled with probability
    min(1, oversampling · σ²(x)) under the previous shared model, and every client embeds its history again.

    This is recalled from Li et al. (NeurIPS 2022). Sampled points are inserted in random order, which is our choice,
    so that a full dictionary holds a uniform subset of them. See `KernelUCB` for `kernel`, `alpha` and `ridge`, and
    `NystromUCB` for `tolerance`.

    Args:
        threshold: D, at least 0; it may be infinite. The default is 3 times that of `AsyncKernelUCB`, and at most
            0.4 · T / N.
        oversampling: q, above 0; it may be infinite. The default is (10 / N)^(1/4) times that of `AsyncKernelUCB`.
        capacity: The maximum number of points in the dictionary. By default the dictionary grows as needed.
    """

    threshold: Leaf = parameter(None, at_least=0, infinite=True)
    oversampling: Leaf = parameter(None, above=0, infinite=True)
    capacity: int | None = static(None)

    def get_default_factors(self, spec: ContextualSpec) -> tuple[float, float]:
        # Clients learn between syncs, so syncs can be rarer. The first dictionary samples the pulls of all N clients.
        return 3, (10 / spec.num_agents) ** 0.25

    def init(self, spec: ContextualSpec) -> ApproxDisKernelUCBState:
        return ApproxDisKernelUCBState(
            dictionary=nystrom.Dictionary.empty(self.kernel, spec.task.dim, spec.capacity),
            shared_model=RidgeModel.prior(spec.capacity, self.ridge),
            corrections=repeat_rows(RidgeModel.prior(spec.capacity, 1.0), spec.num_agents),
            variance_sums=jnp.zeros(spec.num_agents),
            history=jnp.zeros((spec.length, spec.task.dim + 1)),
            is_triggered=jnp.bool_(False),
            required_capacity=jnp.int32(0),
            rejected_count=jnp.int32(0),
        )

    def predict(
        self, state: ApproxDisKernelUCBState, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        features = state.dictionary.embed(arms)
        projection = state.shared_model.project(features)
        shared_means, whitened = projection[:, 0], projection[:, 1:]
        residual_variances = state.dictionary.unexplained(arms, features) / self.ridge
        mean_corrections, variances = get_row(state.corrections, context.agent).predict(whitened)
        intermediates = shared_means, whitened, residual_variances
        return Prediction(shared_means + mean_corrections, residual_variances + variances, intermediates)

    def learn(
        self, state: ApproxDisKernelUCBState, context: ClientContext, pull: Pull
    ) -> tuple[ApproxDisKernelUCBState, None]:
        shared_mean, whitened, residual_variance = pull.prediction.features
        correction, variance_sum = get_row((state.corrections, state.variance_sums), context.agent)
        variance_sum += residual_variance + jnp.square(whitened).sum()
        correction = correction.update(whitened, pull.reward - shared_mean)
        return state.replace(
            corrections=set_row(state.corrections, context.agent, correction),
            variance_sums=set_row(state.variance_sums, context.agent, variance_sum),
            history=set_row(state.history, context.time, jnp.append(pull.arm, pull.reward)),
            is_triggered=variance_sum > self.threshold,
        ), None

    def pending(self, state: ApproxDisKernelUCBState) -> Array:
        return state.is_triggered

    def sync(
        self, state: ApproxDisKernelUCBState, context: ClientContext
    ) -> tuple[ApproxDisKernelUCBState, SyncTraffic]:
        spec, priorities = context.facts, self._sample_priorities(state, context)
        dictionary, rejected_count = self._build_dictionary(state.history, priorities, spec)

        def add_moments(start: Array, rows: Array, mask: Array, sums: CompensatedSum) -> CompensatedSum:
            features = jnp.where(mask[:, None], dictionary.embed(rows[:, :-1]), 0)
            return sums.add(compute_moments(features, rows[:, -1]))

        def commit_sync(state: ApproxDisKernelUCBState, _: SyncTraffic) -> tuple[ApproxDisKernelUCBState, SyncTraffic]:
            zeros = CompensatedSum.zeros((spec.capacity, 1 + spec.capacity), float)
            sums = _fold_history(add_moments, zeros, state.history, context.time)
            client_count, dim, size = spec.num_agents, spec.task.dim, dictionary.size
            transfers = (
                (count_true(priorities < 1), dim),  # Upload: the sampled points.
                (client_count, dim * size),  # Download: the dictionary.
                (2 * client_count, spec.count_statistics_scalars(size)),  # Upload and download: the sums.
            )
            return self.init(spec).replace(
                dictionary=dictionary,
                shared_model=RidgeModel.fit(sums.value, self.ridge)[0],
                history=state.history,
                rejected_count=state.rejected_count + rejected_count,
            ), SyncTraffic.from_transfers(get_all_clients_mask(spec), *transfers, messages=4 * client_count)

        # If the dictionary overflowed and can grow, the sync stays pending and is retried with a larger capacity.
        can_commit = (rejected_count == 0) | (spec.capacity == spec.max_capacity)
        state = state.replace(required_capacity=jnp.int32(spec.capacity + 1))
        return lax.cond(can_commit, commit_sync, lambda *unchanged: unchanged, state, SyncTraffic.none(spec))

    def report(self, state: ApproxDisKernelUCBState) -> dict[str, Array]:
        return {"refused": state.rejected_count}

    def _sample_priorities(self, state: ApproxDisKernelUCBState, context: ClientContext) -> Array:
        """Return a priority [T] for each round: uniform in (0, 1) if its point is sampled, and infinite otherwise."""

        def sample_block(start: Array, rows: Array, mask: Array, priorities: Array) -> Array:
            _, variances = nystrom.posterior(state.dictionary, state.shared_model, rows[:, :-1], self.ridge)
            draws, times = context.draws.select_round(context.time), start + indices(_BLOCK_SIZE)
            is_sampled = mask & nystrom.leverage_sample(variances, draws.uniform("keep", times), self.oversampling)
            block_priorities = jnp.where(is_sampled, draws.uniform("order", times), jnp.inf)
            return lax.dynamic_update_slice_in_dim(priorities, block_priorities, start, 0)

        return _fold_history(sample_block, jnp.full(len(state.history), jnp.inf), state.history, context.time)

    def _build_dictionary(
        self, history: Array, priorities: Array, spec: ContextualSpec
    ) -> tuple[nystrom.Dictionary, Array]:
        """Insert the sampled points in order of priority. Also return the number of points that did not fit."""
        order = lax.sort_key_val(priorities, indices(len(priorities)))[1]

        def insert_point(rank: Array, carry: tuple[nystrom.Dictionary, Array]) -> tuple[nystrom.Dictionary, Array]:
            dictionary, rejected_count = carry
            point = get_row(history, get_row(order, rank))[:-1]
            dictionary, is_rejected = dictionary.offered(point, dictionary.embed(point), self.tolerance)
            return dictionary, rejected_count + is_rejected.astype(jnp.int32)

        empty = nystrom.Dictionary.empty(self.kernel, spec.task.dim, spec.capacity)
        return lax.fori_loop(jnp.int32(0), count_true(priorities < 1), insert_point, (empty, jnp.int32(0)))


def _fold_history[T](function: Callable[[Array, Array, Array, T], T], initial: T, history: Array, time: Array) -> T:
    """Fold `function(start, rows, mask, accumulator)` over blocks of `history`. `mask` selects rounds up to `time`."""

    def fold_block(block_index: Array, accumulator: T) -> T:
        start = block_index * _BLOCK_SIZE
        rows = lax.dynamic_slice_in_dim(history, start, _BLOCK_SIZE)
        return function(start, rows, start + indices(_BLOCK_SIZE) <= time, accumulator)

    return lax.fori_loop(jnp.int32(0), time // _BLOCK_SIZE + 1, fold_block, initial)
