import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.experiments import experiment
from tests import cases
from tests.cases import SMALL_EXPERIMENT


def read_job(tmp_path, text, encoding="utf-8"):
    (tmp_path / "job.toml").write_bytes(text.encode(encoding))
    return experiment.read_experiment(tmp_path / "job.toml").jobs[""]


def test_file_builds_the_arguments_of_simulate(tmp_path):
    job = read_job(tmp_path, SMALL_EXPERIMENT)
    assert repr(job.algorithms) == repr({"shared": jb.Cooperative(jb.UCB(1.5), jb.protocols.OnDemand())})
    assert repr(job.environment) == repr(jb.Environment(jb.arms.Bernoulli([0.3, 0.6]), 2))
    assert (job.run(horizon=50).data.messages.isel(time=-1) == 100).all()


def test_letter_case_hyphens_crlf_and_byte_order_mark_are_ignored(tmp_path):
    variant = SMALL_EXPERIMENT.replace("horizon", "Horizon").replace("OnDemand", "on-demand").replace("type", "Type")
    assert repr(read_job(tmp_path, variant.replace("\n", "\r\n"), "utf-8-sig")) == repr(
        read_job(tmp_path, SMALL_EXPERIMENT)
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exploration", "exploraton", "algorithms.shared.policy: 'exploraton' is unknown; did you mean 'exploration'"),
        ('"UCB"', '"UBC"', "did you mean 'UCB'"),
        ('"OnDemand"', '"os.system"', "the choices are .*Broadcast"),
        ("horizon = 200", "", "is missing horizon"),
        ("runs = 8", "runs = 8\nRuns = 9", "sets runs twice"),
        ('type = "Cooperative"', "", "requires exactly one `type`"),
        ("[algorithms.shared]", "[[algorithms]]", "algorithms must be a table"),
        ("0.3, 0.6", "0,3; 0,6", "line 5"),
        ("runs = 8", "runs =\xa08", r"line 2.*\\xa08"),
    ],
)
def test_invalid_file_raises_an_error_with_its_location(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=rf"job\.toml: .*{message}"):
        read_job(tmp_path, SMALL_EXPERIMENT.replace(old, new))


def test_non_utf8_file_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read_job(tmp_path, SMALL_EXPERIMENT, "utf-16")


def test_asynchronous_experiment_matches_setup_a():
    job = experiment.read_experiment(experiment.find_experiment_file("asynchronous")).jobs[""]
    bundled, expected = (environment.prepare(job.horizon) for environment in (job.environment, cases.A))
    assert job.horizon == cases.A_HORIZON
    np.testing.assert_allclose(bundled.gaps, expected.gaps, atol=1e-12)
    assert repr(bundled.activity) == repr(expected.activity)


def test_instances_override_graphs_and_arm_sets(tmp_path):
    job = read_job(
        tmp_path,
        """
        horizon = 20
        metrics = ["busiest_link", { west = ["a", "b"] }]
        algorithms.FwA = { type = "Cooperative", policy = "UCB", protocol = "flooding-with-absorption" }
        [environment]
        arms = { type = "Changing", arms = { type = "Bernoulli", means = [0, 1] }, means = [[1, 0]], times = [10] }
        Arm-Sets = [[1, 1], [1, 1], [1, 0]]
        graph = { type = "Edges", edges = [["a", "b"], ["b", "c"]] }
        [instances.named]
        arm_sets = { a = [0], b = [1], c = [0, 1] }
        [instances.lossy]
        graph = { type = "Lossy", loss = 0.5, graph = [[0, 1, 0], [1, 0, 0], [0, 0, 0]] }
        [instances.sampled]
        arm_sets = { type = "RandomArmSets", num_agents = 3, num_arms = 2, size = 1, seed = 4 }
        """,
    )
    named, lossy, sampled = (environment.prepare(20) for environment in job.environment.values())
    assert (named.labels, named.spec.arm_sets.tolist()) == (("a", "b", "c"), [[1, 0], [0, 1], [1, 1]])
    assert (lossy.spec.graph.loss, lossy.spec.graph.ends.tolist()) == (0.5, [[0, 1]])
    np.testing.assert_array_equal(sampled.spec.arm_sets, jb.RandomArmSets(3, 2, 1).draw(4))


def test_network_experiments_match_the_paper():
    static, dynamic = (
        experiment.read_experiment(experiment.find_experiment_file(name)).jobs[""]
        for name in ("networks", "networks-dynamic")
    )
    expected = [cases.create_network_environment(graph) for graph in cases.PAPER_GRAPHS.values()]
    assert repr([*static.environment.values(), dynamic.environment]) == repr(expected)


