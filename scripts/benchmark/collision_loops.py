"""Optimised scalar loops for the algorithms with collisions, with their default parameters on Bernoulli arms.

Each takes a NumPy generator first, and returns the pulls per arm. Like the library, a loop simulates every round until
all agents have their final arm, and then skips the remaining rounds.
"""

from math import ceil, e, inf, log, log2, sqrt
from typing import Any

import numpy as np
from numba.extending import register_jitable

Floats = np.ndarray


@register_jitable(inline="always")
def _count_occupancy(arms: np.ndarray, occupancy: np.ndarray, pulls: Floats) -> None:
    for k in range(len(occupancy)):
        occupancy[k] = 0
    for m in range(len(arms)):
        occupancy[arms[m]] += 1
        pulls[arms[m]] += 1


@register_jitable
def _fix_arms(generator: Any, candidates: np.ndarray, counts: np.ndarray, max_rounds: int, pulls: Floats) -> np.ndarray:
    """Let each agent m draw from `candidates[m, :counts[m]]` until it has no collision, and return the final arms."""
    arms, is_fixed = np.zeros(len(counts), np.int64), np.zeros(len(counts), np.bool_)
    occupancy, time = np.zeros(len(pulls), np.int64), 0
    while time < max_rounds and not is_fixed.all():
        for m in range(len(arms)):
            if not is_fixed[m]:
                arms[m] = candidates[m, int(generator.random() * counts[m])]
        _count_occupancy(arms, occupancy, pulls)
        for m in range(len(arms)):
            is_fixed[m] |= occupancy[arms[m]] == 1
        time += 1
    for arm in arms:
        pulls[arm] += max_rounds - time
    return arms


def run_musical_chairs(generator: Any, means: Floats, horizon: int, num_agents: int, learning_rounds: int) -> Floats:
    """Musical Chairs, which draws a reward only for a pull without a collision."""
    num_arms = len(means)
    pulls, arms, occupancy = np.zeros(num_arms), np.zeros(num_agents, np.int64), np.zeros(num_arms, np.int64)
    counts, sums = np.zeros((2, num_agents, num_arms))
    for _ in range(learning_rounds):
        for m in range(num_agents):
            arms[m] = int(generator.random() * num_arms)
        _count_occupancy(arms, occupancy, pulls)
        for m in range(num_agents):
            if occupancy[arms[m]] == 1:
                counts[m, arms[m]] += 1
                sums[m, arms[m]] += generator.random() < means[arms[m]]
    orders, estimates = np.zeros((num_agents, num_arms), np.int64), np.zeros(num_agents, np.int64)
    for m in range(num_agents):
        orders[m] = np.argsort(-sums[m] / counts[m])
        estimates[m] = min(num_arms, round(1 + log(counts[m].sum() / learning_rounds) / log(1 - 1 / num_arms)))
    _fix_arms(generator, orders, estimates, horizon - learning_rounds, pulls)
    return pulls


def run_mc_top_m(generator: Any, means: Floats, horizon: int, num_agents: int) -> tuple[Floats, float]:
    """MCTopM, which also returns the regret.

    A row of `orders` lists the top arms and then the best other arm, so a pull needs only one comparison.
    """
    num_arms, level = len(means), 0.5 * log(horizon)
    pulls, occupancy, candidates = np.zeros(num_arms), np.zeros(num_arms, np.int64), np.zeros(num_agents, np.int64)
    counts, sums, indices = np.zeros((3, num_agents, num_arms))
    arms, is_fixed = np.zeros(num_agents, np.int64), np.zeros(num_agents, np.bool_)
    orders, thresholds = np.zeros((num_agents, num_arms), np.int64), np.full(num_agents, inf)
    indices[:], regret = inf, horizon * np.sort(means)[-num_agents:].sum()
    for m in range(num_agents):
        orders[m] = generator.permutation(num_arms)
        arms[m] = orders[m, 0]
    for _ in range(horizon):
        _count_occupancy(arms, occupancy, pulls)
        for m in range(num_agents):
            arm = arms[m]
            counts[m, arm] += 1
            sums[m, arm] += generator.random() < means[arm]
            regret -= means[arm] * (occupancy[arm] == 1)
            old_index, count = indices[m, arm], counts[m, arm]
            indices[m, arm] = (sums[m, arm] + sqrt(level * count)) / count
            if indices[m, arm] < thresholds[m]:
                candidate_count = 0
                for slot in range(num_agents):
                    if orders[m, slot] == arm:
                        orders[m, slot] = orders[m, num_agents]
                    candidates[candidate_count] = orders[m, slot]
                    candidate_count += indices[m, orders[m, slot]] <= old_index
                orders[m, num_agents] = arm
                for slot in range(num_agents + 1, num_arms):
                    if indices[m, orders[m, slot]] > indices[m, orders[m, num_agents]]:
                        orders[m, slot], orders[m, num_agents] = orders[m, num_agents], orders[m, slot]
                thresholds[m] = indices[m, orders[m, num_agents]]
                arms[m], is_fixed[m] = candidates[int(generator.random() * candidate_count)], False
            elif occupancy[arm] > 1 and not is_fixed[m]:
                arms[m] = orders[m, int(generator.random() * num_agents)]
            else:
                is_fixed[m] = True
    return pulls, regret


def run_sic_mmab(generator: Any, means: Floats, horizon: int, num_agents: int) -> Floats:
    """SIC-MMAB. It assumes that the initialization succeeds, so all agents share one schedule and one pooled table."""
    arms, pulls, pooled_sums = np.arange(len(means)), np.zeros(len(means)), np.zeros(len(means))
    fixation_rounds = ceil(e * len(arms) * log(horizon))
    all_arms = np.zeros((num_agents, 1), np.int64) + arms
    for arm in _fix_arms(generator, all_arms, np.full(num_agents, len(arms)), fixation_rounds, pulls):
        for step in range(2 * len(arms)):
            pulls[(arm + max(step + 1 - 2 * arm, 0)) % len(arms)] += 1
    remaining_rounds, phase, pooled_count = horizon - fixation_rounds - 2 * len(arms), ceil(log2(num_agents)), 0
    while num_agents and remaining_rounds:
        sums, round_count = np.zeros((num_agents, len(arms)), np.int64), min(len(arms) << phase + 1, remaining_rounds)
        for m in range(num_agents):
            position = m
            for _ in range(round_count):
                pulls[arms[position]] += 1
                sums[m, position] += generator.random() < means[arms[position]]
                position = 0 if position + 1 == len(arms) else position + 1
        remaining_rounds -= round_count
        for sender, receiver, position, bit in np.ndindex(num_agents, num_agents, len(arms), phase + 2):
            if sender != receiver and remaining_rounds:
                remaining_rounds -= 1
                for m in range(num_agents):
                    pulls[arms[receiver if m == sender and sums[m, position] >> bit & 1 else m]] += 1

        pooled_sums, pooled_count = pooled_sums + sums.sum(0), pooled_count + (num_agents << phase + 1)
        is_above = pooled_sums[:, None] - pooled_sums[None, :] > 2 * sqrt(2 * log(horizon) * pooled_count)
        is_accepted = is_above.sum(1) >= len(arms) - num_agents
        remains_active = ~is_accepted & (is_above.sum(0) < num_agents)
        pulls[arms[is_accepted]] += remaining_rounds
        arms, pooled_sums = arms[remains_active], pooled_sums[remains_active]
        num_agents, phase = num_agents - is_accepted.sum(), phase + 1
    return pulls
