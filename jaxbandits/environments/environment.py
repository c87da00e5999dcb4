"""The K-armed environment: `Environment` as the user writes it, and the validated `Instance` that is simulated."""

from collections.abc import Sequence
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.padding import pad_array, resize_component
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import (
    Validator,
    get_array_module,
    get_domain,
    is_traced,
    parameter,
    validate_integer,
    validate_type,
)
from jaxbandits.environments.activity import Activity, Always
from jaxbandits.environments.adversaries import AdversaryBase
from jaxbandits.environments.alignment import align_labels
from jaxbandits.environments.arm_sets import convert_arm_sets, validate_arm_sets
from jaxbandits.environments.arms import Arms, Changing, Distributions
from jaxbandits.environments.arms.agent_arms import mix_means, pad_agent_arms, sample_agent_arms
from jaxbandits.environments.arms.changing import MeanSchedule
from jaxbandits.environments.assignment import BestAssignment
from jaxbandits.environments.channels.byzantine import Attackers
from jaxbandits.environments.channels.delays import Delay, RandomDelay
from jaxbandits.environments.channels.part import ChannelPart
from jaxbandits.environments.channels.spec import prepare_channel
from jaxbandits.environments.graph_conversion import build_network, get_agent_labels, normalize_graph
from jaxbandits.environments.labels import AxisLabels, Labels
from jaxbandits.environments.limits import MAX_AGENTS, validate_problem_size
from jaxbandits.environments.prepared_adversary import AnyAdversary, PreparedAdversary
from jaxbandits.environments.prepared_arms import ArmsPreparation
from jaxbandits.environments.random_specs import sample_random_specs
from jaxbandits.environments.reward_delay import prepare_reward_delay
from jaxbandits.environments.spec import ProblemSpec, RewardSpec
from jaxbandits.ops import RandomStream


