"""Best-quantile identification algorithms, transcribed from their pseudo-code."""

import bisect
import heapq
from math import atan, ceil, floor, inf, log, log2, pi, sqrt
from statistics import NormalDist

import numpy as np
from numba.extending import overload, register_jitable

WALK, BISECT = 0, 1


@register_jitable
def compute_block_size(level, margin, z):
    """Return the number of queries with which a block resolves `level` to within `margin`, at the z-score `z`."""
    y = min(max(0.5, level - margin), level + margin)
    return ceil((z * z * y * (1 - y) / (margin * margin) + 2 / margin) * (1 - 1e-15))


def compute_upper_normal_quantile(probability):
    return -NormalDist().inv_cdf(probability)


@overload(compute_upper_normal_quantile)
def _compute_normal_quantile_by_newton(probability):
    from math import erfc, exp

    def solve(probability):
        z = sqrt(-2 * log(probability))
        for _ in range(5):
            tail = erfc(z / sqrt(2)) / 2
            z += log(tail / probability) * tail * sqrt(2 * pi) * exp(z * z / 2)
        return z

    return solve


def is_block_high(source, arms, arm, threshold, queries, needed, address):
    """Return whether at least `needed` of `queries` rewards are at most `threshold`.

    In Python, `source` is a function. Under Numba it is a generator, and `arms` is the Cauchy medians and scale.
    """
    return source(arm, threshold, queries, needed, address)


@overload(is_block_high, inline="always")
def _draw_block_from_generator(source, arms, arm, threshold, queries, needed, address):
    def draw(source, arms, arm, threshold, queries, needed, address):
        return source.beta(needed, queries + 1 - needed) <= 0.5 + atan((threshold - arms[0][arm]) / arms[1]) / pi

    return draw


@register_jitable
def plan_search(method, size, level, margin, failure):
    """Return the depth of a search, its steps, the queries per block, the ones that read high, and the total pulls."""
    depth = ceil(log2(size))
    steps = ceil(1.27 * depth + 2.03 * log(1 / failure)) if method == WALK else 0
    queries = compute_block_size(
        level, margin, 2.5 if method == WALK else compute_upper_normal_quantile(failure / depth)
    )
    return depth, steps, queries, ceil(queries * level * (1 - 1e-15)), queries * (2 * steps if steps else depth)


