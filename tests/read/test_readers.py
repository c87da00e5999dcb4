import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits import read
from tests.helpers import create_bernoulli_environment
from tests.read.helpers import to_comparable

PLAIN_FILES = {
    read.means: "arm,mean\nred,0.25\ndark green,0.5\nblue,0.125\n",
    read.samples: "arm,reward\nred,0.5\nblue,1.25\nred,-2.5\nblue,0.75\nred,1\n",
    read.activity: "agent,time\nann,3\nbob,3\nann,5\ncy,9\nbob,4\n",
    read.edges: "source,target\nann,bob\nbob,cy\ncy,dee\n",
    read.arm_sets: "agent,arm\nann,red\nann,blue\nbob,blue\ncy,red\n",
    read.labelled: "size,colour,class\n1.5,red,yes\n2.5,blue,no\n0.5,red,no\n4,blue,yes\n",
    read.ratings: "userid,movieid,rating,timestamp\n1,10,4.5,964982703\n2,10,1,964981247\n2,31,3.5,964982224\n",
}


def test_readers_parse_plain_csv(read_text):
    values = {reader: read_text(reader, text) for reader, text in PLAIN_FILES.items()}
    assert to_comparable(values[read.means]) == [("red", 0.25), ("dark green", 0.5), ("blue", 0.125)]
    assert to_comparable(values[read.samples]) == [("blue", [1.25, 0.75]), ("red", [0.5, -2.5, 1])]
    assert to_comparable(values[read.activity])[:2] == [
        ("rounds", [0, 0, 2, 6, 1]),
        ("agents", ["ann", "bob", "ann", "cy", "bob"]),
    ]
    assert to_comparable(values[read.edges]) == (
        ["ann", "bob", "cy", "dee"],
        [("ann", "bob"), ("bob", "cy"), ("cy", "dee")],
    )
    assert to_comparable(values[read.arm_sets]) == (["ann", "bob", "cy"], ["blue", "red"], [[1, 1], [1, 0], [0, 1]])
    assert to_comparable(values[read.labelled].features)[2] == [[1.5, "red"], [2.5, "blue"], [0.5, "red"], [4, "blue"]]
    assert to_comparable(values[read.labelled].labels) == ["yes", "no", "no", "yes"]
    assert to_comparable(values[read.ratings].table)[2] == [[1, 10, 4.5], [2, 10, 1], [2, 31, 3.5]]


def map_lines(transform):
    return lambda text: "".join(f"{transform(line)}\n" for line in text.splitlines())


EXPORT_FORMATS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": map_lines(
        lambda line: ",".join(f'"{cell}"' for cell in line.split(",")).replace(".", ",")
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "spaces": map_lines(lambda line: f" {line.replace(',', ' , ')}\xa0"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n", 2) + "\n\n",
    "a title": lambda text: "Trial 7: agents, arms and so on\n\n" + text,
    "a padded title": lambda text: (
        ("Results,,\nExported,2027-01-04,\n,,\n" if text.count(",") < 9 else "Results,,\n") + text
    ),
    "trailing commas": map_lines(lambda line: line + ",,"),
    "an empty first column": map_lines(lambda line: "," + line),
    "an index from pandas": lambda text: "".join(
        f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(text.splitlines())
    ),
    "two exports joined": lambda text: text + text[: text.index("\n")],
}


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_export_format_does_not_change_parsed_values(export_format, read_text):
    for reader, text in PLAIN_FILES.items():
        assert to_comparable(read_text(reader, EXPORT_FORMATS[export_format](text))) == to_comparable(
            read_text(reader, text)
        ), reader.__name__


