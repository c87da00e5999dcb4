"""Exact kernel regression on a finite pool of arms, as linear regression on a factor of the pool's kernel matrix."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import (
    ClientContext,
    ContextualAlgorithm,
    Prediction,
    Pull,
    SyncTraffic,
    get_all_clients_mask,
)
from jaxbandits.algorithms.contextual.linear import LinUCB, LinUCBState
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import get_array_module
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.environments.contextual.task import gather_rows
from jaxbandits.ops import kernels


def compute_raw_sample_traffic(sample_count: Array, spec: ContextualSpec) -> SyncTraffic:
    """Return the cost of uploading `sample_count` raw samples and sending them to the other clients; zero for none."""
    is_sync = sample_count > 0
    messages = jnp.where(is_sync, 2 * spec.num_agents, 0)
    transfer = sample_count, spec.num_agents * (spec.task.dim + 1)
    return SyncTraffic.from_transfers(get_all_clients_mask(spec) & is_sync, transfer, messages=messages)


class PoolFeatureUCB(ContextualAlgorithm[LinUCBState]):
    """Runs `linear` with each arm replaced by its row of `features`, and charges communication for raw samples."""

    is_kernel_method = True

    linear: LinUCB
    features: Leaf
    """[n, n] for a pool of n arms. The inner products of the rows are the kernel values."""

    @classmethod
    def from_pool(cls, linear: LinUCB, kernel: kernels.Kernel, pool: Leaf) -> Self:
        """Compute `features` from the eigendecomposition of the kernel matrix of `pool` [n, d]."""
        kernel_matrix = kernel(jnp.asarray(pool), jnp.asarray(pool))
        xp = get_array_module(kernel_matrix)
        eigenvalues, eigenvectors = xp.linalg.eigh(xp.asarray(kernel_matrix, float))
        return cls(linear, eigenvectors * xp.sqrt(xp.maximum(eigenvalues, 0))[None])

    def is_large(self, spec: ContextualSpec) -> bool:
        return self.linear.is_large(self._get_feature_spec(spec))

    def needs_float64(self, spec: ContextualSpec) -> bool | Array:
        task = spec.task.replace(largest_norm=(self.features**2).sum(axis=1).max() ** 0.5)
        return self.linear.needs_float64(spec.replace(task=task))

    def init(self, spec: ContextualSpec) -> LinUCBState:
        return self.linear.init(self._get_feature_spec(spec))

    def predict(
        self, state: LinUCBState, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        assert pool_indices is not None
        features = gather_rows(self.features, pool_indices)
        return self.linear.predict(state, context, features).replace(features=features)

    def radius(self, state: LinUCBState, context: ClientContext) -> float | Array:
        return self.linear.radius(state, context)

    def learn(self, state: LinUCBState, context: ClientContext, pull: Pull) -> tuple[LinUCBState, SyncTraffic | None]:
        state, traffic = self.linear.learn(state, context, pull.replace(arm=pull.prediction.features))
        return state, None if traffic is None else compute_raw_sample_traffic(jnp.int32(1), context.facts)

    def pending(self, state: LinUCBState) -> Array:
        return self.linear.pending(state)

    def sync(self, state: LinUCBState, context: ClientContext) -> tuple[LinUCBState, SyncTraffic | None]:
        new_state, traffic = self.linear.sync(state, context.replace(facts=self._get_feature_spec(context.facts)))
        if traffic is None:
            return new_state, None
        return new_state, compute_raw_sample_traffic(new_state.server.count - state.server.count, context.facts)

    def _get_feature_spec(self, spec: ContextualSpec) -> ContextualSpec:
        """Return `spec` with the dimension of `features`."""
        return spec.replace(task=spec.task.replace(dim=self.features.shape[1]))
