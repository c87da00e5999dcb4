"""Ratings data as a recommendation bandit. The construction is recalled from Li et al. (ICLR 2023)."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import MAX_INT32, Validator, parameter
from jaxbandits.environments.contextual.task import MAX_DIM, MAX_OFFERED_ARMS, Offer, Task, TaskSpec, gather_rows
from jaxbandits.ops import RandomStream, gather, get_row, indices, sample_distinct

if TYPE_CHECKING:
    from scipy import sparse

MAX_USER_ITEM_PAIRS = 2**28


class Ratings(Task):
    """A task in which each round samples a user, and offers one positive item and K - 1 negative items.

    An item is positive for a user who rated it above `threshold`, and its reward is then 1. All other items, rated or
    not, are negative and have reward 0. Users without a positive item, or with fewer than K - 1 negative items, are
    excluded. The user of a round is independent of its client.

    An arm is the concatenation of the user's and the item's vectors from a truncated SVD of the ratings, scaled to a
    largest norm of 1.

    Args:
        table: An array or a data frame with three columns, either named "user", "item" and "rating" or in that order.
            Users and items may have any labels. If a user rated an item more than once, the last rating is used.
        rank: The rank of the SVD. Arms have 2 · `rank` features.
        num_arms: The number of items per round, K.
        threshold: The rating above which an item is positive.
        max_users: The maximum number of users. Those with the most ratings are kept.
        max_items: The maximum number of items. Those with the most ratings are kept.
    """

    table: Leaf
    rank: int = static(10)
    num_arms: int = static(20)
    _: KW_ONLY
    threshold: Leaf = parameter(2.0)
    max_users: int = static(2000)
    max_items: int = static(10_000)

    def prepare(self, validator: Validator) -> tuple[Task, TaskSpec]:
        task = self.validate_sizes(
            rank=MAX_DIM // 2, num_arms=MAX_OFFERED_ARMS, max_users=MAX_INT32, max_items=MAX_INT32
        )
        ratings = _build_rating_matrix(_validate_table(self.table), task.max_users, task.max_items)
        if min(ratings.shape) <= task.rank:
            raise ValueError(
                f"Ratings.rank must be below the numbers of users and of items, {ratings.shape}, but is {task.rank}"
            )
        is_positive = np.zeros(ratings.shape, bool)
        is_positive[ratings.row, ratings.col] = ratings.data > self.threshold
        positive_counts = is_positive.sum(axis=1, dtype=np.int32)
        is_eligible = (positive_counts > 0) & (ratings.shape[1] - positive_counts >= task.num_arms - 1)
        if not is_eligible.any():
            raise ValueError(
                f"no user of Ratings has both an item rated above threshold={self.threshold:g} and "
                f"{task.num_arms - 1} other items; change threshold or num_arms"
            )
        user_vectors, item_vectors = _factorize_ratings(ratings, task.rank)
        item_orders = np.argsort(~is_positive[is_eligible], axis=1, kind="stable").astype(np.int32)
        prepared_task = _RecommendationTask(
            user_vectors[is_eligible], item_vectors, item_orders, positive_counts[is_eligible], task.num_arms
        )
        return prepared_task, TaskSpec(np.asarray(0.0), np.asarray(1.0), None, 2 * task.rank, task.num_arms)


class _RecommendationTask(Task):
    """The prepared form of `Ratings`."""

    user_vectors: Leaf
    """[user, rank]."""
    item_vectors: Leaf
    """[item, rank]."""
    item_orders: Leaf
    """int32 [user, item]: a permutation of the items for each user, which starts with the user's positive items."""
    positive_counts: Leaf
    """int32 [user]."""
    num_arms: int = static()

    def offer(self, hidden: None, draws: RandomStream) -> Offer:
        user = draws.randint("user", len(self.user_vectors))
        num_positive, slots = gather(self.positive_counts, user), indices(self.num_arms)
        is_positive = slots == draws.randint("place", self.num_arms)
        num_negative = jnp.maximum(len(self.item_vectors) - num_positive, 1)
        negatives = sample_distinct(draws, "members", max(self.num_arms - 1, 1), num_negative)
        # The positive item takes a random slot, and the negative item that it displaces moves to the last slot.
        displaced = jnp.where(is_positive[: len(negatives)], negatives, 0).sum(dtype=jnp.int32)
        negatives = jnp.append(negatives, displaced)[: self.num_arms]
        positions = jnp.where(is_positive, draws.randint("liked", num_positive), num_positive + negatives)
        items = gather(self.item_orders, user, positions)
        user_features = jnp.broadcast_to(get_row(self.user_vectors, user), (self.num_arms, self.user_vectors.shape[1]))
        arms = jnp.concatenate([user_features, gather_rows(self.item_vectors, items)], 1)
        return Offer(arms, is_positive.astype(float))

    def reward(self, mean: Array, draws: RandomStream) -> Array:
        return mean


