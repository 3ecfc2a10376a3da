"""Compiled kernels that score pairs of users.

A scan visits users in descending order of score bound and pairs each with its predecessors. It
writes unlinked pairs with `score >= threshold` to `output`, and returns when that buffer is nearly
full so that the caller can raise `threshold`. It returns `(next_start, pair_count)`.
"""

import numpy as np

from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel, subroutine

CsrStructure = tuple[IntArray, IntArray]  # a CSR matrix's indptr and sorted indices
# Link weights, discount by neighbour, and whether the weights are used.
OverlapTerms = tuple[FloatArray, FloatArray, bool]
# Transform of a pair's sum: a Jaccard flag; or, if the size array is not empty, the exponent
# of the affinity that multiplies the two sizes.
ScoreTransform = tuple[bool, FloatArray, float]
ScoredPairs = tuple[IntArray, IntArray, FloatArray]  # user, user, score

AFFINITY_SCALE = 3.0  # a sum counts as 1 + this * sum
_BOUND_TOLERANCE = 1 + 1e-9  # so that rounding never lifts a score above its bound
_LOOKUP_COST = 12  # of finding a neighbour by bisection, against adding one to a total


@subroutine
def _round_score(score: float) -> float:
    """Round to 40 bits, so that summation order does not break ties."""
    scaled = score * 8193.0
    return scaled - (scaled - score)


@subroutine
def _transform_score(
    total: float, indptr: IntArray, x: int, y: int, transform: ScoreTransform
) -> float:
    jaccard, size, power = transform
    if len(size):
        total = size[x] * size[y] * (1 + AFFINITY_SCALE * total) ** power
    elif jaccard and total > 0:
        total /= indptr[x + 1] - indptr[x] + indptr[y + 1] - indptr[y] - total
    return _round_score(total)


@subroutine
def _compute_overlap(rows: CsrStructure, terms: OverlapTerms, x: int, y: int) -> float:
    indptr, indices = rows
    weights, discount, weighted = terms
    if indptr[x + 1] - indptr[x] > indptr[y + 1] - indptr[y]:
        x, y = y, x
    total, offset, end = 0.0, indptr[y], indptr[y + 1]
    bisect = end - offset > _LOOKUP_COST * (indptr[x + 1] - indptr[x])
    for link in range(indptr[x], indptr[x + 1]):
        z = indices[link]
        if bisect:
            offset += np.searchsorted(indices[offset:end], z)
        while offset < end and indices[offset] < z:
            offset += 1
        if offset < end and indices[offset] == z:
            total += discount[z] * ((weights[link] + weights[offset]) / 2 if weighted else 1.0)
    return total


@subroutine
def _has_marked_neighbour(rows: CsrStructure, y: int, marks: IntArray, mark: int) -> bool:
    indptr, indices = rows
    offset = indptr[y]
    while offset < indptr[y + 1] and marks[indices[offset]] != mark:
        offset += 1
    return offset < indptr[y + 1]


@kernel
def score_overlaps(
    rows: CsrStructure, terms: OverlapTerms, transform: ScoreTransform, xs: IntArray, ys: IntArray
) -> FloatArray:
    scores = np.empty(len(xs))
    for i in range(len(xs)):
        scores[i] = _transform_score(
            _compute_overlap(rows, terms, xs[i], ys[i]), rows[0], xs[i], ys[i], transform
        )
    return scores


@kernel
def score_products(size: FloatArray, xs: IntArray, ys: IntArray) -> FloatArray:
    scores = np.empty(len(xs))
    for i in range(len(xs)):
        scores[i] = _round_score(size[xs[i]] * size[ys[i]])
    return scores


