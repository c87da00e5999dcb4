"""User-defined components get the same links, samples and validation as built-in ones."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.samples import Samples
from jaxbandits.processes.binding import bind_algorithm
from tests.conformance.helpers import SharedTally
from tests.helpers import (
    assert_datasets_close,
    assert_leaves_close,
    create_bernoulli_environment,
    mark_slow,
    scan_steps,
    simulate_final_values,
)

RING = nx.cycle_graph(4)
LOSSY_RING, CHANGING_RING = jb.graphs.Lossy(RING, 0.5), jb.graphs.EdgeMarkov(RING, 0.1, 0.5)


class DelegatingProtocol(jb.Protocol):
    delegate: jb.Protocol

    def init(self, spec):
        return self.delegate.init(spec)

    def known(self, state, context):
        return self.delegate.known(state, context)

    def share(self, state, context, samples):
        return self.delegate.share(state, context, samples)


class DelegatingAlgorithm(jb.Algorithm):
    delegate: jb.Algorithm

    def init(self, spec, draws):
        return self.delegate.init(spec, draws)

    def choose(self, state, context):
        return self.delegate.choose(state, context)

    def learn(self, state, context, samples):
        return self.delegate.learn(state, context, samples)


class DelegatingPolicy(jb.Policy):
    delegate: jb.Policy

    def choose(self, view):
        return self.delegate.choose(view)


def trace_first_step(algorithm, environment):
    simulation, key = jb.Simulation(algorithm, environment, 10), jb.run_key(0, 0)
    jax.eval_shape(lambda: simulation.step(simulation.init(key), key))


@pytest.mark.parametrize("graph", [LOSSY_RING, CHANGING_RING], ids=["lossy", "changing"])
def test_components_that_assume_reliable_links_are_rejected(graph):
    environment = create_bernoulli_environment([0.3, 0.7], graph=graph)
    with pytest.raises(ValueError, match="SharedTally assumes that every message arrives"):
        simulate_final_values(SharedTally(), environment, 10)
    with pytest.raises(ValueError, match="OnDemand assumes that every message arrives"):
        simulate_final_values(jb.Cooperative(jb.UCB(), DelegatingProtocol(jb.protocols.OnDemand())), environment, 10)
    for attribute in "links", "degrees":
        with pytest.raises(ValueError, match=f"facts.{attribute} assumes that every message arrives"):
            getattr(environment.prepare(10).spec, attribute)


@pytest.mark.parametrize(
    ("policy", "protocol", "graph"),
    [
        (jb.UCB(), jb.protocols.Flooding(2), CHANGING_RING),
        mark_slow(jb.Elimination(0.1), jb.protocols.FloodingWithAbsorption(2), RING),
        mark_slow(jb.DiscountedUCB(), jb.protocols.Gossip(2), LOSSY_RING),
        mark_slow(jb.UCB(), jb.protocols.OneHop(), RING),
        mark_slow(jb.UCB(), jb.protocols.Broadcast(), LOSSY_RING),
        mark_slow(jb.Elimination(0.1), jb.protocols.ToHolders(), None),
    ],
)
def test_delegating_protocol_matches_its_delegate(policy, protocol, graph):
    environment = create_bernoulli_environment([0.3, 0.7, 0.5], num_agents=4, graph=graph)
    algorithms = jb.Cooperative(policy, DelegatingProtocol(protocol)), jb.Cooperative(policy, protocol)
    simulations = [jb.Simulation(algorithm, environment, 100) for algorithm in algorithms]

    def run_simulation(simulation, key):
        state, info = scan_steps(simulation, key, 100)
        return jax.tree.leaves((info, simulation.metrics(state)))

    # In one program, the kernels that the two runs have in common are compiled once.
    run_both = jax.jit(lambda simulations, key: [run_simulation(simulation, key) for simulation in simulations])
    for run in range(8):
        actual, expected = jax.device_get(run_both(simulations, jb.run_key(0, run)))
        assert_leaves_close(actual, expected, tolerance=1e-6)


@pytest.mark.slow
def test_delegating_algorithm_and_policy_match_their_delegates():
    environment = create_bernoulli_environment([0.3, 0.7, 0.5], graph=CHANGING_RING)
    policy, protocol = jb.SlidingWindowUCB(20), jb.protocols.Flooding(2)
    wrapped = DelegatingAlgorithm(jb.Cooperative(DelegatingPolicy(policy), protocol))
    expected = simulate_final_values(jb.Cooperative(policy, protocol), environment, 100)
    assert_datasets_close(simulate_final_values(wrapped, environment, 100), expected)


def test_delegating_policy_inherits_forgetting_and_validation():
    assert DelegatingPolicy(jb.SlidingWindowUCB(20)).forgetting.window == 20
    with pytest.raises(ValueError, match="Exp3 needs rewards in"):
        simulate_final_values(DelegatingPolicy(jb.Exp3()), jb.Environment(jb.arms.Gaussian([0, 1])), 10)


def share_nothing(self, state, context, samples):
    return state, None


def test_subclass_that_overrides_share_is_not_replaced():
    class MutedBroadcast(jb.protocols.Broadcast):
        share = share_nothing

    instance = create_bernoulli_environment([0.3, 0.7], graph=RING).prepare(10)
    (process,) = bind_algorithm(jb.Cooperative(jb.UCB(), MutedBroadcast()), [instance])
    assert type(process.algorithm.protocol) is MutedBroadcast
    assert not MutedBroadcast().idle(None)


def test_override_that_would_be_ignored_is_rejected():
    class MutedFlooding(jb.protocols.Flooding):
        share = share_nothing

    environment = create_bernoulli_environment([0.3, 0.7], graph=RING)
    with pytest.raises(TypeError, match="MutedFlooding overrides share"):
        simulate_final_values(jb.Cooperative(jb.UCB(), MutedFlooding()), environment, 10)


def test_unprepared_flooding_rejects_init():
    spec = create_bernoulli_environment([0.3, 0.7], graph=RING).prepare(10).spec
    with pytest.raises(TypeError, match="Flooding builds its routes on the host"):
        jb.protocols.Flooding().init(spec)


def test_overridden_kernel_hook_is_called_on_small_pool():
    class GreedyKernelUCB(jb.OneKernelUCB):
        def radius(self, state, context):
            return 0.0

    instance = jb.ContextualEnvironment(jb.tasks.Linear(num_arms=2, pool=np.eye(2))).prepare(10)
    (process,) = bind_algorithm(GreedyKernelUCB(), [instance])
    assert process.algorithm.radius(None, None) == 0


def test_relay_rejects_float_rewards_that_it_would_truncate():
    class HalvingProtocol(DelegatingProtocol):
        def share(self, state, context, samples):
            return self.delegate.share(state, context, samples.replace(rewards=samples.rewards.astype(float) / 2))

    algorithm = jb.Cooperative(jb.UCB(), HalvingProtocol(jb.protocols.Flooding(2)))
    with pytest.raises(TypeError, match=r"samples\.rewards is float32, but the protocol sums int32 rewards"):
        trace_first_step(algorithm, create_bernoulli_environment([0.3, 0.7], graph=RING))


@pytest.mark.parametrize(
    "rewards",
    [np.int32([100, -3]), np.int8([100, 100]), np.array([True, True]), np.float32([0.5, 2])],
    ids=lambda rewards: rewards.dtype.name,
)
@pytest.mark.parametrize("num_arms", [1, 30])
def test_sample_tallies_have_exact_sums_and_equal_structure(rewards, num_arms):
    spec = create_bernoulli_environment([0.5], num_agents=2).prepare(10).spec
    binary = Samples.from_environment(jnp.ones(2, bool), jnp.zeros(2, jnp.int32), jnp.ones(2, jnp.int32), spec)
    samples = binary.replace(rewards=jnp.asarray(rewards))
    per_agent, pooled = samples.own(num_arms), samples.pooled(num_arms)
    delivered = samples.delivered(jnp.ones((2, 2), bool), num_arms)
    for tally in per_agent.pooled(), pooled, delivered[0]:
        assert tally.sums.value[0].item() == rewards.astype(float).sum()
    empty = jb.ops.Tally.zeros((num_arms,), float if rewards.dtype.kind == "f" else int)
    tallies = empty, per_agent, per_agent.pooled(), pooled, delivered
    assert len({jax.tree.structure(tally) for tally in tallies}) == 1


@pytest.mark.parametrize("protocol", [jb.protocols.Flooding(2), jb.protocols.OnDemand(), jb.protocols.OnDemand(True)])
def test_policy_sees_same_tally_structure_under_every_protocol(protocol):
    class StoresKnownTally(jb.Policy):
        """Tracing fails unless `view.known` has the structure of `Tally.zeros`."""

        def init(self, allowed):
            return jb.ops.Tally.zeros(allowed.shape, float)

        def choose(self, view):
            return view.best(view.memory.means)

        def update(self, view, arm, reward):
            return view.known

    trace_first_step(jb.Cooperative(StoresKnownTally(), protocol), jb.Environment(jb.arms.Gaussian([0, 1]), graph=RING))
