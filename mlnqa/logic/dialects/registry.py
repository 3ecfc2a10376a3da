"""Lexical and precedence settings of each dialect, and their lookup by name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mlnqa.errors import UsageError
from mlnqa.logic.lexical import NAME, STRING, suggest_name
from mlnqa.logic.source import Source

DIALECTS = ("alchemy", "tuffy", "pracmln")
SOFT_EVIDENCE = ("tuffy", "pracmln")  # dialects that support soft evidence
COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Dialect:
    name: str | None  # None for the native syntax
    # In order of increasing precedence. "quantifier" and "!" are prefix operators.
    connectives: tuple[str, ...] = (",", "quantifier", "<=>", "=>", "v", "^", "!")
    synonyms: tuple[tuple[str, str], ...] = ()
    word: str = NAME  # a variable or a constant
    argument: str = rf"{STRING}|-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|\+?{NAME}-*"
    predicate: str = NAME
    arithmetic: tuple[str, ...] = ("+-", "*/%")  # in order of increasing precedence
    marked_variables: bool = False  # ?x is a variable, and every other word a constant

    def is_variable(self, word: str) -> bool:
        return word[0] == "?" if self.marked_variables else word[0].islower()

    def precedences(self) -> Mapping[str, int]:
        levels = [(connective,) for connective in self.connectives]
        return {
            operator: precedence
            for precedence, level in enumerate([*levels, (*COMPARISONS, "in"), *self.arithmetic])
            for operator in level
        }


NATIVE = Dialect(None)
ALCHEMY = Dialect("alchemy")
TUFFY = Dialect(
    "tuffy",
    connectives=("quantifier", "<=>", "=>", ",", "v", "^", "!"),
    synonyms=(("AND", "^"), ("&&", "^"), ("OR", "v"), ("||", "v"), ("NOT", "!"), ("<>", "!=")),
    arithmetic=("+-%", "*/"),
)
PRACMLN_STANDARD = Dialect(
    "pracmln",
    connectives=(",", "<=>", "=>", "^", "v", "quantifier", "!"),
    synonyms=(("=/=", "!="),),
    argument=rf"{STRING}|\+?[\w'-]+",
)
PRACMLN_PRAC = replace(
    PRACMLN_STANDARD,
    connectives=(",", "<=>", "=>", "v", "^", "quantifier", "!"),
    word=r"\??\w[\w'.:;$~\\-]*",
    argument=rf"{STRING}|\+?\??[\w'.:;$~\\!/-]+",
    predicate=rf"{NAME}(?:\s*\|\s*{NAME})*",
    marked_variables=True,
)


def get_dialect(name: str | None, source: Source) -> Dialect:
    """Return the dialect called `name`.

    For pracmln, ?x variables in `source` select PRACGrammar instead of StandardGrammar.
    """
    if name == "pracmln":
        marked = any("?" in text for text in source.files.values()) and any(
            re.search(r"[(,+\s]\?\w", re.sub(f"{STRING}?", "", statement.text))
            for statement in source.statements()
        )
        return PRACMLN_PRAC if marked else PRACMLN_STANDARD
    for dialect in (NATIVE, ALCHEMY, TUFFY):
        if dialect.name == name:
            return dialect
    hint = suggest_name(str(name), DIALECTS, f"the dialects are {', '.join(DIALECTS)}")
    raise UsageError(f"there is no dialect {name}", hint=hint)
