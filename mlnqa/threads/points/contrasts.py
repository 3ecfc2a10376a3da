"""Sentences that are worded alike but give different answers, such as 6 and 12 minutes."""

import re
from functools import lru_cache
from typing import NamedTuple

from mlnqa.threads.points.sentences import NUMBER, extract_terms, fold_text, replace_links

_NUMBER_WORDS = "two three four five six seven eight nine ten eleven twelve"  # "one" is a pronoun
_DIGITS_BY_NUMERAL = {
    **{word: str(value) for value, word in enumerate(_NUMBER_WORDS.split(), 2)},
    **{kanji: str(value) for value, kanji in enumerate("一二三四五六七八九", 1)},
}
_LITERAL = re.compile(
    rf"{NUMBER}|\b(?:{'|'.join(_NUMBER_WORDS.split())})\b"
    r"|[一二三四五六七八九](?=[十百千万分時日年円回歳個])"
    r"|(?<![a-z0-9°])c(?:\+\+|#|(?![a-z]))"
)


class Signature(NamedTuple):
    literals: frozenset[str]  # the numbers, and the names C, C++ and C#
    terms: frozenset[str]  # the other content lemmas
    is_negated: bool


@lru_cache(maxsize=32_768)
def compute_signature(sentence: str) -> Signature:
    terms, is_negated = extract_terms(sentence)
    text = fold_text(replace_links(sentence, " "))
    literals = frozenset(_DIGITS_BY_NUMERAL.get(found, found) for found in _LITERAL.findall(text))
    if literals:
        terms = extract_terms(_LITERAL.sub(" ", text))[0]
    return Signature(literals, frozenset(terms), is_negated)


def has_different_literals(first: Signature, second: Signature, asks_for_quantity: bool) -> bool:
    """Return whether each sentence has a literal that the other lacks, and that is the answer.

    Unless the question `asks_for_quantity`, a literal is the answer only if nothing else differs.
    """
    is_nested = first.literals <= second.literals or second.literals <= first.literals
    return not is_nested and (asks_for_quantity or first.terms == second.terms)


def is_negation(first: Signature, second: Signature) -> bool:
    """Return whether the sentences have the same content words, and exactly one is negated."""
    is_same_content = (first.terms, first.literals) == (second.terms, second.literals)
    return first.is_negated != second.is_negated and is_same_content and bool(first.terms)
