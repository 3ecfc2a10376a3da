"""Context-independent token attributes."""

from enum import IntEnum
from typing import NamedTuple


class PartOfSpeech(IntEnum):
    """A coarse part of speech. English is not tagged: its content words are all NOUN."""

    PUNCTUATION = 0
    FUNCTION = 1
    NOUN = 2
    VERB = 3
    ADJECTIVE = 4
    ADVERB = 5
    NUMBER = 6


class Entity(IntEnum):
    """A named-entity type. UniDic does not separate organizations and products: both are NAME."""

    NONE = 0
    PERSON = 1
    PLACE = 2
    NAME = 3
    TIME = 4
    NUMBER = 5


class Lexeme(NamedTuple):
    surface: str
    word: str  # the orthographic base form or English stem, in lower case
    lemma: str  # the same for all spellings of a word: 玉ねぎ, タマネギ
    tag: str  # UniDic's part of speech and inflection; empty for English
    part: int
    entity: int
