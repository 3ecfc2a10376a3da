"""Replies that endorse another reply, such as "+1" or "I agree with Ann"."""

import re
from collections.abc import Iterator

from mlnqa.posts.thread import Thread
from mlnqa.threads.bots import is_bot
from mlnqa.threads.points.mention import is_by_asker, is_nested
from mlnqa.threads.points.sentences import fold_text, is_question, split_own_sentences

_NESTED_ASSENT = re.compile(
    r"\W*(?:\+1\b|came here to say (?:this|that)|i second (?:this|that)|i (?:\w+ly )?agree(?: with "
    r"(?:this|that|you))?(?= ?[^\w\s]|$)|(?:agreed?|same(?: here)?|me too|this|so much this|exactly"
    r"|seconded|ditto)(?=[.,!]| \W|$)|同感|同意(?:です|します)|同じく|私も(?:です|同じ))",
    re.I,
)
_NAMED_ASSENT = re.compile(
    r"\W*(?:(?:i )?(?:\w+ly )?agree with|i second|\+1 (?:to|for)|ditto) @?(\w{3,})"
    r"|(\w{2,12}?)さん(?:の意見)?に(?:同感|同意|賛成)",
    re.I,
)
_RESERVATION = re.compile(
    r"\b(?:but|except|however|although|though|disagree)\b|ですが|ますが|けど|しかし", re.I
)


def iter_endorsements(thread: Thread) -> Iterator[tuple[str, str]]:
    """Yield the IDs of each endorsed reply and of a reply that endorses it unreservedly.

    `is_answer` is ignored: "+1" is correctly labelled as a non-answer, and is still an endorsement.
    """
    by_author: dict[str, list[str]] = {}  # earlier replies, by the author's first name
    top_level = {reply.id for reply in thread.replies if not is_nested(reply)}
    for reply in thread.replies:
        sentences = split_own_sentences(reply.text)
        is_excluded = is_by_asker(reply, thread.question) or is_bot(reply)
        if sentences and not is_excluded and not is_question(sentences[0]):
            parent, targets = reply.extra.get("parent"), []
            if parent in top_level and _NESTED_ASSENT.match(sentences[0]):
                targets = [str(parent)]
            elif match := _NAMED_ASSENT.match(sentences[0]):
                targets = by_author.get(fold_text(match[1] or match[2]), [])
            if len(targets) == 1 and not any(map(_RESERVATION.search, sentences[:2])):
                yield targets[0], reply.id
        if name := re.match(r"\w+", fold_text(reply.author or "")):
            by_author.setdefault(name[0], []).append(reply.id)
