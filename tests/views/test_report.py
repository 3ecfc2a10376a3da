"""Browser tests of reading the HTML report."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from mlnqa.posts import Post
from mlnqa.threads.views import View, report
from mlnqa.threads.views.result import Result
from tests.views.report_helpers import (
    REASONS,
    build_sample,
    close_pair,
    correct_pair,
    download_corrections,
    expand_answers,
)
from tests.views.samples import INJECTION_TEXT, build_injection_result, build_result

expect = pytest.importorskip("playwright.sync_api").expect

PHONE_VIEWPORT = {"width": 320, "height": 640}


def build_poll(question, texts, extras=None):
    replies = tuple(
        Post(text, str(n), f"user{n}", is_answer=True, extra=(extras or {}).get(n, {}))
        for n, text in enumerate(texts, 1)
    )
    return Result(Post(question, "q"), replies, (), "poll")


def test_digest_leads_with_points_whose_counts_open_their_replies(page, open_report):
    texts = ["IrfanView.", "I use IrfanView.", "FastStone.", "Try IrfanView or FastStone."]
    extras = {1: {"score": 2}, 2: {"score": 7, "accepted": True}}
    open_report(build_poll("Which image viewer do you recommend?", texts, extras))
    expect(page.locator(".point .count")).to_have_text(["3 people", "2 people"])
    expect(page.locator(".point .meta").first).to_have_text("✓ accepted9 votes")
    expect(page.locator(".top .text")).to_have_text([texts[1], texts[0]])
    expect(page.locator("article")).to_have_count(0)
    page.get_by_text("3 people").click()
    expect(page.locator(".point .text")).to_have_text([texts[1], texts[0], texts[3]])
    page.locator(".point").get_by_role("button", name="Not an answer?").last.click()
    expect(page.locator(".point .count")).to_have_text(["2 people", "1 person"])


def test_nested_votes_are_discounted_as_in_text_digest(page, open_report):
    texts = ["The disk is full.", "The fan is clogged.", "Agreed, my disk was full."]
    extras = {1: {"score": 10}, 2: {"score": 5}, 3: {"score": 30, "parent": "1"}}
    poll = build_poll("Why is it slow?", texts, extras)
    open_report(poll)
    expect(page.locator(".top .text")).to_have_text([texts[0], texts[2]])
    page.get_by_text("2 people").click()
    expect(page.locator(".point .text")).to_have_text([texts[0], texts[2]])
    assert "best: 10 votes" in str(poll)


def test_endorsement_labelled_as_non_answer_counts(page, open_report):
    poll = build_poll("Why is it slow?", ["The disk is full.", "+1"], {2: {"parent": "1"}})
    endorsement = replace(poll.replies[1], is_answer=False, confidence=0.0)
    open_report(replace(poll, replies=(poll.replies[0], endorsement)))
    expect(page.locator(".point .count")).to_have_text(["2 people"])


def test_digest_shows_disputes_until_their_pair_is_relabelled(page, open_report):
    texts = ["Yes, it is safe.", "Yes, I do it often.", "No, it is not safe.", "No, never do that."]
    open_report(build_poll("Is it safe to refreeze chicken?", texts))
    expect(page.locator(".dispute .count")).to_have_text(["2 people", "2 people"])
    expand_answers(page)
    page.get_by_role("button", name="#1:").click()
    page.get_by_role("button", name="#3:").click()
    page.keyboard.press("7")
    expect(page.locator(".dispute")).to_have_count(0)


def test_reply_shows_excerpt_and_parent(page, open_report):
    texts = ["> How do I clean it?\nUse bleach.", "Don't do this."]
    open_report(build_poll("How do I clean it?", texts, {2: {"parent": "1", "depth": 2}}))
    expand_answers(page)
    expect(page.locator("article [data-reply='2'] .parent")).to_have_text(
        "In reply to #1 Use bleach."
    )
    reply = page.locator("article [data-reply='1']")
    expect(reply.locator(".text")).to_have_text("Use bleach.")
    reply.get_by_role("button", name="More").click()
    expect(reply.locator(".text")).to_have_text(texts[0])


def test_long_thread_renders_replies_on_demand(page, open_report):
    names = ["IrfanView", "FastStone", "XnView", "Picasa"]
    texts = [f"I use {names[n % 4]}." for n in range(1000)]
    open_report(build_poll("Which image viewer do you recommend?", texts))
    expect(page.locator(".point .count")).to_have_text(["250 people"] * 4)
    page.locator(".point summary").first.click()
    expand_answers(page)
    expect(page.locator(".node")).to_have_count(24)
    page.locator(".point").get_by_role("button", name="Show 20 more").click()
    expect(page.locator(".point .reply")).to_have_count(40)
    assert page.locator(".reply").count() < 100


def test_pair_has_sentences_probabilities_and_rules_on_request(page, open_report):
    open_report(build_sample())
    expand_answers(page)
    page.get_by_role("button", name="#1 #2 equivalence").click()
    expect(page.locator("dialog mark")).to_have_text(["Replace", "flapper", "Replace", "flappers"])
    expect(page.locator(".prediction")).to_have_text("equivalenceprobability 80%")
    expect(page.locator(".choice b")).to_have_text(["80%", "2%", "1%", "12%", "0%", "0%", "5%"])
    expect(page.locator(".reasons li")).to_have_text(
        [
            "ForThe wording of #1 and #2: both use “Replace”, “flapper”.",
            "AgainstHow #1 and #2 relate to the other answers. "
            "For example, #3 disagrees with #1 and disagrees with #2.",
        ]
    )
    expect(page.locator("dialog")).not_to_contain_text("aarelation")
    page.get_by_text("Show the rules").click()
    expect(page.locator(".rules code")).to_have_text([rule for rule, _ in REASONS])


def test_shared_words_exclude_japanese_particles(page, open_report):
    open_report(build_result(["光回線がいいです。", "回線が速いです。"], [(1, 2, "partial")]))
    expand_answers(page)
    page.get_by_role("button", name="overlaps B").click()
    expect(page.locator("dialog mark")).to_have_text(["回線", "回線"])


def test_report_escapes_injection_text(page, open_report, tmp_path):
    open_report(build_injection_result(), build_sample())
    page.locator(".index a").first.click()
    expand_answers(page)
    page.get_by_role("button", name="Compare any two").click()
    page.get_by_text("Show the rules").click()
    assert page.locator("dialog .text").first.text_content() == INJECTION_TEXT
    assert page.locator(".rules code").text_content() == INJECTION_TEXT
    close_pair(page)
    page.get_by_role("button", name="Confirm the labels").click()
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    record = json.loads(download_corrections(page, tmp_path).read_bytes())
    assert record["replies"][0]["text"] == INJECTION_TEXT


def test_report_links_only_http_urls(page, open_report):
    open_report(
        build_result(["this (https://a.test/x_(y)), http://b.test/z。 (javascript:alert(1))"])
    )
    expand_answers(page)
    page.locator("article").get_by_role("button", name="More").click()
    expect(page.locator(".reply a")).to_have_text(["(a.test)", "http://b.test/z"])
    expect(page.locator(".reply a").first).to_have_attribute("href", "https://a.test/x_(y)")


def test_toolbar_and_long_urls_fit_phone_in_dark_mode(page, open_report):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    texts = ["https://example.test/" + "x" * 300] * 4
    open_report(*(build_sample(name, texts) for name in "abc"))
    page.get_by_role("link", name="Question b").click()
    correct_pair(page, "disagrees with B", "partial")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")
    for language_name in ("日本語", "English"):
        page.get_by_role("button", name=language_name).click()
        box = page.locator("#download").bounding_box()
        assert box["x"] + box["width"] <= PHONE_VIEWPORT["width"]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_back_closes_pair_then_leaves_thread(page, open_report):
    open_report(build_sample("a"), build_sample("b"))
    page.get_by_role("link", name="Question b").click()
    expand_answers(page)
    page.get_by_role("button", name="Compare any two").click()
    close_pair(page)  # must not leave a history entry behind
    page.get_by_role("button", name="Compare any two").click()
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator(".question")).to_contain_text("Question b")
    page.go_back()
    expect(page.locator("h1")).to_have_text("2 threads")


def test_interface_follows_browser_language_and_switch(browser, tmp_path):
    View("html").save([build_sample()], tmp_path / "report.html")
    with browser.new_page(locale="ja-JP") as page:
        page.goto((tmp_path / "report.html").as_uri())
        expand_answers(page)
        page.get_by_role("button", name="#1 #2 等価").click()
        expect(page.locator(".reasons li").first).to_contain_text("#1 と #2 の文面")
        close_pair(page)
        page.get_by_role("button", name="English").click()
        page.reload()
        expect(page.locator(".answers > summary")).to_have_text("All answers (3)")


def test_every_message_has_a_japanese_translation():
    scripts = {p.stem: p.read_text("utf-8") for p in Path(report.__file__).parent.glob("page/*.js")}
    pattern = r'(?:translate|describeWith|renderSection|renderSelect)\(("[^"]+")'
    messages = set(re.findall(pattern, "".join(scripts.values())))
    assert len(messages) > 50
    assert [message for message in messages if f"{message}:" not in scripts["strings"]] == []


def test_search_matches_inflections_kana_and_width(page, open_report):
    texts = {"a": "Grind it finer.", "b": "カビが生えます。", "c": "Stop grinding. Ryzen, かび"}
    open_report(*(build_result([text], name=name) for name, text in texts.items()))
    expected = {"grinding": "ac", "grind": "ac", "かび": "bc", "ｶﾋﾞ ＲＹＺＥＮ": "c", "stopped": "c"}
    for query, names in (expected | {"grinder": ""}).items():
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(".row .id")).to_have_text(list(names))


def test_previous_and_next_follow_search_and_order(page, open_report):
    texts = {"a": ["Descale."], "b": ["Rinse."] * 2, "c": ["Descale."] * 3, "d": ["Rinse."] * 4}
    open_report(*(build_result(replies, name=name) for name, replies in texts.items()))
    page.get_by_role("searchbox").fill("descale")
    page.get_by_label("Order").select_option("Most answers")
    page.get_by_role("link", name="Question c").click()
    expect(page.locator("nav .name")).to_have_text(["All threads", "Next"])
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".question")).to_contain_text("Question a")
    expect(page.locator("nav .name")).to_have_text(["All threads", "Previous"])


@pytest.mark.parametrize(("output", "index"), [("all/", "all/index.html"), ("a #1.html",) * 2])
def test_large_report_is_paginated(page, tmp_path, monkeypatch, output, index):
    monkeypatch.setattr(report, "MAX_THREADS_PER_FILE", 4)
    monkeypatch.setattr(report, "THREADS_PER_PAGE", 2)
    View("html").save([build_sample(f"n{n}") for n in range(5)], f"{tmp_path}/{output}")
    assert len(list(tmp_path.glob("*/page-*.html"))) == 3
    page.goto((tmp_path / index).as_uri())
    page.get_by_role("link", name="Question n3").click()
    expect(page.locator(".question")).to_contain_text("Question n3")
    page.get_by_role("link", name="All threads").click()
    expect(page.locator("h1")).to_have_text("5 threads")


def test_result_renders_in_notebook(page):
    page.goto("about:blank")
    page.set_content(build_sample()._repr_html_())
    frame = page.frame_locator("iframe")
    expand_answers(frame)
    frame.get_by_role("button", name="Compare any two").click()
    frame.get_by_role("button", name="Close").click()
    expect(frame.locator("article h3")).to_have_text(["A 2 people", "B 1 person"])
    frame.get_by_role("button", name="Label", exact=True).click()
    expect(frame.locator(".item")).to_contain_text("it leaks")
