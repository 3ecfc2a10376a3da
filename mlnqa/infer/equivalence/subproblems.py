"""The independent parts of a network with equivalence relations, as clustering problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlnqa.errors import Span, UnsatisfiableError
from mlnqa.ground.hash_index import counting_sort, label_components
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.equivalence.detection import EquivalenceRelation, label_blocks
from mlnqa.infer.solution import gather_by_atom
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges

VIOLATION_SCORE = -1e9  # replaces -inf, so that score differences stay defined


class Pairs(NamedTuple):
    """One row per variable of a relation."""

    first: IntArray  # object indices; equal for a reflexive atom of a partial relation
    second: IntArray
    variable: IntArray
    false_index: IntArray  # into a vector over all states; -1 if there is no such state
    true_index: IntArray
    relation: IntArray
    first_symbol: IntArray
    second_symbol: IntArray

    def select_rows(self, rows: IntArray | BoolArray) -> Pairs:
        return Pairs(*(column[rows] for column in self))

    def gather_scores(self, unary: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the unary log-potentials of the false states and of the true states."""
        return (
            np.where(self.false_index < 0, -np.inf, unary[self.false_index]),
            np.where(self.true_index < 0, -np.inf, unary[self.true_index]),
        )


@dataclass(frozen=True)
class Subproblem:
    """Blocks of objects to partition, and all components that are connected to them."""

    example: int
    predicates: Sequence[str]  # by relation
    pairs: Pairs
    block: IntArray  # by object; a cluster lies within one block
    components: IntArray
    nodes: IntArray
    states: IntArray  # of the variables among `nodes`
    factors: IntArray


def build_subproblems(
    relations: Sequence[EquivalenceRelation], compiled: CompiledNetwork
) -> list[Subproblem]:
    graph, parts = compiled.graph, compiled.graph.components
    pairs, block = _list_relation_pairs(relations, compiled)
    node_counts, factor_counts = np.diff(parts.node_starts), np.diff(parts.factor_starts)
    component = np.empty(len(graph.size), np.int64)
    component[parts.nodes] = np.repeat(np.arange(len(node_counts)), node_counts)
    # Objects precede components, so the subproblems have the lowest labels.
    label = label_components(
        np.concatenate([pairs.first, pairs.first]),
        np.concatenate([pairs.second, len(block) + component[pairs.variable]]),
        len(block) + len(node_counts),
    )
    count = int(label[: len(block)].max(initial=-1)) + 1
    member_starts, members = counting_sort(label, int(label.max(initial=-1)) + 1)
    row_starts, rows = counting_sort(label[pairs.first], count)
    subproblems = []
    for index in range(count):
        own = members[member_starts[index] : member_starts[index + 1]]
        objects, components = own[own < len(block)], own[own >= len(block)] - len(block)
        if not len(components):
            continue
        own_pairs = pairs.select_rows(rows[row_starts[index] : row_starts[index + 1]])
        nodes = parts.nodes[
            concatenate_ranges(parts.node_starts[components], node_counts[components])
        ]
        variables = nodes[nodes < graph.variable_count]
        subproblems.append(
            Subproblem(
                int(compiled.example_of[components[0]]),
                [relation.predicate for relation in relations],
                own_pairs._replace(
                    first=np.searchsorted(objects, own_pairs.first),
                    second=np.searchsorted(objects, own_pairs.second),
                ),
                block[objects],
                components.astype(np.int64),
                nodes.astype(np.int64),
                concatenate_ranges(graph.start[variables], graph.size[variables]),
                concatenate_ranges(parts.factor_starts[components], factor_counts[components]),
            )
        )
    return subproblems


def _list_relation_pairs(
    relations: Sequence[EquivalenceRelation], compiled: CompiledNetwork
) -> tuple[Pairs, IntArray]:
    """Return the pairs of all `relations`, and the block of each object."""
    graph, tables, blocks, offset = compiled.graph, [], [], 0
    for index, relation in enumerate(relations):
        rows, states, is_true = gather_by_atom(
            compiled.network, relation.predicate, np.arange(graph.start[-1]), -1
        )
        first, second, block = label_blocks(rows)
        variable = np.searchsorted(graph.start, states[:, 0], side="right") - 1
        pairs = Pairs(
            first + offset,
            second + offset,
            variable,
            np.where(is_true, -1, states).max(axis=1),
            np.where(is_true, states, -1).max(axis=1),
            np.full(len(rows), index),
            rows[:, 1],
            rows[:, 2],
        )
        distinct = np.unique(variable, return_index=True)[1]  # symmetric atoms share a variable
        tables.append(pairs.select_rows(distinct[(first != second)[distinct] | relation.partial]))
        blocks.append(block + offset)
        offset += len(block)
    return Pairs(*map(np.concatenate, zip(*tables, strict=True))), np.concatenate(blocks)


