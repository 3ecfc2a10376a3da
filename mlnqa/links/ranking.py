"""Top-k search over unlinked pairs, with buffers of size O(k + users)."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from mlnqa.links.kernels import ScoredPairs
from mlnqa.links.scorers import Scorer
from mlnqa.utils.arrays import FloatArray, IntArray

_MIN_POSITIVE = float(np.finfo(float).tiny)
_MIN_BATCH_SIZE = 2**14  # of pairs from one call of a scan


class _TopK:
    """The `k` highest-scoring pairs so far. Ties keep the earlier pair."""

    def __init__(self, k: int) -> None:
        self.k = k
        self.x, self.y, self.scores = _allocate_buffers(0)
        self.kth_score = 0.0  # the k-th score, once there are k

    def search(self, scorer: Scorer, users: IntArray, *, ties: bool) -> Iterator[ScoredPairs]:
        """Yield each batch of scanned pairs after merging it into the top `k`."""
        x, y, scores = _allocate_buffers(
            len(users) + min(max(self.k, _MIN_BATCH_SIZE), len(users) ** 2)
        )
        for scan in scorer.build_scans(users):
            start = 0
            while start < len(users):
                threshold = self.kth_score if ties else float(np.nextafter(self.kth_score, np.inf))
                start, count = scan(start, max(threshold, _MIN_POSITIVE), (x, y, scores))
                batch = x[:count], y[:count], scores[:count]
                self._merge(*batch)
                yield batch

    def _merge(self, x: IntArray, y: IntArray, scores: FloatArray) -> None:
        better = scores > self.kth_score
        x, y = np.append(self.x, x[better]), np.append(self.y, y[better])
        scores = np.append(self.scores, scores[better])
        if len(scores) >= self.k:
            self.kth_score = float(np.partition(scores, -self.k)[-self.k])
            keep = scores > self.kth_score
            keep[np.flatnonzero(scores == self.kth_score)[: self.k - keep.sum()]] = True
            x, y, scores = x[keep], y[keep], scores[keep]
        self.x, self.y, self.scores = x, y, scores


def find_top_pairs(scorer: Scorer, users: IntArray, k: int) -> ScoredPairs:
    """Return the top `k` unlinked pairs of `users` with score > 0, in descending order."""
    top_k = _TopK(k)
    for _ in top_k.search(scorer, users, ties=False):
        pass
    order = np.argsort(-top_k.scores, kind="stable")
    x, y = top_k.x[order], top_k.y[order]
    return np.minimum(x, y), np.maximum(x, y), top_k.scores[order]


def find_top_partners(scorer: Scorer, user: int, k: int) -> ScoredPairs:
    """As `find_top_pairs`, for the pairs that have this user."""
    unlinked = np.ones(scorer.links.shape[0], bool)
    unlinked[scorer.links[[user]].indices] = unlinked[user] = False
    others = np.flatnonzero(unlinked)
    repeated_user = np.full(len(others), user)
    scores = scorer.score(repeated_user, others)
    best = np.argsort(-scores, kind="stable")[: min(k, np.count_nonzero(scores))]
    return repeated_user[best], others[best], scores[best]


def compute_precision(scorer: Scorer, users: IntArray, new: csr_array, unlinked: int) -> float:
    """Return precision at k, where k is the number of links in the symmetric matrix `new`.

    Ties at rank k contribute their expected hit count. `unlinked` is the candidate count.
    """
    k = new.nnz // 2
    top_k = _TopK(k)
    tie_score, tied, tied_hits = 0.0, 0, 0
    # Ties can far outnumber k, so they are counted per batch and not stored.
    previous_top_k = _allocate_buffers(0)
    for batch in top_k.search(scorer, users, ties=True):
        if top_k.kth_score > tie_score:
            tie_score = top_k.kth_score
            tied, tied_hits = _count_ties(new, previous_top_k, tie_score)
        count, hits = _count_ties(new, batch, tie_score)
        tied, tied_hits = tied + count, tied_hits + hits
        previous_top_k = top_k.x, top_k.y, top_k.scores
    above = top_k.scores > tie_score
    count, hits = int(above.sum()), count_links(new, top_k.x[above], top_k.y[above])
    if tie_score == 0:  # fewer than k pairs have a score, and all the others tie at 0
        tied, tied_hits = unlinked - count, k - hits
    return (hits + (k - count) * tied_hits / tied) / k


def count_links(links: csr_array, x: IntArray, y: IntArray) -> int:
    return int(np.count_nonzero(links[x, y])) if len(x) else 0


def _count_ties(new: csr_array, pairs: ScoredPairs, score: float) -> tuple[int, int]:
    """Return the number of `pairs` with `score`, and how many of those are in `new`."""
    x, y, scores = pairs
    tied = scores == score
    return int(tied.sum()), count_links(new, y[tied], x[tied])


def _allocate_buffers(size: int) -> ScoredPairs:
    return np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size)