MEANS = [(0, 0.25), (1, 0.5), (2, 0.125)]
SETS = [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("reader", "text", "expected"),
    [
        (read.means, "0.25\n0.5\n0.125", MEANS),
        (read.means, "Trial 7\nMean\n0,25\n0,5\n0,125", MEANS),
        (read.means, "0.25, 0.5, 0.125", MEANS),
        (read.means, "2 0.125\n0 0.25\n1 0.5", MEANS),
        (read.means, "0,1,2\n0.25,0.5,0.125", MEANS),
        (read.means, "a,b\n25%,50%", [("a", 0.25), ("b", 0.5)]),
        (read.means, "Name;Notes;Mean (per pull)\na;old;1.250,5\nb;;−0,5", [("a", 1250.5), ("b", -0.5)]),
        (read.means, "arm;mean\na;1.200\nb;0,5", [("a", 1200), ("b", 0.5)]),
        (read.means, "arm;cost;mean\na;0,5;1.200\nb;1;30", [("a", 1200), ("b", 30)]),
        (read.samples, "arm,reward\n\xe9,1\ne\u0301,2", [("\xe9", [1, 2])]),
        (read.samples, "trial,a,b\n1,0.5,2\n2,1.5,\n3,NA,", [("a", [0.5, 1.5]), ("b", [2])]),
        (read.samples, "a,0.5\nb,2\na,1.5", [("a", [0.5, 1.5]), ("b", [2])]),
        (read.edges, "# Nodes: 4\n# FromNodeId\tToNodeId\n10\t2\n2\t1\n7", ([1, 2, 7, 10], [(1, 2), (2, 10)])),
        (read.edges, "weight,to,from\n0.5,a 10,a 2\n1,a 2,a 2", (["a 2", "a 10"], [("a 2", "a 10")])),
        (read.edges, "s,u\nu,v\nv,t", (["s", "t", "u", "v"], [("s", "u"), ("t", "v"), ("u", "v")])),
        (read.edges, "1 2 {}\n2 3 {}", ([1, 2, 3], [(1, 2), (2, 3)])),
        (read.arm_sets, "agent,a,b,c\n2,,x,\n1,x,,X", ([1, 2], ["a", "b", "c"], SETS)),
        (read.arm_sets, ",0,1,2\nann,1,0,1\nbob,0,1,0", (["ann", "bob"], ["0", "1", "2"], SETS)),
        (read.arm_sets, "1,0,1\n0,1,0", ([0, 1], ["0", "1", "2"], SETS)),
        (read.arm_sets, 'agent,arms\n1,"[1, 3]"\n2,2', ([1, 2], ["1", "2", "3"], SETS)),
        (read.arm_sets, "agent,arms\n1,1,3\n2,2", ([1, 2], ["1", "2", "3"], SETS)),
        (read.arm_sets, "agent;arms\nann;a, c\nbob;b", (["ann", "bob"], ["a", "b", "c"], SETS)),
    ],
)
def test_readers_parse_alternative_layouts(reader, text, expected, read_text):
    assert to_comparable(read_text(reader, text)) == expected


@pytest.mark.parametrize(
    ("text", "options", "rounds"),
    [
        ("time,agent\n1,a\n4,b\n2,a", {}, [0, 3, 1]),
        ("a,1700000000\nb,1700000900\na,1700000060", {}, [0, 2, 1]),
        ("a,1700000000\nb,1700000900\na,1700000060", {"step": "5min"}, [0, 3, 0]),
        ("agent,t\na,0\nb,0.3", {"step": 0.1}, [0, 3]),
        ("user,timestamp\na,2027-01-04T10:00:00+01:00\nb,2027-01-04 11:30Z", {"step": "1h"}, [0, 2]),
        ("agent;Date;Time\na;13.01.2027;23:00\nb;02.02.2027;01:00", {"step": "1D"}, [0, 19]),
        ("agent,date\na,01/02/2027\nb,01/03/2027", {"step": "1D", "time_format": "%d/%m/%Y"}, [0, 28]),
        ("agent,round,active\na,0,no\nb,1,yes\na,3,1", {}, [0, 2]),
    ],
)
def test_activity_converts_times_to_rounds(text, options, rounds, read_text):
    assert read_text(read.activity, text, **options).rounds.tolist() == rounds


def test_readers_parse_movielens_and_uci_layouts(read_text):
    expected = to_comparable(read_text(read.ratings, PLAIN_FILES[read.ratings]))
    for separator in ("\t", "::"):
        assert (
            to_comparable(read_text(read.ratings, PLAIN_FILES[read.ratings].split("\n", 1)[1].replace(",", separator)))
            == expected
        )
    mushrooms = read_text(read.labelled, "p,x,?\ne,x,s\ne,b,s\np,b,?\n", label=0, num_arms=2, positive="e")
    assert (mushrooms.labels.tolist(), mushrooms.features.shape) == (["p", "e", "e", "p"], (4, 2))
    assert jb.ContextualEnvironment(mushrooms).prepare(1).spec.task.dim == 4
    cancer = read_text(read.labelled, "842302, M, 17.99, 10.38\n8510426, B, 13.54, 14.36\n", drop=0)
    assert (cancer.labels.tolist(), cancer.features.to_numpy().tolist()) == (
        ["M", "B"],
        [[17.99, 10.38], [13.54, 14.36]],
    )


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read.means, "", "contains no text table"),
        (read.means, "arm,mean\n", "no rows"),
        (read.means, "Title\n\narm,mean\na,0.5\n\nb,high", "line 6, column 'mean': 'high' must be a finite number"),
        (read.means, "arm,mean\na,0,5\nb,0,25", "line 2, column 3: '5' is beyond the last named column"),
        (read.means, "0,3\n1,0", "two columns, or one with decimal commas"),
        (read.means, "arm;mean\na;1,250\nb;2", "line 2.* could contain a decimal mark or a thousands separator"),
        (read.means, "arm;mean\na;1.250\nb;2", "line 2.* could contain a decimal mark or a thousands separator"),
        (read.edges, "1,2\n2,3\n3,#REF!", "line 3.* must name the agent"),
        (read.edges, "1,2\n2,3\n3,4.5", "line 3.* is neither an integer"),
        (read.means, "arm,mean\na,0.5\nTotal,0.5", "'Total' looks like a summary row"),
        (read.means, "arm,mean\na,0.5\na,0.2", "line 3.* is a duplicate arm"),
        (read.means, "arm,x,z\na,1,2\nb,3,4", 'none called "mean"'),
        (read.samples, "0,0.5\n1,0.2\n0,0.1", "could have a column for each arm"),
        (read.activity, "agent,time\nann,1\nAnn,2", "differ only in letter case"),
        (read.activity, "agent,date\na,01/02/2027\nb,01/03/2027", "could start with the day or the month"),
        (read.activity, "agent,time\na,2027-01-04\nb,soon", "line 3.* is not a time"),
        (read.activity, "agent,time\na,1\n,2", "line 3.* must name the agent"),
        (read.edges, "left,right\nann,bob\nbob,cy", "may or may not start with a header"),
        (read.edges, "0,1,0\n1,0,1\n0,1,0", "seems to be a matrix"),
        (
            read.labelled,
            "a,b,class\n1,2,x\n?,3,y\n4,5,x",
            r"line 3, column 'a': '\?' must be a finite number",
        ),
        (read.ratings, "user,item\n1,2", "a separate column for each of user, item, rating"),
    ],
)
def test_error_message_names_file_and_problem(reader, text, message, read_text):
    with pytest.raises(ValueError, match=rf"data\.csv.*{message}"):
        read_text(reader, text)


