"""The digest of a thread: its points, its answer groups, and the links between the groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from string import ascii_uppercase
from typing import Any

from mlnqa.errors import UsageError
from mlnqa.posts.thread import Post, Relation, Thread
from mlnqa.threads.decoding.clustering import cluster_answers, get_confidence, get_similarity
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.points.mention import Point, ThreadPoints, count_people, get_votes

MIN_CONFIDENCE = 0.3
_MIN_OVERLAP_FRACTION = 1 / 3  # of the pairs between two groups
_MIN_OVERLAP_SIMILARITY = 0.6
_MIN_DISAGREEMENT_CONFIDENCE = 2 / 3  # the mean over the pairs between two groups
_MIN_BORDERLINE_CONFIDENCE = 0.25  # answer probability of a non-answer


@dataclass(frozen=True)
class AnswerGroup:
    name: str  # A, B, ... in descending order of size
    best: Post  # the most complete answer
    gist: Post  # the shortest answer with at least median centrality
    answers: tuple[Post, ...]  # in posting order
    people: int  # distinct authors; each anonymous answer counts as one


@dataclass(frozen=True)
class GroupLink:
    """The names of two groups, and the relations that support a link between them."""

    groups: tuple[str, str]
    relations: tuple[Relation, ...]  # in descending order of confidence

    @property
    def likely(self) -> bool:
        """True if the highest confidence among `relations` is at least 0.5."""
        return get_confidence(self.relations[0]) >= 0.5


@dataclass(frozen=True)
class Digest:
    groups: tuple[AnswerGroup, ...]
    overlaps: tuple[GroupLink, ...]
    disagreements: tuple[GroupLink, ...]
    non_answers: tuple[Post, ...]
    find_points: Callable[[], ThreadPoints] = field(repr=False, compare=False)

    @cached_property
    def _thread_points(self) -> ThreadPoints:
        return self.find_points()

    @property
    def points(self) -> tuple[Point, ...]:
        """The points that the replies make, the most people first. Computed on first use."""
        return self._thread_points.points

    @property
    def disputes(self) -> tuple[tuple[int, int], ...]:
        """The pairs of indices into `points` of points that conflict."""
        return self._thread_points.disputes

    @property
    def doubtful(self) -> tuple[Post, ...]:
        """The borderline non-answers, in descending order of answer probability."""
        borderline = (
            post
            for post in self.non_answers
            if (post.confidence or 0) >= _MIN_BORDERLINE_CONFIDENCE
        )
        return tuple(sorted(borderline, key=get_confidence, reverse=True))

    def get_counts(self) -> tuple[int, int, int]:
        """Return `(answer count, group count, likely disagreement count)`."""
        answers = sum(len(group.answers) for group in self.groups)
        return answers, len(self.groups), sum(link.likely for link in self.disagreements)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation, which refers to replies by ID."""
        return {
            "points": [point.to_dict() for point in self.points],
            "disputes": [list(pair) for pair in self.disputes],
            "groups": [
                {
                    "name": group.name,
                    "people": group.people,
                    "best": group.best.id,
                    "gist": group.gist.id,
                    "answers": [answer.id for answer in group.answers],
                }
                for group in self.groups
            ],
            "overlaps": [_serialize_link(link) for link in self.overlaps],
            "disagreements": [_serialize_link(link) for link in self.disagreements],
            "non_answers": [reply.id for reply in self.non_answers],
            "doubtful": [reply.id for reply in self.doubtful],
        }


def build_digest(
    thread: Thread,
    semantics: LabelSemantics,
    min_confidence: float | None,
    find_points: Callable[[], ThreadPoints],
) -> Digest:
    """Build the digest of `thread`. Each reply is in one group or in `non_answers`."""
    threshold = MIN_CONFIDENCE if min_confidence is None else min_confidence
    if not 0 <= threshold <= 1:
        raise UsageError(f"min_confidence must be in [0, 1], got {min_confidence}")
    answers = [reply for reply in thread.replies if _is_answer(reply)]
    ids = {answer.id for answer in answers}
    relations = [
        relation
        for relation in thread.relations
        if relation.earlier in ids and relation.later in ids
    ]
    cluster_ids = cluster_answers(answers, relations, semantics, threshold, thread.question)
    members: dict[str, list[Post]] = {}
    for answer in answers:
        members.setdefault(cluster_ids[answer.id], []).append(answer)
    internal_relations: dict[str, list[Relation]] = {name: [] for name in members}
    for relation in relations:
        if cluster_ids[relation.earlier] == cluster_ids[relation.later]:
            internal_relations[cluster_ids[relation.earlier]].append(relation)
    ranked = sorted(members, key=lambda name: _compute_rank_key(members[name]), reverse=True)
    groups = tuple(
        _build_group(_format_group_name(index), members[name], internal_relations[name], semantics)
        for index, name in enumerate(ranked)
    )
    overlaps, disagreements = _find_links(groups, relations, semantics)
    non_answers = tuple(reply for reply in thread.replies if not _is_answer(reply))
    return Digest(groups, overlaps, disagreements, non_answers, find_points)


