"""Regret minimization for the mean from a few bits per pull (Hanna, Yang and Fragouli, AISTATS 2022)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.protocols import Silent
from jaxbandits.algorithms.quantile.encoded_rewards import EncodedRewardAlgorithm, Transmission
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, parameter
from jaxbandits.environments.resolution import validate_resolution
from jaxbandits.environments.spec import ProblemSpec, RewardSpec
from jaxbandits.ops import gather, indices, update_at

_MAX_LEVEL = 2**26
"""The largest magnitude of a level. The difference of two levels plus a pull count then fits in an int32."""
_TAIL_WIDTH = 8
"""The distance from a reward to its mean that validation allows for, in noise scales."""


class QuBan(Algorithm):
    """Minimizes regret when each reward is quantized and sent to the learner in about 3 bits, whatever its range.

    This is the scheme of Hanna, Yang and Fragouli (AISTATS 2022). The step is q = `epsilon` * σ, where σ is the noise
    scale of the rewards. A reward r is rounded at random to one of the two nearest multiples of q, without bias, and
    `policy` receives that value. The multiple, called the level, is sent as an offset from floor(center / q), where the
    center is a mean of the earlier decoded rewards, and 0 at first. An offset from -2 to 3 takes 3 bits, -3 and 4 take
    4 bits, and the length for other offsets grows with their logarithm.

    Two details are ours. The paper leaves the ends of the code's brackets open; see `count_codeword_bits`. And `policy`
    is told the noise scale sqrt(σ² + q² / 4), or for bounded rewards their range widened to multiples of q.

    Each agent is a separate learner, and agents do not communicate. Run it with `simulate`. The result has the
    additional variable `bits`, which as in the paper excludes the centers that the learner sends.

    Args:
        epsilon: ε, the step in units of σ, above 0. The paper's regret bound is 1 + ε / 2 times that of `policy`.
        policy: The policy that each agent runs on the decoded rewards.
        center: The decoded rewards that the center averages: those of the pulled "arm", or those of "all" arms.

    Examples:
        >>> import jaxbandits as jb
        >>> algorithm = jb.QuBan(epsilon=0.5, policy=jb.Thompson())
    """

    epsilon: float = parameter(1.0, above=0, tuned=False)
    _: KW_ONLY
    policy: Policy = UCB()
    center: str = static("arm", choices=("arm", "all"))

    @property
    def needs_light_tails(self) -> bool:
        return False  # The step needs them under any policy, so `prepare` raises an error that names this class.

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        if spec.rewards.family == "heavy-tailed":
            raise ValueError(
                "QuBan's step is epsilon times the noise scale, but the arms are heavy-tailed; to run it anyway, wrap "
                "them in arms.AsSubGaussian(arms, noise_scale)"
            )
        step = self.epsilon * spec.rewards.noise_scale
        rewards = _describe_decoded_rewards(spec.rewards, step)
        inner = Cooperative(self.policy, Silent()).prepare(spec.replace(rewards=rewards))
        return QuantizedAlgorithm(inner, rewards, step, self.center == "arm")


class Centers(NamedTuple):
    """The mean of n levels, stored exactly as `floors` + `remainders` / n. Both are int32 [M, K], or [M, 1]."""

    floors: Array
    remainders: Array


class QuantizedAlgorithm(EncodedRewardAlgorithm):
    """The prepared form of `QuBan`."""

    rewards: RewardSpec
    step: Leaf
    has_center_per_arm: bool = static()

    def validate_levels(self, means: Leaf, noise_scale: Leaf, validator: Validator) -> None:
        """Validate the range of the levels, and request float64 if float32 does not resolve a step.

        Only the simulator calls this, because it reads the true `means`.
        """
        max_reward = abs(means).max() + _TAIL_WIDTH * noise_scale
        validator.validate_condition(
            max_reward <= _MAX_LEVEL * self.step,
            f"QuBan requires rewards within {_MAX_LEVEL:,} steps of 0, but they reach {max_reward} and the step is "
            f"{self.step}; increase epsilon, or subtract a constant from the means",
        )
        adjacent_values = get_array_module(max_reward, self.step).stack([max_reward - self.step, max_reward])
        validate_resolution("QuBan's quantized rewards", adjacent_values, self.step, validator)

    def get_reward_spec(self) -> RewardSpec:
        return self.rewards

    def init_code_state(self, spec: ProblemSpec) -> Centers:
        zeros = jnp.zeros(spec.shape if self.has_center_per_arm else (spec.shape[0], 1), jnp.int32)
        return Centers(zeros, zeros)

    def transmit_rewards(self, code_state: Centers, context: RoundContext, samples: Samples) -> Transmission:
        # The center is a whole number of steps, so it affects the length of a codeword but not the decoded reward.
        scaled = samples.rewards.astype(float) / self.step
        lower_levels = jnp.floor(scaled)
        levels = lower_levels + (context.uniform("rounding") < scaled - lower_levels).astype(float)

        agents = indices(len(levels))
        if self.has_center_per_arm:
            columns = jnp.clip(samples.arms, 0, context.pulls.shape[1] - 1)
            counts = gather(context.pulls, agents, columns)
        else:
            columns, counts = jnp.zeros_like(agents), context.pulls.sum(1, dtype=jnp.int32)
        floors, remainders = (gather(table, agents, columns) for table in code_state)
        offsets = jnp.clip(levels, -_MAX_LEVEL, _MAX_LEVEL).astype(jnp.int32) - floors
        shifts, new_remainders = jnp.divmod(remainders + offsets, counts + 1)
        new_entries = Centers((floors + shifts)[:, None], new_remainders[:, None])
        centers = update_at(code_state, jnp.where(samples.taken, columns, -1), lambda _: new_entries)
        bit_count = jnp.where(samples.taken, count_codeword_bits(offsets), 0).sum(dtype=jnp.int32)
        return Transmission(levels * self.step, bit_count, centers)


def count_codeword_bits(offsets: Array) -> Array:
    """Return the length of the prefix-free codeword of each of the int32 `offsets`.

    Three bits select an offset from -2 to 3, "below" or "above". In the last two cases, a fourth bit says whether the
    offset is -3 or 4. If not, its excess over those lies in one of the brackets (0, 1], (1, 2], (2, 4], (4, 8], and so
    on. The bracket's number, from 1, follows in unary, and then the position within the bracket in binary.
    """
    excesses = jnp.maximum(-3 - offsets, offsets - 4)
    bracket_indices = 32 - lax.clz(jnp.maximum(excesses - 1, 0))
    excess_bits = bracket_indices + 1 + jnp.maximum(bracket_indices - 1, 0)
    return jnp.where(excesses < 0, 3, 4 + jnp.where(excesses > 0, excess_bits, 0))


def _describe_decoded_rewards(rewards: RewardSpec, step: Leaf) -> RewardSpec:
    """Return the spec of `rewards` after random rounding to multiples of `step`."""
    xp = get_array_module(rewards, step)
    low, high = step * xp.floor(rewards.bounds[0] / step), step * xp.ceil(rewards.bounds[1] / step)
    bounds = xp.stack([low, xp.maximum(high, low + step)])
    # The rounding error has mean 0 and lies in an interval of length `step`, so it is sub-Gaussian with `step` / 2.
    noise_scale = (bounds[1] - low) / 2 if rewards.is_bounded else xp.hypot(rewards.noise_scale, step / 2)
    return RewardSpec(noise_scale, bounds, "gaussian", float, rewards.is_bounded)
