"""Group mentions into points, with one MAP inference for a batch of threads."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mlnqa.errors import RuleError, Span, UsageError
from mlnqa.logic import Source
from mlnqa.logic.evidence import Evidence, Symbols
from mlnqa.logic.facts import add_facts
from mlnqa.logic.parser import read_rules
from mlnqa.logic.source import BUILTIN_RULES_DIRECTORY
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights
from mlnqa.posts.thread import Post, Thread
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.points.endorsements import iter_endorsements
from mlnqa.threads.points.evidence import (
    Features,
    Pair,
    Phrase,
    collect_phrases,
    compute_pair_features,
)
from mlnqa.threads.points.extraction import extract_mentions
from mlnqa.threads.points.mention import (
    Mention,
    Point,
    ThreadPoints,
    compute_rank_key,
    count_people,
)
from mlnqa.threads.points.sentences import count_words
from mlnqa.threads.points.stances import find_verdict
from mlnqa.utils.atomic_write import StrPath

SAME_POINT = "samepoint"
_MAX_ROUNDS = 4
_MIN_ROUND_MATCHES = 3  # a thread with fewer gets no further round
# With more candidate pairs, most of the full effort goes into the bound of one large component.
_MAX_FULL_EFFORT_PAIRS = 10_000
_REDUCED_EFFORT = 0.3
_MIN_DISPUTE_CONFIDENCE = 0.8
_MIN_DETAIL_PEOPLE = 3
_QUOTATION_WORDS = 10  # the preferred length of a claim's quotation


class PointRequest(NamedTuple):
    thread: Thread
    semantics: LabelSemantics
    inferred_stances: Mapping[str, str]  # the side of each reply, by ID
    mentions: Sequence[Mention] | None = None  # None: extract them
    uses_relations: bool = True  # the thread's relations add supporters and disputes


def load_point_rules(rules: StrPath | None) -> Program:
    """Parse the rule file at the path `rules`, or the built-in one if it is None."""
    return _load_built_in_rules() if rules is None else _parse_rules(os.fspath(rules))


@cache
def _load_built_in_rules() -> Program:
    return _parse_rules(os.fspath(BUILTIN_RULES_DIRECTORY / "points.mln"))


def _parse_rules(path: str) -> Program:
    program = read_rules(Source.load(path), [], (), None, (), ()).program
    if not any(d.name == SAME_POINT and len(d.types) == 2 for d in program.hidden):
        message = f"point rules must declare `hidden {SAME_POINT}(phrase, phrase)`"
        raise RuleError(message, Span(path), 'start from a copy of "points.mln"')
    return program


def find_points(requests: Sequence[PointRequest], rules: StrPath | None) -> list[ThreadPoints]:
    """Return the points of each of `requests`. They do not depend on the rest of the batch."""
    phrases = [collect_phrases(_get_mentions(request)) for request in requests]
    program, active = load_point_rules(rules), list(range(len(requests)))
    # Transitivity limits a cluster to a clique of candidates, so large points take several rounds.
    for _ in range(_MAX_ROUNDS):
        features = [
            compute_pair_features(requests[k].thread, requests[k].semantics, phrases[k])
            for k in active
        ]
        matches = dict(zip(active, _infer_matches(program, features), strict=True))
        for k in active:
            phrases[k] = list(_iter_merged_phrases(phrases[k], matches[k]))
        active = [k for k in active if len(matches[k]) >= _MIN_ROUND_MATCHES]
    return list(map(_build_points, requests, phrases, strict=True))


def _get_mentions(request: PointRequest) -> Sequence[Mention]:
    if request.mentions is None:
        return extract_mentions(request.thread, request.inferred_stances)
    texts = {reply.id: f"{reply.text}\n{reply.code}" for reply in request.thread.replies}
    for mention in request.mentions:
        if mention.reply not in texts:
            raise UsageError(f"thread {request.thread.id!r} has no reply {mention.reply!r}")
        if not mention.text.strip() or mention.text not in texts[mention.reply]:
            raise UsageError(
                f"mention text {mention.text!r} is not a quotation of reply {mention.reply!r}"
            )
    return request.mentions


def build_evidence(program: Program, features: Sequence[Mapping[Pair, Features]]) -> Evidence:
    """Return one example per thread. The symbol code of a phrase is its index."""
    rows = np.array([(k, *pair) for k, pairs in enumerate(features) for pair in pairs], np.int32)
    symbols = Symbols(map(str, range(rows[:, 1:].max() + 1)))
    evidence = Evidence(list(map(str, range(len(features)))), symbols)
    flat = [{"candidate": 1.0} | values for pairs in features for values in pairs.values()]
    for name in dict.fromkeys(name for values in flat for name in values):
        if name in program.predicates:
            column = np.array([values.get(name, 0) for values in flat], float)
            add_facts(evidence, program.predicates[name], rows[column != 0], column[column != 0])
    return evidence


def _infer_matches(
    program: Program, features: Sequence[Mapping[Pair, Features]]
) -> list[list[Pair]]:
    """Return the true `samepoint` atoms of each thread."""
    from mlnqa.infer.pipeline import SolverOptions, solve_map

    small = [k for k, pairs in enumerate(features) if 0 < len(pairs) <= _MAX_FULL_EFFORT_PAIRS]
    large = [k for k, pairs in enumerate(features) if len(pairs) > _MAX_FULL_EFFORT_PAIRS]
    matches: list[list[Pair]] = [[] for _ in features]
    for indices, effort in ((small, 1.0), *(([k], _REDUCED_EFFORT) for k in large)):
        if indices:
            evidence = build_evidence(program, [features[k] for k in indices])
            solution = solve_map(program, evidence, Weights(), SolverOptions(effort=effort))
            for example, first, second in solution.get_true_atoms(SAME_POINT).tolist():
                matches[indices[example]].append((first, second))
    return matches


def _iter_merged_phrases(phrases: Sequence[Phrase], matches: Sequence[Pair]) -> Iterator[Phrase]:
    """Yield the connected components of `matches`, which user rules need not make transitive."""
    clusters = [[index] for index in range(len(phrases))]
    for first, second in matches:
        if clusters[first] is not clusters[second]:
            clusters[first] += clusters[second]
            for index in clusters[second]:
                clusters[index] = clusters[first]
    for index, cluster in enumerate(clusters):
        if cluster[0] == index:
            members = [phrases[member] for member in sorted(cluster)]
            mentions = [mention for member in members for mention in member.mentions]
            yield Phrase(mentions, [reply for member in members for reply in member.main_of])


def _select_quotation(mentions: Sequence[Mention], replies: Mapping[str, Post]) -> str:
    """Return a name's fullest usual spelling, or the best reply's sentence of modest length."""
    if mentions[0].kind == "name":
        counts = Counter(mention.text for mention in mentions)
        return max(counts, key=lambda text: (count_words(text), counts[text], not text.islower()))
    if mentions[0].kind == "stance":  # prefer an explicit verdict
        mentions = [mention for mention in mentions if find_verdict((mention.text,))] or mentions
    length = 1 if mentions[0].kind == "stance" else _QUOTATION_WORDS
    return min(
        mentions,
        key=lambda m: (abs(count_words(m.text) - length) // 8, compute_rank_key(replies[m.reply])),
    ).text


def _find_supporting_replies(request: PointRequest) -> dict[str, set[str]]:
    """Map each reply ID to the replies that endorse it or, by a given label, say all it says."""
    supporting: dict[str, set[str]] = defaultdict(set)
    for endorsed, endorsing in (
        iter_endorsements(request.thread) if request.mentions is None else ()
    ):
        supporting[endorsed].add(endorsing)
    for relation in request.thread.relations if request.uses_relations else ():
        if relation.confidence in (None, 1):
            if relation.label in request.semantics.later_is_fuller:
                supporting[relation.earlier].add(relation.later)
            elif relation.label in request.semantics.earlier_is_fuller:
                supporting[relation.later].add(relation.earlier)
    return supporting


def _build_points(request: PointRequest, phrases: Sequence[Phrase]) -> ThreadPoints:
    replies = {reply.id: reply for reply in request.thread.replies}
    positions = {reply_id: index for index, reply_id in enumerate(replies)}
    supporting = _find_supporting_replies(request)
    entries = []
    for phrase in phrases:
        mentions, main_of = phrase.mentions, phrase.main_of
        members = {mention.reply for mention in mentions}
        ids = sorted(members.union(*(supporting[r] for r in main_of)), key=positions.__getitem__)
        posts = tuple(replies[reply_id] for reply_id in ids)
        people, kind = count_people(posts), mentions[0].kind
        # An extracted sentence is a point only if it is a main one, or if several people repeat it.
        if (
            main_of
            or people >= _MIN_DETAIL_PEOPLE
            or kind != "claim"
            or request.mentions is not None
        ):
            point = Point(_select_quotation(mentions, replies), posts, people, kind)
            rank = -people, kind != "stance", min(map(compute_rank_key, posts)), not main_of
            entries.append((rank, point, mentions, main_of))
    entries.sort(key=lambda entry: entry[0])
    points = tuple(point for _, point, _, _ in entries)
    keyed = {m.key: index for index, entry in enumerate(entries) for m in entry[2]}
    conflicts = {
        (index, keyed[key])
        for index, entry in enumerate(entries)
        for mention in entry[2]
        for key in mention.conflicts
        if key in keyed
    }
    if request.uses_relations:
        main = {reply_id: index for index, entry in enumerate(entries) for reply_id in entry[3]}
        conflicts.update(_iter_contradictions(request, main))
    disputes = {(min(pair), max(pair)) for pair in conflicts if pair[0] != pair[1]}
    return ThreadPoints(points, tuple(sorted(disputes)))


def _iter_contradictions(request: PointRequest, main: Mapping[str, int]) -> Iterator[Pair]:
    """Yield the pairs of main points whose replies contradict each other, on average."""
    confidences: dict[Pair, list[float]] = defaultdict(list)
    for relation in request.thread.relations:
        if relation.earlier in main and relation.later in main:
            first, second = sorted((main[relation.earlier], main[relation.later]))
            confidence = 1.0 if relation.confidence is None else relation.confidence
            is_opposed = relation.label in request.semantics.disagree
            confidences[first, second].append(confidence * is_opposed)
    for pair, values in confidences.items():
        if max(values) == 1 or sum(values) >= _MIN_DISPUTE_CONFIDENCE * len(values):
            yield pair
