"""Extract the mentions of a thread: stances, names and claims."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from mlnqa.posts.thread import Post, Thread
from mlnqa.threads.bots import is_bot
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.points import names
from mlnqa.threads.points.keyphrases import find_keyphrases
from mlnqa.threads.points.mention import (
    Mention,
    get_votes,
    has_answer_label,
    is_accepted,
    is_by_asker,
    is_nested,
)
from mlnqa.threads.points.questions import QuestionType, classify_question
from mlnqa.threads.points.rejections import is_opposed, strip_rejected_lists
from mlnqa.threads.points.sentences import (
    LIST_MARKER,
    count_words,
    extract_terms,
    find_main_sentence,
    has_link,
    is_filler,
    is_question,
    quote_sentence,
    split_own_sentences,
)
from mlnqa.threads.points.stances import OPPOSITE_SIDES, asks_for_permission, find_verdict

_MAX_CLAIMS = 4  # per reply
_MAX_SEARCHED_SENTENCES = 12  # per reply
_MAX_NAMES = 12  # per reply
_MIN_NAME_LIST_FRACTION = 0.5  # of the replies, for a question that does not ask for names
_MIN_VERDICT_FRACTION = 0.4  # of the replies, for a question that does not look polar
_MIN_POLL_SIZE = 3  # verdicts, for such a question
_MIN_STANCE_COVERAGE = 0.4  # of the answers; a tally of fewer would misstate the balance
_MIN_STATED_VERDICTS = 2  # of a side, for inferred stances to count
_MIN_SAMPLE_SIZE = 5  # stances; with so many, half of that coverage is enough
_MAX_NAME_LIST_WORDS = 10
_OPTIONS = re.compile(
    r"(?:\S{1,40} ){1,4}(?:or|vs\.?|versus)(?: \S+){1,3}|^.*(?:どちら|どっち|それとも).*", re.I
)
_ASSENT = re.compile(
    r"\W*(?:came here to say|i second|second(?:ing|ed)|\+1|another vote|同じく)", re.I
)


def extract_mentions(thread: Thread, inferred_stances: Mapping[str, str]) -> list[Mention]:
    """Return the mentions of each reply, its main one first."""
    question_type = classify_question(thread.question)
    replies = [
        replace(reply, text=strip_rejected_lists(reply.text)) if "\n" in reply.text else reply
        for reply in thread.replies
        if _may_answer(reply, thread.question)
    ]
    verdicts = _find_verdicts(replies, question_type, inferred_stances)
    is_polar = question_type.is_polar or bool(verdicts)
    named = {} if is_polar else _find_name_mentions(thread, replies, question_type)
    mentions = []
    for reply in replies:
        sentences = split_own_sentences(reply.text)
        if reply.id in verdicts:
            side, sentence = verdicts[reply.id]
            conflicts = (OPPOSITE_SIDES[side],)
            mentions.append(Mention(reply.id, quote_sentence(sentence), side, conflicts, "stance"))
            sentences = tuple(other for other in sentences if other != sentence)
            claims = _select_claims(sentences, has_main=True)
        elif found := named.get(reply.id):
            mentions += found
            continue
        else:
            claims = _select_claims(sentences, has_main=False)
        if is_nested(reply):  # "No." or "Same" means something else under each parent
            claims = [sentence for sentence in claims[:1] if extract_terms(sentence)[0]]
        if _is_probable_answer(reply):
            mentions += [Mention(reply.id, quote_sentence(sentence)) for sentence in claims]
    return mentions


def _find_name_mentions(
    thread: Thread, replies: Sequence[Post], question_type: QuestionType
) -> dict[str, list[Mention]]:
    """Return the keyphrases and names by reply ID."""
    named = _find_names(thread, replies, question_type)
    answers = [reply for reply in replies if not is_nested(reply) and _is_probable_answer(reply)]
    keyphrases = find_keyphrases(thread.question, answers)
    # A keyphrase that occurs in a proper name is left to the rules, which know short forms.
    proper_keys = {
        mention.key
        for mention in keyphrases
        for name in named.get(mention.reply, ())
        if mention.text in name and not name[1:].islower()
    }
    found: dict[str, list[Mention]] = defaultdict(list)
    keys = {}
    for mention in keyphrases:
        if mention.key not in proper_keys:
            found[mention.reply].append(mention)
            keys[extract_terms(mention.text)[0]] = mention.key
    for reply_id, own in named.items():
        found[reply_id] += [
            Mention(reply_id, name, keys.get(extract_terms(name)[0]) if keys else None, kind="name")
            for name in own
            if not any(mention.text in name for mention in found[reply_id])
        ]
    return found


def _find_verdicts(
    replies: Sequence[Post], question_type: QuestionType, inferred_stances: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """Return `(side, sentence)` by reply ID, or nothing if the thread is not a poll."""
    top_level = [reply for reply in replies if not is_nested(reply)]
    if not question_type.is_polar and (question_type.is_choice or len(top_level) < _MIN_POLL_SIZE):
        return {}
    is_permission = question_type.is_polar and asks_for_permission(question_type.main_sentence)
    verdicts = {
        reply.id: verdict
        for reply in top_level
        if (verdict := find_verdict(split_own_sentences(reply.text), is_permission))
    }
    if not question_type.is_polar:
        is_poll = len(verdicts) >= max(_MIN_VERDICT_FRACTION * len(top_level), _MIN_POLL_SIZE)
        return verdicts if is_poll else {}
    answers = list(filter(_is_probable_answer, top_level))
    # A model that reverses an explicit verdict has misread the polarity of the question.
    is_reversed = any(inferred_stances.get(k) == OPPOSITE_SIDES[v[0]] for k, v in verdicts.items())
    # On real threads, a side that few replies state is often inferred wrongly.
    stated_counts = Counter(side for side, _ in verdicts.values())
    for reply in () if is_reversed else answers:
        side, sentences = inferred_stances.get(reply.id, ""), split_own_sentences(reply.text)
        if stated_counts[side] >= _MIN_STATED_VERDICTS and sentences:
            sentence = sentences[find_main_sentence(sentences)]
            is_misread = side == "yes" and any(
                _opposes_question(text, question_type.main_sentence)
                for text in (sentences[0], sentence)
            )
            if reply.is_answer is not False and _may_state_side(sentence) and not is_misread:
                verdicts.setdefault(reply.id, (side, sentence))
    coverage = _MIN_STANCE_COVERAGE / (2 if len(verdicts) >= _MIN_SAMPLE_SIZE else 1)
    return verdicts if len(verdicts) >= coverage * len(answers) else {}


def _opposes_question(sentence: str, question: str) -> bool:
    """Return whether `sentence` advises against what `question` asks, or negates its words."""
    (terms, is_negated), (asked_terms, is_question_negated) = map(
        extract_terms, (sentence, question)
    )
    shared_terms = set(terms).intersection(asked_terms)
    if is_negated and not is_question_negated and 0 < len(shared_terms) == len(terms):
        return True
    return is_opposed(sentence, question, shared_terms)


def _may_state_side(sentence: str) -> bool:
    return not (
        is_filler(sentence) or is_question(sentence) or has_link(sentence) or "depends" in sentence
    )


def _may_answer(reply: Post, question: Post) -> bool:
    """Return whether `reply` may have mentions. A predicted non-answer may; a labelled one not."""
    if has_answer_label(reply):
        return bool(reply.is_answer)
    is_upvoted_answer = (
        reply.is_answer and reply.extra.get("depth") == 1 and (get_votes(reply) or 0) > 1
    )
    is_follow_up = is_by_asker(reply, question) and not (is_accepted(reply) or is_upvoted_answer)
    if is_deleted(reply) or is_bot(reply) or is_follow_up:
        return False
    return not is_nested(reply) or _is_probable_answer(reply) or bool(_ASSENT.match(reply.text))


def _is_probable_answer(reply: Post) -> bool:
    return reply.is_answer is not False or reply.extra.get("depth") == 1 or is_accepted(reply)


def _select_claims(sentences: tuple[str, ...], has_main: bool) -> list[str]:
    """Return the main sentence unless `has_main`, then the other declarative sentences."""
    main = None if has_main or not sentences else find_main_sentence(sentences)
    others = (
        sentence
        for index, sentence in enumerate(sentences)
        if index != main
        and len(sentence) > 5
        and not (is_question(sentence) or is_filler(sentence))
        and extract_terms(sentence)[0]
    )
    return [*([] if main is None else [sentences[main]]), *islice(others, _MAX_CLAIMS - 1)]


def _iter_listed_names(reply: Post) -> Iterator[str]:
    """Yield the names that are the first sentence of `reply`, or the heads of its list items."""
    sentences = split_own_sentences(reply.text)
    if sentences:
        yield from names.split_name_list(sentences[find_main_sentence(sentences[:2])])
    for line in reply.text.splitlines()[1:40]:
        if LIST_MARKER.match(line):
            for sentence in split_own_sentences(line)[:1]:
                yield from names.split_name_list(sentence)


def _index_names(texts: Iterable[str]) -> dict[str, list[names.NameKey]]:
    """Return the keys of `texts` by first word, the longest first."""
    index: dict[str, list[names.NameKey]] = {}
    keys = dict.fromkeys(map(names.build_name_key, texts))
    for key in sorted(filter(None, keys), key=len, reverse=True):
        index.setdefault(key[0], []).append(key)
    return index


def _find_names(
    thread: Thread, replies: Sequence[Post], question_type: QuestionType
) -> dict[str, list[str]]:
    """Return the names by reply ID, or nothing if the answers of `thread` are not names."""
    top_level = [reply for reply in replies if not is_nested(reply)]
    short = (reply for reply in top_level if count_words(reply.text) <= _MAX_NAME_LIST_WORDS)
    list_count = sum(any(_iter_listed_names(reply)) for reply in short)
    is_list_thread = list_count >= max(_MIN_NAME_LIST_FRACTION * len(top_level), 3)
    if not (question_type.asks_for_names or is_list_thread):
        return {}
    question = " ".join(names.build_name_key(f"{thread.question.title} {thread.question.text}"))
    choice = question_type.is_choice and _OPTIONS.search(question_type.main_sentence)
    options = " ".join(names.build_name_key(choice[0])) if choice else ""
    asks_where = " where " in f" {question} "
    authors = {names.build_name_key(post.author or "") for post in thread.posts}

    def is_new(name: str) -> bool:
        key = names.build_name_key(name)
        words = f" {' '.join(key)} "
        return key not in authors and (words not in f" {question} " or words in f" {options} ")

    found: dict[str, list[str]] = {}
    for reply in top_level:
        own = list(_iter_listed_names(reply))
        if not _is_probable_answer(reply):
            own = own if is_list_thread else []
        elif not own:
            sentences = split_own_sentences(reply.text)[:3]
            own = [
                name
                for sentence in sentences
                for name in names.iter_proper_names(sentence, asks_where)
            ]
        found[reply.id] = list(filter(is_new, own))
    all_names = [name for own in found.values() for name in own]
    known = _index_names(all_names)
    # In a long sentence, a common noun is mostly incidental.
    known_proper = _index_names(name for name in all_names if not name.islower())
    seconding = [reply for reply in replies if is_nested(reply) and _ASSENT.match(reply.text)]
    found |= {reply.id: [] for reply in seconding}
    for reply in (*filter(_is_probable_answer, top_level), *seconding):
        for sentence in split_own_sentences(reply.text)[:_MAX_SEARCHED_SENTENCES]:
            is_short = count_words(sentence) <= _MAX_NAME_LIST_WORDS
            found[reply.id] += names.iter_known_names(sentence, known if is_short else known_proper)
    return {reply_id: list(dict.fromkeys(own))[:_MAX_NAMES] for reply_id, own in found.items()}
