"""Scorer types: a sum over common neighbours, a product, and their combination."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from mlnqa.links import kernels
from mlnqa.utils.arrays import FloatArray, IntArray, as_int32

# (start index, threshold, output buffers) -> (next start, pair count); see kernels.
Scan = Callable[[int, float, kernels.ScoredPairs], tuple[int, int]]


@dataclass(frozen=True, eq=False)
class OverlapScorer:
    """The sum, over common neighbours, of their discount times the mean of the two weights."""

    links: csr_array
    discount: FloatArray
    weighted: bool = False  # if not, every weight is 1
    jaccard: bool = False  # divide by the number of neighbours that either user has

    def score(self, x: IntArray, y: IntArray) -> FloatArray:
        return self.score_transformed(x, y, self._get_transform())

    def build_scans(self, users: IntArray) -> list[Scan]:
        return [
            self.build_scan(
                users, self.compute_bounds(), np.ones(len(self.discount)), self._get_transform()
            )
        ]

    def score_transformed(
        self, x: IntArray, y: IntArray, transform: kernels.ScoreTransform
    ) -> FloatArray:
        return kernels.score_overlaps(
            _get_csr_structure(self.links), self._get_terms(), transform, as_int32(x), as_int32(y)
        )

    def compute_bounds(self) -> FloatArray:
        """Return an upper bound on each user's overlap with any other user."""
        links = self.links
        pattern = csr_array((np.ones(links.nnz), links.indices, links.indptr), shape=links.shape)
        if not self.weighted:
            return pattern @ self.discount
        max_weights = links.max(axis=1).toarray().ravel()  # the other may hold each of these links
        return (links @ self.discount + pattern @ (self.discount * max_weights)) / 2

    def build_scan(
        self,
        users: IntArray,
        bound: FloatArray,
        partner: FloatArray,
        transform: kernels.ScoreTransform,
    ) -> Scan:
        links, order = self.links, _sort_descending(users, bound)
        scanned = (
            as_int32(links.indptr[:-1]).copy(),
            np.empty(links.nnz, np.uint32),
            np.empty(links.nnz if self.weighted else 0),
        )
        bounds = bound[order], partner[order]
        rows, terms = _get_csr_structure(links), self._get_terms()
        return partial(kernels.scan_overlaps, rows, order, bounds, terms, transform, scanned)

    def _get_terms(self) -> kernels.OverlapTerms:
        return self.links.data, self.discount, self.weighted

    def _get_transform(self) -> kernels.ScoreTransform:
        return self.jaccard, np.empty(0), 0.0


@dataclass(frozen=True, eq=False)
class ProductScorer:
    """size(x) * size(y)"""

    links: csr_array
    size: FloatArray

    def score(self, x: IntArray, y: IntArray) -> FloatArray:
        return kernels.score_products(np.asarray(self.size, float), as_int32(x), as_int32(y))

    def build_scans(self, users: IntArray, disjoint_only: bool = False) -> list[Scan]:
        order = _sort_descending(users, self.size)
        size = np.asarray(self.size[order], float)
        return [
            partial(
                kernels.scan_products, _get_csr_structure(self.links), order, size, disjoint_only
            )
        ]


@dataclass(frozen=True, eq=False)
class CombinedScorer:
    """size(x) * size(y) * affinity(overlap(x, y)) ** power, where the power is at least 0."""

    overlap: OverlapScorer
    size: FloatArray
    power: float

    @property
    def links(self) -> csr_array:
        return self.overlap.links

    def score(self, x: IntArray, y: IntArray) -> FloatArray:
        return self.overlap.score_transformed(x, y, (False, self.size, self.power))

    def build_scans(self, users: IntArray) -> list[Scan]:
        bounds = self.size * compute_affinity(self.overlap.compute_bounds()) ** (self.power / 2)
        overlap_scan = self.overlap.build_scan(
            users, bounds, bounds, (False, self.size, self.power)
        )
        return [
            overlap_scan,
            *ProductScorer(self.links, self.size).build_scans(users, disjoint_only=True),
        ]


Scorer = OverlapScorer | ProductScorer | CombinedScorer


def compute_affinity(overlap: FloatArray) -> FloatArray:
    return 1 + kernels.AFFINITY_SCALE * overlap


def build_adamic_adar(
    links: csr_array, sizes: FloatArray | IntArray, weighted: bool = False
) -> OverlapScorer:
    # Clamping avoids log(1) = 0; a node of degree 1 is never a common neighbour.
    return OverlapScorer(links, 1 / np.log(np.maximum(sizes, 2.0)), weighted)


def _get_csr_structure(links: csr_array) -> kernels.CsrStructure:
    return as_int32(links.indptr), as_int32(links.indices)


def _sort_descending(users: IntArray, keys: FloatArray) -> IntArray:
    return as_int32(users[np.argsort(-keys[users], kind="stable")])
