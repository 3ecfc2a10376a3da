"""Maximum flow by two search trees that persist between augmentations (Boykov and Kolmogorov)."""

from typing import NamedTuple

import numpy as np

from mlnqa.infer.deadline import STOP
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record

SOURCE_TREE, SINK_TREE, NO_TREE = 0, 1, -1
NO_ARC = -1
_ROOT, _ORPHAN = -1, -2  # values of `parent_arc`
_UNREACHABLE = 1 << 30


@record
class FlowNetwork(NamedTuple):
    """A residual network. Arcs come in pairs, so the reverse of `arc` is `arc ^ 1`."""

    head: IntArray  # by arc
    next_arc: IntArray  # by arc: the next arc with the same tail, or NO_ARC
    capacity: FloatArray  # by arc; may be inf
    first_arc: IntArray  # by node
    excess: FloatArray  # by node: its capacity from the source minus its capacity to the sink
    tree: IntArray  # by node
    parent_arc: IntArray  # by node: the arc from it to its parent
    depth: IntArray  # by node; exact if its `timestamp` is that of the last augmentation
    timestamp: IntArray
    next_active: IntArray  # by node: the queue as a linked list; -1 outside it, itself at its end
    queue_ends: IntArray  # the first and the last active node; the first is -1 if there is none
    orphans: IntArray  # a stack


def create_flow_network(node_count: int, arc_count: int) -> FlowNetwork:
    def allocate_indices(count: int) -> IntArray:
        return np.empty(count, np.int32)

    return FlowNetwork(
        head=allocate_indices(arc_count),
        next_arc=allocate_indices(arc_count),
        capacity=np.empty(arc_count),
        first_arc=allocate_indices(node_count),
        excess=np.empty(node_count),
        tree=np.empty(node_count, np.int8),
        parent_arc=allocate_indices(node_count),
        depth=allocate_indices(node_count),
        timestamp=np.empty(node_count, np.int64),
        next_active=allocate_indices(node_count),
        queue_ends=allocate_indices(2),
        orphans=allocate_indices(node_count),
    )


@inline
def add_arc(network: FlowNetwork, arc: int, tail: int, head: int, capacity: float) -> None:
    network.head[arc], network.capacity[arc] = head, capacity
    network.next_arc[arc], network.first_arc[tail] = network.first_arc[tail], arc


@inline
def _activate_node(network: FlowNetwork, node: int) -> None:
    if network.next_active[node] < 0:
        network.next_active[node] = node
        if network.queue_ends[0] < 0:
            network.queue_ends[0] = node
        else:
            network.next_active[network.queue_ends[1]] = node
        network.queue_ends[1] = node


@inline
def _push_orphan(network: FlowNetwork, node: int, orphan_count: int) -> int:
    network.parent_arc[node], network.orphans[orphan_count] = _ORPHAN, node
    return orphan_count + 1


@inline
def _grow_tree(network: FlowNetwork, node: int) -> int:
    """Attach the free neighbors of `node`; return an arc from the source tree to the sink tree."""
    tree, arc = network.tree[node], network.first_arc[node]
    while arc != NO_ARC:
        if network.capacity[arc ^ tree] > 0:
            other = network.head[arc]
            if network.tree[other] == 1 - tree:
                return arc ^ tree
            is_free = network.tree[other] == NO_TREE
            if is_free or (
                network.timestamp[other] <= network.timestamp[node]
                and network.depth[other] > network.depth[node] + 1
            ):
                network.tree[other], network.parent_arc[other] = tree, arc ^ 1
                network.timestamp[other] = network.timestamp[node]
                network.depth[other] = network.depth[node] + 1
            if is_free:
                _activate_node(network, other)
        arc = network.next_arc[arc]
    return NO_ARC


