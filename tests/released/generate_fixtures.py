"""Write the result files in `fixtures/`. Run this with commit af99f76 (version 0.1.0) on the path:

    PYTHONPATH=<checkout of af99f76> python tests/released/generate_fixtures.py [fixture name ...]

Never regenerate a fixture with later code: a failing rerun means that users' saved results no longer reproduce.
Together, the jobs name every built-in component class and draw with every purpose string that affects a result.
Horizons are short and no contextual arms lie on a sphere, so that rounding is unlikely to decide a near-tie.
"""

import gzip
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
RELEASED_VERSION = "0.1.0"


class BetaPolicy(jb.Policy):
    """Draws through `view.key` and `ops.beta`, which no built-in policy uses."""

    def choose(self, view):
        return view.best(jb.ops.beta(view.key, 0.5, 0.5, view.allowed.shape))


class SearchPolicy(jb.Policy):
    """Draws through `ops.search.find`, which no built-in algorithm uses."""

    def choose(self, view):
        plan = jb.ops.search.plan(size=8, level=0.5, margin=0.3, failure=0.3)
        return jb.ops.search.find(view.key, plan, chance=lambda point: 0.5) % len(view.allowed)


def compute_activity_rates(time):
    return jnp.array([0.3, 0.6, 0.9]) / (1 + time % 2).astype(float)


def compute_mean_reward(arm):
    return jnp.sum(arm * arm)


def sample_reward(key, arm):
    return jax.random.uniform(key) * (1 + arm.astype(float)) / 2


CUSTOM_CODE = [BetaPolicy, SearchPolicy, compute_activity_rates, compute_mean_reward, sample_reward]


def define_simulation(algorithms, environment, horizon=30, **options):
    return partial(jb.simulate, algorithms, environment, horizon=horizon, runs=3, seed=7, record=3, **options)


def define_identification(algorithms, environment, **options):
    return partial(jb.identify, algorithms, environment, runs=3, seed=7, **options)


def label_by_class(*components):
    return {type(component).__name__: component for component in components}


def label_by_protocol(*protocols):
    return {name: jb.Cooperative(jb.UCB(), protocol) for name, protocol in label_by_class(*protocols).items()}


