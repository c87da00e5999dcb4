"""Theoretical bounds, computed in float64 on the host. Each function states its source and its assumptions.

T is the horizon, K the number of arms, and M the number of agents (N for contextual clients). "Ours" marks a bound that
is derived in this project and is not in a paper. A function whose name ends in `order` or `orders` omits constant
factors, so its value shows a rate of growth and is not a bound.
"""

from jaxbandits.theory.asynchronous import (
    broadcast_messages,
    elimination_shared_pulls,
    lf_relay_communication_order,
    lf_relay_leader_pulls,
    lf_relay_regret,
    on_demand_messages,
    on_demand_regret,
    se_aac_odc_communication_order,
    se_aac_odc_messages,
    se_aac_odc_pulls,
    se_aac_odc_regret,
    se_aac_odc_staleness,
    se_aac_odc_syncs,
)
from jaxbandits.theory.best_mean import compute_optimal_weights
from jaxbandits.theory.classical import gaps, lai_robbins_constant, tsallis_inf_regret
from jaxbandits.theory.contextual import (
    async_kernel_ucb_theory,
    information_gain,
    kernel_orders,
    linear_orders,
    max_information_gain,
)
from jaxbandits.theory.corruption import (
    barbar_regret_order,
    cbarc_regret_order,
    co_ucb_regret_order,
    draa_regret_order,
    ma_barbat_regret_order,
    tsallis_inf_observed_regret,
    tsallis_inf_stochastic_regret,
)
from jaxbandits.theory.networks import absorption_price, clique_covers, network_regret_constant
from jaxbandits.theory.quantile import quantile_gaps, quantile_lower_bound, quantile_upper_bound

__all__ = [
    "absorption_price",
    "async_kernel_ucb_theory",
    "barbar_regret_order",
    "broadcast_messages",
    "cbarc_regret_order",
    "clique_covers",
    "co_ucb_regret_order",
    "compute_optimal_weights",
    "draa_regret_order",
    "elimination_shared_pulls",
    "gaps",
    "information_gain",
    "kernel_orders",
    "lai_robbins_constant",
    "lf_relay_communication_order",
    "lf_relay_leader_pulls",
    "lf_relay_regret",
    "linear_orders",
    "ma_barbat_regret_order",
    "max_information_gain",
    "network_regret_constant",
    "on_demand_messages",
    "on_demand_regret",
    "quantile_gaps",
    "quantile_lower_bound",
    "quantile_upper_bound",
    "se_aac_odc_communication_order",
    "se_aac_odc_messages",
    "se_aac_odc_pulls",
    "se_aac_odc_regret",
    "se_aac_odc_staleness",
    "se_aac_odc_syncs",
    "tsallis_inf_observed_regret",
    "tsallis_inf_regret",
    "tsallis_inf_stochastic_regret",
]
