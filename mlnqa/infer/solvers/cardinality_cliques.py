"""Factors as penalties on conjunctions of states, and the cliques among the pairwise penalties.

A literal is the index of one state among all states of a component's nodes.
"""

import math
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.deadline import Deadline
from mlnqa.utils.arrays import FloatArray, IntArray

_ROUNDING = 1e-14  # weights with a smaller relative difference are equal
_WORK_PER_EDGE = 10  # limit of the clique search, in adjacency lookups


class Penalties(NamedTuple):
    """Conjunctions of equal arity. Each subtracts its weight from the score where it is true."""

    literals: IntArray  # one row per conjunction
    weights: FloatArray  # positive; inf for a hard constraint


class Clique(NamedTuple):
    """Literals of which each true pair subtracts `weight` from the score."""

    literals: list[int]
    weight: float


def decompose_factors(
    graph: FactorGraph,
    potentials: LogPotentials,
    factors: IntArray,
    first_literal: IntArray,
    scores: FloatArray,
) -> list[Penalties]:
    """Return the penalties of `factors` by arity, and add the remainder to the literals' `scores`.

    `first_literal` is indexed by node.
    """
    _, representatives, table_index = np.unique(
        graph.factor_table[factors], return_index=True, return_inverse=True
    )
    shapes: dict[tuple[int, ...], int] = {}
    shape_of_table = []
    for factor in factors[representatives]:
        scope = graph.edge_node[graph.edge_starts[factor] : graph.edge_starts[factor + 1]]
        shape_of_table.append(shapes.setdefault(tuple(graph.size[scope].tolist()), len(shapes)))
    shape_of_factor = np.array(shape_of_table)[table_index]
    by_arity = defaultdict(list)
    for shape, shape_index in shapes.items():
        edges = graph.edge_starts[factors[shape_of_factor == shape_index], None]
        edges = edges + np.arange(len(shape))
        scopes = first_literal[graph.edge_node[edges]]
        tables = potentials.layouts[graph.edge_layout[edges[:, -1:]] + np.arange(math.prod(shape))]
        if shape == (2, 2):
            is_soft = (tables > -np.inf).all(axis=1)
            by_arity[2].append(_decompose_boolean_pairs(scopes[is_soft], tables[is_soft], scores))
            scopes, tables = scopes[~is_soft], tables[~is_soft]
        maxima = np.nan_to_num(tables.max(axis=1), neginf=0.0)
        for state in range(shape[0]):
            scores += np.bincount(scopes[:, 0] + state, maxima, len(scores))
        rows, cells = np.nonzero(tables < maxima[:, None])
        literals = scopes[rows] + np.column_stack(np.unravel_index(cells, shape))
        by_arity[len(shape)].append(Penalties(literals, maxima[rows] - tables[rows, cells]))
    return [
        Penalties(*map(np.concatenate, zip(*by_arity[arity], strict=True)))
        for arity in sorted(by_arity)
    ]


def _decompose_boolean_pairs(scopes: IntArray, tables: FloatArray, scores: FloatArray) -> Penalties:
    """Split each finite 2 x 2 table into unary terms, added to `scores`, and one penalty.

    Either of two opposite cells can carry the penalty. Cliques need a consistent choice, so each
    variable uses the state that most of its tables have in their minimum cell.
    """
    minimum_states = np.column_stack(np.divmod(tables.argmin(axis=1), 2))
    votes = np.bincount((scopes + minimum_states).ravel(), minlength=len(scores))
    interaction = (tables[:, 0] - tables[:, 1]) + (tables[:, 3] - tables[:, 2])
    first = (votes[scopes[:, 0] + 1] >= votes[scopes[:, 0]]).astype(int)
    second = first ^ (interaction > 0)
    weights = abs(interaction)
    tables[np.arange(len(tables)), 2 * first + second] += weights
    scores += np.bincount(scopes[:, 0], tables[:, 0], len(scores))
    scores += np.bincount(scopes[:, 0] + 1, tables[:, 2], len(scores))
    scores += np.bincount(scopes[:, 1] + 1, tables[:, 1] - tables[:, 0], len(scores))
    literals = scopes + np.column_stack([first, second])
    return Penalties(literals[weights > 0], weights[weights > 0])


def extract_cliques(pairs: Penalties, deadline: Deadline) -> tuple[list[Clique], Penalties]:
    """Greedily split `pairs` into cliques of at least three literals and the residual pairs.

    The lightest edge seeds a clique, and heavier edges in it keep their excess weight. Hard
    cliques may share edges.
    """
    adjacency: dict[int, dict[int, float]] = defaultdict(dict)
    order = np.argsort(pairs.weights, kind="stable")
    firsts, seconds = pairs.literals[order].T.tolist()
    for first, second, weight in zip(firsts, seconds, pairs.weights[order].tolist(), strict=True):
        total = adjacency[first].get(second, 0.0) + weight
        adjacency[first][second] = adjacency[second][first] = total
    cliques = []
    covered: set[tuple[int, int]] = set()  # ascending pairs in a hard clique
    remaining_work = _WORK_PER_EDGE * len(firsts)
    for first, second in zip(firsts, seconds, strict=True):
        weight = adjacency[first].get(second, 0.0)
        if not weight or (min(first, second), max(first, second)) in covered:
            continue
        if remaining_work < 0 or not deadline.get_remaining_seconds():
            break
        remaining_work -= len(adjacency[first])
        literals = _grow_clique(adjacency, first, second, weight * (1 - _ROUNDING))
        if len(literals) < 3:
            continue
        edges = list(combinations(literals, 2))
        remaining_work -= len(edges)
        weight = min(adjacency[low][high] for low, high in edges)
        cliques.append(Clique(literals, weight))
        if weight == math.inf:
            covered.update(edges)
            continue
        for low, high in edges:
            excess = adjacency[low][high] - weight
            if excess > weight * _ROUNDING:
                adjacency[low][high] = adjacency[high][low] = excess
            else:
                del adjacency[low][high], adjacency[high][low]
    residual = {
        (low, high): weight
        for low, neighbors in adjacency.items()
        for high, weight in neighbors.items()
        if low < high and (low, high) not in covered
    }
    return cliques, Penalties(
        np.array(list(residual), int).reshape(-1, 2), np.array(list(residual.values()))
    )


def _grow_clique(
    adjacency: dict[int, dict[int, float]], first: int, second: int, min_weight: float
) -> list[int]:
    """Return a sorted maximal clique with `first` and `second`, and no edge below `min_weight`."""
    literals = [first, second]
    candidates = [other for other, weight in adjacency[first].items() if weight >= min_weight]
    while True:
        neighbors = adjacency[literals[-1]]
        candidates = [other for other in candidates if neighbors.get(other, 0.0) >= min_weight]
        if not candidates:
            return sorted(literals)
        literals.append(candidates.pop())
