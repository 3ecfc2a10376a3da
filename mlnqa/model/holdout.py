"""Removal of labels from evidence, so that no domain reveals them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlnqa.errors import DataError
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.facts import Rows, compute_row_keys, get_facts, isin_rows
from mlnqa.logic.semantics import find_constant_occurrences
from mlnqa.logic.syntax import Declaration, Program


def remove_labels(
    program: Program,
    evidence: Evidence,
    scored: Sequence[Declaration],
    model_constants: Mapping[str, Sequence[str]],
    computed: Collection[str],
) -> Evidence:
    """Return `evidence` without the facts of `scored`, or the constants that only they name.

    An example that also lists false or unknown atoms of a predicate enumerates its candidates,
    so it keeps their constants. A type that only labels supply has the classes of all examples.
    `computed` names Python predicates, which were evaluated on the labels' constants too.
    """
    excluded = {*computed, *(predicate.name for predicate in scored)}
    scored_soft = {evidence.soft_facts.get(predicate.name, "") for predicate in scored}
    excluded |= scored_soft  # soft facts of a scored predicate are labels too
    facts = {name: table for name, table in evidence.facts.items() if name not in excluded}
    members = dict(evidence.members)
    result = replace(evidence, facts=facts, members=members)

    def add_members(type_: str, rows: Rows) -> None:
        members[type_] = _deduplicate_rows(np.concatenate([members.get(type_, rows[:0]), rows]))

    def get_domain(type_: str) -> Rows:
        names = [*program.constants.get(type_, ()), *model_constants.get(type_, ())]
        shared = _broadcast_codes(evidence.symbols.encode(names), len(evidence.examples))
        return np.concatenate(
            [find_constant_occurrences(result, program.predicates, type_), shared]
        )

    types = {type_ for predicate in scored for type_ in predicate.types}
    supplied = {type_ for type_ in types if len(get_domain(type_))}
    computed_types = {type_ for name in computed for type_ in program.predicates[name].types}
    for predicate in scored:
        labels = get_facts(evidence, predicate)
        enumerated = np.isin(labels.rows[:, 0], labels.rows[labels.values != 1, 0])
        enumerated |= not evidence.unlisted_false
        for column, type_ in enumerate(predicate.types, 1):
            add_members(type_, labels.rows[enumerated][:, [0, column]])
            is_class = column - 1 in predicate.exclusive or supplied.intersection(predicate.types)
            if type_ not in supplied | computed_types and is_class:
                codes = np.unique(labels.rows[:, column])
                context_count = len(_deduplicate_rows(np.delete(labels.rows, column, axis=1)))
                if len(labels.rows) < context_count * len(codes):  # some candidate is false
                    add_members(type_, _broadcast_codes(codes, len(evidence.examples)))
    for predicate in scored:
        for type_ in predicate.types if len(get_facts(evidence, predicate).rows) else ():
            if not len(get_domain(type_)):
                raise DataError(
                    f"only the labels of {predicate.name} name the constants of type {type_}, "
                    "so the candidates would reveal the labels",
                    hint=f"list the candidates in the rules or the evidence: {type_} = {{A, B}}",
                )
    restricted = {}
    for name in computed:
        table = get_facts(evidence, program.predicates[name])
        mask = np.ones(len(table.rows), bool)
        for column, type_ in enumerate(program.predicates[name].types, 1):
            if type_ in types and len(domain := get_domain(type_)):
                mask &= isin_rows(table.rows[:, [0, column]], domain)
        restricted[name] = Facts(table.rows[mask], table.values[mask])
    return replace(result, facts=facts | restricted)


def _deduplicate_rows(rows: Rows) -> Rows:
    return rows[np.unique(compute_row_keys(rows), return_index=True)[1]]


def _broadcast_codes(codes: Rows, example_count: int) -> Rows:
    """Return an `(example, symbol)` row for each of `codes` in each example."""
    examples = np.arange(example_count, dtype=np.int32)
    return np.column_stack([examples.repeat(len(codes)), np.tile(codes, example_count)])
