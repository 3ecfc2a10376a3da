import pickle
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mlnqa
from mlnqa import links
from mlnqa.cli import commands
from mlnqa.errors import LimitError, MlnqaWarning, ModelError
from mlnqa.links import history as history_module
from mlnqa.links.scores import FORMULAS
from mlnqa.posts import Post, Thread
from mlnqa.threads.batch import build_batch, get_posts
from mlnqa.threads.evidence import get_built_in_predicates, proximity
from tests.links.sites import START, ReferenceGraph, build_answers, generate_site


def build_thread(day, asker, *repliers, id="new"):
    time = START + timedelta(days=day)
    replies = (
        Post("yes", str(n), name, time + timedelta(hours=n)) for n, name in enumerate(repliers, 1)
    )
    return Thread(Post("what?", "q", asker, time), tuple(replies), id=id)


def offset_times(site):
    """Times with a fraction of a second, which are never taken as truncated."""
    return site.assign(time=site.time + pd.Timedelta(milliseconds=1))


def compute_evidence(name, threads, history, **options):
    """The value or the bin of each (thread, i, j)."""
    batch = build_batch(threads, resources={"history": history}, **options)
    atoms, items = get_built_in_predicates()[f"proximity_{name}"](batch), get_posts(batch)
    i, j, *bins = atoms.columns
    values = [bins[0].names[n] for n in bins[0].codes] if bins else np.expm1(10 * atoms.values)
    keys = zip(items.example[i], items.position[i], items.position[j], strict=True)
    return dict(zip(keys, values, strict=True))


def test_predicates_cover_all_scores():
    assert proximity.FORMULAS == FORMULAS
    assert len(proximity.PREDICATES) == 2 * len(links.SCORES)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("max_count", [40, 10**6])
def test_history_scores_match_graph_at_cutoff(name, max_count, monkeypatch):
    monkeypatch.setattr(history_module, "_MAX_BATCH_CO_ANSWERS", max_count)
    site = offset_times(generate_site(0))
    threads = [build_thread(day, "u3", "u0", "u12", "u5", "u20") for day in (80, 10, 35, 35, 500)]
    expected = {}
    for n, t in enumerate(threads):
        reference = ReferenceGraph(site[site.time < t.question.time])
        known = [
            (i, post.author) for i, post in enumerate(t.posts) if post.author in reference.users
        ]
        expected |= {
            (n, i, j): reference.score(name, x, y) for i, x in known for j, y in known if i < j
        }
    assert compute_evidence(name, threads, site) == pytest.approx(expected)


def test_history_default_score_matches_graph_at_cutoff(monkeypatch):
    monkeypatch.setattr(history_module, "_REFIT_GROWTH", 0)  # so the fit is never out of date
    site, asked = offset_times(generate_site(1)), build_thread(60, "u0", "u1")
    expected = links.score_pairs(site[site.time < asked.question.time], [("u0", "u1")])[0]
    assert compute_evidence("default", [asked], site) == {(0, 0, 1): pytest.approx(expected)}


def test_default_score_handles_new_user_before_refit(monkeypatch):
    monkeypatch.setattr(history_module, "_REFIT_GROWTH", 100)
    history = build_answers(("p", "a", 0), ("q", "az", 1), ("r", "bz", 2))
    assert compute_evidence("default", [build_thread(5, "a", "b")], history)[0, 0, 1] > 1


@pytest.mark.parametrize("name", ["default", "daa", "wpa_bin"])
def test_evidence_ignores_later_answers_and_other_threads(name):
    site, asked = generate_site(2), build_thread(50, "u1", "u2", "u0", "u7")
    alone = compute_evidence(name, [asked], site[site.time < asked.question.time])
    together = compute_evidence(name, [asked, build_thread(90, "u0", "u1")], [site, asked])
    assert len(alone) == 6
    assert {key: value for key, value in together.items() if key[0] == 0} == alone


