"""User-defined components: the errors that `check` reports for faulty ones, and what correct ones support."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, simulate_final_values

pytestmark = pytest.mark.usefixtures("default_promotion")
UNEQUAL_ARM_SETS = create_bernoulli_environment([0.2, 0.8, 0.5], arm_sets=[[0, 1, 1], [1, 1, 0]])


@pytest.fixture
def default_promotion():
    """JAX's default promotion rules, set globally because the engine's threads do not inherit a context manager."""
    jax.config.update("jax_numpy_dtype_promotion", "standard")
    jax.config.update("jax_numpy_rank_promotion", "allow")
    yield
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")


def create_policy(choose=lambda self, view: view.best(view.known.means), **methods):
    """Return an instance of a new class `CustomPolicy`, which has these methods and a traced field `size`."""
    namespace = {"choose": choose, "__annotations__": {"size": int}, "size": 3, **methods}
    return type("CustomPolicy", (jb.Policy,), namespace)()


def create_stateful_policy(update):
    return create_policy(init=lambda self, allowed: jnp.zeros(2, int), update=update)


def choose_with_python_if(self, view):
    if view.clock < 3:
        return view.best(view.unpulled)
    return view.best(view.known.means)


def choose_with_callback(self, view):
    return view.best(jax.pure_callback(np.sqrt, view.known.means, view.known.means, vmap_method="expand_dims"))


UNTRACEABLE_POLICIES = {
    "Python if": (
        create_policy(choose_with_python_if),
        r"choose_with_python_if \(test_user_components.py, line \d+\) uses a Python `if`.*\n +if view.clock < 3:",
    ),
    "NumPy call": (
        create_policy(lambda self, view: np.argmax(np.asarray(view.known.means))),
        "passes a traced value to NumPy",
    ),
    "boolean index": (create_policy(lambda self, view: view.known.means[view.allowed].argmax()), "indexes with a mask"),
    "int conversion": (create_policy(lambda self, view: int(view.clock)), r"needs the value of a traced array"),
    "traced size": (create_policy(lambda self, view: jnp.zeros(self.size).argmax()), r"as a size.*static"),
    "scores as choice": (
        create_policy(lambda self, view: view.known.means),
        r"CustomPolicy.choose must return one arm index.*float32\[3\]",
    ),
    "state shape": (
        create_stateful_policy(lambda self, view, arm, _: jnp.append(view.memory, arm)),
        r"shape of state from \(2,\) to \(3,\)",
    ),
    "state dtype": (
        create_stateful_policy(lambda self, view, _, reward: view.memory + reward),
        "type of state from int32 to float32",
    ),
    "state structure": (
        create_stateful_policy(lambda self, view, *_: None),
        "CustomPolicy.update changes the state's structure",
    ),
}


@pytest.mark.parametrize(("policy", "message"), UNTRACEABLE_POLICIES.values(), ids=UNTRACEABLE_POLICIES)
def test_check_and_simulate_explain_tracing_error(policy, message):
    with pytest.raises(TypeError, match=message):
        jb.check(policy, UNEQUAL_ARM_SETS)
    with pytest.raises(TypeError, match=message):
        simulate_final_values(policy, UNEQUAL_ARM_SETS, 10)


class PooledBroadcast(jb.Protocol):
    """Every agent receives every sample `copy_count` times. The messages are counted if `counts_messages`."""

    copy_count: int = jb.static(1)
    counts_messages: bool = jb.static(True)

    def init(self, spec):
        return jb.ops.Tally.zeros(spec.shape[1:], spec.rewards.dtype)

    def known(self, state, context):
        return state

    def share(self, state, context, samples):
        for _ in range(self.copy_count):
            state += samples.pooled(context.facts.shape[1])
        messages = samples.taken * (context.facts.num_agents - 1) * self.counts_messages
        return state, jb.Traffic.of(messages, 2 * messages, context.facts.present & (messages.sum() > 0))


@pytest.mark.parametrize(
    ("component", "message"),
    [
        pytest.param(
            create_policy(lambda self, view: view.known.means.argmax()),
            r"agent 0 pulls arm 0, but its arm set is \[1, 2\]",
            id="illegal pull",
        ),
        pytest.param(
            create_policy(lambda self, view: view.best(np.random.default_rng().random(3))),
            "NumPy's or Python's random",
            id="NumPy random numbers",
        ),
        pytest.param(create_policy(choose_with_callback), "has a Python callback", id="callback"),
        mark_slow(
            create_policy(init=lambda self, _: 0.0, update=lambda self, view, *_: view.memory / view.memory),
            "is NaN at the horizon",
            id="NaN state",
        ),
        mark_slow(PooledBroadcast(copy_count=2), "more samples than were drawn", id="duplicated samples"),
        mark_slow(PooledBroadcast(copy_count=0), "omits samples that the agent drew itself", id="lost samples"),
        mark_slow(PooledBroadcast(counts_messages=False), "no message is counted", id="uncounted messages"),
    ],
)
def test_check_reports_violation(component, message):
    with pytest.raises(AssertionError, match=message):
        jb.check(component, UNEQUAL_ARM_SETS)


class Exponential(jb.arms.Distributions):
    scale: float = jb.parameter(above=0, axes=("arm",))

    def chance_at_most(self, x):
        return -jnp.expm1(-jnp.maximum(x, 0) / self.scale)

    def inverse(self, probability, upper):
        return -self.scale * jnp.log1p(-probability)

    def expectations(self):
        return self.scale


class BiasedBernoulli(jb.arms.Arms):
    """Bernoulli arms whose true means exceed the declared ones by `bias`."""

    family, binary = "bernoulli", True
    bias: float = 0.0

    def noise_scale(self):
        return 0.5

    def sample(self, arms, draws):
        return (draws.uniform("reward", arms) < self.means[arms] + self.bias).astype(jnp.int32)


class ZeroingAdversary(jb.Adversary):
    """Replaces each reward with 0 with probability `rate`."""

    rate: float = 0.5

    def alter(self, context, arm, reward):
        return jnp.where(jax.random.uniform(context.key) < self.rate, 0, reward)


class LeaderFollower(jb.Algorithm):
    """Agent 0 runs UCB, and notifies the others whenever its most pulled arm changes. They pull that arm."""

    exploration: float = 2.0

    def init(self, spec, draws):
        return jb.ops.Tally.zeros(spec.shape[1:], spec.rewards.dtype), jnp.int32(0)

    def check(self, spec):
        if not spec.equal_arm_sets or spec.graph is not None:
            raise ValueError("LeaderFollower needs equal arm sets and a complete graph")

    def choose(self, state, context):
        tally, announced_arm = state
        scores = tally.means + jnp.sqrt(self.exploration * jnp.log(context.time + 2) / tally.counts)
        leader_arm = jnp.where(context.facts.arm_sets[0], scores, -1).argmax()
        return jnp.full(len(context.active), announced_arm).at[0].set(leader_arm)

    def learn(self, state, context, samples):
        tally, announced_arm = state
        tally += samples.own(context.facts.shape[1])[0]
        most_pulled_arm = tally.counts.argmax().astype(jnp.int32)
        return (tally, most_pulled_arm), jb.Traffic.notices(most_pulled_arm != announced_arm, context.facts)


@pytest.mark.slow
@pytest.mark.parametrize(
    "component",
    [PooledBroadcast(), Exponential([1, 2]), BiasedBernoulli([0.2, 0.7]), ZeroingAdversary(), LeaderFollower()],
    ids=lambda component: type(component).__name__,
)
def test_check_accepts_correct_component(component):
    assert len(jb.check(component)) >= 5


def test_check_rejects_incorrect_declared_means():
    with pytest.raises(AssertionError, match="BiasedBernoulli: the sample means are"):
        jb.check(BiasedBernoulli([0.2, 0.7], bias=0.05))


@pytest.mark.slow
def test_user_components_support_sweep_extend_tune_and_identify(tmp_path):
    environment = jb.Environment(BiasedBernoulli([0.2, 0.7]), 3, adversary=ZeroingAdversary(jb.Sweep([0, 1])))
    algorithms = {
        "custom": LeaderFollower(jb.Sweep([0.5, 2])),
        "mixed": jb.Cooperative(jb.Thompson(), PooledBroadcast()),
    }
    expected = jb.simulate(algorithms, environment, horizon=200, runs=64)
    jb.simulate(algorithms, environment, horizon=200, runs=32).save(tmp_path / "half.nc")
    user_classes = [BiasedBernoulli, ZeroingAdversary, LeaderFollower, PooledBroadcast]
    extended = jb.extend(tmp_path / "half.nc", 32, code=user_classes)
    xr.testing.assert_identical(extended.data, expected.data)
    # With all rewards 0 the two arms are indistinguishable, so half of the 3 * 200 pulls have a gap of 0.5.
    assert_mean(expected.data.regret.sel(algorithm="mixed", rate=1, exploration=2)[:, -1], 3 * 200 * 0.25)

    tuning = jb.tune(LeaderFollower(8.0), environment.replace(adversary=None), horizon=200)
    assert tuning.compare().ci_high.item() < 0 < tuning.algorithm.exploration < 2

    identification = jb.identify(jb.OneBitQuantile(upper=3), jb.Environment(Exponential([1, 2])), runs=8)
    assert identification.data.correct.all()
