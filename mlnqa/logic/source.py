"""Loading of rule files, resolution of #include, and splitting into statements."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlnqa.errors import LimitError, ModelError, RuleError, Span
from mlnqa.logic.lexical import NAME, NUMBER, STRING, preprocess_source, read_text, suggest_name
from mlnqa.logic.limits import MAX_INCLUDE_DEPTH

BUILTIN_RULES_DIRECTORY = Path(__file__).resolve().parents[1] / "rules"

_INCLUDE = re.compile(rf'\s*#include\s*["<]([^"<>\0]+)[">]\s*(?:unless\s+({NAME}))?')
_DECLARED_NAME = re.compile(
    rf"\s*+(?:(?:hidden|observed|optional)\s++({NAME})"
    rf"|(?:define|each)\s++({NAME})\s*+(?:\([^()]*\))?\s*+=|({NAME})\s*+\([^()]*\)$)"
)
# A statement continues if its line matches _OPEN_END or the next line matches _OPEN_START.
_OPEN_END = re.compile(
    rf"""(?:[\^,(\[{{=*:]|=>|[)\]]\s*v|[\w'"]\sv|\)\s*where|\s(?:AND|OR)|^\s*{NUMBER}|Label\+?\]\s*{STRING}
    |\b(?i:exists?|forall)\s+{NAME}(?:\s*,\s*{NAME})*)$""",
    re.VERBOSE,
)
_OPEN_START = re.compile(r"\s*(?:[\^,)\]{}]|=>|<=>|(?:v|where|AND|OR)(?:\s|$)|\.\s*$)")


@dataclass(frozen=True)
class Statement:
    file: str
    line: int
    text: str  # whole lines, without comments

    def span(self, offset: int | None = None) -> Span:
        """Return the location of `text[offset]`; by default, of the first non-blank character."""
        text = self.text
        if offset is None:
            offset = len(text) - len(text.lstrip())
        if "\n" not in text:
            return Span(self.file, self.line, offset + 1, text)
        start = text.rfind("\n", 0, offset) + 1
        end = text.find("\n", offset)
        excerpt = text[start:end] if end >= 0 else text[start:]
        return Span(self.file, self.line + text.count("\n", 0, start), offset - start + 1, excerpt)

    def create_error(self, message: str, offset: int | None = None, hint: str = "") -> RuleError:
        return RuleError(message, self.span(offset), hint)


def _split_statements(file: str, text: str) -> Iterator[Statement]:
    lines = [line.rstrip() for line in preprocess_source(text, file, RuleError).split("\n")]
    first = last = -1
    for index, line in enumerate(lines):
        if not line:
            continue
        if first < 0:
            first = index
        elif not _is_continuation(lines[last], line):
            yield Statement(file, first + 1, "\n".join(lines[first : last + 1]))
            first = index
        last = index
    if first >= 0:
        yield Statement(file, first + 1, "\n".join(lines[first : last + 1]))


def _is_continuation(line: str, following: str) -> bool:
    if _OPEN_START.match(following):
        return True
    return line[-1] != ")" and bool(_OPEN_END.search(line, max(0, len(line) - 200)))


def list_builtin_rule_files() -> list[str]:
    return sorted(path.stem for path in BUILTIN_RULES_DIRECTORY.glob("*.mln"))


def _declares_name(file: str, text: str, name: str, bare: bool = True) -> bool:
    """Whether `text` declares or defines `name`. `bare` admits declarations without a keyword."""
    matches = (_DECLARED_NAME.match(each.text) for each in _split_statements(file, text))
    return name in text and any(
        match and name in (match[1], match[2], bare and match[3]) for match in matches
    )


def find_declaring_files(name: str) -> list[str]:
    """Return the names of the built-in rule files that declare or define `name`."""
    return [
        file
        for file in list_builtin_rule_files()
        if _declares_name(
            file, read_text(BUILTIN_RULES_DIRECTORY / f"{file}.mln", RuleError), name, bare=False
        )
    ]


def _find_rule_file(reference: str, directory: Path) -> Path | None:
    candidates = (
        directory / reference,
        BUILTIN_RULES_DIRECTORY / reference,
        BUILTIN_RULES_DIRECTORY / f"{reference}.mln",
    )
    return next((path for path in candidates if os.path.isfile(path)), None)


def _get_canonical_name(path: Path) -> str:
    """Return the normalized `path`; for a built-in file, an installation-independent name."""
    real = path.resolve()
    if real.is_relative_to(BUILTIN_RULES_DIRECTORY):
        return f"mlnqa/rules/{real.relative_to(BUILTIN_RULES_DIRECTORY).as_posix()}"
    return os.path.normpath(path)


@dataclass(frozen=True)
class Source:
    """An in-memory snapshot of a rule file and its transitive includes."""

    name: str
    files: Mapping[str, str]  # file name -> text
    # File name -> #include argument -> resolved file name.
    includes: Mapping[str, Mapping[str, str]]

    @classmethod
    def load(cls, rules: str | os.PathLike[str]) -> Source:
        """Load `rules`: a path, a built-in rule file name, or a comma-separated list of these."""
        reference = os.fspath(rules)
        if path := _find_rule_file(reference, Path()):
            return cls._load_includes(_get_canonical_name(path), read_text(path, RuleError), path)
        parts = reference.split(",")
        if all(_find_rule_file(part, Path()) for part in parts):
            return cls.from_text("".join(f'#include "{part}"\n' for part in parts), reference)
        names = list_builtin_rule_files()
        hint = suggest_name(reference, names, f"give a path, or one of: {', '.join(names)}")
        raise RuleError(f"there is no rule file {reference}", hint=hint)

    @classmethod
    def from_text(cls, text: str, name: str = "<rules>") -> Source:
        """Load rules from `text`. Includes are resolved relative to the working directory."""
        return cls._load_includes(name, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), None)

    @classmethod
    def _load_includes(cls, root: str, root_text: str, root_path: Path | None) -> Source:
        files: dict[str, str] = {}
        includes: dict[str, dict[str, str]] = {}
        names = {root_path.resolve(): root} if root_path else {}

        def visit(name: str, text: str, directory: Path, depth: int) -> None:
            files[name], includes[name] = text, {}
            for statement in _split_statements(name, text) if "#include" in text else ():
                if match := _INCLUDE.fullmatch(statement.text):
                    path = _resolve_include(statement, match[1], directory, depth)
                    target = names.setdefault(path.resolve(), _get_canonical_name(path))
                    includes[name][match[1]] = target
                    if target not in files:
                        visit(target, read_text(path, RuleError), path.parent, depth + 1)

        visit(root, root_text, root_path.parent if root_path else Path(), 0)
        return cls(root, files, includes)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable representation for model files."""
        includes = {name: dict(targets) for name, targets in self.includes.items() if targets}
        return {"name": self.name, "files": dict(self.files), "includes": includes}

    @classmethod
    def from_dict(cls, stored: Any) -> Source:
        match stored:
            case {"name": str(name), "files": dict(files), "includes": dict(includes)} if all(
                isinstance(text, str) for text in files.values()
            ) and all(isinstance(targets, dict) for targets in includes.values()):
                used = [name, *(file for targets in includes.values() for file in targets.values())]
                if all(isinstance(file, str) and file in files for file in used):
                    return cls(name, files, includes)
        raise ModelError("the rules stored in this model are corrupt")

    def statements(self) -> Iterator[Statement]:
        """Yield the statements in source order, expanding each file at its first #include."""
        seen = {self.name}

        def read(chain: tuple[str, ...]) -> Iterator[Statement]:
            name = chain[-1]
            for statement in _split_statements(name, self.files[name]):
                match = _INCLUDE.fullmatch(statement.text)
                if not match:
                    yield statement
                    continue
                target = self.includes.get(name, {}).get(match[1])
                if target is None:
                    raise statement.create_error(f"the text of {match[1]} is missing")
                if match[2] and any(
                    file != target and _declares_name(file, text, match[2])
                    for file, text in self.files.items()
                ):
                    continue
                if target in chain:
                    cycle = " -> ".join((*chain[chain.index(target) :], target))
                    raise statement.create_error(f"these files include each other: {cycle}")
                if target not in seen:
                    _check_depth(statement, len(chain) - 1)
                    seen.add(target)
                    yield from read((*chain, target))

        return read((self.name,))


def _check_depth(statement: Statement, depth: int) -> None:
    if depth >= MAX_INCLUDE_DEPTH:
        raise LimitError(f"includes nest more than {MAX_INCLUDE_DEPTH} deep", statement.span())


def _resolve_include(statement: Statement, reference: str, directory: Path, depth: int) -> Path:
    _check_depth(statement, depth)
    offset = statement.text.rindex(reference) - 1
    if reference.lower().endswith(".db"):
        hint = f"remove this line, and give the file with the data: {reference},other.db"
        raise statement.create_error("a rule file does not include evidence", offset, hint)
    if reference.endswith(".cpp"):
        hint = "list the function's values in the evidence, or write a Python predicate"
        raise statement.create_error("linked-in C++ functions are not supported", offset, hint)
    if path := _find_rule_file(os.path.expandvars(reference), directory):  # as in pracmln
        return path
    known = [*(path.name for path in directory.glob("*.mln")), *list_builtin_rule_files()]
    hint = suggest_name(reference, known, "a path is relative to the file that includes it")
    raise statement.create_error(f"there is no rule file {reference}", offset, hint)
