"""Keyphrases: a few words that are one reply's whole answer, and that other replies repeat."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlnqa.posts.thread import Post
from mlnqa.threads.points import names
from mlnqa.threads.points.mention import Mention, count_people
from mlnqa.threads.points.sentences import (
    collect_terms,
    count_words,
    extract_terms,
    find_main_sentence,
    is_question,
    replace_links,
    split_own_sentences,
)

type Terms = tuple[str, ...]

_MAX_TERMS = 3
_MAX_ANSWER_WORDS = 6
_MAX_SENTENCE_WORDS = 30  # in a longer sentence, a keyphrase is mostly incidental
_MAX_REPLY_WORDS = 60  # so is a single term in a longer reply
_MAX_GAP_WORDS = 2  # function words inside a keyphrase
_MIN_PEOPLE = 3  # 2 for a keyphrase of several terms that is a whole sentence
_CLAUSE_END = re.compile(r"[,;(、]|\.\.")
_ATTRIBUTION = re.compile(r"\s[-–—]|[-–—][\sA-Z]|\sby\s")  # a title with its artist
_MODIFIER = re.compile(r"(?:ly|ed|ful|est|ous)$")


def find_keyphrases(question: Post, replies: Sequence[Post]) -> list[Mention]:
    """Return a mention, with its terms as `key`, for each keyphrase in each of `replies`."""
    topic_terms = collect_terms(f"{question.title}\n{question.text}")
    sentences = {}
    for reply in replies:
        if own := split_own_sentences(reply.text):
            sentence = replace_links(own[find_main_sentence(own)], "\n")
            if not is_question(sentence) and count_words(sentence) <= _MAX_SENTENCE_WORDS:
                sentences[reply.id] = sentence
    candidates = {
        terms
        for sentence in sentences.values()
        for terms in _iter_candidates(sentence)
        if 0 < len(terms) <= _MAX_TERMS and topic_terms.isdisjoint(terms)
    }
    posts = {reply.id: reply for reply in replies}
    occurrences: dict[Terms, dict[str, str]] = defaultdict(dict)
    for reply_id, sentence in sentences.items() if candidates else ():
        for terms, text in _iter_occurrences(sentence, candidates):
            if terms[1:] or count_words(posts[reply_id].text) <= _MAX_REPLY_WORDS:
                occurrences[terms].setdefault(reply_id, text)
    mentions: list[Mention] = []
    consumed: set[tuple[str, str]] = set()  # "plum juice" is not also counted as "juice"
    for terms in sorted(occurrences, key=len, reverse=True):
        texts = {
            k: text for k, text in occurrences[terms].items() if (k, terms[-1]) not in consumed
        }
        is_whole = any(extract_terms(sentences[k])[0] == terms for k in texts)
        minimum = 2 if is_whole and terms[1:] else _MIN_PEOPLE
        if count_people([posts[k] for k in texts]) >= minimum:
            mentions += [
                Mention(k, text, f"phrase {terms}", kind="name") for k, text in texts.items()
            ]
            consumed.update((k, term) for k in texts for term in terms)
    return mentions


def _iter_candidates(sentence: str) -> Iterator[Terms]:
    """Yield the terms of each short answer in `sentence`, and those of its head noun."""
    if _ATTRIBUTION.search(sentence):
        return
    is_short = count_words(sentence) <= _MAX_ANSWER_WORDS
    clause = sentence if is_short else _CLAUSE_END.split(sentence)[0]
    terms, is_negated = extract_terms(clause)
    if count_words(clause) > _MAX_ANSWER_WORDS or is_negated:
        return
    if terms[1:]:
        yield terms
    for item in names.split_name_list(sentence) if is_short else ():
        words = names.build_name_key(item)
        if len(words) > 1 and extract_terms(item)[0][1:]:
            yield extract_terms(item)[0]
        is_common_noun = len(words) == 1 or (
            len(words) == 2 and item[1:].islower() and words[0].isalpha()
        )
        if is_common_noun and not _MODIFIER.search(words[-1]):
            yield extract_terms(words[-1])[0]


def _iter_occurrences(sentence: str, candidates: set[Terms]) -> Iterator[tuple[Terms, str]]:
    """Yield each of `candidates` that `sentence` contains and does not reject, with its text."""
    if not any(terms in candidates for terms in _iter_ngrams(extract_terms(sentence)[0])):
        return
    tokens = [(t, term) for t in names.TOKEN.finditer(sentence) for term in extract_terms(t[0])[0]]
    for index, (first, _) in enumerate(tokens):
        terms: Terms = ()
        for last, term in tokens[index : index + _MAX_TERMS]:
            terms += (term,)
            text = sentence[first.start() : last.end()]
            if (
                terms in candidates
                and "\n" not in text
                and count_words(text) <= len(terms) + _MAX_GAP_WORDS
                and not names.is_excluded(sentence, first.start(), last.end())
            ):
                yield terms, text


def _iter_ngrams(terms: Terms) -> Iterator[Terms]:
    for start in range(len(terms)):
        for length in range(1, _MAX_TERMS + 1):
            yield terms[start : start + length]
