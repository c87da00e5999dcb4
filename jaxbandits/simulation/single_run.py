"""A single run, as pure `init` and `step` functions."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.types import PyTree
from jaxbandits.core.validation import is_traced
from jaxbandits.engine.process import Process, State
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment
from jaxbandits.ops import WideCounter
from jaxbandits.processes.binding import bind_algorithm, fix_capacity_and_precision, prepare_instance, validate_horizon
from jaxbandits.simulation.types import RegretAlgorithm


@jax.tree_util.register_pytree_node_class
class Simulation:
    """One run of one algorithm, as pure functions for use under `jax.jit`, `jax.vmap` and `lax.scan`.

    Pass the run's key to `init`, and the same key to every `step`: the state holds the time, which selects the random
    draws. With the key `run_key(seed, run)`, the result equals that run of `simulate`. A simulation is a pytree.

    Array shapes are fixed here, so a kernel method allocates its `capacity`, or one entry per round if it has none.

    Args:
        algorithm: A policy or an algorithm that minimises regret.
        environment: One environment.
        horizon: The number of rounds.
        round_by_round: Whether each step is one round. If False, which is the default of `simulate`, an algorithm with
            epochs takes steps of many rounds where that is exact, and the info of such a step holds totals.

    Raises:
        ValueError: For an invalid value. An invalid traced value cannot raise, so regret and rewards are NaN instead.
        TypeError: For an argument of the wrong type.

    Examples:
        >>> import jaxbandits as jb
        >>> simulation = jb.Simulation(jb.UCB(), jb.Environment(jb.arms.Bernoulli([0.0, 1.0])), horizon=100)
        >>> key = jb.run_key(seed=0, run=7)
        >>> state, info = jax.lax.scan(lambda state, _: simulation.step(state, key), simulation.init(key), length=100)
        >>> int(state.time), bool(state.done), info.arms.shape
        (100, True, (100, 1))
    """

    def __init__(
        self,
        algorithm: RegretAlgorithm,
        environment: Environment | ContextualEnvironment,
        horizon: int,
        *,
        round_by_round: bool = True,
    ) -> None:
        horizon = validate_horizon(horizon)
        (process,) = bind_algorithm(algorithm, [prepare_instance(environment, horizon)], round_by_round=round_by_round)
        self.process: Process = jax.tree.map(jnp.asarray, fix_capacity_and_precision(process))
        self.horizon: Array = jnp.int32(horizon)

    def init(self, key: Array) -> State:
        """Return the state before the first round, given the run's key."""
        return self.process.init(key)

    def step(self, state: State, key: Array) -> tuple[State, PyTree]:
        """Advance the run by one step.

        Args:
            state: What `init` or the previous `step` returned. `state.time` is the number of completed rounds.
            key: The key that was passed to `init`.

        Returns:
            `(state, info)`, where `info` describes the step. If `state.done` is already true, the state is unchanged
            and `info` is all zeros.
        """
        step = functools.partial(self.process.step, key=key, until=self.horizon)
        if not is_traced(state.done) and not state.done:
            return step(state)  # In a Python loop, `lax.cond` would recompile at every step.
        zero_info = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(step, state)[1])
        # With the unchanged state as the false branch, XLA updates large arrays in place.
        return jax.lax.cond(~state.done, lambda state, _: step(state), lambda *unchanged: unchanged, state, zero_info)

    def metrics(self, state: State) -> dict[str, Array | WideCounter]:
        """Return the values that `simulate` records for a state, by name.

        Counts that can exceed 32 bits are `WideCounter`s, whose `exact()` gives their value on the host.
        """
        return self.process.get_metrics(state) | self.process.get_final_metrics(state)

    def tree_flatten(self) -> tuple[tuple[Process, Array], None]:
        """Return the pytree children."""
        return (self.process, self.horizon), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Process, Array]) -> Self:
        """Rebuild a simulation from its pytree children, without validation."""
        simulation = object.__new__(cls)
        simulation.process, simulation.horizon = children
        return simulation
