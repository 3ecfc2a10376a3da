"""The default score: both users' predicted activity times the pair's affinity.

It is proportional to the odds of a new link under a logistic model. The coefficients have a
Gaussian prior with mean `PRIOR`, and are fitted on backtests: temporal splits of the given answers,
in which the earlier period predicts the links of the later.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mlnqa.links.activity import Activity, find_indices
from mlnqa.links.features import compute_activity_features
from mlnqa.links.graph import Graph, build_co_answer_matrix
from mlnqa.links.ranking import find_top_pairs
from mlnqa.links.scorers import ProductScorer, build_adamic_adar, compute_affinity
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.logistic import fit_logistic_regression

# Printed by scripts/fit_link_prior.py.
PRIOR = {
    "7 days": 0.29,
    "120 days": 0.24,
    "overall": -0.08,
    "latest": 0.2,
    "rate": 0.19,
    "regularity": 0.16,
    "co-answerers": 0.09,
    "inactivity": 0.16,
    "affinity": 0.2,
}
# Inverse prior variance. Sites differ most in community structure, hence in affinity.
PRIOR_PRECISION = dict.fromkeys(PRIOR, 500.0) | {"affinity": 10.0}
SPLIT_FRACTIONS = (0.5, 0.7)  # of the answers before each backtest's cutoff

# Only the top of the ranking matters, so a backtest uses this many candidates per new
# link: those of the most active users, and those with the highest affinity.
_ACTIVITY_CANDIDATES, _AFFINITY_CANDIDATES = 8, 4
_MAX_USERS, _MAX_LINKS, _MAX_PAIRS = 20_000, 80_000, 15_000  # per backtest


@dataclass(frozen=True, eq=False)
class Backtest:
    features: FloatArray  # a row for each pair, a column for each coefficient
    linked: BoolArray
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Forecast:
    activity: FloatArray  # by user; the geometric mean is 1
    power: float  # of the affinity

    @classmethod
    def fit(cls, answers: Activity) -> Forecast:
        """Fit on `answers`, which must be compact with unique (question, user) pairs."""
        cutoffs = [int(answers.time[int(fraction * len(answers))]) for fraction in SPLIT_FRACTIONS]
        backtests = [
            backtest for cutoff in cutoffs if (backtest := build_backtest(answers, cutoff))
        ]
        coefficients = fit_coefficients(backtests, PRIOR, PRIOR_PRECISION)
        features = compute_activity_features(answers)
        log_activity = sum(coefficients[name] * values for name, values in features.items())
        return cls(np.exp(log_activity - np.mean(log_activity)), max(coefficients["affinity"], 0.0))


def build_backtest(answers: Activity, cutoff: int) -> Backtest | None:
    """Return candidate pairs' features before `cutoff`, and their link labels after it."""
    earlier, later = answers.between(None, cutoff), answers.between(cutoff, None)
    users = len(answers.users)
    seen = np.bincount(earlier.user, minlength=users) > 0
    core = np.flatnonzero(seen & (np.bincount(later.user, minlength=users) > 0))
    random = np.random.default_rng(0)
    core = np.sort(random.permutation(core)[:_MAX_USERS])
    old, new = (_build_subgraph(period, core) for period in (earlier, later))
    new_link_count = (new > old).nnz // 2
    if not new_link_count:
        return None

    graph = Graph.from_first_answers(earlier)
    members = find_indices(np.flatnonzero(seen), core)
    features = compute_activity_features(graph.answers())
    activity_scorer = ProductScorer(
        graph.weights, np.exp(features["rate"] + features["overall"] + features["regularity"])
    )
    affinity_scorer = build_adamic_adar(graph.weights, graph.strength, weighted=True)
    candidates = [
        find_top_pairs(scorer, members, multiplier * min(new_link_count, _MAX_LINKS))
        for scorer, multiplier in (
            (activity_scorer, _ACTIVITY_CANDIDATES),
            (affinity_scorer, _AFFINITY_CANDIDATES),
        )
    ]
    keys = np.union1d(*(x.astype(np.int64) * users + y for x, y, _ in candidates))
    x, y = np.divmod(np.sort(random.permutation(keys)[:_MAX_PAIRS]), users)

    columns = {name: values[x] + values[y] for name, values in features.items()}
    columns["affinity"] = np.log(compute_affinity(affinity_scorer.score(x, y)))
    linked = new[find_indices(members, x), find_indices(members, y)]
    return Backtest(np.column_stack([columns[name] for name in PRIOR]), linked)


def fit_coefficients(
    backtests: Sequence[Backtest], prior: dict[str, float], prior_precision: dict[str, float]
) -> dict[str, float]:
    """Logistic regression with a Gaussian prior, and a free intercept for each backtest."""
    backtests = [
        backtest for backtest in backtests if backtest.linked.any() and not backtest.linked.all()
    ]
    if not backtests:
        return dict(prior)
    sizes = [len(backtest.linked) for backtest in backtests]
    centred = np.vstack(
        [backtest.features - backtest.features.mean(axis=0) for backtest in backtests]
    )
    design = np.hstack([centred, np.repeat(np.eye(len(sizes)), sizes, axis=0)])
    linked = np.concatenate([backtest.linked for backtest in backtests])
    weight = np.repeat([backtest.weight for backtest in backtests], sizes)
    zeros = np.zeros(len(sizes))
    coefficients = fit_logistic_regression(
        design,
        linked,
        prior_precision=np.append([prior_precision[name] for name in prior], zeros),
        prior_mean=np.append(list(prior.values()), zeros),
        sample_weights=weight,
    )
    return dict(zip(prior, coefficients.tolist(), strict=False))


def _build_subgraph(answers: Activity, users: IntArray) -> csr_array:
    selected = answers.take(np.isin(answers.user, users, kind="table"))
    links = build_co_answer_matrix(selected, np.ones(len(selected), bool))
    return links[users][:, users].sorted_indices()
