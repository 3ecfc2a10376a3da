"""The evidence of rules/points.mln: a thread's phrases, candidate pairs and their features."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import combinations
from math import sqrt

from mlnqa.posts.thread import Thread
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.points.contrasts import Signature, compute_signature, has_different_literals
from mlnqa.threads.points.mention import Mention
from mlnqa.threads.points.names import build_name_key, is_excluded
from mlnqa.threads.points.questions import classify_question
from mlnqa.threads.points.rejections import is_opposed
from mlnqa.threads.points.sentences import (
    count_words,
    extract_terms,
    fold_text,
    split_own_sentences,
)

type Pair = tuple[int, int]
type Features = dict[str, float]  # predicate name -> nonzero value

_TOPIC_TERM_WEIGHT = 0.35
_MIN_TOPIC_REPLIES = 8
_MIN_TOPIC_FRACTION = 0.2
_MAX_QUESTION_SENTENCES = 20
_MAX_POSTINGS = 30  # earlier phrases that a phrase is compared with, per term
_MAX_NEIGHBOURS = 5  # candidates that a phrase selects
_MIN_SIMILARITY = 0.2
_MIN_CLOSURE_SIMILARITY = 0.35  # two such neighbours of a phrase are candidates of each other
_MIN_SPELLING_SIMILARITY = 0.85
_MIN_ALIKE = 0.35
_MAX_BRIEF_WORDS = 60
_NORM_SMOOTHING = 0.5  # lowers the similarity of phrases with little content
_CAPITALIZED = re.compile(r"(?<!^)\b[A-Z][a-z]+|^[A-Z][a-z]+(?= ?[-–—]| [A-Z][a-z])")
_PREFIX_LENGTH = 4  # characters by which a word is matched with its stem


@dataclass
class Phrase:
    """A constant of the rules: the mentions with one key or wording, or a merged cluster."""

    mentions: list[Mention] = field(default_factory=list)
    main_of: list[str] = field(default_factory=list)  # IDs of replies whose main mention it has


def collect_phrases(mentions: Sequence[Mention]) -> list[Phrase]:
    phrases: dict[Hashable, Phrase] = defaultdict(Phrase)
    seen: set[str] = set()
    for mention in mentions:
        wording = "".join(build_name_key(mention.text)) if mention.kind == "name" else None
        wording = wording or fold_text(mention.text).rstrip(".!。 ")
        phrase = phrases[(mention.kind, wording) if mention.key is None else mention.key]
        phrase.mentions.append(mention)
        if mention.reply not in seen:
            phrase.main_of.append(mention.reply)
            seen.add(mention.reply)
    return list(phrases.values())


def compute_pair_features(
    thread: Thread, semantics: LabelSemantics, phrases: Sequence[Phrase]
) -> dict[Pair, Features]:
    """Return the features of each candidate pair of indices into `phrases`, the lower first."""
    unkeyed = {i: p.mentions[0] for i, p in enumerate(phrases) if p.mentions[0].key is None}
    claims = {i: mention for i, mention in unkeyed.items() if mention.kind != "name"}
    keys = {i: build_name_key(m.text) for i, m in unkeyed.items() if m.kind == "name"}
    claims = claims if len(claims) > 1 or keys else {}
    topic_terms = _find_topic_terms(thread, [phrases[i] for i in claims]) if claims else set()
    fractions = {i: _compute_term_fractions(phrases[i]) for i in claims}
    vectors = {i: _build_vector(fractions[i], topic_terms) for i in claims}
    similarities = _find_neighbours(vectors, claims)
    pairs: dict[Pair, Features] = {pair: {} for pair in similarities}
    strong = [pair for pair, value in similarities.items() if value >= _MIN_CLOSURE_SIMILARITY]
    for pair, name, value in _iter_name_features(keys, phrases):
        pairs.setdefault(pair, {})[name] = value
        strong.append(pair)

    main = {reply: i for i in unkeyed for reply in phrases[i].main_of}
    relations = {(r.earlier, r.later): r for r in thread.relations}
    degrees: Counter[int] = Counter()
    for relation in sorted(thread.relations, key=lambda relation: -(relation.alike or 0)):
        if relation.label in semantics.group and relation.confidence in (None, 1):
            i, j = main.get(relation.earlier), main.get(relation.later)
            if i is not None and j is not None and i != j and (i in claims or j in claims):
                pairs.setdefault((min(i, j), max(i, j)), {})["confirmed"] = 1
                if relation.label not in (*semantics.later_is_fuller, *semantics.earlier_is_fuller):
                    strong.append((min(i, j), max(i, j)))
        elif (relation.alike or 0) >= _MIN_ALIKE:
            i, j = main.get(relation.earlier, -1), main.get(relation.later, -1)
            if i != j and i in claims and j in claims:
                degrees.update((i, j))
                if max(degrees[i], degrees[j]) <= _MAX_NEIGHBOURS:
                    pairs.setdefault((min(i, j), max(i, j)), {})
    for pair in _iter_closure_pairs(strong):
        pairs.setdefault(pair, {})
    if not pairs:
        return {}

    question_type = classify_question(thread.question)
    signatures = {i: _compute_phrase_signature(phrases[i]) for i in set().union(*pairs)}
    pairs = {
        (i, j): features
        for (i, j), features in pairs.items()
        if "confirmed" in features
        or not has_different_literals(signatures[i], signatures[j], question_type.asks_for_quantity)
    }
    brief_ids = {r.id for r in thread.replies if count_words(r.text) <= _MAX_BRIEF_WORDS}
    parents = {reply.id: reply.extra.get("parent") for reply in thread.replies}
    for (i, j), features in pairs.items():
        if i not in claims or j not in claims:
            continue
        first, second = claims[i], claims[j]
        shared = [weight * vectors[j][t] for t, weight in vectors[i].items() if t in vectors[j]]
        is_main = bool(phrases[i].main_of and phrases[j].main_of)
        common = {t for t in vectors[i] if min(fractions[i][t], fractions[j].get(t, 0)) >= 0.5}
        new_terms = common - topic_terms
        features["similarity"] = sum(shared) if new_terms else 0
        features["oneterm"] = len(new_terms) == 1
        name_terms = _find_name_terms(first.text) | _find_name_terms(second.text)
        features["onlyname"] = (
            not name_terms.isdisjoint(common)
            and new_terms <= name_terms
            and all(vectors[k].keys() - common - topic_terms for k in (i, j))
        )
        features["negation"] = extract_terms(first.text)[1] != extract_terms(second.text)[1]
        features["opposed"] = is_opposed(first.text, second.text, new_terms or common)
        features["personal"] = question_type.is_personal
        features["bothmain"] = is_main
        features["nomain"] = not (phrases[i].main_of or phrases[j].main_of)
        ids = first.reply, second.reply
        features["brief"] = brief_ids.issuperset(ids)
        features["addresses"] = parents[ids[0]] == ids[1] or parents[ids[1]] == ids[0]
        if found := relations.get(ids) or relations.get(ids[::-1]):
            kind = semantics.kind(found.label)
            confidence = 1.0 if found.confidence is None else found.confidence
            is_alike = kind in ("group", "overlap")
            features["alike"] = confidence * is_alike if found.alike is None else found.alike
            same = confidence * (kind == "group") if found.same is None else found.same
            features["duplicate"] = same * is_main
            conflict = confidence * (kind == "disagree")
            features["contradict"] = conflict if found.conflict is None else found.conflict
    return pairs


def _compute_phrase_signature(phrase: Phrase) -> Signature:
    """Return the signature of the first mention that has a literal, or else of the first."""
    signatures = (compute_signature(mention.text) for mention in phrase.mentions)
    return max(signatures, key=lambda signature: bool(signature.literals))


@lru_cache(maxsize=32_768)
def _find_name_terms(sentence: str) -> frozenset[str]:
    """Return the terms of `sentence` that are capitalized as part of a name."""
    words = {fold_text(word)[:_PREFIX_LENGTH] for word in _CAPITALIZED.findall(sentence)}
    return frozenset(t for t in extract_terms(sentence)[0] if t[:_PREFIX_LENGTH] in words)


def _compute_term_fractions(phrase: Phrase) -> dict[str, float]:
    """Return, per term, the fraction of the phrase's mentions that contain it."""
    if len(phrase.mentions) == 1:
        return dict.fromkeys(extract_terms(phrase.mentions[0].text)[0], 1.0)
    counts = Counter(term for m in phrase.mentions for term in extract_terms(m.text)[0])
    return {term: count / len(phrase.mentions) for term, count in counts.items()}


