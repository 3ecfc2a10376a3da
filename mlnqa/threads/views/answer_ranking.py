"""Order the replies of the short digest by quality, and by what each adds to those before it."""

from math import copysign, log, log1p

from mlnqa.posts.thread import Post
from mlnqa.threads.bots import is_bot
from mlnqa.threads.decoding.decoded_thread import DecodedThread
from mlnqa.threads.decoding.excerpts import ExcerptSelector, needs_parent
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.points.mention import (
    compute_rank_key,
    compute_weighted_votes,
    is_accepted,
    is_by_asker,
    is_nested,
)
from mlnqa.threads.points.questions import classify_question
from mlnqa.threads.points.sentences import collect_terms, is_question

type PointIndices = dict[str, list[int]]  # each reply ID -> its indices into `Digest.points`

_MAX_CANDIDATES = 60  # the ranking takes quadratic time
_MIN_CONFIDENCE = 0.25  # the answer probability of a reply that has no point
_VOTE_WEIGHT = 2.5  # of the log of the votes
_REDUNDANCY_WEIGHT = 1.5
_DISSENT_WEIGHT = 1.5


def select_candidates(result: DecodedThread, point_indices: PointIndices) -> list[Post]:
    """Return the replies that have a point, are accepted or may be answers, the best first."""

    def is_candidate(reply: Post) -> bool:
        if point_indices[reply.id] or is_accepted(reply) or (reply.is_answer and reply.code):
            return True
        is_excluded = is_by_asker(reply, result.question) or is_nested(reply) or is_deleted(reply)
        is_doubtful = not reply.is_answer and (reply.confidence or 0) >= _MIN_CONFIDENCE
        return is_doubtful and not (is_excluded or is_bot(reply) or is_question(reply.text))

    return sorted(filter(is_candidate, result.replies), key=compute_rank_key)[:_MAX_CANDIDATES]


def rank_answers(
    result: DecodedThread,
    point_indices: PointIndices,
    candidates: list[Post],
    selector: ExcerptSelector,
) -> list[Post]:
    """Order `candidates` by maximal marginal relevance, with a bonus for the first dissent."""
    terms = {reply.id: collect_terms(reply.text) for reply in candidates}
    asks_for_quantity = classify_question(result.question).asks_for_quantity
    quality = {
        reply.id: _score_reply(reply, terms[reply.id], selector)
        + asks_for_quantity * any(map(str.isdigit, reply.text))
        - 0.2 * log1p(index)
        for index, reply in enumerate(result.replies)
        if reply.id in terms
    }
    relations = {
        frozenset((relation.earlier, relation.later)): relation
        for relation in result.relations
        if relation.earlier in terms and relation.later in terms
    }
    stances = result.details.get("inferred_stances", {})
    redundancy, dissent = dict.fromkeys(terms, 0.0), dict.fromkeys(terms, 0.0)
    pending, ranked, has_dissent = list(candidates), [], False
    while pending:
        best = max(
            pending,
            key=lambda reply: (
                is_accepted(reply),
                bool(reply.is_answer or point_indices[reply.id]),
                quality[reply.id]
                - _REDUNDANCY_WEIGHT * redundancy[reply.id]
                + _DISSENT_WEIGHT * dissent[reply.id] * (not has_dissent),
            ),
        )
        pending = [reply for reply in pending if reply is not best]
        ranked.append(best)
        has_dissent |= dissent[best.id] > 0.5
        best_indices = set(point_indices[best.id])
        for key in (reply.id for reply in pending):
            relation = relations.get(frozenset((best.id, key)))
            is_opposed = {stances.get(key), stances.get(best.id)} == {"yes", "no"}
            dissent[key] = max(
                dissent[key], 0.6 * is_opposed, (relation and relation.conflict) or 0
            )
            redundancy[key] = max(
                redundancy[key],
                (relation and relation.same) or 0,
                len(best_indices.intersection(point_indices[key])) / (len(point_indices[key]) or 1),
                len(terms[key] & terms[best.id]) / (len(terms[key]) + 1),
            )
    return ranked


def _score_reply(reply: Post, terms: set[str], selector: ExcerptSelector) -> float:
    """Score `reply` by its votes, its answer probability and its relevance to the question."""
    votes = compute_weighted_votes(reply)
    confidence = min(max(1.0 if reply.confidence is None else reply.confidence, 0.02), 0.995)
    return (
        _VOTE_WEIGHT * copysign(log1p(abs(votes)), votes)
        + log(confidence / (1 - confidence)) / 2
        + log1p(len(terms & selector.question_terms)) / 2
        - is_question(reply.text)
        - needs_parent(reply)
    )
