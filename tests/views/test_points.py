import csv
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import mlnqa
from mlnqa.cli.convert import command as convert_command
from mlnqa.errors import RuleError, UsageError
from mlnqa.posts import Post, Relation, read_threads
from mlnqa.threads.decoding.decoded_thread import attach_points
from mlnqa.threads.points import evidence, extraction, grouping
from mlnqa.threads.points.mention import count_people
from mlnqa.threads.views import View
from mlnqa.threads.views.result import Result

BUILT_IN_RULES = Path(mlnqa.__file__).parent / "rules" / "points.mln"
CORPUS = Path(__file__).parents[2] / "corpora" / "sites.jsonl"
GAMES = "What is your favorite board game?"
RICE = "Should I rinse rice before cooking it?"


def build_thread(question, texts, extras=None, **fields):
    """Replies are numbered from 1. `extras` maps a number to the reply's extra fields."""
    replies = tuple(
        Post(text, str(n), f"u{n}", extra=(extras or {}).get(n, {}))
        for n, text in enumerate(texts, 1)
    )
    return Result(Post(question, "q", "asker"), replies, id="t", **fields)


def get_counts(thread, **options):
    return {point.text: point.people for point in thread.digest(**options).points}


@pytest.mark.parametrize(
    ("question", "texts", "expected"),
    [
        (
            GAMES,
            ["Fox Den.", "Tin Sky, Fox Den or The Nine Bells", "We all love fox den at home"],
            {"Fox Den": 3, "Tin Sky": 1, "The Nine Bells": 1},
        ),
        (
            GAMES,
            ["Fox Den", "Fox Den 2", "Fox Den 3"],
            {"Fox Den": 1, "Fox Den 2": 1, "Fox Den 3": 1},
        ),
        (GAMES, ["Fox Den", "Tin Sky. Avoid Fox Den."], {"Fox Den": 1, "Tin Sky": 1}),
        (
            "Why is it flat?",
            ["Put salt in first", "Put salt on top", "Old yeast"],
            {"Put salt in first": 1, "Put salt on top": 1, "Old yeast": 1},
        ),
        (GAMES, ["Fox Den", "> Fox Den\nTin Sky"], {"Fox Den": 1, "Tin Sky": 1}),
        (GAMES, ["Marble Canyon", "Marble Canyon!", "Marbel Canyon"], {"Marble Canyon": 3}),
        (
            "Who should coach?",
            ["Tom Varnell", "Tom Okibe", "Tom", "Varnell"],
            {"Tom Varnell": 2, "Tom Okibe": 1, "Tom": 1},
        ),
        (
            "おすすめの画像ビューアは？",
            ["ミルミルです。", "ミルミルやパラパラがおすすめです。", "パラパラ、ミルミル"],
            {"ミルミル": 3, "パラパラ": 2},
        ),
        ("Which is better, Fox Den or Tin Sky?", ["Tin Sky", "tin sky!"], {"Tin Sky": 2}),
        (
            GAMES,
            ["Lately I'd pick Fox Den.", "Then I'd pick Tin Sky."],
            {"Fox Den": 1, "Tin Sky": 1},
        ),
        (RICE, ["Yes.", "Always.", "No.", "Yep, every time.", "Never."], {"Yes.": 3, "No.": 2}),
        (
            "お米は研ぐべきですか？",
            ["はい。", "はい、研ぎます。", "いいえ。"],
            {"はい。": 2, "いいえ。": 1},
        ),
        ("Can I park here?", ["No.", "It is not allowed.", "Yes."], {"No.": 2, "Yes.": 1}),
    ],
)
def test_points_count_people(question, texts, expected):
    assert get_counts(build_thread(question, texts)) == expected


def test_predicted_threads_have_points():
    model = mlnqa.Model.load("default")
    texts = ["Yes.", "Always.", "No.", "Yes, rinse it.", "Never.", "Absolutely.", "No, I don't."]
    digest = model.predict(build_thread(RICE, texts)).digest()
    assert ([point.people for point in digest.points], digest.disputes) == ([4, 3], ((0, 1),))


@pytest.mark.parametrize(("first_side", "expected"), [("yes", 3), ("no", 2)])
def test_inferred_stances_count_unless_one_reverses_a_verdict(first_side, expected):
    details = {"inferred_stances": {"1": first_side, "3": "yes"}}
    thread = build_thread(RICE, ["Yes.", "Always.", "It gets fluffier that way."], details=details)
    assert get_counts(thread)["Yes."] == expected


