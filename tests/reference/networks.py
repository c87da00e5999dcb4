"""UCB on Gaussian arms with messages relayed over a graph, simulated with a queue of individual transmissions.

Ties are broken by the lowest index. `u` is a sender, `w` a receiver and `v` any agent.
"""

from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from tests.reference.draws import draw_activity, draw_normal, draw_uniform


class RelayConfig(NamedTuple):
    """The parameters of the protocol, the graph and the policy."""

    ttl: int
    absorb: bool = False
    stop: float = 0.0
    use_first: bool = False
    gossip: bool = False
    echo: bool = False
    greedy_ttl: int = -1
    """The TTL of a sample of the arm with the highest empirical mean, or -1 to use `ttl`."""
    loss: float = 0.0
    birth: float = 0.0
    death: float = 0.0
    warm_up: bool = True
    exploration: float = 3.0


class RelayResult(NamedTuple):
    pulls: np.ndarray
    counts: np.ndarray
    messages: int
    contacts: int


@register_jitable
def fill_adjacency_lists(links, neighbours, degrees):
    for u in range(len(links)):
        degrees[u] = 0
        for w in range(len(links)):
            neighbours[u, degrees[u]] = w
            degrees[u] += links[u, w]


def simulate_relay(source, means, arm_sets, links, horizon, rules, schedule=None, loads=None, policy=None):
    """Simulate one run. Each arm's mean and 1 / sqrt(count) are cached, so that an index costs one multiply-add.

    Args:
        source: The source of random numbers.
        means: [arm], or [round, arm] for changing means.
        arm_sets: bool [agent, arm].
        links: bool [agent, agent], the initial adjacency matrix.
        horizon: The number of rounds.
        rules: The remaining parameters.
        schedule: The activity parameters for `draw_activity`. By default all agents are always active.
        loads: An output array [round, sender, receiver] for the transmissions. Contacts are counted only if it is set.
        policy: A `ForgettingUCB` that replaces UCB.
    """
    num_agents, means = len(arm_sets), np.atleast_2d(means)
    row_count, links = max(rules.ttl, 1), links.copy()
    neighbours, degrees = np.zeros((num_agents, num_agents), np.int32), np.zeros(num_agents, np.int32)
    fill_adjacency_lists(links, neighbours, degrees)
    arm_lists, set_sizes = np.zeros(arm_sets.shape, np.int32), arm_sets.sum(axis=1)
    for v in range(num_agents):
        arm_lists[v, : set_sizes[v]] = np.flatnonzero(arm_sets[v])
    pulls, counts, sums = np.zeros(arm_sets.shape, np.int64), np.zeros(arm_sets.shape), np.zeros(arm_sets.shape)
    averages, inverse_roots = np.full(arm_sets.shape, inf), np.zeros(arm_sets.shape)
    pull_counts = np.zeros(num_agents, np.int64)
    online, active = np.ones(num_agents, np.bool_), np.ones(num_agents, np.bool_)
    touched, messages, contacts = np.zeros(num_agents, np.bool_), 0, 0
    # A message is identified by its origin and by the round of its creation modulo the TTL.
    arms, ttls = np.zeros((row_count, num_agents), np.int32), np.zeros((row_count, num_agents), np.int32)
    rewards, seen = np.zeros((row_count, num_agents)), np.full((row_count, num_agents, num_agents), -1, np.int32)
    outboxes = np.zeros((2, num_agents, row_count * num_agents + 1, 3), np.int32)
    lengths = np.zeros((2, num_agents), np.int32)

    def add_sample(v, arm, reward):
        counts[v, arm] += 1
        sums[v, arm] += reward
        averages[v, arm], inverse_roots[v, arm] = sums[v, arm] / counts[v, arm], 1 / sqrt(counts[v, arm])

    def enqueue_message(queue, v, origin, created, sender):
        index = lengths[queue, v]
        outboxes[queue, v, index, 0], outboxes[queue, v, index, 1] = origin, created
        outboxes[queue, v, index, 2] = sender
        lengths[queue, v] += 1

    def select_ucb_arm(v, level):
        max_score, arm = -inf, 0
        for index in range(set_sizes[v]):
            k = arm_lists[v, index]
            if averages[v, k] + level * inverse_roots[v, k] > max_score:
                max_score, arm = averages[v, k] + level * inverse_roots[v, k], k
        return arm

    for t in range(horizon):
        current_queue, next_queue = t % 2, 1 - t % 2
        if schedule is not None:
            draw_activity(source, schedule, t, online, active)
        if rules.birth > 0 or rules.death > 0:
            for u in range(num_agents):
                for w in range(u + 1, num_agents):
                    if draw_uniform(source, "link", t, u, w) < (rules.death if links[u, w] else rules.birth):
                        links[u, w] = links[w, u] = not links[u, w]
            fill_adjacency_lists(links, neighbours, degrees)

        for v in range(num_agents):
            if not active[v]:
                continue
            if rules.warm_up and pull_counts[v] < set_sizes[v]:
                arm = arm_lists[v, pull_counts[v]]
            elif policy is not None:
                arm = policy.choose(v, t, pull_counts[v])
            else:
                arm = select_ucb_arm(v, sqrt(rules.exploration * log(max(pull_counts[v], 1))))
            ttl, is_adaptive = rules.ttl, rules.greedy_ttl >= 0 and pull_counts[v] >= set_sizes[v]
            if is_adaptive and averages[v, arm] == averages[v, select_ucb_arm(v, 0.0)]:
                ttl = rules.greedy_ttl
            reward = means[min(t, len(means) - 1), arm] + draw_normal(source, "reward", t, v, arm)
            add_sample(v, arm, reward)
            if policy is not None:
                policy.add_sample(v, arm, reward, t)
            pulls[v, arm] += 1
            pull_counts[v] += 1
            if ttl > 0:
                arms[t % row_count, v], rewards[t % row_count, v], ttls[t % row_count, v] = arm, reward, ttl
                enqueue_message(current_queue, v, v, t, -1)
                if not rules.echo:
                    seen[t % row_count, v, v] = t

        for u in range(num_agents):
            for index in range(lengths[current_queue, u]):
                origin, created = outboxes[current_queue, u, index, 0], outboxes[current_queue, u, index, 1]
                sender = outboxes[current_queue, u, index, 2]
                row, hop, excluded = created % row_count, t - created + 1, -1 if rules.echo else sender
                arm, begin, end = arms[row, origin], 0, degrees[u]
                if rules.gossip:
                    has_excluded = excluded >= 0 and links[u, excluded]
                    if end == has_excluded:
                        continue
                    begin = int(draw_uniform(source, "gossip", created, origin, hop) * (end - has_excluded))
                    begin += has_excluded and neighbours[u, begin] >= excluded
                    end = begin + 1
                for slot in range(begin, end):
                    w = neighbours[u, slot]
                    if w == excluded:
                        continue
                    messages += 1
                    if loads is not None:
                        loads[t, u, w] += 1
                        touched[u] = touched[w] = True
                    message_id, arc_id = origin + (hop << 16), (u << 16) + w
                    if rules.loss and draw_uniform(source, "loss", created, message_id, arc_id) < rules.loss:
                        continue
                    if seen[row, origin, w] == created:
                        continue
                    seen[row, origin, w] = created
                    is_dropped = rules.stop > 0 and draw_uniform(source, "stop", created, origin, w) < rules.stop
                    if arm_sets[w, arm] and (rules.use_first or not is_dropped):
                        add_sample(w, arm, rewards[row, origin])
                        if policy is not None:
                            policy.add_sample(w, arm, rewards[row, origin], created)
                    if hop < ttls[row, origin] and not is_dropped and not (rules.absorb and arm_sets[w, arm]):
                        enqueue_message(next_queue, w, origin, created, u)
            lengths[current_queue, u] = 0

        for v in range(num_agents):
            if active[v] and touched[v]:
                contacts += 1
                touched[v] = False
    return RelayResult(pulls, counts, messages, contacts)


class ForgettingUCB:
    """Discounted or sliding-window UCB, which recomputes the weight of every sample from its age for each choice."""

    def __init__(self, arm_sets, exploration, discount=1.0, window=None):
        self.arm_sets, self.exploration, self.discount, self.window = arm_sets, exploration, discount, window
        self.samples = [[] for _ in arm_sets]

    def add_sample(self, agent, arm, reward, created):
        self.samples[agent].append((arm, reward, created))

    def choose(self, agent, time, pull_count):
        counts, sums = np.zeros((2, self.arm_sets.shape[1]))
        for arm, reward, created in self.samples[agent]:
            weight = self.discount ** (time - created - 1) * (self.window is None or time - created <= self.window)
            counts[arm] += weight
            sums[arm] += weight * reward
        level = self.exploration * log(max(counts.sum() if self.window is None else min(pull_count, self.window), 1))
        arms = np.flatnonzero(self.arm_sets[agent])
        return max(arms, key=lambda k: sums[k] / counts[k] + sqrt(level / counts[k]) if counts[k] else inf)
