"""The evidence of `reply-tree.mln`: a reply's position in the tree, its votes and its author."""

import math
from collections.abc import Callable

import numpy as np

from mlnqa.posts.thread import Post
from mlnqa.predicates.batch import Atoms, Batch
from mlnqa.predicates.decorator import predicate
from mlnqa.threads.batch import get_posts
from mlnqa.threads.bots import is_bot
from mlnqa.threads.evidence.lexical.cues import get_cue_counts
from mlnqa.threads.quotations import find_quotations, get_depth

FEATURE_VERSION = 1

_MAX_VOTES = 100  # the magnitude at which `votescore` saturates


def _build_post_atoms(batch: Batch, get_value: Callable[[Post], float]) -> Atoms:
    posts = get_posts(batch)
    values = np.array([get_value(post) for post in posts.objects], float)
    return Atoms(np.arange(len(posts)), values=values * (posts.position > 0))


def _build_pair_atoms(pairs: set[tuple[int, int]]) -> Atoms:
    return Atoms(*np.array(sorted(pairs), np.intp).reshape(-1, 2).T)


@predicate(batch=True, types=("post",))
def toplevel(batch: Batch) -> Atoms:
    """The reply addresses the question, in a thread with a reply tree."""
    return _build_post_atoms(batch, lambda post: get_depth(post) == 1)


@predicate(batch=True, types=("post",))
def nestedreply(batch: Batch) -> Atoms:
    """The reply addresses another reply."""
    return _build_post_atoms(batch, lambda post: get_depth(post) > 1)


@predicate(batch=True, types=("post",), real=True)
def logdepth(batch: Batch) -> Atoms:
    """The base-2 logarithm of the reply's depth: 0 at the top level and in a flat thread."""
    return _build_post_atoms(batch, lambda post: math.log2(max(get_depth(post), 1)))


@predicate(batch=True, types=("post", "post"))
def parentof(batch: Batch) -> Atoms:
    """The second reply addresses the first."""
    pairs = set()
    for start, thread in zip(get_posts(batch).starts.tolist(), batch.examples, strict=True):
        indices = {reply.id: index for index, reply in enumerate(thread.replies, start + 1)}
        for index, reply in enumerate(thread.replies, start + 1):
            parent = indices.get(str(reply.extra.get("parent")), index)
            if parent != index:
                pairs.add((parent, index))
    return _build_pair_atoms(pairs)


@predicate(batch=True, types=("post", "post"))
def quotedby(batch: Batch) -> Atoms:
    """The second post quotes a line of the first, which may be the question."""
    threads = zip(get_posts(batch).starts.tolist(), batch.examples, strict=True)
    return _build_pair_atoms(
        {(start + i, start + j) for start, thread in threads for i, j, _ in find_quotations(thread)}
    )


@predicate(batch=True, types=("post",))
def chronological(batch: Batch) -> Atoms:
    """The site numbers its posts and shows them in posting order, as Discourse does."""
    return _build_post_atoms(batch, lambda post: "post_number" in post.extra)


@predicate(batch=True, types=("post",), real=True)
def votescore(batch: Batch) -> Atoms:
    """The reply's `score` on a signed logarithmic scale from -1 to 1."""

    def scale_score(post: Post) -> float:
        score = post.extra.get("score")
        if not isinstance(score, int | float) or score != score:
            return 0.0
        magnitude = math.log1p(min(abs(score), _MAX_VOTES)) / math.log1p(_MAX_VOTES)
        return magnitude if score > 0 else -magnitude

    return _build_post_atoms(batch, scale_score)


@predicate(batch=True, types=("post",))
def acceptedanswer(batch: Batch) -> Atoms:
    """The site marks the reply as the accepted answer."""
    return _build_post_atoms(batch, lambda post: post.extra.get("accepted") is True)


@predicate(batch=True, types=("post",))
def askerreply(batch: Batch) -> Atoms:
    """The reply has the same author as the question."""
    is_by_asker = [
        index > 0 and bool(post.author) and post.author == thread.question.author
        for thread in batch.examples
        for index, post in enumerate(thread.posts)
    ]
    return Atoms(np.flatnonzero(is_by_asker))


@predicate(batch=True, types=("post",))
def saysthanks(batch: Batch) -> Atoms:
    """The post contains an expression of thanks."""
    return Atoms(np.flatnonzero(get_cue_counts(batch)["thanks"]))


@predicate(batch=True, types=("post",))
def botreply(batch: Batch) -> Atoms:
    """The reply has the account name or the signature of a bot or a moderation team."""
    return _build_post_atoms(batch, is_bot)
