"""Advice against something is not counted as support for it."""

import pytest

from mlnqa.posts import Relation
from tests.views.test_points import GAMES, build_thread

GAME_POLL = GAMES, ["Fox Den", "Fox Den!", "I love Fox Den"]
VIEWER_POLL = (
    "おすすめの画像ビューアは？",
    ["ミルミルです。", "ミルミル", "ミルミルがおすすめです。"],
)
KETTLE_POLL = "How do I descale a kettle?", ["Use white vinegar.", "White vinegar."]
ENGLISH_ADVICE = "the kettle with white vinegar and plenty of cold water overnight."
JAPANESE_ADVICE = "重曹と熱湯を入れて一晩放置"


def find_supporters(thread):
    """Return the IDs of the replies that share a point with the first reply."""
    points = ({reply.id for reply in point.replies} for point in thread.digest().points)
    return set().union(*(ids for ids in points if "1" in ids))


@pytest.mark.parametrize(
    ("poll", "text"),
    [
        (GAME_POLL, "Avoid Fox Den."),
        (GAME_POLL, "Not Fox Den"),
        (GAME_POLL, "Forget Fox Den"),
        (GAME_POLL, "Stay away from Fox Den."),
        (GAME_POLL, "Don't buy Tin Sky, Nine Bells or Fox Den."),
        (GAME_POLL, "Fox Den should be avoided."),
        (GAME_POLL, "Fox Den - avoid it"),
        (GAME_POLL, "Games to avoid:\n- Fox Den\n- Tin Sky"),
        (KETTLE_POLL, "Never use white vinegar."),
        (KETTLE_POLL, "Stop using white vinegar."),
        (KETTLE_POLL, "Avoid bleach, soda and white vinegar."),
        (VIEWER_POLL, "ミルミルを使わないでください。"),
        (VIEWER_POLL, "ミルミルやパラパラは避けてください。"),
        (VIEWER_POLL, "ミルミルは動作が重いので、おすすめしません。"),
        (VIEWER_POLL, "ミルミルは使うな"),
        (VIEWER_POLL, "ミルミルではなくパラパラがおすすめです"),
        (VIEWER_POLL, "ミルミル以外"),
    ],
)
def test_rejected_name_is_not_counted(poll, text):
    question, texts = poll
    expected = {str(number) for number in range(1, len(texts) + 1)}
    assert find_supporters(build_thread(question, [*texts, text])) == expected


@pytest.mark.parametrize(
    ("poll", "text"),
    [
        (GAME_POLL, "Avoid Tin Sky, Fox Den is better."),
        (GAME_POLL, "Never Look Back, Fox Den and Tin Sky"),
        (GAME_POLL, "Fox Den, but avoid Tin Sky."),
        (GAME_POLL, "To avoid long evenings, Fox Den."),
        (GAME_POLL, "To avoid boredom:\n- Fox Den\n- Tin Sky"),
        (GAME_POLL, "Avoid these:\n- Tin Sky\n\nBuy these:\n- Fox Den"),
        (KETTLE_POLL, "Don't use bleach, use white vinegar."),
        (VIEWER_POLL, "パラパラは避けて、ミルミルを使ってください。"),
        (VIEWER_POLL, "ミルミルがおすすめですが、パラパラは使わないでください。"),
    ],
)
def test_name_outside_rejection_is_counted(poll, text):
    question, texts = poll
    expected = {str(number) for number in range(1, len(texts) + 2)}
    assert find_supporters(build_thread(question, [*texts, text])) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (f"Boil {ENGLISH_ADVICE}", f"Don't boil {ENGLISH_ADVICE}", {"1"}),
        (f"Boil {ENGLISH_ADVICE}", f"Stop boiling {ENGLISH_ADVICE}", {"1"}),
        (f"Never boil {ENGLISH_ADVICE}", f"Avoid boiling {ENGLISH_ADVICE}", {"1", "2"}),
        (f"Boil {ENGLISH_ADVICE}", f"Don't forget to boil {ENGLISH_ADVICE}", {"1", "2"}),
        (f"{JAPANESE_ADVICE}してください。", f"{JAPANESE_ADVICE}しないでください。", {"1"}),
        (f"{JAPANESE_ADVICE}してください。", f"{JAPANESE_ADVICE}するのはやめましょう。", {"1"}),
        (f"{JAPANESE_ADVICE}してください。", f"{JAPANESE_ADVICE}しましょう。", {"1", "2"}),
    ],
)
def test_claim_is_not_merged_with_its_rejection(first, second, expected):
    relations = (Relation("1", "2", "equivalence", 0.95, 0.99),)
    thread = build_thread("Why is it dirty?", [first, second], relations=relations)
    assert find_supporters(thread) == expected


@pytest.mark.parametrize(
    ("question", "text", "is_counted"),
    [
        ("Should I use vinegar?", "Stay away from vinegar, use lemon.", False),
        ("Should I use vinegar?", "Use vinegar, and avoid bleach.", True),
        ("Should I avoid vinegar?", "Stay away from vinegar, use lemon.", True),
        ("お酢を使ってもいいですか？", "お酢は避けてください。", False),
    ],
)
def test_rejection_is_not_an_inferred_yes(question, text, is_counted):
    details = {"inferred_stances": {"3": "yes"}}
    thread = build_thread(question, ["Yes.", "Yes!", text], details=details)
    assert ("3" in find_supporters(thread)) is is_counted
