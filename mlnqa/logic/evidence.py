"""Evidence for a batch of examples, stored as integer tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, repeat

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import Span
from mlnqa.utils.arrays import BoolArray, FloatArray


class Symbols:
    """Interns the constants of all types as integer codes, in order of first occurrence."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.codes: dict[str, int] = {}
        self.encode(list(names))

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, names: Sequence[str]) -> NDArray[np.int32]:
        """Return the code of each of `names`, assigning new codes to unseen names."""
        codes = self.codes
        next_codes = map(len, repeat(codes))  # lazy, so it counts each inserted name
        encoded = np.fromiter(map(codes.setdefault, names, next_codes, strict=False), np.int32)
        self.names += list(islice(reversed(codes), len(codes) - len(self.names)))[::-1]
        return encoded


@dataclass(frozen=True)
class Facts:
    """The explicitly listed ground atoms of one predicate, without duplicates."""

    rows: NDArray[np.int32]  # C-contiguous; columns: example index, then argument symbol codes
    values: FloatArray  # 1 true, 0 false, NaN unknown; or a real-valued atom's value
    # Source location of each row, if read from a file: (index into Evidence.files, line number).
    locations: NDArray[np.int32] | None = None


@dataclass
class Evidence:
    """A batch of independent examples.

    The domains of an example consist of the constants that occur in it.
    """

    examples: list[str]  # example names
    symbols: Symbols = field(default_factory=Symbols)
    facts: dict[str, Facts] = field(default_factory=dict)
    # Additional domain members by type, as (example index, symbol code) rows.
    members: dict[str, NDArray[np.int32]] = field(default_factory=dict)
    # In training and scoring, whether a hidden atom that is not listed is false or unknown.
    unlisted_false: bool = True
    files: list[str] = field(default_factory=list)
    # For a predicate with soft facts, the real-valued predicate that holds their log-odds.
    soft_facts: dict[str, str] = field(default_factory=dict)

    def span(self, predicate: str, row: int) -> Span:
        """Return the source location of fact `row` of `predicate`."""
        facts = self.facts[predicate]
        if facts.locations is None:
            return Span(self.examples[facts.rows[row, 0]])
        file, line = facts.locations[row]
        return Span(self.files[file], int(line))

    def select(self, selected: BoolArray) -> Evidence:
        """Return the examples for which the mask `selected` is true, reindexed from 0."""
        number = (np.cumsum(selected) - 1).astype(np.int32)

        def select_rows(rows: NDArray[np.int32]) -> NDArray[np.int32]:
            rows = rows[selected[rows[:, 0]]]
            rows[:, 0] = number[rows[:, 0]]
            return rows

        facts = {}
        for name, old in self.facts.items():
            mask = selected[old.rows[:, 0]]
            locations = None if old.locations is None else old.locations[mask]
            facts[name] = Facts(select_rows(old.rows), old.values[mask], locations)
        return replace(
            self,
            examples=[name for name, keep in zip(self.examples, selected, strict=True) if keep],
            facts=facts,
            members={name: select_rows(rows) for name, rows in self.members.items()},
        )

    def example(self, index: int) -> Evidence:
        """Return example `index` as a single-example batch."""
        return self.select(np.arange(len(self.examples)) == index)