def test_corruption_experiment_matches_the_paper_with_five_agents():
    corruption = experiment.read_experiment(experiment.find_experiment_file("corruption"))
    for (name, job), is_heterogeneous in zip(corruption.jobs.items(), (True, False), strict=True):
        flipped_rounds = 0, 10_000, 30_000, 50_000, 100_000, 150_000
        assert repr(job.environment) == repr(
            {rounds: cases.create_corruption_a(is_heterogeneous, rounds, num_agents=5) for rounds in flipped_rounds}
        )
        assert len(job.algorithms) == 5 + (name == "homogeneous")
    assert [panel.instance for panel in corruption.panels] == [50_000, 50_000, None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[jobs."../up"]', "only letters"),
        ("[jobs.one]\nhorison = 5", "did you mean 'horizon'"),
        ("[jobs.one]\nenvironment = 3", r"jobs\.one\.environment must be a table, got 3"),
        ('[[panels]]\njob = "other"', "job must be one of"),
        ("[[panels]]\ninstance = 3", "instance must be one of"),
        ("[panels]", "list of tables"),
    ],
)
def test_invalid_jobs_and_panels_are_rejected(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_job(tmp_path, f"{SMALL_EXPERIMENT}\n{text}")


def test_every_bundled_experiment_is_valid():
    for path in experiment.list_bundled_experiments().values():
        for job in experiment.read_experiment(path).jobs.values():
            assert job.resolve_call()[1]["runs"] > 1


BEST_ARM_EXPERIMENT = """
runs = 8
shared = { quantile = 0.6 }
[algorithms]
bit = "OneBitQuantile"
lucb = "QLUCB"
[instances]
1 = { arms = [{ type = "Cauchy", loc = 0.1 }, { type = "Mixture", components = ["Uniform"], weights = [1] }] }
2 = { arms = { type = "Empirical", samples = [[0, 1], [2]] }, Shared = { upper = 3 } }
"""


def test_shared_values_apply_to_algorithms_with_those_fields(tmp_path):
    job = read_job(tmp_path, BEST_ARM_EXPERIMENT)
    assert [(algorithm.quantile, algorithm.upper) for algorithm in job.algorithms["bit"].values()] == [
        (0.6, 1),
        (0.6, 3),
    ]
    assert job.algorithms["lucb"][2].quantile == 0.6
    assert jb.theory.quantile_gaps(job.algorithms["bit"][1], job.environment[1]).acceptable.tolist() == [False, True]
    with pytest.raises(ValueError, match="horizon does not apply"):
        job.run(horizon=10)
    with pytest.raises(ValueError, match="did you mean 'upper'"):
        read_job(tmp_path, BEST_ARM_EXPERIMENT.replace("upper", "uper"))


NESTED_EXPERIMENT = """
horizon = 10
shared = { exploration = 0.1, ttl = 2 }
[environment]
arms = { type = "Bernoulli", means = [0.3, 0.5] }
[algorithms]
alone = "UCB"
cooperative = { type = "Cooperative", policy = "UCB", protocol = "Flooding" }
swept = { type = "Cooperative", policy = { sweep = ["UCB", "Thompson"] }, protocol = "Broadcast" }
"""


def test_shared_values_apply_to_policies_and_protocols(tmp_path):
    independent, cooperative, swept = read_job(tmp_path, NESTED_EXPERIMENT).algorithms.values()
    assert [policy.exploration for policy in (independent, cooperative.policy, swept.policy.values[0])] == [0.1] * 3
    assert cooperative.protocol.ttl == 2


def test_add_sweep_applies_to_the_algorithms_of_each_instance(tmp_path):
    job = read_job(tmp_path, BEST_ARM_EXPERIMENT).add_sweep("quantile", [0.25, 0.75])
    assert [algorithm.quantile.values for algorithm in job.algorithms["bit"].values()] == [[0.25, 0.75]] * 2


DATA_FILE_EXPERIMENT = """
horizon = 10
algorithms.alone = "UCB"
[environment]
arms = { type = "Gaussian", means = { file = "arms.csv" }, scale = { file = "arms.csv" } }
activity = { type = "Random", rates = { file = "agents.csv" } }
"""


def test_each_field_reads_the_column_of_its_name(tmp_path):
    (tmp_path / "agents.csv").write_text("agent,age,rate\nann,30,0.25\nbob,40,0.5\n")
    (tmp_path / "arms.csv").write_text("arm,mean,scale\na,0.3,2\nb,0.5,3\n")
    environment = read_job(tmp_path, DATA_FILE_EXPERIMENT).environment
    assert environment.arms.means.to_dict() == {"a": 0.3, "b": 0.5}
    assert environment.arms.scale.to_dict() == {"a": 2, "b": 3}
    assert environment.activity.rates.to_dict() == {"ann": 0.25, "bob": 0.5}
    with pytest.raises(ValueError, match=r"environment\.num_agents cannot be read from a file"):
        read_job(tmp_path, DATA_FILE_EXPERIMENT + 'num_agents = { file = "agents.csv" }')
    (tmp_path / "arms.csv").write_text("arm,mean\na,0.3\nb,0.5\n")
    with pytest.raises(ValueError, match='none called "scale"'):
        read_job(tmp_path, DATA_FILE_EXPERIMENT)


def test_file_names_user_classes_only_in_their_role(tmp_path):
    class CustomUCB(jb.UCB):
        pass

    path = tmp_path / "job.toml"
    path.write_text(SMALL_EXPERIMENT.replace('"UCB"', '"custom-ucb"'))
    policy = experiment.read_experiment(path, {"CustomUCB": CustomUCB}).jobs[""].algorithms["shared"].policy
    assert (type(policy), policy.exploration) == (CustomUCB, 1.5)
    path.write_text(SMALL_EXPERIMENT.replace('"OnDemand"', '"CustomUCB"'))
    with pytest.raises(ValueError, match="'CustomUCB' is unknown"):
        experiment.read_experiment(path, {"CustomUCB": CustomUCB})
