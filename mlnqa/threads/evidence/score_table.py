"""Reader for tables of reply scores and pair scores."""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from mlnqa.errors import DataError
from mlnqa.posts.files import find_data_files
from mlnqa.posts.labels import LabelSet
from mlnqa.posts.normalization import clean_id, quote_value
from mlnqa.posts.options import ReaderOptions
from mlnqa.posts.readers.csv.layout import find_layout
from mlnqa.posts.readers.csv.table import Table
from mlnqa.threads.evidence.score_atoms import MIN_PROBABILITY

Scores = dict[str, dict[tuple[str, ...], float]]

_COLUMN_ALIASES = {
    "thread": ("thread", "thread_id", "question", "question_id"),
    "reply": ("reply", "reply_id", "id"),
    "earlier": ("earlier",),
    "later": ("later",),
    "label": ("label", "relation"),
    "score": ("score", "logit"),
    "probability": ("probability", "confidence"),
}


def read_scores(path: str | os.PathLike[str], labels: Sequence[str] | None = None) -> Scores:
    """Return scores by thread id and `(reply,)`, or `(earlier, later, label)` given `labels`.

    Probabilities are converted to log odds for replies and to log probabilities for pairs.
    """
    file, *other_files = find_data_files([path])
    if other_files:
        raise DataError(f"{path} contains {len(other_files) + 1} files; name the file of scores")
    stat = file.stat()
    return _read_cached(file.resolve(), (stat.st_size, stat.st_mtime_ns), labels and tuple(labels))


@lru_cache(maxsize=2)  # called once per batch
def _read_cached(path: Path, version: tuple[int, int], labels: tuple[str, ...] | None) -> Scores:
    keys = ("thread", "earlier", "later", "label") if labels else ("thread", "reply")
    roles = {role: _COLUMN_ALIASES[role] for role in (*keys, "score", "probability")}
    kind = "probability" if "probability" in find_layout(path, roles).columns else "score"
    layout = find_layout(path, roles, (*keys, kind))
    normalize_label = LabelSet(labels).normalize_label
    scores: Scores = {}
    for cells, span in Table(path, layout, None).rows(ReaderOptions()):
        key = [clean_id(cells[layout.columns[role]]) for role in keys]
        if labels:
            key[-1] = normalize_label(key[-1], span)
        cell = cells[layout.columns[kind]]
        try:
            value = float(cell.replace(",", ".") if layout.separator == ";" else cell)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (kind == "probability" and not 0 <= value <= 1):
            raise DataError(f"{quote_value(cell)} is not a {kind}", span)
        if kind == "probability":
            yes, no = np.log(np.maximum([value, 1 - value], MIN_PROBABILITY))
            value = yes if labels else yes - no
        if scores.setdefault(key[0], {}).setdefault(tuple(key[1:]), value) != value:
            raise DataError(f"there are two scores for {', '.join(map(quote_value, key))}", span)
    return scores
