"""Detection of mistyped constants, which would otherwise silently extend their domain."""

import warnings
from collections.abc import Callable, Collection, Iterator

import numpy as np

from mlnqa.adapters.diagnostic import Diagnostic
from mlnqa.errors import MlnqaWarning, Span
from mlnqa.logic.lexical import format_constant, suggest_name
from mlnqa.logic.semantics import ResolvedTask, find_constant_occurrences
from mlnqa.logic.syntax import Constant, Program, find_atoms

_MAX_UNKNOWN_CONSTANTS = 20  # above this, assume a learned file and report none
_Suggest = Callable[[str, Collection[str]], str]


class ConstantTypoWarning(MlnqaWarning):
    """A constant is very probably mistyped."""


def warn_of_constant_typos(source_program: Program, resolved: ResolvedTask) -> None:
    for finding in find_constant_typos(source_program, resolved, strict=True):
        message = f"{finding.span}: {finding.message}" if finding.span else finding.message
        warnings.warn(message, ConstantTypoWarning, stacklevel=2)


def find_constant_typos(
    source_program: Program, resolved: ResolvedTask, strict: bool = False
) -> Iterator[Diagnostic]:
    """Yield likely typos. If `strict`, only case mismatches and upper-case variable names."""
    evidence, suggest_match = resolved.evidence, _suggest_case_variant if strict else suggest_name
    missing: list[tuple[str, str, dict[str, None]]] = []
    for type_, constants in source_program.constants.items():
        codes = np.bincount(
            find_constant_occurrences(evidence, resolved.program.predicates, type_)[:, 1]
        ).nonzero()[0]
        evidence_constants = dict.fromkeys(evidence.symbols.names[code] for code in codes.tolist())
        members = source_program.lists.get(type_, ())
        rule_constants = set(constants)
        if members and (new := [name for name in evidence_constants if name not in rule_constants]):
            normalized = set(map(_normalize_case, members))
            new = [name for name in new if _normalize_case(name) in normalized] if strict else new
            yield from _find_unlisted_constants(type_, members, new, suggest_match)
        known = dict.fromkeys(members) | evidence_constants
        missing += [(type_, name, known) for name in constants if known and name not in known]
    for type_, name, known in missing if len(missing) <= _MAX_UNKNOWN_CONSTANTS else ():
        hint = (
            "variables start in lower case"
            if name in ("X", "Y", "Z")
            else suggest_match(name, known)
        )
        if hint and (strict or not any(map(str.isdigit, name))):
            message = f"the data has no {type_} {format_constant(name)}; {hint}"
            yield Diagnostic(
                "unknown-constant", message, _find_first_use(source_program, type_, name)
            )


def _find_unlisted_constants(
    type_: str, members: Collection[str], new: list[str], suggest_match: _Suggest
) -> Iterator[Diagnostic]:
    if new:
        names_text = ", ".join(map(format_constant, new[:3])) + ", ..." * (len(new) > 3)
        parts = (f"the data adds {names_text} to the list {type_}", suggest_match(new[0], members))
        yield Diagnostic("unlisted", "; ".join(filter(None, parts)), None)


def _normalize_case(name: str) -> str:
    return name.strip().casefold()


def _suggest_case_variant(name: str, known: Collection[str]) -> str:
    variants = (each for each in known if _normalize_case(each) == _normalize_case(name))
    return next((f"did you mean {format_constant(variant)}?" for variant in variants), "")


def _find_first_use(program: Program, type_: str, name: str) -> Span | None:
    for atom in (atom for rule in program.rules for atom in find_atoms(rule.formula)):
        types = program.predicates[atom.predicate].types
        if (Constant(name), type_) in zip(atom.arguments, types, strict=True):
            return atom.span
    return None
