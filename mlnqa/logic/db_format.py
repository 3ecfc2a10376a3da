"""Parser for evidence files (.db).

One regular expression splits every line into a head and an argument list; later steps are
vectorized over columns. Each distinct head and constant is validated once.
"""

import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, MlnqaWarning, RuleError, Span
from mlnqa.logic.dialects.diagnostics import format_dialect_hint
from mlnqa.logic.dialects.registry import NATIVE, SOFT_EVIDENCE
from mlnqa.logic.evidence import Evidence, Facts, Symbols
from mlnqa.logic.lexical import (
    NAME,
    NUMBER,
    STRING,
    disable_gc,
    format_count,
    preprocess_source,
    read_text,
    suggest_name,
    unquote,
)
from mlnqa.logic.limits import MAX_MEMBERS
from mlnqa.logic.parser.symbol_table import parse_list_members
from mlnqa.logic.source import Statement
from mlnqa.logic.syntax import Declaration, Program
from mlnqa.utils.arrays import FloatArray

Paths = Iterable[str | os.PathLike[str]]

# Groups 1 and 2: fast path, where every comma separates arguments. Group 3: any other line.
_LINE = re.compile(r'([^(\n="]++)\(((?:[^()\n"]++|"[^",\\\n]*+")*+)\)[ \t]*+\n|(.*)\n')
_HEAD = re.compile(rf"\s*+(?:({NUMBER})(?:\s++|(?=!)))?([!?]?)\s*+({NAME})\s*+")
_FACT = re.compile(
    rf'\s*+(?:(?P<result>{STRING}|[^\s=()"]+)\s*+=\s*+)?(?P<head>{_HEAD.pattern})'
    rf'(?:\((?P<arguments>(?:{STRING}|[^()"])*+)\)|(?=\.?$))'
    rf"(?:\s*+=?\s*+(?P<value>{NUMBER}|(?i:true|false))\s*+$)?[\s.,;]*"
)
_CONSTANT = re.compile(rf'{STRING}|[^\s"]+')
_LIST = re.compile(rf'^[^\S\n]*({NAME})\s*+=\s*+(\{{(?:{STRING}|[^{{}}"])*+\}})', re.MULTILINE)
_SEPARATOR = re.compile(r"^[^\S\n]*-{3,}[^\S\n]*$", re.MULTILINE)


@dataclass
class _FactColumns:
    """Unparsed facts in columnar form, one entry per fact."""

    heads: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    # (example index, file index, line number).
    locations: list[NDArray[np.int32]] = field(default_factory=list)


def split_example_paths(entry: str) -> list[str]:
    """Split `entry` at commas into the paths of one example, unless it is an existing path."""
    files = [entry] if os.path.exists(entry) else entry.split(",")
    if not all(files):
        hint = "a.db,b.db without a space is one example, and a.db b.db is two"
        raise DataError(f"empty file name in '{entry}'", hint=hint)
    return files


@disable_gc()
def read_evidence(paths: Paths, program: Program, dialect: str | None = None) -> Evidence:
    """Read one example per entry of `paths`; `a.db,b.db` merges two files into one example.

    Soft evidence keeps its probability as the fact's value.
    """
    reader = _EvidenceReader(program.predicates, dialect)
    for path in map(str, paths):
        reader.add_example(
            path, [(file, read_text(Path(file), DataError)) for file in split_example_paths(path)]
        )
    return reader.build_evidence()


def parse_evidence(text: str, program: Program, name: str = "<evidence>") -> Evidence:
    """Parse `text` in .db format as a single example called `name`."""
    reader = _EvidenceReader(program.predicates, None)
    reader.add_example(name, [(name, re.sub(r"\r\n?", "\n", text))])
    return reader.build_evidence()


