"""Optimised scalar loops for identifying the best mean of Bernoulli arms.

Each takes a NumPy generator first, and returns the pulls per arm. The loops with several agents draw the pooled sum of
an arm's rewards in a round from one binomial distribution, and count no messages.
"""

from math import ceil, inf, log, log2, sqrt
from typing import Any

import numpy as np
from numba.extending import register_jitable

Floats = np.ndarray

_RUNS_PER_CALL = 1024
"""A run of a few rounds is shorter than a call from Python, so those loops return the pulls of many runs."""
_STEP_TOLERANCE = 2.0 ** (-23 / 2)
"""The change at which the library's Newton iterations stop in float32."""


@register_jitable(inline="always")
def _compute_negentropy(mean: float) -> float:
    return mean * log(mean) + (1 - mean) * log(1 - mean) if 0 < mean < 1 else 0.0


@register_jitable(inline="always")
def _update_inverse_ratios(means: Floats, negentropies: Floats, best: int, table: Floats) -> float:
    """Take one Newton step on `table[0]`, which holds w_b / w_a, and return the size of the change."""
    total = excess = rate = 0.0
    for k in range(len(means)):
        if k != best:
            inverse_ratio = table[0, k]
            ratio, best_shift = 1 / inverse_ratio, (means[best] - means[k]) / (1 + inverse_ratio)
            point = means[best] - best_shift
            log_point, log_complement = log(point), log(1 - point)
            best_divergence = negentropies[best] - means[best] * log_point - (1 - means[best]) * log_complement
            divergence = max(negentropies[k] - means[k] * log_point - (1 - means[k]) * log_complement, 1e-18)
            quotient = max(best_divergence, 1e-18) / divergence
            derivative = best_shift**2 * (quotient + ratio) / (point * (1 - point) * (1 + ratio) * divergence)
            table[1, k] = (inverse_ratio * (quotient + ratio)) ** 2 * divergence
            table[2, k] = inverse_ratio**2 * quotient
            total += quotient
            excess += derivative * (inverse_ratio + table[2, k])
            rate += derivative * table[1, k]
    inverse_level, change = (excess + 2 * total * (sqrt(total) - 1)) / rate, 0.0
    for k in range(len(means)):
        if k != best:
            updated = max(table[1, k] * inverse_level - table[2, k], 0.5)
            change, table[0, k] = change + (updated / table[0, k] - 1) ** 2 / table[0, k], updated
    return change


def run_track_and_stop(generator: Any, means: Floats, delta: float) -> Floats:
    """Track-and-Stop. Newton's method starts from the last weights, and the test from the arm that failed it last."""
    num_arms = len(means)
    counts, sums, averages, negentropies = np.zeros((4, num_arms))
    table, arm, rival, total_pulls = np.ones((3, num_arms)), 0, 0, 0
    while True:
        counts[arm] += 1
        sums[arm] += generator.random() < means[arm]
        averages[arm], total_pulls = sums[arm] / counts[arm], total_pulls + 1
        negentropies[arm] = _compute_negentropy(averages[arm])
        if total_pulls < num_arms:
            arm = total_pulls
            continue
        best, tie_count, least_pulled = 0, 0, 0
        for k in range(num_arms):
            if averages[k] > averages[best]:
                best, tie_count = k, 0
            tie_count += averages[k] == averages[best]
            if counts[k] < counts[least_pulled]:
                least_pulled = k

        threshold, is_found = log((1 + log(total_pulls)) / delta), True
        for _ in range(num_arms):
            if rival != best:
                size = counts[best] + counts[rival]
                pooled = size * _compute_negentropy((sums[best] + sums[rival]) / size)
                if counts[best] * negentropies[best] + counts[rival] * negentropies[rival] - pooled <= threshold:
                    is_found = False
                    break
            rival = (rival + 1) % num_arms
        if is_found:
            return counts

        if counts[least_pulled] < sqrt(total_pulls) - num_arms / 2:
            arm = least_pulled
        elif tie_count > 1:
            arm = best
            for k in range(num_arms):
                if averages[k] == averages[best] and counts[k] < counts[arm]:
                    arm = k
        else:
            table[0, best] = 1.0
            for _ in range(12):
                if _update_inverse_ratios(averages, negentropies, best, table) <= _STEP_TOLERANCE:
                    break
            total, max_deficit = 0.0, -inf
            for k in range(num_arms):
                table[1, k] = 1 / table[0, k]
                total += table[1, k]
            scale = total_pulls / total
            for k in range(num_arms):
                if scale * table[1, k] - counts[k] > max_deficit:
                    max_deficit, arm = scale * table[1, k] - counts[k], k


def run_elimination(generator: Any, means: Floats, num_agents: int, delta: float) -> Floats:
    """Return the pulls [run, K] of collaborative elimination. The active arms are the first entries of `arms`."""
    pulls, sums, arms = np.zeros((_RUNS_PER_CALL, len(means))), np.zeros(len(means)), np.arange(len(means))
    sizes = np.zeros(20, np.int64)
    for r in range(1, len(sizes)):
        sizes[r] = num_agents * ceil(2 * 4.0**r * log(4 * len(means) * r**2 / delta) / num_agents)
    for run in range(_RUNS_PER_CALL):
        for arm in range(len(means)):
            sums[arm], arms[arm] = 0, arm
        active_count, r = len(means), 0
        while active_count > 1:
            r, max_sum = r + 1, 0.0
            for index in range(active_count):
                arm = arms[index]
                pulls[run, arm] = sizes[r]
                sums[arm] += generator.binomial(sizes[r] - sizes[r - 1], means[arm])
                max_sum = max(max_sum, sums[arm])
            min_sum, kept_count = max_sum - sizes[r] / (1 << r), 0
            for index in range(active_count):
                arms[kept_count] = arms[index]
                kept_count += sums[arms[index]] >= min_sum
            active_count = kept_count
    return pulls


def run_halving(generator: Any, means: Floats, num_agents: int, agent_budget: int) -> Floats:
    """The same for sequential halving, which sorts the arms by insertion, with a random fraction to break ties."""
    pulls, scores, arms = np.zeros((_RUNS_PER_CALL, len(means))), np.zeros(len(means)), np.arange(len(means))
    round_count = ceil(log2(len(means)))
    for run in range(_RUNS_PER_CALL):
        active_count = len(means)
        while active_count > 1:
            sample_size = num_agents * (agent_budget // (active_count * round_count))
            for index in range(active_count):
                arm, slot = arms[index], index
                pulls[run, arm] += sample_size
                score = generator.binomial(sample_size, means[arm]) + generator.random()
                while slot > 0 and scores[slot - 1] < score:
                    scores[slot], arms[slot], slot = scores[slot - 1], arms[slot - 1], slot - 1
                scores[slot], arms[slot] = score, arm
            active_count = (active_count + 1) // 2
    return pulls
