"""Conversion between a model's state and the document in its file."""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlnqa.errors import MlnqaWarning, Span, UsageError
from mlnqa.logic import Source
from mlnqa.logic.evidence import Symbols
from mlnqa.logic.syntax import Declaration, Program
from mlnqa.logic.weights import RuleWeights, Weights
from mlnqa.model import archive
from mlnqa.model.state import FittedState, ModelState
from mlnqa.predicates.fit_steps import FitStateStore


def quantize_weights(weights: Weights, program: Program) -> Weights:
    """Return `weights` rounded to 36 bits, so that their sums are exact.

    The order in which the weights of constants add up depends on the other examples of a batch.
    """
    if not any(rule.plus for rule in program.rules):
        return weights
    # The weight of a real-valued feature has the inverse of its unit, so no one grid fits those.
    tables = {k: table for k, table in weights.rules.items() if not program.rules[k].factors}
    largest = max((np.abs(t.values).max(initial=0) for t in tables.values()), default=0)
    step = 2.0 ** (math.frexp(largest)[1] - 36)
    rounded = {
        index: RuleWeights(table.keys, np.round(table.values / step) * step)
        for index, table in tables.items()
        if not program.rules[index].fixed
    }
    return replace(weights, rules=weights.rules | rounded)


def serialize_model(model: ModelState) -> dict[str, Any]:
    program, fitted = model.program, model.fitted
    return {
        "source": model.spec.source.to_dict(),
        "dialect": model.spec.dialect,
        "query": list(fitted.query or model.spec.query) if model.spec.query else [],
        "closed": sorted(model.spec.rule_file.closed),
        "declarations": [
            [d.name, list(d.types), d.real] for d in model.spec.parsed_rules.declarations
        ],
        "supplied": list(fitted.called_predicates),
        "trained": model.trained,
        "weights": serialize_weights(model.weights, program),
        "states": fitted.fit_states.states,
        "notes": fitted.metadata,
    }


def load_model(
    create_state: Callable[..., ModelState], path: Path, options: dict[str, Any]
) -> ModelState:
    """Read the model at `path`. `create_state(source, **options)` builds its unfitted state."""
    document = archive.read_document(path)
    with archive.translate_read_errors(path):
        source = Source.from_dict(document["source"])
        stored = {"query": validate_strings(document["query"]), "dialect": document["dialect"]}
    if options.get("dialect") not in (None, stored["dialect"]):
        dialect_text = f"as {stored['dialect']}" if stored["dialect"] else "without a dialect"
        raise UsageError(f"this model was trained on rules read {dialect_text}", Span(str(path)))
    model = create_state(source, **stored | options)  # invalid options are not file errors
    with archive.translate_read_errors(path):
        rules = model.spec.parse_rules(
            [
                Declaration(str(name), validate_strings(types), real=bool(real))
                for name, types, real in document["declarations"]
            ],
            stored["query"],
        )
        all_closed = rules.rule_file.closed.union(validate_strings(document.get("closed", [])))
        rules = replace(rules, rule_file=replace(rules.rule_file, closed=all_closed))
        spec = replace(model.spec, rules_override=rules)
        model = replace(model, spec=spec, fitted=FittedState(trained=bool(document["trained"])))
        fitted = FittedState(
            deserialize_weights(document["weights"], model.program),
            FitStateStore(document["states"]),
            dict(document["notes"]),
            validate_strings(document["supplied"]),
            stored["query"],
            model.trained,
        )
        spec.validate_metadata(fitted.metadata, fitted.called_predicates)
    inferred = {name for name, p in model.program.predicates.items() if p.hidden or p.optional}
    closed = [
        name for name in stored["query"] if name in model.program.predicates.keys() - inferred
    ]
    if closed and not model.spec.dialect:
        message = (
            f"{path} was trained to infer {', '.join(closed)} too. Outside the query, unlisted "
            "atoms are false; to have them inferred, add their predicates to it"
        )
        warnings.warn(message, MlnqaWarning, stacklevel=3)
    return replace(model, fitted=fitted)


def serialize_weights(weights: Weights, program: Program) -> dict[str, Any]:
    """Return `weights` as a document, omitting zeros and the symbols that only they use."""
    tables = {}
    for index, table in sorted(weights.rules.items()):
        if index >= len(program.rules):
            continue  # a rule that a dialect generated from the evidence; its weight is fixed
        keep_mask = (table.values != 0) | (table.keys.shape[1] == 0)
        tables[index] = RuleWeights(table.keys[keep_mask], table.values[keep_mask])
    codes = [table.keys.ravel() for table in tables.values()]
    used = np.flatnonzero(np.bincount(np.concatenate([np.empty(0, np.int32), *codes])))
    new_codes = np.zeros(len(weights.symbols), np.int32)
    new_codes[used] = np.arange(len(used))
    names = _build_rule_keys(program)
    return {
        "symbols": [weights.symbols.names[code] for code in used.tolist()],
        "constants": {name: list(members) for name, members in weights.constants.items()},
        "scale": weights.scale,
        "rules": [
            {
                "text": names[index][0],
                "occurrence": names[index][1],
                "keys": new_codes[table.keys].T,  # column-major order compresses better
                "values": table.values,
            }
            for index, table in tables.items()
        ],
    }


def deserialize_weights(document: dict[str, Any], program: Program) -> Weights:
    """Raise `ValueError`, `LookupError` or `TypeError` if `document` does not match `program`."""
    symbols = Symbols(validate_strings(document["symbols"]))
    indices = {name: index for index, name in enumerate(_build_rule_keys(program))}
    tables = {}
    for entry in document["rules"]:
        index = indices[entry["text"], entry["occurrence"]]
        keys = np.ascontiguousarray(entry["keys"].astype(np.int32, casting="safe").T)
        values = entry["values"].astype(float, casting="safe")
        if (
            values.ndim != 1
            or keys.shape != (len(values), len(program.rules[index].plus))
            or not (np.abs(values) < 1e100).all()
            or not ((keys >= 0) & (keys < len(symbols))).all()
        ):
            raise ValueError("the weight arrays do not match their rule")
        tables[index] = RuleWeights(keys, values)
    constants = {name: validate_strings(members) for name, members in document["constants"].items()}
    if not 0 < (scale := float(document.get("scale", 1.0))) < math.inf:
        raise ValueError("scale must be positive")
    return Weights(symbols, tables, constants, scale)


def validate_strings(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not set(map(type, value)) <= {str}:
        raise TypeError("not a list of strings")
    return tuple(value)


def _build_rule_keys(program: Program) -> list[tuple[str, int]]:
    """Return `(text, occurrence)` for each rule: a key that is independent of rule order."""
    seen: Counter[str] = Counter()
    names = []
    for rule in program.rules:
        names.append((rule.text, seen[rule.text]))
        seen[rule.text] += 1
    return names
