"""The interface of single-agent policies."""

import abc
from dataclasses import KW_ONLY
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.component import find_delegates, raise_missing_hook
from jaxbandits.algorithms.forgetting import Forgetting
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import PyTree
from jaxbandits.environments.spec import ProblemSpec, RewardSpec

CLOCKS = ("own", "known", "round")


class View(Struct):
    """The information available to one agent in one round, as passed to the hooks of a `Policy`.

    If the policy sets `scores_arms`, the per-arm arrays may cover only the agent's arm set instead of all K arms.
    """

    known: ops.Tally
    """[K]: the samples that the agent has pulled or received before this round. Read `known.counts`, `known.means`."""
    allowed: Array
    """bool [K]: the arms that the agent may pull, which are its arm set without the eliminated arms."""
    clock: Array
    """int32 scalar: the time t, measured as `Policy.clock` specifies."""
    memory: PyTree
    """The value that `Policy.init` or the latest `Policy.update` returned for this agent."""
    arms: Array
    """int32 [K]: the arm index of each entry of the per-arm arrays."""
    tie_order: Array
    """int32 [K]: the ranks with which `best` breaks ties. The arm with the lowest rank wins."""
    rewards: RewardSpec
    """The family, bounds and noise scale of the rewards."""
    draws: ops.RandomStream
    """The random stream of this agent and round. `draws.normal(purpose, view.arms)` does not depend on padding."""
    collided: Array | None = None
    """bool scalar: in `Policy.update` under `collisions`, whether the pull collided. Otherwise None."""
    sensed_reward: Array | None = None
    """float scalar: in `Policy.update` under `collisions="sensing"`, the arm's draw. Otherwise None."""

    @property
    def key(self) -> Array:
        """A key for `jax.random` that is unique to this run, agent and round."""
        return self.draws.key()

    @property
    def log_clock(self) -> Array:
        """ln(max(`clock`, 1))."""
        return jnp.log(jnp.maximum(self.clock, 1).astype(float))

    @property
    def unpulled(self) -> Array:
        """bool [K]: the allowed arms of which the agent knows no sample."""
        return self.allowed & (self.known.counts == 0)

    def best(self, scores: Array) -> Array:
        """Return the index of the allowed arm with the highest score, with ties broken by `tie_order`.

        Args:
            scores: [K]. If the score of an allowed arm is NaN, the job stops with an error.
        """
        return ops.masked_argmax(scores, self.allowed, self.tie_order)

    def best_or_unpulled(self, scores: Array) -> Array:
        """Return the index of an allowed arm without samples if there is one, and otherwise `best(scores)`.

        Args:
            scores: [K]. The scores of arms without samples are ignored, so they may be NaN.
        """
        return self.best(jnp.where(self.known.counts == 0, jnp.inf, scores))


def get_step_number(view: View, clock: str) -> Array:
    """Return `view.clock` as a float that includes the current pull, so that it starts at 1 for each `clock`."""
    return view.clock.astype(float) + int(clock != "round")


class Policy(Struct):
    """Base class of decision rules for a single agent.

    A policy passed directly to `simulate` runs on every agent without communication. `Cooperative` combines it with a
    `Protocol`.

    A subclass implements `choose`. The simulator maintains the counts and sums in `View.known`; a policy that needs
    further state also implements `init` and `update`. These hooks are traced by JAX, so they must be pure. They are
    written for one agent of one run. Fields of a subclass are hyperparameters: declare them with `parameter` or
    `static`.

    Args:
        ties: The arm order that breaks ties: "random" draws one for each run and agent, and "first" prefers the lowest
            index.
    """

    clock = "own"
    """What `View.clock` counts: the agent's previous pulls ("own"), its known samples ("known"), or rounds from 1
    ("round")."""
    eliminates: ClassVar[bool] = False
    """Whether the policy implements `intervals`, from which the simulator eliminates arms."""
    scores_arms: ClassVar[bool] = False
    """Whether the policy has no memory and returns `View.best` of scores that do not depend on array positions.

    This is an optimisation: a relaying protocol then passes only the agent's arm set in `View`. A user-defined subclass
    must set it in its class body, because an inherited value is ignored.
    """
    needs_light_tails: ClassVar[bool] = True
    """Whether the policy relies on the rewards' range or noise scale. If so, heavy-tailed arms are rejected."""
    importance_weighted: ClassVar[bool] = False
    """Whether the policy can learn only from the agent's pulls. If so, protocols that send messages are rejected."""

    _: KW_ONLY
    ties: str = static("random", choices=("random", "first"))

    @property
    def forgetting(self) -> Forgetting:
        """How the samples in `View.known` lose weight with age.

        By default they keep their weight. A policy that stores another policy in a field inherits its value.
        """
        rules = [delegate.forgetting for delegate in find_delegates(self, Policy)]
        if len(rules) > 1 and any(rule.forgets for rule in rules):
            raise ValueError(
                f"{type(self).__name__} contains {len(rules)} policies, of which at least one forgets samples, but all "
                "receive the same view.known; override `forgetting` to select one rule"
            )
        return rules[0] if rules else Forgetting()

    def can_counts_underflow(self, spec: ProblemSpec) -> bool:
        """Return whether a discounted count can underflow float32. False disables the guard, which saves time."""
        return True

    def check(self, spec: ProblemSpec) -> None:
        """Validate the problem on the host. The default calls `check` of every policy stored in a field.

        Raises:
            ValueError: If the policy is not defined for `spec`. The message should state the reason.
        """
        for delegate in find_delegates(self, Policy):
            delegate.check(spec)

    def init(self, allowed: Array) -> PyTree:
        """Return the initial `View.memory`, which can be any pytree. The default is None.

        Args:
            allowed: bool [K], the agent's arm set.
        """
        return None

    def intervals(self, view: View) -> tuple[Array, Array]:
        """Return lower and upper confidence bounds [K]. This hook is required only if `eliminates` is true.

        Before each pull, an allowed arm whose upper bound is below the lower bound of another allowed arm is removed
        from `View.allowed` permanently.
        """
        raise_missing_hook(self, "intervals")

    @abc.abstractmethod
    def choose(self, view: View) -> Array:
        """Return the index of an arm in `view.allowed`, as an integer scalar."""

    def update(self, view: View, arm: Array, reward: Array) -> PyTree:
        """Return the memory after a pull by this agent. Samples received from other agents do not trigger it.

        Args:
            view: The view from which the arm was chosen, so `view.known` does not yet contain this sample. Under a
                `reward_delay`, this hook is called when the reward arrives, with the view of that round.
            arm: int32 scalar, the pulled arm. During a warm-up it can differ from the result of `choose`.
            reward: float scalar, the observed reward.

        Returns:
            A pytree with the structure, shapes and dtypes of `view.memory`.
        """
        return view.memory


class RandomizedPolicy(Policy):
    """Base class of policies that draw the arm from an explicit distribution. Subclasses implement `probabilities`."""

    smooth_parameters: ClassVar[tuple[str, ...]] = ()
    """The names of the fields that act only through `probabilities` and `update`, and differentiably.

    Each may hold any pytree of float arrays. Gradient estimates for these fields are unbiased.
    """

    @abc.abstractmethod
    def probabilities(self, view: View) -> Array:
        """Return the probability of pulling each arm, as float [K] that sums to 1 and is 0 outside `view.allowed`."""

    def choose(self, view: View) -> Array:
        return ops.sample_categorical(self.probabilities(view), view.draws.uniform("choice"))
