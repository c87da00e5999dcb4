"""Feedback models for best-arm identification. An algorithm receives a feedback object, and never the arms."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from jaxbandits.environments.arms import Arms, Distributions, Gaussian
from jaxbandits.environments.arms.agent_arms import sample_agent_arms
from jaxbandits.environments.channels.encoding import Encoder
from jaxbandits.environments.payloads import RealValues
from jaxbandits.ops import CompensatedSum, RandomStream, beta_logit, binomial, indices, search

_CHUNK_ENTRIES = 256
"""About this many rewards are drawn at a time when a sum is sampled pull by pull."""


class OneBitFeedback:
    """Each pull reveals one bit: whether the reward is at most a threshold that the algorithm chooses.

    Args:
        arms: Validated distributions.
        draws: The environment's random stream, with the round selected.
        pull_by_pull: Whether to sample every reward. If False, the outcome of a block of pulls is a single draw with
            the same distribution.
    """

    def __init__(self, arms: Distributions, draws: RandomStream, pull_by_pull: bool) -> None:
        self._arms, self._draws, self._pull_by_pull = arms, draws, pull_by_pull

    def has_min_ones(self, min_ones: Array, pulls: Array, thresholds: Array, block: Array) -> Array:
        """Run two blocks of pulls on each arm, one per search side, and compare each block's bit count to `min_ones`.

        Args:
            min_ones: The required number of bits that are 1, [2, K].
            pulls: The number of pulls in each block, [2, K].
            thresholds: The threshold of each block, [2, K].
            block: The block index. Pulls are independent across block indices and across the two sides.

        Returns:
            Whether at least `min_ones` rewards are at most the threshold, bool [2, K].
        """
        addresses = jnp.broadcast_to(2 * block + indices(2)[:, None], thresholds.shape)
        if self._pull_by_pull:
            return self._count_ones(pulls, thresholds, addresses) >= min_ones
        draws = self._draws.select_agent(jnp.broadcast_to(indices(self._arms.num_arms), thresholds.shape))
        return search.sample_block_outcome(
            draws.bits("block", addresses), self._compute_cdf(thresholds), pulls, min_ones
        )

    def _compute_cdf(self, thresholds: Array) -> Array:
        return jax.vmap(self._arms.chance_at_most)(thresholds)

    def _count_ones(self, pulls: Array, thresholds: Array, addresses: Array) -> Array:
        """Sample `pulls` rewards from the stream at each of `addresses`, and count those at most `thresholds`."""
        arms = jnp.broadcast_to(indices(self._arms.num_arms), thresholds.shape)
        words = self._draws.select_agent(arms).bits("block", addresses)

        def sample_bits(pull_indices: Array) -> Array:
            pull_words, pull_arms, pull_thresholds = jax.tree.map(
                lambda array: jnp.broadcast_to(array, pull_indices.shape), (words, arms, thresholds)
            )
            rewards = self._arms.sample(pull_arms, RandomStream(pull_words, pull_indices.astype(jnp.uint32)))
            return rewards.astype(float) <= pull_thresholds

        return search.count_ones(sample_bits, pulls)


class FullFeedback(OneBitFeedback):
    """Each pull reveals its reward."""

    def pull_arms(self, arms: Array, pull_counts: Array) -> Array:
        """Return the next reward of each of `arms`, after `pull_counts` pulls. All algorithms see the same sequence."""
        return self._arms.sample(arms, self._draws.select_agent(arms).select_round(pull_counts)).astype(float)

    def sample_order_statistics(self, ranks: Array, pulls: Array) -> Callable[[Array], Array]:
        """Sample two order statistics of each arm's rewards.

        Args:
            ranks: The ranks, counted from 1 and non-decreasing along the first axis, [2, K].
            pulls: The sample size of each arm, [K].

        Returns:
            A function that maps thresholds [2, K] to whether each order statistic is at most its threshold.
        """
        if self._pull_by_pull:
            sample_sizes, addresses = jnp.broadcast_to(pulls, ranks.shape), jnp.zeros(ranks.shape, jnp.int32)
            return lambda thresholds: self._count_ones(sample_sizes, thresholds, addresses) >= ranks
        # Uniform order statistics are beta distributed, and so is the position of the second one above the first.
        draws, reverse_ranks = self._draws.select_agent(indices(len(pulls))), pulls[None] + 1 - ranks
        lower = nn.sigmoid(beta_logit(draws.bits("block", 0), ranks[0], reverse_ranks[0]))
        fraction = nn.sigmoid(beta_logit(draws.bits("block", 1), jnp.maximum(ranks[1] - ranks[0], 1), reverse_ranks[1]))
        levels = jnp.stack([lower, jnp.minimum(lower + (1 - lower) * fraction, 1)])
        return lambda thresholds: levels <= self._compute_cdf(thresholds)


def has_sum_sampler(arms: Arms) -> bool:
    """Return whether the sum of many rewards of the validated `arms` can be sampled with a single draw."""
    return type(arms) is Gaussian or arms.binary


class MeanFeedback(FullFeedback):
    """Each pull reveals its reward, and G groups of agents can pool the sums of their rewards.

    Args:
        arms: Validated arms, whose parameters are [K], or [G, K] if each agent has its own.
        draws: The environment's random stream, with the round selected.
        pull_by_pull: Whether to sample every reward. False requires `has_sum_sampler`.
        group_size: The number of agents in each group.
        encoder: The quantization and the noise that each agent applies to its report, or None.
        channel_draws: The channel's random stream, with the round selected.
    """

    _arms: Arms

    def __init__(
        self,
        arms: Arms,
        draws: RandomStream,
        pull_by_pull: bool,
        group_size: Array,
        encoder: Encoder | None,
        channel_draws: RandomStream,
    ) -> None:
        super().__init__(arms, draws, pull_by_pull)
        self._group_size, self._encoder, self._channel_draws = group_size, encoder, channel_draws

    def sample_pooled_sums(self, pulls: Array, earlier_pulls: Array) -> Array:
        """Pull the arms, and return the sum [K] of all agents' reports of their rewards.

        Args:
            pulls: The number of pulls of each arm by one agent of each group, int32 [G, K].
            earlier_pulls: The numbers of pulls before these, [G, K].
        """
        groups, arms = (lax.broadcasted_iota(jnp.int32, pulls.shape, axis) for axis in (0, 1))
        counts = self._group_size * pulls
        if self._pull_by_pull:
            sums = self._accumulate_rewards(groups, arms, counts, self._group_size * earlier_pulls)
        else:
            sums = self._sample_sums(groups, arms, counts)
        if self._encoder is not None:
            values = RealValues(sums.astype(float), counts.astype(float), arms, None, arms)
            sums = self._encoder.encode_values(values, self._channel_draws.select_agent(groups))
        return sums.sum(0, dtype=sums.dtype)

    def _sample_sums(self, groups: Array, arms: Array, counts: Array) -> Array:
        """Return sums of `counts` rewards [G, K], from one draw each."""
        draws, means = self._draws.select_agent(groups), jnp.atleast_2d(self._arms.means)
        if isinstance(self._arms, Gaussian):
            sizes = counts.astype(float)
            return sizes * means + jnp.sqrt(sizes) * jnp.atleast_2d(self._arms.scale) * draws.normal("reward", arms)
        failure_probabilities = jnp.atleast_2d(self._arms.get_failure_probabilities())
        return binomial(draws.uniform("reward", arms), counts, means, failure_probabilities)

    def _accumulate_rewards(self, groups: Array, arms: Array, counts: Array, earlier_counts: Array) -> Array:
        """Return sums of `counts` rewards [G, K], which for group 0 continue the sequences of `pull_arms`."""
        chunk_size = max(_CHUNK_ENTRIES // counts.size, 1)
        shape = (len(counts), chunk_size, counts.shape[1])
        dtype = jnp.int32 if self._arms.binary else float
        groups, arms = jnp.broadcast_to(groups[:, None], shape), jnp.broadcast_to(arms[:, None], shape)
        # Arm and group indices have 16 bits each.
        draws = self._draws.select_agent(arms + (groups << 16))
        sample = self._arms.sample if self._arms.means.ndim == 1 else functools.partial(sample_agent_arms, self._arms)

        def add_chunk(chunk: Array, total: CompensatedSum) -> CompensatedSum:
            offsets = chunk * chunk_size + lax.broadcasted_iota(jnp.int32, shape, 1)
            rewards = sample(arms, draws.select_round(earlier_counts[:, None] + offsets)).astype(dtype)
            return total.add(jnp.where(offsets < counts[:, None], rewards, 0).sum(1, dtype=dtype))

        chunk_count = -(-counts.max() // chunk_size)
        return lax.fori_loop(jnp.int32(0), chunk_count, add_chunk, CompensatedSum.zeros(counts.shape, dtype)).value
