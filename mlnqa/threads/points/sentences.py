"""The sentences that a post's author wrote, as verbatim substrings, and their terms."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from operator import add

from mlnqa.threads.text import PartOfSpeech, japanese, normalize_text
from mlnqa.threads.text.tokens import SENTENCE_CACHE, get_lexeme

MAX_TEXT_LENGTH = 6000  # characters of a post that are searched for points
MAX_QUOTATION_LENGTH = 240
_OPENING_LENGTH = 4  # sentences
LINK = re.compile(r" ?\(?(?:https?://|www\.)[!-~]+")
_MINUS_SIGN = r"(?<![A-Za-z0-9.%)-])[-−](?=\d)"  # not the hyphen of "COVID-19" or "6-8"
NUMBER = rf"(?:{_MINUS_SIGN})?\d+(?:[.,:/]\d+)*"
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# Symbols that distinguish terms, but that the tokenizer would split off as punctuation.
_SYMBOL = re.compile(rf"{_MINUS_SIGN}|(?<=[Cc])(?:\+\+|#)")
_SYMBOL_NAMES = {"-": "minus", "−": "minus", "++": "plusplus", "#": "sharp"}
LIST_MARKER = re.compile(r"\s*(?:[-*+•]\s+|[・●■①-⑳]\s*|\d{1,2}(?:\.\s+|\)\s*|-\s+))")
_SENTENCE_END = re.compile(
    r"([。！？.!?])(?:(?<=[。！？])(?![。！？」』）)])"
    r"|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|cf|Jr)\.)(?<!\b(?:e\.g|i\.e|Mrs)\.)\s+)"
)
_SIGNATURE = re.compile(r"\s(?:-{6,}|_{6,})(?![-_|])(?=[^|]{0,160}$)")
_WORD = re.compile(r"\w").search
_FILLER = re.compile(
    r"(?:hi|hello|hey|dear|welcome|thanks?|thank you|thx|cheers|regards|good luck|best of luck"
    r"|hope (?:this|that|it)|i hope (?:this|that|it)|lol|ha(?:ha)+|hm+|wow|oh|ok(?:ay)?|well|sorry"
    r"|edit|update|source|disclaimer|personally(?=\W*$)|i agree|agreed?|just my)\b.{0,22}$"
    r"|edit\b.{0,40}\b(?:gold|thanks?|typos?|spelling|formatting)\b"
    r"|.{0,25}\b(?:good|great|interesting|nice|excellent|tough) question\b.{0,20}$"
    r"|.{0,12}(?:こんにちは|こんばんは|はじめまして|ありがとう|参考まで|参考になれば|頑張って|がんばって"
    r"|お大事に|失礼します).{0,12}$",
    re.I,
)
_CONCLUSION = re.compile(
    r"\W*(?:tl;? ?dr|in short|short answer|the short|in summary|to summari[sz]e|bottom line"
    r"|in conclusion|the answer is|結論)",
    re.I,
)
_ADVICE = re.compile(
    r"\b(?:recommend|suggest|should|try|best|you (?:can|could|need|want|have to)|i would|i'd"
    r"|because|the (?:reason|key|problem))\b"
    r"|おすすめ|オススメ|お勧め|ください|ましょう|(?:方|ほう)が|と思い",
    re.I,
)
_PREAMBLE = re.compile(
    r"\W*(?:i(?:'m| am) (?:not|no|an?)|i (?:don't|do not|can't) (?:know|have|speak)"
    r"|there are (?:a few|a couple|several|many|two|three|a lot|a number)|it depends\W*$"
    r"|(?:as|like) (?:\w+ ){1,3}(?:said|mentioned)\W*$|let(?:'s| me)|here(?:'s| is| are))",
    re.I,
)
_NEGATIONS = frozenset({"not", "no", "never", "avoid", "nothing", "ない", "無い", "ず", "ぬ"})
# Stems that are frequent in any topic, so that sharing them is no evidence of a shared point.
_GENERIC_WORDS = """
    get got go goe make made take use thing think know like want need say said see look tri way
    well realli actual probabl mayb peopl one two lot good great best better time someth anyth
    everyth someon anyon everyon still alway usual general pretti bit littl mani find found give
    come put seem sure mean agre recommend suggest answer question yes yeah pleas thank url etc
    imag thumb list first step year wo ca
    howev exampl person definit certain kind sort ll ve im don lol guy right hope help
    良い 自分 私 下さる 感じ 本当 場合 御 勧め"""
_GENERIC_TERMS = frozenset(_GENERIC_WORDS.split())


@lru_cache(maxsize=8192)
def split_own_sentences(text: str) -> tuple[str, ...]:
    """Return the sentences of `text`, without quoted lines, list markers, links and signature."""
    sentences = []
    text = text[:MAX_TEXT_LENGTH]
    if "------" in text or "______" in text:
        text = _SIGNATURE.split(text)[0] or text
    for line in text.splitlines():
        if line.lstrip().startswith((">", "＞")):
            continue
        marker = LIST_MARKER.match(line)
        # `_SENTENCE_END` captures the terminator, which is faster to search than a lookbehind.
        parts = _SENTENCE_END.split(line[marker.end() :] if marker else line)
        for sentence in map(add, parts[::2], [*parts[1::2], ""], strict=True):
            if _WORD(replace_links(sentence, "")):
                sentences.append(sentence.strip())
    return tuple(sentences)


def has_link(text: str) -> bool:
    """Return whether `LINK` may match in `text`. This is much faster than searching."""
    return "://" in text or "www." in text


def replace_links(text: str, replacement: str | Callable[[re.Match[str]], str]) -> str:
    return LINK.sub(replacement, text) if has_link(text) else text


def is_question(sentence: str) -> bool:
    return sentence.rstrip("!！\"') ").endswith(("?", "？", "ですか。", "ますか。", "でしょうか。"))


def is_filler(sentence: str) -> bool:
    """Return whether `sentence` is a greeting, thanks or other formula without content."""
    return len(sentence) < 70 and bool(_FILLER.match(sentence))


def is_conclusion(sentence: str) -> bool:
    return bool(_CONCLUSION.match(sentence))


@lru_cache(maxsize=8192)
def find_main_sentence(sentences: tuple[str, ...]) -> int:
    """Return the index of the sentence most likely to state the answer. `sentences` is nonempty."""

    def compute_score(index: int) -> float:
        sentence = sentences[index]
        return (
            -0.8 * min(index, 4) ** 0.7
            + 4 * is_conclusion(sentence)
            + 0.9 * bool(_ADVICE.search(sentence))
            - 4 * is_filler(sentence)
            - 2 * is_question(sentence)
            - 1.5 * bool(_PREAMBLE.match(sentence))
            - 1.0 * sentence.endswith((":", "："))
        )

    indices = [i for i, text in enumerate(sentences) if i < _OPENING_LENGTH or is_conclusion(text)]
    return max(indices, key=compute_score) if sentences[1:] else 0


def quote_sentence(sentence: str) -> str:
    """Return a substring of `sentence` with no link and at most `MAX_QUOTATION_LENGTH` long."""
    text = (max(LINK.split(sentence), key=len) if has_link(sentence) else sentence).strip()
    if len(text) <= MAX_QUOTATION_LENGTH:
        return text
    end = text.rfind(" ", MAX_QUOTATION_LENGTH // 2, MAX_QUOTATION_LENGTH)
    return text[: end if end > 0 else MAX_QUOTATION_LENGTH]


def fold_text(text: str) -> str:
    """Return `text` in NFKC and lower case, without apostrophes and thousands separators."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "").replace("'", "")
    return _remove_thousands_separators(text.replace("−", "-"))


