"""The process that records the score of a randomized policy, accumulated forward in time.

The score of a round is the derivative of ln p(sampled arms) by the policy's parameters. The derivative of an expected
final cost is the expected sum over the rounds of the score times the cost from that round on (the score-function
estimator; Boutilier et al., NeurIPS 2020, as recalled). A score has mean 0 given the past, so the rounds of an interval
can share the cost from its start on, and anything that is known at its start can be subtracted from that cost.
"""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import RandomizedPolicy, View
from jaxbandits.core.fields import FieldPath, FieldRef, get_field, replace_fields
from jaxbandits.core.pytree import static
from jaxbandits.core.tracing_errors import validate_choice
from jaxbandits.core.types import PyTree
from jaxbandits.engine.ir import uniformity
from jaxbandits.engine.ir.program import Program
from jaxbandits.engine.process import Process
from jaxbandits.ops import count_true, run_key, take
from jaxbandits.processes.k_armed import KArmedProcess, KArmedState, RoundInfo
from jaxbandits.processes.metrics import MetricValues
from jaxbandits.tuning.controls import Controls, Decision
from jaxbandits.tuning.probe import Probe, convert_to_subclass

SCORE, CONTROLS = "cumulative score", "control variates"
"""The names of the curves [coordinate] and [control]."""
_INTERVAL_COUNT = 12
_MAX_FORWARD_MODE_COORDINATES = 4
_MAX_MEMORY_TANGENTS = 1024


def get_smooth_path(field_ref: FieldRef, algorithm: object) -> FieldPath | None:
    """Return the path of a value inside the algorithm's policy, or None unless it is in one of `smooth_parameters`."""
    policy_path = ("algorithm", "policy") if isinstance(algorithm, Cooperative) else ("algorithm",)
    policy, path = get_field(algorithm, policy_path[1:]), field_ref.path[len(policy_path) :]
    if not isinstance(policy, RandomizedPolicy) or field_ref.path[: len(policy_path)] != policy_path:
        return None
    # Validation turns a declared parameter that is a dict of labelled values into an array, which has no such path.
    is_labelled = "domain" in field_ref.field.metadata and isinstance(
        getattr(field_ref.owner, field_ref.field.name), dict
    )
    return path if path[0] in policy.smooth_parameters and not is_labelled else None


@dataclasses.dataclass(frozen=True)
class ScoreProbe(Probe):
    """Records the controls and the cumulative score at the end of each interval."""

    paths: tuple[FieldPath, ...]
    """The parameters, as paths inside the policy. Their flattened entries are the coordinates of the score."""
    records_score: bool = True

    @property
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return (CONTROLS, SCORE) if self.records_score else (CONTROLS,)

    def attach(self, process: Process) -> "ScoredProcess":
        return convert_to_subclass(process, ScoredProcess, paths=self.paths, records_score=self.records_score)

    def get_recording_times(self, horizon: int) -> np.ndarray:
        """Return the ends of the intervals. Early intervals are short, and none exceeds a twelfth of the horizon."""
        times = np.concatenate([spacing(1, horizon, _INTERVAL_COUNT + 1) for spacing in (np.geomspace, np.linspace)])
        return np.unique(np.rint(times).astype(np.int64))


class ScoredState(KArmedState):
    """The state of a `ScoredProcess`."""

    _: KW_ONLY
    controls: Controls
    score: Array | None = None
    """[coordinate]: the sum of the scores so far."""
    memory_tangents: list[Array] | None = None
    """Arrays [coordinate, ...]: the derivatives of the float leaves of the policy's memory, unless they are all 0."""