def _is_answer(reply: Post) -> bool:
    """Return `reply.is_answer`; an unlabelled reply is an answer unless it is deleted."""
    return not is_deleted(reply) if reply.is_answer is None else reply.is_answer


def _compute_rank_key(posts: Sequence[Post]) -> tuple[float, ...]:
    """Return a group's sort key: author count, size, highest vote score, highest confidence."""
    votes = max((score for score in map(get_votes, posts) if score is not None), default=0)
    return count_people(posts), len(posts), votes, max(map(get_confidence, posts))


def _build_group(
    name: str, posts: list[Post], relations: Sequence[Relation], semantics: LabelSemantics
) -> AnswerGroup:
    subsumed_counts = {post.id: 0 for post in posts}
    centrality = {post.id: 0.0 for post in posts}
    for relation in relations:
        subsumed_counts[relation.earlier] += relation.label in semantics.later_is_fuller
        subsumed_counts[relation.later] += relation.label in semantics.earlier_is_fuller
        for post_id in (relation.earlier, relation.later):
            centrality[post_id] += get_similarity(relation, semantics)
    best = min(posts, key=lambda post: (subsumed_counts[post.id], -len(post.text) - len(post.code)))
    median = sorted(centrality.values())[len(posts) // 2]
    gist = min(
        (post for post in posts if centrality[post.id] >= median),
        key=lambda post: len(post.text) or inf,
    )
    return AnswerGroup(name, best, gist, tuple(posts), count_people(posts))


def _find_links(
    groups: Sequence[AnswerGroup],
    relations: Sequence[Relation],
    semantics: LabelSemantics,
) -> tuple[tuple[GroupLink, ...], tuple[GroupLink, ...]]:
    """Return `(overlaps, disagreements)`. A disagreement takes precedence over an overlap."""
    group_indices = {
        answer.id: index for index, group in enumerate(groups) for answer in group.answers
    }
    cross_relations: dict[tuple[int, int], list[Relation]] = {}
    for relation in relations:
        i, j = group_indices[relation.earlier], group_indices[relation.later]
        if i != j:
            cross_relations.setdefault((min(i, j), max(i, j)), []).append(relation)
    overlaps: list[GroupLink] = []
    disagreements: list[GroupLink] = []
    for (i, j), pairs in sorted(cross_relations.items()):
        pairs.sort(key=get_confidence, reverse=True)
        names = groups[i].name, groups[j].name
        disagreeing = tuple(relation for relation in pairs if relation.label in semantics.disagree)
        overlapping = tuple(
            relation
            for relation in pairs
            if relation.label in semantics.group
            or (
                relation.label in semantics.overlap
                and get_similarity(relation, semantics) >= _MIN_OVERLAP_SIMILARITY
            )
        )
        mean_confidence = sum(map(get_confidence, disagreeing)) / len(pairs)
        if mean_confidence >= _MIN_DISAGREEMENT_CONFIDENCE or _has_given_label(disagreeing):
            disagreements.append(GroupLink(names, disagreeing))
        elif len(overlapping) >= _MIN_OVERLAP_FRACTION * len(pairs) or _has_given_label(
            overlapping
        ):
            overlaps.append(GroupLink(names, overlapping))
    return tuple(overlaps), tuple(disagreements)


def _has_given_label(relations: Sequence[Relation]) -> bool:
    return any(get_confidence(relation) == 1 for relation in relations)


def _serialize_link(link: GroupLink) -> dict[str, Any]:
    pairs = [[relation.earlier, relation.later] for relation in link.relations]
    return {"groups": list(link.groups), "pairs": pairs, "likely": link.likely}


def _format_group_name(index: int) -> str:
    """Return the bijective base-26 name of `index`: 0 is A, 25 is Z and 26 is AA."""
    return (_format_group_name(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[
        index % 26
    ]