def define_jobs():
    """Return a function for each fixture name, which computes its result."""
    arms, activity, adversaries, graphs, protocols = jb.arms, jb.activity, jb.adversaries, jb.graphs, jb.protocols
    bernoulli, gaussian = arms.Bernoulli([0.3, 0.5, 0.8]), arms.Gaussian([0.0, 0.4, 1.0])
    single_agent = jb.Environment(bernoulli)
    three_agents = partial(jb.Environment, bernoulli, num_agents=3)
    contextual = partial(jb.ContextualEnvironment, num_agents=3)
    cauchy = jb.Environment(arms.Cauchy([0.2, 0.5, 0.8], scale=0.2))
    flip = adversaries.Flip(rounds=5, probability=0.4)
    generator = np.random.default_rng(0)
    ratings = [[user, item, generator.uniform(0, 3.5)] for user in range(4) for item in range(8)]
    features = generator.normal(size=(12, 2))
    # Both have six arms, since the padding of instances of different sizes has changed from 0 to NaN.
    changing_arms = arms.Changing(arms.Gaussian(np.linspace(0, 1, 6)), means=[np.linspace(1, 0, 6)], times=[15])
    mixed_arms = arms.SideBySide(
        [
            arms.Constant([0.45]),
            arms.Discrete([0, 0.5, 1], [[0.3, 0.4, 0.3]]),
            arms.Empirical([[0.1, 0.4, 0.95]]),
            arms.LogNormal([-1.0], 0.5),
            arms.Pareto([3.0], 0.3),
            arms.Mixture([arms.Uniform([0.0], [0.4]), arms.Uniform([0.5], [1.0])], [[0.5, 0.5]]),
        ]
    )
    return {
        "policies": define_simulation(jb.Thompson(), jb.Environment(arms.Bernoulli(jb.RandomMeans(4)))),
        "asynchronous": define_simulation(jb.LFRelay(), three_agents(activity=activity.Random([0.9, 0.5, 0.3])), 60),
        "networks": define_simulation(
            jb.Cooperative(jb.UCB(), protocols.Gossip(ttl=2)),
            jb.Environment(
                arms.Gaussian(jb.RandomMeans(4)),
                arm_sets=jb.RandomArmSets(5, 4, size=3),
                graph=graphs.Lossy(graphs.ErdosRenyi(5, 0.6, connected=True), loss=0.3),
            ),
        ),
        "corruption": define_simulation(jb.DRAA(lam=2), three_agents(adversary=flip), 200),
        "contextual": define_simulation(jb.FedLinUCB(), contextual(jb.tasks.Linear(2, 4, region="ball")), 20),
        "quantile": define_identification(jb.OneBitQuantile(epsilon=0.1), cauchy),
        "policies-all": define_simulation(
            label_by_class(
                jb.UCB(jb.Sweep([0.5, 2.0])),
                jb.KLUCB(),
                jb.SlidingWindowUCB(8),
                jb.Elimination(0.1),
                jb.Exp3(),
                jb.TsallisINF(),
                jb.SoftElim(),
            ),
            single_agent,
        ),
        "custom-policies": define_simulation(label_by_class(BetaPolicy(), SearchPolicy()), single_agent),
        "arms-all": define_simulation(
            jb.EpsilonGreedy(0.5),
            {
                "mixed": jb.Environment(arms.AsSubGaussian(mixed_arms, 1.0)),
                "changing": jb.Environment(changing_arms),
            },
            60,
        ),
        "activities-all": define_simulation(
            jb.Uniform(),
            {
                "Always": three_agents(activity=activity.Always()),
                "Function": three_agents(activity=activity.Function(compute_activity_rates)),
                "Log": three_agents(activity=activity.Log([0, 1, 1, 4], [0, 1, 2, 0], repeat=True)),
                "Periodic": three_agents(activity=activity.Periodic([1, 2, 3])),
                "Trace": three_agents(activity=activity.Trace([[True, False, True], [False, True, True]], repeat=True)),
                "Window": three_agents(activity=activity.Window([0, 5, 10], 25, 0.7)),
            },
        ),
        "asynchronous-all": define_simulation(
            label_by_protocol(protocols.Broadcast(), protocols.OnDemand(), protocols.Silent())
            | label_by_class(jb.SEAACODC(alpha=2, exploration=0.2)),
            three_agents(activity=activity.Spells(0.8, turn_off=0.2, turn_on=0.3)),
        ),
        "networks-all": define_simulation(
            label_by_protocol(
                protocols.Flooding(2), protocols.FloodingWithAbsorption(2), protocols.ProbabilisticFlooding(2)
            ),
            jb.Environment(
                gaussian,
                arm_sets=jb.RandomArmSets(5, 3, probability=0.7),
                graph=graphs.BarabasiAlbert(5, 2),
            ),
        ),
        "graphs-all": define_simulation(
            label_by_protocol(protocols.OneHop()),
            {
                "EdgeMarkov": jb.Environment(
                    gaussian, graph=graphs.EdgeMarkov(graphs.Blocks([2, 2], 0.8, 0.4), birth=0.2, death=0.3)
                ),
                "Edges": jb.Environment(gaussian, graph=graphs.Edges([[0, 1], [1, 2], [2, 3]])),
            },
        ),
        "corruption-all": define_simulation(
            label_by_class(
                jb.BARBAR(lam=2),
                jb.CBARC(lam=2),
                jb.MABARBAT(lam=2),
                jb.RepairedDRAA(lam=2),
                jb.CooperativeTsallisINF(spacing=5),
                jb.COUCB(),
                jb.COAAE(),
            )
            | label_by_protocol(protocols.ToHolders()),
            three_agents(adversary=flip),
            60,
            round_by_round=True,
        ),
        "adversaries-all": define_simulation(
            jb.EpsilonGreedy(0.3),
            {
                name: three_agents(adversary=adversary)
                for name, adversary in label_by_class(
                    adversaries.Erase(5, 15),
                    adversaries.Lure(budget=20),
                    adversaries.Suppress(budget=20, victims=[0, 1]),
                    adversaries.Watchful(budget=20),
                ).items()
            },
        ),
        "linear-all": define_simulation(
            label_by_class(jb.AsyncLinUCB(), jb.DisLinUCB(), jb.OneLinUCB()),
            contextual(jb.tasks.Ratings(ratings, rank=2, num_arms=3), arrivals=jb.arrivals.Weighted([3, 2, 1])),
            20,
        ),
        "kernel-all": define_simulation(
            label_by_class(
                jb.AsyncKernelUCB(kernel=jb.kernels.Gaussian()),
                jb.ApproxDisKernelUCB(capacity=4),
                jb.DisKernelUCB(kernel=jb.kernels.Matern()),
                jb.OneKernelUCB(kernel=jb.kernels.Linear()),
                jb.NKernelUCB(),
            ),
            contextual(jb.tasks.Cosine(2, 4, region="ball"), arrivals=jb.arrivals.Uniform()),
            20,
        ),
        "tasks-all": define_simulation(
            jb.NLinUCB(),
            {
                "BreastCancer": contextual(jb.tasks.BreastCancer(4), arrivals=jb.arrivals.RoundRobin()),
                "Cubic": contextual(
                    jb.tasks.Cubic(num_arms=4, pool=features / 4), arrivals=jb.arrivals.Trace([0, 2, 1, 2], repeat=True)
                ),
                "Function": contextual(jb.tasks.Function(2, 4, region="cube", function=compute_mean_reward)),
                "Labelled": contextual(jb.tasks.Labelled(features, [0, 1, 1] * 4, num_arms=4)),
            },
            20,
        ),
        "quantile-all": define_identification(
            label_by_class(
                jb.MatchedQuantile(epsilon=0.1), jb.QLUCB(slack=0.1), jb.QPAC(slack=0.1), jb.QuantileElimination()
            ),
            cauchy,
        ),
        "sampled": define_identification(
            jb.QPAC(slack=0.1),
            {
                "Sampled": jb.Environment(arms.Sampled(sample_reward, 2)),
                "LowerBoundInstance": jb.Environment(arms.LowerBoundInstance(2, 0.15)),
            },
        ),
        "frontier": partial(
            jb.frontier, jb.OneBitMean(policy=jb.UCB(jb.Sweep([0.5, 2.0]))), single_agent, horizon=30, runs=3, record=3
        ),
        "tuning": partial(jb.tune, jb.UCB(), jb.Environment(gaussian), horizon=10, steps=2, runs=16, fresh_runs=3),
        "changed-behaviour": define_simulation(jb.DiscountedUCB(0.5), jb.Environment(arms.Uniform([0, 1], [2, 4]))),
    }


def write_fixtures(names):
    if jb.__version__ != RELEASED_VERSION:
        sys.exit(f"expected jaxbandits {RELEASED_VERSION} on PYTHONPATH, but {jb.__file__} is {jb.__version__}")
    jobs = define_jobs()
    for name in names or jobs:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "result.nc"
            jobs[name]().save(path)
            # Most of a small HDF5 file is padding.
            (FIXTURE_DIRECTORY / f"{name}.nc.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    write_fixtures(sys.argv[1:])
