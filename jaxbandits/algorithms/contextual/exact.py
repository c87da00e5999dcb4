"""The base class of the exact kernel algorithms, and the baselines with full and with no communication."""

import abc
import contextlib
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.component import find_user_overrides
from jaxbandits.algorithms.contextual.algorithm import ClientContext, ContextualAlgorithm, Prediction, Pull, SyncTraffic
from jaxbandits.algorithms.contextual.exact_posterior import ExactPosterior
from jaxbandits.algorithms.contextual.kernel import MAX_POINTS, KernelUCB
from jaxbandits.algorithms.contextual.linear import LinUCB, NLinUCB, OneLinUCB
from jaxbandits.algorithms.contextual.pool_features import PoolFeatureUCB, compute_raw_sample_traffic
from jaxbandits.core.jax_compat import use_precision
from jaxbandits.core.pytree import static
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import get_row, repeat_rows, set_row
from jaxbandits.ops.matrices import round_up_size

_MAX_FACTORED_POOL_SIZE = 1024
_STEP_HOOKS = ("init", "predict", "radius", "learn", "pending", "sync", "get_awaited_clients", "curves", "report")


class ExactKernelUCB[StateT](KernelUCB[StateT]):
    """Base class of kernel algorithms that regress on all known samples, which clients send uncompressed.

    Round t takes O(K t²) time, and a run takes O(T²) memory. If the task has a small pool and no size limit is set,
    `prepare` substitutes the equivalent `PoolFeatureUCB`, whose cost per round is constant.
    """

    @abc.abstractmethod
    def create_linear_equivalent(self) -> LinUCB | None:
        """Return the linear algorithm that makes the same choices on the kernel's features, or None if none does."""

    @abc.abstractmethod
    def set_array_sizes(self, spec: ContextualSpec, round_count: int) -> ContextualSpec:
        """Return `spec` with the array sizes that `round_count` rounds require."""

    def prepare(self, spec: ContextualSpec) -> tuple[ContextualAlgorithm, ContextualSpec]:
        _, spec = super().prepare(spec)
        pool, linear, horizon = spec.task.pool, self.create_linear_equivalent(), int(spec.horizon)
        is_small_pool = pool is not None and len(pool) <= min(horizon / 2, _MAX_FACTORED_POOL_SIZE)
        # PoolFeatureUCB would not call the hooks that a user's subclass overrides.
        if linear is not None and is_small_pool and find_user_overrides(self).isdisjoint(_STEP_HOOKS):
            with use_precision(True) if spec.needs_float64 else contextlib.nullcontext():
                return PoolFeatureUCB.from_pool(linear, self.kernel, pool), spec
        return self, self.set_array_sizes(spec, -(-horizon // 64) * 64)

    def _validate_sample_count(self, sample_count: int, expression: str, remedy: str) -> None:
        """Raise ValueError if one model would hold more than `MAX_POINTS` samples. `expression` names that count."""
        if sample_count > MAX_POINTS:
            raise ValueError(
                f"{type(self).__name__} stores every sample, so {expression} must be at most {MAX_POINTS:,}; {remedy}"
            )


class OneKernelUCB(ExactKernelUCB[ExactPosterior]):
    """The baseline with full communication: each sample is sent to all clients, which share one exact kernel model.

    See `KernelUCB` for `kernel`, `alpha` and `ridge`.

    Args:
        capacity: The number of samples after which the model stops learning. By default there is no limit.
    """

    capacity: int | None = static(None)

    def create_linear_equivalent(self) -> LinUCB | None:
        return OneLinUCB(alpha=self.alpha, ridge=self.ridge) if self.capacity is None else None

    def set_array_sizes(self, spec: ContextualSpec, round_count: int) -> ContextualSpec:
        if self.capacity is None:
            self._validate_sample_count(round_count, "horizon", "set capacity, or use a Nyström method")
        return spec.replace(length=self._get_max_size("capacity", round_count))

    def init(self, spec: ContextualSpec) -> ExactPosterior:
        return ExactPosterior.empty(self.kernel, spec.task.dim, spec.length)

    def predict(
        self, state: ExactPosterior, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        return state.predict(arms, state.dictionary.embed(arms), self.ridge)

    def learn(self, state: ExactPosterior, context: ClientContext, pull: Pull) -> tuple[ExactPosterior, SyncTraffic]:
        return state.update(pull, self.ridge), compute_raw_sample_traffic(jnp.int32(1), context.facts)

    def report(self, state: ExactPosterior) -> dict[str, Array]:
        return {"refused": state.rejected_count}


class NKernelUCBState(NamedTuple):
    """An independent posterior [N, ...] for each client."""

    posteriors: ExactPosterior
    required_capacity: Array


class NKernelUCB(ExactKernelUCB[NKernelUCBState]):
    """The baseline without communication: each client fits an exact kernel model to its own samples.

    See `KernelUCB` for `kernel`, `alpha` and `ridge`.

    Args:
        capacity: The number of samples after which a client stops learning. By default there is no limit.
    """

    capacity: int | None = static(None)

    def create_linear_equivalent(self) -> LinUCB | None:
        return NLinUCB(alpha=self.alpha, ridge=self.ridge) if self.capacity is None else None

    def set_array_sizes(self, spec: ContextualSpec, round_count: int) -> ContextualSpec:
        max_capacity = self._get_max_size("capacity", round_count)
        if self.capacity is None:
            self._validate_sample_count(int(spec.horizon) // spec.num_agents, "horizon / num_agents", "set capacity")
        # The 30% margin over the mean number of samples per client makes growth rare under uniform arrivals.
        capacity = round_up_size(int(1.3 * spec.horizon / spec.num_agents))
        return spec.replace(capacity=min(capacity, max_capacity), max_capacity=max_capacity)

    def init(self, spec: ContextualSpec) -> NKernelUCBState:
        prior = ExactPosterior.empty(self.kernel, spec.task.dim, spec.capacity)
        return NKernelUCBState(repeat_rows(prior, spec.num_agents), jnp.int32(0))

    def predict(
        self, state: NKernelUCBState, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        posterior = get_row(state.posteriors, context.agent)
        return posterior.predict(arms, posterior.dictionary.embed(arms), self.ridge)

    def learn(self, state: NKernelUCBState, context: ClientContext, pull: Pull) -> tuple[NKernelUCBState, None]:
        posterior = get_row(state.posteriors, context.agent).update(pull, self.ridge)
        posteriors = set_row(state.posteriors, context.agent, posterior)
        return NKernelUCBState(posteriors, required_capacity=posterior.dictionary.size + 1), None

    def get_required_capacity(self, state: NKernelUCBState) -> Array:
        return state.required_capacity

    def report(self, state: NKernelUCBState) -> dict[str, Array]:
        return {"refused": state.posteriors.rejected_count.sum(dtype=jnp.int32)}
