"""Detection of hard rules that lose groundings because `where` lists candidate tuples.

With `where Candidate(a, b)`, transitivity skips each triple that has a non-candidate pair. A
condition on one argument, or one without atoms such as `a < b`, defines a domain and is accepted.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from mlnqa.adapters.diagnostic import Diagnostic
from mlnqa.errors import LimitError, MlnqaWarning, RuleError
from mlnqa.logic.candidates import evaluate_if_false, instantiate_condition
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.semantics import ResolvedTask
from mlnqa.logic.syntax import (
    Atom,
    Constant,
    Formula,
    Not,
    Rule,
    conjunction,
    find_atoms,
    find_free_variables,
    find_unquantified_atoms,
    substitute,
)

if TYPE_CHECKING:
    from mlnqa.ground.database import Database

_SAMPLE_SIZES = (16, 256, 4096)  # constants of the first variable in successive searches
_MAX_ROWS = 100_000  # a search that joins more rows than this is the last


class RemovedGroundingWarning(MlnqaWarning):
    """`where` removes a grounding of a hard rule that `only` would keep."""


def warn_of_removed_groundings(task: ResolvedTask) -> None:
    for finding in find_removed_groundings(task):
        warnings.warn(f"{finding.span}: {finding.message}", RemovedGroundingWarning, stacklevel=2)


def find_removed_groundings(task: ResolvedTask) -> Iterator[Diagnostic]:
    """Yield at most one finding per predicate. Large domains are sampled."""
    names = [p.name for p in task.program.hidden if p.where and not p.candidates]
    if not names:
        return
    from mlnqa.ground.database import Database

    database = Database(task.program, task.evidence)
    for name in names:
        occurrences = (
            (rule, atom)
            for rule in task.program.rules
            if rule.hard
            for atom in find_unquantified_atoms(rule.formula)
            if atom.predicate == name and not evaluate_if_false(rule.formula, [atom])
        )
        for rule, atom in occurrences:
            # Grounding reports these errors, if it evaluates the same conditions.
            with suppress(LimitError, RuleError):
                if missing := _find_missing_atom(database, rule, atom):
                    message = (
                        f"`{rule.label}` is not enforced where it names an atom outside the "
                        f"`where` of {name}, such as {format_formula(missing)}; to make such "
                        "atoms false, write `only` before the candidate condition"
                    )
                    yield Diagnostic("removed-grounding", message, rule.span)
                    break


def _find_missing_atom(database: Database, rule: Rule, atom: Atom) -> Formula | None:
    """Return a non-candidate instance of `atom` that alone removes a grounding of `rule`."""
    from mlnqa.ground.database import Bindings
    from mlnqa.ground.query import Query, split_conjuncts

    predicates, types = database.program.predicates, dict(rule.types)
    conditions = [
        condition
        for condition in split_conjuncts(rule.formula, False)
        if not any(predicates[each.predicate].hidden for each in find_atoms(condition))
    ]
    blocking: list[Formula] = []
    for other in dict.fromkeys(find_unquantified_atoms(rule.formula)):
        if where := (predicate := predicates[other.predicate]).where:
            for part in split_conjuncts(where.formula):
                formula = instantiate_condition(
                    replace(where, formula=part), predicate, other, types
                )
                is_blocking = other == atom and find_atoms(part) and find_free_variables(part)[1:]
                (blocking if is_blocking else conditions).append(formula)
    joined = find_free_variables(
        conjunction(*(c for c in conditions if find_atoms(c) and not isinstance(c, Not)))
    )
    variables = find_free_variables(atom)
    if not joined or not set(variables) <= set(joined) or set(blocking) <= set(conditions):
        return None

    query = Query(database, replace(rule, types=types))
    constants = database.domain(types[joined[0]]).rows
    for sample_size in _SAMPLE_SIZES:
        step = len(constants) // (sample_size + 1) + 1
        sample = Bindings(("", joined[0]), constants[::step].copy())
        found = query.extend(sample, variables, conditions)
        missing = found.filter_rows(~query.evaluate_formula(conjunction(*blocking), found))
        if len(missing):
            symbol_names = database.symbols.names
            return substitute(atom, {v: Constant(symbol_names[missing[v][0]]) for v in variables})
        if step == 1 or len(found) > _MAX_ROWS:
            break
    return None
