"""The exception hierarchy. Each error can carry the source location of its cause."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A source location. `line` and `column` are 1-based; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    excerpt: str = ""  # the text of the whole line

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def format_excerpt(self) -> list[str]:
        """Return the lines to print: the truncated `excerpt`, and a caret under `column`."""
        if not self.excerpt:
            return []
        start = max(0, self.column - 80)
        excerpt = self.excerpt[start : start + 120].rstrip().replace("\t", " ")
        if not self.column:
            return [excerpt]
        import wcwidth

        width = wcwidth.width(excerpt[: self.column - 1 - start], control_codes="ignore")
        return [excerpt, " " * width + "^"]


class MlnqaError(Exception):
    """Base class of errors caused by user input, as opposed to bugs in mlnqa."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}" if self.span else self.message]
        if self.span:
            lines += [f"    {line}" for line in self.span.format_excerpt()]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class RuleError(MlnqaError):
    """A rule file cannot be read, or does not type-check."""


class DataError(MlnqaError):
    """Evidence, threads or a table cannot be read."""


class ModelError(MlnqaError):
    """A model cannot be loaded, or a predicate or resource that it requires is missing."""


class UsageError(MlnqaError):
    """Options are invalid, or incompatible with each other or with the input."""


class LimitError(MlnqaError):
    """The input exceeds a documented limit of size, nesting depth or time."""


class UnsatisfiableError(MlnqaError):
    """No assignment satisfies the hard formulas and the evidence."""


class MlnqaWarning(UserWarning):
    """A non-fatal condition that may affect a result."""


def format_extra_hint(name: str) -> str:
    return f"""install mlnqa with its extra: pip install ".[{name}]" in its directory"""