def _find_topic_terms(thread: Thread, phrases: Sequence[Phrase]) -> set[str]:
    """Return the terms of the question, and those of so many replies that they name the topic."""
    question = split_own_sentences(f"{thread.question.title}\n{thread.question.text}")
    terms = {term for text in question[:_MAX_QUESTION_SENTENCES] for term in extract_terms(text)[0]}
    if len(thread.replies) > _MIN_TOPIC_REPLIES:
        mentions = (mention for phrase in phrases for mention in phrase.mentions)
        occurrences = {(term, m.reply) for m in mentions for term in extract_terms(m.text)[0]}
        limit = max(_MIN_TOPIC_REPLIES, _MIN_TOPIC_FRACTION * len(thread.replies))
        terms.update(t for t, count in Counter(t for t, _ in occurrences).items() if count > limit)
    return terms


def _build_vector(fractions: dict[str, float], topic_terms: set[str]) -> dict[str, float]:
    """Return a smoothed unit vector. There is no idf, which would discount the popular points."""
    weights = {
        term: fraction * (_TOPIC_TERM_WEIGHT if term in topic_terms else 1)
        for term, fraction in fractions.items()
    }
    norm = sqrt(sum(weight**2 for weight in weights.values()) + _NORM_SMOOTHING)
    return {term: weight / norm for term, weight in weights.items()}


