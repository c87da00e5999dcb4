import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb
from tests.helpers import scan_steps


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _scan_runs(simulation, horizon, runs, metric_names):
    def scan_run(run):
        metrics = simulation.metrics(scan_steps(simulation, jb.run_key(0, run), horizon)[0])
        return [metrics[name] for name in metric_names]

    return jax.vmap(scan_run)(jnp.arange(runs))


def scan_final_metrics(algorithm, environment, horizon, runs, *metric_names):
    """Return the named metrics [run, ...] at the horizon. It compiles faster than `simulate`, but only in float32."""
    values = _scan_runs(jb.Simulation(algorithm, environment, horizon), horizon, runs, metric_names)
    return [value.exact() if isinstance(value, jb.ops.WideCounter) else np.asarray(value) for value in values]
