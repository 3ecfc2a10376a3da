"""The built-in thread predicates, by evidence source.

A source is a module in `SOURCES` that defines predicates and `FEATURE_VERSION`. All sources are
imported whenever a model runs, so they import heavy dependencies lazily.
"""

import importlib
from functools import cache
from types import ModuleType

from mlnqa.predicates.decorator import Predicate, find_predicates

# Model files store each source's feature version under these names.
SOURCES = {
    "default": "lexical.predicates",
    "filler": "filler",
    "llm": "llm.predicates",
    "neural": "neural.predicates",
    "paper": "paper.predicates",
    "proximity": "proximity",
    "scores": "score_files",
    "short": "short_answers",
    "tree": "reply_tree",
}


@cache
def import_sources() -> dict[str, ModuleType]:
    """Return the evidence sources, by module name."""
    return {name: importlib.import_module(f"{__name__}.{path}") for name, path in SOURCES.items()}


@cache
def get_built_in_predicates() -> dict[str, Predicate]:
    found: dict[str, Predicate] = {}
    for module in import_sources().values():
        for predicate in find_predicates(module):
            if found.setdefault(predicate.name, predicate) is not predicate:
                raise ImportError(f"two built-in predicates are named {predicate.name}")
    return found
