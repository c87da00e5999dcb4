"""Tracing users' code without JAX's cached traces."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import jax

_TRACE_GENERATION = jax.make_user_context(0)
_generations = itertools.count(1)


def bypass_trace_cache(is_enabled: bool = True) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which this thread traces every function again.

    JAX caches the traces of jitted functions, branches and loop bodies by the function's identity, so they keep the old
    values of globals. Unlike `jax.clear_caches`, this discards no compiled code. Use it for tracing only, since eager
    operations inside it are compiled again.
    """
    return _TRACE_GENERATION(next(_generations)) if is_enabled else contextlib.nullcontext()


def jit_current_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, but the first call of the returned function reuses no earlier trace."""

    def trace_function(*arguments: Any) -> Any:
        with bypass_trace_cache():
            return function(*arguments)

    return jax.jit(trace_function)
