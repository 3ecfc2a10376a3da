"""A model's weights: the strongest of them, or all as a rule file."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mlnqa.errors import UsageError
from mlnqa.logic import export as exporting
from mlnqa.logic.lexical import format_constant
from mlnqa.logic.syntax import Rule
from mlnqa.model.report import format_location
from mlnqa.model.state import ModelState


@dataclass(frozen=True)
class WeightedRule:
    weight: float
    rule: Rule
    constants: tuple[str, ...] = ()  # of the rule's + variables

    @property
    def binding(self) -> dict[str, str]:
        return dict(zip(self.rule.plus, self.constants, strict=False))

    def to_dict(self) -> dict[str, Any]:
        details = {
            "rule": self.rule.label,
            "constants": self.binding,
            "place": format_location(self.rule.span),
        }
        return {"weight": self.weight, **details}

    def __str__(self) -> str:
        pairs = (f"{name} = {format_constant(value)}" for name, value in self.binding.items())
        parts = (self.rule.label, ", ".join(pairs), f"({format_location(self.rule.span)})")
        return f"{self.weight:>+10.4g}  {'  '.join(filter(None, parts))}"

    def __repr__(self) -> str:
        return f"<{str(self).strip()}>"


def find_strongest_weights(
    model: ModelState, top: int | None = 20, match: str = ""
) -> list[WeightedRule]:
    """Return the `top` weights by magnitude whose rule or constants contain `match`."""
    rules, search_text = model.program.rules, match.casefold()
    matching = [search_text in f"{rule.label}\n{rule.text}".casefold() for rule in rules]

    def iter_weights() -> Iterator[tuple[int, tuple[str, ...], float]]:
        yield from model.weights.items()
        for index, rule in enumerate(rules):
            if index not in model.weights.rules and rule.weight:
                yield index, (), rule.weight

    matches = [
        (index, key, value)
        for index, key, value in iter_weights()
        if value and (matching[index] or any(search_text in name.casefold() for name in key))
    ]
    strongest = heapq.nlargest(top or len(matches), matches, key=lambda entry: abs(entry[2]))
    return [WeightedRule(value, rules[index], key) for index, key, value in strongest]


def export_model(model: ModelState) -> str:
    """Return a weighted rule file in native syntax that is equivalent to `model`."""
    program = model.program
    computed = {*model.spec.rule_file.numbers, *model.spec.rule_file.domain_size_weights}
    for rule in program.rules:
        if any(factor.predicate in computed for factor in rule.factors):
            message = "this rule takes its weight from the evidence, so it cannot be exported"
            raise UsageError(message, rule.span, "keep using the model, or its own rule file")
    predicates = dict(program.predicates)
    for name, predicate in program.predicates.items() if model.spec.dialect else ():
        if not (predicate.real or name in model.spec.rule_file.closed):
            optional = model.spec.dialect == "alchemy" or predicate.optional
            hidden = predicate.hidden or not optional
            predicates[name] = replace(predicate, hidden=hidden, optional=optional)
    return exporting.export_rule_file(replace(program, predicates=predicates), model.weights)
