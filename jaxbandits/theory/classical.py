"""Gaps and regret bounds for a single agent."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxbandits.core.validation import Domain, Validator

_BERNOULLI_MEANS = Domain(float, (("at least", 0), ("at most", 1)), ("arm",))


def gaps(means: ArrayLike) -> np.ndarray:
    """Return each arm's suboptimality gap [K]: the largest mean minus the arm's mean.

    Args:
        means: The mean rewards [K], in [0, 1].
    """
    valid_means = np.atleast_1d(Validator().validate_array("means", means, _BERNOULLI_MEANS))
    return valid_means.max() - valid_means


def compute_positive_gaps(means: ArrayLike) -> np.ndarray:
    """Return the gaps of the suboptimal arms."""
    all_gaps = gaps(means)
    return all_gaps[all_gaps > 0]


def lai_robbins_constant(means: ArrayLike) -> float:
    """Return the asymptotic lower bound on regret / ln T (Lai and Robbins, 1985).

    It is the sum over suboptimal arms of gap / kl(mean, best mean), where kl is the Bernoulli Kullback-Leibler
    divergence. At practical horizons, the regret of Thompson sampling and of KL-UCB is below this constant times ln T.

    Args:
        means: The means [K] of Bernoulli arms.

    Examples:
        >>> round(lai_robbins_constant(np.linspace(0.05, 0.95, 10)), 3)
        5.676
    """
    from scipy.special import rel_entr  # Imported lazily, because importing SciPy is slow.

    positive_gaps, best_mean = compute_positive_gaps(means), float(np.asarray(means).max())
    divergences = rel_entr(best_mean - positive_gaps, best_mean) + rel_entr(
        1 - best_mean + positive_gaps, 1 - best_mean
    )
    return float((positive_gaps / divergences).sum())


def tsallis_inf_regret(num_arms: int, rounds: int) -> float:
    """Return 4 sqrt(K T) + 1, a bound on the expected regret of importance-weighted Tsallis-INF on any losses.

    This is the bound of Zimmert and Seldin (2021), as third-party notes restate it. `LFRelay` runs that variant, with
    agents as arms and batches as rounds.

    Args:
        num_arms: K.
        rounds: T.
    """
    return 4 * math.sqrt(num_arms * rounds) + 1