@register_jitable
def run_search(source, arms, arm, size, spacing, depth, steps, queries, needed, time, side):
    """Return a grid point from bisection if `steps` is 0, and otherwise the median vote of a walk on the tree."""

    def is_high(point, block_index):
        if point == 0 or point >= size:
            return point > 0
        return is_block_high(source, arms, arm, (point - 1) * spacing, queries, needed, (time, block_index, side))

    start, width = 0, 2**depth
    if steps == 0:
        for block_index in range(depth):
            width //= 2
            if not is_high(start + width, block_index):
                start += width
        return start
    votes, count = np.empty(steps, np.int64), 0
    for step in range(steps):
        middle = start + width // 2
        is_left = is_high(middle, 2 * step)
        end = start if is_left else start + width
        if is_high(end, 2 * step + 1) == is_left:
            votes[count], count, width = end, count + 1, 2 * width
            start -= start % width
        elif width == 1:
            votes[count], count = start, count + 1
        else:
            start, width = start if is_left else middle, width // 2
    return np.sort(votes[:count])[(count - 1) // 2]


def run_one_bit(source, arms, num_arms, methods, q, epsilon, delta, upper, c):
    """Return the pulls per arm, the answer, the rounds and the intervals. A search uses the cheapest of `methods`."""
    n = ceil((c + 1) * upper / epsilon * (1 - 1e-12))
    low, high, active = np.zeros(num_arms, np.int64), np.full(num_arms, n), np.ones(num_arms, np.bool_)
    pulls, points = np.zeros(num_arms, np.int64), np.zeros((2, num_arms), np.int64)
    for t in range(30):
        answer = -1
        for k in range(num_arms):
            max_high = -1
            for a in range(num_arms):
                max_high = max(max_high, high[a]) if active[a] and a != k else max_high
            if active[k] and low[k] >= max_high - (c + 1) and (answer < 0 or low[k] > low[answer]):
                answer = k
        if answer >= 0:
            break
        width = min(q, 1 - q) / 2**t
        for side in range(2):
            arguments = n + 2, q + (side - 0.5) * width, width / 2, delta * width / (2 * active.sum())
            cheapest = plan_search(methods[0], *arguments)
            for method in methods[1:]:
                other = plan_search(method, *arguments)
                cheapest = other if other[4] < cheapest[4] else cheapest
            for k in range(num_arms):
                if active[k]:
                    points[side, k] = run_search(
                        source, arms, k, n + 2, upper / n, cheapest[0], cheapest[1], cheapest[2], cheapest[3], t, side
                    )
                    pulls[k] += cheapest[4]
        leader = -1
        for k in range(num_arms):
            if active[k]:
                low[k], high[k] = max(low[k], points[0, k] - 1), min(high[k], points[1, k])
                leader = k if leader < 0 or low[k] > low[leader] else leader
        for k in range(num_arms):
            active[k] = active[k] and (high[k] > low[leader] or k == leader)
    return pulls, answer, t, low, high


def run_matched(compare_order_statistics, num_arms, q, epsilon, delta, upper, c):
    """Return the pulls per arm, the answer and the rounds of MatchedQuantile.

    `compare_order_statistics(t, ranks, sample_size, thresholds)` returns bool [threshold, side, K]: whether each
    order statistic of the sample of round `t` is at most each threshold.
    """
    n = ceil((c + 1) * upper / epsilon * (1 - 1e-12))
    low, high, active = np.zeros(num_arms, int), np.full(num_arms, n), np.ones(num_arms, bool)
    pulls, arms = np.zeros(num_arms, int), np.arange(num_arms)
    for t in range(30):
        accepted = [k for k in arms[active] if low[k] >= high[active & (arms != k)].max(initial=-1) - (c + 1)]
        if accepted:
            break
        width = min(q, 1 - q) / 2**t
        levels, z = (q - width / 2, q + width / 2), compute_upper_normal_quantile(delta * width / (4 * active.sum()))
        sample_size = max(compute_block_size(level, width / 2, z) for level in levels)
        ranks = [ceil(sample_size * level * (1 - 1e-15)) for level in levels]
        points = (~compare_order_statistics(t, ranks, sample_size, np.arange(n + 1) * upper / n)).sum(0)
        low[active], high[active] = np.maximum(low, points[0] - 1)[active], np.minimum(high, points[1])[active]
        pulls[active] += sample_size
        leader = max(arms[active], key=lambda k: low[k])
        active &= (high > low[leader]) | (arms == leader)
    return pulls, max(accepted, key=lambda k: low[k]), t


def compute_dkw_radius(s, p, alpha):
    return sqrt(log(pi**2 * s**2 / (3 * alpha)) / (2 * s))


@register_jitable
def compute_stitched_radius(s, p, alpha):
    clipped_count = max(s, 1000)
    log_term = 1.4 * log(log(2.04 * clipped_count / 1000)) + 1.6069 + log(1 / alpha)
    b = 1.2142 * log_term * (1 - 2 * p) / 3
    return (sqrt(1.4367**2 * p * (1 - p) * clipped_count * log_term + b * b) + b) / s


class SortedSamples:
    """The sorted samples from a sequence of rewards, with confidence bounds on their quantiles."""

    def __init__(self, rewards, radius, alpha):
        self.rewards, self.radius, self.alpha, self.samples = rewards, radius, alpha, []

    def pull(self):
        bisect.insort(self.samples, self.rewards[len(self.samples)])

    def get_quantile(self, p):
        return -inf if p <= 0 else inf if p >= 1 else self.samples[floor(p * len(self.samples))]

    def get_lower_bound(self, p):
        return self.get_quantile(p - self.radius(len(self.samples), 1 - p, self.alpha))

    def get_upper_bound(self, p):
        return self.get_quantile(p + self.radius(len(self.samples), p, self.alpha))


def run_qpac(streams, q, delta, slack):
    """Return the pulls per arm and the answer. `streams[k]` is the sequence of rewards of arm k."""
    arms = [SortedSamples(rewards, compute_dkw_radius, delta / len(streams)) for rewards in streams]
    active = list(range(len(arms)))
    while len(active) > 1:
        for k in active:
            arms[k].pull()
        max_lower = max(arms[a].get_lower_bound(q) for a in active)
        for k in list(active):
            if all(arms[k].get_lower_bound(q + slack) >= arms[a].get_upper_bound(q) for a in active if a != k):
                return [len(arm.samples) for arm in arms], k
            if arms[k].get_upper_bound(q + slack) < max_lower:
                active.remove(k)
    return [len(arm.samples) for arm in arms], active[0]


def run_qlucb(streams, q, delta, slack, radius):
    """Return the pulls per arm and the answer."""
    arms = [SortedSamples(rewards, radius, delta / len(streams)) for rewards in streams]
    for arm in arms:
        arm.pull()
    step = 0
    while True:
        leader = max(range(len(arms)), key=lambda k: arms[k].get_lower_bound(q + slack))
        challenger = max((k for k in range(len(arms)) if k != leader), key=lambda k: arms[k].get_upper_bound(q))
        if arms[leader].get_lower_bound(q + slack) >= arms[challenger].get_upper_bound(q):
            return [len(arm.samples) for arm in arms], leader
        arms[(challenger, leader)[step % 2]].pull()
        step += 1


def run_qlucb_with_heaps(generator, medians, scale, q, delta):
    """Return the pulls per arm of QLUCB with the stitched radius on Cauchy arms. The benchmark compiles this."""
    size = len(medians)
    heaps, pulls, bounds = [[inf] for _ in range(4 * size)], np.zeros(size, np.int64), np.zeros((2, size))
    step = arm = 0
    while True:
        reward, pulls[arm] = medians[arm] + scale * generator.standard_cauchy(), pulls[arm] + 1
        for side in range(2):
            level = q + (2 * side - 1) * compute_stitched_radius(pulls[arm], q if side else 1 - q, delta / size)
            lower, upper = heaps[4 * arm + 2 * side], heaps[4 * arm + 2 * side + 1]
            if level > 0 and floor(level * pulls[arm]) + 1 >= len(lower):
                heapq.heappush(lower, -heapq.heappushpop(upper, reward))
            else:
                heapq.heappush(upper, -heapq.heappushpop(lower, -reward))
            bounds[side, arm] = inf if level >= 1 else -lower[0]
        step = arm = step + 1
        if step >= size:
            leader, challenger = bounds[0].argmax(), -1
            for k in range(size):
                if k != leader and (challenger < 0 or bounds[1, k] > bounds[1, challenger]):
                    challenger = k
            if bounds[0, leader] >= bounds[1, challenger]:
                return pulls
            arm = leader if (step - size) % 2 else challenger


def run_elimination(streams, q, delta):
    """Return the pulls per arm and the answer."""
    arms = [
        SortedSamples(rewards, lambda s, p, alpha: sqrt(log(4 * s * s / alpha) / (2 * s)), delta / len(streams))
        for rewards in streams
    ]
    active = list(range(len(arms)))
    while len(active) > 1:
        for k in active:
            arms[k].pull()
        leader = max(active, key=lambda k: arms[k].get_lower_bound(q))
        active = [k for k in active if k == leader or arms[k].get_upper_bound(q) > arms[leader].get_lower_bound(q)]
    return [len(arm.samples) for arm in arms], active[0]
