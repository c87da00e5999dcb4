"""Selecting the backend, and everything around a kernel: sweeps, recording, checkpoints, devices and caches."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.backends import selection
from jaxbandits.engine.backends.cuda import driver, nvrtc, self_check
from jaxbandits.engine.backends.cuda.codegen import printer
from jaxbandits.engine.devices import get_default_device
from jaxbandits.engine.runtime import checkpoint, executor
from jaxbandits.engine.runtime.executor import TileExecutor
from jaxbandits.experiments import experiment
from tests.cuda.helpers import force_lane_count, run_on_cpu
from tests.engine.toy_processes import Epochs, RareSync, SequentialTest, run_on_engine, run_step_by_step
from tests.helpers import assert_datasets_close, create_bernoulli_environment, mark_slow, run_python

ENVIRONMENT = create_bernoulli_environment([0.2, 0.5, 0.8], activity=jb.activity.Random([0.9, 0.3]))
TEAM = jb.Cooperative(jb.Elimination(0.3), jb.protocols.Broadcast())


def simulate_team(**options):
    """The runs settle at different times, so they reach a recording time in different launches."""
    return jb.simulate(TEAM, ENVIRONMENT, **({"horizon": 600, "runs": 40, "record": 300, "cores": 1} | options))


@pytest.fixture
def short_launches(monkeypatch):
    monkeypatch.setattr(executor, "_FIRST_CHUNK_BYTES", 0)
    monkeypatch.setattr(executor, "_MAX_STEP_BUDGET", 7)


@pytest.fixture
def without_self_check(monkeypatch):
    monkeypatch.setattr(selection, "verify_device", lambda *_: None)


@pytest.mark.usefixtures("short_launches")
@pytest.mark.parametrize(
    ("process", "times"),
    [(Epochs(), [1, 10, 777, 10**9]), (SequentialTest(), [5, 30, 1000]), (RareSync(), [1, 13, 14, 400])],
    ids=["many rounds", "early stop", "deferred work"],
)
def test_runs_follow_their_own_control_flow(process, times):
    recorded = run_on_engine(
        process, times, select=functools.partial(selection.select_backend, "cuda", get_default_device())
    )
    for name, values in run_step_by_step(process, times).items():
        np.testing.assert_allclose(recorded[name], values, rtol=1e-5 if name == "total" else 0, atol=1e-2)


def test_a_result_does_not_depend_on_tiles_or_launches(request):
    whole = simulate_team(backend="cuda")
    assert_datasets_close(whole.data, run_on_cpu(simulate_team).data)
    xr.testing.assert_identical(simulate_team(backend="cuda", tile=7, cores=2).data, whole.data)
    request.getfixturevalue("short_launches")
    xr.testing.assert_identical(simulate_team(backend="cuda").data, whole.data)
    statistics = simulate_team(backend="cuda", running_statistics=True).data
    np.testing.assert_allclose(statistics.regret_mean, whole.data.regret.mean("run"), rtol=1e-12)


def test_float_sums_repeat_bit_for_bit():
    team = jb.Cooperative(jb.UCB(), jb.protocols.Flooding(2))
    environment = jb.Environment(jb.arms.Gaussian(np.linspace(0, 1, 4)), graph=np.ones((12, 12)) - np.eye(12))
    options = {"horizon": 20, "metrics": {"sums": lambda snapshot: jax.tree.leaves(snapshot.learner)[1].sum()}}
    with force_lane_count(64):
        first, second = (jb.simulate(team, environment, runs=4, tile=n, backend="cuda", **options) for n in (4, 1))
    assert first.data.sums.dtype.kind == "f"
    xr.testing.assert_identical(first.data, second.data)


class Sampler(jb.Policy):
    """A user's Thompson sampling, with JAX's own sampler."""

    prior: float = 1.0

    def choose(self, view):
        wins, counts = view.known.sums.value.astype(float), view.known.counts.astype(float)
        return view.best(jax.random.beta(view.key, self.prior + wins, self.prior + counts - wins))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "policy", [jb.UCB(jb.Sweep([0.5, 2])), mark_slow(Sampler(jb.Sweep([0.5, 2])))], ids=["built-in", "user's"]
)
def test_sweeps_instances_and_users_metrics(policy):
    def draw_instance(key):
        return create_bernoulli_environment(jax.random.uniform(key, (4,)), num_agents=2)

    def worst(snapshot):
        return jnp.sort(snapshot.pulls.sum(0))[-1]

    options = {
        "horizon": jb.Sweep([30, 50]),
        "runs": 5,
        "record": 5,
        "metrics": [worst, "agent_regret"],
        "first_run": 3,
    }
    actual = jb.simulate(policy, draw_instance, backend="cuda", **options)
    assert_datasets_close(actual.data, run_on_cpu(jb.simulate, policy, draw_instance, **options).data, rtol=1e-9)


@pytest.mark.usefixtures("short_launches")
@pytest.mark.parametrize("second_backend", ["cuda", "xla"])
def test_an_interrupted_job_resumes_from_its_checkpoint(second_backend, tmp_path, monkeypatch):
    calls, limit = [], 30

    def advance(self, executable, advance=TileExecutor.advance):
        calls.append(self)
        if len(calls) == limit:
            raise KeyboardInterrupt
        return advance(self, executable)

    monkeypatch.setattr(TileExecutor, "advance", advance)
    monkeypatch.setattr(checkpoint.Checkpoint, "get_next_save_time", lambda *_: 0)
    with pytest.raises(jb.Interrupted):
        simulate_team(backend="cuda", checkpoint=tmp_path)
    calls.clear()
    limit = None
    whole, call_count = simulate_team(backend="cuda"), len(calls)
    calls.clear()
    resumed = simulate_team(backend=second_backend, checkpoint=tmp_path)
    assert_datasets_close(resumed.data, whole.data)
    if second_backend == "cuda":
        assert len(calls) <= call_count - 28  # The step budget starts small again.


def test_a_state_grows_on_the_device(monkeypatch):
    monkeypatch.setattr("jaxbandits.algorithms.quantile.sequential._INITIAL_CAPACITY", 128)
    sizes, original = [], TileExecutor.advance
    monkeypatch.setattr(
        TileExecutor, "advance", lambda self, e: sizes.append(self.traced.state_bytes) or original(self, e)
    )
    arguments = jb.QLUCB(), jb.Environment(jb.arms.Cauchy([0.0, 0.5], 0.4))
    grown = jb.identify(*arguments, runs=6, budget=200, backend="cuda", cores=1)
    assert len(set(sizes)) > 1
    monkeypatch.undo()
    assert_datasets_close(grown.data, run_on_cpu(jb.identify, *arguments, runs=6, budget=200).data)


@pytest.mark.usefixtures("without_self_check")
def test_auto_records_what_ran_and_why(tmp_path):
    class Spectral(jb.Policy):
        def choose(self, view):
            return view.best(jnp.linalg.eigvalsh(jnp.diag(view.known.means)))

    simulate = functools.partial(jb.simulate, environment=ENVIRONMENT, horizon=5, runs=2)
    assert (simulate(TEAM).backend, simulate(TEAM).fallback_reason) == ("cuda", "")
    simulate({"built-in": TEAM, "user's": Spectral()}).save(tmp_path / "mixed.nc")
    mixed = jb.load(tmp_path / "mixed.nc")
    assert (mixed.backend, mixed.fallback_reason) == ("cuda and xla", "it has no translation for the primitive eigh")
    with pytest.raises(ValueError, match=r'backend="cuda" cannot compile this job: .* eigh'):
        simulate(Spectral(), backend="cuda")
    with pytest.raises(ValueError, match=r'backend="cuda" cannot compile this job: kernel methods'):
        jb.simulate(jb.OneKernelUCB(), jb.ContextualEnvironment(jb.tasks.Cosine(2, 3, 0.1)), horizon=5, backend="cuda")


def test_merging_and_replaying_follow_the_backend():
    first = simulate_team(backend="cuda", runs=4, record=3)
    assert jb.extend(first, 4, backend="xla").backend == "cuda and xla"
    steps = jb.replay(first, 2, backend="cuda").data
    assert steps.total_regret[-1] == pytest.approx(first.data.regret[0, 2, -1].item())


def test_gradients_run_on_cuda_except_inside_jit():
    def get_regret(temperature, backend):
        return jb.expected(
            jb.SoftElim(temperature), create_bernoulli_environment([0.6, 0.4]), horizon=20, runs=16, backend=backend
        ).regret

    slopes = [float(jax.grad(get_regret)(1.0, backend)) for backend in ("cuda", "xla")]
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-4)
    with pytest.raises(ValueError, match=r"cannot run inside jax\.jit"):
        jax.jit(get_regret, static_argnums=1)(1.0, "cuda")


@pytest.fixture
def with_fresh_self_check(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXBANDITS_CACHE", str(tmp_path))
    monkeypatch.setattr(selection, "verify_device", self_check.verify_device.__wrapped__)


@pytest.mark.usefixtures("with_fresh_self_check")
def test_a_successful_self_check_runs_once(monkeypatch):
    assert simulate_team(runs=2, record=3).backend == "cuda"
    monkeypatch.setattr(self_check, "_run_probe", None)
    assert simulate_team(runs=2, record=3).backend == "cuda"


@pytest.mark.usefixtures("with_fresh_self_check")
def test_auto_falls_back_from_a_device_that_computes_wrongly(monkeypatch):
    simulate_team(backend="cuda", runs=2, record=3)  # So that no faulty kernel of this job stays in memory.
    monkeypatch.setattr(self_check, "_LANE_COUNTS", (16,))
    monkeypatch.setattr(printer, "_PRELUDE", printer._PRELUDE.replace("value = combined;", ";"))
    with pytest.warns(UserWarning, match="self-check failed on this GPU: .* differ from XLA's with 16 threads"):
        result = simulate_team(runs=40)
    assert result.backend == "xla"
    assert "self-check failed" in result.fallback_reason


def test_a_cached_kernel_is_not_compiled_again_unless_it_is_corrupt(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXBANDITS_CACHE", str(tmp_path))
    calls, original = [], nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda *arguments: calls.append(1) or original(*arguments))
    compile_empty = functools.partial(nvrtc.compile_cubin, 'extern "C" __global__ void empty() {}')
    cubin = compile_empty("sm_75")
    assert (compile_empty("sm_75"), len(calls)) == (cubin, 1)
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (compile_empty("sm_75"), len(calls)) == (cubin, 2)
    assert compile_empty("sm_90") != cubin


def test_a_tile_that_does_not_fit_is_halved(monkeypatch):
    expected, original = simulate_team(backend="cuda"), driver.Allocation.__init__

    def allocate(self, device, byte_count):
        if byte_count > 150_000:
            raise MemoryError("cuMemAlloc: the GPU is out of memory")
        original(self, device, byte_count)

    monkeypatch.setattr(driver.Allocation, "__init__", allocate)
    xr.testing.assert_identical(simulate_team(backend="cuda").data, expected.data)


SEVERAL_DEVICES = """
import hashlib, jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import jaxbandits as jb
from unittest import mock
from jaxbandits.core.cache import get_cache_directory
from jaxbandits.engine.backends.cuda import driver
from scripts.emulator.device import H100, EmulatedDevice

