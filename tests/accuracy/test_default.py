import gc
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mlnqa import MlnqaWarning, Model, Post
from mlnqa.predicates.batch import Batch
from mlnqa.threads.batch import build_batch
from mlnqa.threads.evidence.converse_labels import build_converse_labels
from mlnqa.threads.evidence.lexical.cues import get_cue_counts
from mlnqa.threads.evidence.lexical.post_attributes import get_post_attributes
from mlnqa.threads.evidence.lexical.terms import get_term_index
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from tests.accuracy.examples import build_thread, get_labels, load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")


@pytest.fixture(scope="module")
def default_model():
    return Model.load("default")


def test_term_index_matches_set_intersections():
    words = ["kettle", "lemon", "vinegar", "soda", "filter", "water"]
    rng = np.random.default_rng(0)
    threads = [
        build_thread(*(" ".join(rng.choice(words, rng.integers(5))) for _ in range(size)))
        for size in (4, 1, 6, 2)
    ]
    batch = build_batch(threads)
    terms, grid = get_term_index(batch, "word"), get_pair_grid(batch)
    sets = [set(post.text.split()) for post in grid.posts.objects]
    expected = [len(sets[i] & sets[j]) for i, j in zip(grid.row, grid.column, strict=True)]
    assert terms.sum_by_cell(np.ones(len(terms.cell))).tolist() == expected


def test_cue_counts_respect_post_and_sentence_boundaries():
    texts = [
        "Is it?",
        "No, by the way.",
        "There is no shop. By the",
        "way",
        "いいえ、逆に危ないです",
    ]
    counts = get_cue_counts(build_batch([build_thread(*texts)]))
    assert counts["no"].tolist() == [0, 1, 0, 0, 1]
    assert counts["sequel"].tolist() == [0, 1, 0, 0, 0]
    assert counts["dissent"].tolist() == [0, 0, 0, 0, 1]


def test_author_mentions_match_only_earlier_authors():
    replies = Post("Ask Bruno", author="anna_9"), Post("ANNA is right", author="Bruno")
    batch = build_batch([build_thread("q", *replies)])
    grid, cells = get_pair_grid(batch), np.flatnonzero(get_post_attributes(batch).mentions_author)
    assert (grid.row[cells].tolist(), grid.column[cells].tolist()) == ([2], [1])


def test_converse_labels_are_an_involution():
    classes, images = build_converse_labels(["Subsumption", "Summary", "Partial", "Refutes"])
    assert [classes[k] for k in images[:4]] == [
        "summary",
        "subsumption",
        "partial",
        "refutes reversed",
    ]
    assert [images[k] for k in images] == list(range(5))


def test_default_model_labels_unseen_thread(default_model):
    result = default_model.predict(
        build_thread(
            "What can I do about limescale in my kettle?",
            "Boil some white vinegar in it.",
            "White vinegar, just boil it.",
            "Buy a filter jug.",
            "lol thanks, anyone know where my cat went?",
        )
    )
    assert [reply.is_answer for reply in result.replies] == [True, True, True, False]
    assert get_labels(result) == {
        ("1", "2"): "equivalence",
        ("1", "3"): "unrelated",
        ("2", "3"): "unrelated",
    }


def test_default_model_handles_duplicate_and_blank_replies(default_model):
    text = "Use citric acid, and rinse it twice."
    result = default_model.predict(
        build_thread("How do I descale a kettle?", text, "", "...", text.upper())
    )
    assert get_labels(result) == {("1", "4"): "equivalence"}


def test_default_model_keeps_posted_answers(default_model):
    chat = Post("lol thanks, anyone know where my cat went?")
    posted = replace(chat, extra={"posted_as": "answer"})
    results = default_model.predict(
        [build_thread("How do I descale a kettle?", p) for p in (chat, posted)]
    )
    assert [result.replies[0].is_answer for result in results] == [False, True]


def test_same_words_distinguishes_urls_and_code():
    replies = (
        "See https://a.example/1",
        "See https://a.example/2",
        Post("See", code="x"),
        Post("See"),
    )
    batch = build_batch([build_thread("q", *replies)])
    assert not get_post_attributes(batch).has_same_words[get_pair_grid(batch).forward].any()


def test_predict_is_independent_of_batch_and_labels(default_model):
    threads = [*load_corpus("pc")[:5], build_thread(""), *load_corpus("rough")[:5]]
    for together, original in zip(default_model.predict(threads), threads, strict=True):
        replies = tuple(replace(reply, is_answer=None) for reply in original.replies)
        alone = default_model.predict(replace(original, replies=replies, relations=()))
        assert alone.to_dict() == together.to_dict()


