"""Expected regret and communication as a differentiable JAX function."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxbandits.core.eager import suspend_tracing
from jaxbandits.core.fields import FieldRef
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.tracing_errors import translate_tracing_errors
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import is_traced
from jaxbandits.engine import devices
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.ops.random import split_seed
from jaxbandits.processes.binding import validate_horizon
from jaxbandits.simulation.instances import derive_instance_keys, is_environment_function
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.types import Environments, RegretAlgorithm
from jaxbandits.tuning.differentiation import (
    DEFAULT_RUNS,
    DEFAULT_SMOOTHING,
    differentiate_problem,
    select_trial_runner,
)
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.estimation import describe_estimator, get_final_values
from jaxbandits.tuning.parameters import (
    Parameter,
    ParameterSpace,
    get_untraceable_reason,
    is_integer,
    validate_differentiable,
)
from jaxbandits.tuning.problem import Problem, Trial
from jaxbandits.tuning.smoothing import validate_smoothing

type _Estimates = dict[str, Estimate]


class Expected(Struct):
    """What `expected` returns: the means over the runs of the cumulative metrics at the horizon.

    Attributes:
        regret: The mean regret, a scalar like the next three.
        messages: The mean number of messages.
        contacts: The mean number of contacts.
        scalars: The mean number of scalars sent.
        standard_errors: The standard errors of those four means, by name. Their gradient is zero.
        estimators: For each traced real parameter, its name and the estimator that `jax.grad` uses for it.
    """

    regret: Array
    messages: Array
    contacts: Array
    scalars: Array
    standard_errors: dict[str, Array]
    estimators: tuple[tuple[str, str], ...] = static()


def expected(
    algorithm: RegretAlgorithm,
    environment: Environments,
    *,
    horizon: int,
    runs: int = DEFAULT_RUNS,
    seed: int | Array = 0,
    smoothing: float = DEFAULT_SMOOTHING,
    backend: BackendName = "auto",
) -> Expected:
    """Return the mean regret and communication of the runs of `simulate`. It works under `jit`, `vmap` and `grad`.

    A single run is a piecewise constant function of its parameters, so `grad` returns an estimate of the derivative of
    the expectation. For a policy's `smooth_parameters` the estimate is unbiased. For all other parameters it is
    unbiased only for the expectation smoothed by Gaussian noise on them. `gradient` returns the same estimates with
    their standard errors.

    Args:
        algorithm: A policy or an algorithm that minimises regret. Its real-valued fields may be traced.
        environment: As for `simulate`. Its real-valued fields may be traced. Several environments have equal weights.
        horizon: The number of rounds.
        runs: The number of runs on each environment.
        seed: As for `simulate`, or a traced integer.
        smoothing: The standard deviation of the noise. It is on a log scale for a parameter with one bound, on a logit
            scale for a parameter with two, and otherwise in the parameter's units.
        backend: As for `simulate`. Under `jax.jit` or `jax.vmap` the runs are part of the caller's XLA program, so
            "cuda" is an error there. It is allowed under `jax.grad` alone.

    Returns:
        The means at the horizon, with their standard errors.

    Raises:
        TypeError: For a traced value that fixes a shape or is used on the host, for the gradient with respect to an
            integer, and for second derivatives.

    Examples:
        >>> import jaxbandits as jb
        >>> environments = [jb.Environment(jb.arms.Bernoulli(means)) for means in ([0.6, 0.4], [0.4, 0.6])]
        >>> derivative = jax.grad(lambda theta: jb.expected(jb.SoftElim(theta), environments, horizon=200).regret)
        >>> bool(derivative(1.0) > 0)
        True
    """
    if is_traced(horizon, runs, smoothing):
        raise TypeError("horizon, runs and smoothing are used on the host, so they cannot be traced")
    options = JobOptions.from_arguments(runs=runs, seed=0 if is_traced(seed) else seed, backend=backend)
    smoothing = validate_smoothing(smoothing)
    problem = Problem.from_arguments(algorithm, environment, validate_horizon(horizon))
    _validate_no_traced_closure(problem, options.seed)
    traced_fields = problem.find_fields(lambda value: isinstance(value, jax.core.Tracer))
    for field_ref in traced_fields:
        if get_untraceable_reason(field_ref):
            validate_differentiable(field_ref)

    def estimate(
        varied_indices: list[int], values: list[Leaf], seed_words: Leaf
    ) -> tuple[_Estimates, dict[str, list[Leaf]]]:
        """Return the means at `values`, and their derivatives with respect to the values at `varied_indices`."""
        values = values if is_traced(values, seed_words) else jax.device_get(values)
        fields = [field_ref._replace(value=value) for field_ref, value in zip(traced_fields, values, strict=True)]
        variant = problem.replace_values({field_ref.path: field_ref.value for field_ref in fields})
        run_seed = options.seed if seed_words is None else _join_seed_if_concrete(seed_words)
        curves, derivatives = None, {}
        if varied_indices:
            space = ParameterSpace([Parameter.from_field(fields[index]) for index in varied_indices])
            gradients, _, curves, _ = differentiate_problem(variant, space, run_seed, options, smoothing)
            derivatives = {metric: space.split_coordinates(value.mean) for metric, value in gradients.items()}
        curves = curves or select_trial_runner(variant, run_seed, options)(
            Trial({}, np.zeros(1, int), options.run_count)
        )
        means = {metric: Estimate.from_samples(get_final_values(curves, metric)[0]) for metric in variant.metrics}
        return means, derivatives

    @jax.custom_jvp
    def compute_means(values: list[Leaf], seed_words: Leaf) -> _Estimates:
        return _evaluate(functools.partial(estimate, []), traced_fields, values, seed_words)[0]

    def compute_jvp(primals: PyTree, tangents: PyTree) -> tuple[_Estimates, _Estimates]:
        value_tangents = tangents[0]
        varied_indices = [index for index, value in enumerate(value_tangents) if not isinstance(value, SymbolicZero)]
        for index in varied_indices:
            validate_differentiable(traced_fields[index])
        means, derivatives = _evaluate(functools.partial(estimate, varied_indices), traced_fields, *primals)
        mean_tangents, zero = {}, jnp.zeros((), float)
        for metric in means:
            pairs = zip(derivatives.get(metric, ()), varied_indices, strict=True)
            terms = ((derivative * value_tangents[index].ravel().astype(float)).sum() for derivative, index in pairs)
            mean_tangents[metric] = Estimate(sum(terms, zero), zero)
        return means, mean_tangents

    compute_means.defjvp(compute_jvp, symbolic_zeros=True)
    means = compute_means([ref.value for ref in traced_fields], split_seed(seed) if is_traced(seed) else None)
    parameters = [Parameter.from_field(field_ref) for field_ref in traced_fields if not is_integer(field_ref)]
    return Expected(
        **{metric: value.mean for metric, value in means.items()},
        standard_errors={metric: value.standard_error for metric, value in means.items()},
        estimators=tuple((entry.name, describe_estimator(problem, entry, smoothing)) for entry in parameters),
    )


def _join_seed_if_concrete(seed_words: Leaf) -> Leaf:
    """Invert `split_seed`, unless the words are traced."""
    return seed_words if is_traced(seed_words) else int(seed_words[0]) << 32 | int(seed_words[1])


def _evaluate(
    function: Callable[[list[Leaf], Leaf], PyTree], traced_fields: list[FieldRef], values: list[Leaf], seed_words: Leaf
) -> PyTree:
    """Call `function` on the host if its arguments are concrete, which is faster, and otherwise under `jax.jit`."""
    if not is_traced(values, seed_words):
        with suspend_tracing():
            return jax.tree.map(lambda value: jnp.asarray(value, float), function(values, seed_words))

    def reject_second_derivative(*_: object) -> PyTree:
        raise TypeError("expected has first derivatives only")

    # A CPU gains nothing from a second batch axis, under which both branches of every `cond` would run.
    is_cpu = devices.get_default_device().platform == "cpu"
    nondifferentiable = jax.custom_jvp(jax.custom_batching.sequential_vmap(function) if is_cpu else function)
    nondifferentiable.defjvp(reject_second_derivative)
    try:
        with translate_tracing_errors():
            return jax.jit(nondifferentiable)(values, seed_words)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        names = [field_ref.full_name for field_ref in traced_fields] + (["the key"] if is_traced(seed_words) else [])
        raise TypeError(f"{' or '.join(names)} is used on the host, so it cannot be traced here") from error


def _validate_no_traced_closure(problem: Problem, seed: int) -> None:
    """Reject an environment function that closes over a tracer, which the estimators could not perturb."""
    for environment in problem.environments.values():
        with jax.ensure_compile_time_eval():
            if is_environment_function(environment) and is_traced(environment(derive_instance_keys(seed, [0])[0])):
                raise TypeError(
                    "an environment that is a function of a key cannot use traced values; pass a list of environments"
                )
