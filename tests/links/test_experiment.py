import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from mlnqa import links
from mlnqa.errors import DataError, UsageError
from mlnqa.links import forecast, ranking
from mlnqa.links.scores import FORMULAS
from tests.links.sites import (
    START,
    ReferenceGraph,
    build_answers,
    compute_expected_precision,
    generate_site,
)

SPLIT = START + pd.Timedelta(days=50)


def test_evaluate_matches_reference_results(public):
    expected = pd.read_csv(public / "links" / "expected.tsv", sep="\t").to_dict("records")
    assert len(expected) == 6
    for row in expected:
        path, split = public / "links" / f"{row.pop('set')}.csv", row.pop("split")
        result = links.evaluate(path, split, scores=["cn", "aa", "pa", "wcn", "waa", "wpa"])
        actual = result.to_dict() | result.precision
        assert {key: actual[key] for key in row} == pytest.approx(row, abs=1e-6)


@pytest.mark.parametrize(("seed", "users", "questions"), [(0, 25, 60), (1, 60, 30), (2, 90, 120)])
def test_precision_matches_brute_force(seed, users, questions, monkeypatch):
    monkeypatch.setattr(ranking, "_MIN_BATCH_SIZE", 1)  # ties span several batches
    site = generate_site(seed, users, questions)
    before, after = (
        ReferenceGraph(site[site.time < SPLIT]),
        ReferenceGraph(site[site.time >= SPLIT]),
    )
    core = sorted(set(before.users) & set(after.users))
    candidates = before.list_non_edges(core)
    new = {(x, y) for x, y in candidates if y in after.weight[x]}

    result = links.evaluate(site, SPLIT)
    assert (result.nodes, result.core, result.new) == (len(before.users), len(core), len(new))
    assert result.old == len(core) * (len(core) - 1) // 2 - len(candidates)
    assert result.precision["random"] == len(new) / len(candidates)
    for name in FORMULAS:
        scores = {pair: before.score(name, *pair) for pair in candidates}
        assert result.precision[name] == pytest.approx(compute_expected_precision(scores, new)), (
            name
        )

    # What `predict` makes of the training period alone is what `evaluate` measured.
    ranked = links.predict(site[site.time < SPLIT], top=10**6)
    scores = {(x, y): score for x, y, score in ranked.values if x in core and y in core}
    assert result.precision["default"] == pytest.approx(compute_expected_precision(scores, new))


def test_pairs_without_a_score_tie_at_zero():
    site = build_answers(
        ("p", "ab", 0), ("q", "bc", 0), ("r", "d", 0), ("s", "acd", 60), ("t", "b", 60)
    )
    # ac is the one pair with a common neighbour; two of ad, bd and cd follow, and two are new.
    assert links.evaluate(site, SPLIT).precision["cn"] == pytest.approx((1 + 2 * 2 / 3) / 3)


def test_degree_distribution():
    star = [(f"q{n}", ["hub", f"u{n}"], 0) for n in range(10)]
    result = links.evaluate(build_answers(*star, ("r", "z", 1), ("s", ["u1", "u2"], 60)), SPLIT)
    assert result.max_degree == 10
    assert result.degree_distribution == [1, 10, 0, 0, 0, 0, 0, 0, 0, 1]


def test_categories_are_separate_experiments():
    cook, pc = generate_site(5).assign(category="cook"), generate_site(6).assign(category="pc")
    pc["question"] += "'"
    site = pd.concat([cook, pc, build_answers(("late", "ab", 70)).assign(category="love")])
    result = links.evaluate(site, SPLIT)
    alone = [links.evaluate(part.drop(columns="category"), SPLIT) for part in (cook, pc)]
    assert [o.precision for o in result.categories.values()] == [a.precision for a in alone]
    assert result.precision["waa"] == pytest.approx(np.mean([a.precision["waa"] for a in alone]))
    assert result.new == sum(a.new for a in alone)
    assert result.skipped == {"love": "the training period is empty"}
    assert links.evaluate(site, SPLIT, category="pc").precision == alone[1].precision
    pooled = links.evaluate(site, SPLIT, pool=True)
    assert pooled == links.evaluate(site.drop(columns="category"), SPLIT)
    with pytest.raises(UsageError, match=r"(?s)no category 'Cook'.*'cook'"):
        links.predict(site, category="Cook")


