"""Link prediction between answerers: who will next answer the same question?"""

from mlnqa.links.activity import Activity
from mlnqa.links.api import build_graph, evaluate, predict, score_pairs
from mlnqa.links.graph import Graph
from mlnqa.links.history import History
from mlnqa.links.report import Evaluation
from mlnqa.links.scores import SCORES
from mlnqa.links.sources import read_activity

__all__ = [
    "SCORES",
    "Activity",
    "Evaluation",
    "Graph",
    "History",
    "build_graph",
    "evaluate",
    "predict",
    "read_activity",
    "score_pairs",
]
