"""Musical Chairs, SIC-MMAB and MCTopM, with each agent as a generator that yields an arm and receives its `Feedback`.

An agent shares no object with another, so these references can coordinate only through collisions.
"""

import itertools
from math import ceil, e, floor, inf, log, log2, sqrt
from typing import NamedTuple

import numpy as np

from tests.reference.draws import draw_activity, draw_uniform


class Feedback(NamedTuple):
    time: int
    reward: float
    has_collided: bool
    sensed_reward: float


class AgentContext(NamedTuple):
    """What one agent knows before its first pull. `arms` lists its arm set."""

    draws: object
    index: int
    arms: list
    horizon: int

    def draw_arm(self, time, candidates):
        return candidates[int(draw_uniform(self.draws, "arm", time, self.index, 0) * len(candidates))]

    def sort_arms(self, scores):
        ranks = self.draws.draw_tie_ranks(self.index, max(self.arms) + 1)
        return sorted(self.arms, key=lambda arm: (-scores[arm], ranks[arm]))


def simulate_agents(create_agent, draws, draw_reward, num_agents, arms, horizon, schedule=None):
    """Return the pulled arms [round, agent], with -1 for an inactive agent.

    An agent yields an arm, or a function from the round of its next pull to an arm.
    """
    agents = [create_agent(AgentContext(draws, index, list(arms), horizon)) for index in range(num_agents)]
    choices, pulls = [next(agent) for agent in agents], np.full((horizon, num_agents), -1)
    online, active = np.ones((2, num_agents), bool)
    for time in range(horizon):
        if schedule is not None:
            draw_activity(draws, schedule, time, online, active)
        for index in np.flatnonzero(active):
            pulls[time, index] = choices[index](time) if callable(choices[index]) else choices[index]
        for index in np.flatnonzero(active):
            arm = int(pulls[time, index])
            has_collided, reward = bool((pulls[time] == arm).sum() > 1), draw_reward(time, index, arm)
            choices[index] = agents[index].send(Feedback(time, 0 if has_collided else reward, has_collided, reward))
    return pulls


def pull_uniformly(context, candidates):
    """Pull one random arm, and return it with its feedback."""
    feedback = yield lambda time: context.draw_arm(time, candidates)
    return context.draw_arm(feedback.time, candidates), feedback


def pull_forever(arm):
    while True:
        yield arm


def run_musical_chairs(context, learning_rounds):
    num_arms, rewards, collision_count = len(context.arms), {arm: [] for arm in context.arms}, 0
    for _ in range(learning_rounds):
        arm, feedback = yield from pull_uniformly(context, context.arms)
        if feedback.has_collided:
            collision_count += 1
        else:
            rewards[arm].append(feedback.reward)
    num_agents = num_arms
    if collision_count < learning_rounds and num_arms > 1:
        num_agents = min(num_arms, round(1 + log(1 - collision_count / learning_rounds) / log(1 - 1 / num_arms)))
    means = {arm: sum(samples) / len(samples) if samples else -inf for arm, samples in rewards.items()}
    while True:
        arm, feedback = yield from pull_uniformly(context, context.sort_arms(means)[:num_agents])
        if not feedback.has_collided:
            yield from pull_forever(arm)


def run_mc_top_m(context, num_agents, exploration=0.5, scale=1.0):
    counts, sums, indices = (dict.fromkeys(context.arms, value) for value in (0, 0, inf))
    arm, is_fixed = context.draw_arm(0, context.sort_arms(indices)[:num_agents]), False
    while True:
        feedback = yield arm
        counts[arm], sums[arm] = counts[arm] + 1, sums[arm] + feedback.sensed_reward
        old_indices = indices
        indices = {
            k: sums[k] / n + scale * sqrt(exploration * log(context.horizon) / n) if n else inf
            for k, n in counts.items()
        }
        top_arms = context.sort_arms(indices)[:num_agents]
        if arm not in top_arms:
            candidates = [k for k in top_arms if old_indices[k] <= old_indices[arm]]
            arm, is_fixed = context.draw_arm(feedback.time + 1, candidates), False
        elif feedback.has_collided and not is_fixed:
            arm = context.draw_arm(feedback.time + 1, top_arms)
        else:
            is_fixed = True


def initialize_sic_mmab(context, fixation_rounds):
    """Return the agent's rank and its estimate of the number of agents."""
    arms, arm, is_fixed = context.arms, None, False
    for _ in range(fixation_rounds):
        if is_fixed:
            yield arm
        else:
            arm, feedback = yield from pull_uniformly(context, arms)
            is_fixed = not feedback.has_collided
    external_rank, rank, num_agents = arms.index(arm), 0, 1
    for _ in range(2 * external_rank):
        has_collided = (yield arm).has_collided
        rank, num_agents = rank + has_collided, num_agents + has_collided
    for step in range(1, 2 * (len(arms) - external_rank) + 1):
        num_agents += (yield arms[(external_rank + step) % len(arms)]).has_collided
    num_agents = min(num_agents, len(arms))
    return min(rank, num_agents - 1), num_agents


def exchange_sums(own_sums, arms, rank, num_agents, bit_count):
    """Send `own_sums` to each other agent, and return the sums of all agents."""
    totals = dict(own_sums)
    for (sender, receiver), arm, bit in itertools.product(
        itertools.permutations(range(num_agents), 2), arms, range(bit_count)
    ):
        if sender == rank:
            yield arms[receiver if own_sums[arm] // 2**bit % 2 else rank]
        elif (yield arms[rank]).has_collided:
            totals[arm] += 2**bit
    return totals


def run_sic_mmab(context, exploration=2.0, fixation_rounds=None, bounds=(0, 1)):
    arms, log_horizon = context.arms, log(context.horizon)
    rank, num_agents = yield from initialize_sic_mmab(context, fixation_rounds or ceil(e * len(arms) * log_horizon))
    pooled_sums, pooled_count = dict.fromkeys(arms, 0), 0
    for phase in itertools.count(ceil(log2(num_agents))):
        sums = dict.fromkeys(arms, 0)
        for step in range(len(arms) * 2 ** (phase + 1)):
            arm = arms[(rank + step) % len(arms)]
            feedback = yield arm
            sums[arm] += min(max((feedback.reward - bounds[0]) / (bounds[1] - bounds[0]), 0), 1)
        for arm in arms:
            is_rounded_up = draw_uniform(context.draws, "rounding", feedback.time, context.index, arm) < sums[arm] % 1
            sums[arm] = floor(sums[arm]) + is_rounded_up

        totals = yield from exchange_sums(sums, arms, rank, num_agents, phase + 2)
        pooled_sums = {arm: pooled_sums[arm] + totals[arm] for arm in arms}
        pooled_count += num_agents * 2 ** (phase + 1)

        radius = sqrt(exploration * log_horizon / pooled_count)
        lower, upper = ({k: pooled_sums[k] / pooled_count + sign * radius for k in arms} for sign in (-1, 1))
        rejected = [k for k in arms if sum(lower[j] > upper[k] for j in arms) >= num_agents]
        accepted = [k for k in arms if sum(upper[j] < lower[k] for j in arms) >= len(arms) - num_agents]
        if rank < len(accepted):
            yield from pull_forever(accepted[rank])
        arms = [k for k in arms if k not in rejected + accepted]
        rank, num_agents = rank - len(accepted), num_agents - len(accepted)
