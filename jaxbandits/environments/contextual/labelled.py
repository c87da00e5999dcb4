"""Classification data as a contextual bandit.

The construction is recalled from Li et al. (ICLR 2023), and the scaling of the features is ours.
"""

from collections.abc import Hashable
from dataclasses import KW_ONLY
from importlib import resources

import numpy as np
import pandas as pd
from jax import Array

from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, validate_integer
from jaxbandits.environments.contextual.task import (
    MAX_DIM,
    MAX_OFFERED_ARMS,
    Offer,
    Task,
    TaskSpec,
    gather_rows,
    sample_pool_rows,
)
from jaxbandits.environments.labels import has_names
from jaxbandits.ops import RandomStream

_KMEANS_ITERATIONS = 50


class Labelled(Task):
    """A task whose arms are the k-means centroids of the rows of a classification data set.

    An arm's reward is Bernoulli, with the fraction of its cluster's rows that are in the `positive` class as its mean.
    Every round offers all centroids, scaled to a largest norm of 1. Before clustering, text columns are one-hot
    encoded, constant columns are dropped, and all columns are standardized.

    Args:
        features: An array or a data frame [row, column], without missing values.
        labels: The class of each row.
        num_arms: The number of clusters, K.
        positive: The class that gives reward 1. The default is the class 1, or, if there are two classes and neither is
            1, the last in sorted order.
        seed: The seed of k-means. All runs use the same clustering.
    """

    features: Leaf
    labels: Leaf
    num_arms: int = static(20)
    _: KW_ONLY
    positive: Hashable = static(None)
    seed: int = static(0)

    def prepare(self, validator: Validator) -> tuple[Task, TaskSpec]:
        num_arms = self.validate_sizes(num_arms=MAX_OFFERED_ARMS).num_arms
        points = _standardize_features(self.features)
        is_positive = _find_positive_rows(_align_rows(self.labels, self.features), self.positive, len(points))
        clusters = _assign_clusters(points, num_arms, validate_integer("Labelled.seed", self.seed, 0, 2**64 - 1))
        means = pd.DataFrame(np.column_stack([is_positive, points])).groupby(clusters).mean().to_numpy()
        centroids = means[:, 1:] / max(np.linalg.norm(means[:, 1:], axis=1).max(), 1e-12)
        spec = TaskSpec(np.asarray(0.5), np.asarray(1.0), centroids, points.shape[1], num_arms)
        return _CentroidTask(centroids, means[:, 0]), spec


class BreastCancer(Task):
    """`Labelled` on the bundled Wisconsin diagnostic breast cancer data set, with benign cases as the positive class.

    The data set has 569 rows of 30 features. It is by Wolberg, Street and Mangasarian (UCI Machine Learning Repository,
    doi:10.24432/C5DW2B), under CC BY 4.0.

    Args:
        num_arms: The number of clusters, K.
        seed: The seed of k-means. All runs use the same clustering.
    """

    num_arms: int = static(20)
    _: KW_ONLY
    seed: int = static(0)

    def prepare(self, validator: Validator) -> tuple[Task, TaskSpec]:
        with (resources.files(__package__) / "data" / "breast-cancer.csv").open(encoding="utf-8") as file:
            table = pd.read_csv(file, comment="#")
        labels = table.pop("diagnosis")
        return Labelled(table, labels, self.num_arms, positive="benign", seed=self.seed).prepare(validator)


class _CentroidTask(Task):
    """The prepared form of `Labelled`."""

    centroids: Leaf
    """[K, d]."""
    means: Leaf
    """[K]: the fraction of positive rows in each cluster."""

    def offer(self, hidden: None, draws: RandomStream) -> Offer:
        members, arms = sample_pool_rows(self.centroids, len(self.centroids), draws)
        return Offer(arms, gather_rows(self.means, members), members)

    def reward(self, mean: Array, draws: RandomStream) -> Array:
        return (draws.uniform("noise") < mean).astype(float)


