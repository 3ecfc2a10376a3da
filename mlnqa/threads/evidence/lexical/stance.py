"""The classifier of a reply's stance on its question.

Stance transfers between topics through sentiment: a reply that speaks well of a subject agrees
with a claim for the subject, and disagrees with a claim against it.
"""

from collections.abc import Sequence

import numpy as np

from mlnqa.posts.thread import Thread
from mlnqa.predicates.batch import Batch
from mlnqa.predicates.fit_steps import CrossFitted, State, learned
from mlnqa.threads.batch import get_posts
from mlnqa.threads.evidence.lexical.bag_of_words import SparseFeatures, index_features
from mlnqa.threads.evidence.lexical.cues import get_cue_counts
from mlnqa.threads.evidence.lexical.features import (
    Columns,
    IdfTables,
    compute_similarity,
    compute_term_weights,
    compute_thread_kind_features,
)
from mlnqa.threads.evidence.lexical.hashing import (
    Hashes,
    combine_hashes,
    compute_run_positions,
    hash_strings,
)
from mlnqa.threads.evidence.lexical.network import normalize_logits
from mlnqa.threads.evidence.lexical.polarity import get_polarity
from mlnqa.threads.evidence.lexical.stacked_classifier import StackedClassifier, select_replies
from mlnqa.threads.evidence.lexical.terms import get_term_index
from mlnqa.threads.evidence.score_atoms import MIN_PROBABILITY, SIDES
from mlnqa.threads.evidence.targets import encode_stance_labels
from mlnqa.utils.arrays import BoolArray, FloatArray

FEATURE_SCALE = 1.5  # of the sparse features, which lowers their ridge penalty


def _extract_signed_features(batch: Batch) -> SparseFeatures:
    """Return n-grams of words and of word classes, most of them signed by the claim's polarity.

    The question's content words are masked in replies, so that no weight depends on a topic.
    """
    polarity = get_polarity(batch)
    table, post = polarity.tokens, polarity.tokens.text
    is_repeated = polarity.in_question & table.content & ~polarity.is_question
    word = polarity.attributes.word_keys[table.word]
    classes = np.where(table.content, hash_strings(["<content>"]), word)
    for name in ("opposing", "supporting", "negative", "positive"):
        classes[polarity.has_class[name]] = hash_strings([f"<{name}>"])
    classes[is_repeated] = combine_hashes(hash_strings(["<topic>"]), classes[is_repeated])
    word = np.where(is_repeated, classes, word)

    position, claim = polarity.token_position, polarity.claim_polarity[post]
    bigram = combine_hashes(np.roll(word, 1), word)
    class_bigram = combine_hashes(np.roll(classes, 1), classes)
    class_trigram = combine_hashes(np.roll(class_bigram, 1), classes)
    repetition_sign = polarity.negation_sign * polarity.claim_negation[post]
    all_tokens, is_inner = slice(None), position >= 1
    groups: list[tuple[Hashes, FloatArray, BoolArray | slice]] = [  # keys, values and tokens
        (word, np.ones(len(word)), all_tokens),
        (word, np.ones(len(word)), compute_run_positions(post) < 3),
        (bigram, np.full(len(word), 0.7), is_inner),
        (word, claim * polarity.sentiment_sign, all_tokens),
        (word, claim * 0.7, all_tokens),
        (bigram, claim * 0.7, is_inner),
        (classes, claim * polarity.sentiment_sign * 1.5, all_tokens),
        (class_bigram, claim, is_inner),
        (class_trigram, claim * 0.7, position >= 2),
        (classes, repetition_sign * 2, is_repeated),
    ]
    parts = [
        (combine_hashes(hash_strings([f"<{index}>"]), keys[mask]), post[mask], values[mask])
        for index, (keys, values, mask) in enumerate(groups)
    ]
    keys, rows, values = map(np.concatenate, zip(*parts, strict=True))
    values *= FEATURE_SCALE
    return index_features(keys, rows, values)


def get_signed_scores(batch: Batch) -> list[FloatArray]:
    """Return per-post lexicon scores that are positive for Yes and negative for No."""
    return batch.shared(_list_signed_scores)


def _list_signed_scores(batch: Batch) -> list[FloatArray]:
    return list(_compute_signed_scores(batch))


