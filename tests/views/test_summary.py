from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnqa.posts import Post, Relation
from mlnqa.threads.decoding.excerpts import ExcerptSelector, needs_parent
from mlnqa.threads.points.mention import Mention
from mlnqa.threads.points.sentences import count_words
from mlnqa.threads.views.summary import render_summary
from tests.views.test_points import build_thread

STORY = "My uncle ran a ferry for decades. His boat was green and smelled of diesel. "
TOPICS = [
    "bamboo",
    "copper",
    "gravel",
    "walnut",
    "velvet",
    "marble",
    "canvas",
    "pewter",
    "rattan",
    "quartz",
]


def select_excerpt(text, max_length, target_length=None):
    selector = ExcerptSelector(Post("How do I descale a kettle?"), [])
    return selector.select_excerpt(Post(text), max_length, target_length)


def list_answer_ids(thread):
    return [line.split()[0] for line in str(thread).splitlines() if line.startswith("#")]


def set_confidences(thread, confidences):
    pairs = zip(thread.replies, confidences, strict=True)
    replies = tuple(replace(reply, is_answer=p > 0.5, confidence=p) for reply, p in pairs)
    return replace(thread, replies=replies)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("> Is it safe?\nIt is.", "It is."),
        ("https://a.test/long/path\nUse a filter (https://b.test/x).", "Use a filter."),
        ("Great question! Boil the water first, always.", "Boil the water first, always."),
        ("word " * 20, "word word word word word..."),
        ("> Only a quotation", "> Only a quotation"),
    ],
)
def test_excerpt_is_the_answer_itself(text, expected):
    assert select_excerpt(text, 30) == expected


@pytest.mark.parametrize(
    ("text", "max_length", "expected"),
    [
        (STORY * 3 + "So I recommend vinegar for your kettle.", 90, "I recommend vinegar"),
        ("Vinegar works well. But it ruined my seal. " + STORY * 3, 60, "But it ruined my seal."),
        ("It is " + "very " * 30 + "shiny, but I regret buying it.", 100, "... but I regret"),
        (
            "昔は船に乗っていました。" * 6 + "なのでクエン酸がおすすめです。",
            40,
            "クエン酸がおすすめ",
        ),
        (
            "お酢がおすすめです。ただし臭いが残ります。" + "昔は船に乗っていました。" * 6,
            30,
            "臭いが残り",
        ),
    ],
)
def test_excerpt_keeps_advice_and_contrast(text, max_length, expected):
    assert expected in select_excerpt(text, max_length)


def test_excerpt_exceeds_target_length_to_complete_a_sentence():
    advice = "Use citric acid and leave it in the kettle overnight."
    assert select_excerpt(f"{advice} {STORY}", 100, 40) == advice


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([STORY, "But ", "x" * 70, ":\n", "。", "ただ、", "Hi. ", "> "])),
    st.integers(1, 200),
)
def test_excerpt_respects_max_length(fragments, max_length):
    assert len(select_excerpt("".join(fragments), max_length)) <= max_length


def test_only_dependent_nested_replies_need_parent():
    nested = {"parent": "1"}
    assert needs_parent(Post("Don't do this", extra=nested))
    assert not needs_parent(Post("Don't do this"))
    assert not needs_parent(Post("Descale the kettle with citric acid. " * 3, extra=nested))


@pytest.mark.parametrize(
    ("question", "texts"),
    [
        ("How much is a taxi?", ["It depends on your luck.", "They charge around 40 euros."]),
        ("タクシー代はいくら？", ["それは運によると思います。", "だいたい4000円かかります。"]),
    ],
)
def test_figure_ranks_first_for_quantity_question(question, texts):
    assert list_answer_ids(build_thread(question, texts))[0] == "#2"


def test_dissent_is_shown_among_many_answers():
    thread = build_thread(
        "Why is it damp?", [f"It is because of the {topic} in there." for topic in TOPICS]
    )
    conflict = Relation("1", "10", "unrelated", 0.4, 0.5, same=0.0, conflict=0.6)
    assert "#10" not in list_answer_ids(thread)
    assert list_answer_ids(replace(thread, relations=(conflict,)))[:2] == ["#1", "#10"]


def test_borderline_reply_fills_a_short_digest():
    texts = ["A pipe is leaking.", "It may be the roof.", "I love the photo that you posted."]
    thread = build_thread("Why is it damp?", texts)
    assert list_answer_ids(set_confidences(thread, [0.9, 0.4, 0.1])) == ["#1", "#2"]


def test_short_replies_are_listed_within_a_fifth_of_the_words():
    verbs = ["polishing", "selling", "hoarding", "painting"]
    texts = [f"{verb} {topic} all day" for verb in verbs for topic in TOPICS]
    thread = build_thread("How do you relax?", texts)
    mentions = [Mention(reply.id, reply.text, reply.id) for reply in thread.replies]
    output = render_summary(thread, thread.digest(mentions=mentions))
    assert sum(text in output for text in texts) >= 4
    assert count_words(output) * 5 <= sum(count_words(post.text) for post in thread.posts)


def test_excerpt_does_not_repeat_a_point():
    texts = [
        "The seal is worn. Good luck!",
        "The seal is worn. Hope this helps!",
        "It is the pump.",
    ]
    thread = build_thread("Why is it damp?", texts)
    digest = thread.digest(mentions=[Mention(key, "The seal is worn.", "seal") for key in "12"])
    assert render_summary(thread, digest).count("The seal is worn") == 1


def test_summary_states_that_no_reply_is_an_answer():
    thread = set_confidences(build_thread("Why?", ["Bump.", "Following."]), [0.01, 0.01])
    expected = "== 2 replies\nWhy?\n\nNo answers found\n\n2 more replies (--full)"
    assert str(replace(thread, id="")) == expected


def test_summary_shows_a_reposted_answer_once():
    thread = build_thread("How do I descale a kettle?", ["Use vinegar."] * 3)
    thread = replace(thread, replies=tuple(replace(r, author="ann") for r in thread.replies))
    assert str(thread).count("Use vinegar") == 1
