"""Answers that are worded alike are not merged if they differ in a number or by a negation."""

from dataclasses import replace
from itertools import combinations

import pytest

from mlnqa.posts import Relation
from tests.views.test_points import build_thread, get_counts

EGG = "How long do I boil an egg?"
FREEZER = "What temperature should the freezer be?"
RENT = "How much is the rent?"

# A question, two answers that are the same, and answers that differ from those and each other.
CASES = [
    (EGG, "Boil it for 6 minutes.|Just boil it for 6 minutes!", "Boil it for 3 minutes."),
    (EGG, "Boil it for six minutes.|Just boil it for six minutes!", "Boil it for 12 minutes."),
    (EGG, "6-8 minutes|6-8 minutes", "68 minutes"),
    (FREEZER, "-18|−18", "18|1.8"),
    (FREEZER, "-18 degrees|-18 degrees", "18 degrees|4 degrees"),
    (RENT, "1,000|1000", "2,000|3,000"),
    (RENT, "About 4000 riyals a month|4,000 riyals a month", "I pay 9000 riyals a month in town."),
    ("How much flour?", "1.5kg|1.5kg", "15kg|1/5kg"),
    ("When does it open?", "At 9:30|At 9:30", "At 9:00"),
    ("Which Python?", "I think Python 3.12.|We all prefer Python 3.12.", "I think Python 3.13."),
    ("What should I learn?", "Learn C.|Learn C!", "Learn C++.|Learn C#."),
    (
        "何分蒸らしますか？",
        "１０分蒸らしてください。|10分蒸らしてください。",
        "5分蒸らしてください。",
    ),
    (
        "いくら包みますか？",
        "三万円包んでください。|三万円包んでください。",
        "五万円包んでください。",
    ),
    ("My phone is wet.", "Put it in dry rice.|Put it in dry rice!", "Do not put it in dry rice."),
]


def build_equivalent_thread(question, texts, confidence=0.9):
    """Every pair has the label `equivalence`, as a model of word overlap would predict."""
    ids = [str(number) for number in range(1, len(texts) + 1)]
    relations = tuple(Relation(*pair, "equivalence", confidence) for pair in combinations(ids, 2))
    return replace(build_thread(question, texts), relations=relations)


def list_shared_ids(thread):
    """Return the reply IDs of each point with several replies, and of each such group."""
    digest = thread.digest()
    return tuple(
        [[post.id for post in posts] for posts in clusters if len(posts) > 1]
        for clusters in ((p.replies for p in digest.points), (g.answers for g in digest.groups))
    )


@pytest.mark.parametrize(("question", "same", "different"), CASES)
def test_contrasting_answers_stay_apart(question, same, different):
    thread = build_equivalent_thread(question, f"{same}|{different}".split("|"))
    assert list_shared_ids(thread) == ([["1", "2"]], [["1", "2"]])


def test_incidental_numbers_do_not_separate_answers():
    texts = [
        "Soak it in white vinegar and warm water for 20 minutes.",
        "Soak it in white vinegar and warm water, as I have since 1990.",
    ]
    thread = build_equivalent_thread("How do I descale a kettle?", texts)
    assert list_shared_ids(thread) == ([["1", "2"]], [["1", "2"]])


def test_given_label_merges_contrasting_answers():
    thread = build_equivalent_thread(
        EGG, ["Boil it for 6 minutes.", "Boil it for 7 minutes."], None
    )
    assert list_shared_ids(thread) == ([["1", "2"]], [["1", "2"]])


@pytest.mark.parametrize(
    ("question", "verdict", "denial"),
    [
        ("Is the tap water drinkable?", "Yes.", "The water is not drinkable."),
        (
            "冬に車で行っても大丈夫ですか？",
            "はい。",
            "大丈夫ではありません。やめたほうがいいです。",
        ),
    ],
)
def test_negation_of_the_question_is_no_inferred_yes(question, verdict, denial):
    details = {"inferred_stances": dict.fromkeys("123", "yes")}
    thread = build_thread(question, [verdict, verdict, denial], details=details)
    assert get_counts(thread)[verdict] == 2
