import pytest

import mlnqa
from mlnqa.posts import Post, Thread
from mlnqa.threads.quotations import find_quotations, strip_quotations

QUESTION = Post("How do I remove limescale from a kettle?", "q", "ann")


def build_model(log_odds):
    """Return the tree rules over a classifier that gives every reply `log_odds`."""
    return mlnqa.Model(f'#include "reply-tree.mln"\nfixed {log_odds} hasqarelation(q, j)\n')


def build_reply(reply_id, text="Boil some vinegar in it and rinse it well.", author=None, **extra):
    return Post(text, str(reply_id), author, extra=extra)


def predict_answers(log_odds, *replies, question=QUESTION):
    result = build_model(log_odds).predict(Thread(question, replies))
    return [reply.is_answer for reply in result.replies]


@pytest.mark.parametrize("log_odds", [-2, 2])
def test_depth_outweighs_an_uncertain_classifier(log_odds):
    replies = build_reply(1, depth=1), build_reply(2, depth=2, parent="1")
    assert predict_answers(log_odds, *replies) == [True, False]


@pytest.mark.parametrize("log_odds", [-2, 2])
def test_depth_is_weak_evidence_on_a_chronological_forum(log_odds):
    replies = (
        build_reply(1, depth=1, post_number=2),
        build_reply(2, depth=2, parent="1", post_number=3),
    )
    assert predict_answers(log_odds, *replies) == [log_odds > 0] * 2


@pytest.mark.parametrize("log_odds", [-0.01, 0.01])
def test_flat_threads_get_no_evidence(log_odds):
    replies = (
        build_reply(1, score=90, accepted=True),
        build_reply(2, "Thanks, I will try that tomorrow after work.", "ann", score=-5),
    )
    assert predict_answers(log_odds, *replies) == [log_odds > 0] * 2


def test_bots_and_the_askers_thanks_are_not_answers():
    replies = (
        build_reply(1, author="AutoModerator", depth=1),
        build_reply(2, "Thanks, everyone: the vinegar worked.", "ann", depth=1),
        build_reply(3, "Thanks to vinegar, mine is clean.", "Talbot", depth=1),
    )
    assert predict_answers(5, *replies) == [False, False, True]


def test_votes_acceptance_and_the_askers_follow_up_favour_a_nested_reply():
    replies = (
        build_reply(1, "It is a steel kettle, if that matters to anyone.", "ann", depth=1),
        build_reply(2, depth=2, parent="1"),
        build_reply(3, depth=2, parent="missing", score=100),
        build_reply(4, depth=2, parent="missing", score="many"),
        build_reply(5, depth=9, parent="missing", accepted=True),
    )
    assert predict_answers(3.5, *replies)[1:] == [True, True, False, True]


@pytest.mark.parametrize(
    ("question", "answers", "others"),
    [
        ("What is your favorite board game?", ["Pepper Run", "tin kingdom"], ["Bump", "Why?"]),
        ("Should I rinse rice?", ["Never.", "Yep, every time."], ["No idea", "Pepper Run"]),
        ("おすすめの映画は?", ["七人の灯台守"], ["なるほど"]),
    ],
)
def test_short_replies_that_fit_the_question_are_answers(question, answers, others):
    replies = [build_reply(index, text) for index, text in enumerate(answers + others)]
    expected = [True] * len(answers) + [False] * len(others)
    assert predict_answers(-3, *replies, question=Post(question)) == expected


@pytest.mark.parametrize(
    ("question", "answers", "others"),
    [
        (
            "How do I descale a kettle?",
            ["No idea, but try vinegar.", "Same problem here: vinegar fixed it", "+1 for lemon"],
            ["bump", "+1", "No idea, sorry.", "Me too!", "I’d like to know too", "lol thanks :)"],
        ),
        (
            "水垢の落とし方は?",
            ["わかりませんが、お酢かも。"],
            ["同じく、私も知りたいです。", "ｗｗｗ"],
        ),
        ("Does anyone else hate decaf?", ["Me too"], []),
        ("What does idk mean?", ["I don't know"], []),
    ],
)
def test_replies_of_only_stock_phrases_are_not_answers(question, answers, others):
    replies = [build_reply(index, text) for index, text in enumerate(answers + others)]
    expected = [True] * len(answers) + [False] * len(others)
    assert predict_answers(10, *replies, question=Post(question)) == expected


def test_only_quotations_of_other_posts_are_stripped():
    thread = Thread(
        QUESTION,
        (
            build_reply(1, "> remove Limescale\nUse citric acid powder."),
            build_reply(2, "> Use citric acid\n\nIt is slow."),
            build_reply(3, "The manual says:\n> Descale monthly."),
            build_reply(4, "> an edited sentence\nI doubt it.", depth=2, parent="1"),
        ),
    )
    assert [found[:2] for found in find_quotations(thread)] == [(0, 1), (1, 2)]
    assert strip_quotations(thread)[1:] == [
        "Use citric acid powder.",
        "\nIt is slow.",
        "The manual says:\n> Descale monthly.",
        "I doubt it.",
    ]


def test_a_quotation_does_not_change_the_relation():
    model, answer = mlnqa.Model.load("default"), "Boil white vinegar in it, then rinse it twice."

    def predict_relations(prefix):
        replies = build_reply(1, answer), build_reply(2, f"{prefix}You should buy a water filter.")
        return model.predict(Thread(QUESTION, replies)).relations

    assert predict_relations(f"> {answer}\n") == predict_relations("") != ()
