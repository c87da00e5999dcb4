"""Execution of an adversary: victim selection, budget accounting and reward corruption."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import Struct, has_user_code, static
from jaxbandits.core.retracing import bypass_trace_cache
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import MAX_INT32, Validator, get_array_module, parameter
from jaxbandits.environments.adversaries import Adversary, AdversaryContext, PostActionAdversary
from jaxbandits.environments.agent_masks import build_agent_mask
from jaxbandits.environments.arms import Arms
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, WideCounter, indices

_FRACTIONAL_COST_SCALE = 2**15
"""Costs are integers, so that rounding cannot exceed the budget. Fractional costs round up to multiples of 2^-15."""
_MAX_BUDGET = 2.0**62

AnyAdversary = Adversary | PostActionAdversary


class AdversaryState(Struct):
    """The state of an adversary during a run."""

    spent: WideCounter
    """The total cost so far, in cost units."""
    last_arms: Array
    """int32 [M]: each agent's most recent pull, or -1."""
    memory: PyTree
    """The value of `AdversaryContext.memory`."""
    invalid: Array | None
    """Whether a reward or an attack probability was outside [0, 1]. None for built-in adversaries, which are tested."""


class PreparedAdversary(Struct):
    """A validated adversary, with its budget and victims converted to arrays.

    The `contexts` argument of its methods is an `AdversaryContext` whose per-agent fields have a leading axis M.
    """

    adversary: AnyAdversary
    limit: WideCounter | None
    """The budget in cost units, or None if it is unlimited."""
    victims: Leaf = parameter(kind=bool, axes=("agent",))
    binary: bool = static()
    """Whether corrupted rewards are still 0 or 1."""
    cost_scale: int = static()
    """The number of cost units in a corruption of 1."""

    @classmethod
    def from_adversary(cls, adversary: AnyAdversary, arms: Arms, shape: tuple[int, int], validator: Validator) -> Self:
        """Prepare an `adversary` whose fields are validated, for a problem of `shape` (M, K)."""
        name = type(adversary).__name__
        if arms.family != "bernoulli":
            low, high = arms.reward_range()
            actual = f"are {arms.family}" if np.isinf(high - low) else f"have rewards in [{low:g}, {high:g}]"
            raise ValueError(f"adversary: {name} needs rewards in [0, 1], but the arms {actual}")
        adversary.check(validator)
        binary = arms.binary and not (has_user_code(adversary) and _returns_float_rewards(adversary, shape[1]))
        cost_scale, limit = 1 if binary or _has_unit_costs(adversary) else _FRACTIONAL_COST_SCALE, None
        if adversary.budget is not None:
            xp = get_array_module(adversary.budget)
            cost_units = xp.floor(xp.minimum(adversary.budget * cost_scale, _MAX_BUDGET))
            limit = WideCounter(*(xp.asarray(word).astype(np.uint32) for word in xp.divmod(cost_units, 2.0**32)))
        victims = build_agent_mask(f"{name}.victims", adversary.victims, shape[0], validator)
        return cls(adversary.replace(budget=None, victims=None), limit, victims, binary, cost_scale)

    @property
    def is_piecewise_constant(self) -> bool:
        """Whether the attack ignores draws and pulls, and is constant between the rounds that `next_change` returns."""
        return "next_change" in vars(type(self.adversary)) and _has_unit_costs(self.adversary)

    def init(self) -> AdversaryState:
        """Return the state before round 0."""
        invalid = jnp.bool_(False) if has_user_code(self.adversary) else None
        return AdversaryState(
            WideCounter.zeros(), jnp.full(len(self.victims), -1, jnp.int32), self.adversary.init(), invalid
        )

    def get_corruption(self, state: AdversaryState) -> WideCounter | Array:
        """Return the total corruption so far, in reward units."""
        return state.spent if self.cost_scale == 1 else state.spent.to_float() / self.cost_scale

    def get_remaining_budget(self, state: AdversaryState) -> Array:
        """Return the remaining budget in cost units, saturated at 2^31 - 1."""
        return jnp.int32(MAX_INT32) if self.limit is None else self.limit.subtract_saturating(state.spent)

    def get_attack_probabilities(self, contexts: AdversaryContext) -> Array:
        """Return the probability [M] of an attack on each agent, ignoring the budget."""
        adversary = self.adversary
        assert isinstance(adversary, Adversary)
        probabilities = jax.vmap(
            lambda context: jnp.asarray(adversary.chance(context)).astype(float), [_get_agent_axes(contexts)]
        )(contexts)
        return jnp.where(self.victims, jnp.clip(probabilities, 0, 1), 0)

    def get_next_change(self, time: Array) -> ArrayLike:
        """Return the first round after `time` in which the attack may change. It requires `is_piecewise_constant`."""
        assert isinstance(self.adversary, Adversary)
        return self.adversary.next_change(time)

    def alter_rewards(self, contexts: AdversaryContext, arms: Array, rewards: Array) -> Array:
        """Return the corrupted rewards [M, n] of `arms` [M, n], whose uncorrupted rewards are `rewards` [M, n]."""

        def alter_reward(context: AdversaryContext, arm: Array, reward: Array) -> Array:
            return jnp.asarray(self.adversary.alter(context, arm, reward)).astype(jnp.int32 if self.binary else float)

        alter_agent_rewards = jax.vmap(alter_reward, (None, 0, 0))
        return jax.vmap(alter_agent_rewards, (_get_agent_axes(contexts), 0, 0))(contexts, arms, rewards)

    def charge_costs(self, state: AdversaryState, costs: Array) -> tuple[AdversaryState, Array]:
        """Charge the longest prefix of `costs` [M] that fits the budget. Return the state and the prefix as a mask."""
        is_charged = (
            jnp.ones(len(costs), bool) if self.limit is None else jnp.cumsum(costs) <= self.get_remaining_budget(state)
        )
        spent = state.spent.add_counter(WideCounter.from_sum(jnp.where(is_charged, costs, 0), 0))
        return state.replace(spent=spent), is_charged

    def flag_invalid(self, state: AdversaryState, values: Array, mask: Array | bool) -> AdversaryState:
        """Set `state.invalid` if any of the rewards or probabilities `values` under `mask` is not in [0, 1]."""
        if state.invalid is None:
            return state
        return state.replace(invalid=state.invalid | (mask & ~((values >= 0) & (values <= 1))).any())

    def corrupt_rewards(
        self, state: AdversaryState, contexts: AdversaryContext, arms: Array, rewards: Array
    ) -> tuple[AdversaryState, Array]:
        """Run the adversary for one round.

        Args:
            state: The state before the round.
            contexts: The contexts of all agents, with every field set.
            arms: The arm that each agent pulls, int32 [M], or -1 for an inactive agent.
            rewards: The uncorrupted rewards of those pulls, [M].

        Returns:
            The next state, and the rewards [M] that the agents observe.
        """
        attack = self._attack_before_pulls if isinstance(self.adversary, Adversary) else self._attack_after_pulls
        state, observed = attack(state, contexts, arms, rewards)
        memory = self.adversary.remember(state.memory, arms, observed.astype(float))
        return state.replace(last_arms=jnp.where(arms >= 0, arms, state.last_arms), memory=memory), observed

    def _attack_before_pulls(
        self, state: AdversaryState, contexts: AdversaryContext, arms: Array, rewards: Array
    ) -> tuple[AdversaryState, Array]:
        """Apply an `Adversary`, whose decisions and costs do not depend on the arms that the agents pull."""
        assert contexts.draws is not None
        probabilities = self.get_attack_probabilities(contexts)
        is_targeted = (arms >= 0) & (contexts.draws.uniform("attack") < probabilities)
        costs = jnp.int32(1) if _has_unit_costs(self.adversary) else self._compute_exact_costs(contexts)
        state, is_charged = self.charge_costs(state, jnp.where(is_targeted, costs, 0))
        altered = self._alter_pulled_rewards(contexts, arms, rewards)
        observed = jnp.where(is_targeted & is_charged, altered, rewards.astype(altered.dtype))
        state = self.flag_invalid(state, probabilities, arms >= 0)
        return self.flag_invalid(state, observed, is_targeted), observed

    def _attack_after_pulls(
        self, state: AdversaryState, contexts: AdversaryContext, arms: Array, rewards: Array
    ) -> tuple[AdversaryState, Array]:
        """Apply a `PostActionAdversary`, which pays for the change of each pulled reward."""
        is_targeted, altered = (arms >= 0) & self.victims, self._alter_pulled_rewards(contexts, arms, rewards)
        rewards = rewards.astype(altered.dtype)
        costs = self._convert_to_cost_units(jnp.where(is_targeted, abs(altered - rewards), 0))
        state, is_charged = self.charge_costs(state, costs)
        return self.flag_invalid(state, altered, is_targeted), jnp.where(is_targeted & is_charged, altered, rewards)

    def _alter_pulled_rewards(self, contexts: AdversaryContext, arms: Array, rewards: Array) -> Array:
        """Return the corrupted rewards [M] of the pulled `arms` [M]. Those of inactive agents must be ignored."""
        return self.alter_rewards(contexts, jnp.maximum(arms, 0)[:, None], rewards[:, None])[:, 0]

    def _compute_exact_costs(self, contexts: AdversaryContext) -> Array:
        """Return the largest change of a reward in each agent's arm set, in cost units, int32 [M]."""
        all_arms = jnp.broadcast_to(indices(contexts.gaps.shape[1]), contexts.gaps.shape)
        altered = self.alter_rewards(contexts, all_arms, contexts.rewards)
        changes = jnp.where(contexts.arm_set, abs(altered - contexts.rewards.astype(altered.dtype)), 0).max(1)
        return self._convert_to_cost_units(changes)

    def _convert_to_cost_units(self, changes: Array) -> Array:
        """Return the int32 costs of the absolute reward `changes`, rounded up."""
        return changes if self.binary else jnp.ceil(changes * self.cost_scale).astype(jnp.int32)


