"""Validation of an algorithm against problem instances, and selection of the process that runs each pair."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxbandits.algorithms.algorithm import Algorithm, validate_agent_means_support, validate_reward_delay_support
from jaxbandits.algorithms.component import find_delegates, prepare_component
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.protocols import Silent
from jaxbandits.algorithms.quantile.identifier import Identifier, InstanceAnalysis, Learner
from jaxbandits.algorithms.quantile.quban import QuantizedAlgorithm
from jaxbandits.core.pytree import Struct, count_bytes, has_user_code
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, validate_integer
from jaxbandits.engine import devices
from jaxbandits.engine.process import Process
from jaxbandits.environments.alignment import align_labels
from jaxbandits.environments.contextual.environment import ContextualEnvironment, ContextualInstance
from jaxbandits.environments.environment import Environment, Instance
from jaxbandits.environments.in_links import InLinks
from jaxbandits.environments.labels import AxisLabels, Labels
from jaxbandits.ops import run_key
from jaxbandits.processes.best_arm import BestArmInstance, BestArmProcess
from jaxbandits.processes.contextual import CONTEXTUAL_METRICS, ContextualProcess
from jaxbandits.processes.counters import add_channel_metrics
from jaxbandits.processes.epoch import EpochProcess, supports_epoch_steps
from jaxbandits.processes.k_armed import KArmedProcess
from jaxbandits.processes.link_metrics import LINK_TOTALS, find_link_indices, is_link_metric
from jaxbandits.processes.metrics import NamedMetrics
from jaxbandits.processes.phase import PhaseProcess, supports_phase_steps

MAX_BUDGET = 10**16
MAX_HORIZON = 2 * 10**9
"""Below 2^31, so that the round number and each agent's pull counts fit in int32."""


def validate_horizon(horizon: object) -> int:
    """Return `horizon` as an int, or raise unless it is an integer from 1 to `MAX_HORIZON`."""
    return validate_integer("horizon", horizon, 1, MAX_HORIZON)


def prepare_instance(environment: object, horizon: int) -> Instance | ContextualInstance:
    """Validate a K-armed or contextual environment, and return its instance."""
    if not isinstance(environment, Environment | ContextualEnvironment):
        raise TypeError(
            f"environment must be a jaxbandits.Environment or ContextualEnvironment, but is {environment!r:.60}"
        )
    return environment.prepare(horizon)


def bind_algorithm(
    algorithm: object,
    instances: Sequence[Any],
    metrics: NamedMetrics = (),
    round_by_round: bool = False,
    propagates_invalid: bool = True,
) -> Sequence[Process]:
    """Return one process for each instance, for an algorithm that minimises regret.

    Args:
        algorithm: A `Policy`, an `Algorithm` or a `ContextualAlgorithm`.
        instances: Either all `Instance`s or all `ContextualInstance`s.
        metrics: The additional curves to record.
        round_by_round: Take one round per step even where steps of many rounds would be exact.
        propagates_invalid: Whether an invalid traced parameter of `algorithm`, which cannot raise, makes regret NaN.
            A caller that handles such values itself passes False.

    Raises:
        TypeError: If `algorithm` has the wrong type for the instances.
        ValueError: If a parameter is invalid, or the algorithm does not support an instance or a metric.
    """
    name = type(algorithm).__name__
    if isinstance(algorithm, Identifier):
        raise TypeError(f"{name} identifies a best arm and has no regret; run it with identify")
    if not isinstance(algorithm, Policy | Algorithm | ContextualAlgorithm):
        raise TypeError(f"algorithm must be a policy or an algorithm such as UCB(), but is {algorithm!r:.60}")
    if isinstance(algorithm, ContextualAlgorithm):
        if not isinstance(instances[0], ContextualInstance):
            raise TypeError(f"{name} needs a ContextualEnvironment, whose arms are feature vectors")
        return _bind_contextual(*_validate_parameters(algorithm, instances, propagates_invalid), metrics)
    if isinstance(instances[0], ContextualInstance):
        raise TypeError(f"{name} needs an Environment with K fixed arms, but got a ContextualEnvironment")
    k_armed = Cooperative(algorithm, Silent()) if isinstance(algorithm, Policy) else algorithm
    return _bind_k_armed(*_validate_parameters(k_armed, instances, propagates_invalid), metrics, round_by_round)


