"""The asynchronous algorithms: exact comparisons with the scalar references, limit cases and invariants."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import protocols, theory
from jaxbandits.algorithms.elimination import Candidates
from tests.algorithms.k_armed_helpers import SEED, record_steps_jitted, simulate_padded
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, scan_steps, simulate_final_values
from tests.reference import asynchronous
from tests.reference.draws import ReferenceDraws

REFERENCE_RUNS, REFERENCE_HORIZON = 2, 300
MEANS = [0.5, 0.3, 0.8, 0.1]
RATES = [0.9, 0.05, 0.5, 0.3]
UCB = jb.UCB(1.5, ties="first")
IBC, ODC = jb.Cooperative(UCB, protocols.Broadcast()), jb.Cooperative(UCB, protocols.OnDemand())
ODC_DOUBLING = jb.Cooperative(UCB, protocols.OnDemand(doubling=True))
ALGORITHMS = {
    "IBC": IBC,
    "ODC": ODC,
    "ODC-D": ODC_DOUBLING,
    "AAE-ODC": jb.Cooperative(jb.Elimination(), protocols.OnDemand()),
    "SE": jb.SEAACODC(),
    "LF": jb.LFRelay(),
}


class Instance(NamedTuple):
    """An environment as the arrays that the references take."""

    means: np.ndarray
    schedule: np.ndarray
    links: np.ndarray
    arm_sets: np.ndarray

    def create_environment(self):
        activity = jb.activity.Spells(*self.schedule)
        return create_bernoulli_environment(self.means, activity=activity, graph=self.links, arm_sets=self.arm_sets)


def draw_instances(is_heterogeneous):
    """Return six instances of different sizes. Heterogeneous ones have incomplete graphs and unequal arm sets."""
    generator, instances = np.random.default_rng(5), []
    for _ in range(6):
        num_agents, num_arms = generator.integers(3 if is_heterogeneous else 1, 7), generator.integers(2, 7)
        links, arm_sets = ~np.eye(num_agents, dtype=bool), np.ones((num_agents, num_arms), bool)
        if is_heterogeneous:
            links = np.triu(generator.random(links.shape) < 0.6, 1)
            links[0, 2] = False
            links |= links.T
            arm_sets = generator.random(arm_sets.shape) < 0.7
            arm_sets[:, 0], arm_sets[:2, 1] = True, (True, False)
        means = generator.random(num_arms)
        schedule = generator.uniform([[0.1], [0], [0.05]], [[1], [0.1], [0.3]], (3, num_agents))
        instances.append(Instance(means, schedule, links, arm_sets))
    return instances


HOMOGENEOUS_INSTANCES, HETEROGENEOUS_INSTANCES = draw_instances(False), draw_instances(True)


def assert_matches_reference(algorithm, instances, run_reference, report_names=()):
    environments = [instance.create_environment() for instance in instances]
    data = simulate_padded(algorithm, environments, REFERENCE_HORIZON, REFERENCE_RUNS)
    for index, instance in enumerate(instances):
        num_agents, num_arms = instance.arm_sets.shape
        gaps = np.where(instance.arm_sets, instance.means, 0).max(axis=1, keepdims=True) - instance.means
        for run in range(REFERENCE_RUNS):
            pulls, totals, *reports = run_reference(ReferenceDraws(SEED, run), instance)
            actual = data.isel(instance=index, run=run, agent=slice(num_agents), arm=slice(num_arms))
            assert actual.arm_pulls.values.tolist() == pulls.sum(0).tolist()
            assert actual.agent_pulls.values.tolist() == pulls.sum(1).tolist()
            assert [actual[name].item() for name in ("messages", "contacts", "scalars")] == totals.tolist()
            assert [actual[name].item() for name in report_names] == reports
            np.testing.assert_allclose(actual.agent_regret, (pulls * gaps).sum(1), atol=1e-9)
    return data


def simulate_with_rates(algorithm, means, rates, horizon, runs=8):
    """Simulate agents that are active at `rates`.

    The environment is padded together with the largest of `HOMOGENEOUS_INSTANCES`, so that in float64 the job reuses
    the program that `assert_matches_reference` compiled for the algorithm.
    """
    largest_indices = {*np.argmax([instance.arm_sets.shape for instance in HOMOGENEOUS_INSTANCES], axis=0)}
    environments = [HOMOGENEOUS_INSTANCES[index].create_environment() for index in largest_indices]
    environments.append(create_bernoulli_environment(means, activity=jb.activity.Spells(rates, turn_off=0)))
    data = simulate_padded(algorithm, environments, horizon, runs)
    return data.isel(instance=-1, agent=slice(len(rates)), arm=slice(len(means)))


def create_asynchronous_environment(rates=RATES, means=MEANS):
    return create_bernoulli_environment(means, activity=jb.activity.Random(rates))


def record_run(algorithm, environment, horizon, seed):
    return record_steps_jitted(jb.Simulation(algorithm, environment, horizon), jax.random.key(seed), horizon)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("policy_class", "clock", "protocol", "is_heterogeneous"),
    [
        (jb.UCB, "own", protocols.Silent(), True),
        (jb.UCB, "round", protocols.Broadcast(), True),
        (jb.UCB, "known", protocols.Broadcast(doubling=True), True),
        (jb.UCB, "own", protocols.OnDemand(doubling=True), False),
        (jb.Elimination, "own", protocols.Broadcast(), False),
        mark_slow(jb.Elimination, "known", protocols.Broadcast(doubling=True), False),
        mark_slow(jb.Elimination, "known", protocols.OnDemand(), False),
        (jb.Elimination, "known", protocols.OnDemand(), True),
        mark_slow(jb.Elimination, "own", protocols.OnDemand(doubling=True), True),
        (jb.Elimination, "known", protocols.Silent(), False),
        (jb.UCB, "own", protocols.Broadcast(), False),
        (jb.UCB, "own", protocols.OnDemand(), False),
    ],
    ids=lambda value: repr(value) if isinstance(value, jb.Protocol) else None,
)
def test_cooperative_matches_reference(policy_class, clock, protocol, is_heterogeneous):
    eliminates = policy_class is jb.Elimination
    exploration = 0.3 if eliminates else 1.5
    clock_code = {"own": asynchronous.OWN, "known": asynchronous.KNOWN, "round": asynchronous.ROUND}[clock]
    protocol_code = {
        protocols.Silent: asynchronous.SILENT,
        protocols.Broadcast: asynchronous.BROADCAST,
        protocols.OnDemand: asynchronous.ON_DEMAND,
    }[type(protocol)]
    options = eliminates, 2 * exploration, clock_code, protocol_code, 2 if getattr(protocol, "doubling", False) else 1

    def run_reference(source, instance):
        means, schedule, links, arm_sets = instance
        return asynchronous.simulate_cooperative(source, means, schedule, REFERENCE_HORIZON, *options, links, arm_sets)

    algorithm = jb.Cooperative(policy_class(exploration, clock, ties="first"), protocol)
    instances = HETEROGENEOUS_INSTANCES if is_heterogeneous else HOMOGENEOUS_INSTANCES
    assert_matches_reference(algorithm, instances, run_reference)


@pytest.mark.usefixtures("float64")
def test_elimination_regret_on_deterministic_arms():
    assert simulate_with_rates(jb.Elimination(ties="first"), [1, 0], [1], 1000, runs=2).regret[0] == 23


@pytest.mark.usefixtures("float64")
def test_on_demand_equals_broadcast_if_all_agents_are_active():
    broadcast, on_demand = (simulate_with_rates(algorithm, MEANS, [1] * 4, 500) for algorithm in (IBC, ODC))
    np.testing.assert_array_equal(broadcast.agent_regret, on_demand.agent_regret)
    for data in broadcast, on_demand:
        assert (data.messages == 4 * 3 * 500).all()
        assert (data.scalars == 2 * data.messages).all()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("alpha", "lookahead", "lend_tokens"), [mark_slow(1.1, 1, True), (1.3, None, True), (2, None, False)]
)
def test_se_aac_odc_matches_reference(alpha, lookahead, lend_tokens):
    exploration = 0.15

    def run_reference(source, instance):
        options = alpha, exploration, lookahead or len(instance.links), lend_tokens
        return asynchronous.simulate_se_aac_odc(source, instance.means, instance.schedule, REFERENCE_HORIZON, *options)

    algorithm = jb.SEAACODC(alpha, exploration, lookahead, lend_tokens)
    data = assert_matches_reference(algorithm, HOMOGENEOUS_INSTANCES, run_reference, ["syncs"])
    assert data.syncs.mean() > 3


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("alpha", "num_agents", "expected"), [(6, 1, [55]), (6, 4, [222, 0, 3, 4]), (2, 4, [60, 2, 27, 12])]
)
def test_se_aac_odc_totals_on_deterministic_arms(alpha, num_agents, expected):
    algorithm = jb.SEAACODC(alpha, jb.SEAACODC.THEORY)
    data = simulate_with_rates(algorithm, [1, 0], [1] * num_agents, 1000, runs=2).isel(run=0)
    assert [data[name].item() for name in ("regret", "syncs", "messages", "contacts")][: len(expected)] == expected


@pytest.mark.usefixtures("float64")
def test_se_aac_odc_token_lending_changes_messages_but_not_pulls():
    with_lending, without_lending = (
        simulate_with_rates(jb.SEAACODC(1.5, lend_tokens=lend_tokens), MEANS, RATES, 3000)
        for lend_tokens in (True, False)
    )
    np.testing.assert_array_equal(with_lending.agent_regret, without_lending.agent_regret)
    assert (with_lending.messages != without_lending.messages).any()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("batches", "leader"), [(23, None), (None, 0), (None, None)])
def test_lf_relay_matches_reference(batches, leader):
    def run_reference(source, instance):
        options = batches or 64 * len(instance.links) ** 3, -1 if leader is None else leader
        return asynchronous.simulate_lf_relay(source, instance.means, instance.schedule, REFERENCE_HORIZON, *options)

    algorithm = jb.LFRelay(batches, leader, ties="first")
    assert_matches_reference(algorithm, HOMOGENEOUS_INSTANCES, run_reference, ["leader_pulls", "handovers"])


@pytest.mark.usefixtures("float64")
def test_lf_relay_elects_uniformly_if_all_agents_are_active():
    data = simulate_with_rates(jb.LFRelay(ties="first"), MEANS, [1] * 4, 3000, runs=128)
    assert (data.leader_pulls == 3000).all()
    assert_mean(data.handovers, 2999 * (1 - 1 / 4))


@pytest.mark.parametrize(("algorithm", "expected"), [(IBC, 110), (ODC, 21), (ODC_DOUBLING, 7)])
def test_message_count_of_a_fast_and_a_slow_agent(algorithm, expected):
    environment = create_bernoulli_environment(MEANS, activity=jb.activity.Periodic(period=[1, 10], offset=[0, 9]))
    count_messages = jax.jit(lambda simulation: scan_steps(simulation, jax.random.key(0), 100)[1].messages.sum())
    assert count_messages(jb.Simulation(algorithm, environment, 100)) == expected


@pytest.mark.parametrize("algorithm", [ODC, ODC_DOUBLING], ids=["constant", "doubling"])
def test_on_demand_conserves_samples_and_does_not_deadlock(algorithm):
    horizon = 400
    states, _ = record_run(algorithm, create_asynchronous_environment(), horizon, seed=3)
    state, (lower, higher) = states.learner.protocol_state, np.triu_indices(4, 1)
    assert (state.up.is_requested | state.down.is_requested).all()
    buffer_sizes = np.zeros((horizon, 4, 4), int)
    buffer_sizes[:, lower, higher], buffer_sizes[:, higher, lower] = state.up.sizes, state.down.sizes
    known_counts = np.asarray(state.store.known.counts)
    assert (known_counts.sum(2) + buffer_sizes.sum(1) == states.pulls.sum((1, 2))[:, None]).all()
    assert (known_counts <= states.pulls.sum(1, keepdims=True)).all()
    if algorithm.protocol.doubling:  # A threshold is 2 to the power of the number of messages in its direction.
        assert np.abs(np.log2(state.up.thresholds / state.down.thresholds)).max() == 1


def test_doubling_broadcast_conserves_samples():
    algorithm = jb.Cooperative(UCB, protocols.Broadcast(doubling=True))
    states, _ = record_run(algorithm, create_asynchronous_environment(), 400, seed=3)
    known, unsent = states.learner.protocol_state.known.counts, states.learner.protocol_state.unsent.counts
    assert (known + unsent.sum(1, keepdims=True) - unsent == states.pulls.sum(1, keepdims=True)).all()


@pytest.mark.parametrize("lookahead", [len(RATES), 1])
def test_se_aac_odc_invariants_hold_in_every_round(lookahead):
    horizon, alpha, exploration = 3000, 1.5, 0.5
    states, info = record_run(jb.SEAACODC(alpha, exploration, lookahead), create_asynchronous_environment(), horizon, 1)
    state, arm_pulls = states.learner, states.pulls.sum(1)
    is_candidate, is_learning = state.candidates.mask, ~state.candidates.is_singleton
    assert not is_learning[-1]
    assert state.sync_count[-1] > 5
    assert is_candidate.any(1).all()
    assert not (is_candidate[1:] & ~is_candidate[:-1]).any()
    assert not info.messages[1:][~is_learning[:-1]].any()
    assert (state.pooled.counts + state.unpooled.counts.sum(1) == arm_pulls)[is_learning].all()
    staleness = theory.se_aac_odc_staleness(len(RATES), alpha, lookahead)
    max_pulls = staleness * np.maximum(state.pooled.counts, exploration * np.log(horizon))
    assert (arm_pulls < max_pulls)[is_candidate & is_learning[:, None]].all()


def test_conflicting_eliminations_apply_only_those_of_the_first_agent():
    spec = create_bernoulli_environment([0.5] * 3, num_agents=3).prepare(10).spec
    is_dominated = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 0]], bool)
    remove_arms = jax.jit(lambda flags: Candidates.from_mask(jnp.ones(3, bool)).remove_arms(flags, spec))
    candidates, traffic = remove_arms(is_dominated)
    assert candidates.mask.tolist() == [True, False, False]
    assert traffic.messages == 2 * 2


def test_shared_candidate_set_never_becomes_empty():
    """With `clock="own"` intervals can have zero width, and with rare messages the agents then disagree."""
    algorithm = jb.Cooperative(jb.Elimination(clock="own"), protocols.OnDemand(doubling=True))
    simulation = jb.Simulation(algorithm, create_asynchronous_environment([0.5] * 6, [0.5, 0.5]), 50)

    def count_candidates(run):
        return scan_steps(simulation, jb.run_key(0, run), 50)[0].learner.candidates.mask.sum()

    assert min(jax.jit(lambda runs: jax.lax.map(count_candidates, runs))(np.arange(2048)).tolist()) == 1


def test_lf_relay_counts_every_message_and_elects_independently_of_rewards():
    runs = [
        record_run(jb.LFRelay(batches=70), create_asynchronous_environment(means=means), 1000, seed=2)
        for means in (MEANS, MEANS[::-1])
    ]
    np.testing.assert_array_equal(*(states.learner.election.leader for states, _ in runs))
    for states, info in runs:
        state = states.learner
        is_handover, is_new_recommendation = np.diff(state.election.leader) != 0, np.diff(state.recommended_arm) != 0
        np.testing.assert_array_equal(info.messages[1:], is_handover + 3 * is_new_recommendation)
        assert 0 < is_handover.sum() == state.election.handover_count[-1] <= 66
        np.testing.assert_array_equal(state.known.counts.sum(1), state.leader_pull_count)


def test_lf_relay_default_batch_count_does_not_overflow_with_many_agents():
    simulation = jb.Simulation(jb.LFRelay(), create_bernoulli_environment(MEANS, num_agents=1024), 20)
    count_handovers = jax.jit(lambda key: scan_steps(simulation, key, 20)[0].learner.election.handover_count)
    assert count_handovers(jb.run_key(0, 0)) > 15


@pytest.mark.slow
def test_only_lf_relay_sends_messages_if_no_agent_is_active():
    data = simulate_final_values(ALGORITHMS, create_asynchronous_environment([0] * 4), 500)
    assert not data.regret.any()
    assert not data.contacts.any()
    assert not data.messages.drop_sel(algorithm="LF").any()
    assert (data.messages == data.handovers).sel(algorithm="LF").all()
    assert data.messages.sel(algorithm="LF").all()


@pytest.mark.slow
def test_protocol_has_no_effect_on_a_single_agent():
    algorithms = ALGORITHMS | {"UCB": UCB, "AAE": jb.Elimination()}
    data = simulate_final_values(algorithms, create_asynchronous_environment([0.7]), 2000)
    assert not data.messages.any()
    assert not data.contacts.any()
    for cooperative, policy in [("IBC", "UCB"), ("ODC", "UCB"), ("ODC-D", "UCB"), ("AAE-ODC", "AAE")]:
        np.testing.assert_array_equal(data.arm_pulls.sel(algorithm=cooperative), data.arm_pulls.sel(algorithm=policy))


@pytest.mark.slow
def test_results_satisfy_theoretical_bounds():
    horizon, means = 20_000, [0.7, 0.2, 0.9, 0.1]
    algorithms = ALGORITHMS | {"SE": jb.SEAACODC(2), "LF": jb.LFRelay(batches=5000)}
    data = simulate_final_values(algorithms, create_asynchronous_environment(means=means), horizon, 64)
    ibc, odc, doubling, aae, se, lf = (data.sel(algorithm=label) for label in algorithms)
    np.testing.assert_array_equal(ibc.messages, theory.broadcast_messages(ibc.agent_pulls))
    assert (odc.messages <= theory.on_demand_messages(odc.agent_pulls)).all()
    assert (doubling.messages <= theory.on_demand_messages(doubling.agent_pulls, doubling=True)).all()
    assert (aae.messages < odc.messages).all()
    assert odc.regret.mean() < theory.on_demand_regret(means, 4, horizon * sum(RATES))
    assert (se.messages <= theory.se_aac_odc_messages(se.syncs, 4, 4)).all()
    assert (se.syncs <= theory.se_aac_odc_syncs(se.arm_pulls, 4, alpha=2)).all()
    assert (se.arm_pulls <= theory.se_aac_odc_pulls(means, 4, horizon, alpha=2)).all()
    assert lf.leader_pulls.mean() > theory.lf_relay_leader_pulls(lf.agent_pulls, horizon, 5000).mean() > 0