class Environment(Struct):
    """A bandit problem with K arms and M agents.

    A per-arm or per-agent value may be a dict or a pandas series. It is then aligned with the other arguments by its
    labels, which also label the result.

    Args:
        arms: The reward distributions, from `jaxbandits.arms`. A list of them is concatenated along the arm axis.
            Parameters of shape [M, K] give each agent its own distributions.
        num_agents: M. By default it is inferred from the other arguments, and is 1 if none of them determines it.
        activity: Which agents are active in each round, from `jaxbandits.activity`. The default is `Always()`.
        arm_sets: The arms that each agent may pull: a bool array or data frame [M, K], a dict from each agent to a list
            of arms, or `RandomArmSets`. The default is all arms.
        graph: The communication graph: a networkx graph, an adjacency array or data frame, or a component from
            `jaxbandits.graphs`. Agents follow the ascending order of numbered nodes, and otherwise the graph's node
            order. A networkx `DiGraph` or an asymmetric array [sender, receiver] is directed. The default is the
            complete graph.
        adversary: Corrupts the rewards, from `jaxbandits.adversaries`. The default is no adversary.
        channel: Delays, quantizes, adds noise to or falsifies every message: a part from `jaxbandits.channels`, or a
            list of parts. By default a message arrives unaltered at the end of the round in which it is sent.
        reward_delay: The number of rounds by which each reward reaches its agent late, up to 10,000, or a
            `channels.RandomDelay`. The reward of round t with delay d is first used in round t + 1 + d.
        common_rewards: Whether agents that pull the same arm in the same round draw the same reward, as in the model of
            `Exp3Coop`. By default their rewards are independent. An adversary still alters each agent's separately.
        collisions: If true, active agents that pull the same arm in the same round earn 0, and are told that they
            collided. With "sensing", they also observe the reward that they would have earned alone. Regret is measured
            against the best assignment of the round's active agents to distinct arms.
        personalization: p, from 0 to 1. An agent's regret is measured on p times its own means plus 1 - p times the
            average of all agents' means. Its rewards always have its own means.

    Examples:
        >>> import jaxbandits as jb
        >>> environment = Environment(jb.arms.Bernoulli([0.3, 0.6]), activity=jb.activity.Random([0.9, 0.5, 0.1]))
        >>> environment.prepare(horizon=100).spec.shape
        (3, 2)
    """

    arms: Distributions | Changing | Sequence[Distributions]
    num_agents: int | None = static(None)
    activity: Activity | None = None
    arm_sets: PyTree = None
    graph: PyTree = None
    adversary: AnyAdversary | None = None
    channel: ChannelPart | Sequence[ChannelPart | None] | None = None
    reward_delay: int | Delay | RandomDelay | None = None
    common_rewards: bool = static(False)
    collisions: bool | Literal["sensing"] = static(False)
    personalization: Leaf = parameter(1.0, at_least=0, at_most=1, tuned=False)

    def prepare(self, horizon: int) -> "Instance":
        """Validate the environment on the host, and return the instance to simulate for `horizon` rounds.

        Raises:
            TypeError: If a component has the wrong type.
            ValueError: If a value is outside its domain, or if sizes or labels are inconsistent.
        """
        environment, validator = sample_random_specs(self), Validator()
        if environment.common_rewards not in (False, True):
            raise ValueError(f"common_rewards must be False or True, but is {environment.common_rewards!r:.60}")
        if environment.collisions not in (False, True, "sensing"):
            raise ValueError(f'collisions must be False, True or "sensing", but is {environment.collisions!r:.60}')
        personalization = validator.validate_array(
            "personalization", environment.personalization, get_domain(environment, "personalization")
        )
        if environment.num_agents is not None:
            num_agents = validate_integer("num_agents", environment.num_agents, 1, MAX_AGENTS)
            validator.register_size("num_agents", "agent", num_agents)

        # The first of these components that has agent labels fixes the order of the agents.
        graph, arm_labels = normalize_graph(environment.graph), AxisLabels("arm")
        agent_labels = get_agent_labels(graph)
        arms_preparation = ArmsPreparation(environment.arms, agent_labels, arm_labels, validator)
        arm_labels.size, arm_labels.source = validator.sizes["arm"], arm_labels.source or "arms"
        agent_labels.size = agent_labels.size or validator.sizes.get("agent")
        arm_sets = convert_arm_sets(environment.arm_sets, agent_labels, arm_labels, validator)
        activity = _prepare_activity(environment.activity, horizon, agent_labels, validator)
        adversary = _validate_adversary(environment.adversary, agent_labels, arm_labels, validator)
        network = build_network(graph, validator)

        # All sizes are known from here on, so scalars can be broadcast along their axes.
        shape = validator.sizes.get("agent", 1), validator.sizes["arm"]
        validate_problem_size(*shape)
        sizes = dict(zip(("agent", "arm"), shape, strict=True))
        arm_sets = validate_arm_sets(arm_sets, agent_labels.labels, shape, validator)
        arms, mean_schedule = arms_preparation.complete(shape, personalization)
        prepared_adversary = None
        if adversary is not None:
            adversary = resize_component(adversary, sizes)
            prepared_adversary = PreparedAdversary.from_adversary(adversary, arms, shape, validator)

        rewards = _build_reward_spec(arms, prepared_adversary, bool(environment.collisions))
        agent_labels.size, agent_labels.is_closed = shape[0], True
        reward_bounds = rewards.bounds if rewards.is_bounded else None
        channel, attackers = prepare_channel(environment.channel, reward_bounds, agent_labels, arm_labels, validator)
        if attackers is not None and rewards.family == "heavy-tailed":
            raise ValueError("Byzantine scales its false reports to the noise scale, but the arms are heavy-tailed")
        spec = ProblemSpec(
            horizon=np.int32(horizon),
            present=np.ones(shape[0], bool),
            arm_sets=arm_sets,
            graph=network,
            rewards=rewards,
            equal_arm_sets=not is_traced(arm_sets) and bool((arm_sets == arm_sets[0]).all()),
            always_active=isinstance(activity, Always),
            channel=channel,
            reward_delay=prepare_reward_delay(environment.reward_delay, shape[0]),
            collisions=bool(environment.collisions),
            sensing=environment.collisions == "sensing",
            has_agent_means=arms_preparation.has_agent_axis,
            personalization=None if not is_traced(personalization) and personalization == 1 else personalization,
        )
        # The means on which regret is measured, for each row of the schedule.
        means = arms.means[None] if mean_schedule is None else mean_schedule.means
        means = mix_means(means, personalization) if spec.has_agent_means else means
        best_assignment = _solve_assignment(means, mean_schedule, spec, validator) if spec.collisions else None
        return Instance(
            arms=arms,
            mean_schedule=mean_schedule,
            activity=resize_component(activity, sizes),
            adversary=prepared_adversary,
            spec=spec,
            gaps=_compute_gaps(means[0], arm_sets),
            attackers=resize_component(attackers, sizes) if attackers else None,
            labels=agent_labels.labels,
            arm_labels=arm_labels.labels,
            needs_float64=validator.needs_float64,
            common_rewards=bool(environment.common_rewards),
            best_assignment=best_assignment,
        ).propagate_invalid(validator.valid)


