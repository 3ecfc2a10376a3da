"""Formula queries: each closed formula becomes a hidden atom that a hard rule ties to it.

The atom is a function of the other atoms, so it leaves their distribution unchanged. Its predicate
has no arguments, and its name is the text of the formula.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mlnqa.errors import UsageError
from mlnqa.logic.candidates import apply_candidates
from mlnqa.logic.lexical import format_constant, make_unique_name, suggest_name
from mlnqa.logic.parser import RuleFile
from mlnqa.logic.rule_merging import map_atoms
from mlnqa.logic.semantics import ResolvedTask, find_constant_occurrences
from mlnqa.logic.syntax import (
    Atom,
    Comparison,
    Constant,
    Declaration,
    Formula,
    Program,
    Rule,
    Variable,
    conjunction,
    equivalence,
    exists,
    find_atoms,
    find_free_variables,
)


def add_formula_atoms(
    task: ResolvedTask, rule_file: RuleFile, model_constants: Mapping[str, Sequence[str]]
) -> ResolvedTask:
    """Return `task` with a queried atom and a hard rule for each of `rule_file.formulas`."""
    if not rule_file.formulas:
        return task
    _validate_constants(task, rule_file.formulas, model_constants)
    program = task.program
    declarations = {
        query.text: Declaration(query.text, (), query.span, hidden=True)
        for query in rule_file.formulas
    }
    rules = (*program.rules, *(_build_definition(query, program) for query in rule_file.formulas))
    program = replace(program, predicates={**program.predicates, **declarations}, rules=rules)
    return replace(task, program=program, query=(*rule_file.query, *declarations))


def _build_definition(query: Rule, program: Program) -> Rule:
    types = dict(query.types)

    def quantify_restricted_atom(atom: Atom) -> Formula:
        """An atom outside its `where` domain would drop the rule; under EXIST it is false."""
        declaration = program.predicates[atom.predicate]
        if not declaration.where or not atom.arguments or find_free_variables(atom):
            return atom
        variable = Variable(make_unique_name(f"v{len(types)}", types))
        types[variable.name] = declaration.types[0]
        pattern = replace(atom, arguments=(variable, *atom.arguments[1:]))
        condition = Comparison("=", variable, atom.arguments[0])
        return exists((variable.name,), conjunction(condition, pattern))

    formula = map_atoms(query.formula, quantify_restricted_atom)
    definition = replace(query, formula=equivalence(Atom(query.text, ()), formula), types=types)
    return apply_candidates(definition, program.predicates)


def _validate_constants(
    task: ResolvedTask, formulas: Sequence[Rule], model_constants: Mapping[str, Sequence[str]]
) -> None:
    """Raise `UsageError` unless each constant of `formulas` is in its domain in every example."""
    program, evidence = task.program, task.evidence
    get_occurrences = cache(
        lambda type_: find_constant_occurrences(evidence, program.predicates, type_)
    )
    for atom in (atom for query in formulas for atom in find_atoms(query.formula)):
        types = program.predicates[atom.predicate].types
        for term, type_ in zip(atom.arguments, types, strict=True):
            declared = (*program.constants.get(type_, ()), *model_constants.get(type_, ()))
            if not isinstance(term, Constant) or term.name in declared:
                continue
            rows = get_occurrences(type_)
            examples = rows[rows[:, 1] == evidence.symbols.codes.get(term.name, -1), 0]
            for example in np.setdiff1d(np.arange(len(evidence.examples)), examples)[:1]:
                codes = np.unique(rows[rows[:, 0] == example, 1])
                domain = [*declared, *(evidence.symbols.names[code] for code in codes)]
                raise UsageError(
                    f"{evidence.examples[example]} has no {type_} {format_constant(term.name)}",
                    atom.span,
                    suggest_name(
                        term.name, domain, "add the constant to the evidence or the rules"
                    ),
                )