def test_evidence_excludes_own_thread():
    past = build_answers(("p", "az", 0), ("q", "bz", 0))
    asked = build_thread(5, None, "a", "b", "c")
    expected = {(0, 1, 2): pytest.approx(1)}
    assert compute_evidence("cn", [asked], [past, asked]) == expected
    # A merged question can be younger than its answers.
    merged = replace(asked, question=replace(asked.question, time=START + timedelta(days=9)))
    assert compute_evidence("cn", [merged], [past, replace(merged, id="other")]) == expected
    # The history may have the same answers in another time zone.
    assert (
        compute_evidence("cn", [asked], pd.concat([past, build_answers(("new", "abc", 4.7))]))
        == expected
    )


def test_no_evidence_without_two_known_authors_and_a_time():
    history = build_answers(("p", "az", 0), ("q", "b", 0), ("r", "cz", 9))
    asked = build_thread(5, None, "a", "stranger", "a", "c", "b")
    undated = replace(asked, question=Post("what?"))
    assert compute_evidence("cn_bin", [asked, undated], history) == {
        (0, 1, 5): "Zero",
        (0, 3, 5): "Zero",
    }
    with pytest.warns(MlnqaWarning, match="proximity gives no evidence"):
        assert compute_evidence("default", [undated], history, training=True) == {}


def test_bins_start_at_powers_of_four():
    history = build_answers(("p", "awxyz", 0), ("q", "bwxyz", 0), ("r", "cxyz", 0))
    asked = [build_thread(5, "a", "b", "c")]
    assert list(compute_evidence("cn_bin", asked, history).values()) == ["Up1", "Up0", "Up0"]
    assert list(compute_evidence("jaccard_bin", asked, history).values()) == [
        "Up0",
        "Down1",
        "Down1",
    ]


def test_history_rejects_too_many_co_answers(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_CO_ANSWERS", 2)
    with pytest.raises(LimitError, match=r"(?s)3 pairs.*max_answerers"):
        links.History(build_answers(("q", "abc", 0)))


def test_history_pickle_round_trip():
    history, asked = links.History(generate_site(3)), [build_thread(50, "u1", "u2")]
    expected = compute_evidence("waa", asked, history)
    assert compute_evidence("waa", asked, pickle.loads(pickle.dumps(history))) == expected != {}


@pytest.mark.filterwarnings("ignore:no relation is labelled")
def test_model_learns_proximity_and_requires_history(tmp_path):
    # Only the reply by the asker's acquaintance is an answer, and the replies are all alike.
    def labelled(n):
        asked = build_thread(5, f"a{n}", *[f"b{n}", f"c{n}"][:: (-1) ** n], id=str(n))
        replies = (replace(r, is_answer=r.author[0] == "b") for r in asked.replies)
        return Thread(replace(asked.question, text=f"what is {n}?"), tuple(replies), id=asked.id)

    history = build_answers(
        *[(f"{u}{n}", [f"{u}{n}", f"{z}{n}"], 0) for n in range(16) for u, z in ("az", "bz", "cy")]
    )
    threads, resources = list(map(labelled, range(16))), {"history": history}
    path = tmp_path / "near.mlnqa"
    mlnqa.Model("paper-proximity", resources=resources).fit(threads[:12]).save(path)
    assert mlnqa.Model.load(path, resources=resources).evaluate(threads[12:])["f1"]["answer"] == 1
    with pytest.raises(ModelError, match="--history"):
        mlnqa.Model.load(path).predict(threads[12:])


def test_history_uses_encoding_option(tmp_path):
    table = tmp_path / "answers.csv"
    table.write_text("質問,ユーザー,日時\n1,太郎,2024-01-02\n1,花子,2024-01-03\n", "shift_jis")
    threads = tmp_path / "threads.jsonl"
    threads.write_text('{"question": {"text": "Why?"}, "replies": [{"text": "Because."}]}')
    options = ["--history", str(table), "--encoding", "shift_jis"]
    run = CliRunner().invoke(commands, ["check", "paper-proximity", str(threads), *options])
    assert run.exit_code == 0, run.exception
