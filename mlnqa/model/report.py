"""The result of `check`, formatted as text or JSON."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from mlnqa.adapters.diagnostic import Diagnostic
from mlnqa.errors import Span
from mlnqa.logic.lexical import format_count
from mlnqa.logic.syntax import Program

_MAX_WARNINGS_PER_CODE = 20  # warnings of each kind


@dataclass(frozen=True)
class Report:
    """Errors are raised, so a report holds warnings only."""

    program: Program
    findings: list[Diagnostic]
    examples: int = 0
    # With data: for each rule, the groundings that the evidence leaves open; None if too many.
    groundings: list[int | None] | None = None

    def to_dict(self) -> dict[str, Any]:
        counts = self.groundings or [None] * len(self.program.rules)
        return {
            "predicates": list(self.program.predicates),
            "hidden": [predicate.name for predicate in self.program.hidden],
            "examples": self.examples,
            "rules": [
                {
                    "rule": rule.label,
                    "place": format_location(rule.span),
                    "hard": rule.hard,
                    "groundings": n,
                }
                for rule, n in zip(self.program.rules, counts, strict=True)
            ],
            "warnings": [
                {"code": each.code, "message": each.message, "place": format_location(each.span)}
                for each in self.findings
            ],
        }

    def __str__(self) -> str:
        program, lines = self.program, []
        if self.groundings:
            lines.append("  groundings  rule")
            for rule, count in zip(program.rules, self.groundings, strict=True):
                cell = "too many" if count is None else f"{count:,}"
                lines.append(
                    f"{cell:>12}  {rule.label}{'.' * rule.hard}  ({format_location(rule.span)})"
                )
            lines.append("")
        hard = sum(rule.hard for rule in program.rules)
        summary = [
            f"{format_count(len(program.predicates), 'predicate')} ({len(program.hidden)} hidden)",
            f"{format_count(len(program.rules), 'rule')} ({hard} hard)",
            *([format_count(self.examples, "example")] if self.examples else []),
        ]
        status_text = f"no errors, {format_count(len(self.findings), 'warning')}"
        for code, count in Counter(finding.code for finding in self.findings).items():
            lines += [str(finding) for finding in self.findings if finding.code == code][
                :_MAX_WARNINGS_PER_CODE
            ]
            if count > _MAX_WARNINGS_PER_CODE:
                lines.append(
                    f"and {count - _MAX_WARNINGS_PER_CODE:,} more [{code}], which --json lists"
                )
        return "\n".join([*lines, f"{', '.join(summary)}: {status_text}"])

    __repr__ = __str__


def format_location(span: Span | None) -> str:
    return str(replace(span, column=0)) if span else ""
