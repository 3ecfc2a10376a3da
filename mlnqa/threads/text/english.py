"""English tokenization and stemming, also applied to ASCII tokens in Japanese text."""

import re
import threading

import Stemmer

from mlnqa.threads.text.lexeme import Entity, Lexeme, PartOfSpeech

tokenize = re.compile(
    # The leading space and the first alternative only save time: they avoid failed matches.
    r" ?+([A-Za-z]++(?![\w'])|\d+(?:[.,:]\d+)+"
    r"|(?i:\w+(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b)|\w+|\S)"
).findall

_FUNCTION_WORDS = """
    a about above after again against all also am an and another any are as at be because been
    before being below between both but by ca can cannot could did do does doing down during each
    either else even ever every few for from had has have having he her here hers herself him
    himself his how i if in into is it its itself just may me might mine more most much must my
    myself neither no nor not of off on once only onto or other our ours out over own quite rather
    same shall she should since so some such than that the their theirs them themselves then there
    these they this those though through to too u under until up upon ur us very was we were what
    when where whether which while who whom whose why will with within without wo would yet you
    your yours yourself 's 'm 're 've 'd 'll"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_TIMES = """
    january february april june july august september october november december monday tuesday
    wednesday thursday friday saturday sunday today tomorrow yesterday tonight"""
_TIME_WORDS = frozenset(_TIMES.split())
_NEGATIONS = {"n't", "cannot", "dont", "doesnt", "didnt", "isnt", "cant", "wont"}
_stemmer, _stemmer_lock = Stemmer.Stemmer("english", 0), threading.Lock()  # not thread-safe


def build_lexeme(surface: str) -> Lexeme:
    word = surface.lower()
    word = "not" if word in _NEGATIONS else word
    if word in FUNCTION_WORDS:
        return Lexeme(surface, word, word, "", PartOfSpeech.FUNCTION, Entity.NONE)
    if not any(map(str.isalnum, word)):
        return Lexeme(surface, word, word, "", PartOfSpeech.PUNCTUATION, Entity.NONE)
    if word[0].isdigit():
        return Lexeme(surface, word, word, "", PartOfSpeech.NUMBER, Entity.NUMBER)
    entity = Entity.NONE
    if word in _TIME_WORDS:
        entity = Entity.TIME
    elif word != surface and len(word) > 1 and surface != "URL":
        entity = Entity.NAME
    with _stemmer_lock:
        stem = _stemmer.stemWord(word)
    return Lexeme(surface, stem, stem, "", PartOfSpeech.NOUN, entity)
