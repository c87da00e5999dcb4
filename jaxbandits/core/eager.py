"""Evaluating JAX code eagerly during a trace. This is the only use of the unstable `jax.core.eval_context`."""

import contextlib

import jax


def suspend_tracing() -> contextlib.AbstractContextManager[object]:
    """Return a context in which this thread behaves as if no `jit`, `vmap` or `grad` were tracing it.

    Unlike `jax.ensure_compile_time_eval`, it does not fold constants in functions that are traced inside it.
    """
    return jax.core.eval_context()
