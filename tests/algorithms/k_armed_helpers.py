"""Helpers for the tests of policies, protocols and asynchronous algorithms."""

import functools

import jax
import numpy as np

from tests.helpers import simulate_final_values

SEED = 11


@functools.partial(jax.jit, static_argnums=2)
def _record_steps(simulation, key, step_count):
    def record_step(state, _):
        state, info = simulation.step(state, key)
        return state, (state, info)

    return jax.lax.scan(record_step, simulation.init(key), length=step_count)[1]


def record_steps_jitted(simulation, key, step_count):
    """Return the state and the info of every step. Simulations that differ only in values share a compilation."""
    return jax.tree.map(np.asarray, _record_steps(simulation, key, step_count))


def simulate_padded(algorithm, environments, horizon, runs):
    """Return the final values, with a fixed tile size so that the number of runs does not cause a recompilation."""
    return simulate_final_values(algorithm, environments, horizon, runs, seed=SEED, tile=8)
