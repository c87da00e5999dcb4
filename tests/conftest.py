import gc
import os
import types

import jax
import matplotlib
import pytest
from matplotlib import pyplot

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine.backends.xla.tile_program import TileFunctions, TileProgram

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several test processes share one GPU.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_traceback_in_locations_limit", 0)  # Source locations slow the compiler.
matplotlib.use("agg")
# The caches of JAX hold millions of objects, which Python's default thresholds would scan again and again.
gc.set_threshold(200_000)

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.append(event) if event.endswith("backend_compile_duration") else None
)


@pytest.fixture(autouse=True)
def _skip_llvm_optimizations(request, monkeypatch):
    """Compilation is most of the quick tests' time, so only code that does enough work to repay it is optimised."""
    markers = {marker.name for marker in request.node.iter_markers()}
    is_quick = "unoptimized" in markers or markers.isdisjoint(("optimized", "slow"))
    jax.config.update("jax_disable_most_optimizations", is_quick)

    def optimize(function):
        flags = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
        return types.SimpleNamespace(compile=lambda options: function.compile((options or {}) | flags))

    def lower(program, tile_size, device=None, platform=None, original=TileProgram.lower):
        init, advance = original(program, tile_size, device, platform)
        is_heavy = device is not None and (tile_size > 16 or program.workload.has_matrices)
        return TileFunctions(init, optimize(advance) if is_heavy else advance)

    monkeypatch.setattr(TileProgram, "lower", lower)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    _compilations.clear()
    return _compilations


@pytest.fixture
def float64():
    """For comparisons pull by pull, where float32 rounding would now and then flip a near-tie."""
    with use_precision(x64=True):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")