class Contraction:
    """A subproblem in which the objects that true pairs connect are contracted to one item.

    It is valid for all `unary` with the same infeasible states. Raise `UnsatisfiableError` if a
    false pair lies within an item.
    """

    def __init__(
        self, subproblem: Subproblem, compiled: CompiledNetwork, unary: FloatArray
    ) -> None:
        pairs = self.pairs = subproblem.pairs
        given_true, given_false = (np.isinf(scores) for scores in pairs.gather_scores(unary))
        item = label_components(
            pairs.first[given_true], pairs.second[given_true], len(subproblem.block)
        )
        self.first, self.second = item[pairs.first], item[pairs.second]
        self.item_count = count = int(item.max()) + 1
        self.block = np.zeros(count, np.int64)
        self.block[item] = subproblem.block
        # In a partial relation, an object whose reflexive atom is false is in no cluster.
        self.optional = np.zeros(count, bool)
        self.optional[self.first[pairs.first == pairs.second]] = True
        self.optional[self.first[given_true]] = False
        self.implied_true = (self.first == self.second) & ~self.optional[self.first]
        self.free = ~self.implied_true & ~given_false
        self._cells = self.first.astype(np.int64) * count + self.second
        for row in np.flatnonzero(self.implied_true & given_false)[:1]:
            raise _build_conflict_error(subproblem, compiled, given_true, int(row))

    def compute_weights(self, unary: FloatArray) -> tuple[FloatArray, float]:
        """Return the symmetric matrix of the scores of joining two items, and a constant score.

        The diagonal has the score of leaving the item out of all clusters.
        """
        false_scores, true_scores = self.pairs.gather_scores(unary)
        base_scores = np.where(self.implied_true, true_scores, false_scores)
        gains = np.maximum(true_scores - base_scores, VIOLATION_SCORE)
        weights = np.bincount(self._cells, gains, self.item_count**2).reshape(self.item_count, -1)
        reflexive_gains = weights.diagonal().copy()
        weights = weights + weights.T
        weights[self.block[:, None] != self.block] = VIOLATION_SCORE
        np.fill_diagonal(weights, np.where(self.optional, -reflexive_gains, -np.inf))
        # An item that is excluded by the evidence must not add VIOLATION_SCORE to the constant.
        excluded = reflexive_gains <= VIOLATION_SCORE
        weights[excluded], weights[:, excluded] = VIOLATION_SCORE, VIOLATION_SCORE
        weights[excluded, excluded] = -VIOLATION_SCORE
        return weights, float(base_scores.sum() + reflexive_gains[~excluded].sum())

    def scatter_probabilities(self, together: FloatArray, probabilities: FloatArray) -> None:
        """Write the item-by-item matrix `together` into `probabilities`, which is by state."""
        true = np.where(self.free, together.ravel()[self._cells].clip(0, 1), self.implied_true)
        for index, values in ((self.pairs.true_index, true), (self.pairs.false_index, 1 - true)):
            probabilities[index[index >= 0]] = values[index >= 0]


def _build_conflict_error(
    subproblem: Subproblem, compiled: CompiledNetwork, given_true: BoolArray, row: int
) -> UnsatisfiableError:
    """Name the false pair `row` and a shortest path of true pairs that implies it."""
    from scipy.sparse import coo_array, csgraph

    pairs, evidence = subproblem.pairs, compiled.network.evidence
    predicate, names = subproblem.predicates[pairs.relation[row]], evidence.symbols.names
    rows = np.flatnonzero(given_true)
    first, second = pairs.first[rows], pairs.second[rows]
    source, target = pairs.first[row], pairs.second[row]
    adjacency = coo_array((np.ones(len(rows)), (first, second)), shape=[len(subproblem.block)] * 2)
    predecessors = csgraph.breadth_first_order(adjacency, target, directed=False)[1]
    path = [rows[(first == source) | (second == source)][0]] if source == target else []
    while source != target:
        edge = source, predecessors[source]
        path.append(rows[np.isin(first, edge) & np.isin(second, edge) & (first != second)][0])
        source = predecessors[source]
    false_atom, *true_atoms = (
        f"{predicate}({names[pairs.first_symbol[index]]}, {names[pairs.second_symbol[index]]})"
        for index in [row, *path]
    )
    return UnsatisfiableError(
        f"the hard rules cannot be satisfied: they make {predicate} an equivalence relation, "
        f"but {false_atom} is false and follows from {', '.join(true_atoms)}",
        Span(evidence.examples[subproblem.example]),
    )
