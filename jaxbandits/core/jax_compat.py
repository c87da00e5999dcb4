"""Wrappers for the interfaces that differ between the supported versions of JAX, from 0.7.2 on."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.core
import jax.experimental


def use_precision(x64: bool) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which this thread's default float has 64 bits if `x64` is true, and otherwise 32."""
    module: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved in JAX 0.8.
    return module.enable_x64(x64)


def get_scan_input_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """Return the numbers of constants and of carried values, given the parameters of a `scan` equation."""
    if "ft_in" in params:  # Newer versions describe the inputs as a tree.
        constants, carry = params["ft_in"].unpack()[:2]
        return len(constants), len(carry)
    return params["num_consts"], params["num_carry"]


def extract_constants(function: Callable[..., Any], *arguments: Any) -> tuple[Callable[..., Any], list[Any]]:
    """Return `function` with the arrays that it closes over as a first argument, and those arrays.

    Unlike `jax.closure_convert`, this includes the arrays that are not being differentiated.
    """
    traced, result = jax.make_jaxpr(function, return_shape=True)(*arguments)

    def evaluate(constants: list[Any], *arguments: Any) -> Any:
        outputs = jax.core.eval_jaxpr(getattr(traced, "jaxpr", traced), constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return evaluate, list(traced.consts)


def filter_compiler_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` without those that this version of XLA rejects."""
    supported, lowered = dict(options), jax.jit(lambda: ()).lower()
    while True:
        try:
            lowered.compile(supported)
        except jax.errors.JaxRuntimeError as error:
            unknown = [name for name in supported if name in str(error)]
            if not unknown:
                raise
            del supported[unknown[0]]
        else:
            return supported