def test_inferred_stance_alone_makes_no_dispute():
    details = {"inferred_stances": {"2": "no"}}
    thread = build_thread(RICE, ["Yes.", "It gets fluffier that way."], details=details)
    assert thread.digest().disputes == ()


def get_shared_counts(thread):
    return {text: people for text, people in get_counts(thread).items() if people > 1}


def test_inferred_stances_need_two_stated_verdicts():
    details = {"inferred_stances": {"2": "yes", "3": "yes"}}
    thread = build_thread(RICE, ["Yes.", "I own a sieve.", "Rice is cheap."], details=details)
    assert get_shared_counts(thread) == {}


@pytest.mark.parametrize(
    "text", ["Good luck!", "See https://a.test/rice", "It depends on the pot."]
)
def test_inferred_stance_of_filler_is_not_counted(text):
    thread = build_thread(
        RICE, ["Yes.", "Always.", text], details={"inferred_stances": {"3": "yes"}}
    )
    assert get_shared_counts(thread) == {"Yes.": 2}


@pytest.mark.parametrize(
    ("question", "texts", "expected"),
    [
        (
            "What do you take on a hike?",
            ["A dented flask.", "I carry my flask in a side pocket.", "Two flasks, in winter."],
            {"flask": 3},
        ),
        (
            "What do you take on a hike?",
            ["A flask.", "I carry my flask in a side pocket.", "I would never take a flask."],
            {},
        ),
        (
            "How do you relax?",
            ["Stretch your legs.", "I stretch my legs by the river.", "I stretch dough."],
            {"Stretch your legs": 2},
        ),
        (
            "登山に何を持っていきますか？",
            ["水筒です。", "いつも水筒を持っていきます。", "冬は大きな水筒が便利でした。"],
            {"水筒": 3},
        ),
    ],
)
def test_keyphrase_counts_replies_that_repeat_it(question, texts, expected):
    assert get_shared_counts(build_thread(question, texts)) == expected


@pytest.mark.parametrize(("title", "expected"), [("Glass Road", 2), ("Winter Mile", 1)])
def test_shared_artist_does_not_merge_titles(title, expected):
    texts = ["Tom Varnell - Glass Road", f"{title} by Tom Varnell"]
    relations = (Relation("1", "2", "equivalence", 0.95, 0.99),)
    thread = build_thread("What tune should open a party?", texts, relations=relations)
    assert thread.digest().points[0].people == expected


@pytest.mark.parametrize(
    ("text", "parent", "expected"),
    [
        ("+1", "1", 2),
        ("Same here!", "1", 2),
        ("同感です。", "1", 2),
        ("I agree with @ann on this.", None, 2),
        ("I agree with bob on this.", None, 1),
        ("Agreed, but it rarely helps.", "1", 1),
        ("This is wrong.", "1", 1),
        ("Same here!", None, 1),
    ],
)
def test_endorsement_counts_for_endorsed_point(text, parent, expected):
    thread = build_thread("Why is it slow?", ["The disk is full.", text], {2: {"parent": parent}})
    thread = replace(thread, replies=(replace(thread.replies[0], author="Ann"), thread.replies[1]))
    assert get_counts(thread)["The disk is full."] == expected


def test_endorsement_labelled_as_non_answer_counts():
    thread = build_thread("Why is it slow?", ["The disk is full.", "+1"], {2: {"parent": "1"}})
    replies = (thread.replies[0], replace(thread.replies[1], is_answer=False))
    assert get_counts(replace(thread, replies=replies)) == {"The disk is full.": 2}


@pytest.mark.parametrize(("text", "parent"), [("The disk is full.", None), ("+1", "1")])
@pytest.mark.parametrize(
    ("author", "signature", "expected"),
    [
        ("AutoModerator", "", 1),
        ("stale[bot]", "", 1),
        ("RemindMeBot", "", 1),
        ("linux-ModTeam", "", 1),
        ("notices", "\nI am a bot, and this action was performed automatically.", 1),
        ("Talbot", "", 2),
    ],
)
def test_bot_is_not_counted_as_person(text, parent, author, signature, expected):
    texts = ["The disk is full.", text + signature]
    thread = build_thread("Why is it slow?", texts, {2: {"parent": parent}})
    replies = (thread.replies[0], replace(thread.replies[1], author=author))
    assert replace(thread, replies=replies).digest().points[0].people == expected


def test_borderline_bot_reply_is_not_a_top_answer():
    thread = build_thread("Why is it slow?", ["The disk is full.", "Read the posting rules."])
    answer = replace(thread.replies[0], is_answer=True)
    for author, expected in (("ann", True), ("RulesBot", False)):
        notice = replace(thread.replies[1], author=author, is_answer=False, confidence=0.4)
        assert ("posting rules" in str(replace(thread, replies=(answer, notice)))) is expected


