"""The corruption-robust algorithms, transcribed from their pseudo-code, and loops that simulate them.

A learner is a generator. It yields the length and the probabilities [M, K] of an epoch, and is sent the epoch's reward
sums and pull counts [M, K]. `mask` is the arm sets, `c` is the multiplier, and other single letters are the papers'.
"""

from math import ceil, inf, log, sqrt

import numpy as np
from numba.extending import register_jitable

from tests.reference.draws import draw_bernoulli, draw_uniform, sample_index

DELTA = 0.1


def generate_draa_epochs(mask, horizon, c=64.0, naive=False, repaired=False):
    (num_agents, num_arms), holder_counts = mask.shape, mask.sum(0)
    lam, min_holder_count = c * log(8 * num_arms * num_agents * log(horizon) / DELTA), holder_counts.min()
    gaps, r, r_max = np.ones(mask.shape), np.ones(num_arms), np.full((num_agents, 1), 15 / 16)
    for m in range(1, 99):
        length = ceil(lam * num_arms * 4 ** (m - 1) / min_holder_count)
        margin = 2.0 ** -(m + 2) * sqrt(min_holder_count / num_agents)
        active = mask & (r_max - r < margin - (0 if repaired else 3 / 128))
        for agent in np.flatnonzero(~active.any(1)):
            active[agent] = mask[agent] & (r == r[mask[agent]].max())
        weights = mask / gaps**2 / (mask / gaps**2).sum(1, keepdims=True)
        p = 4.0**-m * weights * (min_holder_count / holder_counts) * (mask.sum(1, keepdims=True) / num_arms)
        p = (mask & ~active) * (lam / (holder_counts * length * gaps**2) if repaired else p)
        p += active * (1 - p.sum(1, keepdims=True)) / active.sum(1, keepdims=True)
        sums, _ = yield length, p
        if naive:
            r = sums.sum(0) / (length * p.sum(0))
        else:
            r = (sums / np.where(mask, p, 1)).sum(0) / (holder_counts * length)
        r_max = np.where(mask, r - gaps / 16, -inf).max(1, keepdims=True)
        gaps = np.maximum(2.0**-m, r_max - r) if repaired else np.maximum(1 / 8, r_max - r + 3 / 128)


def generate_barbar_epochs(mask, horizon, c=1.0):
    """`mask` has a single row."""
    arm_set = mask[0]
    lam, gaps = c * log(8 * arm_set.sum() * log(horizon, 2) / DELTA), np.ones(arm_set.sum())
    for m in range(1, 99):
        n, p = lam / gaps**2, np.zeros(mask.shape)
        length, p[0, arm_set] = ceil(n.sum()), n / n.sum()
        sums, _ = yield length, p
        r = sums[0, arm_set] / (p[0, arm_set] * length)
        gaps = np.maximum(2.0**-m, (r - gaps / 16).max() - r)


def generate_cbarc_epochs(mask, horizon, ranks, c=4.0):
    num_agents, num_arms = mask.shape
    h, lam = ceil(num_arms / num_agents), c * log(8 * num_arms * log(horizon, 4) / DELTA)
    active, b, gaps = np.ones(num_arms, bool), np.argmin(ranks), np.ones(num_arms)
    for m in range(1, 99):
        g, p = 2.0 ** (1 - m), np.zeros(mask.shape)
        gaps[active], length = g, ceil(lam * (h + 1) / g**2)
        for agent in range(num_agents):
            allocated = {(agent * h + j) % num_arms for j in range(h)} | {b}
            for k in allocated:
                p[agent, k] = 0 if active[k] else (g / gaps[k]) ** 2 / (h + 1)
            active_allocated = [k for k in allocated if active[k]]
            p[agent, active_allocated] = (1 - p[agent].sum()) / len(active_allocated)
        sums, _ = yield length, p
        r = np.minimum(1, sums.sum(0) / (length * p.sum(0)))
        is_candidate, score = active | (r[active].max() - r < 2 * gaps / 7), r + gaps / 7
        b = max(np.flatnonzero(is_candidate), key=lambda k: (score[k], -ranks[k]))
        is_deactivated = is_candidate & (score[b] - r > g) & (np.arange(num_arms) != b)
        active, gaps[is_deactivated] = is_candidate & ~is_deactivated, g


def generate_ma_barbat_epochs(mask, horizon, ranks, c=1.0):
    num_agents, num_arms = mask.shape
    gaps, r = np.ones(num_arms), np.zeros(num_arms)
    for m in range(1, 99):
        lam = c * log(4 * num_agents * num_arms**2 * (m + 4) * 4 ** (m + 4) * log(num_agents * num_arms))
        length = ceil(num_arms * lam * 4 ** (m - 1) / num_agents)
        b = max(range(num_arms), key=lambda k: (r[k], -ranks[k]))
        n = lam / (num_agents * gaps**2)
        n[b] = length - np.delete(n, b).sum()
        sums, _ = yield length, np.tile(n / length, (num_agents, 1))
        r = np.minimum(1, sums.sum(0) / (num_agents * n))
        gaps = np.maximum(2.0**-m, (r - np.sqrt(lam / (num_agents * n)) / 8).max() - r)