def test_non_utf8_file_is_rejected(read_text):
    with pytest.raises(ValueError, match="not UTF-8"):
        read_text(read.means, "arm,mean\ngrün,0.5", "cp1252")


def test_zero_based_one_based_and_text_labels_give_same_instance(read_text):
    def prepare_instance(agents, arms):
        def insert_labels(text):
            return re.sub(r"([ab])(\d)", lambda match: str((agents, arms)[match[1] == "b"][int(match[2])]), text)

        return create_bernoulli_environment(
            read_text(read.means, insert_labels("arm,mean\nb0,0.2\nb1,0.7\n")),
            graph=read_text(read.edges, insert_labels("from,to\na2,a0\na1,a0\n")),
            arm_sets=read_text(read.arm_sets, insert_labels("agent,arm\na2,b1\na0,b0\na1,b1\na1,b0\n").upper()),
            activity=read_text(read.activity, insert_labels("agent,round\na2,1\na0,3\na2,2\n")),
        ).prepare(3)

    for agents, arms in [((0, 1, 2), (0, 1)), ((1, 2, 3), (1, 2)), (("ann", "bob", "cy"), ("red", "blue"))]:
        instance = prepare_instance(agents, arms)
        assert (instance.labels or (0, 1, 2), instance.arm_labels or (0, 1)) == (agents, arms)
        assert instance.spec.arm_sets.tolist() == [[1, 0], [1, 1], [0, 1]]
        assert instance.spec.graph.ends.tolist() == [[0, 1], [0, 2]]
        assert instance.activity.rounds[instance.activity.start_indices].tolist() == [2, 2**31 - 1, 0]


@pytest.mark.parametrize(
    ("components", "message"),
    [
        (
            {"graph": nx.path_graph(2), "activity": jb.activity.Log([0, 9], [1, 2])},
            "seems to count from 1, and graph from 0",
        ),
        ({"graph": nx.path_graph("ab"), "arm_sets": {"a": [0]}}, "arm_sets lacks the agent 'b' of graph"),
        ({"arm_sets": pd.DataFrame([[1, 1]], columns=[1, 2])}, "does not show if it counts the arms from 0 or from 1"),
        ({"arm_sets": pd.DataFrame([[1, 1, 1]], columns=[*"xyz"])}, "names arms, such as 'x', but arms does not"),
        ({"activity": jb.activity.Log([0, 3], [1, 2])}, "covers 4 rounds, fewer than horizon=9"),
    ],
)
def test_environment_rejects_inconsistent_components(components, message):
    with pytest.raises(ValueError, match=message):
        create_bernoulli_environment([0.1, 0.2, 0.3], **components).prepare(9)


def test_log_reproduces_its_events_and_labels_appear_in_plots():
    is_active = np.random.default_rng(0).random((40, 3)) < [0.9, 0.3, 0.1]
    is_active[-1, 0], names = True, np.array(["ann", "bob", "cy"])
    rounds, agents = np.random.default_rng(1).permutation(np.tile(np.argwhere(is_active), (2, 1))).T
    log = jb.activity.Log(rounds, names[agents], repeat=True)
    result = jb.simulate(
        jb.UCB(),
        create_bernoulli_environment({"$a$": 0.2, "b": 0.7}, activity=log),
        horizon=100,
        runs=2,
        metrics="agent_pulls",
    )
    np.testing.assert_array_equal(result.data.agent_pulls[0, 0], np.tile(is_active, (3, 1))[:100].cumsum(0))
    for metric, expected in (("agent_regret", ["ann", "bob", "cy"]), ("arm_pulls", ["$a$", "b"])):
        assert [label.get_text() for label in result.plot(metric).axes[0].get_xticklabels()] == expected
