"""Japanese tokenization with MeCab and UniDic."""

import re
import threading
from functools import cache
from typing import Any

from mlnqa.threads.text import english
from mlnqa.threads.text.lexeme import Entity, Lexeme, PartOfSpeech

has_script = re.compile("[ぁ-ヿ一-鿿]").search

# MeCab prints each token as a line, which is three times as fast as asking its nodes for their
# features, and leaves nothing to be read after the tagger has moved on.
_KNOWN_TOKEN_FORMAT = r"%m\t%f[10]\t%f[7]\t%f[0]-%f[1]-%f[2]-%f[5]\n"
_UNKNOWN_TOKEN_FORMAT = r"%m\t%m\t%m\t%f[0]-%f[1]-%f[2]-\n"
_PARTS_OF_SPEECH = {
    "名詞": PartOfSpeech.NOUN,
    "動詞": PartOfSpeech.VERB,
    "形容詞": PartOfSpeech.ADJECTIVE,
    "形状詞": PartOfSpeech.ADJECTIVE,
    "副詞": PartOfSpeech.ADVERB,
}
_ENTITY_TYPES = {"人名": Entity.PERSON, "地名": Entity.PLACE}
_LIGHT_WORDS = {"事", "物", "為", "所", "方", "時", "訳", "筈", "言う", "思う", "そう", "どう"}
_TIME_WORDS = {
    "今日",
    "明日",
    "昨日",
    "朝",
    "昼",
    "夜",
    "春",
    "夏",
    "秋",
    "冬",
    "週末",
    "午前",
    "午後",
}
_tagger_lock = threading.Lock()  # a tagger reuses its output buffer


@cache
def _load_tagger() -> Any:
    """One per process: each tagger maps the 248 MB dictionary, and never unmaps it."""
    import fugashi
    import unidic_lite

    directory = unidic_lite.DICDIR
    return fugashi.GenericTagger(
        f'-r "{directory}/mecabrc" -d "{directory}" -O "" -E "" '
        f'-F "{_KNOWN_TOKEN_FORMAT}" -U "{_UNKNOWN_TOKEN_FORMAT}"'
    )


def tokenize(sentence: str) -> list[str]:
    """Return one MeCab output line per token of `sentence`, as input to `build_lexeme`."""
    with _tagger_lock:
        lines = _load_tagger().parse(sentence)
    return lines.split("\n") if lines else []


def build_lexeme(line: str) -> Lexeme:
    surface, word, lemma, tag = line.split("\t")
    if surface.isascii() or not any(map(str.isalnum, surface)):
        return english.build_lexeme(surface)._replace(tag=tag)
    word, lemma = word or surface, lemma.partition("-")[0] or surface
    major, minor, kind, _ = tag.split("-", 3)
    part, entity = _PARTS_OF_SPEECH.get(major, PartOfSpeech.FUNCTION), Entity.NONE
    if minor == "数詞":
        part, entity = PartOfSpeech.NUMBER, Entity.NUMBER
    elif minor == "固有名詞":
        entity = _ENTITY_TYPES.get(kind, Entity.NAME)
        lemma = word  # UniDic's is the reading, which different names share
    elif minor in ("非自立可能", "助動詞語幹") or lemma in _LIGHT_WORDS:
        part = PartOfSpeech.FUNCTION
    elif lemma in _TIME_WORDS:
        entity = Entity.TIME
    return Lexeme(surface, word.lower(), lemma.lower(), tag, part, entity)
