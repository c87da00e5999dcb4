import errno
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import xarray as xr
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli import app, main
from jaxbandits.engine.runtime.executor import TileExecutor
from jaxbandits.experiments.job_spec import JobSpec
from tests.cases import SMALL_EXPERIMENT
from tests.helpers import ROOT


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Runs a command line in a working directory that contains only `my.job.toml`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.job.toml").write_text(SMALL_EXPERIMENT)
    return lambda command_line: CliRunner().invoke(app, command_line)


@pytest.fixture
def skip_rendering(monkeypatch):
    """Makes `savefig` write the text "new". Figures are still built, but rendering them is slow."""
    monkeypatch.setattr(
        "jaxbandits.results.plotting.text.PrintFigure.savefig", lambda _, path, **__: path.write_text("new")
    )


@pytest.fixture
def saved_result(run_command, skip_rendering):
    """A result with the algorithm label α, which is saved as `a.nc`."""
    coordinates = {"algorithm": ["α"], "run": [0, 1], "time": [9]}
    variables = dict.fromkeys(["regret", "messages", "scalars"], (tuple(coordinates), [[[1.0], [3.0]]]))
    result = jb.Result(xr.Dataset(variables, coordinates, {"settings": "{}"}))
    result.save("a.nc")
    return result


def test_run_writes_all_outputs_of_a_bundled_experiment(run_command, tmp_path):
    invocation = run_command("run asynchronous --runs 8 --horizon 300 --out output")
    assert invocation.exit_code == 0, invocation.output
    for label in ("UCB-IBC", "UCB-ODC", "AAE-IBC", "AAE-ODC", "SE-AAC-ODC, c = 2", "LF-Relay"):
        assert label in invocation.stdout
    assert sorted(path.suffix for path in (tmp_path / "output").iterdir()) == [".nc", ".pdf", ".png", ".txt"]
    assert jb.load("output/asynchronous.nc").settings["horizon"] == 300


@pytest.mark.slow
def test_run_handles_several_jobs_with_panels_link_figures_and_warnings(run_command, tmp_path):
    (tmp_path / "two.toml").write_text(
        """
        horizon = 10
        runs = 2
        environment = { arms = { type = "Bernoulli", means = [0.3, 0.6] }, num_agents = 2 }
        algorithms.slow = "BARBAR"
        jobs.first.instances = { 5 = { adversary = { type = "Flip", rounds = 5 } }, 9.adversary = "Lure" }
        jobs.second.metrics = "link_messages"
        jobs.second.algorithms.IBC = { type = "Cooperative", policy = "UCB", protocol = "Broadcast" }
        panels = [{ job = "first", metric = "corruption", xlabel = "$" }, { job = "second" }]
        """
    )
    invocation = run_command("run two.toml")
    assert invocation.exit_code == 0, invocation.output
    assert invocation.stderr.count("Warning: algorithm 'slow': its first epoch outlasts the horizon") == 2
    assert jb.load("results/two-first.nc").data.corruption[0, :, 0, -1].to_series().to_dict() == {5: 10, 9: 20}
    assert {path.name for path in (tmp_path / "results").glob("*.png")} == {"two.png", "two-second-links.png"}


def test_second_run_keeps_the_first_result_and_plot_renders_it(run_command, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("jaxbandits.cli.outputs.save_figure", lambda *_: None)
        for seed in (1, 2):
            assert run_command(f"run my.job.toml --seed {seed}").exit_code == 0
    assert [jb.load(f"results/my.job{suffix}.nc").settings["seed"] for suffix in ("", "-2")] == [1, 2]
    invocation = run_command("plot results/my.job.nc --metric scalars --band quantiles --out figure.svg")
    assert "shared" in invocation.stdout
    assert "scalars" in (tmp_path / "figure.svg").read_text()


def test_plot_replaces_a_figure_only_with_overwrite(run_command, saved_result):
    Path("a.png").write_text("old")
    assert "Saved a-2.png" in run_command("plot a.nc").stdout
    assert "a.png exists; choose another --out, or pass --overwrite" in run_command("plot a.nc --out a.png").stderr
    assert (Path("a.png").read_text(), Path("a-2.png").read_text()) == ("old", "new")
    assert run_command("plot a.nc --overwrite").exit_code == 0
    assert Path("a.png").read_text() == "new"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("replay a.nc --run 0 --out old.png", "old.png exists"),
        ("replay a.nc --run 0 --out new.docx", "must end in a figure format"),
        ("replay a.nc --run 0 --out a.nc/new.png", "--out must be writable"),
        ("replay a.nc --run 0 --width wide", "width must be"),
        pytest.param(f"run {'x' * 250}.toml", "name too long", id="long name"),
    ],
)
def test_outputs_are_validated_before_the_runs(run_command, saved_result, monkeypatch, command_line, message):
    Path("old.png").write_text("old")
    Path(f"{'x' * 250}.toml").write_text(SMALL_EXPERIMENT)
    monkeypatch.setattr("jaxbandits.cli.commands.replay", lambda *_, **__: pytest.fail("the replay started"))
    monkeypatch.setattr(JobSpec, "run", lambda *_, **__: pytest.fail("the job started"))
    assert message in run_command(command_line).stderr


