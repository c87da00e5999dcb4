"""The process for identifying the best mean, which adds agents and their communication to `BestArmProcess`."""

from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.best_mean.identifier import MeanIdentifier, MeanLearner
from jaxbandits.algorithms.quantile.identifier import InstanceAnalysis
from jaxbandits.algorithms.traffic import SCALARS_PER_SUMMARY
from jaxbandits.core.padding import pad_array
from jaxbandits.engine.process import Workload
from jaxbandits.environments.arms import Arms
from jaxbandits.environments.best_mean_spec import BestMeanSpec
from jaxbandits.environments.channels.spec import ChannelSpec
from jaxbandits.environments.feedback import MeanFeedback, has_sum_sampler
from jaxbandits.environments.payloads import PayloadSize
from jaxbandits.ops import RandomStream, WideCounter, draw_tie_order
from jaxbandits.processes.best_arm import BestArmInstance, BestArmProcess, BestArmState
from jaxbandits.processes.exchange_costs import ExchangeCosts
from jaxbandits.processes.metrics import MetricValues


class BestMeanProcess(BestArmProcess):
    """A prepared `MeanIdentifier`, bound to an instance."""

    learner: MeanLearner
    _: KW_ONLY
    costs: ExchangeCosts
    channel: ChannelSpec | None

    @classmethod
    def from_identifier(
        cls, identifier: MeanIdentifier, instance: BestArmInstance, budget: int | None, pull_by_pull: bool
    ) -> tuple[Self, InstanceAnalysis]:
        """Return the process of a validated `identifier`, and the analysis of `instance`."""
        k_armed = instance.prepare_k_armed()
        arms, spec = k_armed.arms, BestMeanSpec.from_instance(k_armed)
        costs = ExchangeCosts.from_spec(k_armed.spec, len(spec.arm_sets))
        pull_by_pull = pull_by_pull or not has_sum_sampler(arms)
        learner = identifier.prepare(spec, budget or identifier.get_default_budget(pull_by_pull))
        analysis = identifier.analyze_means(np.atleast_2d(arms.means).mean(0), float(arms.get_spread()), learner)
        process = cls(
            learner=learner,
            instance=instance.drop_host_fields().replace(arms=arms, needs_float64=k_armed.needs_float64),
            sees_rewards=True,
            pull_by_pull=pull_by_pull,
            learner_needs_float64=analysis.needs_float64,
            costs=costs,
            channel=k_armed.spec.channel,
        )
        return process, analysis

    @property
    def workload(self) -> Workload:
        # Small tiles limit the wait for the run with the most pulls.
        return Workload.FEW_STEPS if self.has_long_steps and not self.pull_by_pull else Workload.LOOKUPS

    def init(self, key: Array) -> BestArmState:
        state = super().init(key)
        tie_order = draw_tie_order(RandomStream.from_key(key, "learner"), self.learner.spec.num_arms)
        return state.replace(learner=state.learner.replace(tie_order=tie_order))

    def create_feedback(self, key: Array, time: Array) -> MeanFeedback:
        spec, arms = self.learner.spec, self.instance.arms
        assert isinstance(arms, Arms)
        draws, channel_draws = (
            RandomStream.from_key(key, name).select_round(time) for name in ("environment", "channel")
        )
        # A single agent sends no message for the channel to alter.
        encoder = self.channel.encoder if self.channel is not None and len(spec.arm_sets) > 1 else None
        return MeanFeedback(arms, draws, self.pull_by_pull, spec.group_size, encoder, channel_draws)

    def get_final_metrics(self, state: BestArmState) -> MetricValues:
        usage, shape = self.learner.get_usage(state.learner), (self.instance.recorded_agent_count,)
        by_group = WideCounter.from_product(self.costs.report_copies, usage.summaries)
        summaries = WideCounter.from_sum(by_group.low, 0)
        summaries = summaries.replace(high=summaries.high + by_group.high.sum(dtype=jnp.uint32))
        values: MetricValues = {
            # Entries beyond the instance's agents are masked in the result.
            "agent_pulls": pad_array(usage.pulls, shape, "edge"),
            "max_agent_pulls": usage.pulls.max(),
            "communication_rounds": usage.exchanges * self.costs.rounds,
            "messages": WideCounter.from_product(usage.exchanges, self.costs.messages),
            "scalars": summaries.multiply(SCALARS_PER_SUMMARY),
        }
        if self.channel is not None:
            summary_bits = self.channel.count_bits(PayloadSize(1, 1, 1), jnp.int32(self.learner.spec.num_arms))
            values["message_bits"] = summaries.multiply(summary_bits)
        return super().get_final_metrics(state) | values
