"""The rule file parser: grammar, symbol table, type checking and compilation to a Program."""

from mlnqa.logic.parser.compiler import RuleFile, parse, read_rules

__all__ = ["RuleFile", "parse", "read_rules"]