def _validate_table(value: object) -> pd.DataFrame:
    """Return `value` as a data frame with the columns user, item and rating, and one row per (user, item) pair."""
    is_tabular = isinstance(value, list | tuple | dict | np.ndarray | pd.DataFrame)
    table = pd.DataFrame(value) if is_tabular else pd.DataFrame()
    if table.shape[1] != 3 or table.empty:
        raise ValueError(f"Ratings.table must have rows of a user, an item and a rating, but has shape {table.shape}")
    names, required = [str(name).casefold() for name in table], ["user", "item", "rating"]
    unmatched = (index for index, name in enumerate(names) if name not in required or names.index(name) < index)
    table = table.iloc[:, [names.index(name) if name in names else next(unmatched) for name in required]]
    table = table.set_axis(required, axis=1)
    parsed = table.assign(rating=pd.to_numeric(table.rating, errors="coerce").astype(float))
    is_invalid = (parsed.isna().any(axis=1) | np.isinf(parsed.rating)).to_numpy()
    if is_invalid.any():
        row = is_invalid.argmax()
        raise ValueError(
            f"row {row} of Ratings.table must hold a user, an item and a number, but is {table.iloc[row].tolist()}"
        )
    return parsed.drop_duplicates(["user", "item"], keep="last")


def _build_rating_matrix(table: pd.DataFrame, max_users: int, max_items: int) -> "sparse.coo_array":
    """Return the sparse rating matrix [user, item] of the users and items with the most ratings."""
    from scipy.sparse import coo_array  # SciPy is slow to import.

    users, items = _rank_by_frequency(table.user, max_users), _rank_by_frequency(table.item, max_items)
    shape, is_kept = (int(users.max()) + 1, int(items.max()) + 1), (users >= 0) & (items >= 0)
    if shape[0] * shape[1] > MAX_USER_ITEM_PAIRS:
        raise ValueError(
            f"Ratings has {shape[0] * shape[1]:,} (user, item) pairs, but the limit is {MAX_USER_ITEM_PAIRS:,}; "
            "reduce max_users or max_items"
        )
    return coo_array((table.rating.to_numpy()[is_kept], (users[is_kept], items[is_kept])), shape)


def _rank_by_frequency(labels: pd.Series, max_count: int) -> np.ndarray:
    """Replace each label by its rank in decreasing frequency, or by -1 if that rank is at least `max_count`."""
    codes = labels.factorize()[0]
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
    return np.where(ranks < max_count, ranks, -1)


def _factorize_ratings(ratings: "sparse.coo_array", rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the user vectors U √S and the item vectors V √S of a truncated SVD, each with a largest norm of 1 / √2."""
    from scipy.sparse.linalg import svds

    initial_vector = np.random.default_rng(0).normal(size=min(ratings.shape))
    left, singular_values, right = svds(ratings.tocsr(), rank, v0=initial_vector)
    users, items = (factor * np.sqrt(singular_values) for factor in (left, right.T))
    return users / np.sqrt(2 * (users**2).sum(axis=1).max()), items / np.sqrt(2 * (items**2).sum(axis=1).max())