def _compute_signed_scores(batch: Batch) -> Columns:
    polarity, cues = get_polarity(batch), get_cue_counts(batch)
    attributes, has_class, claim = polarity.attributes, polarity.has_class, polarity.claim_polarity
    is_new, negation = ~polarity.in_question, polarity.negation_sign
    sentiment = (has_class["positive"] * 1.0 - has_class["negative"]) * is_new
    decay = 1 / (1 + attributes.sentence_position)

    def sum_tokens(by_token: FloatArray) -> FloatArray:
        return np.tanh(attributes.sum_by_post(by_token * decay) / 2)

    yield claim * sum_tokens(sentiment * polarity.sentiment_sign)
    yield claim * sum_tokens(sentiment * negation)
    for name in ("opposing", "supporting"):
        yield claim * sum_tokens(has_class[name] * is_new * negation)
    in_claim = polarity.match_words(polarity.in_claim) & polarity.tokens.content
    is_action = has_class["opposing"] | has_class["supporting"]
    is_verdict = has_class["positive"] | has_class["negative"]
    for mask in (is_action, is_verdict, ~is_action & ~is_verdict):
        yield polarity.claim_negation * sum_tokens(in_claim * mask * negation)
    yield polarity.claim_negation * sum_tokens(in_claim * (negation < 0) * 1.0)
    yield sum_tokens(has_class["negating"] * 1.0)
    yield claim * sum_tokens(has_class["negating"] * 1.0)
    yield np.sign(cues["yes"]) - np.sign(cues["no"])


def _compute_stance_features(batch: Batch, idf_tables: IdfTables, scores: FloatArray) -> Columns:
    """Yield per-post columns. `scores` has the bag-of-words scores of replies, then of threads."""
    polarity, cues = get_polarity(batch), get_cue_counts(batch)
    grid, attributes = polarity.grid, polarity.attributes
    terms = get_term_index(batch, "piece")
    weights = compute_term_weights(terms, idf_tables["piece"])
    similarity = compute_similarity(grid, terms.compute_coverage(weights, 1)[0]) ** 4
    similarity *= grid.is_reply_pair
    for index, score in enumerate([scores[:, 2] - scores[:, 0], *get_signed_scores(batch)]):
        yield score
        if index < 2:
            mean = grid.compute_thread_mean(score)
            yield from (mean, grid.compute_thread_mean(np.abs(score)))
            total = np.add.reduceat(similarity * (score - mean)[grid.column], grid.first)
            yield total / (np.add.reduceat(similarity, grid.first) + 0.05)
    yield from (scores[:, 1], grid.compute_thread_mean(scores[:, 1]), scores[grid.question, 4])
    yield (scores[:, 5] - scores[:, 3])[grid.question]
    yield from (attributes.japanese, attributes.length, attributes.length[grid.question])
    yield polarity.claim_polarity
    yield terms.compute_coverage(idf_tables["piece"], 1)[0][grid.transposed[grid.first]]
    for name in ("yes", "no", "dissent", "assent"):
        yield from (cues[name] > 0, grid.compute_thread_mean(cues[name] > 0))
    yield from (cues[name][grid.question] > 0 for name in ("polar", "open", "fact"))
    yield from compute_thread_kind_features(batch)


STANCE_CLASSIFIER = StackedClassifier(
    select_replies, _compute_stance_features, 24, 2.0, extract_words=_extract_signed_features
)


@learned(name="stance_classifier")
def fit_stance_classifier(batch: Batch, labelled: Sequence[Thread], previous: State) -> CrossFitted:
    labels = encode_stance_labels(labelled)
    if not (labels >= 0).any():
        return CrossFitted(previous, None)
    if not previous:
        # Neither is imputed in threads without stance labels or contradictions. Otherwise the
        # stances of debates would be extrapolated to every thread of short replies.
        posts = get_posts(batch)
        is_imputed = np.array([_is_uncontested(thread) for thread in labelled])
        is_imputed &= np.maximum.reduceat(labels, posts.starts) < 0
        labels[is_imputed[posts.example] & (posts.position > 0)] = SIDES.index("Neither")
    return STANCE_CLASSIFIER.fit(batch, labels, SIDES, previous)


def _is_uncontested(thread: Thread) -> bool:
    labels = {relation.label.casefold() for relation in thread.relations}
    return bool(labels) and "contradiction" not in labels


def get_stance_log_probabilities(batch: Batch) -> FloatArray:
    """Return log probabilities of shape (reply, side). Without training labels, Neither wins."""
    return batch.shared(_compute_log_probabilities)


def _compute_log_probabilities(batch: Batch) -> FloatArray:
    logits, state = batch.held_out(fit_stance_classifier), batch.state(fit_stance_classifier)
    if state is None:
        neither = np.log([MIN_PROBABILITY, 1, MIN_PROBABILITY])
        logits = np.tile(neither, (len(select_replies(batch)[0]), 1))
    elif logits is None:
        logits = STANCE_CLASSIFIER.score(batch, state)
    return normalize_logits(logits)
