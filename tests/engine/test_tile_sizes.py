import types

import pytest

from jaxbandits.engine.backends.xla.backend import XlaBackend
from jaxbandits.engine.process import Workload


def choose_tile_size(state_bytes, is_cpu, run_count, worker_count, free_bytes, workload=Workload.VECTORS):
    program = types.SimpleNamespace(
        hot_bytes=state_bytes,
        scattered_entry_count=1000,
        peak_bytes=5 * state_bytes,
        is_single_run=False,
        workload=workload,
    )
    traced = types.SimpleNamespace(get_artifact=lambda *_: program)
    return XlaBackend(is_cpu).choose_tile_size(traced, run_count, worker_count, free_bytes)


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("state_bytes", [40, 3000, 10**6, 10**8])
@pytest.mark.parametrize("run_count", [1, 2, 9, 101, 10**4, 10**7])
def test_tiles_fit_in_memory_and_need_little_padding(run_count, state_bytes, is_cpu):
    tile_size = choose_tile_size(state_bytes, is_cpu, run_count, worker_count=2, free_bytes=10**9)
    assert 1 <= tile_size * 5 * state_bytes <= 10**9
    assert -run_count % tile_size <= max(0.3 * run_count, 7)


def test_a_gpu_takes_all_runs_at_once_and_a_cpu_gives_each_core_some():
    assert choose_tile_size(3000, False, 10_000, worker_count=1, free_bytes=10**10) >= 10_000
    assert choose_tile_size(40, True, 256, worker_count=16, free_bytes=10**10) == 16


@pytest.mark.parametrize(("state_bytes", "expected"), [(300, 8192), (10**6, 8), (10**8, 1)])
def test_runs_of_few_steps_get_large_tiles_unless_their_state_is_large(state_bytes, expected):
    assert choose_tile_size(state_bytes, True, 2**16, 2, 10**10, Workload.FEW_STEPS) == expected