def test_results_are_saved_when_tables_and_figures_fail(run_command, saved_result, monkeypatch):
    Path("two.toml").write_text(SMALL_EXPERIMENT + "[jobs.first]\n[jobs.second]\n")
    monkeypatch.setattr(JobSpec, "run", lambda *_, **__: saved_result)
    for method in ("table", "plot"):
        monkeypatch.setattr(jb.Result, method, lambda *_, **__: 1 / 0)
    invocation = run_command("run two.toml")
    assert invocation.exit_code == 0, invocation.output
    assert "two-first.png was not drawn: division by zero" in invocation.stderr
    assert sorted(path.name for path in Path("results").iterdir()) == ["two-first.nc", "two-second.nc"]


def test_run_after_a_failed_save_saves_from_the_checkpoint(run_command, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("jaxbandits.cli.outputs.save_figure", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(jb.Result, "save", raise_disk_full)
        assert "No space left on device. The runs are kept in" in run_command("run my.job.toml").stderr
    monkeypatch.setattr(TileExecutor, "advance", None)
    assert run_command("run my.job.toml").exit_code == 0
    assert jb.load("results/my.job.nc").data.sizes["run"] == 8


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [("list", b"SEAACODC"), ("run my.job.toml", b"\\u03b1"), ("table a.nc", "| α | 2.0 ± 1.0 |".encode())],
)
def test_commands_print_to_a_cp1252_stream(saved_result, monkeypatch, command_line, expected):
    monkeypatch.setattr(JobSpec, "run", lambda *_, **__: saved_result)
    for name in ("signal.signal", "gc.freeze", "gc.set_threshold", "jaxbandits.cli.enable_jax_cache"):
        monkeypatch.setattr(name, lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["jaxbandits", *command_line.split()])
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert expected in stdout.buffer.getvalue()
    if command_line.startswith("run"):
        assert "α" in Path("results/my.job.txt").read_text(encoding="utf-8")


def test_interrupted_run_resumes_and_rejects_different_options(run_command, skip_rendering, monkeypatch, tmp_path):
    def run_and_interrupt(self, **options):
        raise jb.Interrupted(original_run(self, **options))

    original_run = JobSpec.run
    with monkeypatch.context() as patch:
        patch.setattr(JobSpec, "run", run_and_interrupt)
        invocation = run_command("run my.job.toml")
    assert invocation.exit_code == 130
    assert invocation.stderr.endswith("repeat the command to resume.\n")
    assert "checkpoint of another job: seed was 0 and is now 1" in run_command("run my.job.toml --seed 1").stderr
    monkeypatch.setattr(TileExecutor, "advance", None)
    assert run_command("run my.job.toml").exit_code == 0
    assert jb.load("results/my.job.nc").data.sizes["run"] == 8
    assert not (tmp_path / "results" / "my.job.checkpoint").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "ready_pattern"),
    [(signal.SIGINT, "job.json"), (signal.SIGINT, "*.tile"), (signal.SIGTERM, "*.tile")],
)
def test_signal_stops_the_command_within_two_seconds(signal_number, ready_pattern, tmp_path):
    # A shell's background jobs ignore SIGINT, so the subprocess restores the default handler.
    code = "import signal; signal.signal(2, signal.default_int_handler); from jaxbandits.cli import main; main()"
    command_line = [sys.executable, "-c", code, "run", "asynchronous", "--horizon", "100000000", "--out", tmp_path]
    with subprocess.Popen(command_line, env=os.environ | {"JAXBANDITS_CACHE": ""}) as process:
        while not any(tmp_path.rglob(ready_pattern)):
            time.sleep(0.1)
        time.sleep(1)
        process.send_signal(signal_number)
        assert process.wait(2) == 130


