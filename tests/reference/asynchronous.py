"""The asynchronous algorithms on Bernoulli arms, simulated one agent and one message at a time.

Each returns the pulls [agent, arm] and the totals (messages, contacts, scalars), and breaks ties by the lowest index.
`schedule` contains the parameters of the agents' activity; see `draw_activity`.
"""

from math import inf, log, sqrt

import numpy as np
from numba.extending import register_jitable

from tests.reference.classical import compute_kl
from tests.reference.draws import draw_activity, draw_bernoulli, draw_uniform, sample_index

SILENT, BROADCAST, ON_DEMAND = 0, 1, 2
OWN, KNOWN, ROUND = 0, 1, 2
MESSAGES, CONTACTS, SCALARS = 0, 1, 2


@register_jitable(inline="always")
def create_agent_flags(num_agents):
    """Return the initial masks of the agents that are online, are active, and have uncounted traffic."""
    return np.ones(num_agents, np.bool_), np.zeros(num_agents, np.bool_), np.zeros(num_agents, np.bool_)


@register_jitable(inline="always")
def count_traffic(totals, touched, sender, receiver, messages, scalars):
    totals[MESSAGES] += messages
    totals[SCALARS] += scalars
    touched[sender] = touched[receiver] = True


@register_jitable(inline="always")
def count_contacts(totals, touched, active):
    for agent in range(len(active)):
        if active[agent] and touched[agent]:
            totals[CONTACTS] += 1
            touched[agent] = False


@register_jitable(inline="always")
def mark_dominated_arms(marks, candidates, counts, sums, level):
    """Set `marks` for the candidates whose interval lies below another's, and return whether there are any."""
    best_lower, has_marks = -inf, False
    for k in range(len(counts)):
        if candidates[k] and counts[k] > 0:
            best_lower = max(best_lower, sums[k] / counts[k] - sqrt(level / counts[k]))
    for k in range(len(counts)):
        if candidates[k] and counts[k] > 0 and sums[k] / counts[k] + sqrt(level / counts[k]) < best_lower:
            marks[k] = has_marks = True
    return has_marks


@register_jitable
def remove_shared_candidates(candidates, marks, totals, touched):
    """Remove the arms in `marks` [agent, arm]. If no candidate would remain, apply only the first nonempty row."""
    removed = marks.sum(axis=0) > 0
    if not (candidates & ~removed).any():
        removed = marks[(marks.sum(axis=1) > 0).argmax()].copy()
    for k in np.flatnonzero(removed):
        candidates[k] = False
        for other in range(1, len(touched)):
            count_traffic(totals, touched, 0, other, 1, 1)
    marks[:] = False


