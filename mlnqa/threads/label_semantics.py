"""The relation labels of a rule file, and their semantics in a digest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from mlnqa.posts.labels import JAPANESE
from mlnqa.posts.normalization import normalize_name


@dataclass(frozen=True)
class LabelSemantics:
    """Label subsets by meaning. The defaults are those of the seven standard labels."""

    labels: tuple[str, ...] = tuple(JAPANESE)
    group: tuple[str, ...] = ("equivalence", "subsumption", "summary")  # duplicates
    overlap: tuple[str, ...] = ("partial", "elaboration")
    disagree: tuple[str, ...] = ("contradiction",)
    later_is_fuller: tuple[str, ...] = ("subsumption",)
    earlier_is_fuller: tuple[str, ...] = ("summary",)

    @classmethod
    def from_lists(cls, lists: Mapping[str, Sequence[str]]) -> LabelSemantics:
        """Build from `lists["label"]` and the subsets in `lists` named after the fields.

        An undeclared subset defaults to the standard labels that belong to it.
        """
        labels = tuple(name.lower() for name in lists.get("label", ()))
        subsets = [field.name for field in fields(cls)[1:]]
        declared = {key: tuple(map(str.lower, lists[key])) for key in subsets if key in lists}
        assigned = {name for key in subsets[:3] for name in declared.get(key, ())}

        def get_default_subset(key: str) -> tuple[str, ...]:
            names = {alias for name in getattr(cls, key) for alias in (name, JAPANESE[name])}
            unassigned = (name for name in labels if key not in subsets[:3] or name not in assigned)
            return tuple(name for name in unassigned if normalize_name(name) in names)

        return cls(labels, **{key: declared.get(key, get_default_subset(key)) for key in subsets})

    def kind(self, label: str) -> str | None:
        """Return "disagree", "group" or "overlap", or None if `label` is in none of them."""
        if label in self.disagree:
            return "disagree"
        return "group" if label in self.group else "overlap" if label in self.overlap else None
