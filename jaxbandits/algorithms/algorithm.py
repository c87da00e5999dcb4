"""The interface of K-armed algorithms, and validators for their common assumptions."""

import numpy as np
from jax import Array

from jaxbandits.algorithms.component import Component, find_delegates, prepare_component, raise_missing_hook
from jaxbandits.algorithms.forgetting import Forgetting
from jaxbandits.algorithms.reward_arrivals import RewardArrivals
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.pytree import Struct, is_builtin
from jaxbandits.core.types import PyTree
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream


class Algorithm[StateT](Component):
    """Base class of K-armed algorithms that control all M agents of one run.

    Subclass it if the algorithm does not separate into a `Policy` and a `Protocol`. A subclass implements `init`,
    `choose` and `learn`, unless its `prepare` returns another algorithm. All other hooks are optional.

    The simulator calls the hooks in this order:

    1. `prepare`, on the host, once per instance. The default calls `check`.
    2. `init`, once per run.
    3. `begin`, `choose` and `learn`, in every round.
    4. `report`, at the end of each run.
    5. `get_warning`, on the host, after all runs.

    The hooks of steps 2 to 4 are traced by JAX, so they must be pure. They are written for a single run; the simulator
    adds the batching. The state, of type `StateT`, is any pytree, and keeps the structure, shapes and dtypes that
    `init` gives it. Fields of a subclass are hyperparameters: declare them with `parameter` or `static`.
    """

    step_hooks = ("init", "begin", "choose", "learn", "learn_delayed", "report")

    @property
    def needs_light_tails(self) -> bool:
        """Whether the algorithm relies on the rewards' range or noise scale. If so, heavy-tailed arms are rejected."""
        return True

    @property
    def handles_agent_means(self) -> bool:
        """Whether the algorithm is defined if each agent has its own means. If not, such arms are rejected.

        The default is true only for a wrapper around algorithms for which it is true.
        """
        delegates = find_delegates(self, Algorithm)
        return bool(delegates) and all(delegate.handles_agent_means for delegate in delegates)

    def check(self, spec: ProblemSpec) -> None:
        """Validate the problem on the host. The default accepts every problem.

        Raises:
            ValueError: If the algorithm is not defined for `spec`. The message should state the reason.
        """

    def prepare(self, spec: ProblemSpec) -> "Algorithm":
        """Validate the problem on the host, and return the algorithm whose hooks the simulator calls.

        The default calls `check` and prepares every algorithm and protocol stored in a field. Override it to precompute
        tables, or to return a different algorithm.

        Raises:
            ValueError: If `check` rejects `spec`, or if link metrics are requested from an algorithm that has no
                mailbox and delegates to no other component.
        """
        self.check(spec)
        if spec.recorded_links is not None and not (self.uses_mailbox or find_delegates(self, Component)):
            raise ValueError(
                f"metrics: link metrics are unavailable, because {type(self).__name__} does not report which links "
                "its messages use"
            )
        return self.prepare_fields(spec, Forgetting())

    def prepare_delegate(self, spec: ProblemSpec, forgetting: Forgetting) -> "Algorithm":
        return prepare_component(self, spec)

    def init(self, spec: ProblemSpec, draws: RandomStream) -> StateT:
        """Return the state before the first round.

        Args:
            spec: The public description of the problem.
            draws: The algorithm's random stream for this run.
        """
        raise_missing_hook(self, "init")

    def begin(self, state: StateT, context: RoundContext) -> tuple[StateT, Traffic | None]:
        """Update the state and communicate before the agents choose their arms. The default does nothing.

        Returns:
            The new state and the traffic. The traffic is None if this hook never sends a message.
        """
        return state, None

    def choose(self, state: StateT, context: RoundContext) -> Array:
        """Select the arms for this round.

        Returns:
            int32 [M]: for every agent, active or not, an arm from its arm set. Only active agents pull their arm.
        """
        raise_missing_hook(self, "choose")

    def get_observed_agent(self, state: StateT) -> Array | None:
        """Return the index of the only agent whose reward `learn` reads in this round, or None for all agents.

        This is an optimisation. With an index, the other entries of `samples.rewards` are unspecified, so the simulator
        need not draw them.
        """
        return None

    def learn(self, state: StateT, context: RoundContext, samples: Samples) -> tuple[StateT, Traffic | None]:
        """Update the state with the samples of this round, and communicate.

        Args:
            state: The state that `begin` returned.
            context: The current round.
            samples: The arms and rewards of the active agents.

        Returns:
            The new state and the traffic. The traffic is None if this hook never sends a message.
        """
        raise_missing_hook(self, "learn")

    def learn_delayed(
        self, state: StateT, context: RoundContext, arrivals: RewardArrivals
    ) -> tuple[StateT, Traffic | None]:
        """Replace `learn` in an environment with a `reward_delay`, which is rejected unless this hook is implemented.

        Args:
            state: The state that `begin` returned.
            context: The current round.
            arrivals: The rewards that arrive by the end of this round. `arrivals.fold` iterates over them.

        Returns:
            The new state and the traffic, as for `learn`.
        """
        raise_missing_hook(self, "learn_delayed")

    def get_fixed_arms(self, state: StateT, spec: ProblemSpec) -> tuple[Array, Array] | None:
        """Report whether learning has finished, so that the simulator can fast-forward through the remaining rounds.

        Returns:
            None, the default, if the algorithm never finishes. Otherwise a boolean scalar and int32 arms [M]. The
            boolean may be true only if the agents pull these arms in all later rounds, the state no longer changes and
            no further message is sent.
        """
        return None

    def report(self, state: StateT, spec: ProblemSpec) -> dict[str, PyTree]:
        """Return named scalars, such as event counts, from the final state. Each becomes a variable of the result."""
        return {}

    def get_warning(self, finals: dict[str, np.ndarray]) -> str | None:
        """Return the text of a warning for the user, or None.

        Args:
            finals: For each name that `report` returns, its values in all runs.
        """
        return None


