"""Splitting a batch so that each example is grounded as it would be alone."""

import numpy as np

from mlnqa.ground.database import Database
from mlnqa.ground.hash_index import group_by_multiset, hash_rows
from mlnqa.ground.plan import MAX_UNROLLED_LABELS
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Count, Program, find_atoms, walk
from mlnqa.utils.arrays import BoolArray


def partition_examples(program: Program, evidence: Evidence) -> list[BoolArray]:
    """Return a mask of examples for each group that has the same domains of labels.

    A domain that a whole batch shares is encoded as the states of a variable, and any other as
    separate atoms. The two encodings break ties between MAP states differently.
    """
    example_count = len(evidence.examples)
    hidden = {predicate.name for predicate in program.hidden}
    label_types = {p.types[position] for p in program.hidden for position in p.exclusive}
    types = label_types | {
        rule.types[name]
        for rule in program.rules
        for node in walk(rule.formula)
        if isinstance(node, Count) and hidden & {atom.predicate for atom in find_atoms(node)}
        for name in node.variables
    }
    if example_count == 1 or not types:
        return [np.ones(example_count, bool)]
    database, owners, hashes = Database(program, evidence), [], []
    for type_index, type_name in enumerate(sorted(types)):
        example, symbol = database.domain(type_name).rows.T
        sizes = np.bincount(example, minlength=example_count)
        closed = sizes == len(program.constants.get(type_name, ()))
        closed[example[np.isnan(database.get_numeric_values(symbol))]] = True
        kept = (closed & ((sizes <= MAX_UNROLLED_LABELS) | (type_name in label_types)))[example]
        owners.append(example[kept])
        hashes.append(hash_rows(symbol[kept], np.full(kept.sum(), type_index)))
    groups = group_by_multiset(np.concatenate(owners), np.concatenate(hashes), example_count)
    return [groups.group == group for group in range(len(groups))]
