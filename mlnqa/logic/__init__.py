"""The rule language: parsing, type checking, formatting and evidence tables."""

from mlnqa.logic.db_format import parse_evidence, read_evidence
from mlnqa.logic.dialects.registry import DIALECTS
from mlnqa.logic.lexical import format_atom, format_constant
from mlnqa.logic.parser import parse
from mlnqa.logic.source import Source

__all__ = [
    "DIALECTS",
    "Source",
    "format_atom",
    "format_constant",
    "parse",
    "parse_evidence",
    "read_evidence",
]
