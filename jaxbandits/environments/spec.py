"""The public description of a K-armed problem, which every algorithm receives before round 0."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.environments.channels.delays import DelayModel
from jaxbandits.environments.channels.spec import ChannelSpec
from jaxbandits.environments.in_links import InLinks
from jaxbandits.environments.network import Network
from jaxbandits.ops import count_true, indices


class RewardSpec(Struct):
    """What algorithms know about the rewards. It is `spec.rewards`, and `view.rewards` for a policy."""

    noise_scale: Leaf
    """A sub-Gaussian constant of all arms: half the range of bounded rewards, or the largest standard deviation of
    Gaussian rewards. It is infinite for heavy-tailed rewards."""
    bounds: Leaf
    """[2]: a lower and an upper bound on all rewards, which may be infinite."""
    family: str = static()
    """One of "bernoulli" for rewards in [0, 1], "gaussian" for other sub-Gaussian rewards, and "heavy-tailed"."""
    dtype: DTypeLike = static()
    """The dtype of rewards: int32 if every reward is 0 or 1, so that sums are exact, and otherwise `float`."""
    has_custom_range: bool = static(False)
    """Whether `bounds` is a finite interval other than [0, 1]."""

    @property
    def is_bounded(self) -> bool:
        """Whether the rewards are bounded, so that a rule for rewards in [0, 1] applies after `normalize`."""
        return self.family == "bernoulli" or self.has_custom_range

    @property
    def bonus_scale(self) -> Array:
        """The factor on UCB's exploration bonus: `span` for bounded rewards, and otherwise `noise_scale`."""
        return self.span if self.is_bounded else self.noise_scale

    @property
    def span(self) -> Array:
        """2 · `noise_scale`: the length of the reward range, or of a range that has the same Hoeffding bound."""
        return 2 * self.noise_scale

    def normalize(self, rewards: Array, counts: Array | int = 1) -> Array:
        """Map rewards from a custom range to [0, 1]. Unless `has_custom_range`, they are returned unchanged.

        Args:
            rewards: Rewards, or sums of rewards.
            counts: The number of rewards in each sum. A sum is mapped to [0, counts].
        """
        if not self.has_custom_range:
            return rewards
        counts = jnp.asarray(counts).astype(float)
        return jnp.clip((rewards - self.bounds[0] * counts) / self.span, 0, counts)

    def validate_bounded(self, component: Struct) -> None:
        """Raise a ValueError that names the class of `component` unless the rewards are bounded."""
        if not self.is_bounded:
            raise ValueError(
                f"{type(component).__name__} needs rewards in [0, 1] or another bounded range, "
                f"but the arms are {self.family}"
            )


