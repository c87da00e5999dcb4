"""DisKernelUCB: synchronous kernel bandits that exchange raw samples."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.contextual.algorithm import ClientContext, Prediction, Pull, SyncTraffic
from jaxbandits.algorithms.contextual.dis_lin_ucb import DisLinUCB
from jaxbandits.algorithms.contextual.exact import ExactKernelUCB
from jaxbandits.algorithms.contextual.exact_posterior import ExactPosterior
from jaxbandits.algorithms.contextual.linear import LinUCB
from jaxbandits.algorithms.contextual.pool_features import compute_raw_sample_traffic
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.validation import parameter
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import get_row, indices, matmul, repeat_rows, set_row

_INITIAL_BUFFER_CAPACITY = 32


class DisKernelUCBState(Struct):
    """The posterior of all samples, and each client's samples since the last sync."""

    central: ExactPosterior
    """The posterior of all samples. Clients use only its first `shared_count` coordinates."""
    shared_count: Array
    """The number of rounds up to the last sync. A sync advances this count instead of copying samples."""
    unsent: ExactPosterior
    """[N, ...]: each client's unsent samples, under the posterior covariance given the shared samples."""
    unsent_features: Array
    """[N, T, C]: the shared coordinates of each client's unsent samples."""
    log_det_gains: Array
    """[N]: Σ log(1 + σ²) over each client's unsent samples."""
    required_capacity: Array
    forced_sync_count: Array


class DisKernelUCB(ExactKernelUCB[DisKernelUCBState]):
    """Exact kernel UCB in which all clients sync together and exchange their raw samples.

    All clients sync when one client has n unsent samples with n · Σ log(1 + σ²(x)) > threshold.

    This is the exact baseline of Li et al. (NeurIPS 2022), with the trigger from third-party code. See `KernelUCB` for
    `kernel`, `alpha` and `ridge`.

    Args:
        threshold: D, at least 0; it may be infinite.
        buffer: The number of unsent samples of one client that forces a sync. By default there is no limit.
    """

    threshold: float = parameter(5.0, at_least=0, infinite=True)
    _: KW_ONLY
    buffer: int | None = static(None)

    def create_linear_equivalent(self) -> LinUCB | None:
        return DisLinUCB(self.threshold, alpha=self.alpha, ridge=self.ridge) if self.buffer is None else None

    def set_array_sizes(self, spec: ContextualSpec, round_count: int) -> ContextualSpec:
        self._validate_sample_count(round_count, "horizon", "use a Nyström method")
        max_capacity = self._get_max_size("buffer", round_count)
        capacity = min(_INITIAL_BUFFER_CAPACITY, max_capacity)
        return spec.replace(length=round_count, capacity=capacity, max_capacity=max_capacity)

    def init(self, spec: ContextualSpec) -> DisKernelUCBState:
        prior = ExactPosterior.empty(self.kernel, spec.task.dim, spec.capacity)
        client_row = prior, jnp.zeros((spec.length, spec.capacity)), jnp.zeros(())
        unsent, unsent_features, log_det_gains = repeat_rows(client_row, spec.num_agents)
        zero = jnp.int32(0)
        return DisKernelUCBState(
            central=ExactPosterior.empty(self.kernel, spec.task.dim, spec.length),
            shared_count=zero,
            unsent=unsent,
            unsent_features=unsent_features,
            log_det_gains=log_det_gains,
            required_capacity=zero,
            forced_sync_count=zero,
        )

    def predict(
        self, state: DisKernelUCBState, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        # Condition on the shared samples first, and then on the client's unsent samples.
        features = state.central.dictionary.embed(arms)
        local, unsent_features = get_row((state.unsent, state.unsent_features), context.agent)
        shared = state.central.predict(arms, _keep_leading(features, state.shared_count), self.ridge)
        covariances = self.kernel.matrix(arms, local.dictionary.points) - matmul(shared.features, unsent_features)
        local_features = _keep_leading(local.dictionary.factor.solve(covariances), local.dictionary.size)
        variances = jnp.maximum(shared.variances - jnp.square(local_features).sum(-1) / self.ridge, 0)
        central = state.central.predict(arms, features, self.ridge)
        means = shared.means + matmul(local_features, local.whitened_rewards)
        return Prediction(means, variances, (local_features, central))

    def learn(
        self, state: DisKernelUCBState, context: ClientContext, pull: Pull
    ) -> tuple[DisKernelUCBState, SyncTraffic]:
        client, (local_features, central_prediction) = context.agent, pull.prediction.features
        local, log_det_gain = get_row((state.unsent, state.log_det_gains), client)
        column = _keep_leading(central_prediction.features, state.shared_count)[None, :, None]
        column_start = client, jnp.int32(0), local.dictionary.size
        unsent_features = lax.dynamic_update_slice(state.unsent_features, column, column_start)
        local = local.update(pull.replace(prediction=pull.prediction.replace(features=local_features)), self.ridge)
        log_det_gain += jnp.log1p(pull.prediction.variances)
        unsent, log_det_gains = set_row((state.unsent, state.log_det_gains), client, (local, log_det_gain))

        unsent_count = local.dictionary.size
        is_due = unsent_count.astype(float) * log_det_gain > self.threshold
        is_forced = jnp.bool_(False) if self.buffer is None else ~is_due & (unsent_count >= self.buffer)
        is_sync = is_due | is_forced
        # Resetting the sizes clears the buffers: entries past a size are masked when read, and overwritten before use.
        factor = unsent.dictionary.factor.replace(size=jnp.where(is_sync, 0, unsent.dictionary.size))
        new_state = DisKernelUCBState(
            central=state.central.update(pull.replace(prediction=central_prediction), self.ridge),
            shared_count=jnp.where(is_sync, context.time + 1, state.shared_count),
            unsent=unsent.replace(dictionary=unsent.dictionary.replace(factor=factor)),
            unsent_features=unsent_features,
            log_det_gains=jnp.where(is_sync, 0, log_det_gains),
            required_capacity=jnp.where(is_sync, 0, unsent_count + 1),
            forced_sync_count=state.forced_sync_count + is_forced.astype(jnp.int32),
        )
        sent_count = jnp.where(is_sync, context.time + 1 - state.shared_count, 0)
        return new_state, compute_raw_sample_traffic(sent_count, context.facts)

    def get_required_capacity(self, state: DisKernelUCBState) -> Array:
        return state.required_capacity

    def report(self, state: DisKernelUCBState) -> dict[str, Array]:
        return {"forced_syncs": state.forced_sync_count}


def _keep_leading(features: Array, count: Array) -> Array:
    """Set all but the first `count` entries along the last axis of `features` to zero."""
    return jnp.where(jnp.broadcast_to(indices(features.shape[-1]) < count, features.shape), features, 0)
