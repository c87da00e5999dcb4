"""Bounds for asynchronous agents on a complete graph, with Bernoulli arms and a unique best arm.

References:
    Chen et al., "On-Demand Communication for Asynchronous Multi-Agent Bandits", AISTATS 2023.

    Wang et al., "Asynchronous Multi-Agent Bandits: Fully Distributed vs. Leader-Coordinated Algorithms",
    SIGMETRICS 2025. We had its slides and public referee reports, but not its text.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxbandits.theory.classical import compute_positive_gaps, gaps, lai_robbins_constant, tsallis_inf_regret


def broadcast_messages(agent_pulls: ArrayLike) -> np.ndarray:
    """Return the exact number of messages that `Broadcast` sends if it shares every pull (Chen et al., 2023).

    Args:
        agent_pulls: The pulls of each agent [..., M], such as `result.data.agent_pulls`. NaN marks a padded agent.

    Returns:
        (M - 1) times the total pulls, for each run [...].
    """
    pulls, num_agents = _split_padding(agent_pulls)
    return (num_agents - 1) * pulls.sum(-1)


def on_demand_messages(agent_pulls: ArrayLike, *, doubling: bool = False) -> np.ndarray:
    """Bound the messages of `OnDemand` in every run, excluding elimination notices (Chen et al., 2023).

    For each ordered pair of agents, the number of messages is at most 1 plus the number of buffer thresholds that the
    agent with fewer pulls can reach.

    Args:
        agent_pulls: The pulls of each agent [..., M], such as `result.data.agent_pulls`. NaN marks a padded agent.
        doubling: The parameter `OnDemand.doubling`.

    Returns:
        The bound for each run [...].
    """
    pulls, num_agents = _split_padding(agent_pulls)
    threshold_counts = np.sort(np.floor(np.log2(pulls + 1)).astype(np.int64) if doubling else pulls, -1)
    return 2 * threshold_counts @ np.arange(pulls.shape[-1])[::-1] + num_agents * (num_agents - 1)


def elimination_shared_pulls(means: ArrayLike, agent_pulls: ArrayLike, exploration: float = 1.5) -> np.ndarray:
    """Bound the pulls that each agent shares before `Elimination` has one arm left (Chen et al., 2023).

    The bound is stated only for `clock="own"`, and holds on the event that all confidence intervals cover their means.

    Args:
        means: The means [K] of the arms, which must not all be equal.
        agent_pulls: The pulls of each agent [..., M], such as `result.data.agent_pulls`. NaN marks a padded agent.
        exploration: The parameter `Elimination.exploration`.

    Returns:
        The bound for each agent [..., M], which can be passed to `on_demand_messages`.
    """
    pulls, _ = _split_padding(agent_pulls)
    clipped_gaps = _compute_clipped_gaps(means)
    bound = 2 * len(clipped_gaps) + 16 * exploration * np.log(np.maximum(pulls, 1)) * (clipped_gaps**-2).sum()
    shared_pulls, is_padded = np.minimum(pulls, bound).astype(np.int64), np.isnan(np.asarray(agent_pulls))
    return np.where(is_padded, np.nan, shared_pulls) if is_padded.any() else shared_pulls


def on_demand_regret(
    means: ArrayLike, num_agents: int, total_pulls: ArrayLike, exploration: float = 1.5, *, elimination: bool = False
) -> np.ndarray:
    """Bound the expected group regret of `UCB` or `Elimination` under the default `OnDemand` (Chen et al., 2023).

    The bound is stated for `clock="own"`. In our simulations, `Elimination` with that clock can eliminate the best arm,
    and its regret then grows linearly and exceeds this bound.

    Args:
        means: The means [K] of the arms.
        num_agents: M.
        total_pulls: The pulls of all agents together. An array gives a bound for each entry.
        exploration: The policy's `exploration`, which the bound assumes to be at least 1.
        elimination: Whether the policy is `Elimination` instead of `UCB`.
    """
    positive_gaps = compute_positive_gaps(means)
    log_term = (16 if elimination else 4) * exploration * np.log(total_pulls) * (1 / positive_gaps).sum()
    return 3 * len(gaps(means)) * num_agents + log_term + num_agents * (num_agents - 1) * positive_gaps.sum()


def se_aac_odc_regret(means: ArrayLike, horizon: int, alpha: float = 6.0) -> float:
    """Return the leading term of the regret of SE-AAC-ODC: 8 (1 + alpha)² times the sum over arms of ln T / gap.

    The order is from the slides of Wang et al. (2025). A referee report gives the constant 392 at alpha = 6; the
    dependence on alpha is recalled. We take the bound to assume `exploration=SEAACODC.THEORY`, not the default.

    Args:
        means: The means [K] of the arms.
        horizon: T.
        alpha: The parameter `SEAACODC.alpha`.
    """
    return float(8 * (1 + alpha) ** 2 * math.log(horizon) * (1 / compute_positive_gaps(means)).sum())


def se_aac_odc_communication_order(means: ArrayLike, num_agents: int) -> float:
    """Return K M ln(1 / smallest gap), the order of SE-AAC-ODC's communication in the slides of Wang et al. (2025).

    Args:
        means: The means [K] of the arms, which must not all be equal.
        num_agents: M.
    """
    clipped_gaps = _compute_clipped_gaps(means)
    return len(clipped_gaps) * num_agents * math.log(1 / clipped_gaps.min())


def se_aac_odc_staleness(num_agents: int, alpha: float = 6.0, lookahead: float | None = None) -> float:
    """Bound the ratio of a candidate arm's pulls to max(pooled count, exploration · ln T) under `SEAACODC` (ours).

    The bound, 1 + M (alpha² - 1) / lookahead, holds after every round.

    Args:
        num_agents: M.
        alpha: The parameter `SEAACODC.alpha`.
        lookahead: The parameter `SEAACODC.lookahead`. The default is M.
    """
    return 1 + num_agents * (alpha**2 - 1) / (lookahead or num_agents)


def se_aac_odc_syncs(
    arm_pulls: ArrayLike, num_agents: int, alpha: float = 6.0, lookahead: float | None = None
) -> np.ndarray:
    """Bound the number of syncs of `SEAACODC` in every run (ours).

    Each sync of an arm after the first multiplies the arm's pooled count by at least 1 + (alpha² - 1) / lookahead.

    Args:
        arm_pulls: The pulls of each arm [..., K], such as `result.data.arm_pulls`.
        num_agents: M.
        alpha: The parameter `SEAACODC.alpha`.
        lookahead: The parameter `SEAACODC.lookahead`. The default is M.

    Returns:
        The bound for each run [...].
    """
    pulls = np.asarray(arm_pulls)
    log_growth = math.log1p((alpha**2 - 1) / (lookahead or num_agents))
    return np.where(pulls > 0, 1 + np.log(np.maximum(pulls, 1)) / log_growth, 0).sum(-1)


def se_aac_odc_messages(syncs: ArrayLike, num_agents: int, num_arms: int) -> np.ndarray:
    """Bound the messages of `SEAACODC` in every run: per peer, 4 for each sync and K - 1 elimination notices (ours).

    Args:
        syncs: The number of syncs in each run, such as `result.data.syncs`.
        num_agents: M.
        num_arms: K.
    """
    return (num_agents - 1) * (4 * np.asarray(syncs) + num_arms - 1)


def se_aac_odc_pulls(
    means: ArrayLike, num_agents: int, horizon: int, alpha: float = 6.0, exploration: float = 0.5
) -> np.ndarray:
    """Return an approximate bound on the pulls of each arm under `SEAACODC` (ours).

    It assumes the default `lookahead`, and holds on the event that all confidence intervals cover their means.

    Args:
        means: The means [K] of the arms.
        num_agents: M.
        horizon: T.
        alpha: The parameter `SEAACODC.alpha`.
        exploration: The parameter `SEAACODC.exploration`.

    Returns:
        The bounds [K]. That of the best arm is infinite.
    """
    with np.errstate(divide="ignore"):
        return 16 * exploration * alpha**2 * math.log(horizon) / gaps(means) ** 2 + 2 * num_agents


def lf_relay_regret(means: ArrayLike, horizon: int) -> float:
    """Return the leading term of LF-Relay's regret in the slides of Wang et al. (2025): `lai_robbins_constant` · ln T.

    At practical horizons, the term 4 ln ln tau in the exploration level nearly doubles it.

    Args:
        means: The means [K] of the arms.
        horizon: T.
    """
    return lai_robbins_constant(means) * math.log(horizon)


def lf_relay_communication_order(means: ArrayLike, num_agents: int) -> float:
    """Return K² M / (smallest gap)² + M³, the order of LF-Relay's communication in the slides of Wang et al. (2025).

    Args:
        means: The means [K] of the arms, which must not all be equal.
        num_agents: M.
    """
    clipped_gaps = _compute_clipped_gaps(means)
    return float(len(clipped_gaps) ** 2 * num_agents / clipped_gaps.min() ** 2 + num_agents**3)


def lf_relay_leader_pulls(agent_pulls: ArrayLike, horizon: int, batches: int | None = None) -> np.ndarray:
    """Return a lower bound on the expected pulls of the leaders of `LFRelay` (ours).

    It is the pulls of the most active agent minus the regret of the leader election, from `tsallis_inf_regret`.

    Args:
        agent_pulls: The pulls of each agent [..., M], such as `result.data.agent_pulls`. NaN marks a padded agent.
        horizon: T.
        batches: The parameter `LFRelay.batches`. The default is 64 M³.

    Returns:
        The bound for each run [...].
    """

    def bound_election_regret(num_agents: int) -> float:
        batch_length = math.ceil(horizon / (batches or 64 * num_agents**3))
        return float(batch_length * tsallis_inf_regret(num_agents, math.ceil(horizon / batch_length)))

    pulls, agent_counts = _split_padding(agent_pulls)
    return np.maximum(pulls.max(-1) - np.vectorize(bound_election_regret)(agent_counts.astype(object)), 0)


def _split_padding(agent_pulls: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the pulls [..., M] with NaN replaced by 0, and the number of agents [...] that are not NaN."""
    pulls = np.asarray(agent_pulls)
    return np.nan_to_num(pulls).astype(np.int64), np.asarray((~np.isnan(pulls)).sum(-1))


def _compute_clipped_gaps(means: ArrayLike) -> np.ndarray:
    """Return the gaps [K], with each 0 replaced by the smallest positive gap."""
    positive_gaps = compute_positive_gaps(means)
    if not len(positive_gaps):
        raise ValueError("means must not all be equal, since this bound needs a positive gap")
    return np.maximum(gaps(means), positive_gaps.min())
