"""Stance, point and topic evidence of `default`, on invented threads."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from mlnqa import Model, Post
from mlnqa.predicates.fit_steps import FitStateStore
from mlnqa.threads.batch import build_batch, tokens
from mlnqa.threads.evidence.lexical import extended_features, points, stance, topics
from mlnqa.threads.evidence.lexical.polarity import get_polarity
from mlnqa.threads.evidence.lexical.terms import get_term_index
from tests.accuracy.examples import build_thread, get_labels, load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")

SUBJECTS = [
    "zoos",
    "lotteries",
    "drones",
    "fireworks",
    "billboards",
    "scooters",
    "casinos",
    "tattoos",
]
SENTIMENTS = {"are useful": 1, "are not harmful": 1, "are harmful": -1, "are not useful": -1}


def build_opinion_thread(subject, verb):
    sign = {"allow": 1, "ban": -1, "abolish": -1}[verb]
    replies = (
        Post(f"{subject} {text}", extra={"stance_label": sign * sentiment})
        for text, sentiment in SENTIMENTS.items()
    )
    return build_thread(f"We should {verb} {subject}", *replies)


def build_opinion_threads():
    return [build_opinion_thread(*pair) for pair in product(SUBJECTS, ("allow", "ban"))]


def predict_after_training(function, training, test, memory=None):
    memory = memory or FitStateStore()
    function(build_batch(training, training=True, memory=memory))
    return function(build_batch(test, memory=memory))


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ("We should ban zoos", -1),
        ("Zoos should not be banned", 1),
        ("Zoos should not be allowed", -1),
        ("Zoos are a waste of money", -1),
        ("Legalize kites to reduce crime", 1),
        ("Create a criminal court", 1),
        ("動物園は廃止すべきですか", -1),
        ("", 1),
    ],
)
def test_claim_polarity(claim, expected):
    assert get_polarity(build_batch([build_thread(claim, "Why?")])).claim_polarity[1] == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Zoos are cruel", 1),
        ("Zoos are not cruel", -1),
        ("It is not new, and it is cruel", 1),
        ("Banning zoos would be very cruel", -1),
        ("A town without zoos is cruel", -1),
    ],
)
def test_sentiment_sign_of_last_token(reply, expected):
    polarity = get_polarity(build_batch([build_thread("We should ban zoos", reply)]))
    assert polarity.sentiment_sign[-1] == expected


def test_stance_transfers_to_unseen_subject_and_verb():
    test = [build_opinion_thread("kites", verb) for verb in ("allow", "abolish")]
    scores = predict_after_training(
        stance.get_stance_log_probabilities, build_opinion_threads(), test
    )
    assert scores.argmax(1).tolist() == [2, 2, 0, 0, 0, 0, 2, 2]
    assert np.exp(scores).sum(1) == pytest.approx(1)


def test_stance_is_neither_without_training_labels():
    threads = load_corpus("english")[:6]
    scores = predict_after_training(stance.get_stance_log_probabilities, threads, threads[:2])
    assert np.exp(scores[:, 1]).min() > 0.99


def test_warm_start_without_stance_labels_keeps_stance():
    memory, test = FitStateStore(), [build_opinion_thread("kites", "ban")]
    before, after = (
        predict_after_training(stance.get_stance_log_probabilities, training, test, memory)
        for training in (build_opinion_threads(), load_corpus("english")[:6])
    )
    assert after.tolist() == before.tolist()


def test_point_labels_follow_text_normalization():
    text = "See https://a.example/a/long/path/to/a/page first.\r\nﬁll it up. Boil it. Good luck."
    start = text.index("Boil")
    reply = Post(text, extra={"point_labels": [[0, start, start + len("Boil it.")]]})
    threads = [build_thread("How?", reply, "Unlabelled.")]
    labels = points.encode_point_labels(build_batch(threads), threads)
    assert labels.tolist() == [-1, 0, 0, 1, 0, -1]


def test_point_scorer_ranks_points_of_unseen_threads():
    threads = [t for t in load_corpus("japanese-sites") if t.replies[0].extra.get("point_labels")]
    test = threads[150:200]
    probabilities = predict_after_training(points.get_point_probabilities, threads[:150], test)
    labels = points.encode_point_labels(build_batch(test), test)
    assert probabilities[labels == 1].mean() > probabilities[labels == 0].mean() + 0.15


def test_point_scorer_returns_prior_without_labels():
    test = [build_thread(""), build_thread("Why?", "Because. Truly.")]
    training = load_corpus("english")[:6]
    probabilities = predict_after_training(points.get_point_probabilities, training, test)
    assert probabilities.tolist() == [points.PRIOR] * len(tokens(build_batch(test)).sentences)


def test_threads_of_one_question_share_a_fold():
    folds = topics.assign_folds(build_batch(build_opinion_threads() * 2)).reshape(2, -1)
    assert folds[0].tolist() == folds[1].tolist()
    assert set(folds[0]) == set(range(topics.FOLD_COUNT))


def test_single_question_is_split_across_folds():
    folds = topics.assign_folds(build_batch(build_opinion_threads()[:1] * 8))
    assert np.bincount(folds).tolist() == [2] * topics.FOLD_COUNT


@pytest.mark.parametrize("texts", [("",), ("", "", ""), ("?", "...", "ない")])
def test_trained_model_labels_degenerate_threads(trained_model, texts):
    assert trained_model.predict(build_thread(*texts)).optimal


@pytest.fixture(scope="module")
def trained_model():
    return Model("default").fit(load_corpus("japanese-sites")[:60])


def test_predictions_are_independent_of_batch(trained_model):
    threads = [*load_corpus("japanese-sites")[60:64], *build_opinion_threads()[:2]]
    together = [result.to_dict() for result in trained_model.predict(threads)]
    assert together == [trained_model.predict(thread).to_dict() for thread in threads]


def test_warm_start_on_corrections_fixes_them(trained_model, tmp_path):
    def keep_misclassified(thread):
        predicted = get_labels(trained_model.predict(thread))
        wrong = (r for r in thread.relations if predicted.get((r.earlier, r.later)) != r.label)
        return replace(thread, relations=tuple(wrong))

    threads = load_corpus("japanese-sites")[60:90]
    trained_model.save(tmp_path / "model.mlnqa")
    model = Model.load(tmp_path / "model.mlnqa")
    model.fit(list(map(keep_misclassified, threads)), warm_start=True)
    assert model.evaluate(threads)["macro_f1"] > trained_model.evaluate(threads)["macro_f1"]


def test_polarity_features_mark_a_shared_word_that_one_reply_negates():
    replies = "Use vinegar.", "Never use vinegar.", "Use vinegar twice."
    batch = build_batch([build_thread("Limescale?", *replies)])
    idf = np.ones(len(get_term_index(batch, "word").post))
    *_, mismatch = extended_features._compute_polarity_features(batch, idf)
    assert (mismatch[get_polarity(batch).grid.forward] > 0.5).tolist() == [True, False, True]