class _EvidenceReader:
    def __init__(self, predicates: Mapping[str, Declaration], dialect: str | None) -> None:
        self.predicates, self.dialect = predicates, dialect
        self.evidence = Evidence([])
        self.lines = _FactColumns()
        self.texts: list[str] = []
        self.remaining_capacity = MAX_MEMBERS
        self.members: dict[str, list[tuple[int, int]]] = {}

    def span(self, file: int, line: int) -> Span:
        excerpt = self.texts[file].split("\n")[line - 1]
        return Span(self.evidence.files[file], int(line), 0, excerpt)

    def add_example(self, name: str, files: list[tuple[str, str]]) -> None:
        examples = self.evidence.examples
        examples.append(name)
        for path, raw_text in files:
            file, text = len(self.texts), preprocess_source(raw_text, path, DataError)
            self.evidence.files.append(path)
            self.texts.append(text)
            self.remaining_capacity = MAX_MEMBERS
            sections = _SEPARATOR.split(text) if "---" in text else [text]
            if sections[1:] and (self.dialect != "pracmln" or files[1:]):
                span = self.span(file, sections[0].count("\n") + 1)
                hint = (
                    format_dialect_hint("pracmln")
                    if self.dialect != "pracmln"
                    else "give this file on its own"
                )
                raise DataError("--- separates several databases in one file", span, hint)
            has_multiple_databases = sum(bool(section.strip()) for section in sections) > 1
            line, number = 1, 0
            for section in sections:
                if has_multiple_databases and section.strip():
                    number += 1
                    examples[len(examples) - (number == 1) :] = [f"{name}#{number}"]
                self._tokenize_section(section, len(examples) - 1, file, line)
                line += section.count("\n")

    def _tokenize_section(self, text: str, example: int, file: int, first: int) -> None:
        if "{" in text:
            line, counted = first, 0
            for match in _LIST.finditer(text):
                line, counted = line + text.count("\n", counted, match.start()), match.start()
                self._parse_type_list(
                    match, example, Statement(self.evidence.files[file], line, match[0])
                )
            text = _LIST.sub(lambda match: "\n" * match[0].count("\n"), text)
        heads, arguments, others = zip(*_LINE.findall(text + "\n"), strict=True)
        numbers = np.flatnonzero(np.fromiter(map(bool, heads), bool, len(heads)))
        lines = self.lines
        lines.heads += filter(None, heads)
        lines.arguments += map(arguments.__getitem__, numbers.tolist())
        slow_path_indices = []
        for index in np.flatnonzero(np.fromiter(map(bool, others), bool, len(others))).tolist():
            for head, listed in self._parse_general_line(
                others[index].strip(), file, first + index
            ):
                lines.heads.append(head)
                lines.arguments.append(listed)
                slow_path_indices.append(index)
        locations = np.full(
            (len(numbers) + len(slow_path_indices), 3), (example, file, first), np.int32
        )
        locations[:, 2] += np.concatenate([numbers, np.array(slow_path_indices, int)])
        lines.locations.append(locations)

    def _parse_type_list(self, match: re.Match[str], example: int, statement: Statement) -> None:
        types = {type_ for predicate in self.predicates.values() for type_ in predicate.types}
        if match[1] not in types and not self.dialect:
            raise DataError(
                f"there is no type {match[1]}", statement.span(), suggest_name(match[1], types)
            )
        try:
            members = parse_list_members(
                statement, NATIVE, match.start(2) - match.start(), self.remaining_capacity
            )
        except RuleError as error:
            raise DataError(*error.args) from None
        self.remaining_capacity -= len(members)
        codes = self.evidence.symbols.encode(list(members)).tolist()
        self.members.setdefault(match[1], []).extend(zip(repeat(example), codes))

    def _parse_general_line(self, text: str, file: int, line: int) -> Iterator[tuple[str, str]]:
        """Yield `(head, arguments)` for each fact of a line that the fast path did not match."""
        offset = 0
        while offset < len(text):
            match = _FACT.match(text, offset)
            if not match:
                hint = 'write one fact a line, such as Friends(Anna, "Bob Ray") or !Smokes(Anna)'
                raise DataError("invalid fact syntax", self.span(file, line), hint)
            head, value, offset = match["head"], match["value"], match.end()
            listed = ",".join(filter(None, (match["arguments"], match["result"])))
            if value and value.isalpha():
                head = head if value.lower() == "true" else f"!{head}"
            elif value:
                predicate = self.predicates.get(head.strip())
                if predicate and not predicate.real:
                    message = "hybrid models (numbers as the values of atoms) are not supported"
                    hint = (
                        f"write {predicate.name}(...) for true and !{predicate.name}(...) for "
                        f"false; to use the number as a factor, declare {predicate.name}(...): real"
                    )
                    raise DataError(message, self.span(file, line), hint)
                head = f"{value} {head}"
            yield head, re.sub(STRING, lambda string: string[0].replace(",", r"\u002c"), listed)

    def build_evidence(self) -> Evidence:
        evidence, lines = self.evidence, self.lines
        evidence.members = {
            type_: np.array(list(dict.fromkeys(rows)), np.int32).reshape(-1, 2)
            for type_, rows in self.members.items()
        }
        if not lines.heads:
            return evidence
        locations = np.concatenate(lines.locations)
        heads = Symbols()
        head_codes = heads.encode(lines.heads)
        first_indices = np.unique(head_codes, return_index=True)[1]
        parsed_heads = [
            self._parse_head(h, locations[i])
            for h, i in zip(heads.names, first_indices.tolist(), strict=True)
        ]
        names = Symbols()
        owner_indices = names.encode([name for name, _ in parsed_heads])[head_codes]
        values = np.array([value for _, value in parsed_heads])[head_codes]

        counts = (
            np.fromiter(map(str.count, lines.arguments, repeat(",")), int, len(owner_indices)) + 1
        )
        starts = np.cumsum(counts) - counts
        words = Symbols()
        word_codes = words.encode(",".join(lines.arguments).split(","))
        symbols = self._encode_constants(words.names)[word_codes]
        placeholder = np.array([not word.strip() for word in words.names])[word_codes[starts]]
        counts[placeholder & (counts == 1)] = 0

        for code, name in enumerate(names.names):
            fact_indices = np.flatnonzero(owner_indices == code)
            fact_indices = fact_indices[np.lexsort(locations[fact_indices].T[::-1])]
            types = self.predicates[name].types
            for index in fact_indices[counts[fact_indices] != len(types)][:1]:
                message = (
                    f"{name} takes {format_count(len(types), 'argument')}, not {counts[index]}"
                )
                hint = f"it is declared as {name}({', '.join(types)})"
                raise DataError(message, self.span(*locations[index, 1:]), hint)
            columns = symbols[starts[fact_indices, None] + np.arange(len(types))]
            for index in fact_indices[(columns < 0).any(axis=1)][:1]:
                hint = 'quote a constant that is empty or has spaces: "New York"'
                raise DataError("invalid constant", self.span(*locations[index, 1:]), hint)
            rows = np.column_stack([locations[fact_indices, 0], columns])
            evidence.facts[name] = self._deduplicate_facts(
                name, rows, values[fact_indices], locations[fact_indices, 1:]
            )
        return evidence

    def _encode_constants(self, words: list[str]) -> NDArray[np.int32]:
        """Return the symbol code of each of `words`, or -1 for an invalid constant."""
        stripped = list(map(str.strip, words))
        valid = np.fromiter(map(bool, map(_CONSTANT.fullmatch, stripped)), bool, len(words))
        kept = map(stripped.__getitem__, np.flatnonzero(valid).tolist())
        codes = np.full(len(words), -1, np.int32)
        codes[valid] = self.evidence.symbols.encode(
            [unquote(w) if w[0] == '"' else w for w in kept]
        )
        return codes

    def _parse_head(self, head: str, location: NDArray[np.int32]) -> tuple[str, float]:
        """Return the predicate name and the value that `head` specifies."""

        def create_error(message: str, hint: str = "") -> DataError:
            return DataError(message, self.span(*location[1:]), hint)

        match = _HEAD.fullmatch(head)
        if not match:
            raise create_error(
                "invalid fact syntax", "a fact starts with a predicate, or ! or ? and one"
            )
        number, sign, name = match.groups()
        if name not in self.predicates:
            hint = suggest_name(name, self.predicates, "declare it in the rule file")
            raise create_error(f"{name} is not a predicate of the rules", hint)
        predicate, value = self.predicates[name], float(number or 1)
        if predicate.real:
            if sign or not number or math.isinf(value):
                raise create_error(
                    f"{name} is real-valued", f"write a finite number first: 0.5 {name}(...)"
                )
        elif number and self.dialect not in SOFT_EVIDENCE:
            hint = f"soft evidence needs --dialect tuffy or pracmln; or declare {name}(...): real"
            raise create_error(f"{name} is true or false, so it takes no number", hint)
        elif not 0 <= value <= 1:
            raise create_error("a probability is between 0 and 1")
        elif sign == "?" and not (predicate.hidden or predicate.optional or self.dialect):
            raise create_error(
                f"{name} is observed, so it cannot be unknown", "query it, or declare it hidden"
            )
        return name, math.nan if sign == "?" else 1 - value if sign else value

    def _deduplicate_facts(
        self, name: str, rows: NDArray[np.int32], values: FloatArray, locations: NDArray[np.int32]
    ) -> Facts:
        """Remove duplicate rows, and raise DataError if two facts contradict each other."""
        earlier, later = _find_duplicate_rows(rows)
        same = (values[earlier] == values[later]) | np.isnan(values[[earlier, later]]).all(axis=0)
        if self.dialect == "alchemy" and not same.all():
            first, last = (self.span(*locations[each[~same][0]]) for each in (earlier, later))
            message = f"{last}: this contradicts {first}; as in Alchemy, the later fact holds"
            warnings.warn(message, MlnqaWarning, stacklevel=2)
            dropped = earlier
        else:
            self._raise_on_conflict(
                locations[earlier[~same]], locations[later[~same]], "this contradicts {}"
            )
            dropped = later
        rows, locations = np.delete(rows, dropped, axis=0), np.delete(locations, dropped, axis=0)
        values = np.delete(values, dropped)
        predicate = self.predicates[name]
        if predicate.exclusive and not predicate.hidden:  # the grounder checks hidden ones
            true = np.flatnonzero(values == 1)
            keys = np.delete(rows[true], np.add(predicate.exclusive, 1), axis=1)
            earlier, later = _find_duplicate_rows(keys)
            message = f"{name} has one value here, and {{}} gives another"
            self._raise_on_conflict(locations[true[earlier]], locations[true[later]], message)
        return Facts(np.ascontiguousarray(rows), values, locations)

    def _raise_on_conflict(
        self, earlier: NDArray[np.int32], later: NDArray[np.int32], message: str
    ) -> None:
        if len(earlier):
            raise DataError(message.format(self.span(*earlier[0])), self.span(*later[0]))


def _find_duplicate_rows(rows: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return index arrays `(previous, duplicate)` of consecutive occurrences of equal rows."""
    order = np.lexsort(rows.T)
    equal = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    return order[:-1][equal], order[1:][equal]
