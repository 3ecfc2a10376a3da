"""Formatting of evidence as .db text, for assertions."""

import math

from mlnqa.logic import format_atom
from mlnqa.logic.formatting import format_list


def format_evidence(evidence, program, example=0):
    """Return the facts of `example` in .db format."""
    names = evidence.symbols.names
    lines = [
        format_list(type_, [names[code] for code in rows[rows[:, 0] == example, 1]])
        for type_, rows in evidence.members.items()
    ]
    for name, facts in evidence.facts.items():
        precedence = facts.rows[:, 0] == example
        for row, value in zip(
            facts.rows[precedence].tolist(), facts.values[precedence].tolist(), strict=True
        ):
            if program.predicates[name].real:
                head = f"{value!r} "
            else:
                head = "?" if math.isnan(value) else "" if value else "!"
            lines.append(head + format_atom(name, [names[code] for code in row[1:]]))
    return "".join(f"{line}\n" for line in lines)
