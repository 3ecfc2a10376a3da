"""Cached per-batch values that thread predicates share."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from mlnqa.posts.thread import Post, Thread
from mlnqa.predicates.batch import Batch, Indices, Items
from mlnqa.threads.llm_evidence import LLM_FIELD
from mlnqa.threads.quotations import strip_quotations
from mlnqa.threads.text import Tokens, analyze_texts
from mlnqa.threads.training_labels import LABEL_FIELDS

POST = "post"  # the type of posts in rule files
OBJECTS = {POST: attrgetter("posts")}


def strip_labels(thread: Thread, keep_llm_evidence: bool = False) -> Thread:
    """Return `thread` without annotated or predicted labels."""
    if LLM_FIELD in thread.extra and not keep_llm_evidence:
        thread = replace(thread, extra={k: v for k, v in thread.extra.items() if k != LLM_FIELD})

    def strip_post(post: Post) -> Post:
        if not post.extra.keys().isdisjoint(LABEL_FIELDS):
            extra = {name: value for name, value in post.extra.items() if name not in LABEL_FIELDS}
            post = replace(post, extra=extra)
        is_labelled = post.is_answer is not None or post.confidence is not None
        return replace(post, is_answer=None, confidence=None) if is_labelled else post

    replies = tuple(map(strip_post, thread.replies))
    return replace(thread, question=strip_post(thread.question), replies=replies, relations=())


def build_batch(threads: Sequence[Thread], *, training: bool = False, **options: Any) -> Batch:
    """Build a `Batch` of `threads`, for evaluating a predicate without a model."""
    examples = [strip_labels(thread) for thread in threads]
    return Batch(examples, OBJECTS, labelled=threads if training else None, **options)


def get_posts(batch: Batch) -> Items:
    """Return all posts of `batch`. Questions have position 0 and the indices `starts`."""
    return batch.items(POST)


def get_pairs(batch: Batch) -> tuple[Indices, Indices]:
    """Return the post indices `(earlier, later)` of all pairs in each thread, with the question."""
    return batch.shared(_build_pairs)


def get_texts(batch: Batch) -> list[str]:
    """Return each post's title and text, without the lines that quote other posts."""
    return batch.shared(_build_texts)


def tokens(batch: Batch) -> Tokens:
    """Return the tokens of each post's title and text. `Tokens.text` indexes the posts."""
    return batch.shared(_analyze_posts)


def get_languages(batch: Batch) -> list[str]:
    """Return the language code of each thread: "ja", "en" or "und"."""
    return batch.shared(_detect_languages)


def _build_pairs(batch: Batch) -> tuple[Indices, Indices]:
    return get_posts(batch).pairs()


def _analyze_posts(batch: Batch) -> Tokens:
    return analyze_texts(get_texts(batch), batch.map)


def _build_texts(batch: Batch) -> list[str]:
    return [
        f"{post.title}\n{text}" if post.title else text
        for thread in batch.examples
        for post, text in zip(thread.posts, strip_quotations(thread), strict=True)
    ]


def _detect_languages(batch: Batch) -> list[str]:
    return tokens(batch).languages(get_posts(batch).example)
