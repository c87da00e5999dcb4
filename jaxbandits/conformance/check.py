"""The entry point `check`, and its choice of the algorithms and environments that exercise a component."""

import warnings
from collections.abc import Iterator

import numpy as np

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.policies.uniform import Uniform
from jaxbandits.algorithms.protocols import Protocol
from jaxbandits.conformance.distributions import check_distributions
from jaxbandits.conformance.environments import create_contextual_environment, create_k_armed_environments
from jaxbandits.conformance.suite import ConformanceError, ConformanceSuite
from jaxbandits.core.tracing_errors import translate_tracing_errors
from jaxbandits.engine.backends.selection import BackendName, validate_backend_name
from jaxbandits.engine.devices import select_devices
from jaxbandits.environments.activity import Activity
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment
from jaxbandits.environments.prepared_adversary import AnyAdversary
from jaxbandits.processes.binding import bind_algorithm, prepare_instance, validate_horizon

_RegretAlgorithm = Policy | Algorithm | ContextualAlgorithm
_Checkable = _RegretAlgorithm | Protocol | AnyAdversary | Activity | Distributions
_AnyEnvironment = Environment | ContextualEnvironment

_OPTIONAL_FIELDS = {"activity": "random activity", "arm_sets": "unequal arm sets", "graph": "incomplete graph"}
"""The fields that the default environment sets if the algorithm supports them, and the environment that has each."""


def check(
    part: _Checkable,
    environment: _AnyEnvironment | None = None,
    *,
    horizon: int = 150,
    thorough: bool = True,
    backend: BackendName = "auto",
) -> list[str]:
    """Test a component for common implementation errors. This compiles a few programs, and takes some seconds.

    The component is simulated for eight runs. A protocol, an adversary or an activity schedule runs with `UCB`, and
    arms run with `Uniform`. As far as they apply, the checks are:

    - Tracing twice gives the same program, which has no Python callback.
    - Only active agents pull, each within its arm set, and the final state has no NaN.
    - `simulate` gives the same totals as a plain `lax.scan` of each run.
    - Under a protocol, an agent knows all of its samples, and no more samples than were drawn.
    - One agent's rewards affect another agent only through links, after a counted message and after its delay.
    - If user-defined code has a `Mailbox`, no agent affects another when no message arrives.
    - Under a channel, every message is used, lost, discarded or still in flight.
    - The samples of arms have the declared range and means.

    Args:
        part: An instance of a policy, a protocol, an adversary, an activity schedule, arms, or an algorithm that
            minimises regret.
        environment: The environment to run in. By default, a K-armed algorithm runs in two: one with random activity,
            unequal arm sets and an incomplete graph, as far as it supports these, and one with Gaussian arms. With a
            `Mailbox`, the first also has random delays. Both have collisions if the algorithm requires them.
        horizon: The number of rounds in each run.
        thorough: Also compare the first rounds with an execution under `jax.disable_jit`. With False, an algorithm
            that consists of built-in components also skips the check of information flow.
        backend: The backend that is compared with `lax.scan`, as for `simulate`.

    Returns:
        A one-line description of each check that applied and passed.

    Raises:
        TypeError: If JAX cannot trace the component, or if its state changes structure, shape or dtype.
        ConformanceError: If the component runs but fails a check. This is a subclass of `AssertionError`.

    Examples:
        >>> import jaxbandits as jb
        >>> class Greedy(jb.Policy):
        ...     def choose(self, view):
        ...         return view.known.means.argmax()
        >>> jb.check(Greedy())  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        jaxbandits.conformance.suite.ConformanceError: Greedy: in round 0 of run 0, agent 0 pulls arm 0, but its arm ...
    """
    if isinstance(part, type):
        raise TypeError(f"check needs an instance, such as {part.__name__}(), but got the class")
    backend = validate_backend_name(backend, select_devices(None)[0])
    horizon = validate_horizon(horizon)
    passed: list[str] = []
    try:
        with translate_tracing_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "algorithm ")  # Some algorithms warn that the horizon is too short.
            if isinstance(part, Distributions):
                passed += check_distributions(part)
            for algorithm, case_environment in _iter_cases(part, environment, horizon):
                passed += ConformanceSuite(algorithm, case_environment, horizon, backend).run_checks(thorough)
    except ConformanceError as error:
        raise ConformanceError(f"{type(part).__name__}: {error}") from None
    return list(dict.fromkeys(passed))


def _iter_cases(
    component: _Checkable, environment: _AnyEnvironment | None, horizon: int
) -> Iterator[tuple[_RegretAlgorithm, _AnyEnvironment]]:
    """Yield the `(algorithm, environment)` pairs that exercise `component`."""
    defaults = create_k_armed_environments()
    if isinstance(component, Distributions):
        arms = component.validate()
        if arms.is_known and np.isfinite(arms.expectations()).all():  # Otherwise regret is undefined.
            yield Uniform(), (environment or Environment(component, 2)).replace(arms=component)
    elif isinstance(component, AnyAdversary):
        yield UCB(), (environment or defaults["random activity"]).replace(adversary=component)
    elif isinstance(component, Activity):
        yield UCB(), (environment or defaults["baseline"].replace(num_agents=None)).replace(activity=component)
    else:
        algorithm = Cooperative(UCB(), component) if isinstance(component, Protocol) else component
        if environment is not None:
            yield algorithm, environment
        elif isinstance(algorithm, Policy | Algorithm):
            yield from ((algorithm, supported) for supported in _select_environments(algorithm, defaults, horizon))
        else:
            yield algorithm, create_contextual_environment()


def _select_environments(
    algorithm: Policy | Algorithm, defaults: dict[str, Environment], horizon: int
) -> list[Environment]:
    """Return the most general Bernoulli environment that `algorithm` supports, and the Gaussian one if supported."""

    def is_supported(environment: Environment) -> bool:
        try:
            bind_algorithm(algorithm, [prepare_instance(environment, horizon)])
        except ValueError:
            return False
        return True

    most_general = next(filter(is_supported, (defaults["baseline"], defaults["collisions"])), defaults["baseline"])
    gaussian = most_general.replace(arms=defaults["Gaussian arms"].arms)
    for field, name in _OPTIONAL_FIELDS.items():
        candidate = most_general.replace(**{field: getattr(defaults[name], field)})
        if is_supported(candidate):
            most_general = candidate
    delayed = most_general.replace(channel=defaults["delays"].channel)
    if isinstance(algorithm, Algorithm) and algorithm.needs_in_links and is_supported(delayed):
        most_general = delayed
    # If neither is supported, running in the first one raises the algorithm's error.
    return list(filter(is_supported, (most_general, gaussian))) or [most_general]