def build_adversary_contexts(spec: ProblemSpec, means: Array, gaps: Array, time: Array) -> AdversaryContext:
    """Return the contexts of all agents, without the optional fields. Per-agent fields have a leading axis M."""
    return AdversaryContext(time, indices(spec.shape[0]), means, gaps, spec.arm_sets)


def _has_unit_costs(adversary: AnyAdversary) -> bool:
    """Return whether every attack on one agent in one round costs 1, whatever it changes."""
    return isinstance(adversary, Adversary) and adversary.charge == "declared"


def _get_agent_axes(contexts: AdversaryContext) -> AdversaryContext:
    """Return the `in_axes` that map `contexts` over the agents."""
    draws = contexts.draws and contexts.draws.replace(words=(None, 0), time=None)
    per_agent_axes = dict.fromkeys(("agent", "gaps", "arm_set", "rewards", "pulls", "last_arm"), 0)
    means_axis = 0 if contexts.means.ndim == 2 else None
    return contexts.replace(time=None, means=means_axis, memory=None, draws=draws, **per_agent_axes)


def _returns_float_rewards(adversary: AnyAdversary, num_arms: int) -> bool:
    """Trace `adversary.alter` on an int32 reward, validate the result's shape, and return whether it is a float."""

    def alter_reward(adversary: AnyAdversary) -> Array:
        zero, floats, counts = jnp.int32(0), jnp.zeros(num_arms), jnp.zeros(num_arms, jnp.int32)
        draws = RandomStream((jnp.uint32(0), jnp.uint32(0)), jnp.uint32(0))
        context = AdversaryContext(
            zero, zero, floats, floats, counts == 0, counts, counts, zero, adversary.init(), draws
        )
        return jnp.asarray(adversary.alter(context, zero, zero))

    with bypass_trace_cache():
        reward = jax.eval_shape(alter_reward, adversary.replace(victims=None))
    if reward.shape:
        raise ValueError(f"{type(adversary).__name__}.alter must return a scalar, but returns shape {reward.shape}")
    return jnp.issubdtype(reward.dtype, jnp.floating)