@kernel
def scan_products(
    rows: CsrStructure,
    order: IntArray,
    size: FloatArray,
    disjoint_only: bool,
    start: int,
    threshold: float,
    output: ScoredPairs,
) -> tuple[int, int]:
    """`size` is descending. `disjoint_only` skips pairs that have a common neighbour."""
    indptr, indices = rows
    xs, ys, scores = output
    linked_to = np.full(len(indptr), -1, np.int32)
    count = 0
    for i in range(start, len(order)):
        if size[i] * size[0] * _BOUND_TOLERANCE < threshold:
            break
        if count + i > len(scores):
            return i, count
        x = order[i]
        for link in range(indptr[x], indptr[x + 1]):
            linked_to[indices[link]] = x
        for j in range(i):
            score, y = _round_score(size[i] * size[j]), order[j]
            if score < threshold:
                break
            if linked_to[y] != x and not (
                disjoint_only and _has_marked_neighbour(rows, y, linked_to, x)
            ):
                xs[count], ys[count], scores[count] = y, x, score
                count += 1
    return len(order), count


@kernel
def scan_overlaps(
    rows: CsrStructure,
    order: IntArray,
    bounds: tuple[FloatArray, FloatArray],
    terms: OverlapTerms,
    transform: ScoreTransform,
    scanned: tuple[IntArray, IntArray, FloatArray],
    start: int,
    threshold: float,
    output: ScoredPairs,
) -> tuple[int, int]:
    """Scan the pairs that have a common neighbour.

    For `j < i` in `order`, `score <= bounds[0][i] * bounds[1][j]`; both bounds are descending.

    `scanned` persists between calls. It holds each user's already scanned neighbours in the CSR
    layout of `rows`: the end offsets, their ranks in `order`, and their weights.
    """
    indptr, indices = rows
    weights, discount, weighted = terms
    bound, partner_bound = bounds
    ends, ranks, rank_weights = scanned
    xs, ys, scores = output
    totals = np.zeros(len(order))
    touched = np.empty(len(order) + 1, np.uint32)
    linked_to = np.full(len(order), -1, np.int32)
    count, candidate_count = 0, len(order)
    for i in range(start, len(order)):
        while (
            candidate_count
            and bound[i] * partner_bound[candidate_count - 1] * _BOUND_TOLERANCE < threshold
        ):
            candidate_count -= 1
        if not candidate_count:
            break
        if count + i > len(scores):
            return i, count
        x = order[i]
        links = range(indptr[x], indptr[x + 1])
        neighbours = ranks[indptr[x] : ends[x]]
        linked_to[neighbours] = x
        partner_count = min(i, candidate_count)
        unlinked_count = partner_count - np.searchsorted(neighbours, partner_count)
        path_count = 0
        for link in links:
            path_count += ends[indices[link]] - indptr[indices[link]]
        # Intersect rows directly when most two-hop paths would end at a linked user.
        use_intersection = unlinked_count * len(
            links
        ) * _LOOKUP_COST + partner_count < path_count * partner_count / max(i, 1)
        touched_count = 0
        if use_intersection:
            touched[:partner_count], touched_count = np.arange(partner_count), partner_count
        for link in links:
            z = indices[link]
            if not use_intersection:
                neighbour_discount, own_weight = discount[z], weights[link]
                for offset in range(np.uint64(indptr[z]), np.uint64(ends[z])):
                    j = ranks[offset]
                    if j >= partner_count:
                        break
                    touched[touched_count] = j
                    touched_count += totals[j] == 0
                    totals[j] += neighbour_discount * (
                        (own_weight + rank_weights[offset]) / 2 if weighted else 1.0
                    )
            ranks[ends[z]] = i
            if weighted:
                rank_weights[ends[z]] = weights[link]
            ends[z] += 1
        for j in touched[:touched_count]:
            total, totals[j] = totals[j], 0.0
            if linked_to[j] != x:
                y = order[j]
                if use_intersection:
                    total = _compute_overlap(rows, terms, x, y)
                score = _transform_score(total, indptr, x, y, transform)
                if total > 0 and score >= threshold:
                    xs[count], ys[count], scores[count] = y, x, score
                    count += 1
    return len(order), count