def _remove_thousands_separators(text: str) -> str:
    return _THOUSANDS_SEPARATOR.sub("", text) if "," in text else text


@lru_cache(maxsize=32_768)  # holds the claims of 5,000 replies, which each round reads again
def extract_terms(sentence: str) -> tuple[tuple[str, ...], bool]:
    """Return the distinct content lemmas of `sentence`, and whether it contains a negation."""
    text = _remove_thousands_separators(normalize_text(replace_links(sentence, " ")[:500]))
    if any(map(text.__contains__, _SYMBOL_NAMES)):
        text = _SYMBOL.sub(lambda match: _SYMBOL_NAMES[match[0]], text)
    tokens = SENTENCE_CACHE.tokenize(text)
    terms = dict.fromkeys(map(_get_term, tokens))
    return tuple(filter(None, terms)), None in terms


@lru_cache(maxsize=100_000)
def _get_term(token: str) -> str | None:
    """Return the lemma of a content `token`, None for a negation, and "" for any other."""
    lexeme = get_lexeme(token)
    if lexeme.word in _NEGATIONS:
        return None
    is_term = lexeme.part >= PartOfSpeech.NOUN and lexeme.lemma not in _GENERIC_TERMS
    return lexeme.lemma if is_term else ""


def collect_terms(text: str) -> set[str]:
    """Return the content lemmas of the sentences of `text` that are not quoted."""
    return {term for sentence in split_own_sentences(text) for term in extract_terms(sentence)[0]}


def count_words(text: str) -> int:
    """Return the whitespace-separated word count; two Japanese characters count as one word."""
    words = text.split()
    if text.isascii() or not japanese.has_script(text):
        return len(words)
    return sum((len(word) + 1) // 2 if japanese.has_script(word) else 1 for word in words)
