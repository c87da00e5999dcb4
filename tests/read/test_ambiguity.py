"""Files that have more than one plausible reading: each is read correctly, or rejected with the option to set."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.io import mmwrite

from jaxbandits import read
from tests.read.helpers import to_comparable

MEANS = [0.3, 0.5, 0.6]
NAMED_MEANS = list(zip("abc", MEANS, strict=True))
SAMPLES = [(0, [0.5, 0.6]), (1, [0.1])]
SETS = (["a", "b"], ["x", "z"], [[True, False], [False, True]])
PATH = ([1, 2, 3], [(1, 2), (2, 3)])
GRAPH = nx.Graph([(0, 1), (0, 2), (0, 3), (1, 2), (3, 4)])
GRAPH.add_node(5)
ADJACENCY_LIST = "\n".join(nx.generate_adjlist(GRAPH))


def format_array(array):
    file = io.StringIO()
    np.savetxt(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("reader", "text", "expected"),
    [
        (read.means, pd.Series(MEANS).to_csv(), list(enumerate(MEANS))),
        (read.means, pd.DataFrame([MEANS]).to_csv(), list(enumerate(MEANS))),
        (read.means, "loc,scale\n0.3,1\n0.5,2\n0.6,1.5", list(enumerate(MEANS))),
        (read.means, "sd,mean\n3,0.3\n2,0.5\n1,0.6", list(enumerate(MEANS))),
        (read.means, ",yield\na,0.3\nb,0.5\nc,0.6", NAMED_MEANS),
        (read.means, "machine,yield,sd\na,0.3,1\nb,0.5,2\nc,0.6,1", NAMED_MEANS),
        (read.means, "machine,mean,sd\n30,0.6,1\n10,0.3,2", [(10, 0.3), (30, 0.6)]),
        (read.means, '"x"\n"a" 0.3\n"b" 0.5\n"c" 0.6', NAMED_MEANS),
        (read.means, "Trial 7\n\na,0.3\nb,0.5\nc,0.6", NAMED_MEANS),
        (read.means, "arm,a,b,c\nmean,0.3,0.5,0.6", NAMED_MEANS),
        (read.samples, "arm,trial,score\n0,1,.5\n0,2,.6\n1,1,.1", SAMPLES),
        (read.samples, "machine,reward\n0,.5\n0,.6\n1,.1", SAMPLES),
        (read.samples, "control,treatment\n0,1\n1,1", [("control", [0, 1]), ("treatment", [1, 1])]),
        (read.edges, "edge,i,j\n0,1,2\n1,2,3", PATH),
        (read.edges, "weight,left,right\n7,1,2\n9,2,3", PATH),
        (read.edges, '"V1" "V2"\n"1" 2 3\n"2" 2 1', PATH),
        (read.edges, "1 2 {'weight': 1.5, 'delay': 3}\n2 3 {'weight': 1.5, 'delay': 3}", PATH),
        (read.edges, "2 1 7\n2 3 9", PATH),
        (read.edges, format_array([[1, 2], [2, 3]]), PATH),
        (read.arm_sets, "agent,arm,allowed\na,x,1\na,z,0\nb,x,0\nb,z,1", SETS),
        (read.arm_sets, "arm,machine,allowed\nx,a,1\nz,a,0\nz,b,1", SETS),
        (read.arm_sets, '"x" "z"\n"a" TRUE FALSE\n"b" FALSE TRUE', SETS),
        (read.arm_sets, 'agent,arms\na,"x"\nb,"z,\xa0"', SETS),
        (read.arm_sets, format_array(np.eye(3)), ([0, 1, 2], ["0", "1", "2"], np.eye(3).tolist())),
    ],
)
def test_identified_columns_are_read(reader, text, expected, read_text):
    assert to_comparable(read_text(reader, text)) == expected


@pytest.mark.parametrize(
    ("reader", "text", "message", "options", "expected"),
    [
        (read.means, "0\n0.3\n0.5", "header=", {"header": True}, [(0, 0.3), (1, 0.5)]),
        (read.means, "0.3 0.1\n0.5 0.2", r"\[0, 1\] with column=", {"column": 0}, [(0, 0.3), (1, 0.5)]),
        (read.means, "30 0.1\n10 0.2", "column=", {"column": 0}, [(0, 30), (1, 10)]),
        (read.means, "arm,rate,prob\na,1,2\nb,3,4", "'rate', 'prob'", {"column": "Prob"}, [("a", 2), ("b", 4)]),
        (read.samples, "0\n1\n0", "header=", {"header": True}, [(0, [1, 0])]),
        (read.samples, "machine,payout\n0,.5\n0,.6\n1,.1", "wide=", {"wide": False, "columns": {"arm": 0}}, SAMPLES),
        (read.samples, "arm,cost,gain\n0,1,.5\n0,2,.6\n1,1,.1", "'cost', 'gain'", {"columns": {"reward": 2}}, SAMPLES),
        (read.edges, "no,a,b\n7,1,2\n8,2,3", "columns=", {"columns": {"source": "a", "target": "b"}}, PATH),
        (read.edges, "1 2 3\n2 3 1", "format=", {"format": "edgelist"}, PATH),
        (read.edges, ADJACENCY_LIST, "format=", {"format": "adjlist"}, to_comparable(GRAPH)),
        (read.arm_sets, "agent,arm,ok\na,x,1\na,z,0\nb,z,1", "'ok'.*allowed", {"columns": {"allowed": "ok"}}, SETS),
        (read.arm_sets, "a,x,1\na,z,0\nb,z,1", "allowed", {"columns": {"allowed": 2}}, SETS),
        (read.arm_sets, "agent,arm,won\na,x,0\nb,z,1", "'won'", {"columns": {"allowed": False}}, SETS),
    ],
)
def test_error_names_the_option_that_resolves_it(reader, text, message, options, expected, read_text):
    with pytest.raises(ValueError, match=message):
        read_text(reader, text)
    assert to_comparable(read_text(reader, text, **options)) == expected


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read.means, "a,\nb,0.5\nc,0.6", "incomplete row in line 1"),
        (read.means, "a,0.3x\nb,0.5\nc,0.6", "line 1.*'0.3x' must be a finite number"),
        (read.means, "#DIV/0!\n0.5\n0.6", "line 1.*must be a finite number"),
        (read.means, "about 0.3\n0.5\n0.6", "line 1.*must be a finite number"),
        (read.means, "a,b,c\nNA,0.5,0.6", "column 'a'.*must be a finite number"),
        (read.means, pd.Series([0.3, None, 0.6], name="mean").to_csv(index=False), "line 3.*must be a finite"),
        (read.means, "arm,sd\na,1\nb,2", 'none called "mean"'),
        (read.samples, "a,0.5,0.6\nb,0.1,0.2", "columns="),
        (read.samples, "machine,clicks\n0,1\n0,0\n1,1\n2,5", "wide="),
        (read.edges, "a -> b\nb -> c\na -> c", "'->' must name the agent"),
        (read.edges, "l,2\n2,3\n3,4", "mistyped number in line 1"),
        (read.edges, format_array(nx.to_numpy_array(GRAPH)), "seems to be a matrix"),
        (read.edges, "0 2 5\n2 0 3\n5 3 0", "seems to be a matrix"),
        (read.edges, nx.to_pandas_adjacency(GRAPH).to_csv(), "seems to be a matrix"),
        (read.edges, "from to\n1 a b\n2 b c", "row.names=FALSE"),
        (read.arm_sets, "x z\na 1 0\nb 0 1", "row.names=FALSE"),
        (read.edges, "(0, 0) (0, 1) {}\n(0, 1) (1, 1) {}", "incomplete"),
        (read.edges, "source,target,weight\na,b,1\nb,c,2\nTotal,,3", "'Total' looks like a summary row"),
        (read.edges, "graph [ directed 1 node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 ] ]", "undirected"),
        (read.edges, "<graphml><graph", "format='graphml'"),
        (read.edges, "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2", "must be square"),
        (read.arm_sets, "agent,x,z\na,1,0\nb,0,2", "line 3, column 'z'.*must be a flag"),
        (read.activity, "agent,round\n1.23457E+15,0\n1.23457E+15,1", "rounded"),
        (read.activity, "user,device,time\na,b,1\nb,b,2", r"\['user', 'device'\]"),
        (read.activity, "agent,month,day\na,1,31\nb,2,1", r"\['month', 'day'\]"),
        (read.activity, "agent,time\na,2027-01-04 10:00+01:00\nb,2027-01-04 11:00", "line 3.*time zone"),
        (read.ratings, "user,item,timestamp\n1,2,964982703\n2,3,964982704", "a separate column"),
        (read.ratings, "isbn,reader,rating\n1,2,3\n2,3,4", r"\['isbn', 'reader'\]"),
    ],
)
def test_invalid_file_is_rejected(reader, text, message, read_text):
    with pytest.raises(ValueError, match=rf"data\.csv.*{message}"):
        read_text(reader, text)


@pytest.mark.parametrize("write", [nx.write_adjlist, nx.write_gml, nx.write_graphml])
def test_networkx_formats_keep_isolated_nodes(write, tmp_path):
    write(GRAPH, tmp_path / "graph.txt")
    assert to_comparable(read.edges(tmp_path / "graph.txt")) == to_comparable(GRAPH)


@pytest.mark.parametrize("convert", [nx.to_scipy_sparse_array, nx.to_numpy_array])
def test_matrix_market_keeps_isolated_nodes(convert, tmp_path):
    mmwrite(tmp_path / "graph.mtx", convert(GRAPH))
    assert to_comparable(read.edges(tmp_path / "graph.mtx")) == to_comparable(
        nx.convert_node_labels_to_integers(GRAPH, 1)
    )


def format_log(header, times):
    return f"agent,{header}\n" + "".join(f"a,{time}\n" for time in times)


@pytest.mark.parametrize(
    "times",
    [
        *([(1777888800 + 60 * minutes) * 10**digits for minutes in (0, 15, 29, 60)] for digits in (0, 3, 6, 9)),
        [f"2026-05-04 {time} UTC" for time in ("10:00:00", "10:15:00.5", "10:29:59.25", "11:00:00")],
    ],
)
def test_timestamps_in_any_unit_give_the_same_rounds(times, read_text):
    assert read_text(read.activity, format_log("time", times), step="15min").rounds.tolist() == [0, 1, 1, 4]


@pytest.mark.parametrize(
    ("header", "times", "step", "expected"),
    [
        ("date", [20270130, 20270131, 20270201], None, [0, 1, 2]),
        ("date,time", ["20270131,235959", "20270201,000059"], "1min", [0, 1]),
        ("date,timestamp", ["2027-01-31,23:00", "2027-02-01,01:00"], "1h", [0, 2]),
        ("round", [20270130, 20270201], None, [0, 71]),
        ("time", [1777888800.1, 1777888800.3, 1777888800.4], 0.1, [0, 2, 3]),
        ("time", [0, 29, 30], np.int64(15), [0, 1, 2]),
    ],
)
def test_identified_times_are_read(header, times, step, expected, read_text):
    assert read_text(read.activity, format_log(header, times), step=step).rounds.tolist() == expected


@pytest.mark.parametrize(
    ("header", "times", "options", "expected"),
    [
        ("time", [46392.5, 46392.510416666, 46393.5], {"unit": "d"}, [0, 1, 96]),
        ("time", [0, 900_000, 1_799_999], {"unit": "ms"}, [0, 1, 1]),
        ("time", [202701312345, 202702010000], {"time_format": "%Y%m%d%H%M"}, [0, 1]),
        ("Date,Time", ["081109,235959", "081110,001500"], {"time_format": "%y%m%d %H%M%S"}, [0, 1]),
    ],
)
def test_ambiguous_times_need_an_option(header, times, options, expected, read_text):
    with pytest.raises(ValueError, match=f"set {next(iter(options))}"):
        read_text(read.activity, format_log(header, times), step="15min")
    assert read_text(read.activity, format_log(header, times), step="15min", **options).rounds.tolist() == expected


def test_compact_date_without_its_leading_zero_is_rejected(read_text):
    with pytest.raises(ValueError, match="too few digits"):
        read_text(read.activity, format_log("date", [81109, 81110]), time_format="%y%m%d")


def test_label_column_is_not_guessed_from_its_position(read_text):
    with pytest.raises(ValueError, match=r"\[0, 1, 2\] with label="):
        read_text(read.labelled, "p,x,p\ne,x,g\ne,b,p\np,b,g", positive="p")
    assert read_text(read.labelled, "1,14.2,1.7\n1,13.2,1.8\n2,12.3,0.9").labels.tolist() == [1, 1, 2]
    assert read_text(read.labelled, "x,y,species\n1.5,2.5,a\n2.5,1.5,b\n3.5,1.5,b").labels.tolist() == ["a", "b", "b"]


def test_id_columns_are_not_features(read_text):
    rows = "".join(f"{index},{index % 7}.5,{index % 2}\n" for index in range(1, 31))
    with pytest.raises(ValueError, match=r"ids in the columns \[0\].*drop=.*keep="):
        read_text(read.labelled, rows)
    assert list(read_text(read.labelled, rows, drop=0).features) == [1]
    assert list(read_text(read.labelled, rows, keep=0).features) == [0, 1]
    assert list(read_text(read.labelled, "Patient ID,acid,type\n" + rows).features) == ["acid"]
