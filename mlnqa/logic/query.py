"""Query parsing and matching. A query lists predicates, atom patterns, formulas or files."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, Span, UsageError
from mlnqa.logic.dialects.registry import Dialect
from mlnqa.logic.evidence import Symbols
from mlnqa.logic.lexical import (
    NAME,
    STRING,
    format_count,
    preprocess_source,
    read_text,
    suggest_name,
    unquote,
)
from mlnqa.logic.source import Statement
from mlnqa.logic.syntax import Constant, Declaration, Variable
from mlnqa.utils.arrays import BoolArray

Pattern = tuple[Variable | Constant, ...]
Query = Mapping[str, list[Pattern]]

_ENTRY = re.compile(rf'[\s,;]*(?:({NAME})\s*+(?:\(((?:{STRING}|[^()"])*)\))?\.?|(\S)|\Z)')
_ARGUMENT = re.compile(rf'{STRING}|[^\s,"]+')
_VARIABLE = re.compile(r"[a-z?].*|[_*]")
_PLACEHOLDER = re.compile(r"[xyz]|\?\w*|[_*]")
_QUANTIFIER = (
    r"\b(?i:exists?|forall|(?:at\s*most|at\s*least|exactly)\s+[0-9]+)\s+\??\w+(?:\s*,\s*\??\w+)*"
)
_DELIMITER = re.compile(rf"{STRING}|{_QUANTIFIER}|[,;()\[\]{{}}]")
_OPERATOR_WORDS = ("v", "AND", "OR", "NOT")
_OPERATOR_CHARACTERS = "^!=<>([&|~¬∧∨"
_MAX_UNNAMED_QUERY_BYTES = 4096


def read_query(
    entries: Iterable[str], predicates: Mapping[str, Declaration], dialect: Dialect
) -> tuple[Query, list[Statement]]:
    """Return the atom patterns of `entries` by predicate, and their unparsed formulas."""
    query: dict[str, list[Pattern]] = {}
    formulas = []
    for entry in [entries] if isinstance(entries, str) else entries:
        if entry not in predicates and os.path.isfile(entry):
            text = preprocess_source(read_text(Path(entry), UsageError), entry, UsageError)
            lines = [(line, Span(entry, n, 0, line)) for n, line in enumerate(text.split("\n"), 1)]
            if not text.strip():
                raise UsageError("this query file names no predicate", Span(entry))
        elif re.fullmatch(r"[^()]*\.\w+", entry):
            raise UsageError(f"there is no query file {entry}")
        else:
            lines = [(entry, Span("the query", excerpt=entry))]
        for line, span in lines:
            for start, end in _split_items(line, dialect):
                if _is_formula(line[start:end], predicates):
                    formulas.append(Statement(span.file, span.line, " " * start + line[start:end]))
                    continue
                for match in _ENTRY.finditer(line, start, end):
                    if match[3]:
                        hint = (
                            "a query lists predicates, atoms or formulas: Cancer, Friends(Bob, y)"
                        )
                        raise UsageError(f"unexpected {match[3]!r}", span, hint)
                    if match[1]:
                        pattern = _parse_pattern(match[1], match[2], predicates, dialect, span)
                        query.setdefault(match[1], []).append(pattern)
    return query, formulas


def _split_items(line: str, dialect: Dialect) -> Iterator[tuple[int, int]]:
    """Yield the offsets of the items of `line`, which top-level commas and semicolons separate."""
    is_comma_conjunction = dialect.name == "tuffy" and re.search(f"=>|{_QUANTIFIER}", line)
    separators = ";" if is_comma_conjunction else ",;"
    start = depth = 0
    for match in _DELIMITER.finditer(line):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if not depth and match[0] in separators:
            yield start, match.start()
            start = match.end()
    yield start, len(line)


def _is_formula(item: str, predicates: Container[str]) -> bool:
    return bool(re.match(rf"\s*{_QUANTIFIER}", item)) or any(
        (match[3] and match[3] in _OPERATOR_CHARACTERS)
        or (match[1] in _OPERATOR_WORDS and match[1] not in predicates)
        for match in _ENTRY.finditer(item)
    )


def is_query_file(path: str, inferable: Container[str], is_explicit: bool) -> bool:
    """Whether the file at `path` lists atoms to infer, and not facts.

    Such a file has only unsigned atoms of `inferable` predicates. Its name contains "query" and
    it has a variable; or, unless the user named it (`is_explicit`), it is called `query` or every
    atom has a placeholder such as `x`.
    """
    stem = Path(path).stem.lower()
    has_query_name = bool(re.search("quer(?:y|ies)", stem))
    if not os.path.isfile(path) or (
        not has_query_name and (is_explicit or os.path.getsize(path) > _MAX_UNNAMED_QUERY_BYTES)
    ):
        return False
    has_placeholder = []
    for match in _ENTRY.finditer(
        preprocess_source(read_text(Path(path), DataError), path, DataError)
    ):
        if match[3] or (match[1] and match[1] not in inferable):
            return False
        if match[1]:
            words = _ARGUMENT.findall(match[2] or "")
            pattern = _VARIABLE if has_query_name else _PLACEHOLDER
            is_bare = has_query_name and match[2] is None
            has_placeholder.append(is_bare or any(map(pattern.fullmatch, words)))
    if not has_placeholder:
        return False
    if has_query_name:
        return any(has_placeholder) or (not is_explicit and stem in ("query", "queries"))
    return all(has_placeholder)


def _parse_pattern(
    name: str, text: str | None, predicates: Mapping[str, Declaration], dialect: Dialect, span: Span
) -> Pattern:
    if name not in predicates:
        hint = suggest_name(name, predicates, f"they declare {', '.join(predicates) or 'none'}")
        raise UsageError(f"{name} is not a predicate of the rules", span, hint)
    arity = len(predicates[name].types)
    if text is None:
        return tuple(Variable(str(index)) for index in range(arity))
    words = _ARGUMENT.findall(text)
    if len(words) != arity:
        raise UsageError(f"{name} takes {format_count(arity, 'argument')}, not {len(words)}", span)
    return tuple(_parse_term(word, index, dialect) for index, word in enumerate(words))


def _parse_term(word: str, index: int, dialect: Dialect) -> Variable | Constant:
    """Parse a query argument. The wildcards _, * and ? become anonymous variables."""
    if word in ("_", "*", "?"):
        return Variable(str(index))
    if word[0] == "?" or dialect.is_variable(word):
        return Variable(word)
    return Constant(unquote(word) if word[0] == '"' else word)


def match_patterns(patterns: list[Pattern], rows: NDArray[np.int32], symbols: Symbols) -> BoolArray:
    """Return a mask of the `(example, *arguments)` rows that match one of `patterns`."""
    found = np.zeros(len(rows), bool)
    ground = set()  # a query file may list thousands of these
    for pattern in patterns:
        if pattern and all(isinstance(term, Constant) for term in pattern):
            ground.add(tuple(symbols.codes.get(term.name) for term in pattern))
            continue
        is_match = np.ones(len(rows), bool)
        for column, term in enumerate(pattern, 1):
            if isinstance(term, Constant):
                is_match &= rows[:, column] == symbols.codes.get(term.name, -1)
            else:
                is_match &= rows[:, column] == rows[:, pattern.index(term) + 1]
        found |= is_match
    if ground:
        found |= np.fromiter((tuple(row) in ground for row in rows[:, 1:].tolist()), bool)
    return found
