"""A browser test of the report's sentences for the rules of `llm`."""

from dataclasses import replace

import pytest

import mlnqa
from tests.views.report_helpers import build_sample, expand_answers

expect = pytest.importorskip("playwright.sync_api").expect


def test_llm_rules_have_sentences(page, open_report):
    rules = [rule.label for rule in mlnqa.Model("llm").state.program.rules]
    reasons = tuple((rule, 1.0) for rule in rules if "llmopposed" in rule)
    result = build_sample()
    open_report(replace(result, relations=(replace(result.relations[0], reasons=reasons),)))
    expand_answers(page)
    page.get_by_role("button", name="#1 #2 equivalence").click()
    expect(page.locator(".reasons li")).to_contain_text(
        ["The points that the language model found in #1 and #2.", "Their sides on the question"]
    )
