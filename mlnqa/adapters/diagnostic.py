"""A warning about the rules or the data."""

from dataclasses import dataclass

from mlnqa.errors import Span


@dataclass(frozen=True)
class Diagnostic:
    code: str  # docs/debugging.md lists the codes
    message: str
    span: Span | None

    def __str__(self) -> str:
        return f"{f'{self.span}: ' if self.span else ''}warning: {self.message} [{self.code}]"
