"""Vectorized resolution of nested replies to their root question."""

from collections.abc import Callable, Iterable

import pandas as pd

from mlnqa.posts.normalization import clean_id, is_missing


def _normalize_ids(column: pd.Series) -> pd.Series:
    """Return the normalized ids of `column`, with "" for a missing id."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    cleaned = pd.Index(["" if is_missing(key := clean_id(v)) else key for v in values.tolist()])
    return pd.Series(cleaned[codes], column.index, object)


def resolve_root_questions(chunks: Callable[[], Iterable[pd.DataFrame]]) -> dict[str, str]:
    """Map each parent that is a reply to its root question, and no-parent sentinels to "".

    The column `question` of `chunks` holds the parent ids.
    """
    roots: dict[str, set[str]] = {"": set(), "0": set(), "-1": set()}  # by the mark of no parent
    parents: set[str] = set()
    for chunk in chunks():
        parent = _normalize_ids(chunk["question"])
        parents.update(parent.unique())
        if chunk["id"].isin([0, "0"]).any():
            roots.pop("0", None)
        for sentinel, posts in roots.items():
            posts.update(_normalize_ids(chunk["id"][parent == sentinel]))
    questions = set().union(*roots.values()) - {""}
    # With no question among the rows, a parent is a question's id, even if an answer has it too.
    nested = parents - questions - roots.keys() if questions else set()
    ancestors: dict[str, str] = {}
    for chunk in chunks() if nested else ():
        links = zip(_normalize_ids(chunk["id"]), _normalize_ids(chunk["question"]), strict=True)
        ancestors.update(link for link in links if link[0] in nested)
    for _ in range(len(ancestors).bit_length()):  # pointer jumping; terminates on cycles
        ancestors = {post: ancestors.get(parent, parent) for post, parent in ancestors.items()}
    return ancestors | {sentinel: "" for sentinel in roots if sentinel and sentinel in parents}


def find_questions_by_category(chunks: Iterable[pd.DataFrame]) -> dict[str, dict[str, str]]:
    """`resolve_root_questions` by category if post ids repeat across categories; else empty."""
    parts = [chunk[["id", "question", "category"]] for chunk in chunks]
    if not parts:
        return {}
    posts = pd.concat(parts).apply(_normalize_ids)
    if not posts[posts["id"] != ""].drop_duplicates(["id", "category"])["id"].duplicated().any():
        return {}
    groups = posts.groupby("category")
    return {str(name): resolve_root_questions([rows].copy) for name, rows in groups}


def select_answers_by_category(
    chunk: pd.DataFrame, questions: dict[str, dict[str, str]]
) -> pd.DataFrame:
    """`select_answers`, with the result of `find_questions_by_category`."""
    groups = chunk.groupby(_normalize_ids(chunk["category"]))
    return pd.concat(
        select_answers(rows, questions[str(name)]) for name, rows in groups
    ).sort_index()


def select_answers(chunk: pd.DataFrame, ancestors: dict[str, str]) -> pd.DataFrame:
    """Return the rows that have a parent, with `question` mapped through `ancestors`."""
    parent = _normalize_ids(chunk["question"])
    if ancestors:
        parent = parent.map(lambda key: ancestors.get(key, key))
    return chunk.assign(question=parent).loc[parent != ""]
