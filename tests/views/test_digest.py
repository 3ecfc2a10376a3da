import pickle
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.errors import UsageError
from mlnqa.posts import build_thread_record, parse_thread
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.views import View
from tests.views.samples import build_result


def render_full(result):
    return View(full=True).render(result).rstrip()


def get_group_ids(thread, min_confidence=None):
    groups = thread.digest(min_confidence).groups
    return ["".join(answer.id for answer in group.answers) for group in groups]


def test_digest_serializes_all_fields():
    relations = [
        (1, 2, "contradiction"),
        (2, 3, "equivalence"),
        (2, 5, "elaboration"),
        (2, 6, "subsumption"),
        (3, 6, "subsumption"),
    ]
    thread = build_result(["a", "b", "the longest", "d", "e", "f"], relations, [*"uvvxyz"], {4})
    assert thread.to_dict()["digest"] == {
        "points": [
            {"text": "b", "replies": ["2", "6"], "people": 2},
            {"text": "the longest", "replies": ["3", "6"], "people": 2},
            {"text": "a", "replies": ["1"], "people": 1},
            {"text": "e", "replies": ["5"], "people": 1},
            {"text": "f", "replies": ["6"], "people": 1},
        ],
        "disputes": [[0, 2]],
        "groups": [
            {"name": "A", "people": 2, "best": "6", "gist": "2", "answers": ["2", "3", "6"]},
            {"name": "B", "people": 1, "best": "1", "gist": "1", "answers": ["1"]},
            {"name": "C", "people": 1, "best": "5", "gist": "5", "answers": ["5"]},
        ],
        "overlaps": [{"groups": ["A", "C"], "pairs": [["2", "5"]], "likely": True}],
        "disagreements": [{"groups": ["A", "B"], "pairs": [["1", "2"]], "likely": True}],
        "non_answers": ["4"],
        "doubtful": [],
    }
    assert pickle.loads(pickle.dumps(thread)) == thread


@pytest.mark.parametrize(
    ("label", "best"), [("subsumption", "2"), ("summary", "1"), ("equivalence", "1")]
)
def test_best_answer_ranks_by_label_then_length(label, best):
    assert build_result(["long", "b"], [(1, 2, label)]).digest().groups[0].best.id == best


def replace_confidences(thread, *confidences):
    pairs = zip(thread.replies, confidences, strict=True)
    return replace(thread, replies=tuple(replace(reply, confidence=p) for reply, p in pairs))


def test_question_author_merges_only_by_given_label():
    for confidence, expected in ((0.99, ["1", "2"]), (None, ["12"])):
        thread = build_result("ab", [(1, 2, "equivalence", confidence)], authors=["bo", "ann"])
        assert get_group_ids(thread) == ["12"]
        thread = replace(thread, question=replace(thread.question, author="ann"))
        assert get_group_ids(thread) == expected


def test_low_answer_confidence_prevents_merge():
    thread = build_result("ab", [(1, 2, "summary", 0.9)])
    assert get_group_ids(replace_confidences(thread, 0.95, 0.95)) == ["12"]
    assert get_group_ids(replace_confidences(thread, 0.55, 0.55)) == ["1", "2"]


def test_long_answer_requires_higher_merge_confidence():
    texts = ["a", "b" * 5000]
    assert get_group_ids(build_result("ab", [(1, 2, "subsumption", 0.6)])) == ["12"]
    assert get_group_ids(build_result(texts, [(1, 2, "subsumption", 0.6)])) == ["1", "2"]
    assert get_group_ids(build_result(texts, [(1, 2, "subsumption", 0.8)])) == ["12"]


def test_text_lists_borderline_replies():
    thread = replace_confidences(build_result("abcd", non_answers={2, 3, 4}), 0.9, 0.3, 0.01, 0.45)
    assert render_full(thread).splitlines()[-4:] == [
        "Borderline   #4  d",
        "             #2  b",
        "",
        "Not answers: #3",
    ]


def test_groups_break_ties_by_confidence():
    assert get_group_ids(replace_confidences(build_result("abc"), 0.96, 0.99, 0.6)) == [
        "2",
        "1",
        "3",
    ]


def test_text_drops_link_urls_only_when_truncated():
    link = "See this (https://example.test/page)."
    assert link in render_full(build_result([link]))
    assert "See this. word word" in render_full(build_result([link + " word" * 200]))


def test_text_strips_thread_id_prefix():
    thread = build_result("ab", name="Q7")
    replies = tuple(replace(reply, id=f"Q7_C{reply.id}") for reply in thread.replies)
    assert "B  1 person  #C2  b" in render_full(replace(thread, replies=replies))


def test_overlap_requires_min_similarity():
    assert build_result("ab", [(1, 2, "partial", 0.3, 0.9)]).digest().overlaps
    assert not build_result("ab", [(1, 2, "partial", 0.3, 0.4)]).digest().overlaps


