"""DisLinUCB: synchronous linear bandits."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import ClientContext, SyncTraffic, get_all_clients_mask
from jaxbandits.algorithms.contextual.linear import LinUCB, LinUCBState, get_message_size
from jaxbandits.algorithms.contextual.sufficient_statistics import SufficientStatistics
from jaxbandits.core.validation import parameter
from jaxbandits.environments.contextual.environment import ContextualSpec
from jaxbandits.ops import repeat_rows


class DisLinUCB(LinUCB):
    """Linear UCB in which all clients sync together.

    All clients sync when one client has n unsent samples with n · log(det V / det V₀) > threshold, where V₀ is V
    without those samples.

    This is the algorithm of Wang et al. (ICLR 2020), as implemented in the code of later authors. See `LinUCB` for
    `alpha`, `ridge` and `delta`.

    Args:
        threshold: D, at least 0; it may be infinite. The default is T / (N d ln T), where T is the horizon.
    """

    threshold: float | None = parameter(None, at_least=0, infinite=True)

    def is_triggered(self, unsent: SufficientStatistics, spec: ContextualSpec) -> Array:
        horizon = jnp.maximum(spec.horizon, 2).astype(float)
        default_threshold = horizon / (spec.num_agents * spec.task.dim * jnp.log(horizon))
        threshold = default_threshold if self.threshold is None else self.threshold
        return unsent.count.astype(float) * unsent.log_det_gain > threshold

    def exchange_statistics(self, state: LinUCBState, context: ClientContext) -> tuple[LinUCBState, SyncTraffic]:
        spec = context.facts
        uploaded = jax.tree.map(lambda leaf: leaf.sum(0, dtype=leaf.dtype), state.unsent)
        model, server = (state.server + uploaded).fit_model(self.ridge)
        bases, unsent, models = repeat_rows((server, SufficientStatistics.empty(spec.task.dim), model), spec.num_agents)
        traffic = SyncTraffic.from_transfers(get_all_clients_mask(spec), (2 * spec.num_agents, get_message_size(spec)))
        return state.replace(server=server, bases=bases, unsent=unsent, models=models), traffic
