"""The relation of two answers, derived from their sets of points."""

from collections.abc import Container, Set
from itertools import product


def has_conflict(first: Set[int], second: Set[int], conflicts: Container[tuple[int, int]]) -> bool:
    """Return whether a point of `first` and one of `second` are in `conflicts`, in either order."""
    return any((a, b) in conflicts or (b, a) in conflicts for a, b in product(first, second))


def derive_relation(
    earlier: Set[int],
    later: Set[int],
    conflicts: Container[tuple[int, int]] = (),
    builds_on: Container[tuple[int, int]] = (),
) -> str:
    """Return the label. `(a, b)` is in `builds_on` if point `a` builds on point `b`."""
    if has_conflict(earlier, later, conflicts):
        return "contradiction"
    if earlier.isdisjoint(later):
        is_elaboration = any(pair in builds_on for pair in product(later, earlier))
        return "elaboration" if is_elaboration else "unrelated"
    if earlier == later:
        return "equivalence"
    if earlier < later:
        return "subsumption"
    return "summary" if later < earlier else "partial"
