"""Conformance checks that compare the samples of a reward distribution with the properties that it declares."""

import jax.numpy as jnp
import numpy as np

from jaxbandits.conformance.suite import SEED, assert_all
from jaxbandits.environments.arms import Arms, Distributions
from jaxbandits.environments.arms.base import draw_samples
from jaxbandits.ops import run_key

_TOTAL_SAMPLE_COUNT, _MIN_SAMPLES_PER_ARM = 100_000, 100
_MAX_STANDARD_ERRORS = 6


def check_distributions(distributions: Distributions) -> list[str]:
    """Check many samples of each arm, and return the descriptions of the checks that applied and passed."""
    arms = distributions.validate()
    sample_count = max(_MIN_SAMPLES_PER_ARM, _TOTAL_SAMPLE_COUNT // arms.num_arms)
    rewards = draw_samples(arms, run_key(SEED, 0), sample_count).astype(float)
    assert_all(rewards.shape[1:] == (arms.num_arms,), "sample must return one reward for each entry of `arms`")
    assert_all(~np.isnan(rewards), "sample returns NaN")
    passed = ["Samples have the expected shape and are not NaN."]
    if isinstance(arms, Arms):
        low, high = np.asarray(arms.reward_range(), jnp.result_type(float))
        assert_all(
            (low <= rewards) & (rewards <= high),
            f"sample returns a value outside the declared reward_range [{low:g}, {high:g}]",
        )
        assert_all(
            not arms.binary or np.isin(rewards, (0, 1)), "binary is True, but sample returns values other than 0 and 1"
        )
        passed.append("Samples lie in the declared range.")
    if arms.is_known and np.isfinite(means := arms.expectations()).all():
        scales = np.asarray(arms.noise_scale() if isinstance(arms, Arms) else arms.tail_scales())
        if np.isfinite(scales).all():
            tolerance = _MAX_STANDARD_ERRORS * scales / np.sqrt(len(rewards)) + 1e-5 * abs(means)
            sample_means = rewards.mean(0)
            assert_all(
                abs(sample_means - means) <= tolerance,
                f"the sample means are {sample_means.round(3)}, but the declared means are {means}",
            )
            passed.append("Samples have the declared means.")
    return passed
