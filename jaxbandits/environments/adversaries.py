"""Adversaries, which corrupt the rewards that agents observe. Regret is still measured on the true means.

An `Adversary` follows the model of Ghaffari, Wang, Zuo and Hajiesmaili (L4DC 2025): it knows the means, the current
round's rewards of all arms and all earlier rounds, but not the arms chosen in the current round. A
`PostActionAdversary` also sees the pulled arm, and pays for that arm alone.

`Flip` is from that paper, `Lure` is recalled from Hu and Chen (NeurIPS 2025), `OracleAttack` is adapted from our
recollection of Jun et al. (NeurIPS 2018), and the other adversaries are ours.
"""

import abc
from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import MAX_INT32, Validator, parameter
from jaxbandits.ops import RandomStream, find_first_true, one_hot, take

__all__ = [
    "Adversary",
    "AdversaryContext",
    "Erase",
    "Flip",
    "Lure",
    "OracleAttack",
    "PostActionAdversary",
    "Suppress",
    "SuppressPulled",
    "Watchful",
]


class AdversaryContext(Struct):
    """What an adversary knows about one agent in one round. Fields that it does not read are never computed.

    In a step of many rounds (see `Adversary.next_change`), `rewards`, `pulls`, `last_arm`, `memory` and `draws` are
    None.
    """

    time: Array
    """The round, an int32 scalar."""
    agent: Array
    """The agent's index, an int32 scalar."""
    means: Array
    """[K]: the true mean of each arm, for this agent."""
    gaps: Array
    """[K]: the largest mean in the agent's arm set minus each mean, and 0 for arms outside the set.

    With means per agent, these are the gaps of the mixed means on which the agent is judged.
    """
    arm_set: Array
    """bool [K]: the arms that the agent may pull."""
    rewards: Leaf = None
    """[K]: the uncorrupted reward of each arm for this agent in this round."""
    pulls: Leaf = None
    """int32 [K]: the agent's pull counts before this round."""
    last_arm: Leaf = None
    """The arm that the agent pulled most recently, or -1 before its first pull."""
    memory: PyTree = None
    """The value that `Adversary.init` or the last `Adversary.remember` returned."""
    draws: RandomStream | None = None
    """The random stream of this agent and round."""

    @property
    def key(self) -> Array:
        """A `jax.random` key for this agent and round."""
        assert self.draws is not None, "context.key is unavailable to an adversary that defines next_change"
        return self.draws.key()

    def is_best(self, arm: Array) -> Array:
        """Return whether `arm`, which must be in the agent's arm set, has the largest mean in it. False for arm -1."""
        return (arm >= 0) & (take(self.gaps, jnp.maximum(arm, 0)) == 0)


class AdversaryBase(Struct):
    """The fields and hooks that `Adversary` and `PostActionAdversary` share. Subclass one of those two."""

    _: KW_ONLY
    budget: Leaf = parameter(None, at_least=0)
    victims: Leaf = None

    def check(self, validator: Validator) -> None:
        """Validate conditions that the domains of the individual fields do not cover. It is called on the host.

        Args:
            validator: Its `validate_condition(condition, message)` also accepts a traced condition.

        Raises:
            ValueError: If the adversary is invalid.
        """

    def init(self) -> PyTree:
        """Return the value of `context.memory` in round 0. Algorithms never see it."""
        return None

    def remember(self, memory: PyTree, arms: Array, rewards: Array) -> PyTree:
        """Return the value of `context.memory` in the next round.

        Args:
            memory: The value in this round.
            arms: The arm that each agent pulled, int32 [M], or -1 for an inactive agent.
            rewards: The reward that each agent observed, after corruption, float [M].
        """
        return memory


