"""Identities that tell the engine how to compute something."""

import jax

from jaxbandits.core.types import PyTree


@jax.jit
def fuse_loops(arrays: PyTree) -> PyTree:
    """Return a pytree of arrays of one shape, which a CPU should compute in a single loop.

    XLA gives each result a loop of its own. That is slow for a long chain of cheap steps with many results.
    """
    return jax.tree.map(lambda array: array.copy(), arrays)