@inline
def _augment_path(network: FlowNetwork, bridge: int) -> int:
    """Saturate the path through the arc `bridge`. Return the orphan count, or -1 if unbounded."""
    flow, orphan_count = network.capacity[bridge], 0
    for tree in range(2):
        node = network.head[bridge ^ 1 ^ tree]
        while network.parent_arc[node] != _ROOT:
            flow = min(flow, network.capacity[network.parent_arc[node] ^ 1 ^ tree])
            node = network.head[network.parent_arc[node]]
        flow = min(flow, abs(network.excess[node]))
    if flow == np.inf:
        return -1
    network.capacity[bridge] -= flow
    network.capacity[bridge ^ 1] += flow
    for tree in range(2):
        node = network.head[bridge ^ 1 ^ tree]
        while network.parent_arc[node] != _ROOT:
            arc = network.parent_arc[node]
            network.capacity[arc ^ tree] += flow
            network.capacity[arc ^ 1 ^ tree] -= flow
            if network.capacity[arc ^ 1 ^ tree] == 0:
                orphan_count = _push_orphan(network, node, orphan_count)
            node = network.head[arc]
        network.excess[node] += flow if tree == SINK_TREE else -flow
        if network.excess[node] == 0:
            orphan_count = _push_orphan(network, node, orphan_count)
    return orphan_count


@inline
def _compute_depth(network: FlowNetwork, node: int, timestamp: int) -> int:
    """Return the depth of `node` and cache it along its path, or `_UNREACHABLE` below an orphan."""
    ancestor, depth = node, 0
    while network.timestamp[ancestor] != timestamp:
        arc = network.parent_arc[ancestor]
        if arc == _ORPHAN:
            return _UNREACHABLE
        if arc == _ROOT:
            network.timestamp[ancestor], network.depth[ancestor] = timestamp, 0
        else:
            ancestor, depth = network.head[arc], depth + 1
    depth += network.depth[ancestor]
    ancestor, remaining = node, depth
    while network.timestamp[ancestor] != timestamp:
        network.timestamp[ancestor], network.depth[ancestor] = timestamp, remaining
        ancestor, remaining = network.head[network.parent_arc[ancestor]], remaining - 1
    return depth


@inline
def _adopt_orphan(network: FlowNetwork, node: int, timestamp: int, orphan_count: int) -> int:
    """Give `node` its shallowest valid parent, or free it. Return the new orphan count."""
    tree, arc, best_depth = network.tree[node], network.first_arc[node], _UNREACHABLE
    best_arc = NO_ARC
    while arc != NO_ARC:
        if network.tree[network.head[arc]] == tree and network.capacity[arc ^ 1 ^ tree] > 0:
            depth = _compute_depth(network, network.head[arc], timestamp)
            if depth < best_depth:
                best_arc, best_depth = arc, depth
        arc = network.next_arc[arc]
    if best_arc != NO_ARC:
        network.parent_arc[node] = best_arc
        network.timestamp[node], network.depth[node] = timestamp, best_depth + 1
        return orphan_count
    network.tree[node], arc = NO_TREE, network.first_arc[node]
    while arc != NO_ARC:
        other = network.head[arc]
        if network.tree[other] == tree:
            if network.capacity[arc ^ 1 ^ tree] > 0:
                _activate_node(network, other)
            if network.parent_arc[other] == arc ^ 1:
                orphan_count = _push_orphan(network, other, orphan_count)
        arc = network.next_arc[arc]
    return orphan_count


@subroutine
def maximize_flow(network: FlowNetwork, nodes: IntArray, signals: IntArray) -> bool:
    """Return whether a finite maximum flow over `nodes` was found before `signals[STOP]`.

    If so, the nodes of `SINK_TREE` are the smallest sink side of a minimum cut.
    """
    network.queue_ends[0], timestamp = -1, 0
    for node in nodes:
        network.next_active[node], network.parent_arc[node] = -1, _ROOT
        network.tree[node], network.timestamp[node], network.depth[node] = NO_TREE, 0, 0
        if np.isnan(network.excess[node]):  # infinite capacities from the source and to the sink
            return False
        if network.excess[node] != 0:
            network.tree[node] = SOURCE_TREE if network.excess[node] > 0 else SINK_TREE
            _activate_node(network, node)
    while network.queue_ends[0] >= 0:
        node = network.queue_ends[0]
        bridge = NO_ARC if network.tree[node] == NO_TREE else _grow_tree(network, node)
        if bridge == NO_ARC:
            successor, network.next_active[node] = network.next_active[node], -1
            network.queue_ends[0] = -1 if successor == node else successor
            continue
        orphan_count, timestamp = _augment_path(network, bridge), timestamp + 1
        if orphan_count < 0 or signals[STOP]:
            return False
        while orphan_count:
            orphan = network.orphans[orphan_count - 1]
            orphan_count = _adopt_orphan(network, orphan, timestamp, orphan_count - 1)
    return True
