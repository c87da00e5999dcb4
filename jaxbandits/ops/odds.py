"""Sampling of outcomes that are too rare for a float32 uniform, from all 64 bits of a draw."""

import numpy as np
from jax import Array

from jaxbandits.ops.counting import WideCounter
from jaxbandits.ops.random import RandomStream

_MIN_STEPS = 64
"""An outcome is rare if fewer values of `RandomStream.uniform` than this would select it."""
RARE_UPPER_TAIL = _MIN_STEPS * 2.0**-24
"""The probability below which an outcome at the upper end of a distribution is rare."""


def has_rare_outcome(probabilities: np.ndarray) -> bool:
    """Return whether inverting a float32 uniform would distort one of `probabilities` [..., outcome]."""
    steps = np.maximum(2.0**-31, 2.0**-24 * probabilities.cumsum(-1))
    return bool(((probabilities > 0) & (probabilities < _MIN_STEPS * steps)).any())


def encode_thresholds(probabilities: np.ndarray) -> WideCounter:
    """Return float64 probabilities as multiples of 2^-63, on the host."""
    return WideCounter.from_integers((np.clip(probabilities, 0, 1) * 2.0**63).astype(np.uint64))


def draw_fixed_point(draws: RandomStream, purpose: str, arms: Array) -> WideCounter:
    """Return `draws.uniform(purpose, arms)` with 63 bits, in the unit of `encode_thresholds`."""
    high, low = draws.bits(purpose, arms)
    return WideCounter(high >> 1, (high << 31) | (low >> 1))


def draw_tail_uniforms(draws: RandomStream, purpose: str, arms: Array) -> tuple[Array, Array]:
    """Return u = `draws.uniform(purpose, arms)` and 1 - u, each of which is accurate down to 2^-64."""
    high, low = draws.bits(purpose, arms)
    lower, upper = ((WideCounter(*words).to_float() + 0.5) * 2.0**-64 for words in ((high, low), (~high, ~low)))
    return lower, upper
