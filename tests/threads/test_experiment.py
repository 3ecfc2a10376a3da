from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

import mlnqa
from mlnqa.errors import MlnqaWarning, UsageError
from mlnqa.threads.evaluation.cross_validation import _split_folds
from mlnqa.threads.evaluation.metrics import ConfusionCounts
from mlnqa.threads.evaluation.significance import compare_systems
from mlnqa.threads.evaluation.svm_baseline import predict_with_svm
from mlnqa.threads.schema import Schema
from tests.threads.samples import SMALL_RULES, build_thread, load_corpus

SCHEMA = Schema.of(mlnqa.Model(SMALL_RULES).state.program)


def test_misses_false_positives_and_unknown_pairs():
    truth = build_thread("yyyn?", [(1, 2, "partial"), (1, 3, "partial")])
    guess = build_thread(
        "yyyyy", [(1, 2, "partial"), (2, 3, "partial"), (2, 4, "partial"), (1, 5, "summary")]
    )
    scores = ConfusionCounts.from_predictions(SCHEMA, [truth], [guess]).scores()
    assert (scores["precision"]["partial"], scores["recall"]["partial"]) == (0.5, 0.5)
    assert scores["macro_f1"] == pytest.approx(0.5 / 7)
    assert scores["super_f1"]["coarse: similar"] == 0.5
    assert (scores["answer_accuracy"], scores["f1"]["answer"]) == (3 / 4, 6 / 7)


def test_mean_average_precision_is_zero_without_answers():
    truth = [build_thread("nyy"), build_thread("nn"), build_thread("??")]
    guess = [
        build_thread("yyy", confidences=[0.8, 0.9, 0.7]),
        build_thread("yy"),
        build_thread("yy"),
    ]
    assert ConfusionCounts.from_predictions(SCHEMA, truth, guess).scores()[
        "answer_map"
    ] == pytest.approx((1 + 2 / 3) / 4)


def test_metrics_match_scikit_learn():
    random, truth = np.random.default_rng(0), load_corpus("love")[:40]

    def guess(t):
        replies = [replace(r, confidence=random.random()) for r in t.replies]
        relations = [replace(r, label=str(random.choice(SCHEMA.labels))) for r in t.relations]
        return replace(t, replies=tuple(replies), relations=tuple(relations))

    guesses = list(map(guess, truth))
    scores = ConfusionCounts.from_predictions(SCHEMA, truth, guesses).scores()
    labels = ([r.label for t in threads for r in t.relations] for threads in (truth, guesses))
    assert scores["macro_f1"] == pytest.approx(f1_score(*labels, average="macro"))
    rankings = [
        zip(*((r.is_answer, r.confidence) for r in t.replies), strict=True) for t in guesses
    ]
    assert scores["answer_map"] == pytest.approx(
        np.mean([average_precision_score(*r) for r in rankings])
    )


def test_significance_counts_threads_and_not_pairs():
    pairs = [(i, j, "partial") for j in range(1, 21) for i in range(1, j)]
    big, small = build_thread("y" * 20, pairs), build_thread("yy", pairs[:1])

    def tests(truth, theirs):
        tallies = (
            ConfusionCounts.from_predictions(SCHEMA, truth, truth),
            ConfusionCounts.from_predictions(SCHEMA, truth, theirs),
        )
        return compare_systems(*tallies)["partial"]

    one = tests([big, *[small] * 7], [build_thread("y" * 20), *[small] * 7])
    assert (one["wins"], one["sign_p"], one["interval"][0]) == (1, 1, 0)
    assert one["bootstrap_p"] > 0.5
    every = tests([small] * 8, [build_thread("yy")] * 8)
    assert (every["wins"], every["sign_p"], every["interval"]) == (8, 2 / 2**8, [1, 1])


@pytest.mark.parametrize("within", [False, True])
def test_folds_are_stratified_and_grouped_by_question(within):
    threads = [
        *load_corpus("pc")[:9],
        *load_corpus("love")[:6],
        replace(load_corpus("pc")[0], id="copy"),
    ]
    categories = np.array([t.category for t in threads])
    splits = _split_folds(threads, categories, 3, within, 0)
    assert (sum(test.astype(int) for _, test in splits) == 1).all()
    for train, test in splits:
        assert not (train & test).any() and test[0] == test[-1]
        assert Counter(categories[:-1][test[:-1]]).items() <= {"pc": 3, "love": 2}.items()
        assert len(set(categories[train])) == 2 - within


def test_svm_features_cover_both_posts_and_pair():
    def made(*words):
        labels = [(1, 2, "equivalence" if words[0] == words[1] else "unrelated")]
        t = build_thread("yyn", labels)
        texts = (*words, "thanks")
        return replace(
            t, replies=tuple(replace(r, text=w) for r, w in zip(t.replies, texts, strict=True))
        )

    train = [made("cat", "cat"), made("cat", "dog"), made("dog", "dog"), made("dog", "cat")] * 3
    test = [made("eel", "eel"), made("dog", "fox")]
    scores = ConfusionCounts.from_predictions(
        SCHEMA, test, predict_with_svm(mlnqa.Model(SMALL_RULES).state, train, test)
    ).scores()
    assert [scores["f1"][row] for row in ("answer", "equivalence", "unrelated")] == [1, 1, 1]


@pytest.mark.filterwarnings("ignore:these labels never")
def test_cross_validation_never_trains_on_its_test_threads():
    @mlnqa.learned
    def seen(batch, labelled):
        return [t.id for t in labelled]

    @mlnqa.predicate
    def checked(post: mlnqa.Post, *, example, batch) -> bool:
        assert (example.id in batch.state(seen)) == batch.training
        return True

    model = mlnqa.Model(SMALL_RULES + "checked(j) => hasqarelation(q, j)\n", predicates=[checked])
    threads = [*load_corpus("pc")[:6], *load_corpus("love")[:6]]
    scores = model.evaluate(threads, folds=2, against=["svm", model])
    assert [t.id for t in scores.predictions] == [t.id for t in threads]
    assert list(scores["categories"]) == ["pc", "love"]
    assert scores["against"]["<rules>"]["tests"]["macro_f1"]["difference"] == 0
    assert "against svm" in str(scores)
    assert not model.trained


def test_evaluate_warns_of_train_test_overlap():
    model = mlnqa.Model(SMALL_RULES).fit(load_corpus("pc")[:30])
    with pytest.warns(MlnqaWarning, match="^the model was trained on 2 of the 5 test threads"):
        model.evaluate([replace(t, id="other") for t in load_corpus("pc")[28:33]])
    with pytest.raises(UsageError, match="SVM has to be trained"):
        model.evaluate(load_corpus("pc")[30:], against="svm")


def test_evaluate_warns_of_predicted_labels():
    model = mlnqa.Model(SMALL_RULES).fit(load_corpus("pc")[:30])
    result = model.predict(load_corpus("pc")[30])
    label_count = len(result.replies) + len(result.relations)
    with pytest.warns(MlnqaWarning, match=f"^{label_count} of the labels have a confidence"):
        model.evaluate(result)
