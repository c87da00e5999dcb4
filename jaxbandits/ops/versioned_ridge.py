"""Ridge regression on a growing number of features, whose earlier versions share their storage with the current one.

The covariance (A + ridge · I)⁻¹ is held as P - G Gᵀ. P is a *snapshot* of it, and G has the Kalman gain of each later
sample as a column. G is split into *pages* of B columns, and after a few pages G Gᵀ is merged into a new snapshot.
Both are stored in one pool of blocks [B, B], and neither is overwritten while a version refers to it. So a version is
only a table of block indices, and versions that differ by a few samples share all their blocks.
"""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.ops.blocks import (
    MAX_BLOCK_SIZE,
    Panel,
    add_to_segment,
    count_segments,
    count_triangle_blocks,
    fold_range,
    get_segment,
    resize_rows,
)
from jaxbandits.ops.choice import count_true, indices
from jaxbandits.ops.counting import CompensatedSum
from jaxbandits.ops.indexing import get_row, set_row
from jaxbandits.ops.matrices import matmul
from jaxbandits.ops.ridge import invert_cholesky_factor

MAX_UPDATE_SIZE = 8
"""The largest number of samples in one update."""

_MIN_BLOCK_SIZE = 32
"""With fewer columns in a page, allocating pages would dominate the cost of updates."""
_SEGMENTS_PER_PAGE, _MAX_PAGE_COUNT = 4, 4
"""These limit the pages of G. More pages make predictions slower, and fewer keep more snapshots in use."""


class ModelVersion(Struct):
    """The weights of a model with S segments of features, and the indices of its blocks. Block 0 is all zeros."""

    weights: Array
    """[S · B]."""
    snapshot_indices: Array
    """int32: the panels of a block upper triangular T, one after another, where P = T + Tᵀ."""
    snapshot_segment_count: Array
    """The number of segments that T covers. On later features, P is I / ridge."""
    page_indices: Array
    """int32 [pages, S]: each page of G, as a panel."""
    page_sizes: Array
    """int32 [pages]: the number of columns of each page that belong to this version."""
    page_count: Array
    segment_count: Array
    """The number of segments that the last page covers."""


