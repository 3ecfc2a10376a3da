"""The Python API of `mlnqa links`."""

from collections.abc import Iterable
from datetime import date
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from mlnqa.errors import DataError, UsageError
from mlnqa.links.activity import Activity, find_indices, to_microseconds
from mlnqa.links.experiment import run_experiment
from mlnqa.links.graph import Graph
from mlnqa.links.ranking import find_top_pairs, find_top_partners
from mlnqa.links.report import Evaluation
from mlnqa.links.scores import SCORES, ScorerFactory, normalize_score_name
from mlnqa.links.sources import read_activity
from mlnqa.links.times import parse_cutoff
from mlnqa.posts.normalization import clean_author
from mlnqa.utils.arrays import FloatArray, IntArray


def evaluate(
    data: Any,
    split: str | date,
    *,
    scores: Iterable[str] = SCORES,
    days: float | None = None,
    category: str | None = None,
    pool: bool = False,
    half_life: float | None = None,
    max_answerers: int | None = None,
    progress: bool = False,
    **reader_options: Any,
) -> Evaluation:
    """Rank pairs on the answers before `split`, and count the hits among those from it on.

    `data` and `reading` are as for `read_activity`. `days` limits the length of both periods. Each
    category is an experiment of its own, unless `pool` is set.
    """
    names = [name.strip().lower() for name in ([scores] if isinstance(scores, str) else scores)]
    requested = {
        normalize_score_name(name) for name in names if name not in ("", "random")
    }  # always reported
    if days is not None and not days > 0:
        raise UsageError(f"days must be greater than 0, got {days}")
    cutoff = parse_cutoff(split, reader_options.get("dates"))
    return run_experiment(
        _select_category(read_activity(data, **reader_options), category).defer_truncated_times(
            cutoff
        ),
        to_microseconds(cutoff),
        [name for name in SCORES if name in requested],
        days=days,
        pool=pool,
        half_life=half_life,
        max_answerers=max_answerers,
        progress=progress,
    )


def build_graph(
    data: Any,
    *,
    before: str | date | None = None,
    category: str | None = None,
    max_answerers: int | None = None,
    **reader_options: Any,
) -> Graph:
    """The co-answer graph of anything that `read_activity` takes, or of a NetworkX graph."""
    if isinstance(data, Graph) or hasattr(data, "is_directed"):
        if (before, category, max_answerers) != (None, None, None) or reader_options:
            raise UsageError(
                "before, category, max_answerers and reader options do not apply to a graph"
            )
        return data if isinstance(data, Graph) else Graph.from_networkx(data)
    end = None if before is None else parse_cutoff(before, reader_options.get("dates"))
    activity = _select_category(read_activity(data, **reader_options), category)
    if end is not None:
        activity = activity.defer_truncated_times(end).between(None, to_microseconds(end))
    if not len(activity):
        raise DataError(f"there are no answers before {before}")
    activity = activity.filter_by_answerer_count(max_answerers)
    if not len(activity):
        raise DataError(f"every question has more than {max_answerers} answerers")
    return Graph.from_activity(activity)


def predict(
    data: Any,
    *,
    top: int = 20,
    user: str | int | None = None,
    score: str = "default",
    half_life: float | None = None,
    **selection: Any,
) -> pd.DataFrame:
    """The `top` unlinked pairs, best first, in the columns `user`, `other` and `score`.

    `data` and `selection` are as for `build_graph`. Pairs that score 0 are left out.
    """
    score = normalize_score_name(score)
    if top < 1:
        raise UsageError(f"top must be at least 1, got {top}")
    graph = build_graph(data, **selection)
    if (answers := graph.activity) and answers.sites and np.ptp(answers.category):
        sites = ", ".join(answers.categories)
        raise UsageError("cannot predict links across sites", hint=f"pass --category: {sites}")
    user_index = None if user is None else int(_find_user_indices(graph, [user])[0])
    scorer = ScorerFactory(graph, half_life)[score]
    if user_index is None:
        x, y, values = find_top_pairs(scorer, np.arange(len(graph.users)), top)
    else:
        x, y, values = find_top_partners(scorer, user_index, top)
    return pd.DataFrame({"user": graph.users[x], "other": graph.users[y], "score": values})


def score_pairs(
    data: Any,
    pairs: Iterable[tuple[Any, Any]],
    *,
    score: str = "default",
    half_life: float | None = None,
    **selection: Any,
) -> FloatArray:
    """The score of each pair of users, linked or not."""
    graph = build_graph(data, **selection)
    indices = _find_user_indices(graph, [name for x, y in pairs for name in (x, y)])
    x, y = indices[::2], indices[1::2]
    if len(same := x[x == y]):
        raise UsageError(f"the user {graph.users[same[0]]!r} is both members of a pair")
    return ScorerFactory(graph, half_life)[score].score(x, y)


def _find_user_indices(graph: Graph, users: list[Any]) -> IntArray:
    indices = find_indices(graph.users, np.array([str(user) for user in users], dtype=object))
    for i in np.flatnonzero(indices < 0):
        indices[i] = find_indices(
            graph.users, np.array([clean_author(str(users[i])) or ""], object)
        )[0]
        if indices[i] < 0:
            raise UsageError(f"the user {str(users[i])!r} has no answers in the selected data")
    return indices


def _select_category(activity: Activity, category: str | None) -> Activity:
    if category is None:
        return activity
    names = activity.categories.tolist()
    if category not in names:
        suggestions = get_close_matches(category, [name for name in names if name], n=10, cutoff=0)
        hint = (
            f"closest matches: {', '.join(map(repr, suggestions))}"
            if suggestions
            else "no categories exist"
        )
        raise UsageError(f"there is no category {category!r}", hint=hint)
    return activity.take(activity.category == names.index(category))