class ProblemSpec(Struct):
    """What algorithms know about a K-armed problem: its sizes, arm sets, graph, horizon and reward range.

    It is the `spec` argument of an algorithm's or a protocol's hooks, and `context.facts`. It contains neither the
    means nor the activity schedule.

    Instances of different sizes are padded to one shape, but only for built-in components. A padded agent is not
    `present`, and a padded arm is in no arm set.
    """

    horizon: Leaf
    """The number of rounds, an int32 scalar."""
    present: Leaf
    """bool [M]: the agents that are not padding."""
    arm_sets: Leaf
    """bool [M, K]: the arms that each agent may pull."""
    graph: Network | None
    """The communication graph, or None if it is complete and reliable. See also `links` and `degrees`."""
    rewards: RewardSpec
    """The family, range and noise scale of the rewards."""
    equal_arm_sets: bool = static()
    """Whether all agents have the same arm set. It is False if the environment's `arm_sets` is traced."""
    always_active: bool = static()
    """Whether the activity schedule is `Always`."""
    recorded_links: Leaf = None
    """int32 [E, 2]: the two agents of each link if link loads are recorded, and otherwise None."""
    channel: ChannelSpec | None = None
    """The delays, the quantization, the noise and the number of Byzantine agents, or None without a channel."""
    reward_delay: DelayModel | None = None
    """The distribution of the number of rounds by which a reward is late, or None if rewards are immediate."""
    in_links: InLinks | None = None
    """The table that a `Mailbox` reads. It is added after `prepare`, if the algorithm sets `uses_mailbox`."""
    collisions: bool = static(False)
    """Whether agents that pull the same arm in one round earn 0. They learn of it from `Samples.collided`."""
    sensing: bool = static(False)
    """Whether an agent that collides still observes the arm's draw, in `Samples.sensed_rewards`."""
    has_agent_means: bool = static(False)
    """Whether the arms' parameters have an agent axis, so that the means may differ between agents."""
    personalization: Leaf = None
    """The environment's `personalization`, or None if it is 1. `own_weight` is always a number."""

    @property
    def own_weight(self) -> Array:
        """The weight of an agent's own means, against the agents' average, in the means on which it is judged."""
        return jnp.asarray(1.0 if self.personalization is None else self.personalization, float)

    @property
    def shape(self) -> tuple[int, int]:
        """The static sizes (M, K), including any padding."""
        return self.arm_sets.shape

    @property
    def num_agents(self) -> Array:
        """The number of agents that are `present`, an int32 scalar."""
        return count_true(self.present)

    @property
    def arm_counts(self) -> Array:
        """int32 [M]: the size of each agent's arm set."""
        return count_true(self.arm_sets, 1)

    @property
    def arm_mask(self) -> Array:
        """bool [K]: the arms that are in some agent's arm set."""
        return self.arm_sets.any(0)

    @property
    def max_delay(self) -> int:
        """A static upper bound on the delay of a message, which is exact in `check` and `prepare`."""
        return 0 if self.channel is None else self.channel.delays.max_delay

    @property
    def alters_values(self) -> bool:
        """Whether the channel quantizes, adds noise or falsifies. Received rewards and sums are then floats."""
        return self.channel is not None and self.channel.alters_values

    @property
    def received_dtype(self) -> DTypeLike:
        """The dtype in which rewards and their sums arrive."""
        return float if self.alters_values else self.rewards.dtype

    @property
    def is_directed(self) -> bool:
        """Whether some link carries messages in one direction only."""
        return self.graph is not None and self.graph.is_directed

    @property
    def has_reliable_links(self) -> bool:
        """Whether links never change and never lose a message."""
        return self.graph is None or self.graph.is_reliable

    @property
    def links(self) -> Array:
        """bool [sender, receiver]: the adjacency matrix. It raises ValueError for an unreliable graph."""
        self._validate_reliable_links("links")
        return self.possible_links

    @property
    def possible_links(self) -> Array:
        """bool [sender, receiver]: the links that can exist, which on a changing graph are all pairs of agents."""
        agents = indices(len(self.present))
        is_off_diagonal = agents[:, None] != agents[None, :]
        if self.graph is None:
            return self.present[:, None] & self.present[None, :] & is_off_diagonal
        if self.graph.is_directed:
            ends, no_links = self.graph.ends, jnp.zeros_like(is_off_diagonal)
            return no_links.at[ends, ends[:, ::-1]].set(self.graph.can_send) & is_off_diagonal
        upper = jnp.zeros_like(is_off_diagonal).at[self.graph.ends[:, 0], self.graph.ends[:, 1]].set(True)
        return (upper | upper.T) & is_off_diagonal

    @property
    def degrees(self) -> Array:
        """int32 [M]: how many agents each agent can send to. It raises ValueError for an unreliable graph."""
        self._validate_reliable_links("degrees")
        return jnp.where(self.present, self.num_agents - 1, 0) if self.graph is None else self.graph.degrees

    @property
    def in_degrees(self) -> Array:
        """int32 [M]: how many agents can send to each agent. It raises ValueError for an unreliable graph."""
        self._validate_reliable_links("in_degrees")
        if self.graph is None or not self.graph.is_directed:
            return self.degrees
        arc_counts = self.graph.can_send[:, ::-1].astype(jnp.int32)
        return jnp.zeros(len(self.present), jnp.int32).at[self.graph.ends].add(arc_counts)

    def find_touched_agents(self, senders: Array) -> Array:
        """Return the mask [M] of the agents that send or receive when `senders` [M] send to all their neighbours.

        Raises:
            ValueError: If the graph is unreliable.
        """
        self._validate_reliable_links("find_touched_agents")
        if self.graph is None:
            return senders.any() & (self.degrees > 0)
        is_sending = senders[self.graph.ends] & self.graph.can_send if self.is_directed else senders[self.graph.ends]
        return self.graph.find_incident_agents(is_sending.any(1))

    def get_explicit_graph(self, purpose: str) -> Network:
        """Return `graph`, or the complete graph's edge list if `graph` is None. It must be called on the host.

        Args:
            purpose: The feature that needs the edge list, for the error message.

        Raises:
            ValueError: If the complete graph has too many links to list.
        """
        if self.graph is not None:
            return self.graph
        complete_graph = Network.build_complete(int(self.present.sum()), f"on a complete graph, {purpose}")
        return complete_graph.pad(len(self.present))

    def _validate_reliable_links(self, attribute: str) -> None:
        if not self.has_reliable_links:
            raise ValueError(
                f"facts.{attribute} assumes that every message arrives, but graph is Lossy or EdgeMarkov; send with a "
                "Mailbox or delegate to a relaying protocol such as protocols.OneHop(), which apply message loss and "
                "link changes"
            )