class Adversary(AdversaryBase):
    """Base class of adversaries that do not see the current round's pulls.

    They apply to any K-armed algorithm on arms with rewards in [0, 1]. A subclass must implement `alter`. It may
    implement `chance` to select when to attack, `init` and `remember` to keep a state, and `next_change` to allow steps
    of many rounds.

    In each round, the active victims are attacked in the order of their indices until the budget is exhausted. An
    attack is charged whether or not the agent then pulls an altered arm.

    Args:
        budget: The maximum total corruption in a run. The default is unlimited.
        victims: The agents that may be attacked, as a bool mask [M] or a list of agent indices or labels. The default
            is all agents.
        charge: The cost of attacking one agent in one round. With "declared" it is 1. With "exact" it is the largest
            change of a reward in the agent's arm set, which is the paper's measure; that is slower, because it samples
            every arm.

    Examples:
        >>> class Dampen(Adversary):
        ...     factor: float = parameter(0.5, at_least=0, at_most=1)
        ...
        ...     def alter(self, context, arm, reward):
        ...         return jnp.where(context.is_best(arm), self.factor, 1.0) * reward.astype(float)
    """

    _: KW_ONLY
    charge: str = static("declared", choices=("declared", "exact"))

    def chance(self, context: AdversaryContext) -> ArrayLike:
        """Return the probability of attacking `context.agent` in this round, or a bool. The default is True."""
        return True

    @abc.abstractmethod
    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> ArrayLike:
        """Return the corrupted reward of one arm. It is also called for arms that the agent does not pull.

        Args:
            context: The attacked agent and the round.
            arm: The arm's index, an int32 scalar.
            reward: The arm's uncorrupted reward, a scalar. It is int32 if every reward is 0 or 1.

        Returns:
            A scalar in [0, 1]. Any other value makes the simulation raise ValueError.
        """

    def next_change(self, time: Array) -> ArrayLike:
        """Return the first round after `time` in which `chance` or `alter` may change, or 2^31 - 1 if there is none.

        This optional hook lets an algorithm with epochs advance many rounds in one step. It takes effect only in the
        class that defines it, and not in subclasses. `chance` and `alter` must then read only `time`, `agent`, `means`,
        `gaps` and `arm_set` from the context.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement next_change")


class Flip(Adversary):
    """Replaces a reward x by 1 - x: in each of the first `rounds` rounds, and with a fixed probability afterwards.

    Args:
        rounds: The number of initial rounds in which every reward is flipped.
        probability: The probability of a flip in a later round. One independent draw per agent and round is our choice.
    """

    rounds: Leaf = parameter(0, at_least=0, kind=int)
    probability: Leaf = parameter(0.0, at_least=0, at_most=1)

    def chance(self, context: AdversaryContext) -> Array:
        return jnp.where(context.time < self.rounds, 1, self.probability)

    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> Array:
        return 1 - reward

    def next_change(self, time: Array) -> Array:
        return jnp.where(time < self.rounds, self.rounds, MAX_INT32)


class Suppress(Adversary):
    """Sets the reward of each agent's best arm to 0, from round 0 until the budget is exhausted."""

    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> Array:
        return jnp.where(context.is_best(arm), 0, reward)

    def next_change(self, time: Array) -> int:
        return MAX_INT32


class Lure(Adversary):
    """Sets the rewards of each agent's two worst arms to 1 and all others to 0, until the budget is exhausted."""

    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> Array:
        gaps = jnp.where(context.arm_set, context.gaps, -1)
        worst_arm = find_first_true(gaps == gaps.max())
        gaps = jnp.where(one_hot(worst_arm, len(gaps)), -1, gaps)
        return (arm == worst_arm) | (arm == find_first_true(gaps == gaps.max()))

    def next_change(self, time: Array) -> int:
        return MAX_INT32


