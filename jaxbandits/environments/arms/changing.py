"""Non-stationary arms, whose means change over time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, get_domain, parameter
from jaxbandits.environments.arms.base import Arms
from jaxbandits.environments.arms.families import build_rare_bernoulli, needs_rare_sampler


class Changing(Struct):
    """Arms whose means change over time. Regret is measured against the best arm of each round.

    Args:
        arms: Bernoulli or Gaussian arms with the initial means. Their family and noise scale do not change.
        means: The means after each change, [change, K], or [change, M, K] for means per agent.
        times: The round from which each row of `means` applies, strictly increasing, [change]. By default row i applies
            from round i.
        gradual: Whether to interpolate linearly between rows, so that the means reach each row at its time.

    Examples:
        >>> import jaxbandits as jb
        >>> swap = Changing(jb.arms.Bernoulli([0.2, 0.8]), means=[[0.8, 0.2]], times=[500])
    """

    arms: Arms
    means: Leaf = parameter(axes=("change", "arm"))
    times: Leaf = parameter(None, at_least=0, kind=int, axes=("change",))
    gradual: bool = static(False, choices=(False, True))

    def build_schedule(self, validator: Validator) -> "MeanSchedule":
        """Return the schedule that the simulator runs. The individual fields must already be validated."""
        xp = get_array_module(self)
        times = np.arange(len(self.means), dtype=np.int32) if self.times is None else xp.atleast_1d(self.times)
        validator.register_size("Changing.times", "change", len(times))
        validator.validate_condition((xp.diff(times) > 0).all(), "Changing.times must be strictly increasing")
        validator.validate_array("Changing.means", self.means, get_domain(self.arms, "means", axes=("change", "arm")))
        if xp is np:
            self.arms.replace(means=self.means).check()
        means = xp.concatenate([self.arms.means[None], self.means])
        times = xp.concatenate([np.zeros(1, np.int32), times])
        failure_probabilities = 1 - means if needs_rare_sampler(self.arms.replace(means=means)) else None
        return MeanSchedule(times, means, means.max(1, keepdims=True) - means, self.gradual, failure_probabilities)


class MeanSchedule(Struct):
    """The means at each change point. Row 0 holds the initial means, at time 0."""

    times: Leaf
    means: Leaf = parameter(axes=("change", "arm"))
    global_gaps: Leaf = parameter(axes=("change", "arm"))
    """The largest mean of all arms minus each mean, computed on the host to avoid cancellation in float32.

    With means per agent, each table has an agent axis before its arm axis, and these are the gaps of the mixed means.
    """
    gradual: bool = static()
    failure_probabilities: Leaf = parameter(None, axes=("change", "arm"))
    """1 - `means`, for Bernoulli arms with a mean too close to 0 or 1 for float32. Otherwise None."""

    def find_row(self, time: Array) -> Array:
        """Return the index of the last row whose time is at most `time`."""
        return jnp.searchsorted(jnp.asarray(self.times), time, side="right", method="scan_unrolled") - 1

    def select_round(self, time: Array, arms: Arms) -> tuple[Arms, Array]:
        """Return `arms` with the means of round `time`, and the global gaps [K] of that round."""
        times = jnp.asarray(self.times)
        tables = jax.tree.map(jnp.asarray, (self.means, self.global_gaps, self.failure_probabilities))
        row = self.find_row(time)
        if self.gradual:
            next_row = jnp.minimum(row + 1, len(times) - 1)
            elapsed = (time - times[row]).astype(float)
            fraction = elapsed / jnp.maximum(times[next_row] - times[row], 1).astype(float)
            values = jax.tree.map(lambda table: table[row] + fraction * (table[next_row] - table[row]), tables)
        else:
            values = jax.tree.map(lambda table: table[row], tables)
        means, global_gaps, failure_probabilities = values
        if failure_probabilities is None:
            return arms.replace(means=means), global_gaps
        return build_rare_bernoulli(means, failure_probabilities), global_gaps
