"""Validate relations against a thread's replies and a label set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from mlnqa.errors import DataError, Span
from mlnqa.posts.normalization import normalize_name, quote_value
from mlnqa.posts.options import ReaderOptions
from mlnqa.posts.thread import Post, Relation, Thread

_STRICT = ReaderOptions()

JAPANESE = {
    "equivalence": "等価",
    "subsumption": "包含",
    "summary": "要約",
    "partial": "部分一致",
    "elaboration": "追加",
    "contradiction": "矛盾",
    "unrelated": "無関係",
}


class LabelSet:
    """Normalizes labels to the spelling in `names`. If `names` is None, accepts any label."""

    def __init__(self, names: Sequence[str] | None = None) -> None:
        self.names = names
        self._canonical_names = {
            normalize_name(name): name for name in (JAPANESE if names is None else names)
        }
        for english, japanese in JAPANESE.items():
            if name := self._canonical_names.get(english) or self._canonical_names.get(japanese):
                self._canonical_names.setdefault(english, name)
                self._canonical_names.setdefault(japanese, name)

    def normalize_label(self, label: str, span: Span | None = None) -> str:
        if name := self._canonical_names.get(normalize_name(label)):
            return name
        if self.names is None:
            return label.lower()
        hint = f"the rules know {', '.join(self.names) or 'no relation labels'}"
        raise DataError(f"unknown label {quote_value(label)}", span, hint)


def validate_relations(
    replies: Sequence[Post],
    relations: Iterable[tuple[Relation, Span | None]],
    labels: LabelSet,
    reject: Callable[[DataError], None] = _STRICT.reject,
) -> tuple[Relation, ...]:
    """Return the distinct `relations` in posting order. Pass each validation error to `reject`."""
    position = {reply.id: number for number, reply in enumerate(replies)}
    pairs: dict[tuple[int, int], Relation] = {}
    for relation, span in relations:
        i, j = position.get(relation.earlier, -1), position.get(relation.later, -1)
        problem = hint = ""
        if i < 0 or j < 0:
            missing = relation.earlier if i < 0 else relation.later
            problem = f"names a missing reply: the thread has no reply {quote_value(missing)}"
        elif i == j:
            problem = "joins a reply to itself"
        elif i > j:
            problem = f"runs backwards: {quote_value(relation.later)} was posted first"
            hint = "swap the two, and check the label's direction"
        elif pairs.get((i, j), relation).label != relation.label:
            problem = f"is repeated with two labels, {pairs[i, j].label} and {relation.label}"
        elif labels.names is not None and False in (replies[i].is_answer, replies[j].is_answer):
            problem = "names a reply that is marked as not an answer"
            hint = "only two answers have a relation: remove it, or change is_answer"
        if problem:
            earlier, later = quote_value(relation.earlier), quote_value(relation.later)
            name = f"the relation from {earlier} to {later}"
            reject(DataError(f"{name} {problem}", span, hint))
        else:
            pairs[i, j] = relation
    return tuple(pairs[pair] for pair in sorted(pairs))


def merge_relations(thread: Thread, relations: Iterable[Relation]) -> Thread:
    """Return `thread` with `relations` added, replacing its own for the same pairs."""
    position = {reply.id: number for number, reply in enumerate(thread.replies)}
    pairs = {(position[r.earlier], position[r.later]): r for r in (*thread.relations, *relations)}
    return replace(thread, relations=tuple(pairs[pair] for pair in sorted(pairs)))


def label_unlisted_pairs(thread: Thread, label: str) -> Thread:
    listed = {(relation.earlier, relation.later) for relation in thread.relations}
    answers = [reply.id for reply in thread.replies if reply.is_answer is not False]
    unlisted = (pair for pair in combinations(answers, 2) if pair not in listed)
    return merge_relations(thread, (Relation(*pair, label) for pair in unlisted))


def mark_all_answers(thread: Thread) -> Thread:
    replies = (replace(r, is_answer=True) if r.is_answer is None else r for r in thread.replies)
    return replace(thread, replies=tuple(replies))
