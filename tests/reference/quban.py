"""QuBan with UCB1 on Gaussian arms, for one learner. Every reward is encoded as a string of bits and decoded again."""

from fractions import Fraction
from math import floor, inf, log, sqrt

from tests.reference.draws import draw_normal, draw_uniform

BELOW, ABOVE = "110", "111"


def get_bracket(index):
    """Return the excesses in the bracket `index` of (0, 1], (1, 2], (2, 4], (4, 8], ..., and the bits to select one."""
    excesses = range(2**index // 2 + 1, 2**index + 1)
    return excesses, len(excesses).bit_length() - 1


def encode_offset(offset):
    if -2 <= offset <= 3:
        return f"{offset + 2:03b}"
    side, excess = (BELOW, -3 - offset) if offset < 0 else (ABOVE, offset - 4)
    if excess == 0:
        return side + "0"
    index = 0
    while excess not in get_bracket(index)[0]:
        index += 1
    excesses, width = get_bracket(index)
    return side + "1" + "0" * index + "1" + (f"{excesses.index(excess):0{width}b}" if width else "")


def decode_offset(bits):
    """Consume one codeword from the iterator `bits`, and return its offset."""
    head = next(bits) + next(bits) + next(bits)
    if head not in (BELOW, ABOVE):
        return int(head, 2) - 2
    excess = 0
    if next(bits) == "1":
        index = 0
        while next(bits) == "0":
            index += 1
        excesses, width = get_bracket(index)
        excess = excesses[int("0" + "".join(next(bits) for _ in range(width)), 2)]
    return -3 - excess if head == BELOW else 4 + excess


def encode_reward(reward, center_level, step, coin):
    x = reward / step - center_level
    return encode_offset(floor(x) + (coin < x - floor(x)))


def simulate_quban(source, means, scale, rounds, agent, arm_set, epsilon, center):
    """Simulate `agent` in its active `rounds`, with ties broken by the lowest index. Return the pulls and the bits."""
    step, bit_count = epsilon * scale, 0
    counts, level_sums = [0] * len(means), [0] * len(means)

    def compute_index(k):
        if not counts[k]:
            return inf
        bonus = sqrt(scale**2 + step**2 / 4) * sqrt(2 * log(sum(counts)) / counts[k])
        return step * level_sums[k] / counts[k] + bonus

    for t in rounds:
        arm = max(arm_set, key=compute_index)
        level_sum, count = (level_sums[arm], counts[arm]) if center == "arm" else (sum(level_sums), sum(counts))
        center_level = floor(Fraction(level_sum, count)) if count else 0
        reward = means[arm] + scale * draw_normal(source, "reward", t, agent, arm)
        codeword = encode_reward(reward, center_level, step, draw_uniform(source, "rounding", t, agent, 0))
        bit_count += len(codeword)
        counts[arm] += 1
        level_sums[arm] += center_level + decode_offset(iter(codeword))
    return counts, bit_count
