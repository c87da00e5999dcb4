"""The `ContextualAlgorithm` base class, and the types that its hooks receive and return."""

import abc
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import PyTree
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import RandomStream, WideCounter, one_hot

MAX_FLOAT32_CONDITION = 1e6
"""The largest horizon · k(x, x) / ridge at which float32 rounding errors stay well below the ridge."""

_LIMIT_DESCRIPTIONS = {
    "refused": "the capacity limit excluded points",
    "forced_syncs": "the buffer limit forced syncs",
}
"""The counters in `ContextualAlgorithm.report` that cause a warning when they are positive."""


class ClientContext(Struct):
    """The current round and its active client, as passed to the hooks of a `ContextualAlgorithm`.

    Attributes:
        facts: The public description of the problem: `horizon`, `num_agents` (N), and `task` with `dim` (d),
            `num_arms` (K), `noise_scale`, `largest_norm` and `pool`.
        time: int32 scalar: the index of the round, from 0.
        agent: int32 scalar: the index of the active client, which is the only client that pulls in this round.
        draws: The algorithm's random stream, which is independent of the environment's. It is the same in every
            round, so use `draws.select_round(time).key()` for a fresh JAX key.
    """

    facts: ContextualSpec
    time: Array
    agent: Array
    draws: RandomStream


class Prediction(Struct):
    """The active client's reward estimates, as returned by `ContextualAlgorithm.predict`.

    Attributes:
        means: float [K]: the estimated mean reward of each offered arm.
        variances: float [K]: the variance of each estimate, at least 0.
        features: An optional pytree of arrays [K, ...]. `learn` receives the row of the pulled arm in
            `pull.prediction.features`, so intermediate results of `predict` need not be computed twice.
    """

    means: Array
    variances: Array
    features: PyTree = None


class Pull(Struct):
    """The arm that the active client pulled and its reward, as passed to `ContextualAlgorithm.learn`.

    Attributes:
        arm: float [d]: the feature vector of the arm.
        reward: float scalar: the observed reward, including noise.
        prediction: This arm's row of the `Prediction` that selected it. Its arrays have no K axis.
    """

    arm: Array
    reward: Array
    prediction: Prediction


class SyncTraffic(Struct):
    """The communication cost of one synchronization (sync) between clients and the server.

    `ContextualAlgorithm.learn` and `sync` return it. Create it with `from_transfers` or `none`. The result counts a
    sync whenever `messages` is positive.

    Attributes:
        messages: uint32 scalar: the number of transmissions from one sender to one receiver.
        scalars: The total number of scalars in these messages.
        touched: bool [N]: the clients that sent or received a message. By default the sync waits for all of them;
            see `ContextualAlgorithm.get_awaited_clients`.

    Examples:
        Client 0 of 3 uploads 12 scalars, and the server sends 20 scalars to each client:

        >>> traffic = SyncTraffic.from_transfers(jnp.ones(3, bool), (1, 12), (3, 20))
        >>> int(traffic.messages), int(traffic.scalars.exact())
        (4, 72)
    """

    messages: Array
    scalars: WideCounter
    touched: Array

    @classmethod
    def from_transfers(
        cls, touched: Array, *transfers: tuple[ArrayLike, ArrayLike], messages: ArrayLike | None = None
    ) -> Self:
        """Return the total cost of several transfers.

        Args:
            touched: bool [N]: the clients that sent or received a message.
            *transfers: Pairs `(copy_count, scalars_per_copy)` of integers below 2^32.
            messages: The number of messages. The default is one for each copy.
        """
        scalars = WideCounter.zeros()
        for copy_count, scalars_per_copy in transfers:
            scalars = scalars.add_counter(WideCounter.from_product(copy_count, scalars_per_copy))
        messages = sum(copy_count for copy_count, _ in transfers) if messages is None else messages
        return cls(jnp.asarray(messages).astype(jnp.uint32), scalars, touched)

    @classmethod
    def none(cls, spec: ContextualSpec) -> Self:
        """Return zero traffic, for example for the branch of a `lax.cond` that does not communicate."""
        return cls.from_transfers(jnp.zeros(spec.num_agents, bool))


def get_all_clients_mask(spec: ContextualSpec) -> Array:
    """Return a bool [N] mask that selects every client."""
    return jnp.ones(spec.num_agents, bool)


def get_active_client_mask(context: ClientContext) -> Array:
    """Return a bool [N] mask that selects the active client."""
    return one_hot(context.agent, context.facts.num_agents)


