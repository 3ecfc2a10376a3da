"""The part of a reply that a digest shows."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import log1p

from mlnqa.posts.thread import Post
from mlnqa.threads.points.mention import is_nested
from mlnqa.threads.points.sentences import (
    collect_terms,
    count_words,
    extract_terms,
    find_main_sentence,
    is_filler,
    is_question,
    replace_links,
    split_own_sentences,
)
from mlnqa.threads.points.stances import find_verdict

_MAX_DEPENDENT_WORDS = 12
_MIN_CLAUSE_LENGTH = 40  # characters; a shorter part of a sentence is not shown
_MIN_FILL = 0.45  # of the target length; a shorter excerpt takes the next sentence even if cut
_MAX_SCORE_GAP = 3.0  # below the best sentence
_ADJACENCY_BONUS = 0.6  # for the sentence after a selected one
_COMPLETION_BONUS = 5.0  # for such a sentence if it starts with a contrast or follows a colon
_ANAPHORA = re.compile(
    r"(?:\S+ ){0,3}?(?:this|that|these|those|it|he|she|they|yes|yeah|no|nope|agreed?|same|exactly"
    r"|wrong|true)\b|.{0,6}(?:それ|これ|その|同感|同意|違い)",
    re.I,
)
_CONTRAST = re.compile(
    r"\b(?:but|however|that said|instead|unfortunately|except)\b|しかし|ただし?、|^でも|^ですが"
    r"|(?<=[すたんだ]が、)|(?<=けど、)",
    re.I,
)
_CONTINUATION = re.compile(
    r"\W*(?:(?:this|that|these|those|it|they|he|she|then|and|which|or)\b|それ|これ|そう)", re.I
)
# The weights, here and in `_score_sentences`, are the rounded log odds of a logistic regression for
# "states a point" on the training threads of labels/. The Japanese cues are translations.
_CUE_WEIGHTS = {
    re.compile(pattern, re.I): weight
    for pattern, weight in {
        r"^\W*(?:so|therefore|thus|overall|basically|ultimately|in general|in the end|in short"
        r"|tl;?dr)\b|^(?:なので|ですから|だから|つまり|結局|結論)": 0.7,
        r"^\W*(?:just |simply |always )?(?:use|try|don'?t|do not|make|keep|take|get|go|give|put|add"
        r"|ask|check|start|avoid|consider|find|write|buy|call|focus|let|be|have)\b"
        r"|ください|下さい|ましょう": 0.8,
        r"\b(?:recommend|suggest|advi[cs]e|best|key|answer|solution|should|i would|i'd)\b"
        r"|おすすめ|オススメ|お勧め|(?:方|ほう)が|べき": 0.7,
        r"\byour?\b": 0.25,
        r"^\W*(?:for (?:example|instance)|e\.g|note|see|edit|source|p\.?s|from|according)\b"
        r"|^(?:[(\"“（]|追記|例えば|たとえば|ちなみに)": -0.9,
        r"[:：]$": -0.7,
        f"^{_CONTINUATION.pattern}": -0.25,
    }.items()
}


class ExcerptSelector:
    """Prefers the sentences that share terms with `question` and with other `replies`."""

    def __init__(self, question: Post, replies: Sequence[Post]) -> None:
        self._question, self._replies = question, replies

    @cached_property
    def question_terms(self) -> set[str]:
        asked = " ".join(filter(is_question, split_own_sentences(self._question.text)))
        return collect_terms(self._question.title or asked or self._question.text)

    @cached_property
    def shared_terms(self) -> set[str]:
        counts = Counter(term for reply in self._replies for term in collect_terms(reply.text))
        return {term for term, count in counts.items() if count > 1}

    def select_excerpt(self, post: Post, max_length: int, target_length: int | None = None) -> str:
        """Return at most `max_length` characters of the sentences that state the points of `post`.

        Quoted lines and URLs are omitted, unless `post` has nothing else. "..." marks a gap.
        A lower `target_length` is exceeded only to complete the main sentence or to contrast it.
        """
        target_length = min(target_length or max_length, max_length)
        sentences = split_own_sentences(post.text)
        if not sentences:
            return _truncate_text(" ".join((post.text or post.code).split()), max_length)
        texts = [" ".join(replace_links(s, _replace_link).split()) for s in sentences]
        selected = {i: text for i, text in enumerate(texts) if not is_filler(text)} or {0: texts[0]}
        if len(_join_sentences(selected)) > target_length:
            scores = self._score_sentences(post, sentences)
            candidates = {index: scores[index] for index in selected}
            selected = _select_sentences(texts, candidates, target_length, max_length)
        excerpt = _join_sentences(selected)
        if post.code and len(excerpt) < max_length * 0.6:
            excerpt += f" [code: {' '.join(post.code.split())}]"
        return _truncate_text(excerpt, max_length)

    def _score_sentences(self, post: Post, sentences: tuple[str, ...]) -> list[float]:
        main_index, verdict = find_main_sentence(sentences), find_verdict(sentences)
        scores = []
        for index, sentence in enumerate(sentences):
            terms = extract_terms(sentence)[0]
            scores.append(
                sum(weight for cue, weight in _CUE_WEIGHTS.items() if cue.search(sentence))
                + 0.5 * (index == 0)
                + 0.5 * (index == main_index)
                - 0.5 * log1p(index)
                + 0.45 * (index == 0 or f"\n{sentence}" in post.text)
                + 1.3 * (verdict is not None and sentence == verdict[1])
                - 0.8 * is_question(sentence)
                + 0.15 * log1p(min(len(terms), 10))
                + 0.4 * log1p(len(self.question_terms.intersection(terms)))
                + 1.2 * len(self.shared_terms.intersection(terms)) / (len(terms) + 1)
            )
        return scores


def _select_sentences(
    texts: list[str], scores: dict[int, float], target_length: int, max_length: int
) -> dict[int, str]:
    """Return the texts by index, selected greedily by `scores`, which is consumed."""
    selected: dict[int, str] = {}
    length, min_score = 0, max(scores.values()) - _MAX_SCORE_GAP
    while scores:
        index = max(scores, key=scores.__getitem__)
        score, text = scores.pop(index), texts[index]
        is_required = index - 1 in selected and _completes_previous(texts, index)
        if is_required or length < target_length * _MIN_FILL:
            if selected and max_length - length < min(len(text), _MIN_CLAUSE_LENGTH):
                continue
        elif (
            length + len(text) > target_length
            or score < min_score
            or (selected.keys().isdisjoint((index - 1, index + 1)) and count_words(text) < 6)
        ):
            continue
        selected[index] = _truncate_text(text, max_length - length)
        length += len(selected[index]) + len(" ... ")
        if index + 1 in scores:
            is_completion = _completes_previous(texts, index + 1)
            scores[index + 1] += _COMPLETION_BONUS if is_completion else _ADJACENCY_BONUS
        if index - 1 in scores and _CONTINUATION.match(text):  # select its antecedent next
            scores[index - 1] = max(scores[index - 1], score)
    return selected


def _completes_previous(texts: list[str], index: int) -> bool:
    return texts[index - 1].endswith((":", "：")) or bool(_CONTRAST.match(texts[index]))


def _join_sentences(selected: dict[int, str]) -> str:
    excerpt = ""
    for index, text in sorted(selected.items()):
        if excerpt and index - 1 not in selected and not excerpt.endswith("..."):
            excerpt += " ... "
        elif excerpt:
            excerpt += " / " if excerpt[-1].isalnum() else "" if excerpt[-1] in "。！？" else " "
        excerpt += text
    return excerpt


def needs_parent(post: Post) -> bool:
    """Return whether `post` addresses another reply and is unclear without it."""
    if not is_nested(post):
        return False
    text = " ".join(split_own_sentences(post.text))
    return count_words(text) <= _MAX_DEPENDENT_WORDS or bool(_ANAPHORA.match(text))


def _replace_link(match: re.Match[str]) -> str:
    """Drop the target of a link that has text, and shorten a bare URL to its host."""
    url = match[0].lstrip()
    if url.startswith("("):
        return url.rpartition(")")[2] if ")" in url else ""
    return f" [{url.split('://')[-1].removeprefix('www.').split('/')[0]}]"


def _truncate_text(text: str, max_length: int) -> str:
    """Cut `text` to `max_length` characters, keeping the start of a late contrasting clause."""
    if len(text) <= max_length:
        return text
    if max_length >= 2 * _MIN_CLAUSE_LENGTH and (
        contrast := _CONTRAST.search(text, max_length - _MIN_CLAUSE_LENGTH)
    ):
        clause = _cut_text(text[contrast.start() :], max_length // 2)
        head = _cut_text(text[: contrast.start()].rstrip(), max_length - len(clause) - 1)
        return f"{head} {clause}"
    return _cut_text(text, max_length)


def _cut_text(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    limit = max(max_length - 3, 0)
    end = text.rfind(" ", limit * 3 // 4, limit + 1)
    return (text[: end if end > 0 else limit].rstrip(" ,;/") + "...")[:max_length]
