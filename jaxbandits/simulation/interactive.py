"""A single run whose arms an outside learner chooses, as pure `reset` and `step` functions."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.algorithms.protocols import Protocol, Silent
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import PyTree
from jaxbandits.core.validation import is_traced, validate_type
from jaxbandits.engine.process import State
from jaxbandits.environments.contextual.environment import ContextualEnvironment, ContextualInstance, ContextualSpec
from jaxbandits.environments.environment import Environment
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import WideCounter
from jaxbandits.processes.binding import prepare_instance, validate_horizon
from jaxbandits.processes.external import ExternalContextualProcess, ExternalKArmedProcess

type _ExternalProcess = ExternalKArmedProcess | ExternalContextualProcess


class InteractiveState(Struct):
    """The state of an `InteractiveSimulation`. It is internal, and holds values that a learner must not read."""

    process_state: State
    run_key: Array
    is_valid: Array
    """bool: whether all actions so far were allowed."""


@jax.tree_util.register_pytree_node_class
class InteractiveSimulation:
    """One run of an environment, in which the caller chooses the arms. It is a pytree, and its methods are pure.

    The methods work in a Python loop, and under `jax.jit`, `jax.vmap` and `lax.scan`. With `run_key(seed, run)` as the
    key of `reset` and of every `step`, the draws and the metrics are those of that run of `simulate`.

    Args:
        environment: One environment.
        horizon: The number of rounds.
        protocol: How the agents of a K-armed environment share their samples. By default they do not.

    Raises:
        ValueError: For an invalid value. An invalid traced value cannot raise, so regret and rewards are NaN instead.
        TypeError: For an argument of the wrong type.

    Examples:
        >>> import jaxbandits as jb
        >>> simulation = jb.InteractiveSimulation(jb.Environment(jb.arms.Bernoulli([0.0, 1.0])), horizon=100)
        >>> key = jb.run_key(seed=0, run=7)
        >>> state, observation = simulation.reset(key)
        >>> state, observation = simulation.step(state, [0], key)
        >>> observation.counts.tolist(), float(simulation.metrics(state)["regret"])
        ([[1, 0]], 1.0)
    """

    def __init__(
        self, environment: Environment | ContextualEnvironment, horizon: int, *, protocol: Protocol | None = None
    ) -> None:
        instance = prepare_instance(environment, validate_horizon(horizon))
        external: _ExternalProcess
        if not isinstance(instance, ContextualInstance):
            protocol = validate_type("protocol", protocol or Silent(), Protocol, "protocols.Broadcast()")
            external = ExternalKArmedProcess.from_instance(instance, protocol)
        elif protocol is None:
            external = ExternalContextualProcess.from_instance(instance)
        else:
            raise ValueError("protocol shares samples of fixed arms, so it does not apply to a ContextualEnvironment")
        self._external: _ExternalProcess = jax.tree.map(jnp.asarray, external)

    @property
    def spec(self) -> ProblemSpec | ContextualSpec:
        """What a learner may know about the problem, such as `shape`, which is the numbers of agents and arms."""
        return self._external.process.instance.spec

    def reset(self, key: Array) -> tuple[InteractiveState, PyTree]:
        """Start a run, and return its state and its first `Observation` or `ContextualObservation`.

        Args:
            key: Selects the draws that precede a pull, in all rounds: the active agents, the offered arms, the links
                and the randomness of the protocol and the channel.
        """
        return _reset(self._external, key)

    def step(self, state: InteractiveState, actions: ArrayLike, key: Array) -> tuple[InteractiveState, PyTree]:
        """Simulate one round, and return the next state and observation.

        After the horizon, a step changes no metric and returns no reward. It does not start a new run.

        Args:
            state: What `reset` or the previous `step` returned.
            actions: An integer array [M] with each agent's arm. The entries of inactive agents are ignored. In a
                contextual environment, the index of one of the offered arms.
            key: Selects the draws that follow the pulls: the rewards, their corruption and their delays. The draws
                also depend on the round, so the key may be new or the same in every step.

        Raises:
            TypeError: If `actions` has the wrong shape or dtype.
            ValueError: If an action is not allowed. A traced action cannot raise, so regret and rewards are NaN from
                that step on.
        """
        actions, shape = jnp.asarray(actions), self._external.action_shape
        if actions.shape != shape or actions.dtype.kind not in "iu":
            raise TypeError(
                f"actions must be integers of shape {shape}, but has dtype {actions.dtype} and shape {actions.shape}"
            )
        next_state, observation = _step(self._external, state, actions, key)
        if not is_traced(next_state.is_valid) and not next_state.is_valid and state.is_valid:
            raise ValueError(
                f"actions must be indices of allowed arms, but is {actions} in round {int(state.process_state.time):,}"
            )
        return next_state, observation

    def metrics(self, state: InteractiveState) -> dict[str, Array | WideCounter]:
        """Return the values that `simulate` records, by name, as `Simulation.metrics` does.

        Regret depends on the true means, so it is for evaluating a learner, and is no part of an observation.
        """
        return _get_metrics(self._external, state)

    def tree_flatten(self) -> tuple[tuple[_ExternalProcess], None]:
        """Return the pytree children."""
        return (self._external,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[_ExternalProcess]) -> Self:
        """Rebuild a simulation from its pytree children, without validation."""
        simulation = object.__new__(cls)
        (simulation._external,) = children
        return simulation


# These functions are compiled, so that a learner in a Python loop makes one call per round.


@jax.jit
def _reset(external: _ExternalProcess, key: Array) -> tuple[InteractiveState, PyTree]:
    state = InteractiveState(external.process.init(key), key, jnp.bool_(True))
    return state, external.observe(state.process_state, key, state.is_valid)


@jax.jit
def _step(
    external: _ExternalProcess, state: InteractiveState, actions: Array, key: Array
) -> tuple[InteractiveState, PyTree]:
    process_state, is_allowed = jax.lax.cond(
        ~state.process_state.done,
        lambda process_state: external.play_round(process_state, actions.astype(jnp.int32), state.run_key, key),
        lambda process_state: (external.clear_feedback(process_state), jnp.bool_(True)),
        state.process_state,
    )
    state = InteractiveState(process_state, state.run_key, state.is_valid & is_allowed)
    return state, external.observe(state.process_state, state.run_key, state.is_valid)


@jax.jit
def _get_metrics(external: _ExternalProcess, state: InteractiveState) -> dict[str, Array | WideCounter]:
    values = external.process.get_metrics(state.process_state) | external.process.get_final_metrics(state.process_state)
    regrets = {name: values[name] for name in ("regret", "agent_regret")}
    return values | jax.tree.map(lambda regret: jnp.where(state.is_valid, regret, jnp.nan), regrets)
