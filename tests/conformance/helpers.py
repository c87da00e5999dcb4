import jax.numpy as jnp
import pytest

import jaxbandits as jb
from tests.helpers import mark_slow


def create_conformance_parameters(case_names, thorough_case, covered_cases=()):
    """Return `(name, thorough)` parameters. `make test-slow` runs every case thoroughly.

    `make conformance` omits the `covered_cases`, whose classes all occur in other cases.
    """
    quick_names = [name for name in case_names if name not in covered_cases]
    quick = [pytest.param(name, name == thorough_case, id=name, marks=pytest.mark.conformance) for name in quick_names]
    slow = [mark_slow(name, True, id=f"{name}, thorough") for name in case_names if name != thorough_case]
    return quick + slow


class SharedTally(jb.Algorithm):
    """All agents read one tally, whatever the graph. With `counts_messages`, each round counts one message."""

    counts_messages: bool = jb.static(False)

    def prepare(self, spec):
        return self

    def init(self, spec, draws):
        return jb.ops.Tally.zeros(spec.shape[1:], spec.rewards.dtype)

    def choose(self, state, context):
        return jnp.full(len(context.active), (state.means + 1 / (state.counts.astype(float) + 1e-3)).argmax())

    def learn(self, state, context, samples):
        return state + samples.pooled(context.facts.shape[1]), jb.Traffic.of(self.counts_messages, 0, context.active)