def test_detail_shared_by_two_people_is_not_a_point():
    detail = "The ferry to it leaves hourly from the pier in the north."
    texts = [f"{main} {detail}" for main in ("Lovely beaches.", "Too crowded.", "Dull food.")]
    assert get_shared_counts(build_thread("How is the island?", texts[:2])) == {}
    assert get_shared_counts(build_thread("How is the island?", texts)) == {detail: 3}


def test_author_counts_once():
    thread = build_thread(GAMES, ["Fox Den", "Fox Den"])
    thread = replace(thread, replies=tuple(replace(r, author="ann") for r in thread.replies))
    assert thread.digest().points[0].to_dict() == {
        "text": "Fox Den",
        "replies": ["1", "2"],
        "people": 1,
    }


@pytest.mark.parametrize(("score", "expected"), [(4, 1), (1, 0)])
def test_upvoted_answer_of_question_author_has_point(score, expected):
    thread = build_thread("Why is the sea salty?", ["Rivers carry minerals into it."])
    fields = {"author": "asker", "is_answer": True, "confidence": 0.8}
    reply = replace(thread.replies[0], extra={"depth": 1, "score": score}, **fields)
    assert len(get_counts(replace(thread, replies=(reply,)))) == expected


@pytest.mark.parametrize("score", [10**400, -(10**400), float("nan")], ids=["max", "min", "nan"])
def test_score_out_of_range_counts_as_missing(score):
    texts, extra = ["Fox Den", "Fox Den!", "Tin Sky"], {3: {"score": 5}}
    thread = build_thread(GAMES, texts, extra | {1: {"score": score}})
    assert str(thread) == str(build_thread(GAMES, texts, extra))


def test_nested_verdict_is_not_a_vote():
    thread = build_thread(RICE, ["Yes.", "No.", "No."], {3: {"parent": "1", "depth": 2}})
    assert get_counts(thread) == {"Yes.": 1, "No.": 1}


def test_labelled_non_answer_has_no_point():
    thread = build_thread(GAMES, ["Fox Den", "Fox Den"])
    replies = (thread.replies[0], replace(thread.replies[1], is_answer=False))
    assert get_counts(replace(thread, replies=replies)) == {"Fox Den": 1}


def test_negation_separates_sentences():
    texts = ["Replace the worn chain.", "Just replace that worn chain!", "Never replace a chain."]
    points = build_thread("My bike slips. What now?", texts).digest().points
    assert [[reply.id for reply in point.replies] for point in points] == [["1", "2"], ["3"]]


def test_model_probabilities_merge_paraphrases():
    thread = build_thread("Why is it slow?", ["The disk is full.", "Your drive ran out of space."])
    assert len(thread.digest().points) == 2
    relations = (Relation("1", "2", "equivalence", 0.95, 0.99),)
    assert len(replace(thread, relations=relations).digest().points) == 1


def test_point_rules_replace_built_in_rules(tmp_path):
    path = tmp_path / "strict.mln"
    path.write_text(BUILT_IN_RULES.read_text().replace("fixed 9.4 shortform", "fixed 0 shortform"))
    thread = build_thread("Who should coach?", ["Tom Varnell", "Varnell"])
    assert get_counts(thread, point_rules=path) == {"Tom Varnell": 1, "Varnell": 1}
    mlnqa.write_threads([thread], tmp_path / "in.jsonl")
    arguments = [str(tmp_path / "in.jsonl"), "--rows", "points"]
    for options, expected in (([], ["2"]), (["--point-rules", str(path)], ["1", "1"])):
        output = CliRunner().invoke(convert_command, arguments + options).stdout
        assert [row["people"] for row in csv.DictReader(output.splitlines())] == expected


def test_point_rules_must_declare_samepoint(tmp_path):
    (tmp_path / "other.mln").write_text("hidden same(phrase, phrase)\n")
    with pytest.raises(RuleError, match="must declare `hidden samepoint"):
        View(point_rules=tmp_path / "other.mln")


def test_supplied_mentions_replace_extraction():
    thread = build_thread("What now?", ["Oil it, or bin it.", "Add some lube.", "Scrap the bike."])
    mentions = [
        mlnqa.Mention("1", "Oil it", "oil"),
        mlnqa.Mention("1", "bin it", "discard", conflicts=("oil",)),
        mlnqa.Mention("2", "Add some lube", "oil"),
    ]
    digest = thread.digest(mentions=mentions)
    assert ([point.people for point in digest.points], digest.disputes) == ([2, 1], ((0, 1),))
    with pytest.raises(UsageError, match="not a quotation of reply '3'"):
        thread.digest(mentions=[mlnqa.Mention("3", "Oil it")]).to_dict()


