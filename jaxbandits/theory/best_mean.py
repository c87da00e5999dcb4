"""The optimal allocation of pulls for identifying the best mean."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxbandits.algorithms.best_mean.optimal_weights import solve_optimal_weights
from jaxbandits.core.jax_compat import use_precision
from jaxbandits.core.validation import Domain, Validator

_MEAN_DOMAINS = {
    "bernoulli": Domain(float, (("at least", 0), ("at most", 1)), ("arm",)),
    "gaussian": Domain(axes=("arm",)),
}
_solve_jitted = jax.jit(solve_optimal_weights, static_argnums=1)


def compute_optimal_weights(means: ArrayLike, family: str = "bernoulli") -> np.ndarray:
    """Return the proportions of pulls [K] that minimise the pulls to identify the best mean, as δ tends to 0.

    These are the weights w* of Garivier and Kaufmann (COLT 2016), which `TrackAndStop` tracks. They are undefined if
    several arms have the best mean, and we then give those arms equal weights.

    Args:
        means: The means [K].
        family: "bernoulli", or "gaussian" for arms of equal variance, on which the weights do not depend.

    Examples:
        >>> compute_optimal_weights([0.5, 0.45, 0.43, 0.4]).round(3).tolist()
        [0.417, 0.39, 0.136, 0.057]
    """
    if family not in _MEAN_DOMAINS:
        raise ValueError(f'family must be "bernoulli" or "gaussian", but is {family!r}')
    valid_means = np.atleast_1d(Validator().validate_array("means", means, _MEAN_DOMAINS[family]))
    with use_precision(x64=True):
        return np.asarray(_solve_jitted(valid_means, family == "bernoulli"))