class VersionedRidgeModel(Struct):
    """One version of the model with mean z · weights and variance zᵀ (A + ridge · I)⁻¹ z."""

    blocks: Array
    """[..., B, B]: the pool."""
    version: ModelVersion
    ridge: Array

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Return the means and the variances at features [..., M]."""
        features = resize_rows(features, len(self.version.weights))

        def add_panel(index: Array, terms: Array) -> Array:
            _, is_page, product, cofactor = self._multiply_panel(index, features)
            return terms + jnp.where(is_page, 1, 2).astype(float) * product * cofactor

        terms = self._fold_panels(add_panel, jnp.zeros((*features.shape[:-1], self.block_size)))
        variances = terms.sum(-1) + matmul(jnp.square(features), self._get_prior_variances())
        return matmul(features, self.version.weights), jnp.maximum(variances, 0)

    def multiply_covariance(self, features: Array) -> Array:
        """Return (A + ridge · I)⁻¹ Zᵀ [S · B, n], for features Z [n, S · B]."""

        def add_panel(index: Array, total: Array) -> Array:
            panel, is_page, product, cofactor = self._multiply_panel(index, features)
            return panel.add_product(add_to_segment(total, index, jnp.where(is_page, 0, product).T), cofactor.T)

        return self._fold_panels(add_panel, self._get_prior_variances()[:, None] * features.T)

    @property
    def block_size(self) -> int:
        """B."""
        return self.blocks.shape[-1]

    def _fold_panels(self, function: Callable[[Array, Array], Array], initial: Array) -> Array:
        """Fold `function(index, accumulator)` over the panels of T, followed by the pages of G."""
        panel_count = self.version.snapshot_segment_count + self.version.page_count
        return fold_range(function, initial, panel_count, sum(self.version.page_indices.shape))

    def _multiply_panel(self, index: Array, features: Array) -> tuple[Panel, Array, Array, Array]:
        """Return panel `index`, whether it is a page, `features @ panel`, and the cofactor of that product.

        The product times its cofactor is the panel's term in z T zᵀ, or in -z G Gᵀ zᵀ for a page.
        """
        version, max_segment_count = self.version, self.version.page_indices.shape[1]
        page = index - version.snapshot_segment_count
        is_page, positions = page >= 0, indices(max_segment_count)
        page_indices, page_size = get_row((version.page_indices, version.page_sizes), jnp.maximum(page, 0))
        snapshot_indices = lax.dynamic_slice(version.snapshot_indices, [count_triangle_blocks(index)], positions.shape)
        block_indices = jnp.where(is_page, page_indices, jnp.where(positions <= index, snapshot_indices, 0))
        panel = Panel(self.blocks, block_indices, jnp.where(is_page, version.segment_count, index + 1))
        product = panel.left_multiply(features)
        page_cofactor = jnp.where(
            lax.broadcasted_iota(jnp.int32, product.shape, product.ndim - 1) < page_size, -product, 0
        )
        return panel, is_page, product, jnp.where(is_page, page_cofactor, get_segment(features, index, self.block_size))

    def _get_prior_variances(self) -> Array:
        """Return the diagonal [S · B] of the part of P that T does not cover."""
        is_covered = indices(len(self.version.weights)) < self.version.snapshot_segment_count * self.block_size
        return jnp.where(is_covered, 0, 1 / self.ridge)


class Statistics(Struct):
    """The current version of a model, and what its updates need."""

    model: VersionedRidgeModel
    compensation: Array
    """[..., B, B]: the rounding errors of T. Without them, a small float32 variance would stop decreasing."""
    used_block_count: Array
    """An upper bound on the number of blocks that the current and the retained versions refer to."""

    @classmethod
    def empty(cls, capacity: int, ridge: Leaf = 1.0, block_count: int | None = None) -> Self:
        """Return the model of no samples with `capacity` features.

        The pool has `block_count` blocks. The default is enough if `add_samples` retains no versions.
        """
        block_size, segment_count = _compute_layout(capacity)
        page_count, triangle_count = _count_pages(segment_count), count_triangle_blocks(segment_count)
        block_shape, zero = (block_size, block_size), jnp.int32(0)
        version = ModelVersion(
            weights=jnp.zeros(segment_count * block_size),
            snapshot_indices=jnp.zeros(triangle_count, jnp.int32),
            snapshot_segment_count=zero,
            page_indices=jnp.zeros((page_count, segment_count), jnp.int32),
            page_sizes=jnp.zeros(page_count, jnp.int32),
            page_count=zero,
            segment_count=zero,
        )
        blocks = jnp.zeros((block_count or count_max_blocks(capacity, 0), *block_shape))
        model = VersionedRidgeModel(blocks, version, jnp.asarray(ridge, float))
        return cls(model, jnp.zeros((triangle_count, *block_shape)), jnp.int32(1))

    def count_required_blocks(self, feature_count: Array) -> Array:
        """Return a pool size that suffices for all updates with `feature_count` features and the same `retained`."""
        return self.used_block_count + 2 * _count_version_blocks(count_segments(feature_count, self.model.block_size))

    def add_samples(
        self,
        features: Array,
        rewards: Array,
        is_present: Array,
        feature_count: Array,
        retained: ModelVersion | None = None,
    ) -> Self:
        """Add up to `MAX_UPDATE_SIZE` samples by a Kalman update.

        Args:
            features: [n, M].
            rewards: [n].
            is_present: bool [n]: which samples to add.
            feature_count: The index from which all features so far are zero.
            retained: [N, ...]: the earlier versions that must stay valid.
        """
        version, block_size = self.model.version, self.model.block_size
        segment_count = jnp.maximum(count_segments(feature_count, block_size), 1)
        is_page_full = get_row(version.page_sizes, jnp.maximum(version.page_count - 1, 0)) + len(features) > block_size
        needs_page = is_page_full | (segment_count > version.segment_count)
        state = lax.cond(needs_page, lambda old: old._add_page(segment_count, retained), lambda old: old, self)
        model, version = state.model, state.model.version

        features = resize_rows(jnp.where(is_present[:, None], features, 0), len(version.weights))
        errors = jnp.where(is_present, rewards - matmul(features, version.weights), 0)
        covariances = model.multiply_covariance(features)
        whitening = invert_cholesky_factor(jnp.eye(len(features)) + matmul(features, covariances))
        gains = matmul(covariances, whitening)

        page = version.page_count - 1
        block_indices, page_size = get_row((version.page_indices, version.page_sizes), page)

        def write_gains(index: Array, blocks: Array) -> Array:
            start = get_row(block_indices, index), jnp.int32(0), page_size
            return lax.dynamic_update_slice(blocks, get_segment(gains, index, block_size, 0)[None], start)

        # Absent samples have zero gains, and the next update overwrites those after the last present sample.
        column_count = jnp.where(is_present, indices(len(features)) + 1, 0).max()
        version = version.replace(
            weights=version.weights + matmul(gains, matmul(errors, whitening)),
            page_sizes=set_row(version.page_sizes, page, page_size + column_count),
        )
        blocks = fold_range(write_gains, model.blocks, segment_count, len(block_indices))
        return state.replace(model=model.replace(blocks=blocks, version=version))

    def _add_page(self, segment_count: Array, retained: ModelVersion | None) -> Self:
        """Start a page of `segment_count` blocks. If G may not have another page, first take a snapshot."""
        version, pool_size = self.model.version, len(self.model.blocks)
        versions = [version] if retained is None else [version, retained]
        tables = [table for entry in versions for table in (entry.snapshot_indices, entry.page_indices)]
        is_used = (indices(pool_size) == 0).at[jnp.concatenate([table.ravel() for table in tables])].set(True)
        free_indices = lax.sort_key_val(is_used, indices(pool_size))[1]
        needs_snapshot = version.page_count >= _count_pages(segment_count)
        state = lax.cond(
            needs_snapshot, lambda old: old._take_snapshot(free_indices, segment_count), lambda old: old, self
        )
        version, positions = state.model.version, indices(version.page_indices.shape[1])
        block_indices = jnp.where(positions < segment_count, resize_rows(free_indices, len(positions)), 0)
        version = version.replace(
            page_indices=set_row(version.page_indices, version.page_count, block_indices),
            page_count=version.page_count + 1,
            segment_count=segment_count,
        )
        snapshot_block_count = jnp.where(needs_snapshot, count_triangle_blocks(version.snapshot_segment_count), 0)
        used_block_count = count_true(is_used) + segment_count + snapshot_block_count
        return state.replace(model=state.model.replace(version=version), used_block_count=used_block_count)

    def _take_snapshot(self, free_indices: Array, first_free: Array) -> Self:
        """Write P - G Gᵀ to the blocks `free_indices[first_free:]`, and empty G."""
        model, version, block_size = self.model, self.model.version, self.model.block_size
        max_segment_count = version.page_indices.shape[1]
        positions, block_count = indices(len(self.compensation)), count_triangle_blocks(version.segment_count)
        new_indices = jnp.where(positions < block_count, free_indices.at[first_free + positions].get(mode="clip"), 0)
        coordinates = jnp.asarray(np.stack(np.tril_indices(max_segment_count), 1), jnp.int32)
        is_valid_gain = (indices(block_size)[None] < version.page_sizes[:, None]).reshape(1, -1)

        def merge_block(position: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            blocks, compensation = carry
            column, row = get_row(coordinates, position)

            def get_gains(segment: Array) -> Array:
                block_indices = get_row(version.page_indices.T, segment)
                pages = [get_row(blocks, block_indices[page]) for page in range(len(block_indices))]
                return jnp.where(is_valid_gain, jnp.concatenate(pages, 1), 0)

            # P = T + Tᵀ counts each diagonal block of T twice.
            weight = jnp.where(row == column, 0.5, 1.0)
            is_prior = (row == column) & (column >= version.snapshot_segment_count)
            stored = get_row(blocks, get_row(version.snapshot_indices, position))
            old = jnp.where(is_prior, weight * jnp.eye(block_size) / model.ridge, stored)
            change = -weight * matmul(get_gains(row), get_gains(column).T)
            new = CompensatedSum(old, get_row(compensation, position)).add(change)
            blocks = set_row(blocks, get_row(new_indices, position), new.value)
            return blocks, set_row(compensation, position, new.compensation)

        blocks, compensation = fold_range(merge_block, (model.blocks, self.compensation), block_count, len(positions))
        version = version.replace(
            snapshot_indices=new_indices,
            snapshot_segment_count=version.segment_count,
            page_indices=jnp.zeros_like(version.page_indices),
            page_sizes=jnp.zeros_like(version.page_sizes),
            page_count=jnp.int32(0),
        )
        return self.replace(model=model.replace(blocks=blocks, version=version), compensation=compensation)


def count_max_blocks(capacity: int, retained_count: int) -> int:
    """Return a pool size that always suffices for `capacity` features and `retained_count` earlier versions."""
    # The other two versions are the current one and its successor.
    return 1 + (retained_count + 2) * _count_version_blocks(_compute_layout(capacity)[1])


def _compute_layout(capacity: int) -> tuple[int, int]:
    """Return the block size B and the number of segments S for `capacity` features."""
    block_size = min(max(capacity, _MIN_BLOCK_SIZE), MAX_BLOCK_SIZE)
    return block_size, count_segments(capacity, block_size)


def _count_pages(segment_count: Leaf) -> Leaf:
    """Return the largest number of pages of a version with `segment_count` segments."""
    page_count = segment_count // _SEGMENTS_PER_PAGE
    if isinstance(page_count, int):
        return min(max(page_count, 1), _MAX_PAGE_COUNT)
    return jnp.clip(page_count, 1, _MAX_PAGE_COUNT)


def _count_version_blocks(segment_count: Leaf) -> Leaf:
    """Return the largest number of blocks of a version with `segment_count` segments."""
    return count_triangle_blocks(segment_count) + _count_pages(segment_count) * segment_count