def test_predict_flags_unknown_language(default_model):
    german = build_thread(
        "Wie bekomme ich den Kalk aus meinem alten Wasserkocher heraus?", "Mit Essig kochen."
    )
    known = [
        default_model.predict(t).to_dict()["language_known"] for t in (german, load_corpus("pc")[0])
    ]
    assert known == [False, True]


def test_predict_imports_no_heavy_library():
    program = (
        "import sys, mlnqa; post = {'text': 'Tea?'};"
        "mlnqa.Model.load('default').predict({'question': post, 'replies': [post] * 3});"
        "print(*{'sklearn', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_fit_generalizes_and_round_trips(tmp_path):
    model = Model("default").fit(load_corpus("pc")[:60])
    test = load_corpus("pc")[60:]
    scores = model.evaluate(test)
    assert scores["macro_f1"] > 0.3  # "unrelated" for every pair scores 0.09
    model.save(tmp_path / "m.mlnqa")
    assert Model.load(tmp_path / "m.mlnqa").evaluate(test) == scores


def test_training_scores_are_out_of_fold():
    rng = np.random.default_rng(0)
    threads = [
        replace(
            t,
            relations=(),
            replies=tuple(replace(r, is_answer=rng.random() < 0.5) for r in t.replies),
        )
        for t in load_corpus("english")[:60]
    ]
    scores = Model("default")._build_task(threads, training=True).evidence.facts["answerscore"]
    truth = [reply.is_answer for t in threads for reply in t.replies]
    assert np.mean((scores.values > 0) == truth) < 0.6


def test_warm_start_on_few_threads_preserves_accuracy(default_model):
    test = load_corpus("love")[:40]
    warm_started = Model.load("default").fit(load_corpus("rough")[:3], warm_start=True)
    assert warm_started.evaluate(test)["macro_f1"] > default_model.evaluate(test)["macro_f1"] - 0.05
    assert warm_started.predict(test[0]).to_dict() != default_model.predict(test[0]).to_dict()


def test_warm_start_on_corrections_preserves_accuracy(default_model):
    def keep_misclassified(t):
        predicted = get_labels(default_model.predict(t))
        wrong = (r for r in t.relations if predicted.get((r.earlier, r.later)) != r.label)
        replies = (replace(reply, is_answer=None) for reply in t.replies)
        return replace(t, replies=tuple(replies), relations=tuple(wrong))

    corrected, test = (
        list(map(keep_misclassified, load_corpus("rough")[:40])),
        load_corpus("rough")[40:120],
    )
    warm_started = Model.load("default").fit(corrected, warm_start=True)
    assert warm_started.evaluate(test)["macro_f1"] > default_model.evaluate(test)["macro_f1"] - 0.03


def test_fit_without_relations_predicts_unrelated():
    threads = [replace(t, relations=()) for t in load_corpus("rough")[:12]]
    with pytest.warns(MlnqaWarning, match="no relation is labelled"):
        model = Model("default").fit(threads)
    assert set(get_labels(model.predict(load_corpus("rough")[20])).values()) == {"unrelated"}


def test_fit_accepts_single_thread():
    assert Model("default").fit(load_corpus("pc")[:1]).predict(load_corpus("pc")[1]).optimal


def test_classifiers_use_declared_labels():
    rules = """#include "thread"
    label = {Agree, Other}
    hidden aarelation(i: post, j: post, label!) where replies(i, j)
    fixed 1 answerscore(j) * hasqarelation(q, j)
    fixed 1 pairscore(i, j, l) * aarelation(i, j, l)
    """

    def coarsen_labels(t):
        similar = ("equivalence", "subsumption", "summary", "partial")
        relations = (
            replace(r, label="agree" if r.label in similar else "other") for r in t.relations
        )
        answers = tuple(reply for reply in t.replies if reply.is_answer)
        return replace(t, replies=answers, relations=tuple(relations))

    threads = list(map(coarsen_labels, load_corpus("pc")))
    assert Model(rules).fit(threads[:60]).evaluate(threads[60:])["macro_f1"] > 0.65


@pytest.mark.parametrize("name", ["default", "paper"])
def test_batch_is_freed_without_garbage_collection(name):
    def count_batches():
        return sum(type(instance) is Batch for instance in gc.get_objects())

    model = Model.load(name)
    gc.disable()
    try:
        before = count_batches()
        model.predict(load_corpus("pc")[:2])
        assert count_batches() == before
    finally:
        gc.enable()