class BestArmBinder:
    """The counterpart of `bind_algorithm` for best-arm identification.

    Args:
        budget: The maximum number of pulls in a run, or None for each algorithm's default.
        pull_by_pull: Draw every reward, even where a block of pulls could be one draw.

    Attributes:
        analyses: The analysis of each process created so far, in order of creation.
        budgets: The pull budget of each process created so far, in the same order.
    """

    def __init__(self, budget: int | None, pull_by_pull: bool) -> None:
        self.budget = None if budget is None else validate_integer("budget", budget, 1, MAX_BUDGET)
        self.pull_by_pull = bool(pull_by_pull)
        self.analyses: list[InstanceAnalysis] = []
        self.budgets: list[int] = []

    def __call__(self, algorithm: object, instances: Sequence[BestArmInstance]) -> list[BestArmProcess]:
        """Return one process for each instance."""
        if not isinstance(algorithm, Identifier):
            raise TypeError(f"identify needs an algorithm such as OneBitQuantile(), but got {algorithm!r:.60}")
        identifier = Validator().validate_component(algorithm)

        @functools.cache
        def prepare_learner(num_arms: int, pull_by_pull: bool) -> Learner:
            budget = self.budget or identifier.get_default_budget(pull_by_pull)
            return identifier.prepare(num_arms, budget, pull_by_pull)

        processes = []
        for instance in instances:
            arms = instance.arms
            pull_by_pull = self.pull_by_pull or not arms.is_known
            learner = prepare_learner(arms.num_arms, pull_by_pull)
            analysis = (
                identifier.analyze_instance(arms, learner) if arms.is_known else identifier.analyze_unknown_instance()
            )
            unlabelled = instance.replace(arm_labels=None)  # Labels are static, so they would force a new compilation.
            processes.append(
                BestArmProcess(learner, unlabelled, identifier.sees_rewards, pull_by_pull, analysis.needs_float64)
            )
            self.analyses.append(analysis)
            self.budgets.append(learner.max_pulls)
        return processes


def fix_capacity_and_precision(process: Process) -> Process:
    """Return a process that can run under a caller's `jit`, where the host cannot grow buffers or switch to float64.

    Raises:
        ValueError: If the process needs float64 and `jax_enable_x64` is off. If that depends on a traced value, the
            regret of a contextual process is NaN instead.
        MemoryError: If the buffers do not fit in memory at their maximum capacity.
    """
    validator = Validator()
    if jnp.result_type(float) == jnp.float32:
        with jax.ensure_compile_time_eval():
            is_accurate = jnp.logical_not(process.needs_float64)
        validator.validate_condition(
            is_accurate,
            "float32 is not accurate enough for the offset or scale of these rewards, features or parameters, or for "
            "this ridge or tolerance at this horizon; "
            "enable jax_enable_x64, or use simulate, which switches to float64 automatically",
        )
    if not isinstance(process, ContextualProcess):
        return process
    process = process.replace(instance=process.instance.replace(valid=process.instance.valid & validator.valid))
    if process.instance.spec.max_capacity:
        process = process.grow_capacity(process.instance.spec.max_capacity)
        state_shapes = jax.eval_shape(lambda: process.init(run_key(0, 0)))
        subject = "a Simulation or a traced run, whose arrays cannot grow,"
        devices.validate_host_memory(3 * count_bytes(state_shapes), subject, "set a capacity or a buffer")
    return process


def _validate_parameters[AlgorithmT: Struct, InstanceT: (Instance, ContextualInstance)](
    algorithm: AlgorithmT, instances: Sequence[InstanceT], propagate_invalid: bool
) -> tuple[list[AlgorithmT], Sequence[InstanceT], Leaf]:
    """Return the validated algorithm for each instance, the instances, and whether all traced parameters are valid.

    The labelled parameters of a user's algorithm are reordered to match each instance's labels. The instances are
    marked for float64 if a parameter needs it.
    """
    validator = Validator()

    @functools.cache
    def align_parameters(shape: tuple[int, int], *axis_labels: Labels) -> AlgorithmT:
        aligned = algorithm
        for axis, labels, size in zip(("agent", "arm"), axis_labels, shape, strict=True):
            aligned = align_labels(aligned, AxisLabels(axis, labels, size, "the environment", is_closed=True))
        return validator.validate_component(aligned)

    if has_user_code(algorithm):
        algorithms = [
            align_parameters(instance.spec.shape, instance.labels, getattr(instance, "arm_labels", None))
            for instance in instances
        ]
    else:
        algorithms = [validator.validate_component(algorithm)] * len(instances)
    if validator.needs_float64:
        instances = [instance.enable_float64() for instance in instances]
    return algorithms, instances, validator.valid if propagate_invalid else True


