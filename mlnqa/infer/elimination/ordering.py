"""Greedy min-weight elimination orders, with an early exit on components of high treewidth."""

import heapq
from typing import NamedTuple

import numpy as np

from mlnqa.utils.arrays import IntArray
from mlnqa.utils.jit.compiler import kernel
from mlnqa.utils.jit.records import record

_MAX_SEPARATOR_NODES = 64
_WEIGHT_UNIT = 1 << 16  # fixed-point logarithms keep the incremental sums exact


@record
class Hypergraph(NamedTuple):
    """Nodes and scopes, grouped by component."""

    size: IntArray  # by node
    node_starts: IntArray  # by component
    nodes: IntArray
    operand_starts: IntArray  # by component
    operands: IntArray
    scope_starts: IntArray  # by operand
    scope_nodes: IntArray
    factor_count: int  # later operands are gate steps, whose tables do not exist yet


@kernel
def find_elimination_order(
    graph: Hypergraph, components: IntArray, max_clique_cells: int, max_extra_cells: int
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return each component's clique cell count, and the bucket nodes, separator lengths and nodes.

    A component has no buckets and 0 cells if a clique exceeds `max_clique_cells`, or if all its
    cliques exceed twice the cells of its factors by `max_extra_cells`.
    """
    size, node_count = graph.size, len(graph.size)
    cell_counts = np.zeros(len(graph.node_starts) - 1, np.int64)
    bucket_node, lengths = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    node_weight, clique_weight = np.zeros(node_count, np.int64), np.zeros(node_count, np.int64)
    first_link, neighbors = np.full(node_count, -1), np.empty(_MAX_SEPARATOR_NODES, np.int64)
    degree = np.zeros(node_count, np.int64)
    separators, links = [0], [(0, 0)]  # a link is a neighbor and the index of the next link
    separators.clear()
    bucket_count = 0

    def compute_priority(node: int) -> int:
        # Leaves come first whatever their size, so a tree has only single-node separators.
        return (clique_weight[node] if degree[node] > 1 else 0) * node_count + node

    def connect_nodes(edges: set[int], nodes: IntArray) -> None:
        for index in range(len(nodes)):
            for other in nodes[:index]:
                node = nodes[index]
                key = min(node, other) * node_count + max(node, other)
                if key not in edges:
                    edges.add(key)
                    links.append((other, first_link[node]))
                    links.append((node, first_link[other]))
                    first_link[node], first_link[other] = len(links) - 2, len(links) - 1
                    degree[node], degree[other] = degree[node] + 1, degree[other] + 1
                    clique_weight[node] += node_weight[other]
                    clique_weight[other] += node_weight[node]

    for component in components:
        nodes = graph.nodes[graph.node_starts[component] : graph.node_starts[component + 1]]
        total_limit, total = 1.0 * max_extra_cells, 0.0
        edges = {-1}
        links.clear()
        for node in nodes:
            clique_weight[node] = node_weight[node] = 1 + int(np.log(size[node]) * _WEIGHT_UNIT)
            total_limit += size[node]
        for index in range(graph.operand_starts[component], graph.operand_starts[component + 1]):
            operand, cells = graph.operands[index], 1.0
            scope = graph.scope_nodes[graph.scope_starts[operand] : graph.scope_starts[operand + 1]]
            connect_nodes(edges, scope)
            for node in scope:
                cells *= size[node]
            if operand < graph.factor_count:
                total_limit += 2 * cells

        queue = [compute_priority(node) for node in nodes]
        heapq.heapify(queue)
        first_bucket, first_separator = bucket_count, len(separators)
        while bucket_count - first_bucket < len(nodes):
            priority = heapq.heappop(queue)
            node = priority % node_count
            if clique_weight[node] < 0 or priority != compute_priority(node):
                continue
            clique_weight[node] = -1  # eliminated
            length, cells, link = 0, 1.0 * size[node], first_link[node]
            while link >= 0 and length < _MAX_SEPARATOR_NODES:
                other, link = links[link]
                if clique_weight[other] >= 0:
                    neighbors[length] = other
                    length, cells = length + 1, cells * size[other]
            total += cells
            if length == _MAX_SEPARATOR_NODES or cells > max_clique_cells or total > total_limit:
                bucket_count, total = first_bucket, 0.0
                while len(separators) > first_separator:
                    separators.pop()
                break
            bucket_node[bucket_count], lengths[bucket_count] = node, length
            bucket_count += 1
            connect_nodes(edges, neighbors[:length])
            for other in neighbors[:length]:
                separators.append(other)
                clique_weight[other] -= node_weight[node]
                degree[other] -= 1
                heapq.heappush(queue, compute_priority(other))
        cell_counts[component] = total
    return cell_counts, bucket_node[:bucket_count], lengths[:bucket_count], np.array(separators)
