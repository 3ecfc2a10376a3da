import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlnqa.ground.hash_index import HashIndex, label_components
from mlnqa.utils.arrays import as_int32

pairs = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=300)


def table(rows):
    return as_int32(rows).reshape(-1, 2)


@given(pairs, pairs)
def test_join_matches_nested_loop(left, right):
    index = HashIndex(table(right), [0])
    joined = index.join(table(left), index.find(table(left), [1]), [1])
    assert joined.tolist() == [[a, b, d] for a, b in left for c, d in right if b == c]


def test_index_preserves_group_order_on_resize():
    rows = np.random.default_rng(0).integers(-100, 100, (20_000, 2))
    assert list(map(tuple, HashIndex(rows).keys())) == list(dict.fromkeys(map(tuple, rows)))


@given(pairs)
def test_components_match_networkx(edges):
    graph = nx.empty_graph(31)
    graph.add_edges_from(edges)
    component = label_components(*table(edges).T, 31)
    actual = [set(np.flatnonzero(component == k)) for k in range(component.max() + 1)]
    assert actual == sorted(nx.connected_components(graph), key=min)
