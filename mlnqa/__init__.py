"""Markov logic for Python, and a reader of Q&A threads built on it."""

import importlib
from typing import TYPE_CHECKING

# Each name is imported on first use, so that a command starts quickly.
_EXPORTS = {
    "Atoms": "mlnqa.predicates.batch",
    "Batch": "mlnqa.predicates.batch",
    "classifier_predicate": "mlnqa.threads.evidence.classifier",
    "CrossFitted": "mlnqa.predicates.fit_steps",
    "Mention": "mlnqa.threads.points.mention",
    "mine_rules": "mlnqa.mining.api",
    "MlnqaError": "mlnqa.errors",
    "MlnqaWarning": "mlnqa.errors",
    "Model": "mlnqa.estimator",
    "Prediction": "mlnqa.adapters.results",
    "Names": "mlnqa.predicates.batch",
    "Post": "mlnqa.posts.thread",
    "Relation": "mlnqa.posts.thread",
    "Thread": "mlnqa.posts.thread",
    "learned": "mlnqa.predicates.fit_steps",
    "llm_predicate": "mlnqa.llm.predicate",
    "predicate": "mlnqa.predicates.decorator",
    "read_threads": "mlnqa.posts",
    "write_threads": "mlnqa.posts",
    "parse_thread": "mlnqa.posts",
    "Result": "mlnqa.threads.views.result",
    "View": "mlnqa.threads.views",
}
_PACKAGES = ("links", "nn")
__all__ = sorted(_EXPORTS)


__version__: str

if TYPE_CHECKING:  # type checkers see these names only, so they reject misspelled ones
    from mlnqa import links as links
    from mlnqa import nn as nn
    from mlnqa.adapters.results import Prediction as Prediction
    from mlnqa.errors import MlnqaError as MlnqaError
    from mlnqa.errors import MlnqaWarning as MlnqaWarning
    from mlnqa.estimator import Model as Model
    from mlnqa.llm.predicate import llm_predicate as llm_predicate
    from mlnqa.mining.api import mine_rules as mine_rules
    from mlnqa.posts import parse_thread as parse_thread
    from mlnqa.posts import read_threads as read_threads
    from mlnqa.posts import write_threads as write_threads
    from mlnqa.posts.thread import Post as Post
    from mlnqa.posts.thread import Relation as Relation
    from mlnqa.posts.thread import Thread as Thread
    from mlnqa.predicates.batch import Atoms as Atoms
    from mlnqa.predicates.batch import Batch as Batch
    from mlnqa.predicates.batch import Names as Names
    from mlnqa.predicates.decorator import predicate as predicate
    from mlnqa.predicates.fit_steps import CrossFitted as CrossFitted
    from mlnqa.predicates.fit_steps import learned as learned
    from mlnqa.threads.evidence.classifier import classifier_predicate as classifier_predicate
    from mlnqa.threads.points.mention import Mention as Mention
    from mlnqa.threads.views import View as View
    from mlnqa.threads.views.result import Result as Result
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name in _PACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _EXPORTS:
            raise AttributeError(f"module 'mlnqa' has no attribute {name!r}")
        return getattr(importlib.import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "links"]  # introspection reads each name, and `nn` needs an extra
