"""The base class of prepared algorithms whose policies receive each reward through a code of a few bits."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.cooperative import CooperativeState
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.types import PyTree
from jaxbandits.environments.spec import ProblemSpec, RewardSpec
from jaxbandits.ops import RandomStream, WideCounter


class EncodedRewardState(NamedTuple):
    """The state of the policies and of the code, and the number of bits that the policies have received."""

    inner: CooperativeState
    bit_count: WideCounter
    code_state: PyTree


class Transmission(NamedTuple):
    """The outcome of encoding and decoding the rewards of one round."""

    rewards: Array
    """[M]: the decoded rewards."""
    bit_count: Array
    """The total length of the codewords of the active agents, an integer scalar."""
    code_state: PyTree = None


class EncodedRewardAlgorithm(Algorithm[EncodedRewardState]):
    """Runs the prepared algorithm `inner` on decoded rewards, and reports the result variable `bits`."""

    inner: Algorithm[CooperativeState]

    @abc.abstractmethod
    def get_reward_spec(self) -> RewardSpec:
        """Return the description of the decoded rewards, for which `inner` was prepared."""

    @abc.abstractmethod
    def transmit_rewards(self, code_state: PyTree, context: RoundContext, samples: Samples) -> Transmission:
        """Encode and decode the rewards of `samples`."""

    def init_code_state(self, spec: ProblemSpec) -> PyTree:
        """Return the state of the code before the first round. The default is None."""
        return None

    def init(self, spec: ProblemSpec, draws: RandomStream) -> EncodedRewardState:
        inner_state = self.inner.init(spec.replace(rewards=self.get_reward_spec()), draws)
        return EncodedRewardState(inner_state, WideCounter.zeros(), self.init_code_state(spec))

    def begin(self, state: EncodedRewardState, context: RoundContext) -> tuple[EncodedRewardState, Traffic | None]:
        inner_state, traffic = self.inner.begin(state.inner, self._build_inner_context(context))
        return state._replace(inner=inner_state), traffic

    def choose(self, state: EncodedRewardState, context: RoundContext) -> Array:
        return self.inner.choose(state.inner, self._build_inner_context(context))

    def learn(
        self, state: EncodedRewardState, context: RoundContext, samples: Samples
    ) -> tuple[EncodedRewardState, Traffic | None]:
        rewards, bit_count, code_state = self.transmit_rewards(state.code_state, context, samples)
        inner_context = self._build_inner_context(context)
        decoded = samples.replace(rewards=rewards, sensed_rewards=None)  # A sensed reward would bypass the code.
        inner_state, traffic = self.inner.learn(state.inner, inner_context, decoded)
        return EncodedRewardState(inner_state, state.bit_count.add(bit_count), code_state), traffic

    def report(self, state: EncodedRewardState, spec: ProblemSpec) -> dict[str, PyTree]:
        return {"bits": state.bit_count}

    def _build_inner_context(self, context: RoundContext) -> RoundContext:
        """Return `context` with a spec that describes the decoded rewards."""
        return context.replace(facts=context.facts.replace(rewards=jax.tree.map(jnp.asarray, self.get_reward_spec())))
