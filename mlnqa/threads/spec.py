"""A model specification that provides the built-in predicates of threads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mlnqa.adapters.databases import extract_paths, is_database
from mlnqa.errors import RuleError, UsageError
from mlnqa.logic.lexical import STRING
from mlnqa.model.serialization import validate_strings
from mlnqa.model.spec import ModelSpec, ParsedRules, infer_declarations
from mlnqa.posts.limits import MAX_REPLIES
from mlnqa.predicates.decorator import Predicate
from mlnqa.utils.compression import get_content_suffix

_MAX_UNBLOCKED_REPLIES = 200  # rules over triples of replies take cubic time and memory
_THREAD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".xml")


@dataclass(frozen=True, kw_only=True)
class ThreadModelSpec(ModelSpec):
    """Adds thread support, unless `objects` defines another type of example."""

    max_replies: int | None = None
    all_pairs: bool = False

    def __post_init__(self) -> None:
        limit = self.max_replies
        if limit is not None and (not isinstance(limit, Integral) or limit < 1):
            raise UsageError(f"max_replies must be an integer of at least 1, not {limit!r}")

    @property
    def unblocked_reply_limit(self) -> int:
        """The most replies of a thread that is grounded as one network."""
        return self.max_replies or _MAX_UNBLOCKED_REPLIES

    @property
    def reply_limit(self) -> int:
        """The most replies of any thread."""
        return self.unblocked_reply_limit if self.all_pairs else self.max_replies or MAX_REPLIES

    def is_thread_data(self, data: Any) -> bool:
        """Return whether `data` is threads or thread files, without reading it."""
        if self.objects:
            return False
        if isinstance(data, Mapping):
            return "question" in data and not hasattr(data["question"], "columns")
        paths = extract_paths(data)
        databases = [path for path in paths if is_database(path)]
        if databases and any(get_content_suffix(path) in _THREAD_SUFFIXES for path in paths):
            raise UsageError("thread files and .db evidence cannot be given together")
        if databases or not paths:
            return not databases
        if get_content_suffix(paths[0]) in _THREAD_SUFFIXES:
            return True
        return self._mentions_post() and any(
            "post" in predicate.types for predicate in self.rule_file.program.predicates.values()
        )

    def get_built_in_predicates(self) -> Mapping[str, Predicate]:
        if self.objects:
            return {}
        from mlnqa.threads.evidence import get_built_in_predicates

        return get_built_in_predicates()

    def parse_source(self) -> ParsedRules:
        """Built-in predicates are offered only to rules that use some without declaring them.

        Rules that were not written for threads can then use any names.
        """
        own = infer_declarations(self.predicates.values(), self.objects or ["post"])
        try:
            return self.parse_rules(own)
        except RuleError:
            if self.objects or not self._mentions_post():
                raise
        return self.parse_rules(
            infer_declarations(
                {**self.get_built_in_predicates(), **self.predicates}.values(), ["post"]
            )
        )

    def validate_resources(self, used: Sequence[Predicate]) -> None:
        if self.resources:
            from mlnqa.threads.evidence.resource_names import check_resource_names

            check_resource_names(self.resources, used, self.predicates.values())

    def validate_metadata(self, metadata: Mapping[str, Any], supplied: Iterable[str]) -> None:
        if metadata:
            from mlnqa.threads.decoding.calibration import Calibration
            from mlnqa.threads.evidence.feature_versions import (
                check_feature_versions,
                get_feature_versions,
            )

            supported = get_feature_versions(self.rule_file.program, set(supplied))
            check_feature_versions(metadata, supported)
            Calibration.from_dict(metadata["calibration"])
            validate_strings(metadata["languages"] + metadata["labels"])
            if metadata["threads"].dtype != np.uint64:
                raise TypeError("metadata['threads'] must have dtype uint64")

    def _mentions_post(self) -> bool:
        """Whether the rules contain the name `post` outside comments and quoted strings."""
        code = (re.sub(STRING, "", statement.text) for statement in self.source.statements())
        return any(re.search(r"\bpost\b", text) for text in code)
