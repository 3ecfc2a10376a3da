"""Components as lists of dense factor tables, for export to other libraries."""

from dataclasses import dataclass, field

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials, get_factor_table
from mlnqa.infer.elimination.gate_steps import build_gate_steps, build_gate_tables
from mlnqa.utils.arrays import FloatArray

Factor = tuple[tuple[int, ...], FloatArray]  # a scope, and scores with an axis for each node


@dataclass
class FactorTables:
    """Gates become chains of auxiliary counter nodes."""

    graph: FactorGraph
    potentials: LogPotentials
    sizes: dict[int, int] = field(default_factory=dict)
    factors: list[Factor] = field(default_factory=list)

    def add(self, component: int) -> FactorTables:
        graph, parts = self.graph, self.graph.components
        nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
        for node in nodes.tolist():
            self.sizes[node] = int(graph.size[node])
            unary = self.potentials.unary[graph.start[node] : graph.start[node + 1]]
            self.factors.append(((node,), unary))
        for factor in range(parts.factor_starts[component], parts.factor_starts[component + 1]):
            scope, table = get_factor_table(graph, self.potentials, factor)
            self.factors.append((tuple(scope.tolist()), table))
        if nodes[-1] >= graph.variable_count:
            steps = build_gate_steps(graph)
            selected = np.isin(graph.circuit.gates.input_node, nodes)
            starts, feasible = build_gate_tables(graph, steps, selected)
            for step in np.flatnonzero(selected):
                scope = steps.scope_nodes[steps.scope_starts[step] : steps.scope_starts[step + 1]]
                self.sizes.update(zip(scope.tolist(), steps.size[scope].tolist(), strict=True))
                table = np.where(feasible[starts[step] : starts[step + 1]], 0.0, -np.inf)
                self.factors.append((tuple(scope.tolist()), table.reshape(steps.size[scope])))
        return self