def _standardize_features(features: Leaf) -> np.ndarray:
    """Return `features` as floats [row, d] whose columns have mean 0 and variance 1."""
    if np.ndim(np.asarray(features, object) if isinstance(features, list) else features) != 2:
        raise ValueError("Labelled.features must be a table [row, column]")
    table = pd.DataFrame(features).infer_objects()
    if table.empty:
        raise ValueError("Labelled.features is empty")
    columns = [_encode_column(name, column) for name, column in table.items()]
    widths = [width for _, width in columns]
    if sum(widths) > MAX_DIM:
        raise ValueError(
            f"Labelled.features has {sum(widths):,} dimensions after one-hot encoding, but the limit is {MAX_DIM:,}; "
            f"the widest column is {table.columns[np.argmax(widths)]!r}"
        )
    blocks = [pd.get_dummies(column) if width > 1 else column for column, width in columns]
    points = np.column_stack(blocks).astype(float)
    points = points[:, np.ptp(points, axis=0) > 0]
    if points.size == 0:
        raise ValueError("every column of Labelled.features is constant")
    points /= np.abs(points).max(axis=0)  # This prevents overflow in the variance.
    return (points - points.mean(axis=0)) / points.std(axis=0)


def _encode_column(name: Hashable, column: pd.Series) -> tuple[pd.Series, int]:
    """Return `column` as numbers or as category codes, and its number of dimensions after one-hot encoding."""
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    is_text = isinstance(column.dtype, pd.CategoricalDtype) or numbers.notna().mean() <= 0.5
    is_invalid = (column.isna() if is_text else ~np.isfinite(numbers)).to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"Labelled.features has {column.tolist()[row]!r} in row {row}, column {name!r}; "
            f"drop or fill the column's {is_invalid.sum():,} missing or non-finite entries"
        )
    return (pd.Series(column.factorize()[0]), column.nunique()) if is_text else (numbers, 1)


def _align_rows(labels: Leaf, features: Leaf) -> Leaf:
    """Reorder `labels` to match the rows of `features`, if both are pandas objects with the same index labels."""
    if isinstance(labels, pd.Series | pd.DataFrame) and isinstance(features, pd.DataFrame):
        are_labelled = has_names(labels.index) and has_names(features.index)
        if are_labelled and labels.index.is_unique and set(labels.index) == set(features.index):
            return labels.loc[features.index]
    return labels


def _find_positive_rows(labels: Leaf, positive: Hashable, num_rows: int) -> np.ndarray:
    """Validate `labels`, and return the mask [row] of the rows in the `positive` class."""
    if np.shape(labels) not in ((num_rows,), (num_rows, 1)):
        raise ValueError(
            f"Labelled.labels must hold a class for each of {num_rows:,} rows, but has shape {np.shape(labels)}"
        )
    column = pd.Series(pd.DataFrame(labels).iloc[:, 0].tolist())
    if column.isna().any():
        raise ValueError(f"Labelled.labels is missing in row {column.isna().argmax()}")
    classes = sorted(column.unique().tolist(), key=lambda label: (isinstance(label, str), label))
    if len(classes) == 1:
        raise ValueError(f"Labelled.labels has the single class {classes[0]!r}, so all arms would have the same mean")
    if positive is None:
        positive = 1 if 1 in classes else classes[1] if len(classes) == 2 else None
    if positive not in classes:
        raise ValueError(f"Labelled.positive must be one of the classes {classes!r:.200}, but is {positive!r}")
    return (column == positive).to_numpy()


def _assign_clusters(points: np.ndarray, num_clusters: int, seed: int) -> np.ndarray:
    """Return the k-means cluster index of each row of `points`. Every cluster is non-empty."""
    from scipy.cluster.vq import ClusterError, kmeans2  # SciPy is slow to import.

    if (num_distinct := len(np.unique(points, axis=0))) < num_clusters:
        raise ValueError(f"Labelled.features has {num_distinct:,} distinct rows, fewer than num_arms={num_clusters:,}")
    rng = np.random.default_rng(seed)
    try:
        return kmeans2(points, num_clusters, _KMEANS_ITERATIONS, minit="++", missing="raise", seed=rng)[1]
    except ClusterError as error:
        raise ValueError(
            f"k-means produced an empty cluster for Labelled; change seed={seed} or reduce num_arms={num_clusters}"
        ) from error
