"""Checks that a floating-point dtype resolves rewards or features at the offset and scale that the user chose."""

import jax.numpy as jnp
import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, is_traced

MAX_ROUNDING_ERROR = 1e-3
"""The largest rounding error of a value, as a fraction of the differences that must be resolved."""
_STEPS_PER_SPREAD = 32
"""Noise hides differences below spread / 32 for about 1,000 samples, so they need no finer resolution."""
_MAGNITUDE_RANGES = {"float32": (1e-9, 1e12), "float64": (1e-100, 1e100)}
"""Within these ranges, a square multiplied or divided by a sample count neither overflows nor underflows."""


def is_resolved(values: Leaf, spread: Leaf, dtype: type[np.floating] | np.dtype) -> Leaf:
    """Return whether `dtype` resolves the differences between `values`, whose noise is about `spread`.

    A `spread` of 0 or infinity is treated as unknown, and only the magnitude of `values` is tested.
    """
    xp = get_array_module(values, spread)
    magnitude = abs(values).max()
    spread = xp.where((spread > 0) & (spread < np.inf), spread, magnitude)
    steps = xp.diff(xp.sort(xp.ravel(values)))
    smallest_step = xp.where(steps > 0, steps, np.inf).min(initial=np.inf)
    resolution = xp.maximum(xp.where(smallest_step < np.inf, smallest_step, 0), spread / _STEPS_PER_SPREAD)
    low, high = _MAGNITUDE_RANGES[np.dtype(dtype).name]
    is_in_range = ((spread >= low) | (spread == 0)) & (xp.maximum(magnitude, spread) <= high)
    return is_in_range & (magnitude * float(np.finfo(dtype).epsneg) <= MAX_ROUNDING_ERROR * resolution)


def are_samples_resolved(samples: np.ndarray) -> bool:
    """Return whether float32 resolves the medians of `samples` [sample, K], which may already be rounded to float32."""
    samples = np.nan_to_num(samples).astype(float)
    lower, medians, upper = np.quantile(samples, [0.25, 0.5, 0.75], axis=0)
    spread = (upper - lower).max() or np.ptp(samples)
    return bool(spread > 0 and is_resolved(medians, spread, np.float32))


def validate_resolution(name: str, values: Leaf, spread: Leaf, validator: Validator) -> None:
    """Set `validator.needs_float64` if float32 does not resolve `values`, and raise ValueError if float64 does not.

    The precision of traced values cannot change, so they clear `validator.valid` if the current dtype is too coarse.
    """
    if is_traced(values, spread):
        validator.valid &= is_resolved(values, spread, jnp.result_type(float))
    elif not is_resolved(values, spread, np.float32):
        validator.needs_float64 = True
        validator.validate_condition(
            is_resolved(values, spread, np.float64),
            f"float64 cannot resolve {name}, which have magnitude {abs(values).max():.3g} and spread "
            f"{float(spread):.3g}; subtract a constant from them, or rescale them",
        )