def simulate_cooperative(source, means, schedule, horizon, eliminate, a, clock, protocol, growth, links, arm_sets):
    """UCB or elimination with the radius sqrt(a ln t / 2n). A message multiplies its threshold by `growth`."""
    num_agents, num_arms = arm_sets.shape
    online, active, touched = create_agent_flags(num_agents)
    pulls, totals, arms = np.zeros(arm_sets.shape, np.int64), np.zeros(3, np.int64), np.zeros(num_agents, np.int64)
    counts, sums, pull_counts = np.zeros(arm_sets.shape), np.zeros(arm_sets.shape), np.zeros(num_agents)
    buffer_shape = num_agents, num_agents, num_arms
    buffer_counts, buffer_sums = np.zeros(buffer_shape), np.zeros(buffer_shape)
    buffer_sizes, thresholds = np.zeros(links.shape, np.int64), np.ones(links.shape, np.int64)
    is_requested = links.copy()
    candidates, marks, set_sizes = arm_sets.copy(), np.zeros(arm_sets.shape, np.bool_), arm_sets.sum(axis=1)
    is_complete = links.sum() == num_agents * (num_agents - 1)
    shares_candidates = protocol != SILENT and is_complete and (arm_sets == arm_sets[0]).all()
    candidate_counts = set_sizes.copy()

    def send_buffer(x, y):
        for k in range(num_arms):
            counts[y, k] += buffer_counts[x, y, k]
            sums[y, k] += buffer_sums[x, y, k]
            buffer_counts[x, y, k] = buffer_sums[x, y, k] = 0
        count_traffic(totals, touched, x, y, 1, min(2 * buffer_sizes[x, y], 3 * set_sizes[x]))
        buffer_sizes[x, y] = 0
        thresholds[x, y] *= growth

    def compute_level(m, t):
        time = pull_counts[m] if clock == OWN else t + 1.0
        if clock == KNOWN:
            time = 0.0
            for k in range(num_arms):
                time += counts[m, k] if arm_sets[m, k] else 0.0
        return a * log(max(time, 1.0)) / 2

    for t in range(horizon):
        draw_activity(source, schedule, t, online, active)
        has_marks = False
        for m in range(num_agents):
            if eliminate and active[m] and candidate_counts[m] > 1:
                has_marks |= mark_dominated_arms(marks[m], candidates[m], counts[m], sums[m], compute_level(m, t))
        if has_marks:
            if shares_candidates:
                remove_shared_candidates(candidates[0], marks, totals, touched)
                candidates[:] = candidates[0].copy()
            candidates &= ~marks
            candidate_counts[:] = candidates.sum(axis=1)

        for m in range(num_agents):
            if active[m]:
                max_score, level = -inf, 0.0 if eliminate else compute_level(m, t)
                for k in range(num_arms):
                    if candidates[m, k]:
                        n = counts[m, k]
                        score = -n if eliminate else sums[m, k] / n + sqrt(level / n) if n > 0 else inf
                        if score > max_score:
                            max_score, arms[m] = score, k

        for x in range(num_agents):
            if not active[x]:
                continue
            arm, reward = arms[x], draw_bernoulli(source, means, t, x, arms[x])
            pulls[x, arm] += 1
            pull_counts[x] += 1
            counts[x, arm] += 1
            sums[x, arm] += reward
            if protocol == SILENT or (eliminate and candidate_counts[x] == 1):
                continue
            for y in range(num_agents):
                if links[x, y]:
                    buffer_counts[x, y, arm] += 1
                    buffer_sums[x, y, arm] += reward
                    buffer_sizes[x, y] += 1
                    if buffer_sizes[x, y] >= thresholds[x, y] and (protocol == BROADCAST or is_requested[x, y]):
                        send_buffer(x, y)
                        if protocol == ON_DEMAND and buffer_sizes[y, x] >= thresholds[y, x]:
                            send_buffer(y, x)
                        elif protocol == ON_DEMAND:
                            is_requested[x, y], is_requested[y, x] = False, True
        count_contacts(totals, touched, active)
    return pulls, totals


def simulate_se_aac_odc(source, means, schedule, horizon, alpha, c, lookahead, lend_tokens):
    """The radius is sqrt(c ln T / n). Also returns the number of syncs."""
    num_agents, num_arms = schedule.shape[1], len(means)
    online, active, touched = create_agent_flags(num_agents)
    pulls, totals = np.zeros((num_agents, num_arms), np.int64), np.zeros(3, np.int64)
    arms, pooled_counts, pooled_sums = np.zeros(num_agents, np.int64), np.zeros(num_arms), np.zeros(num_arms)
    counts, sums = np.zeros(num_arms), np.zeros(num_arms)
    unpooled_counts, unpooled_sums = np.zeros(pulls.shape), np.zeros(pulls.shape)
    marks = np.zeros(pulls.shape, np.bool_)
    has_token = np.ones((num_agents, num_agents), np.bool_)
    has_pending_update = np.zeros((num_agents, num_agents), np.bool_)
    candidates, cursors = np.ones(num_arms, np.bool_), np.arange(num_agents) % num_arms
    level, syncs, candidate_count = c * log(horizon), 0, num_arms

    for t in range(horizon):
        draw_activity(source, schedule, t, online, active)
        for y in range(num_agents):
            if active[y] and candidate_count > 1:
                for m in range(num_agents):
                    if not has_token[m, y]:
                        has_token[m, y] = True
                        count_traffic(totals, touched, y, m, 1, 0)
                        if has_pending_update[m, y]:
                            has_pending_update[m, y] = False
                            count_traffic(totals, touched, m, y, 1, 3 * num_arms)

        for m in range(num_agents):
            if active[m]:
                k = cursors[m]
                while not candidates[k]:
                    k = (k + 1) % num_arms
                arms[m], cursors[m] = k, (k + 1) % num_arms if candidate_count > 1 else k
                pulls[m, k] += 1
                if candidate_count > 1:
                    unpooled_counts[m, k] += 1
                    unpooled_sums[m, k] += draw_bernoulli(source, means, t, m, k)

        has_marks = False
        for m in range(num_agents):
            k = arms[m]
            if (
                active[m]
                and candidate_count > 1
                and pooled_counts[k] + lookahead * unpooled_counts[m, k] >= alpha**2 * max(pooled_counts[k], level)
            ):
                syncs += 1
                pooled_counts[k] += unpooled_counts[:, k].sum()
                pooled_sums[k] += unpooled_sums[:, k].sum()
                unpooled_counts[:, k] = unpooled_sums[:, k] = 0
                for y in range(num_agents):
                    if y != m and has_token[m, y]:
                        count_traffic(totals, touched, m, y, 3, 1 + 3 * num_arms + 3)
                        has_token[m, y] = not lend_tokens
                    elif y != m:
                        has_pending_update[m, y] = True
        for m in range(num_agents):
            if active[m] and candidate_count > 1:
                for k in range(num_arms):
                    counts[k], sums[k] = pooled_counts[k] + unpooled_counts[m, k], pooled_sums[k] + unpooled_sums[m, k]
                has_marks |= mark_dominated_arms(marks[m], candidates, counts, sums, level)
        if has_marks:
            remove_shared_candidates(candidates, marks, totals, touched)
            candidate_count = candidates.sum()
        count_contacts(totals, touched, active)
    return pulls, totals, syncs


