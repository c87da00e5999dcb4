"""Environments and scans that the contextual tests share, so that they also share compilations."""

import functools

import jax
import numpy as np

import jaxbandits as jb
from jaxbandits import tasks

HORIZON, CLIENT_COUNT, DIM = 120, 4, 3
COSINE_ENVIRONMENT = jb.ContextualEnvironment(tasks.Cosine(DIM, 6, 0.1), CLIENT_COUNT)

LINEAR_HORIZON = 1300
"""More than `REFIT_INTERVAL`, so that a model that never syncs is refitted."""
THETA, LINEAR_CLIENT_COUNT = np.array([0.6, -0.8, 0.1]), 3
LINEAR_ENVIRONMENT = jb.ContextualEnvironment(
    tasks.Linear(DIM, 3, 0.3, theta=THETA, region="cube"), LINEAR_CLIENT_COUNT
)


def set_async_initial_capacity(monkeypatch, capacity=128):
    """Make `AsyncKernelUCB` start with less capacity, so that a short run grows."""
    monkeypatch.setattr("jaxbandits.algorithms.contextual.async_kernel_ucb._INITIAL_CAPACITY", capacity)


@functools.partial(jax.jit, static_argnames=("horizon", "records_states"))
def _scan_rounds(process, key, horizon, records_states):
    def step(state, _):
        state, info = process.step(state, key, horizon)
        return state, (state if records_states else None, info)

    final_state, (states, infos) = jax.lax.scan(step, process.init(key), length=horizon)
    return states if records_states else final_state, infos


def run_rounds(algorithm, environment, horizon, seed, records_states=False):
    """Return the final state of run 0, or the state after each round, and each round's info, as NumPy arrays."""
    process = jb.Simulation(algorithm, environment, horizon).process
    return jax.tree.map(np.asarray, _scan_rounds(process, jb.run_key(seed, 0), horizon, records_states))


def record_linear_rounds(algorithm, seed):
    """Return the state and the info of each round on `LINEAR_ENVIRONMENT`."""
    return run_rounds(algorithm, LINEAR_ENVIRONMENT, LINEAR_HORIZON, seed, records_states=True)


def get_final_state(states):
    return jax.tree.map(lambda leaf: leaf[-1], states)
