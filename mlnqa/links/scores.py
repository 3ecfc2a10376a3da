"""The proximity scores, by name."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from mlnqa.errors import UsageError
from mlnqa.links.forecast import Forecast
from mlnqa.links.graph import Graph
from mlnqa.links.scorers import (
    CombinedScorer,
    OverlapScorer,
    ProductScorer,
    Scorer,
    build_adamic_adar,
)
from mlnqa.utils.arrays import FloatArray, IntArray


class Neighbourhoods(Protocol):
    """Link weights of shape (user, neighbour), and each neighbour's degree and strength."""

    @property
    def weights(self) -> csr_array: ...
    @property
    def degree(self) -> IntArray: ...
    @property
    def strength(self) -> FloatArray | IntArray: ...
    def decayed(self, half_life: float | None) -> csr_array: ...


# Each takes the neighbourhoods, and the weights to use: as they are, or decayed.
_Formula = Callable[[Neighbourhoods, csr_array], Scorer]
_UNDECAYED: dict[str, _Formula] = {
    "cn": lambda n, w: OverlapScorer(w, np.ones(len(n.degree))),
    "aa": lambda n, w: build_adamic_adar(w, n.degree),
    "pa": lambda n, w: ProductScorer(w, np.diff(w.indptr)),
    "wcn": lambda n, w: OverlapScorer(w, np.ones(len(n.degree)), weighted=True),
    "waa": lambda n, w: build_adamic_adar(w, n.strength, weighted=True),
    "wpa": lambda n, w: ProductScorer(w, w.sum(axis=1)),
    "jaccard": lambda n, w: OverlapScorer(w, np.ones(len(n.degree)), jaccard=True),
    "ra": lambda n, w: OverlapScorer(w, 1 / np.maximum(n.degree, 1.0)),
}
_DECAYED = {"dcn": _UNDECAYED["wcn"], "daa": _UNDECAYED["waa"], "dpa": _UNDECAYED["wpa"]}

FORMULAS = (*_UNDECAYED, *_DECAYED)
SCORES = (*FORMULAS, "default")


class ScorerFactory:
    """Builds the scorers of `graph` by name, caching the decayed weights."""

    def __init__(self, graph: Neighbourhoods, half_life: float | None = None) -> None:
        if half_life is not None and not half_life > 0:
            raise UsageError(f"half_life must be greater than 0 days, got {half_life}")
        self.graph, self.half_life = graph, half_life
        self._decayed: csr_array | None = None

    def __getitem__(self, name: str) -> Scorer:
        name = normalize_score_name(name)
        if name in _DECAYED:
            if self._decayed is None:
                self._decayed = self.graph.decayed(self.half_life)
            return _DECAYED[name](self.graph, self._decayed)
        self._decayed = None  # as large as the graph
        if name in _UNDECAYED:
            return _UNDECAYED[name](self.graph, self.graph.weights)
        assert isinstance(self.graph, Graph)
        forecast = Forecast.fit(self.graph.answers())
        overlap = build_adamic_adar(self.graph.weights, self.graph.strength, weighted=True)
        return CombinedScorer(overlap, forecast.activity, forecast.power)


def normalize_score_name(text: str) -> str:
    name = text.strip().lower()
    if name not in SCORES:
        raise UsageError(f"there is no score {text!r}", hint=f"choose from {', '.join(SCORES)}")
    return name