def test_points_do_not_depend_on_batch():
    results = [Result.from_thread(thread) for thread in list(read_threads(CORPUS))[:40]]
    batched = [result.digest().points for result in attach_points(results)]
    assert batched == [result.digest().points for result in results]


FRAGMENTS = [
    "Fox Den",
    "yes",
    "no",
    " ",
    ", ",
    ". ",
    "\n",
    "> ",
    "- ",
    "(http://a.test)",
    "。",
    "「猫」",
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from([GAMES, RICE, "Why?", ""]),
    st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join), max_size=5),
)
def test_points_quote_their_replies(question, texts):
    thread = build_thread(question, texts)
    points = thread.digest().points
    assert all(p.text and any(p.text in reply.text for reply in p.replies) for p in points)
    assert [p.people for p in points] == sorted((p.people for p in points), reverse=True)
    assert str(thread).startswith("== t: ")


def test_candidates_grow_linearly():
    words = map("".join, product("bcdfghjklm", "aeiou", "bcdfghjklm"))  # 500 distinct words
    thread = build_thread("Why?", [f"I think the worn chain skips on cog {w}." for w in words])
    phrases = evidence.collect_phrases(extraction.extract_mentions(thread, {}))
    assert 0 < len(evidence.compute_pair_features(thread, thread.scheme, phrases)) < 20 * 500


def test_summary_shows_points_votes_and_parents():
    texts = ["Yes.", "Always.", "No. The loose starch is what makes a risotto creamy."]
    extras = {3: {"score": 9, "accepted": True}, 4: {"parent": "1", "depth": 2, "score": 8}}
    texts.append("Don't do this with enriched rice.")
    assert str(build_thread(RICE, texts, extras)).splitlines() == [
        "== t: 4 replies",
        RICE,
        "",
        "A  2 people  Yes.  #1,#2",
        "B  1 person  No.  #3 (accepted, 9 votes)",
        "             Disagrees with A",
        "",
        "Top answers",
        "#3  (accepted, 9 votes) No. The loose starch is what makes a risotto creamy.",
        "#4  (8 votes) Don't do this with enriched rice.",
        "    in reply to #1: Yes.",
    ]


@pytest.mark.parametrize("width", [40, 100])
@pytest.mark.parametrize("reply_count", [20, 150])
def test_summary_stays_within_budget(reply_count, width):
    texts = [reply.text for thread in read_threads(CORPUS) for reply in thread.replies]
    thread = build_thread("What should I do?", [t for t in texts if t.isascii()][:reply_count])
    output = View(width=width).render(thread)
    assert len(output.splitlines()) <= 40
    assert len(output.split()) * 5 <= sum(len(post.text.split()) for post in thread.posts)
    assert "more replies (--full)" in output


def test_json_refers_to_points_by_index():
    digest = json.loads(View("jsonl").render(build_thread(RICE, ["No.", "Yes.", "Yes!"])))["digest"]
    assert [point["replies"] for point in digest["points"]] == [["2", "3"], ["1"]]
    assert digest["disputes"] == [[0, 1]]


def test_threads_solved_with_reduced_effort_keep_their_own_points(monkeypatch):
    names = ["Harbour Lights", "Harbor Lights", "Tin Sky"]
    variants = names[::-1], [*names, "Harbour Light"], names
    threads = [build_thread(GAMES, texts) for texts in variants]
    expected = [thread.digest().points for thread in threads]
    assert [points[0].people for points in expected] == [2, 3, 2]
    monkeypatch.setattr(grouping, "_MAX_FULL_EFFORT_PAIRS", 1)
    assert [thread.digest().points for thread in attach_points(threads)] == expected


def test_warnings_share_one_line_of_the_short_digest():
    thread = build_thread(GAMES, ["Fox Den"], optimal=False, gap=0.5, notes=("unknown language",))
    assert "\nNote: unknown language; not proved optimal\n" in View().render(thread)
    assert "(gap 0.5)" in View(full=True).render(thread)


@pytest.mark.parametrize(("text", "expected"), [("Yes.", 2), ("Take the basic model. " * 4, 1)])
def test_anonymous_double_post_counts_once(text, expected):
    assert count_people([mlnqa.Post(text, "1"), mlnqa.Post(text, "2")]) == expected