def test_clustering_merges_by_confidence_and_respects_contradiction():
    relations = [
        (1, 2, "equivalence", 0.9),
        (2, 3, "equivalence", 1.0),
        (1, 3, "contradiction", 0.1),
    ]
    assert get_group_ids(build_result("abc", relations), 0) == ["23", "1"]


def test_clustering_uses_average_linkage():
    relations = [(1, 2, "unrelated"), (1, 3, "subsumption"), (2, 3, "subsumption")]
    assert get_group_ids(build_result("abc", relations), 0.6) == ["13", "2"]
    assert get_group_ids(build_result("abc", relations), 0.5) == ["123"]


def test_low_confidence_pair_overlaps_without_merge():
    thread = build_result("ab", [(1, 2, "equivalence", 0.25)])
    assert (get_group_ids(thread), len(thread.digest().overlaps)) == (["1", "2"], 1)
    assert get_group_ids(thread, 0.25) == ["12"]
    assert get_group_ids(build_result("ab", [(1, 2, "equivalence", 0.25, 0.99)])) == ["12"]
    with pytest.raises(UsageError):
        thread.digest(60)


def build_predicted_pair(label, confidence, same, conflict):
    return build_result("ab", [(1, 2, label, confidence, same, (), (), same, conflict)])


@pytest.mark.parametrize(
    ("label", "confidence", "same", "conflict", "expected"),
    [
        ("equivalence", 0.45, 0.45, 0.1, ["12"]),
        ("equivalence", 0.45, 0.45, 0.4, ["1", "2"]),
        ("unrelated", 0.5, 0.4, 0.1, ["12"]),
        ("unrelated", 0.6, 0.32, 0.0, ["1", "2"]),
        ("unrelated", None, 0.4, 0.1, ["1", "2"]),
        ("contradiction", 0.1, 0.8, 0.1, ["1", "2"]),
    ],
)
def test_merge_uses_same_and_conflict_probabilities(label, confidence, same, conflict, expected):
    assert get_group_ids(build_predicted_pair(label, confidence, same, conflict)) == expected


def test_merge_probabilities_survive_serialization():
    thread = build_predicted_pair("unrelated", 0.5, 0.4, 0.1)
    assert parse_thread(build_thread_record(thread)).relations == thread.relations


def test_link_requires_min_pair_fraction():
    relations = [(1, 2, "equivalence"), (3, 4, "equivalence"), (1, 3, "unrelated")]
    relations += [(1, 4, "unrelated"), (2, 3, "unrelated")]
    assert (
        not build_result("abcd", [*relations, (2, 4, "contradiction", 0.9)]).digest().disagreements
    )
    assert build_result("abcd", [*relations, (2, 4, "contradiction")]).digest().disagreements


def test_disagreement_requires_min_mean_confidence():
    def count_disagreements(*confidences):
        relations = [(i, 3, "contradiction", p) for i, p in enumerate(confidences, 1)]
        return len(build_result("abc", [(1, 2, "equivalence"), *relations]).digest().disagreements)

    assert (count_disagreements(0.8, 0.6), count_disagreements(0.8, 0.4)) == (1, 0)


def test_overlap_probability_does_not_count_as_same_point():
    relations = [(1, 2, "equivalence", 0.9), (2, 3, "subsumption", 0.4)]
    assert get_group_ids(build_result("abc", [*relations, (1, 3, "summary", 0.4)])) == ["123"]
    assert get_group_ids(build_result("abc", [*relations, (1, 3, "partial", 0.9)])) == ["12", "3"]


def test_label_semantics_follow_rule_file_lists():
    lists = {"label": ("Same", "Rival", "Partial", "要約"), "disagree": ("Rival", "Partial")}
    scheme = LabelSemantics.from_lists(lists)
    assert (scheme.group, scheme.overlap, scheme.earlier_is_fuller) == (("要約",), (), ("要約",))
    scheme = LabelSemantics.from_lists(lists | {"group": ("Same",)})
    thread = build_result("abc", [(1, 2, "rival"), (2, 3, "same")], scheme=scheme)
    assert (get_group_ids(thread), len(thread.digest().disagreements)) == (["23", "1"], 1)


PAIRS = list(combinations(range(1, 8), 2))


@given(
    st.lists(
        st.tuples(st.sampled_from(LabelSemantics().labels), st.floats(0, 1)),
        min_size=21,
        max_size=21,
    ),
    st.sets(st.integers(1, 7), max_size=2),
    st.floats(0, 1),
)
def test_groups_partition_answers_without_contradiction(labels, non_answers, threshold):
    relations = [(*pair, *label) for pair, label in zip(PAIRS, labels, strict=True)]
    groups = get_group_ids(build_result("abcdefg", relations, non_answers=non_answers), threshold)
    assert sorted(map(int, "".join(groups))) == sorted(set(range(1, 8)) - non_answers)
    assert [len(group) for group in groups] == sorted(map(len, groups), reverse=True)
    for i, j, label, _ in relations:
        if label == "contradiction":
            assert not any(str(i) in group and str(j) in group for group in groups)