gpus = {device: EmulatedDevice(H100, "-O0") for device in jax.devices()}
with mock.patch.object(driver, "open_device", gpus.__getitem__):
    team = jb.Cooperative(jb.UCB(jb.Sweep([1, 2])), jb.protocols.OnDemand())
    environment = jb.Environment(jb.arms.Bernoulli([0.2, 0.5, 0.8]), num_agents=5)
    both, one = (jb.simulate(team, environment, horizon=50, runs=8, backend="cuda", devices=n) for n in (2, 1))
assert both.data.identical(one.data) and all(gpu.api.launch_count for gpu in gpus.values())
sources = b"".join(gpu_file.name.encode() for gpu_file in sorted(get_cache_directory("emulator").iterdir()))
print(hashlib.sha256(sources).hexdigest())
"""


@pytest.mark.slow
def test_several_devices_share_a_job_and_every_process_generates_the_same_source(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXBANDITS_CACHE", str(tmp_path))
    assert run_python(SEVERAL_DEVICES) == run_python(SEVERAL_DEVICES)


@pytest.mark.slow
@pytest.mark.usefixtures("without_self_check")
@pytest.mark.parametrize("name", experiment.list_bundled_experiments())
@pytest.mark.filterwarnings("ignore:algorithm ")
def test_bundled_experiments_run_on_generated_code(name):
    for job in experiment.read_experiment(experiment.list_bundled_experiments()[name]).jobs.values():
        result = job.run(runs=2, **({"budget": 10**5} if job.is_identification else {"horizon": 20, "record": 2}))
        has_kernel_method = any(getattr(algorithm, "is_kernel_method", False) for algorithm in job.algorithms.values())
        assert ("xla" in result.backend) == has_kernel_method, result.fallback_reason
