import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from mlnqa import Model, classifier_predicate
from mlnqa.errors import DataError, UsageError
from tests.accuracy.examples import build_thread, get_labels, load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")

RULES = """#include "default-global"
fixed 1 {answer}(j) * hasqarelation(q, j)
fixed 1 {pair}(i, j, l) * aarelation(i, j, l)
"""
GIVEN = RULES.format(answer="givenanswer", pair="givenpair").replace("fixed 1", "fixed 0.1")
REPLIES = "thread,reply,probability\nt,1,0.99\nt,2,0.99\nt,3,0.99\nt,4,0\n"
PAIRS = """thread,earlier,later,label,score
t,1,2,equivalence,50
t,1,2,unrelated,0
t,2,3,equivalence,50
t,2,3,unrelated,0
t,1,3,equivalence,0
t,1,3,unrelated,0.5
"""


def compute_overlap(question, earlier, later):
    a, b = set(earlier.text), set(later.text)
    return [len(a & b) / len(a), len(a & b) / len(b)]


def get_reply_text(question, reply):
    return reply.text


def build_predicates():
    forest = RandomForestClassifier(10, min_samples_leaf=5)
    words = make_pipeline(TfidfVectorizer(analyzer="char"), LinearSVC())
    return [
        classifier_predicate("forest", forest, compute_overlap),
        classifier_predicate("words", words, get_reply_text),
    ]


def test_classifier_predicate_fits_and_round_trips(tmp_path):
    rules = RULES.format(answer="words", pair="forest")
    model = Model(rules, predicates=build_predicates()).fit(load_corpus("pc")[:40])
    test = load_corpus("pc")[40:70]
    scores = model.evaluate(test)
    assert scores["macro_f1"] > 0.15 and scores["f1"]["answer"] > 0.9
    model.save(tmp_path / "m.mlnqa")
    assert Model.load(tmp_path / "m.mlnqa", predicates=build_predicates()).evaluate(test) == scores


def test_classifier_predicate_accepts_fitted_classifier():
    fitted = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(["vinegar", "thanks"], [True, False])
    rules = '#include "thread"\nfixed 1 mine(j) * hasqarelation(q, j)\n'
    model = Model(rules, predicates=[classifier_predicate("mine", fitted, get_reply_text)])
    result = model.predict(build_thread("q", "thanks", "vinegar"))
    assert [reply.is_answer for reply in result.replies] == [False, True]


def test_classifier_predicate_rejects_wrong_arity():
    with pytest.raises(UsageError, match="question, reply"):
        classifier_predicate("mine", LinearSVC(), lambda reply: [0])


def predict_from_scores(directory, replies=REPLIES, pairs=PAIRS, rules=GIVEN):
    resources = {"reply_scores": directory / "replies.csv", "pair_scores": directory / "pairs.csv"}
    for path, table in zip(resources.values(), (replies, pairs), strict=True):
        path.write_text(table, encoding="utf-8")
    return Model(rules, resources=resources).predict(build_thread("q", "a", "b", "c", "d"))


def test_global_rules_override_weak_score(tmp_path):
    rules = GIVEN.replace("0.1 givenanswer", "1 givenanswer")
    assert get_labels(predict_from_scores(tmp_path, rules=rules)) == dict.fromkeys(
        [("1", "2"), ("1", "3"), ("2", "3")], "equivalence"
    )
    alone = rules.replace("default-global", "default-relations")
    assert get_labels(predict_from_scores(tmp_path, rules=alone))["1", "3"] == "unrelated"


def test_read_scores_normalizes_csv(tmp_path):
    body = PAIRS.replace(",", ";").replace("0.5", "0,5").replace("equivalence", "等価").title()
    variant = "\ufeffRun 7\r\n\r\n" + body.replace("T;", "t;").replace("\n", "\r\n\r\n")
    assert (
        predict_from_scores(tmp_path, pairs=variant).to_dict()
        == predict_from_scores(tmp_path).to_dict()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"replies": REPLIES.replace("t,4,0", "t,4,7")},
            r"replies.csv:5: '7' is not a probability",
        ),
        ({"replies": REPLIES.replace("t,4,0\n", "")}, "no score for reply '4'"),
        ({"pairs": PAIRS + "t,1,2,unrelated,nan\n"}, "pairs.csv:8: 'nan' is not a score"),
        ({"pairs": PAIRS + "t,1,2,unrelated,3\n"}, "two scores"),
        ({"pairs": PAIRS + "t,1,2,same,3\n"}, "unknown label 'same'"),
        ({"pairs": PAIRS + "t,4,2,partial,3\n"}, "posted first"),
        ({"pairs": PAIRS + "t,1,9,partial,3\n"}, "no reply '9'"),
    ],
)
def test_read_scores_reports_invalid_table(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        predict_from_scores(tmp_path, **change)
