"""Keeps rare tokens, such as names and phone numbers, out of trained models."""

from collections.abc import Container

import numpy as np

from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights

MIN_THREAD_COUNT = 3  # training threads that must contain a token for a model to store it
_TOKEN_PREDICATES = ("unigram", "bigram", "lastunigram")  # their last argument is text


def drop_rare_tokens(
    evidence: Evidence, program: Program, user_predicates: Container[str], weights: Weights
) -> None:
    """Remove the training facts that would give a rare token its own weight.

    Tokens that `weights`, the model of a warm start, already has are kept. So are those of
    a type without `+` variables, since no weight is keyed by them.
    """
    weighted_types = {rule.types[name] for rule in program.rules for name in rule.plus}
    symbol_count = len(evidence.symbols)
    stored = {
        weights.symbols.names[code]
        for table in weights.rules.values()
        for code in np.unique(table.keys[table.values != 0]).tolist()
    }
    is_stored = np.array([symbol in stored for symbol in evidence.symbols.names])
    for name in _TOKEN_PREDICATES:
        facts = evidence.facts.get(name)
        if facts is None or name in user_predicates:
            continue
        if program.predicates[name].types[-1] not in weighted_types:
            continue
        thread, token = facts.rows[:, 0].astype(np.int64), facts.rows[:, -1]
        occurrences = np.unique(thread * symbol_count + token) % symbol_count
        is_kept = np.bincount(occurrences, minlength=symbol_count) >= MIN_THREAD_COUNT
        is_kept |= is_stored
        evidence.facts[name] = Facts(facts.rows[is_kept[token]], facts.values[is_kept[token]])
