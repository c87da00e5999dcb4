"""Optimised scalar loops for PF-UCB and Fed1-UCB, on Gaussian arms with `means` [M, K] and one standard deviation.

Like the library, they draw the sum of a block of pulls at once. Each takes a NumPy generator first, and returns the
pulls per arm.
"""

from math import ceil, floor, inf, log, sqrt
from typing import Any

import numpy as np
from numba.extending import register_jitable

Floats = np.ndarray


@register_jitable(inline="always")
def _draw_sum(generator: Any, mean: float, scale: float, count: float) -> float:
    return count * mean + scale * sqrt(count) * generator.standard_normal()


def run_pf_ucb(generator: Any, means: Floats, scale: float, horizon: int, alpha: float, exploration: float) -> Floats:
    """PF-UCB."""
    num_agents, num_arms = means.shape
    counts, sums, estimates = np.zeros(means.shape), np.zeros(means.shape), np.zeros(num_arms)
    is_local, is_global = np.ones(means.shape, np.bool_), np.ones(num_arms, np.bool_)
    best_arms, sizes, averages = np.zeros(num_agents, np.int64), np.full(num_agents, num_arms), np.zeros(num_arms)
    time, growth = 0, 2.0
    while time < horizon:
        base_pulls = growth * log(horizon)
        global_pulls, local_pulls = ceil((1 - alpha) * base_pulls), ceil(num_agents * alpha * base_pulls)
        length = min(is_global.sum() * global_pulls + sizes.max() * local_pulls or horizon, horizon - time)
        averages[:] = 0
        for m in range(num_agents):
            remaining = length
            for k in range(num_arms):
                estimates[k] = min(global_pulls * is_global[k], remaining)
                remaining -= int(estimates[k])
            for k in range(num_arms):
                block = min(local_pulls * is_local[m, k], remaining)
                estimates[k], remaining = estimates[k] + block, remaining - block
            estimates[best_arms[m]] += remaining
            for k in range(num_arms):
                if estimates[k]:
                    counts[m, k] += estimates[k]
                    sums[m, k] += _draw_sum(generator, means[m, k], scale, estimates[k])
                    averages[k] += sums[m, k] / counts[m, k] / num_agents
        radius = scale * sqrt(exploration / (num_agents * (2 * growth - 2)))
        is_global[:] = False
        for m in range(num_agents):
            top = -inf
            for k in range(num_arms):
                if is_local[m, k]:
                    estimates[k] = alpha * sums[m, k] / counts[m, k] + (1 - alpha) * averages[k]
                    if estimates[k] > top:
                        top, best_arms[m] = estimates[k], k
            size = 0
            for k in range(num_arms):
                is_local[m, k] &= top - estimates[k] < 2 * radius
                size += is_local[m, k]
            sizes[m] = size if size > 1 else 0
            for k in range(num_arms):
                is_local[m, k] &= size > 1
                is_global[k] |= is_local[m, k]
        time, growth = time + length, 2 * growth
    return counts.sum(0)


def run_fed1_ucb(generator: Any, means: Floats, scale: float, horizon: int) -> Floats:
    """Fed1-UCB. Each agent's rewards are drawn separately, and the server needs only their total."""
    num_agents, num_arms = means.shape
    pulls, totals, is_active = np.zeros(num_arms), np.zeros(num_arms), np.ones(num_arms, np.bool_)
    phase_pulls, active_count, best_arm, time, own_pulls = floor(10 * log(horizon)), num_arms, 0, 0, 0
    while active_count > 1 and time < horizon:
        top = -inf
        for k in range(num_arms):
            if is_active[k]:
                block = min(phase_pulls, horizon - time)
                pulls[k], time = pulls[k] + num_agents * block, time + block
                for m in range(num_agents):
                    totals[k] += _draw_sum(generator, means[m, k], scale, phase_pulls)
                if totals[k] > top:
                    top, best_arm = totals[k], k
        own_pulls += phase_pulls
        threshold = top - 4 * scale * sqrt(log(horizon) * num_agents * own_pulls)
        for k in range(num_arms):
            if is_active[k] and totals[k] < threshold:
                is_active[k], active_count = False, active_count - 1
    pulls[best_arm] += num_agents * (horizon - time)
    return pulls
