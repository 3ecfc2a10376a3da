"""Helpers that parse rules and compute reference marginals by enumeration."""

import math

from mlnqa.logic import Source, format_atom, parse, read_evidence
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.parser import read_rules
from mlnqa.logic.semantics import apply_dialect_semantics
from mlnqa.logic.weights import Weights
from tests.engine.oracle import Oracle


def parse_program(text, **options):
    return parse(Source.from_text(text, "rules.mln"), **options)


def format_rules(text, **options):
    rules = parse_program(text, **options).rules
    return [format_formula(rule.formula, rule.plus, rule.factors) for rule in rules]


def load_task(source, paths, query=(), dialect=None, declarations=(), closed=(), **stage):
    rules = read_rules(source, declarations, query, dialect, closed)
    return apply_dialect_semantics(
        rules, read_evidence(paths, rules.program, dialect), dialect, **stage
    )


def build_task(directory, text, *databases, **options):
    paths = [directory / f"{index}.db" for index in range(len(databases) or 1)]
    for path, facts in zip(paths, databases or [""], strict=True):
        path.write_text(facts, encoding="utf-8")
    return load_task(Source.from_text(text, "rules.mln"), paths, **options)


def compute_marginals(task, example=0, weights=None):
    oracle = Oracle(task.program, task.evidence, weights or Weights(), example)
    return {format_atom(*atom): probability for atom, probability in oracle.marginals().items()}


def logistic(weight):
    return 1 / (1 + math.exp(-weight))
