"""The experiment of Moriyasu and Murata (2007): predict one period's new links from the last."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from mlnqa.errors import DataError
from mlnqa.links.activity import DAY, Activity, find_indices, to_datetime
from mlnqa.links.graph import Graph, build_co_answer_matrix, check_co_answer_limits
from mlnqa.links.ranking import compute_precision
from mlnqa.links.report import CategoryResult, Evaluation
from mlnqa.links.scores import ScorerFactory
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.progress import create_progress_bar

if TYPE_CHECKING:
    from tqdm import tqdm

COUNTS = ("nodes", "links", "core", "old", "new")


class _EmptyExperimentError(DataError):
    pass


def run_experiment(
    activity: Activity,
    split: int,
    scores: Sequence[str],
    *,
    days: float | None = None,
    pool: bool = False,
    half_life: float | None = None,
    max_answerers: int | None = None,
    progress: bool = False,
) -> Evaluation:
    parts = [("", activity)] if pool else list(activity.group_by_category())
    start, end = (None, None) if days is None else (split - days * DAY, split + days * DAY)
    category_results, skipped = {}, {}
    total = len(parts) * len(scores)
    with create_progress_bar(progress, "score", total=total) as bar:
        for name, answers in parts:
            try:
                training = answers.between(start, split).filter_by_answerer_count(max_answerers)
                test = answers.between(split, end).filter_by_answerer_count(max_answerers)
                category_results[name] = _evaluate_category(training, test, scores, half_life, bar)
            except _EmptyExperimentError as reason:
                skipped[name] = reason.message
    if not category_results:
        first, middle, last = (to_datetime(t) for t in activity.time[[0, len(activity) // 2, -1]])
        reasons = " or ".join(dict.fromkeys(skipped.values()))
        raise DataError(
            f"nothing to evaluate at {to_datetime(split):%Y-%m-%d %H:%M} UTC: "
            + ("in each category, " if len(parts) > 1 else "")
            + reasons,
            hint=f"the answers run from {first:%Y-%m-%d} to {last:%Y-%m-%d}, "
            f"and half of them come before {middle:%Y-%m-%d}",
        )
    results = list(category_results.values())
    return Evaluation(
        **{count: sum(getattr(r, count) for r in results) for count in COUNTS},
        precision={key: fmean(r.precision[key] for r in results) for key in results[0].precision},
        max_degree=max(r.max_degree for r in results),
        degree_distribution=np.sum([r.degree_distribution for r in results], axis=0).tolist(),
        categories={} if list(category_results) == [""] and not skipped else category_results,
        skipped=skipped,
    )


def _evaluate_category(
    training: Activity, test: Activity, scores: Sequence[str], half_life: float | None, bar: tqdm
) -> CategoryResult:
    if not len(training) or not len(test):
        raise _EmptyExperimentError(
            f"the {'test' if len(training) else 'training'} period is empty"
        )
    graph = Graph.from_activity(training)
    core, new = _find_new_links(graph, np.flatnonzero(np.bincount(training.user)), test)
    if not new.nnz:
        raise _EmptyExperimentError("no two users of the training period are newly linked after it")
    in_core = np.bincount(core, minlength=len(graph.users))
    old = int(graph.weights.astype(bool) @ in_core @ in_core) // 2
    unlinked = len(core) * (len(core) - 1) // 2 - old

    scorers, precisions = ScorerFactory(graph, half_life), {}
    for name in scores:
        precisions[name] = compute_precision(scorers[name], core, new, unlinked)
        bar.update()
    precisions["random"] = new.nnz // 2 / unlinked

    max_degree = int(graph.degree.max())
    deciles = np.minimum(10 * graph.degree.astype(np.int64) // max(max_degree, 1), 9)
    distribution = np.bincount(deciles, minlength=10).tolist()
    counts = len(graph.users), graph.links, len(core), old, new.nnz // 2
    return CategoryResult(*counts, precisions, max_degree, distribution)


def _find_new_links(graph: Graph, members: IntArray, test: Activity) -> tuple[IntArray, csr_array]:
    """Return the core and its new links. `members` maps nodes to user codes of `test`."""
    answers = test.take(np.isin(test.user, members, kind="table")).select_first_answers()
    check_co_answer_limits(answers)
    links = build_co_answer_matrix(answers, np.ones(len(answers), bool))[members][:, members]
    core = find_indices(members, np.flatnonzero(np.bincount(answers.user)))
    return core, (links > graph.weights.astype(bool)).sorted_indices()