def generate_tsallis_epochs(mask, horizon):
    losses, t = np.zeros(mask.shape[1]), 0
    while True:
        n, w = max(1, min(t // 50, horizon - t)), np.zeros(mask.shape)
        eta = 4 * sqrt(mask.sum(0).min() / (t + n))
        for agent, arm_set in enumerate(mask):
            z, x = losses[arm_set] - losses[arm_set].min(), -2 / eta
            for _ in range(15):
                weights = (2 / (eta * (z - x))) ** 2
                x -= (weights.sum() - 1) / (eta * (weights**1.5).sum())
            w[agent, arm_set] = weights / weights.sum()
        sums, pulls = yield n, w
        baseline = np.where(w.sum(0) >= 16 / (t + n), 0.5, 0)
        losses += n * baseline + ((pulls - sums).sum(0) - baseline * pulls.sum(0)) / w.sum(0)
        t += n


class Adversary:
    """The built-in adversary `name` with its budget. `first` and `second` are its two timing parameters, if any."""

    def __init__(self, name, budget=inf, victims=None, exact=False, first=0, second=0):
        vars(self).update(locals(), spent=0, last_arms={})

    def draw_rewards(self, source, t, means, mask, arms):
        """Return the rewards [M, K] of round `t` after corruption. The pulled `arms` affect only later rounds."""
        rewards, requested = np.zeros(mask.shape), self.spent
        for agent, arm_set in enumerate(mask):
            ranked_arms = sorted(np.flatnonzero(arm_set), key=lambda k: means[k])
            x = np.array([draw_bernoulli(source, means, t, agent, k) if arm_set[k] else 0 for k in range(len(means))])
            y, is_targeted = x.copy(), self.victims is None or agent in self.victims
            if self.name == "Flip":
                y = arm_set - x
                is_targeted &= t < self.first or draw_uniform(source, "attack", t, agent, 0) < self.second
            elif self.name == "Erase":
                y = 0 * x
                is_targeted &= self.first <= t < self.second
            elif self.name == "Lure":
                y = np.array([k in ranked_arms[:2] for k in range(len(means))])
            else:
                y[ranked_arms[-1]] = 0
                is_targeted &= self.name == "Suppress" or self.last_arms.get(agent) == ranked_arms[-1]
            cost = is_targeted * (abs(y - x).max() if self.exact else 1)
            requested += cost
            is_attacked = is_targeted and requested <= self.budget
            self.spent, rewards[agent] = self.spent + is_attacked * cost, y if is_attacked else x
        self.last_arms = dict(enumerate(arms))
        return rewards


class PostActionAdversary:
    """The built-in post-action adversary `name` with its budget. `margin` and `target` are those of `OracleAttack`."""

    def __init__(self, name, budget=inf, victims=None, margin=0, target=None):
        vars(self).update(locals(), spent=0)

    def draw_rewards(self, source, t, means, mask, arms):
        """Return the rewards [M, K] of round `t` after corruption. Only those of the pulled `arms` are drawn."""
        rewards, requested = np.zeros(mask.shape), self.spent
        for agent, arm in enumerate(arms):
            ranked_arms = sorted(np.flatnonzero(mask[agent]), key=lambda k: means[k])
            if self.name == "SuppressPulled":
                is_zeroed = arm == ranked_arms[-1]
            else:
                target = ranked_arms[0] if self.target is None else self.target
                excess = max(0, means[arm] - means[target] + self.margin)
                is_zeroed = arm != target and 1 - draw_uniform(source, "attack", t, agent, 0) <= excess / means[arm]
            x = draw_bernoulli(source, means, t, agent, arm)
            y = 0 if is_zeroed and (self.victims is None or agent in self.victims) else x
            requested += abs(y - x)
            rewards[agent, arm] = y if requested <= self.budget else x
            self.spent += abs(rewards[agent, arm] - x)
        return rewards


def run_round_by_round(source, learners, means, mask, horizon, adversary):
    """Simulate one learner for all agents, or one per agent. Return the pulls and each learner's completed epochs."""
    groups = np.array_split(np.arange(len(mask)), len(learners))
    ends, probabilities = map(list, zip(*map(next, learners), strict=True))
    pulls, epoch_pulls, sums, epochs = *np.zeros((3, *mask.shape)), [0] * len(learners)
    for t in range(horizon):
        arms = [
            sample_index(p, draw_uniform(source, "choice", t, agent, 0))
            for agent, p in enumerate(np.vstack(probabilities))
        ]
        rewards = adversary.draw_rewards(source, t, means, mask, arms)
        for index, group in enumerate(groups):
            for agent in group:
                arm = arms[agent]
                pulls[agent, arm] += 1
                epoch_pulls[agent, arm] += 1
                sums[agent, arm] += rewards[agent, arm]
            if t + 1 == ends[index]:
                length, probabilities[index] = learners[index].send((sums[group], epoch_pulls[group]))
                ends[index], epochs[index], sums[group], epoch_pulls[group] = t + 1 + length, epochs[index] + 1, 0, 0
    return pulls, epochs


def run_in_segments(generator, run_segment, create_learner, means, mask, horizon, flipped_rounds, probability):
    """Simulate `Flip` in segments that end with an epoch or at round `flipped_rounds`. Return the pulls [M, K]."""
    learner, pulls, t = create_learner(mask, horizon), np.zeros(mask.shape), 0
    length, p = next(learner)
    while t < horizon:
        end, sums, epoch_pulls = t + length, np.zeros(mask.shape), np.zeros(mask.shape)
        while t < min(end, horizon):
            stop = min(end, horizon, flipped_rounds if t < flipped_rounds else inf)
            run_segment(generator, stop - t, p, means, 1.0 if t < flipped_rounds else probability, sums, epoch_pulls)
            t = stop
        pulls += epoch_pulls
        if t == end:
            length, p = learner.send((sums, epoch_pulls))
    return pulls


def run_segment_in_one_draw(generator, rounds, p, means, flip_probability, sums, pulls):
    """Add the totals of a segment to `sums` and `pulls`, from one multinomial and one binomial draw."""
    counts = generator.multinomial(rounds, p)
    pulls += counts
    sums += generator.binomial(counts, flip_probability + (1 - 2 * flip_probability) * means)


def run_segment_by_rounds(generator, rounds, p, means, flip_probability, sums, pulls):
    """Add the totals of a segment to `sums` and `pulls`, with one CDF search and one reward per pull, for Numba."""
    for agent in range(len(p)):
        cdf = np.cumsum(p[agent])
        for _ in range(rounds):
            arm = np.searchsorted(cdf, generator.random() * cdf[-1])
            pulls[agent, arm] += 1
            sums[agent, arm] += (generator.random() < means[arm]) != (generator.random() < flip_probability)


@register_jitable(inline="always")
def draw_flipped_reward(source, means, t, agent, arm, flipped_rounds, probability):
    reward = draw_bernoulli(source, means, t, agent, arm)
    return 1 - reward if t < flipped_rounds or draw_uniform(source, "attack", t, agent, 0) < probability else reward


def run_co_ucb_or_aae(source, means, mask, horizon, orders, eliminate, alpha, flipped_rounds, probability):
    """Simulate CO-UCB, or CO-AAE if `eliminate`. Return the pulls [M, K] and the number of messages.

    Each row of `orders` starts with that agent's arms, in tie-breaking order.
    """
    num_agents, num_arms = mask.shape
    counts, sums, pulls, messages = np.zeros(num_arms), np.zeros(num_arms), np.zeros(mask.shape), 0
    estimates, widths, uppers = np.zeros(num_arms), np.zeros(num_arms), np.zeros(num_arms)
    candidates, chosen = mask.copy(), np.zeros(num_agents, np.int64)
    sizes, holder_counts = mask.sum(axis=1), mask.sum(axis=0)
    candidate_counts = sizes.copy()
    for t in range(horizon):
        scale = sqrt(alpha * log(t + 1) / 2)
        for k in range(num_arms):
            uppers[k] = estimates[k] + scale * widths[k] if counts[k] else inf
        for agent in range(num_agents):
            if eliminate:
                lowers = np.where(candidates[agent] & (counts > 0), estimates - scale * widths, -inf)
                candidates[agent] &= uppers >= lowers.max()
                candidate_counts[agent] = candidates[agent].sum()
            max_score = -inf
            for rank in range(sizes[agent]):
                k = orders[agent, rank]
                score = (-counts[k] if candidates[agent, k] else -inf) if eliminate else uppers[k]
                if score > max_score:
                    max_score, chosen[agent] = score, k
        for agent in range(num_agents):
            k = chosen[agent]
            pulls[agent, k] += 1
            if not eliminate or candidate_counts[agent] > 1:
                counts[k] += 1
                sums[k] += draw_flipped_reward(source, means, t, agent, k, flipped_rounds, probability)
                estimates[k], widths[k] = sums[k] / counts[k], 1 / sqrt(counts[k])
                messages += ((candidates[:, k] & (candidate_counts > 1)).sum() if eliminate else holder_counts[k]) - 1
    return pulls, messages
