"""Integer encoding of the answer and relation labels of a batch of threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import Span
from mlnqa.posts.labels import LabelSet, validate_relations
from mlnqa.posts.thread import Thread
from mlnqa.predicates.batch import Items

UNKNOWN = -2
NO_RELATION = -1  # a pair without a relation


@dataclass(frozen=True)
class EncodedLabels:
    posts: Items
    answer: NDArray[np.intp]  # per post: 1, 0 or UNKNOWN; questions are UNKNOWN
    label: NDArray[np.intp]  # per pair, as in `posts.pairs()`: a label's index, NONE or UNKNOWN

    @classmethod
    def of(cls, threads: Sequence[Thread], labels: Sequence[str]) -> EncodedLabels:
        """Encode `threads`, with relation labels as indices into `labels`.

        Both replies of a relation are answers. A pair with a non-answer is `NONE`.
        """
        posts = Items([thread.posts for thread in threads])
        annotated = [
            UNKNOWN if post.is_answer is None else post.is_answer for post in posts.objects
        ]
        answer = np.where(posts.position > 0, np.array(annotated, np.intp), UNKNOWN)
        label_set, label_codes = LabelSet(labels), {label: n for n, label in enumerate(labels)}
        triples = []
        for thread, start in zip(threads, posts.starts.tolist(), strict=True):
            span = thread.span or Span(f"thread {thread.id}")
            index = {reply.id: start + n for n, reply in enumerate(thread.replies, 1)}
            for r in validate_relations(
                thread.replies, ((r, span) for r in thread.relations), label_set
            ):
                name = (
                    r.label if r.label in label_codes else label_set.normalize_label(r.label, span)
                )
                triples.append((index[r.earlier], index[r.later], label_codes[name]))
        i, j, code = np.array(triples, np.intp).reshape(-1, 3).T
        answer[i] = answer[j] = 1
        earlier, later = posts.pairs()
        has_non_answer = (posts.position[earlier] > 0) & (
            (answer[earlier] == 0) | (answer[later] == 0)
        )
        label = np.where(has_non_answer, NO_RELATION, UNKNOWN)
        label[posts.pair_index(i, j)] = code
        return cls(posts, answer, label)

    def get_training_labels(self) -> NDArray[np.intp]:
        """Return `label`, with `UNKNOWN` for every thread that has no relation label.

        The known pairs of such a thread are all `NONE`, which would bias training to `NONE`.
        """
        thread = self.posts.example[self.posts.pairs()[0]]
        return np.where(np.isin(thread, thread[self.label >= 0]), self.label, UNKNOWN)