def test_evaluate_days_limits_both_periods():
    site = generate_site(7, questions=200)
    near = site[(site.time - SPLIT).between(*pd.to_timedelta([-15, 15], "D"), inclusive="left")]
    assert links.evaluate(site, SPLIT, days=15) == links.evaluate(near, SPLIT)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("2020-01-01", "training period is empty"),
        ("2030-01-01", "test period is empty"),
        ("2024-01-02", "no two users"),
    ],
)
def test_evaluate_rejects_empty_experiment(split, message):
    with pytest.raises(DataError, match=f"(?s){message}.*from 2024-01-01 to 2024-01-03"):
        links.evaluate(build_answers(("q", "ab", 0), ("r", "ab", 2)), split)


def test_predict_is_invariant_to_row_order():
    site = generate_site(8, users=80, questions=300)
    first, second = (links.predict(rows, top=30) for rows in (site, site.sample(frac=1)))
    pd.testing.assert_frame_equal(first, second, rtol=1e-6)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 14), st.integers(0, 3)), min_size=1))
def test_default_score_is_finite_on_small_inputs(rows):
    site = build_answers(*[(q, [f"u{u}"], day) for q, u, day in rows])
    best = links.predict(site, top=1000)
    assert len(best) == len(ReferenceGraph(site).list_non_edges())
    assert np.isfinite(best.score).all()


def test_default_score_favours_recent_activity():
    past = [(f"p{n}", ["gone", f"u{n}"], n) for n in range(30)]
    present = [(f"r{n}", ["here", f"v{n}"], 300 + n) for n in range(15)]
    site = build_answers(*past, *present, ("s", "z", 310))
    here, gone = links.score_pairs(site, [("z", "here"), ("z", "gone")])
    assert here > gone


@pytest.mark.parametrize("count", [3, 30])
def test_forecast_detects_community_structure(count):
    communities = {
        f"/{seed}": generate_site(seed, users=120, questions=500) for seed in range(count)
    }
    site = pd.concat(
        community.assign(question=community.question + name, user=community.user + name)
        for name, community in communities.items()
    )
    fitted = forecast.Forecast.fit(links.build_graph(site).answers())
    assert fitted.power > 2 * forecast.PRIOR["affinity"]
    precision = links.evaluate(site, SPLIT, scores=["default", "dpa", "waa"]).precision
    assert precision["default"] > 0.95 * precision["waa"]
    assert precision["default"] > 1.5 * precision["dpa"]


def test_fit_coefficients_matches_scikit_learn():
    random = np.random.default_rng(0)
    features = random.normal(3, [1, 5, 20], (500, 3))
    linked = features @ [1, -0.5, 0] + random.logistic(size=500) > 4
    fitted = forecast.fit_coefficients(
        [forecast.Backtest(features, linked)], dict.fromkeys("abc", 0), dict.fromkeys("abc", 4)
    )
    oracle = LogisticRegression(alpha=4, solver="newton-cholesky", tol=1e-10).fit(features, linked)
    assert list(fitted.values()) == pytest.approx(oracle.coef_[0], abs=1e-4)


@pytest.mark.parametrize(
    ("answer_time", "cutoff", "is_before"),
    [
        ("2024-01-25", "2024-01-25T09:00Z", False),
        ("2024-01-25", "2024-01-25T20:00-08:00", False),
        ("2024-01-25", "2024-01-26", True),
        ("2024-01-25 09:00", "2024-01-25T09:00:30Z", False),
        ("2024-01-25 09:00", "2024-01-25T09:01Z", True),
    ],
)
def test_cutoff_excludes_truncated_times(answer_time, cutoff, is_before):
    uncertain = pd.DataFrame({"question": "r", "user": ["a", "d"], "time": answer_time})
    data = [build_answers(("p", "ab", 0), ("q", "bc", 1), ("s", "ac", 60)), uncertain]
    assert ("d" in set(links.predict(data, before=cutoff).other)) == is_before
    assert links.evaluate(data, cutoff, scores="cn").nodes == 3 + is_before