class Instance(Struct):
    """A validated `Environment`, whose components hold arrays of consistent shapes."""

    arms: Arms
    """If `spec.has_agent_means`, its per-arm fields are [M, K], and only `sample_rewards` can sample it."""
    mean_schedule: MeanSchedule | None
    """None if the means are constant. Otherwise `arms` and `gaps` hold the initial values; see `select_round`."""
    activity: Activity
    adversary: PreparedAdversary | None
    spec: ProblemSpec
    gaps: Leaf
    """[M, K]: the largest mean in the agent's arm set minus each mean, and 0 for arms outside the set.

    With means per agent, these are the mixed means that `Environment.personalization` defines.
    """
    attackers: Attackers | None = None
    """The Byzantine agents and their attack, or None without `Byzantine`."""
    labels: Labels = static(None)
    """The agent labels."""
    arm_labels: Labels = static(None)
    needs_float64: bool = static(False)
    """Whether float32 would distort the rewards or a parameter."""
    common_rewards: bool = static(False)
    best_assignment: BestAssignment | None = None
    """What regret is measured against, instead of `gaps`, if agents can collide. Otherwise None."""

    @property
    def regret_gaps(self) -> Leaf:
        """[M, K]: the regret of each pull, which is `gaps` for an honest agent and 0 for a Byzantine one."""
        return self.gaps if self.attackers is None else jnp.where(self.attackers.mask[:, None], 0, self.gaps)

    @property
    def has_independent_pulls(self) -> bool:
        """Whether, before any corruption, all rewards are independent and their distributions are constant."""
        return self.mean_schedule is None and not self.common_rewards and not self.spec.collisions

    @property
    def average_means(self) -> Leaf:
        """[K]: the means, averaged over the agents if each has its own."""
        if not self.spec.has_agent_means:
            return self.arms.means
        return jnp.where(self.spec.present[:, None], self.arms.means, 0).sum(0) / self.spec.num_agents.astype(float)

    def sample_rewards(self, choices: Array, draws: RandomStream) -> Array:
        """Return the rewards of the arms `choices` [M, ...]. `draws` has selected an agent for each row."""
        if self.spec.has_agent_means:
            return sample_agent_arms(self.arms, choices, draws)
        return self.arms.sample(choices, draws)

    def select_round(self, time: Array) -> Self:
        """Return the instance with the means and gaps of round `time`."""
        if self.mean_schedule is None:
            return self
        (arms, global_gaps), arm_sets = self.mean_schedule.select_round(time, self.arms), self.spec.arm_sets
        global_gaps = jnp.atleast_2d(global_gaps)
        min_gaps = jnp.where(arm_sets, global_gaps, jnp.inf).min(axis=1, keepdims=True)
        # Adding `0 * self.gaps` preserves the NaN from `propagate_invalid`.
        gaps = jnp.where(arm_sets, global_gaps - min_gaps, 0) + 0 * self.gaps
        return self.replace(arms=arms, gaps=gaps)

    def enable_float64(self) -> Self:
        """Return the instance, marked to run in float64."""
        return self.replace(needs_float64=True)

    def propagate_invalid(self, valid: Leaf) -> Self:
        """Set the gaps, and thereby the regret, to NaN unless `valid`. Invalid traced values cannot raise an error."""
        return self if valid is True else self.replace(gaps=jnp.where(valid, self.gaps, jnp.nan))

    def pad(self, num_agents: int, num_arms: int) -> Self:
        """Pad to `num_agents` and `num_arms`, with agents that are never active and arms that are in no arm set."""
        spec, shape = self.spec, (num_agents, num_arms)
        if spec.shape == shape:
            return self
        spec = spec.replace(
            present=pad_array(spec.present, (num_agents,)),
            # Padded agents copy the last arm set, so that a policy always has a valid arm to return.
            arm_sets=pad_array(pad_array(spec.arm_sets, (spec.shape[0], num_arms)), shape, "edge"),
            graph=spec.graph and spec.graph.pad(num_agents),
            channel=spec.channel and spec.channel.pad(num_agents),
        )
        sizes = {"agent": num_agents, "arm": num_arms}
        if spec.has_agent_means:
            arms, mean_schedule = pad_agent_arms(self.arms, shape), pad_agent_arms(self.mean_schedule, shape)
            resized = resize_component(self.replace(arms=None, mean_schedule=None), sizes)
            resized = resized.replace(arms=arms, mean_schedule=mean_schedule)
        else:
            resized = resize_component(self, sizes)
        attackers = resized.attackers and resized.attackers.pad(num_agents)
        best_assignment = self.best_assignment and self.best_assignment.pad(*shape)
        gaps = pad_array(self.gaps, shape)
        return resized.replace(spec=spec, gaps=gaps, attackers=attackers, best_assignment=best_assignment)


