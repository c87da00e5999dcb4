"""Exact samplers of Boolean matrices, conditional on every column having a true entry, without rejection."""

import numpy as np


def sample_independent_entries(rng: np.random.Generator, shape: tuple[int, int], probability: float) -> np.ndarray:
    """Return a mask whose entries are true with `probability`, conditional on no column being empty.

    The columns are independent. In each, the first true row has a truncated geometric distribution, and the later rows
    are unconstrained.
    """
    row_count, column_count = shape
    rows = np.arange(row_count)
    weights = (1 - float(probability)) ** rows
    first_rows = rng.choice(row_count, column_count, p=weights / weights.sum())
    return (rows[:, None] == first_rows) | ((rows[:, None] > first_rows) & (rng.random(shape) < probability))


def sample_fixed_size_rows(rng: np.random.Generator, shape: tuple[int, int], size: int) -> np.ndarray:
    """Return a mask that is uniform among those with `size` true entries in each row and no empty column.

    The number of empty columns after each row is a Markov chain with hypergeometric steps. Each step is weighted by the
    probability that the remaining rows fill all columns. This takes rows * columns * size operations.
    """
    from scipy.special import logsumexp, softmax  # Deferred, because importing SciPy is slow.
    from scipy.stats import hypergeom

    row_count, column_count = shape
    empty_counts, fill_counts = np.arange(column_count + 1)[:, None], np.arange(size + 1)
    log_steps = hypergeom.logpmf(fill_counts, column_count, empty_counts, size)
    next_empty_counts = np.maximum(empty_counts - fill_counts, 0)
    # log_success[r][u] is the log probability that r rows fill u empty columns.
    log_success = [np.where(empty_counts[:, 0] == 0, 0.0, -np.inf)]
    for _ in range(row_count - 1):
        log_success.append(logsumexp(log_steps + log_success[-1][next_empty_counts], axis=1))

    mask, is_empty = np.zeros(shape, bool), np.ones(column_count, bool)
    for row, log_remaining_success in zip(mask, reversed(log_success), strict=True):
        empty_count = is_empty.sum()
        weights = softmax(log_steps[empty_count] + log_remaining_success[next_empty_counts[empty_count]])
        fill_count = rng.choice(size + 1, p=weights)
        row[rng.choice(np.flatnonzero(is_empty), fill_count, replace=False)] = True
        row[rng.choice(np.flatnonzero(~is_empty), size - fill_count, replace=False)] = True
        is_empty &= ~row
    return mask
