"""PF-UCB, Fed1-UCB and Fed2-UCB on Gaussian arms, one pull at a time. Ties go to the lowest index.

Each function returns the arms [round, M], and the numbers of uploads, messages and scalars.
"""

from math import ceil, floor, log, sqrt

import numpy as np

from tests.reference.draws import draw_normal


class _Agents:
    """The pulls and the own samples of all agents."""

    def __init__(self, source, means, scale, horizon):
        self.source, self.means, self.scale, self.horizon = source, means, scale, horizon
        self.counts, self.sums, self.history = np.zeros(means.shape), np.zeros(means.shape), []

    def run_phase(self, queues, default_arms):
        """Pull each agent's queue and then its default arm. Return whether the longest queue ends by the horizon."""
        length = max(map(len, queues)) or self.horizon + 1
        for step in range(length):
            time = len(self.history)
            if time == self.horizon:
                return False
            arms = [queue[step] if step < len(queue) else arm for queue, arm in zip(queues, default_arms, strict=True)]
            for agent, arm in enumerate(arms):
                noise = draw_normal(self.source, "reward", time, agent, arm)
                self.counts[agent, arm] += 1
                self.sums[agent, arm] += self.means[agent, arm] + self.scale * noise
            self.history.append(arms)
        return True

    def get_mean(self, agent, arm):
        return self.sums[agent, arm] / self.counts[agent, arm]


def simulate_pf_ucb(source, means, scale, horizon, alpha, c):
    (num_agents, num_arms), agents = means.shape, _Agents(source, means, scale, horizon)
    local_sets, best_arms = [list(range(num_arms)) for _ in range(num_agents)], [0] * num_agents
    global_set, phase, total_f, uploads, scalars = list(range(num_arms)), 0, 0.0, 0, 0
    while True:
        phase += 1
        f = 2**phase * log(horizon)
        total_f += f
        global_queue = [arm for arm in global_set for _ in range(ceil((1 - alpha) * f))]
        queues = [
            global_queue + [arm for arm in local_set for _ in range(ceil(num_agents * alpha * f))]
            for local_set in local_sets
        ]
        if not agents.run_phase(queues, best_arms):
            return np.array(agents.history), uploads, 2 * uploads, scalars
        averages = {arm: sum(agents.get_mean(m, arm) for m in range(num_agents)) / num_agents for arm in global_set}
        scalars += 2 * num_agents * len(global_set)
        radius = scale * sqrt(c * log(horizon) / (num_agents * total_f))
        for m, local_set in enumerate(local_sets):
            if local_set:
                mixed = {arm: alpha * agents.get_mean(m, arm) + (1 - alpha) * averages[arm] for arm in local_set}
                best_arms[m] = max(local_set, key=mixed.get)
                kept = [arm for arm in local_set if not mixed[best_arms[m]] - mixed[arm] >= 2 * radius]
                local_sets[m] = kept if len(kept) > 1 else []
        global_set = sorted(set().union(*local_sets))
        scalars += sum(map(len, local_sets)) + num_agents * len(global_set)
        uploads += 2 * num_agents


def simulate_fed_ucb(source, means, scale, horizon, multiplier, heterogeneity=None, f=None):
    (num_agents, num_arms), agents = means.shape, _Agents(source, means, scale, horizon)
    active_arms, best_arm, phase, uploads, messages, scalars = list(range(num_arms)), 0, 1, 0, 0, 0
    admitted = num_agents if heterogeneity is None else min(2, num_agents)
    f = f or (floor(10 * log(horizon)) if heterogeneity is None else 100)
    own_pulls = [0] * num_agents
    while True:
        queue = [arm for arm in active_arms for _ in range(f)] if len(active_arms) > 1 else []
        if not agents.run_phase([queue] * admitted + [[]] * (num_agents - admitted), [best_arm] * num_agents):
            return np.array(agents.history), uploads, messages, scalars
        agents.counts[admitted:] = agents.sums[admitted:] = 0
        for m in range(admitted):
            own_pulls[m] += f
        if heterogeneity is None:
            radius = sqrt(4 * scale**2 * log(horizon) / (num_agents * own_pulls[0]))
        else:
            eta = sum(1 / own_pulls[m] for m in range(admitted)) / admitted**2
            radius = sqrt(scale**2 * eta * log(horizon))
            radius += sqrt(heterogeneity**2 * log(horizon) / admitted) if admitted < num_agents else 0
        averages = {arm: sum(agents.get_mean(m, arm) for m in range(admitted)) / admitted for arm in active_arms}
        best_arm = max(active_arms, key=averages.get)
        uploads, messages = uploads + admitted, messages + admitted + num_agents
        scalars += admitted * len(active_arms)
        active_arms = [arm for arm in active_arms if not averages[best_arm] - averages[arm] > 2 * multiplier * radius]
        phase += 1
        admitted = min(admitted + 2**phase, num_agents)
        scalars += admitted * len(active_arms) + num_agents - admitted
