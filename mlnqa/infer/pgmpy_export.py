"""A ground network as a pgmpy model."""

from typing import TYPE_CHECKING

import numpy as np

from mlnqa.errors import UsageError, format_extra_hint
from mlnqa.ground import GroundNetwork
from mlnqa.ground.mutex_groups import NO_VALUE
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.elimination.factor_tables import FactorTables
from mlnqa.logic import format_atom

if TYPE_CHECKING:
    from pgmpy.models import DiscreteMarkovNetwork


def build_pgmpy_model(compiled: CompiledNetwork) -> DiscreteMarkovNetwork:
    """Return a model with one binary node per hidden atom, named after the atom.

    Names that start with # are auxiliary nodes: merged variables and gate counters.
    """
    try:
        from pgmpy.factors.discrete import DiscreteFactor
        from pgmpy.models import DiscreteMarkovNetwork
    except ImportError as error:
        raise UsageError(
            "to_pgmpy requires the pgmpy package", hint=format_extra_hint("pgmpy")
        ) from error

    tables = FactorTables(compiled.graph, compiled.potentials)
    for component in range(len(compiled.example_of)):
        tables.add(component)
    names = {node: f"#{node}" for node in tables.sizes}
    factors = list(tables.factors)
    for atom, variable, true in _list_atoms(compiled.network):
        if true == [False, True] and names[variable].startswith("#"):
            names[variable] = atom
        else:
            names[node := -len(names)] = atom
            factors.append(((variable, node), np.where(np.equal.outer(true, [0, 1]), 0.0, -np.inf)))

    model = DiscreteMarkovNetwork()
    model.add_nodes_from(names.values())
    for scope, table in factors:  # no two share a scope: pgmpy would drop one of two equal ones
        named = [names[node] for node in scope]
        model.add_edges_from((a, b) for k, a in enumerate(named) for b in named[:k])
        model.add_factors(DiscreteFactor(named, table.shape, np.exp(table - table.max())))
    return model


def _list_atoms(network: GroundNetwork) -> list[tuple[str, int, list[bool]]]:
    """Return each atom's name, its variable, and its truth value in each state."""
    variables, symbols, found = network.variables, network.evidence.symbols.names, []
    for name, family in network.mutex_groups.by_predicate.items():
        for slot in range(len(family.keys)):
            read = variables.decoders[variables.decoder_of_group[family.first + slot]]
            values = np.arange(family.width)
            rows = family.atoms(np.full(family.width, slot), values)
            for value, row in zip(values, rows.tolist(), strict=True):
                atom = format_atom(name, tuple(symbols[code] for code in row[1:]))
                true = (read[read >= NO_VALUE] == value).tolist()
                found.append((atom, int(variables.variable_of_group[family.first + slot]), true))
    return found