def _bind_contextual(
    algorithms: Sequence[ContextualAlgorithm],
    instances: Sequence[ContextualInstance],
    is_valid: Leaf,
    metrics: NamedMetrics,
) -> list[ContextualProcess]:
    for name, metric in metrics:
        if not callable(metric) and metric not in CONTEXTUAL_METRICS:
            raise ValueError(
                f"metrics: {name!r} is not defined here, since a ContextualEnvironment has no fixed arms or graph; "
                f"use {', '.join(map(repr, CONTEXTUAL_METRICS))} or a function"
            )
    processes = []
    for algorithm, instance in zip(algorithms, instances, strict=True):
        prepared, spec = algorithm.prepare(instance.spec)
        sized_instance = instance.replace(spec=spec, valid=instance.valid & is_valid)
        processes.append(ContextualProcess(prepared, sized_instance, metrics))
    return processes


def _bind_k_armed(
    algorithms: Sequence[Algorithm],
    instances: Sequence[Instance],
    is_valid: Leaf,
    metrics: NamedMetrics,
    round_by_round: bool,
) -> list[KArmedProcess]:
    first_prepared = _prepare_k_armed(algorithms[0], instances[0])
    if len(instances) > 1:
        # Routing tables exist in three copies: as prepared, padded, and stacked for the tiles.
        byte_count = 3 * len(instances) * count_bytes(first_prepared)
        subject = f"routing messages on {len(instances):,} graphs"
        devices.validate_host_memory(byte_count, subject, "use fewer runs at a time")
    prepared = [first_prepared, *map(_prepare_k_armed, algorithms[1:], instances[1:])]
    curves = tuple((name, metric) for name, metric in metrics if not is_link_metric(metric) and metric != LINK_TOTALS)
    processes = []
    for algorithm, instance, links in zip(prepared, instances, find_link_indices(instances, metrics), strict=True):
        process_class = KArmedProcess if round_by_round else _select_process_class(algorithm, instance)
        unlabelled = _validate_quantization(algorithm, instance).replace(labels=None, arm_labels=None)
        if algorithm.needs_in_links:
            spec = unlabelled.spec
            unlabelled = unlabelled.replace(spec=spec.replace(in_links=InLinks.from_network(spec.graph)))
        all_curves = curves if instance.spec.channel is None else add_channel_metrics(curves)
        processes.append(process_class(algorithm, unlabelled.propagate_invalid(is_valid), links, all_curves))
    return processes


def _select_process_class(algorithm: Algorithm, instance: Instance) -> type[KArmedProcess]:
    """Return the process with the longest steps that is exact for the prepared `algorithm` on `instance`."""
    if supports_epoch_steps(algorithm, instance):
        return EpochProcess
    return PhaseProcess if supports_phase_steps(algorithm, instance) else KArmedProcess


def _validate_quantization(algorithm: Algorithm, instance: Instance) -> Instance:
    """Return `instance`, marked for float64 if the prepared `algorithm` quantizes more finely than float32 resolves."""
    validator, means = Validator(), (instance.mean_schedule or instance.arms).means
    delegates = find_delegates(algorithm, QuantizedAlgorithm)
    for quantized in [algorithm] if isinstance(algorithm, QuantizedAlgorithm) else delegates:
        quantized.validate_levels(means, instance.spec.rewards.noise_scale, validator)
    return (instance.enable_float64() if validator.needs_float64 else instance).propagate_invalid(validator.valid)


def _prepare_k_armed(algorithm: Algorithm, instance: Instance) -> Algorithm:
    if instance.spec.rewards.family == "heavy-tailed" and algorithm.needs_light_tails:
        raise ValueError(
            f"{type(getattr(algorithm, 'policy', algorithm)).__name__} assumes light tails (needs_light_tails), but "
            "the arms are heavy-tailed; to run it anyway, wrap them in arms.AsSubGaussian(arms, noise_scale)"
        )
    prepared = prepare_component(algorithm, instance.spec)
    validate_reward_delay_support(type(algorithm).__name__, prepared, instance.spec)
    validate_agent_means_support(algorithm, prepared, instance.spec)
    return prepared
