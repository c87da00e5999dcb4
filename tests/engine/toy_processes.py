"""Small processes that use each optional feature of `Process`, and two ways to execute them."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbandits.core.pytree import Struct, static
from jaxbandits.engine.backends.selection import select_backend
from jaxbandits.engine.devices import get_default_device
from jaxbandits.engine.process import Process
from jaxbandits.engine.runtime.batch import Batch
from jaxbandits.engine.runtime.outputs import OutputDispatcher
from jaxbandits.engine.runtime.scheduler import TileScheduler
from jaxbandits.ops import RandomStream, run_key

SEED = 3


class ToyState(Struct):
    time: jax.Array
    done: jax.Array
    steps: jax.Array
    total: jax.Array
    mark: jax.Array


class ToyProcess(Process[ToyState]):
    def init(self, key):
        return ToyState(jnp.int32(0), jnp.bool_(False), jnp.int32(0), jnp.float32(0), jnp.int32(0))

    def get_metrics(self, state):
        return {"time": state.time, "steps": state.steps, "total": state.total, "mark": state.mark}

    def open_stream(self, state, key):
        return RandomStream.from_key(key, "toy").select_round(state.time)


class Epochs(ToyProcess):
    """Sums unit normal rewards an epoch at a time. Each epoch ends 2 to 4 times as late as it began."""

    def advance(self, state, key, until):
        draws = self.open_stream(state, key)
        growth = 2 + (3 * draws.uniform("length")).astype(jnp.int32)
        end = jnp.where(state.time == state.mark, growth * jnp.clip(state.time, 1, 5 * 10**8), state.mark)
        rounds = jnp.minimum(end, until) - state.time
        total = state.total + jnp.sqrt(rounds.astype(float)) * draws.normal("sum")
        return ToyState(state.time + rounds, state.done, state.steps + 1, total, end), None


class SequentialTest(ToyProcess):
    """Sums random signs until the absolute sum reaches `margin`."""

    margin: float = 6.0

    def advance(self, state, key, until):
        total = state.total + jnp.where(self.open_stream(state, key).uniform("coin") < 0.5, 1.0, -1.0)
        return ToyState(state.time + 1, jnp.abs(total) >= self.margin, state.steps + 1, total, state.mark), None


class RareSync(ToyProcess):
    """Sums uniform rewards, and syncs whenever the sum exceeds a threshold that each sync raises."""

    period: int = static(8)

    @property
    def phase_period(self):
        return self.period

    def advance(self, state, key, until):
        total = state.total + self.open_stream(state, key).uniform("reward")
        return state.replace(time=state.time + 1, steps=state.steps + 1, total=total), None

    def has_deferred_work(self, state):
        return state.total > 5 + state.mark.astype(float)

    def run_deferred_work(self, state, key):
        return state.replace(total=self.open_stream(state, key).uniform("sync"), mark=state.mark + 1)


def run_on_engine(process, recording_times, runs=24, tile_size=None, select=None):
    device = get_default_device()
    select = select or functools.partial(select_backend, "xla", device)
    batch = Batch([process], np.zeros(runs, int), np.arange(runs), np.array(recording_times), select)
    recorded = {name: np.zeros((runs, len(recording_times))) for name in batch.traced.row_shapes}

    def store(output):
        for name, value in output.arrays.items():
            recorded[name][output.tile.runs, slice(*output.slots)] = value

    sink = types.SimpleNamespace(condense=lambda output: output, store=store)
    TileScheduler(OutputDispatcher([batch], sink), [device], SEED, tile_size=tile_size).run(progress=False)
    return recorded


def run_step_by_step(process, recording_times, runs=24):
    def run_to_end(run):
        key = run_key(SEED, run)

        def run_until(state, until):
            state = lax.while_loop(
                lambda s: (s.time < until) & ~s.done, lambda s: process.step(s, key, until)[0], state
            )
            return state, process.get_metrics(state)

        return lax.scan(run_until, process.init(key), jnp.array(recording_times))[1]

    return jax.jit(jax.vmap(run_to_end))(jnp.arange(runs))
