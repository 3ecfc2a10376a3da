"""Average-linkage clustering of a thread's answers, with cannot-link constraints."""

from collections.abc import Sequence

from mlnqa.posts.thread import Post, Relation
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.points.contrasts import (
    Signature,
    compute_signature,
    has_different_literals,
    is_negation,
)
from mlnqa.threads.points.mention import is_by_asker
from mlnqa.threads.points.questions import classify_question
from mlnqa.threads.points.sentences import find_main_sentence, split_own_sentences

_CHARACTERS_PER_CLAIM = 200  # approximate
_MAX_CLAIM_COUNT = 3
_MAX_UNPENALIZED_CONFLICT = 0.2
_CONFLICT_EXPONENT = 3
_MIN_SAME_PROBABILITY = 0.35  # for a pair without a `group` label to start a merge


def get_confidence(item: Post | Relation) -> float:
    """Return `item.confidence`, or 1 for a given label, which has none."""
    return 1.0 if item.confidence is None else item.confidence


def get_similarity(relation: Relation, semantics: LabelSemantics) -> float:
    """Return the probability that `relation` has a `group` or `overlap` label."""
    if relation.alike is not None:
        return relation.alike
    return (
        get_confidence(relation) if semantics.kind(relation.label) in ("group", "overlap") else 0.0
    )


def compute_merge_score(
    relation: Relation, pair: Sequence[Post], semantics: LabelSemantics, question: Post
) -> float:
    """Return the score in [0, 1] for merging the two replies of `pair` into one cluster."""
    earlier, later = pair
    if get_confidence(relation) == 1:
        return get_similarity(relation, semantics)
    if is_by_asker(earlier, question) != is_by_asker(later, question):
        return 0.0  # the question's author may restate an answer in an acknowledgement
    # The rest of `alike` counts half. Without `same`, that includes the other `group` labels.
    kind, confidence = semantics.kind(relation.label), get_confidence(relation)
    if relation.same is None:
        same, excluded = confidence * (kind == "group"), confidence * (kind in ("group", "overlap"))
    else:
        same = excluded = relation.same
    probability = same + max(get_similarity(relation, semantics) - excluded, 0) / 2
    probability *= get_confidence(earlier) * get_confidence(later)
    # A wrong merge of a long answer hides more, so apply the probability once per claim.
    claim_count = max(len(earlier.text), len(later.text)) / _CHARACTERS_PER_CLAIM
    # Merging opponents is the worst error, so a high probability of conflict lowers the score.
    conflict_factor = min((1 - (relation.conflict or 0)) / (1 - _MAX_UNPENALIZED_CONFLICT), 1)
    exponent = min(max(claim_count, 1), _MAX_CLAIM_COUNT)
    return float(probability**exponent * conflict_factor**_CONFLICT_EXPONENT)


def _compute_main_signature(answer: Post) -> Signature:
    sentences = split_own_sentences(answer.text)
    return compute_signature(sentences[find_main_sentence(sentences)] if sentences else "")


def _is_contrasting(pair: Sequence[Post], asks_for_quantity: bool) -> bool:
    """Return whether the main sentences of `pair` differ in their numbers or by a negation."""
    first, second = map(_compute_main_signature, pair)
    return is_negation(first, second) or has_different_literals(first, second, asks_for_quantity)


def cluster_answers(
    answers: Sequence[Post],
    relations: Sequence[Relation],
    semantics: LabelSemantics,
    threshold: float,
    question: Post,
) -> dict[str, str]:
    """Map each answer ID to its cluster ID, which is the ID of one member.

    Pairs are merged in descending order of merge score. Two clusters are not merged if any pair
    between them disagrees or contrasts, or if their mean merge score is below `threshold`.
    """
    cluster_ids = {answer.id: answer.id for answer in answers}
    members = {answer.id: [answer.id] for answer in answers}
    # Per pair of clusters: [sum of merge scores, labelled pair count, cannot-link pair count].
    linkage: dict[str, dict[str, list[float]]] = {answer.id: {} for answer in answers}
    candidates, posts = [], {answer.id: answer for answer in answers}
    asks_for_quantity = classify_question(question).asks_for_quantity
    for relation in relations:
        pair = posts[relation.earlier], posts[relation.later]
        kind, merge_score = (
            semantics.kind(relation.label),
            compute_merge_score(relation, pair, semantics, question),
        )
        # Word overlap makes a contrasting pair score highly. A given label has precedence.
        is_blocked = kind == "disagree" or (
            merge_score >= threshold
            and get_confidence(relation) < 1
            and _is_contrasting(pair, asks_for_quantity)
        )
        totals = [merge_score, 1, is_blocked]
        linkage[relation.earlier][relation.later] = totals
        linkage[relation.later][relation.earlier] = totals
        may_be_same = get_confidence(relation) < 1 and (relation.same or 0) >= _MIN_SAME_PROBABILITY
        if (kind == "group" or may_be_same) and merge_score >= threshold:
            candidates.append((merge_score, relation))
    for _, relation in sorted(candidates, key=lambda candidate: -candidate[0]):
        target, source = cluster_ids[relation.earlier], cluster_ids[relation.later]
        if target == source:
            continue
        merge_score, pair_count, conflict_count = linkage[target][source]
        if conflict_count or merge_score < threshold * pair_count - 1e-9:
            continue
        cluster_ids.update(dict.fromkeys(members[source], target))
        members[target] += members.pop(source)
        for other, totals in linkage.pop(source).items():
            del linkage[other][source]
            if other != target:
                summed = [
                    a + b
                    for a, b in zip(totals, linkage[target].get(other, (0, 0, 0)), strict=True)
                ]
                linkage[target][other] = linkage[other][target] = summed
    return cluster_ids
