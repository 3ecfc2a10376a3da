"""Proximity of two posts' authors in the co-answer graph before the question's time."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mlnqa.errors import MlnqaWarning
from mlnqa.predicates.batch import Atoms, Batch, Names
from mlnqa.predicates.decorator import Predicate
from mlnqa.threads.batch import POST, get_pairs, get_posts
from mlnqa.utils.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from mlnqa.links import History

FEATURE_VERSION = 1

# As in mlnqa.links, which is imported only if a rule names one of these predicates.
FORMULAS = ("cn", "aa", "pa", "wcn", "waa", "wpa", "jaccard", "ra", "dcn", "daa", "dpa")

# A bin starts at a power of 4: Down1 at 1/4, Up0 at 1, Up2 at 16.
_POWERS = np.arange(-6, 13)
_BINS = ["Zero", *(f"Down{-n}" if n < 0 else f"Up{n}" for n in _POWERS)]
_EDGES = np.append(np.finfo(float).tiny, 4.0 ** _POWERS[1:])


def _load_history(batch: Batch) -> History:
    from mlnqa.links import History

    history = batch.resources["history"]
    if not isinstance(history, History):
        history = History(history)
        if isinstance(batch.resources, dict):  # the model's own: read once, not once a batch
            batch.resources["history"] = history
    return history


def _find_known_pairs(batch: Batch) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return post pairs `(i, j)` by distinct known users, and each post's user and cutoff."""
    history, items = batch.shared(_load_history), get_posts(batch)
    cutoff = np.array([history.find_cutoff(thread) for thread in batch.examples], int)[
        items.example
    ]
    names = [name for thread in batch.examples for name in history.get_user_names(thread)]
    user = history.find_user_indices(names, cutoff)
    i, j = get_pairs(batch)
    known = (user[i] >= 0) & (user[j] >= 0) & (user[i] != user[j])
    if not batch.training and len(i) and not history.has_any_user(names):
        message = "no author of a batch of threads matches a user of the history"
        hint = ""
        if sites := ", ".join(history.answers.sites.values()):
            hint = f"; set each thread's category to its site: {sites}"
        warnings.warn(
            f"{message}, so proximity gives no evidence{hint}", MlnqaWarning, stacklevel=1
        )
    if batch.training and not known.any():
        message = "no two authors of a thread have answers in the history before its question"
        warnings.warn(f"{message}, so proximity gives no evidence", MlnqaWarning, stacklevel=1)
    return i[known], j[known], user, cutoff


def _compute_scores(batch: Batch, names: tuple[str, ...]) -> Mapping[str, FloatArray]:
    i, j, user, cutoff = batch.shared(_find_known_pairs)
    return batch.shared(_load_history).compute_scores(names, user[i], user[j], cutoff[i])


def _get_score(batch: Batch, name: str) -> FloatArray:
    # The formulas share nearly all their work.
    return batch.shared(_compute_scores, FORMULAS if name in FORMULAS else (name,))[name]


def _build_real_atoms(name: str, batch: Batch) -> Atoms:
    i, j, *_ = batch.shared(_find_known_pairs)
    # Scores reach millions; values far above 1 would dominate perceptron updates.
    return Atoms(i, j, values=np.log1p(_get_score(batch, name)) / 10)


def _build_binned_atoms(name: str, batch: Batch) -> Atoms:
    i, j, *_ = batch.shared(_find_known_pairs)
    return Atoms(i, j, Names(np.digitize(_get_score(batch, name), _EDGES), _BINS))


PREDICATES = [
    Predicate(f"proximity_{name}{suffix}", partial(function, name), True, ("history",), types, real)
    for name in (*FORMULAS, "default")
    for suffix, function, types, real in (
        ("", _build_real_atoms, (POST, POST), True),
        ("_bin", _build_binned_atoms, (POST, POST, "closeness"), False),
    )
]