class ContextualAlgorithm[StateT](Struct):
    """Base class of algorithms for a `ContextualEnvironment`. One state holds the server and all N clients.

    In each round one client is offered K arms, and the simulator:

    1. calls `predict` and `radius`, and pulls the arm that maximizes mean + radius · sqrt(variance);
    2. calls `learn` with that arm and its reward;
    3. calls `sync` if `pending` is true.

    A subclass must implement `init`, `predict`, `radius` and `learn`. It may communicate in `learn`. Work that is rare
    and expensive belongs in the optional pair `pending` and `sync`, which the simulator batches across runs.

    These hooks are traced by JAX for a single run. They must be pure, and the state must keep its structure, shapes
    and dtypes. `prepare`, `is_large`, `needs_float64` and `get_warning` run on the host.
    """

    is_kernel_method: ClassVar[bool] = False
    """Whether the state has matrices with a row for each stored point. Such algorithms always use the XLA backend."""

    @property
    def has_sync(self) -> bool:
        """Whether the simulator calls `pending` and `sync`, which it does if the subclass overrides either."""
        cls = type(self)
        return cls.pending is not ContextualAlgorithm.pending or cls.sync is not ContextualAlgorithm.sync

    @abc.abstractmethod
    def init(self, spec: ContextualSpec) -> StateT:
        """Return the state before the first round: any pytree of arrays.

        Args:
            spec: The public description of the problem, which the other hooks receive as `context.facts`.
        """

    @abc.abstractmethod
    def predict(
        self, state: StateT, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        """Return the active client's estimates for the offered arms.

        Args:
            state: The current state.
            context: The round and the active client.
            arms: float [K, d]: the feature vectors of the offered arms.
            pool_indices: int32 [K]: the rows of `arms` in the task's pool, or None if the task has no pool.
        """

    @abc.abstractmethod
    def radius(self, state: StateT, context: ClientContext) -> float | Array:
        """Return the scalar weight of the standard deviation in the active client's upper confidence bound."""

    @abc.abstractmethod
    def learn(self, state: StateT, context: ClientContext, pull: Pull) -> tuple[StateT, SyncTraffic | None]:
        """Update the state with the active client's sample.

        Args:
            state: The state that `predict` received.
            context: The round and the active client.
            pull: The pulled arm, its reward and its prediction.

        Returns:
            The new state and the traffic of this call. The traffic is None if `learn` never communicates.
        """

    def pending(self, state: StateT) -> Array:
        """Return a bool scalar: whether `sync` must run before the next round."""
        raise NotImplementedError(f"{type(self).__name__} implements sync, so it must also implement pending")

    def sync(self, state: StateT, context: ClientContext) -> tuple[StateT, SyncTraffic | None]:
        """Finish a round after which `pending` is true.

        Args:
            state: The state that `learn` returned.
            context: The context that `learn` received.

        Returns:
            The new state and the traffic of this call. The traffic is None if `sync` never communicates. `pending`
            must be false for the new state, unless `get_required_capacity` requests larger arrays for a retry.
        """
        raise NotImplementedError(f"{type(self).__name__} implements pending, so it must also implement sync")

    def get_awaited_clients(self, state: StateT, context: ClientContext, traffic: SyncTraffic) -> Array:
        """Return a bool [N] mask of the clients that must respond before a sync ends. The default is `traffic.touched`.

        It is called only if the environment has `response_times`. A sync then adds the largest response time of these
        clients and of the active client to `waiting_time`. Override it if the server pushes messages without blocking.

        Args:
            state: The state that `learn` or `sync` returned.
            context: The context that this call received.
            traffic: The traffic that it returned.
        """
        return traffic.touched

    def prepare(self, spec: ContextualSpec) -> "tuple[ContextualAlgorithm, ContextualSpec]":
        """Validate the problem on the host, before tracing.

        Returns:
            The algorithm to run, and `spec` with the array sizes that it needs (`length`, `capacity` and
            `max_capacity`). By default both are unchanged.

        Raises:
            ValueError: If the algorithm is not defined for this problem.
        """
        return self, spec

    def is_large(self, spec: ContextualSpec) -> bool:
        """Return whether one run saturates a CPU core, so that runs are not batched there. It affects only speed."""
        return True

    def needs_float64(self, spec: ContextualSpec) -> bool | Array:
        """Return whether float32 is too inaccurate for this problem. If so, `simulate` runs in float64."""
        return False

    def get_required_capacity(self, state: StateT) -> Array | None:
        """Return the largest `spec.capacity` that the next step can require, or None if the state never grows.

        The simulator raises `spec.capacity` to at least this value, up to `spec.max_capacity`, and copies each array
        of the state into the leading corner of the corresponding array from `init`.
        """
        return None

    def curves(self, state: StateT) -> dict[str, Array]:
        """Return additional result variables by name, which are recorded at every recording time."""
        return {}

    def report(self, state: StateT) -> dict[str, Array]:
        """Return additional result variables by name, such as event counts, which are recorded at the end of a run."""
        return {}

    def get_warning(self, final_metrics: dict[str, np.ndarray]) -> str | None:
        """Return a warning for the user, or None.

        Args:
            final_metrics: The variables of `report`, with an entry for each run. By default there is a warning if
                `refused` or `forced_syncs` is positive in any run.
        """
        warnings = []
        for name, description in _LIMIT_DESCRIPTIONS.items():
            if name in final_metrics and (is_affected := final_metrics[name] > 0).any():
                warnings.append(f"{description} in {is_affected.sum():,} of {is_affected.size:,} runs (see {name!r})")
        return ", and ".join(warnings) or None
