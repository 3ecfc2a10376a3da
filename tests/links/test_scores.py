from math import log

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlnqa import links
from mlnqa.errors import DataError, LimitError, UsageError
from mlnqa.links import graph as graph_module
from mlnqa.links import ranking
from mlnqa.links.scores import FORMULAS
from tests.links.sites import ReferenceGraph, build_answers, generate_site


def score_pair(graph, name):
    return links.score_pairs(graph, [("x", "y")], score=name)[0]


def build_weighted_graph(*edges):
    return nx.Graph([(a, b, {"weight": weight}) for a, b, weight in edges])


def test_overlap_scores_match_paper_example():
    graph = build_weighted_graph(
        *[("x", "a", 2), ("y", "a", 1), ("a", "c", 1), ("a", "d", 1)],
        *[("x", "b", 1), ("y", "b", 1), ("b", "e", 2)],
    )
    assert score_pair(graph, "cn") == 2
    assert score_pair(graph, "wcn") == (2 + 1) / 2 + (1 + 1) / 2
    assert score_pair(graph, "aa") == pytest.approx(1 / log(4) + 1 / log(3), rel=1e-11)
    assert score_pair(graph, "waa") == pytest.approx(1.5 / log(5) + 1 / log(4), rel=1e-11)


def test_preferential_attachment_matches_paper_example():
    graph = build_weighted_graph(
        *[("x", "a", 2), ("x", "b", 1), ("x", "c", 1), ("x", "d", 1)],
        *[("y", "a", 1), ("y", "b", 1), ("y", "e", 2)],
    )
    assert score_pair(graph, "pa") == 4 * 3
    assert score_pair(graph, "wpa") == 5 * 4


ORACLES = {
    "cn": lambda g: ((x, y, len(nx.common_neighbors(g, x, y))) for x, y in nx.non_edges(g)),
    "aa": nx.adamic_adar_index,
    "pa": nx.preferential_attachment,
    "jaccard": nx.jaccard_coefficient,
    "ra": nx.resource_allocation_index,
}


@pytest.mark.parametrize("name", ORACLES)
@settings(max_examples=25)
@given(st.integers(2, 40), st.sampled_from([0.05, 0.2, 0.6, 0.97]), st.integers(1, 900))
def test_unweighted_scores_match_networkx(name, nodes, density, top):
    graph = nx.relabel_nodes(nx.gnp_random_graph(nodes, density, seed=top), str)
    expected = {tuple(sorted((x, y))): score for x, y, score in ORACLES[name](graph)}
    assert links.score_pairs(graph, expected, score=name) == pytest.approx(list(expected.values()))
    best = links.predict(graph, top=top, score=name)
    ranked = sorted(filter(None, expected.values()), reverse=True)
    assert best.score.tolist() == pytest.approx(ranked[:top])
    assert [expected[x, y] for x, y, _ in best.values] == pytest.approx(ranked[:top])
    assert not best.duplicated(["user", "other"]).any()


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("half_life", [None, 7])
def test_formulas_match_reference(name, half_life):
    site = generate_site(1)
    reference = ReferenceGraph(site, half_life)
    pairs = reference.list_non_edges()
    scores = links.score_pairs(site, pairs, score=name, half_life=half_life)
    assert scores == pytest.approx([reference.score(name, *pair) for pair in pairs], rel=1e-9)


@pytest.mark.parametrize("name", links.SCORES)
def test_pruning_preserves_top_pairs(name, monkeypatch):
    monkeypatch.setattr(ranking, "_MIN_BATCH_SIZE", 1)  # the threshold rises many times
    graph = links.build_graph(generate_site(2, users=150, questions=250))
    all_scores = links.score_pairs(graph, nx.non_edges(graph.to_networkx()), score=name)
    few, many = (links.predict(graph, top=top, score=name) for top in (7, 300))
    assert many.score.tolist() == sorted(all_scores, reverse=True)[:300]
    assert few.equals(many.head(7))


@pytest.mark.parametrize("name", ["default", "waa", "pa"])
def test_predict_user_matches_global_ranking(name):
    graph = links.build_graph(generate_site(3))
    overall = links.predict(graph, top=10_000, score=name)
    expected = overall[(overall.user == "u9") | (overall.other == "u9")]
    actual = links.predict(graph, top=5, user="u9", score=name)
    assert set(actual.user) == {"u9"}
    assert actual.score.tolist() == expected.score.head(5).tolist()
    assert set(actual.other) <= {*expected.user, *expected.other} - {"u9"}


def test_graph_deduplicates_answers():
    graph = links.build_graph(
        build_answers(("q", "aab", 0), ("q", "b", 1), ("r", "ab", 2), ("s", "c", 3))
    )
    assert nx.to_dict_of_dicts(graph.to_networkx()) == {
        "a": {"b": {"weight": 2}},
        "b": {"a": {"weight": 2}},
        "c": {},
    }


def test_networkx_round_trip():
    graph = links.build_graph(generate_site(4))
    restored = links.Graph.from_networkx(graph.to_networkx())
    assert restored.users.tolist() == graph.users.tolist()
    assert (restored.weights != graph.weights).nnz == 0


def test_from_networkx_sums_parallel_edges_and_drops_loops():
    graph = links.Graph.from_networkx(nx.MultiGraph([(1, 2), (1, 2), (2, 2)]))
    assert graph.weights.toarray().tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([(1, 2)]), "undirected"),
        (nx.Graph([(1, "1")]), "two nodes have the name '1'"),
        (nx.Graph(), "no nodes"),
        (build_weighted_graph(("a", "b", 0.5)), "at least 1"),
        (build_weighted_graph(("a", "b", float("nan"))), "at least 1"),
        (build_weighted_graph(("a", "b", "heavy")), "at least 1"),
    ],
)
def test_from_networkx_rejects_invalid_graphs(graph, message):
    with pytest.raises(DataError, match=message):
        links.Graph.from_networkx(graph)


@pytest.mark.parametrize("name", ["default", "daa"])
def test_temporal_scores_require_activity(name):
    with pytest.raises(UsageError, match="needs the times"):
        links.predict(nx.path_graph(3), score=name)


def test_decay_does_not_underflow():
    site = build_answers(("old", "ab", 0), ("q", "ac", 9000), ("r", "bc", 9000), ("s", "cd", 9000))
    best = links.predict(site, score="dcn", half_life=0.001)
    assert set(best.user + best.other) == {"ad", "bd"}


@pytest.mark.parametrize("name", ["default", "aa", "wcn", "jaccard", "dpa"])
def test_predict_handles_large_question(name):
    answerers = [f"u{n}" for n in range(2000)]
    site = build_answers(("big", answerers, 0), ("q", ["u1", "x"], 1), ("r", ["u1", "u2", "y"], 2))
    best = links.predict(site, top=50, score=name)
    assert len(best) == 50
    assert np.isfinite(best.score).all()
    assert set(best.other) <= {"x", "y"}


def test_co_answer_limits_are_enforced(monkeypatch):
    site = build_answers(("big", [f"u{n}" for n in range(5001)], 0), ("q", "ab", 1), ("r", "bc", 2))
    with pytest.raises(LimitError, match=r"(?s)'big' has 5,001 answerers.*--max-answerers"):
        links.predict(site)
    assert links.predict(site, max_answerers=100, score="cn").values.tolist() == [["a", "c", 1]]
    monkeypatch.setattr(graph_module, "MAX_CO_ANSWERS", 1)
    with pytest.raises(LimitError, match="2 pairs of answers"):
        links.predict(site, max_answerers=100)