class ScoredProcess(KArmedProcess):
    """Makes the same pulls as the `KArmedProcess` of a `Cooperative`, and records what `ScoreProbe` describes."""

    algorithm: Cooperative
    _: KW_ONLY
    paths: tuple[FieldPath, ...] = static()
    records_score: bool = static()

    @property
    def coordinate_count(self) -> int:
        """The number of entries of all parameters."""
        return sum(np.size(get_field(self.algorithm.policy, path)) for path in self.paths)

    def shift_parameters(self, offsets: Array) -> Self:
        """Return the process with `offsets` [coordinate] added to its parameters. Derivatives are taken at offset 0."""
        changes, start = {}, 0
        for path in self.paths:
            value = jnp.asarray(get_field(self.algorithm.policy, path), float)
            changes["algorithm", "policy", *path] = value + offsets[start : start + value.size].reshape(value.shape)
            start += value.size
        return replace_fields(self, changes)

    def is_memory_parameterized(self) -> bool:
        """Return whether the policy's initial memory or its update has a nonzero derivative by the parameters."""

        def compute_memories(process: ScoredProcess, offsets: Array) -> list[Array]:
            shifted, key = process.shift_parameters(offsets), run_key(0, 0)
            # A plain step is enough, and the initial memory counts even if the step overwrites it.
            initial = KArmedProcess.init(shifted, key)
            final, _ = KArmedProcess.advance(shifted, initial, key, initial.horizon)
            return _get_memory_floats(initial) + _get_memory_floats(final)

        def differentiate(direction: Array, process: ScoredProcess) -> list[Array]:
            return jax.jvp(functools.partial(compute_memories, process), (jnp.zeros(direction.shape),), (direction,))[1]

        if not jax.tree.leaves(jax.eval_shape(self.algorithm.policy.init, self.instance.spec.arm_sets[0])):
            return False
        program, _ = Program.trace(differentiate, jnp.zeros(self.coordinate_count), self)
        return any(uniformity.propagate_program(program, [index == 0 for index in range(len(program.inputs))]))

    def init(self, key: Array) -> ScoredState:
        state = convert_to_subclass(super().init(key), ScoredState, controls=Controls.zeros(self.instance.spec.shape))
        if not self.records_score:
            return state
        zeros = jnp.zeros(self.coordinate_count)
        if not self.is_memory_parameterized():
            return state.replace(score=zeros)
        if len(zeros) > _MAX_MEMORY_TANGENTS:
            raise ValueError(
                f"the memory of {type(self.algorithm.policy).__name__} depends on its parameters, so outside jax.jit "
                f"its gradient can have at most {_MAX_MEMORY_TANGENTS:,} entries, but has {len(zeros):,}; "
                "use jax.jit(jax.grad(...)) of expected"
            )
        jacobians = jax.jacfwd(lambda x: _get_memory_floats(KArmedProcess.init(self.shift_parameters(x), key)))(zeros)
        return state.replace(score=zeros, memory_tangents=[jnp.moveaxis(jacobian, -1, 0) for jacobian in jacobians])

    def advance(self, state: KArmedState, key: Array, until: Array) -> tuple[ScoredState, RoundInfo]:
        assert isinstance(state, ScoredState)
        if state.score is None:
            return self.run_round(state, key)[1]
        zeros, has_tangents = jnp.zeros(self.coordinate_count), state.memory_tangents is not None

        def run_shifted_round(offsets: Array, floats: list[Array] | None) -> tuple[PyTree, PyTree]:
            start = state if floats is None else _replace_memory_floats(state, floats)
            log_probability, (end, info) = self.shift_parameters(offsets).run_round(start, key)
            return (log_probability, _get_memory_floats(end)) if has_tangents else log_probability, (end, info)

        def push_forward(*tangents: PyTree) -> PyTree:
            primals = zeros, _get_memory_floats(state) if has_tangents else None
            return jax.jvp(run_shifted_round, primals, tangents, has_aux=True)[1:]

        if has_tangents or len(zeros) <= _MAX_FORWARD_MODE_COORDINATES:
            derivatives, (end, info) = jax.vmap(push_forward, 0, (0, None))(jnp.eye(len(zeros)), state.memory_tangents)
        else:
            derivatives, (end, info) = jax.grad(run_shifted_round, has_aux=True)(zeros, None)
        score, memory_tangents = derivatives if has_tangents else (derivatives, None)
        return end.replace(score=state.score + score, memory_tangents=memory_tangents), info

    def run_round(self, state: ScoredState, key: Array) -> tuple[Array, tuple[ScoredState, RoundInfo]]:
        """Return the log probability of a round's sampled arms, and its outcome. The score is not updated."""
        policy, instance = self.algorithm.policy, self.instance.select_round(state.time)
        assert isinstance(policy, RandomizedPolicy)

        def decide(view: View, is_active: Array) -> tuple[Array, Decision, Array, Array]:
            """Return the log probability of the sampled arm, the decision, that arm, and whether it was a choice."""
            probabilities, arm = policy.probabilities(view), validate_choice(policy.choose(view), (), policy)
            is_deciding = is_active & (count_true(view.allowed) > 1)
            decision = Decision(*(x.astype(float) for x in (probabilities, view.known.counts, view.known.means)))
            return jnp.log(jnp.where(is_deciding, take(decision.probabilities, arm), 1)), decision, arm, is_deciding

        # A second pass must repeat the pulls of the first, which a GPU's reduced-precision products would not.
        with jax.default_matmul_precision("highest"):
            begun, context, traffic = self.begin_round(state, key)
            decisions = self.algorithm.map_agents(decide, begun.learner, context, context.active)
            end, info = self.finish_round(begun, key, context, self.algorithm.choose(begun.learner, context), traffic)
        assert isinstance(end, ScoredState)
        decision, sampled_arms, is_deciding = jax.lax.stop_gradient(decisions[1:])
        controls = state.controls.add_round(instance, decision, sampled_arms, is_deciding, info)
        return decisions[0].sum(), (end.replace(controls=controls), info)

    def get_metrics(self, state: KArmedState) -> MetricValues:
        assert isinstance(state, ScoredState)
        values = super().get_metrics(state)
        values[CONTROLS] = state.controls.compute_values(self.instance.select_round(jnp.maximum(state.time - 1, 0)))
        return values if state.score is None else values | {SCORE: state.score}


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _get_memory_floats(state: KArmedState) -> list[Array]:
    return list(filter(_is_float, jax.tree.leaves(state.learner.memories)))


def _replace_memory_floats(state: ScoredState, floats: list[Array]) -> ScoredState:
    remaining = iter(floats)
    memories = jax.tree.map(lambda leaf: next(remaining) if _is_float(leaf) else leaf, state.learner.memories)
    return state.replace(learner=state.learner.replace(memories=memories))