def test_job_array_can_be_merged_extended_rerun_and_replayed(run_command, skip_rendering, tmp_path):
    # Jobs of up to 16 runs share one compilation.
    for command_line in (
        "run my.job.toml --runs 4",
        "run my.job.toml --runs 4 --first-run 4",
        "merge results/my.job.nc results/my.job-from-4.nc --out both.nc",
        "extend both.nc --runs 4",
        "run both-12-runs.nc --out rerun",
        "replay both.nc --run 5 --stop 50",
    ):
        invocation = run_command(command_line)
        assert invocation.exit_code == 0, invocation.output
        assert "Warning" not in invocation.stderr
    xr.testing.assert_identical(jb.load("rerun/both-12-runs.nc").data, jb.load("both-12-runs.nc").data)
    assert (tmp_path / "both-run-5.png").exists()
    assert "both hold run 0" in run_command("merge both.nc results/my.job.nc --out twice.nc").stderr
    assert "pass --overwrite" in run_command("merge both.nc --out results/my.job.nc").stderr
    assert run_command("merge both.nc --out results/my.job.nc --overwrite").exit_code == 0
    assert jb.load("results/my.job.nc").data.sizes["run"] == 8
    assert run_command("table both.nc --format latex").stdout.startswith("\\begin{tabular}")


@pytest.mark.slow
def test_example_reads_its_data_files(run_command):
    invocation = run_command(["run", str(ROOT / "examples" / "own-data" / "experiment.toml")])
    assert invocation.exit_code == 0, invocation.output
    result = jb.load("results/experiment.nc")
    pulls = result.data.agent_pulls.mean(("algorithm", "run")).to_series() / 2000
    assert pulls.round(1).to_dict() == {"east": 0.5, "harbour": 0.4, "north": 0.9, "south": 0.7, "west": 0.2}
    assert result.data.arm_pulls.sum(("algorithm", "run")).idxmax() == "dune"
    assert (result.data.corruption[..., -1] == 100).all()
    assert result.compare("alone").ci_high.item() < 0


def test_sweep_key_and_sweep_option_give_identical_results(run_command, skip_rendering, tmp_path):
    sweep = "{ sweep = { from = 0.5, to = 2, count = 3, log = true } }"
    (tmp_path / "swept.toml").write_text(SMALL_EXPERIMENT.replace("1.5", sweep))
    assert run_command("run swept.toml").exit_code == 0
    assert run_command("run my.job.toml --sweep exploration=0.5,1.0,2.0").exit_code == 0
    xr.testing.assert_identical(jb.load("results/swept.nc").data, jb.load("results/my.job.nc").data)
    assert "exploration = 0.5" in run_command("run swept.toml --frontier scalars").stdout
    assert run_command("plot results/swept.nc --choose exploration=1 --width column --out one.pdf").exit_code == 0


@pytest.mark.slow
def test_tune_table_and_tune_command_give_the_same_parameters(run_command, tmp_path):
    (tmp_path / "tuned.toml").write_text(
        SMALL_EXPERIMENT + "[tune]\nparameters = { exploration = [] }\nsteps = 9\nweight = 0.5"
    )
    assert run_command("run tuned.toml").exit_code == 0
    assert run_command("tune my.job.toml --steps 9 --weight 0.5").exit_code == 0
    assert (
        jb.load("results/tuned.nc").parameters == jb.load("results/my.job-tuned.nc").parameters != {"exploration": 1.5}
    )
    assert run_command("plot results/tuned.nc").exit_code == 0


@pytest.mark.slow
def test_objective_and_cost_may_name_functions_of_a_module(run_command, skip_rendering, tmp_path):
    (tmp_path / "objectives.py").write_text("def first_arm(snapshot): return snapshot.pulls[:, 0].sum()\n")
    options = '[tune]\nobjective = "first_arm_tail50"\ncost = "bits"\nweight = 0.01\nsteps = 2\nruns = 8'
    (tmp_path / "tuned.toml").write_text(SMALL_EXPERIMENT + options)
    assert run_command("run tuned.toml --module objectives.py").exit_code == 0
    arguments = "my.job.toml --module objectives.py --objective first_arm_tail50"
    assert run_command(f"tune {arguments} --cost bits --weight 0.01 --steps 2 --runs 8").exit_code == 0
    from_file, from_options = jb.load("results/tuned.nc"), jb.load("results/my.job-tuned.nc")
    assert list(from_file.history.columns) == ["first_arm_tail50", "bits", "exploration"]
    assert from_file.history.equals(from_options.history)
    assert "only together with frontier or tune" in run_command(f"run {arguments}").stderr
    assert run_command(f"run {arguments} --sweep exploration=1,2 --frontier bits").exit_code == 0
    assert list(jb.load("results/my.job.nc").table().columns) == ["first_arm_tail50", "bits", "frontier"]


