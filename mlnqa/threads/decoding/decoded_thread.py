"""A labelled thread with its solver status and label semantics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mlnqa.posts.thread import Thread
from mlnqa.posts.writers import build_thread_record
from mlnqa.threads.decoding.digest import Digest, build_digest
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.llm_evidence import LLM_FIELD
from mlnqa.threads.points.mention import Mention, ThreadPoints
from mlnqa.utils.atomic_write import StrPath


@dataclass(frozen=True)
class DecodedThread(Thread):
    """The data of a `Result`, which is the input of every renderer."""

    optimal: bool = True  # the labels are proved to be a MAP state
    gap: float = 0.0  # upper bound on the optimal score minus the score of these labels
    scheme: LabelSemantics = field(default_factory=LabelSemantics, repr=False)
    notes: tuple[str, ...] = ()  # warnings about the prediction
    details: Mapping[str, Any] = field(default_factory=dict)  # extra fields of `to_dict`
    cached_points: ThreadPoints | None = field(default=None, repr=False, compare=False)

    @property
    def caveats(self) -> tuple[str, ...]:
        warning = f"these labels are not proved optimal (gap {self.gap:.3g})"
        return self.notes if self.optimal else (*self.notes, warning)

    @property
    def short_caveats(self) -> tuple[str, ...]:
        """The `caveats` in few words, for the short text digest."""
        return self.notes if self.optimal else (*self.notes, "not proved optimal")

    def digest(
        self,
        min_confidence: float | None = None,
        *,
        point_rules: StrPath | None = None,
        mentions: Sequence[Mention] | None = None,
    ) -> Digest:
        """Return the points and the answer groups.

        Two answers are grouped only if their merge score reaches `min_confidence`. `point_rules`
        is a path that replaces the built-in points.mln, and `mentions` replace the extracted ones.
        """
        find_points = partial(self._find_points, point_rules, mentions)
        return build_digest(self, self.scheme, min_confidence, find_points)

    def _find_points(
        self, rules: StrPath | None, mentions: Sequence[Mention] | None
    ) -> ThreadPoints:
        if self.cached_points and rules is None and mentions is None:
            return self.cached_points
        return _find_batch_points([self], rules, mentions)[0]

    def to_dict(self, min_confidence: float | None = None) -> dict[str, Any]:
        """Return the record that `mlnqa infer --format jsonl` writes for this thread."""
        record = build_thread_record(self) | {"optimal": bool(self.optimal), "gap": float(self.gap)}
        if self.notes:
            record["warnings"] = list(self.notes)
        return record | {**self.details, "digest": self.digest(min_confidence).to_dict()}


def attach_points[T: DecodedThread](results: Sequence[T], rules: StrPath | None = None) -> list[T]:
    """Return copies of `results` with `cached_points`, from one inference for all of them."""
    found = zip(results, _find_batch_points(results, rules), strict=True)
    return [replace(result, cached_points=points) for result, points in found]


def _find_batch_points(
    results: Sequence[DecodedThread],
    rules: StrPath | None,
    mentions: Sequence[Mention] | None = None,
) -> list[ThreadPoints]:
    from mlnqa.threads.points.grouping import PointRequest, find_points
    from mlnqa.threads.points.llm_mentions import build_llm_mentions

    def build_request(result: DecodedThread) -> PointRequest:
        stances = result.details.get("inferred_stances", {})
        if mentions is not None or LLM_FIELD not in result.extra:
            return PointRequest(result, result.scheme, stances, mentions, mentions is None)
        # Predicted relations follow from these mentions, so only given ones add information.
        given = tuple(r for r in result.relations if r.confidence in (None, 1))
        thread = replace(result, relations=given)
        return PointRequest(thread, result.scheme, stances, build_llm_mentions(result))

    return find_points(list(map(build_request, results)), rules)