def validate_k_armed(environment: object) -> Environment:
    """Return `environment`, or raise TypeError if it is not an `Environment`."""
    if not isinstance(environment, Environment):
        raise TypeError(f"environment must be a jaxbandits.Environment, but is {environment!r:.60}")
    return environment


def _prepare_activity(activity: object, horizon: int, agent_labels: AxisLabels, validator: Validator) -> Activity:
    activity = validate_type("activity", Always() if activity is None else activity, Activity, "activity.Random(rates)")
    schedule = validator.validate_component(align_labels(activity, agent_labels).resolve_labels(agent_labels))
    schedule.check(validator, horizon)
    return schedule


def _validate_adversary(
    adversary: object, agent_labels: AxisLabels, arm_labels: AxisLabels, validator: Validator
) -> AnyAdversary | None:
    if adversary is None:
        return None
    adversary = validate_type("adversary", adversary, AdversaryBase, "adversaries.Flip(rounds)")
    aligned = align_labels(align_labels(adversary, agent_labels), arm_labels)
    victims = agent_labels.resolve_selection(aligned.victims, f"{type(aligned).__name__}.victims")
    return validator.validate_component(aligned.replace(victims=victims))


def _compute_gaps(means: Leaf, arm_sets: Leaf) -> Leaf:
    """Return `Instance.gaps` for `means` [K] or [M, K]. The host uses float64, so each gap is rounded only once."""
    xp = get_array_module(means, arm_sets)
    means = xp.atleast_2d(means)
    return xp.where(arm_sets, xp.where(arm_sets, means, -np.inf).max(axis=1, keepdims=True) - means, 0)


def _solve_assignment(
    means: Leaf, mean_schedule: MeanSchedule | None, spec: ProblemSpec, validator: Validator
) -> BestAssignment:
    """Return the best assignment of an environment with collisions, or raise ValueError if it is undefined."""
    if spec.channel is not None and spec.channel.byzantine_count is not None:
        raise ValueError(
            "collisions cannot be combined with Byzantine agents: regret is reported for the honest agents only, "
            "but the best assignment is defined for all agents together"
        )
    if mean_schedule is not None and mean_schedule.gradual:
        raise ValueError(
            "collisions cannot be combined with Changing(gradual=True), because the best assignment is solved once for "
            "each row of Changing.means; pass a row for each step of the change instead"
        )
    return BestAssignment.from_means(means, spec, validator)


def _build_reward_spec(arms: Arms, adversary: PreparedAdversary | None, has_collisions: bool) -> RewardSpec:
    dtype = jnp.int32 if (arms.binary if adversary is None else adversary.binary) else float
    if adversary is not None and arms.has_custom_range:  # A corrupted reward may take any value in [0, 1].
        return RewardSpec(np.asarray(0.5), np.array([0.0, 1.0]), arms.family, dtype)
    if has_collisions and arms.has_custom_range:  # The range must contain the reward 0 of a collision.
        bounds = np.array([min(arms.reward_range()[0], 0.0), max(arms.reward_range()[1], 0.0)])
        return RewardSpec(np.maximum(np.ptp(bounds) / 2, arms.noise_scale()), bounds, arms.family, dtype, True)
    return RewardSpec(arms.noise_scale(), arms.reward_range(), arms.family, dtype, arms.has_custom_range)