class Erase(Adversary):
    """Sets every reward to 0 in the rounds t with `start <= t < stop`, for example during one epoch of an algorithm.

    Args:
        start: The first round of the attack.
        stop: The first round after the attack.
    """

    start: Leaf = parameter(0, at_least=0, kind=int)
    stop: Leaf = parameter(MAX_INT32, at_least=0, kind=int)

    def check(self, validator: Validator) -> None:
        validator.validate_condition(self.start <= self.stop, "Erase.stop must be at least Erase.start")

    def chance(self, context: AdversaryContext) -> Array:
        return (self.start <= context.time) & (context.time < self.stop)

    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> ArrayLike:
        return np.int32(0)

    def next_change(self, time: Array) -> Array:
        return jnp.where(time < self.start, self.start, jnp.where(time < self.stop, self.stop, MAX_INT32))


class Watchful(Adversary):
    """Sets the reward of an agent's best arm to 0, but attacks only if the agent's last pull was of that arm."""

    alter = Suppress.alter

    def chance(self, context: AdversaryContext) -> Array:
        return context.is_best(context.last_arm)


class PostActionAdversary(AdversaryBase):
    """Base class of adversaries that see an agent's pull before they corrupt it, and pay for the pulled arm alone.

    They apply to any K-armed algorithm on arms with rewards in [0, 1]. A subclass must implement `alter`, and may
    implement `init` and `remember` to keep a state. The simulation takes one round per step.

    An attack costs the absolute change of the observed reward, rounded up to a multiple of 2^-15, so an unchanged
    reward costs nothing. In each round, the active victims are attacked in the order of their indices, up to the first
    attack that exceeds the remaining budget. No regret bound of the BARBAR family, which includes DRAA, holds for this
    measure of corruption.

    Args:
        budget: The maximum total corruption in a run. The default is unlimited.
        victims: The agents that may be attacked, as a bool mask [M] or a list of agent indices or labels. The default
            is all agents.

    Examples:
        >>> class EraseRarePulls(PostActionAdversary):
        ...     def alter(self, context, arm, reward):
        ...         return jnp.where(context.pulls[arm] < context.pulls.max(), 0, reward)
    """

    @abc.abstractmethod
    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> ArrayLike:
        """Return the reward that the agent observes if the budget covers the change, or `reward` for no attack.

        Args:
            context: The agent and the round.
            arm: The arm that the agent pulls in this round, an int32 scalar.
            reward: The uncorrupted reward of that pull, a scalar. It is int32 if every reward is 0 or 1.

        Returns:
            A scalar in [0, 1]. Any other value makes the simulation raise ValueError.
        """


class SuppressPulled(PostActionAdversary):
    """Sets the reward to 0 whenever an agent pulls its best arm. Unlike `Suppress`, it pays for no other round."""

    alter = Suppress.alter


class OracleAttack(PostActionAdversary):
    """Makes a target arm appear best, by lowering the mean of every other arm to `margin` below the target's, or to 0.

    This is the oracle attack of Jun, Li, Ma and Zhu (NeurIPS 2018), recalled from memory. They subtract the excess
    mean from each reward. To keep rewards in [0, 1], we instead set a reward to 0 with probability excess / mean, which
    has the same expected cost. The target's rewards never change, so the attack is free once an agent pulls only it.

    Args:
        margin: The distance below the target's mean, from 0 to 1. With 1, every other arm always pays 0.
        target: The index of the target arm for all agents. The default is the worst arm in each agent's arm set.
    """

    margin: Leaf = parameter(0.1, at_least=0, at_most=1)
    target: Leaf = parameter(None, at_least=0, kind=int)

    def check(self, validator: Validator) -> None:
        if self.target is not None:
            num_arms = validator.sizes["arm"]
            message = f"OracleAttack.target must be an arm index below num_arms={num_arms}, but is {self.target}"
            validator.validate_condition(self.target < num_arms, message)

    def alter(self, context: AdversaryContext, arm: Array, reward: Array) -> Array:
        assert context.draws is not None
        gaps = jnp.where(context.arm_set, context.gaps, -1)
        target = find_first_true(gaps == gaps.max()) if self.target is None else self.target
        max_mean = take(context.means, target) - self.margin
        is_kept = (arm == target) | (context.draws.uniform("attack") * take(context.means, arm) < max_mean)
        return jnp.where(is_kept, reward, 0)
