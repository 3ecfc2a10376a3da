"""The mentions of a thread that a language model has read."""

from collections import defaultdict

from mlnqa.posts.thread import Thread
from mlnqa.threads.bots import is_bot
from mlnqa.threads.evidence.llm.prompt import get_content
from mlnqa.threads.llm_evidence import Answer, get_answer, get_point_pairs
from mlnqa.threads.points.mention import Mention, has_answer_label
from mlnqa.threads.points.sentences import (
    MAX_QUOTATION_LENGTH,
    find_main_sentence,
    quote_sentence,
    split_own_sentences,
)
from mlnqa.threads.points.stances import OPPOSITE_SIDES, find_verdict

_SIDES = {1: "yes", -1: "no"}


def build_llm_mentions(thread: Thread) -> list[Mention]:
    """Return the points and sides of the replies that are labelled as answers.

    Sides are counted only if each has a stated verdict to quote: a reason would misname its side.
    """
    conflicts: dict[int, list[str]] = defaultdict(list)
    for first, second in sorted(get_point_pairs(thread, "conflicts")):
        conflicts[first].append(str(second))
    claims, stances, stated_sides = [], [], set()
    for reply in thread.replies:
        if not reply.is_answer or (is_bot(reply) and not has_answer_label(reply)):
            continue
        answer = get_answer(thread, reply) or Answer(0, [])
        sentences = split_own_sentences(reply.text)
        if not answer.points and sentences:  # it stays visible, as a point of its own
            text = quote_sentence(sentences[find_main_sentence(sentences)])
            claims += [Mention(reply.id, text, f"reply {reply.id}")] * bool(text)
        for point, start, end in answer.points:
            quotation = get_content(reply)[start:end].strip()
            if text := quote_sentence(quotation) or quotation[:MAX_QUOTATION_LENGTH]:  # only a link
                claims.append(Mention(reply.id, text, str(point), tuple(conflicts[point])))
        if side := _SIDES.get(answer.stance):
            verdict = find_verdict(sentences)
            if is_stated := bool(verdict and verdict[0] == side):
                stated_sides.add(side)
            text = quote_sentence(verdict[1] if verdict and is_stated else reply.text)
            if text:
                stances.append(Mention(reply.id, text, side, (OPPOSITE_SIDES[side],), "stance"))
    return stances * all(mention.key in stated_sides for mention in stances) + claims
