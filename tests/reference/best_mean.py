"""Track-and-Stop, collaborative elimination and sequential halving, written from their descriptions.

`pull(arm, index)` returns reward number `index` of an arm. `pull_block(round_index, pulls)` makes `pulls[agent, arm]`
pulls, and returns each arm's total of the reported rewards. The lowest of `tie_ranks` wins a tie.
"""

from math import ceil, log, log2, sqrt

import networkx as nx
import numpy as np
from scipy.optimize import brentq


def compute_bernoulli_kl(p, q):
    return sum(a * log(a / b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0)


def compute_gaussian_kl(p, q):
    return (p - q) ** 2 / 2


def solve_weights(means, kl):
    """Find the level y in an outer search, and each ratio x in an inner one."""
    best_mean, max_ratio = max(means), 4.0
    if list(means).count(best_mean) > 1:
        return (np.array(means) == best_mean) / list(means).count(best_mean)
    rival_means = [mean for mean in means if mean < best_mean]

    def compute_divergences(mean, ratio):
        point = (best_mean + ratio * mean) / (1 + ratio)
        return kl(best_mean, point), kl(mean, point)

    def compute_level(mean, ratio):
        best_divergence, divergence = compute_divergences(mean, ratio)
        return best_divergence + ratio * divergence

    def solve_ratio(mean, level):
        return brentq(lambda ratio: (compute_level(mean, ratio) if ratio else 0) - level, 0, 2 * max_ratio, xtol=1e-14)

    def compute_excess(level):
        divergences = [compute_divergences(mean, solve_ratio(mean, level)) for mean in rival_means]
        return sum(best_divergence / divergence for best_divergence, divergence in divergences) - 1

    max_level = compute_level(max(rival_means), max_ratio)
    level = brentq(compute_excess, max_level / 100, max_level, xtol=1e-14 * max_level)
    ratios = np.array([1.0 if mean == best_mean else solve_ratio(mean, level) for mean in means])
    return ratios / ratios.sum()


def find_argmax(scores, arms, tie_ranks):
    return max(arms, key=lambda arm: (scores[arm], -tie_ranks[arm]))


def run_track_and_stop(pull, tie_ranks, delta, kl=compute_bernoulli_kl, is_proved=False):
    """Return the answer and the pulls of each arm."""
    num_arms = len(tie_ranks)
    arms, counts = range(num_arms), np.ones(num_arms, int)
    sums = np.array([pull(arm, 0) for arm in arms], float)
    while True:
        t, means = counts.sum(), sums / counts
        best = find_argmax(means, arms, tie_ranks)
        pooled = (sums[best] + sums) / (counts[best] + counts)
        statistic = min(
            counts[best] * kl(means[best], pooled[arm]) + counts[arm] * kl(means[arm], pooled[arm])
            for arm in arms
            if arm != best
        )
        if statistic > log((2 * (num_arms - 1) * t if is_proved else 1 + log(t)) / delta):
            return best, counts
        if counts.min() < sqrt(t) - num_arms / 2:
            arm = find_argmax(-counts, arms, tie_ranks)
        else:
            arm = find_argmax(t * solve_weights(means.tolist(), kl) - counts, arms, tie_ranks)
        sums[arm] += pull(arm, counts[arm])
        counts[arm] += 1


class Team:
    """Agents on a networkx graph, with the totals of their pulls and messages."""

    def __init__(self, graph, arm_sets, pull_block):
        self.graph, self.arm_sets, self.pull_block = graph, arm_sets, pull_block
        self.pulls = np.zeros(arm_sets.shape, int)
        self.totals = dict.fromkeys(("rounds", "communication_rounds", "messages", "scalars"), 0)

    def run_round(self, pulls, active):
        """Pull, flood each agent's summaries of its `active` arms, and return each arm's sum of rewards."""
        sums = self.pull_block(self.totals["rounds"], pulls)
        self.pulls += pulls
        self.totals["rounds"] += 1
        known, fresh = ({agent: {agent} for agent in self.graph} for _ in range(2))
        while any(len(origins) < len(self.graph) for origins in known.values()):
            received = {agent: set() for agent in self.graph}
            for sender, receiver in nx.DiGraph(self.graph).edges:
                if fresh[sender]:
                    received[receiver] |= fresh[sender]
                    self.totals["messages"] += 1
                    self.totals["scalars"] += sum(3 * self.arm_sets[origin, active].sum() for origin in fresh[sender])
            fresh = {agent: received[agent] - known[agent] for agent in self.graph}
            known = {agent: known[agent] | fresh[agent] for agent in self.graph}
            self.totals["communication_rounds"] += 1
        return sums


def run_collaborative_elimination(team, tie_ranks, epsilon, delta, span=1.0):
    """Return the answer."""
    num_arms = len(tie_ranks)
    active, sums, r = list(range(num_arms)), np.zeros(num_arms), 0
    while True:
        r += 1
        e, pulls = 2.0**-r, np.zeros_like(team.pulls)
        for arm in active:
            holders = np.flatnonzero(team.arm_sets[:, arm])
            target = ceil(2 * log(4 * num_arms * r**2 / delta) / (len(holders) * e**2))
            pulls[holders, arm] = target - team.pulls[holders, arm]
        sums += team.run_round(pulls, active)
        means = sums / team.pulls.sum(0)
        best = find_argmax(means, active, tie_ranks)
        active = [arm for arm in active if means[best] - means[arm] <= e * span]
        if len(active) == 1 or e * span <= epsilon / 2:
            return best


def run_sequential_halving(team, tie_ranks, agent_budget):
    """Return the answer."""
    active = list(range(len(tie_ranks)))
    round_count = ceil(log2(len(active)))
    for _ in range(round_count):
        pulls = np.zeros_like(team.pulls)
        for agent, arm_set in enumerate(team.arm_sets):
            own_arms = [arm for arm in active if arm_set[arm]]
            for arm in own_arms:
                pulls[agent, arm] = agent_budget // (len(own_arms) * round_count)
        sums = team.run_round(pulls, active)
        ranking = sorted((-sums[arm] / pulls[:, arm].sum(), tie_ranks[arm], arm) for arm in active)
        active = [arm for _, _, arm in ranking[: ceil(len(active) / 2)]]
    (answer,) = active
    return answer
