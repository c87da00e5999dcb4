"""The base class of BARBAR and its variants, whose pull counts follow estimated gaps."""

from dataclasses import KW_ONLY
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.epochs import EpochAlgorithm
from jaxbandits.core.validation import parameter


class GapBasedEpochAlgorithm[MemoryT](EpochAlgorithm[MemoryT]):
    """Base class of algorithms that pull an arm about lam / gap² times per epoch, where the gap is estimated.

    Args:
        multiplier: The constant factor in lam, above 0. The default is practical at usual horizons, and the class
            attribute `THEORY` holds the value in the paper's proof.
        delta: The failure probability in the formula for lam, above 0 and at most 1.
        lam: The value of lam, above 0. If it is set, `multiplier` and `delta` have no effect.
    """

    THEORY: ClassVar[float]

    multiplier: float = parameter(1.0, above=0)
    _: KW_ONLY
    delta: float = parameter(0.1, above=0, at_most=1, tuned=False)
    lam: float | None = parameter(None, above=0)

    @property
    def unused_parameters(self) -> tuple[str, ...]:
        """The names of the parameters that have no effect, which `tune` skips."""
        return () if self.lam is None else ("multiplier",)

    def compute_lam(self, event_count: Array) -> Array:
        """Return lam for a union bound over `event_count` events, with the shape of `event_count`."""
        lam = self.multiplier * jnp.log(event_count / self.delta) if self.lam is None else self.lam
        return jnp.broadcast_to(lam, jnp.shape(event_count))