def validate_reward_delay_support(name: str, prepared: Algorithm, spec: ProblemSpec) -> None:
    """Raise ValueError if rewards are delayed and `prepared`, the prepared form of `name`, lacks `learn_delayed`."""
    owners = [cls for cls in type(prepared).__mro__ if {"learn", "learn_delayed"} & vars(cls).keys()]
    # A subclass that overrides only `learn` would have that hook bypassed.
    if spec.reward_delay is not None and (owners[0] is Algorithm or "learn_delayed" not in vars(owners[0])):
        raise ValueError(
            f"{name} assumes that each reward is observed in the round of its pull, but the environment has a "
            "reward_delay; policies, Cooperative and algorithms that implement learn_delayed support it"
        )


def validate_agent_means_support(algorithm: Algorithm, prepared: Algorithm, spec: ProblemSpec) -> None:
    """Raise ValueError if the means are per agent and `prepared`, the prepared `algorithm`, assumes shared means."""
    if spec.has_agent_means and not prepared.handles_agent_means:
        advice = "use a policy, Cooperative, PFUCB or FedUCB"
        raise ValueError(
            f"{type(algorithm).__name__} assumes that all agents have the same means, but the arms' parameters have an "
            f"agent axis; {advice if is_builtin(type(algorithm)) else 'to run it, set `handles_agent_means = True`'}"
        )


def validate_complete_graph(algorithm: Algorithm, spec: ProblemSpec) -> None:
    """Raise ValueError unless the graph is complete and reliable."""
    if spec.graph is not None:
        name = type(algorithm).__name__
        raise ValueError(f"{name} assumes that any agent can reach any other, but graph is not complete and reliable")


def validate_full_sharing(algorithm: Algorithm, spec: ProblemSpec) -> None:
    """Raise ValueError unless all arm sets are equal and the graph is complete and reliable."""
    validate_complete_graph(algorithm, spec)
    validate_equal_arm_sets(algorithm, spec)


def validate_equal_arm_sets(algorithm: Algorithm, spec: ProblemSpec) -> None:
    """Raise ValueError unless all arm sets are equal."""
    if not spec.equal_arm_sets:
        raise ValueError(f"{type(algorithm).__name__} assumes that all agents have the same arms, but arm_sets differ")


def validate_pooled_count_range(component: Struct, spec: ProblemSpec, duplicates_per_round: int = 0) -> None:
    """Raise ValueError if an int32 count of all agents' samples, plus `duplicates_per_round`, could overflow."""
    agent_count = int(spec.present.sum())
    samples_per_round = agent_count + duplicates_per_round
    if samples_per_round * int(spec.horizon) > MAX_INT32:
        raise ValueError(
            f"{type(component).__name__} can count at most {MAX_INT32:,} pooled samples, so with "
            f"num_agents={agent_count:,} horizon must be at most {MAX_INT32 // samples_per_round:,}, "
            f"got {int(spec.horizon):,}"
        )
