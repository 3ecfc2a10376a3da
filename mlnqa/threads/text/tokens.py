"""Tokenization of many texts into one columnar table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.logic.evidence import Symbols
from mlnqa.threads.text import english, japanese
from mlnqa.threads.text.clean import extract_urls, normalize_text, split_sentences
from mlnqa.threads.text.lexeme import Entity, Lexeme, PartOfSpeech

Codes = NDArray[np.int32]
_CHUNK_SIZE = 2000  # sentences; a token's line takes far more memory than its code
_MIN_PARALLEL_SENTENCES = 30_000  # below this, worker start-up costs more than it saves
_MAX_CACHED_SENTENCES = 50_000  # more than a batch of predictions has


@dataclass(frozen=True)
class Tokens:
    """A token table. Codes index `vocabulary.names` and are valid only within this instance."""

    texts: list[str]  # clean, with the word URL for each link
    urls: list[list[str]]  # per text
    sentences: list[str]
    sentence_text: Codes  # per sentence
    vocabulary: Symbols
    # Per token, in text order. `Lexeme` documents the last six fields.
    text: Codes
    sentence: Codes
    surface: Codes
    word: Codes
    lemma: Codes
    tag: Codes
    part: NDArray[np.int8]
    entity: NDArray[np.int8]

    @property
    def content(self) -> NDArray[np.bool_]:
        """The mask of tokens that are neither punctuation nor function words."""
        return self.part >= PartOfSpeech.NOUN

    def build_vocabulary_mask(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Return the mask of vocabulary entries that are in `names`."""
        mask = np.zeros(len(self.vocabulary), bool)
        codes = self.vocabulary.codes
        mask[[codes[name] for name in names if name in codes]] = True
        return mask

    def languages(self, group: NDArray[np.integer]) -> list[str]:
        """Return "ja", "en" or "und" (undetermined) for each group of texts.

        `group` is the group index of each text. Short groups are classified by script alone.
        """
        size = int(group.max(initial=-1)) + 1
        token_group = group[self.text]

        def count_tokens(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
            return np.bincount(token_group[mask], minlength=size)

        initials = np.array([ord(name[:1] or " ") for name in self.vocabulary.names], int)
        initial = initials[self.surface]
        is_word = (self.part != PartOfSpeech.PUNCTUATION) & (self.part != PartOfSpeech.NUMBER)
        words, latin = count_tokens(is_word), count_tokens(is_word & (initial < 128))
        kana = count_tokens((initial >= ord("ぁ")) & (initial <= ord("ヿ")))
        han = count_tokens((initial >= ord("一")) & (initial <= ord("鿿")))
        function_word_count = count_tokens(
            self.build_vocabulary_mask(english.FUNCTION_WORDS)[self.word]
        )
        short = words < 12
        is_japanese = (kana > np.maximum(function_word_count, words // 10)) | (
            short & (kana + han > latin)
        )
        is_ascii = np.array([name.isascii() for name in self.vocabulary.names], bool)[self.surface]
        is_telegraphic = (count_tokens(is_word & is_ascii) == words) & (
            function_word_count > (words - 6) / 5
        )
        is_english = (
            (function_word_count >= words / 5) | is_telegraphic | (short & (latin == words))
        )
        return np.select([is_japanese, is_english], ["ja", "en"], "und").tolist()


class _SentenceCache:
    """The token lines of the last texts analysed, whose sentences the digest reads again."""

    def __init__(self) -> None:
        self.replace_contents([], [], [], np.empty(0, np.int32))

    def replace_contents(
        self, sentences: list[str], lengths: list[int], lines: list[str], codes: Codes
    ) -> None:
        """`codes` indexes `lines` by token, and `lengths` has each sentence's token count."""
        spans = dict(zip(sentences, pairwise(accumulate(lengths, initial=0)), strict=True))
        self._contents = spans, lines, codes  # one assignment, which is thread-safe

    def tokenize(self, sentence: str) -> list[str]:
        """Return `tokenize_sentence(sentence)`."""
        spans, lines, codes = self._contents
        if (span := spans.get(sentence)) is None:
            return tokenize_sentence(sentence)
        return [lines[code] for code in codes[span[0] : span[1]].tolist()]


SENTENCE_CACHE = _SentenceCache()


@lru_cache(maxsize=100_000)
def get_lexeme(line: str) -> Lexeme:
    return japanese.build_lexeme(line) if "\t" in line else english.build_lexeme(line)


def analyze_texts(texts: Sequence[str], map_function: Callable[..., Iterable[Any]] = map) -> Tokens:
    """Tokenize `texts`, building one lexeme per distinct token.

    `map_function` has the signature of `map`, and may run in worker processes.
    """
    texts_and_urls = [extract_urls(normalize_text(text)) for text in texts]
    by_text = [split_sentences(text) for text, _ in texts_and_urls]
    sentences = list(chain.from_iterable(by_text))
    lines = Symbols()
    codes = [np.empty(0, np.int32)]
    lengths: list[int] = []
    parts = (
        sentences[start : start + _CHUNK_SIZE] for start in range(0, len(sentences), _CHUNK_SIZE)
    )
    for names, chunk_codes, counts in (
        map_function if len(sentences) > _MIN_PARALLEL_SENTENCES else map
    )(_encode_sentences, parts):
        codes.append(lines.encode(names)[chunk_codes])
        lengths += counts
    line = np.concatenate(codes)
    if len(sentences) <= _MAX_CACHED_SENTENCES:
        SENTENCE_CACHE.replace_contents(sentences, lengths, lines.names, line)
    sentence_text = np.repeat(np.arange(len(texts), dtype=np.int32), [len(s) for s in by_text])
    sentence = np.repeat(np.arange(len(sentences), dtype=np.int32), lengths)

    columns = list(zip(*map(get_lexeme, lines.names), strict=True)) or [()] * len(Lexeme._fields)
    vocabulary = Symbols()
    surface, word, lemma, tag = (vocabulary.encode(column)[line] for column in columns[:4])
    part, entity = (np.frombuffer(bytes(column), np.int8)[line] for column in columns[4:])
    # Sentence-initial capitalization in English does not indicate a named entity.
    is_sentence_start = np.diff(sentence, prepend=-1) > 0
    entity[is_sentence_start & (tag == vocabulary.codes.get("", -1)) & (entity == Entity.NAME)] = (
        Entity.NONE
    )
    return Tokens(
        [text for text, _ in texts_and_urls],
        [urls for _, urls in texts_and_urls],
        sentences,
        sentence_text,
        vocabulary,
        *(sentence_text[sentence], sentence, surface, word, lemma, tag, part, entity),
    )


def _encode_sentences(sentences: list[str]) -> tuple[list[str], Codes, list[int]]:
    """Return the distinct token lines, the code of each token, and the sentence lengths."""
    split, lines = list(map(tokenize_sentence, sentences)), Symbols()
    codes = lines.encode(list(chain.from_iterable(split)))
    return lines.names, codes, list(map(len, split))


def tokenize_sentence(sentence: str) -> list[str]:
    is_japanese = not sentence.isascii() and japanese.has_script(sentence)
    return japanese.tokenize(sentence) if is_japanese else english.tokenize(sentence)
