"""MAP inference by enumerating the states of each component."""

from itertools import product

import numpy as np

from mlnqa.infer.base import MapResult
from mlnqa.infer.elimination.factor_tables import FactorTables


class ExhaustiveSolver:
    def solve_map(self, graph, potentials, components, budget):
        state = np.zeros(len(graph.size), np.int32)
        scores = np.full(len(graph.components.node_starts) - 1, -np.inf)
        for component in components:
            tables = FactorTables(graph, potentials).add(component)
            nodes = [node for node in tables.sizes if node < len(state)]  # without counter nodes
            for values in product(*map(range, tables.sizes.values())):
                get_value = dict(zip(tables.sizes, values, strict=True)).get
                score = sum(table[tuple(map(get_value, scope))] for scope, table in tables.factors)
                if score > scores[component]:
                    scores[component], state[nodes] = score, list(map(get_value, nodes))
        return MapResult(state, scores, bound=scores)
