"""The cost and the variance of gradients: `python -m scripts.benchmark.gradients [cost] [variances]`."""

import contextlib
import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxbandits as jb
from jaxbandits.core.types import PyTree
from jaxbandits.tuning import advantages, coupling, score_estimator

HORIZON, RUNS = 200, 256


class Network(jb.RandomizedPolicy):
    """A multilayer perceptron that maps four features of each arm to its logit."""

    smooth_parameters = ("layers",)

    layers: list[dict[str, Array]]

    def probabilities(self, view: jb.View) -> Array:
        means, radii = view.known.means, jax.lax.rsqrt(1.0 + view.known.counts)
        values = jnp.stack([means, radii, means - means.max(), radii * view.log_clock / 5], -1)
        for layer in self.layers[:-1]:
            values = jnp.tanh(values @ layer["matrix"] + layer["bias"])
        return jb.ops.masked_softmax(values @ self.layers[-1]["matrix"][:, 0], view.allowed)


def create_layers(width: int) -> PyTree:
    """Return random weights for two hidden layers, and an output layer of zeros."""
    generator = np.random.default_rng(0)
    hidden = [
        {"matrix": generator.normal(0, rows**-0.5, (rows, columns)), "bias": np.zeros(columns)}
        for rows, columns in itertools.pairwise((4, width, width))
    ]
    return jax.tree.map(jnp.asarray, [*hidden, {"matrix": np.zeros((width, 1))}])


def draw_environment(key: Array) -> jb.Environment:
    """Return five Bernoulli arms with uniformly distributed means."""
    return jb.Environment(jb.arms.Bernoulli(jax.random.uniform(key, (5,))))


def compute_loss(layers: PyTree, seed: int, horizon: int = HORIZON) -> Array:
    """Return the network's mean regret on new instances."""
    return jb.expected(Network(layers), draw_environment, horizon=horizon, runs=RUNS, seed=seed).regret


def train_network(compute_gradient: Callable[..., PyTree], layers: PyTree, step_count: int) -> PyTree:
    """Take steps of Adam, given the compiled `jax.value_and_grad` of `compute_loss`."""
    optimizer = optax.adam(0.02)
    state, update, losses = optimizer.init(layers), jax.jit(optimizer.update), []
    for seed in range(step_count):
        loss, gradient = compute_gradient(layers, seed)
        updates, state = update(gradient, state)
        layers = optax.apply_updates(layers, updates)
        losses.append(loss)
    print(f"{step_count} steps of Adam reduce the regret from {losses[0]:.1f} to {losses[-1]:.1f}.", flush=True)
    return layers


def measure_cost() -> None:
    """Print the CPU time and the memory of the gradient of a large network."""
    layers = create_layers(97)
    print(f"The network has {sum(leaf.size for leaf in jax.tree.leaves(layers)):,} weights.")

    def compile_loss(transform: Callable[..., Callable[..., PyTree]], horizon: int) -> jax.stages.Compiled:
        return jax.jit(transform(functools.partial(compute_loss, horizon=horizon))).lower(layers, 0).compile()

    functions = [compile_loss(transform, HORIZON) for transform in (lambda function: function, jax.value_and_grad)]
    seconds = np.empty((5, 2))
    for repetition, index in np.ndindex(seconds.shape):
        start = time.process_time()
        jax.block_until_ready(functions[index](layers, repetition))
        seconds[repetition, index] = time.process_time() - start
    value, gradient = seconds.min(0)
    print(f"CPU seconds: {value:.3f} for the value, {gradient:.3f} with its gradient; ratio {gradient / value:.1f}.")
    for horizon, function in ((HORIZON, functions[1]), (10**6, compile_loss(jax.value_and_grad, 10**6))):
        print(f"Horizon {horizon:,}: {function.memory_analysis().temp_size_in_bytes / 1e6:.2f} MB.", flush=True)
    train_network(functions[1], layers, 20)


@contextlib.contextmanager
def disable_variance_reduction() -> Iterator[None]:
    """Keep only the mean of the other runs as the baseline of each interval, and address rewards by round."""

    def subtract_mean(costs: Array, controls: Array) -> Array:
        return advantages.compute_advantages(costs, 0 * controls)

    with (
        mock.patch.object(score_estimator, "compute_advantages", subtract_mean),
        mock.patch.object(coupling.CouplingProbe, "attach", lambda _, process: process),
    ):
        yield


def compile_estimators(compute_regret: Callable[[PyTree, int], Array], value: PyTree) -> list[jax.stages.Compiled]:
    """Compile the value and gradient of `compute_regret(value, seed)`, without variance reduction and with it."""
    functions = []
    for context in (disable_variance_reduction(), contextlib.nullcontext()):
        with context:
            functions.append(jax.jit(jax.value_and_grad(compute_regret)).lower(value, 0).compile())
    return functions


def compare_variances(name: str, functions: list[jax.stages.Compiled], value: PyTree, seed_count: int) -> None:
    """Print the runs for which the gradient's standard error is 5% of its norm, from its variance over seeds."""
    samples = [
        [
            np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(function(value, 1000 + seed)[1])])
            for seed in range(seed_count)
        ]
        for function in functions
    ]
    norms, variances = np.linalg.norm(np.mean(samples, 1), axis=1), np.var(samples, 1, ddof=1).sum(1)
    plain, reduced = RUNS * variances / (0.05 * norms[1]) ** 2
    print(
        f"{name}: norms {norms.round(2)}; {plain:,.0f} runs, or {reduced:,.0f}; ratio {plain / reduced:.1f}.",
        flush=True,
    )


def measure_variances() -> None:
    """Compare the estimators with and without variance reduction."""
    two_arms = jb.Environment(jb.arms.Bernoulli([0.6, 0.4]))
    for policy, values in ((jb.SoftElim, (1.0, 0.5)), (jb.UCB, (2.0, 0.5))):

        def compute_regret(value: Array, seed: int, policy: Callable[[Array], jb.Policy] = policy) -> Array:
            return jb.expected(policy(value), two_arms, horizon=HORIZON, runs=RUNS, seed=seed).regret

        functions = compile_estimators(compute_regret, 1.0)
        for value in values:
            compare_variances(f"{policy.__name__}({value})", functions, value, 400)
    layers = create_layers(16)
    functions = compile_estimators(compute_loss, layers)
    for step_count in (0, 10, 20):
        trained = train_network(functions[1], layers, step_count) if step_count else layers
        compare_variances(f"The network after {step_count} steps", functions, trained, 60)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("cost", "variances"):
        {"cost": measure_cost, "variances": measure_variances}[name]()