@register_jitable
def compute_leader_probabilities(losses, batch, probabilities):
    """Write the Tsallis-INF distribution to `probabilities`, with four Newton steps for the normaliser `z`."""
    min_loss, z = losses.min(), 1.0
    for _ in range(4):
        g, h = 0.0, 0.0
        for m in range(len(losses)):
            root = 1 / ((losses[m] - min_loss) / sqrt(batch) + z)
            g, h = g + root**2, h + root**3
        z += g * (sqrt(g) - 1) / h
    for m in range(len(losses)):
        probabilities[m] = 1 / ((losses[m] - min_loss) / sqrt(batch) + z) ** 2
    probabilities /= probabilities.sum()


def simulate_lf_relay(source, means, schedule, horizon, batches, fixed_leader):
    """A negative `fixed_leader` enables elections. Also returns the numbers of leader pulls and of handovers."""
    num_agents, num_arms = schedule.shape[1], len(means)
    online, active, touched = create_agent_flags(num_agents)
    pulls, totals = np.zeros((num_agents, num_arms), np.int64), np.zeros(3, np.int64)
    underexplored = np.zeros(num_arms, np.int64)
    counts, sums, averages = np.zeros(num_arms), np.zeros(num_arms), np.zeros(num_arms)
    losses, probabilities, batch_length = np.zeros(num_agents), np.zeros(num_agents), -(-horizon // batches)
    recommended, leader, inactive_rounds, leader_pulls, handovers = 0, max(fixed_leader, 0), 0, 0, 0

    for t in range(horizon):
        draw_activity(source, schedule, t, online, active)
        if fixed_leader < 0 and t % batch_length == 0:
            if t > 0:
                losses[leader] += inactive_rounds / batch_length / probabilities[leader]
            compute_leader_probabilities(losses, t // batch_length + 1, probabilities)
            next_leader = sample_index(probabilities, draw_uniform(source, "election", t, 0, 0))
            if t > 0 and next_leader != leader:
                handovers += 1
                count_traffic(totals, touched, leader, next_leader, 1, 3 * num_arms + num_agents + 2)
            leader, inactive_rounds = next_leader, 0

        for m in range(num_agents):
            if active[m] and m != leader:
                pulls[m, recommended] += 1
        if not active[leader]:
            inactive_rounds += 1
        else:
            leader_pulls += 1
            level, underexplored_count = log(max(leader_pulls, 3)) + 4 * log(log(max(leader_pulls, 3))), 0
            best_mean = min(max(averages[recommended], 1e-6), 1 - 1e-6)
            for k in range(num_arms):
                if (
                    k != recommended
                    and counts[k] * compute_kl(min(max(averages[k], 1e-6), 1 - 1e-6), best_mean) < level
                ):
                    underexplored[underexplored_count] = k
                    underexplored_count += 1
            draw = draw_uniform(source, "exploration", t, 0, 0)
            is_exploring = draw < 0.5 and underexplored_count > 0
            arm = underexplored[int(2 * draw * underexplored_count)] if is_exploring else recommended
            pulls[leader, arm] += 1
            counts[arm] += 1
            sums[arm] += draw_bernoulli(source, means, t, leader, arm)
            averages[arm] = sums[arm] / counts[arm]
            best = averages.argmax()
            if averages[best] > averages[recommended]:
                recommended = best
                for m in range(num_agents):
                    if m != leader:
                        count_traffic(totals, touched, leader, m, 1, 1)
        count_contacts(totals, touched, active)
    return pulls, totals, leader_pulls, handovers