def test_user_code_is_imported_only_with_the_module_option(run_command, skip_rendering, tmp_path):
    (tmp_path / "user_code.py").write_text(
        "import pathlib, jaxbandits as jb\n"
        "pathlib.Path('imported').touch()\n"
        "class Greedy(jb.Policy):\n"
        "    def choose(self, view): return view.best_or_unpulled(view.known.means)\n"
        "def first_arm(snapshot): return snapshot.pulls[:, 0].sum()\n"
    )
    (tmp_path / "custom.toml").write_text(
        """
        horizon = 200
        runs = 8
        metrics = "first_arm"
        environment.arms = { type = "Bernoulli", means = [0.3, 0.6] }
        algorithms.custom = "greedy"
        """
    )
    assert "'greedy' is unknown" in run_command("run custom.toml").stderr
    assert not (tmp_path / "imported").exists()
    assert run_command("run custom.toml --module user_code.py").exit_code == 0
    assert "first_arm" in jb.load("results/custom.nc").data
    assert "--module" in run_command("extend results/custom.nc --runs 8").stderr
    assert run_command("extend results/custom.nc --runs 8 --module user_code").exit_code == 0


def test_list_and_help_print_names_and_descriptions(run_command):
    listing = run_command("list").stdout
    for name in ("asynchronous", "SEAACODC", "OnDemand", "Spells"):
        assert name in listing
    for name, phrase in [("run", "independent runs"), ("plot", "A result file"), ("list", "bundled experiments")]:
        assert phrase in run_command(f"{name} --help").stdout


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("run asynchronus", "did you mean 'asynchronous'"),
        ("run missing.toml", "no experiment file at missing.toml"),
        ("run asynchronous --horizon 0", "horizon must be"),
        ("run asynchronous --runs 2000000000", "runs=2,000,000,000"),
        ("run asynchronous --out my.job.toml", "--out must be writable"),
        ("run my.job.toml --sweep exploration", "--sweep must have the form NAME=..."),
        ("table missing.nc --format html", "--format must be markdown, latex or csv, got 'html'"),
        ("table missing.nc --baseline a --metric regret --metric scalars", "at most one --metric, got 2"),
        ("plot missing.nc", "no result file"),
        ("plot my.job.toml", "not a result file"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_1(run_command, command_line, message):
    invocation = run_command(command_line)
    assert invocation.exit_code == 1
    assert message in invocation.stderr
    assert invocation.stderr.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["best-mean", "kernel", "linear", "quantile"])
def test_contextual_and_best_arm_experiments_run_and_plot(name, run_command, tmp_path):
    assert run_command(f"run {name} --runs 2").exit_code == 0
    assert (tmp_path / "results" / f"{name}.png").is_file()
    assert run_command(["plot", str(next((tmp_path / "results").glob("*.nc")))]).exit_code == 0


def test_math_option_of_table_and_plot(run_command, saved_result):
    jb.Result(saved_result.data.assign_coords(algorithm=[r"$\nocommand$"])).save("b.nc")
    assert "\n$\\nocommand$ & " in run_command("table b.nc --format latex --math").stdout
    assert "--math applies to" in run_command("table b.nc --format csv --math").output
    assert run_command("plot b.nc").exit_code == 0
    assert "Unknown symbol" in run_command("plot b.nc --math").output


@pytest.mark.slow
def test_run_sweeps_graph_families_against_sizes_and_typesets_math(run_command, tmp_path, monkeypatch):
    (tmp_path / "families.toml").write_text(
        r"""
        horizon = 50
        runs = 8
        math = true
        algorithms.'$\alpha$' = "UCB"
        environment.arms = { type = "Bernoulli", means = [0.3, 0.6] }
        [environment.graph.sweep]
        ring = { type = "Ring", num_agents = { sweep = [4, 6] } }
        random = { type = "ErdosRenyi", num_agents = { sweep = [4, 6] }, probability = 0.5 }
        """
    )
    figures = []
    monkeypatch.setattr("jaxbandits.cli.outputs.save_figure", lambda create_figure, _: figures.append(create_figure()))
    invocation = run_command("run families.toml")
    assert invocation.exit_code == 0, invocation.output
    pulls = jb.load("results/families.nc").data.agent_pulls.sum("agent").mean("run")
    assert pulls.transpose("algorithm", "graph", "num_agents").values.tolist() == [[[200, 300], [200, 300]]]
    assert figures[0].legends[0].get_texts()[0].get_parse_math()
