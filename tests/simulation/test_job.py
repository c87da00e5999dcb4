"""The stages of a job: what planning traces, and what Ctrl-C during execution returns."""

import _thread
import signal

import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.ir.program import Program
from jaxbandits.engine.runtime.scheduler import TileScheduler
from tests.simulation.helpers import CONSTANT_ARMS, ON_DEMAND_UCB, QUANTILE_SWEEP, TWO_AGENTS, TWO_ARMS, FirstArm


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("environment", "options"),
    [(TWO_ARMS, {}), (TWO_ARMS, {"metrics": "arm_pulls"}), (lambda key: TWO_ARMS, {"first_run": 40})],
    ids=["default", "built-in metric", "later drawn runs"],
)
def test_user_code_is_fingerprinted_once(environment, options, monkeypatch):
    programs, compute_fingerprint = [], Program.compute_fingerprint
    monkeypatch.setattr(Program, "compute_fingerprint", lambda self: programs.append(self) or compute_fingerprint(self))
    monkeypatch.setattr(TileScheduler, "run", raise_keyboard_interrupt)  # Stops before compiling.
    with pytest.raises(jb.Interrupted):
        jb.simulate(FirstArm(), environment, horizon=10, runs=8, **options)
    assert len(programs) == 1


def test_interrupt_before_any_finished_run_has_no_result(monkeypatch):
    monkeypatch.setattr(TileScheduler, "run", raise_keyboard_interrupt)
    with pytest.raises(jb.Interrupted, match="0 finished runs") as raised:
        jb.simulate(jb.UCB(), TWO_ARMS, horizon=10, runs=8, first_run=5)
    assert raised.value.result is None


def test_interrupt_keeps_finished_runs_that_a_later_job_completes(monkeypatch):
    run_tile = TileScheduler._run_tile
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would ignore SIGINT.

    def interrupt_after_24_runs(self, worker, tile):
        if tile.start >= 24:
            _thread.interrupt_main()
            assert self._stop.wait(60)
        run_tile(self, worker, tile)

    def simulate(runs, first_run):
        algorithms = {"cooperative": ON_DEMAND_UCB, "independent": jb.UCB()}
        return jb.simulate(algorithms, TWO_AGENTS, horizon=300, runs=runs, first_run=first_run, tile=8, cores=1)

    expected = simulate(40, first_run=100)
    with monkeypatch.context() as patch:
        patch.setattr(TileScheduler, "_run_tile", interrupt_after_24_runs)
        with pytest.raises(jb.Interrupted, match="24 finished runs") as raised:
            simulate(40, first_run=100)
    finished, remaining = raised.value.result, simulate(16, first_run=124)
    assert finished.settings["runs"] == 24
    xr.testing.assert_equal(xr.concat([finished.data, remaining.data], "run", data_vars="minimal"), expected.data)


@pytest.mark.parametrize(
    "run_job",
    [
        lambda: jb.identify(QUANTILE_SWEEP, CONSTANT_ARMS, runs=1),
        lambda: jb.frontier(jb.UCB(jb.Sweep([0.1, 2])), TWO_ARMS, horizon=10, runs=8),
    ],
    ids=["identify", "frontier"],
)
def test_interrupted_result_has_the_type_and_labels_of_a_complete_one(run_job, monkeypatch):
    expected, run = run_job(), TileScheduler.run
    monkeypatch.setattr(TileScheduler, "run", lambda *arguments: raise_keyboard_interrupt(run(*arguments)))
    with pytest.raises(jb.Interrupted) as raised:
        run_job()
    assert type(raised.value.result) is type(expected)
    xr.testing.assert_identical(raised.value.result.data, expected.data)
