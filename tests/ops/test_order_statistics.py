import bisect

import jax
import numpy as np
import pytest

from jaxbandits.ops.order_statistics import RankWindows

BLOCK_SIZE, BLOCK_COUNT, CAPACITY = 64, 30, 160
SAMPLE_SIZE = BLOCK_SIZE * BLOCK_COUNT
LEVELS = np.array([[0], [0.03], [0.5], [0.9], [1]])


@jax.jit
def insert_blocks(values, ranks):
    def insert_block(windows, block):
        windows, *results = windows.insert_block(*block)
        return windows, results

    blocks = values.reshape(-1, BLOCK_SIZE), ranks.reshape(len(ranks), -1, BLOCK_SIZE).swapaxes(0, 1)
    return jax.lax.scan(insert_block, RankWindows.create_empty(len(ranks), CAPACITY), blocks)[1]


def count_exact_blocks(values, ranks):
    """Compare the blocks before the first reported miss with a sorted list, and return their number."""
    values, ranks = values.astype(np.float32), ranks.astype(np.int32)
    statistics, misses = map(np.asarray, insert_blocks(values, ranks))
    block_count, sample = np.append(misses, True).argmax(), [-np.inf, np.inf]
    for time in range(block_count * BLOCK_SIZE):
        bisect.insort(sample, np.inf if np.isnan(values[time]) else values[time])
        assert statistics[time // BLOCK_SIZE, :, time % BLOCK_SIZE].tolist() == [sample[r] for r in ranks[:, time]]
    return block_count


def compute_quantile_ranks():
    """Return ranks [level, time], where level 0 is the rank of -∞ and level 1 that of +∞."""
    return np.floor(LEVELS * np.arange(1, SAMPLE_SIZE + 1)) + (LEVELS > 0)


@pytest.mark.parametrize("atoms", [None, [3.0], [0, 1, 2], np.arange(40), [-np.inf, -0.0, 0.0, 1, np.inf, np.nan]])
def test_windows_follow_the_quantiles_of_independent_values(atoms):
    generator = np.random.default_rng(0)
    values = generator.normal(size=SAMPLE_SIZE) if atoms is None else generator.choice(atoms, SAMPLE_SIZE)
    assert count_exact_blocks(values, compute_quantile_ranks()) == BLOCK_COUNT


@pytest.mark.parametrize("seed", range(20))
def test_windows_are_exact_until_they_report_a_miss(seed):
    generator, times = np.random.default_rng(seed), np.arange(SAMPLE_SIZE)
    drifting_values = np.round(generator.normal(size=SAMPLE_SIZE) + (-1) ** seed * times / 200, seed % 3)
    ranks = np.cumsum(generator.random((len(LEVELS), SAMPLE_SIZE)) < LEVELS, 1)
    assert 1 < count_exact_blocks(drifting_values, ranks) < BLOCK_COUNT