def _find_neighbours(
    vectors: dict[int, dict[str, float]], claims: dict[int, Mention]
) -> dict[Pair, float]:
    """Return each phrase's most similar earlier phrases of other replies, in linear time."""
    postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
    neighbours = {}
    for index, vector in vectors.items():
        scores: dict[int, float] = defaultdict(float)
        for term, weight in vector.items():
            for other, other_weight in postings[term]:
                scores[other] += weight * other_weight
            if len(postings[term]) < _MAX_POSTINGS:
                postings[term].append((index, weight))
        similar = [
            (score, other)
            for other, score in scores.items()
            if score >= _MIN_SIMILARITY and claims[other].reply != claims[index].reply
        ]
        for score, other in heapq.nlargest(_MAX_NEIGHBOURS, similar):
            neighbours[other, index] = score
    return neighbours


def _iter_closure_pairs(pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Yield the pairs with a common neighbour, which transitivity needs as candidates."""
    adjacent: dict[int, list[int]] = defaultdict(list)
    for i, j in pairs:
        adjacent[i].append(j)
        adjacent[j].append(i)
    for others in adjacent.values():
        yield from combinations(sorted(set(others[:_MAX_NEIGHBOURS])), 2)


def _iter_name_features(
    keys: dict[int, tuple[str, ...]], phrases: Sequence[Phrase]
) -> Iterator[tuple[Pair, str, float]]:
    """Yield `shortform` and `misspelling` for the names with the words `keys`."""
    longer: dict[tuple[str, ...], list[int]] = defaultdict(list)
    blocks: dict[str, list[int]] = defaultdict(list)
    spellings = {index: "".join(key) for index, key in keys.items()}
    for index, key in keys.items():
        for length in range(1, len(key)):
            longer[key[-length:]].append(index)
            if not _is_sequel_number(key[length]):
                longer[key[:length]].append(index)
        spelling = spellings[index]
        block = blocks[spelling[:2] + "".join(filter(str.isdigit, spelling))]
        for other in block[:_MAX_POSTINGS] if len(spelling) > 5 else ():
            matcher = SequenceMatcher(None, spelling, spellings[other])
            bounds = matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio
            if all(bound() >= _MIN_SPELLING_SIMILARITY for bound in bounds):
                yield (other, index), "misspelling", 1
        block.append(index)
    for index, key in keys.items():
        others = set(longer.get(key, ()))
        if len(others) == 1 and phrases[index].main_of:
            other = others.pop()
            full, short = " ".join(keys[other]), " ".join(key)
            start = full.find(short)
            if not is_excluded(full, start, start + len(short)):  # "Not X" does not name X
                yield (min(index, other), max(index, other)), "shortform", 1


def _is_sequel_number(word: str) -> bool:
    return word[-1].isdigit() or word in ("ii", "iii", "iv")
