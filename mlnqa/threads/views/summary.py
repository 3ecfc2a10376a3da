"""Render the short digest: shared points, disputes and top answers, within a size budget."""

from collections.abc import Iterator
from typing import NamedTuple

from mlnqa.posts.thread import Post
from mlnqa.threads.decoding.decoded_thread import DecodedThread
from mlnqa.threads.decoding.digest import Digest
from mlnqa.threads.decoding.excerpts import ExcerptSelector, needs_parent
from mlnqa.threads.points.mention import compute_rank_key, get_votes, is_accepted, is_nested
from mlnqa.threads.points.questions import classify_question
from mlnqa.threads.points.sentences import (
    count_words,
    is_filler,
    is_question,
    replace_links,
    split_own_sentences,
)
from mlnqa.threads.views.answer_ranking import PointIndices, rank_answers, select_candidates
from mlnqa.threads.views.layout import (
    BOLD,
    CYAN,
    DEFAULT_WIDTH,
    DIM,
    RED,
    YELLOW,
    measure_width,
    shorten_ids,
    style_text,
    wrap_text,
)

MAX_LINES = 40
_LONG_THREAD_REPLIES = 20  # from this count, the budget is a fifth of the thread's words
_MIN_WORD_BUDGET = 120  # of a shorter thread, whose budget is otherwise a third of its words
_MAX_POINTS = 8
_REQUIRED_POINTS = 3  # shown beyond the word budget; in a long thread, only the first is
_MAX_DISPUTES = 2
_MAX_IDS = 8  # per point
_MAX_ANSWERS = 8
_MAX_NAME_THREAD_ANSWERS = 3
_MIN_ANSWERS = 3  # borderline non-answers fill the digest up to this count
_MAX_REDUNDANT_WORDS = 6  # beyond its names or verdict, for a reply to get no excerpt
_MIN_EXCERPT_WORDS = 22  # fewer answers are shown rather than shorter excerpts
_MAX_EXCERPT_LINES = 4
_MAX_OVERRUN = 1.7  # an excerpt may exceed its share by this factor to complete a sentence
_WORD_WIDTH = 5.5  # the mean number of columns per word
_MAX_ITEM_WORDS = 8  # of a reply in the list of short answers
_MAX_ITEMS = 20
_MAX_NAME_OFFSET = 20  # characters into a reply; a later name is mostly incidental
_LIST_BUDGET_FRACTION = 0.6  # of the words left after the points

type Line = tuple[str, str, str]  # a bold prefix, the text and its style


class _Section(NamedTuple):
    heading: list[Line]
    lines: list[Line]


def render_summary(
    result: DecodedThread, digest: Digest, width: int = DEFAULT_WIDTH, colour: bool = False
) -> str:
    lines = _SummaryBuilder(result, digest, width).build_lines()
    return "".join(
        f"{style_text(BOLD, prefix, colour)}{style_text(style, text, colour)}\n"
        for prefix, text, style in lines
    )


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"


class _SummaryBuilder:
    """Adds blocks of lines in order of importance, while the line and word budgets last."""

    def __init__(self, result: DecodedThread, digest: Digest, width: int) -> None:
        self.result, self.digest, self.width = result, digest, width
        self.replies = {reply.id: reply for reply in result.replies}
        self.tags = {
            reply_id: "".join(wrap_text(tag, width // 4, 1))
            for reply_id, tag in shorten_ids(result).items()
        }
        words = sum(count_words(f"{post.title} {post.text}") for post in result.posts)
        is_long = len(result.replies) >= _LONG_THREAD_REPLIES
        self.word_budget = words // 5 if is_long else max(words // 3, _MIN_WORD_BUDGET)
        self.line_budget = MAX_LINES
        name_count = sum(point.kind == "name" for point in digest.points)
        self.is_name_thread = is_long and 2 * name_count > len(digest.points)
        self.is_long, self.is_compact = is_long, self.word_budget < _MIN_WORD_BUDGET
        self.point_indices: PointIndices = {reply_id: [] for reply_id in self.replies}
        for index, point in enumerate(digest.points):
            for reply in point.replies:
                self.point_indices[reply.id].append(index)
        self.candidates = select_candidates(result, self.point_indices)
        self.selector = ExcerptSelector(result.question, self.candidates)
        self.shown_ids: set[str] = set()
        self.excerpts: dict[str, str] = {}  # by reply ID, in lower case
        self.shown_points: dict[int, str] = {}  # index into `digest.points` -> letter

    def build_lines(self) -> list[Line]:
        blank: Line = ("", "", "")
        header, points, items = _Section([], []), _Section([blank], []), _Section([blank], [])
        answers = _Section([blank, ("", "Top answers", CYAN)], [])
        self._add_header(header)
        self.word_budget -= len(self._format_footer(0).split())
        self.line_budget -= 3  # the footer and the blank lines around it
        indices = self._select_points()
        if any(p.kind == "claim" and p.people > 1 for p in self.digest.points[:_MAX_POINTS]):
            points.heading.append(("", "Said by at least", CYAN))  # paraphrases are often missed
        letters = {index: chr(ord("A") + rank) for rank, index in enumerate(indices)}
        disputed = {index for pair in self.digest.disputes[:_MAX_DISPUTES] for index in pair}
        ranked = rank_answers(self.result, self.point_indices, self.candidates, self.selector)
        is_accepted_first = bool(ranked) and is_accepted(ranked[0])
        for rank, index in enumerate(indices):
            if rank == _REQUIRED_POINTS and is_accepted_first:
                self._add_answer(answers, ranked.pop(0), _MIN_EXCERPT_WORDS)
            is_required = rank < (1 if self.is_long else _REQUIRED_POINTS) or index in disputed
            if self._add_block(points, self._format_point(index, letters), is_required):
                self.shown_points[index] = letters[index]
                self.shown_ids.update(reply.id for reply in self.digest.points[index].replies)
        self._add_answers(answers, ranked)
        self._add_items(items, ranked)
        lines = [
            line
            for section in (header, points, answers, items)
            if section.lines
            for line in section.heading + section.lines
        ]
        if self.replies and not (self.shown_ids or self.digest.groups):
            lines += [blank, ("", "No answers found", CYAN)]
        if hidden_count := len(self.replies.keys() - self.shown_ids):
            lines += [blank, *self._wrap_lines(self._format_footer(hidden_count), 1, DIM)]
        return [*lines, blank]

    def _format_footer(self, hidden_count: int) -> str:
        return f"{_format_count(hidden_count, 'more reply', 'more replies')} (--full)"

    def _wrap_lines(
        self, text: str, max_lines: int, style: str = "", prefix: str = ""
    ) -> list[Line]:
        indent = measure_width(prefix)
        lines = wrap_text(text, max(self.width - indent, 10), max_lines)
        return [(" " * indent if n else prefix, line, style) for n, line in enumerate(lines)]

    def _add_block(self, section: _Section, lines: list[Line], is_required: bool = False) -> bool:
        """Append `lines` to `section` if they fit; `is_required` waives the word budget."""
        charged = lines if section.lines else section.heading + lines
        words = sum(count_words(prefix + text) for prefix, text, _ in charged)
        if len(charged) > self.line_budget or (words > self.word_budget and not is_required):
            return False
        self.line_budget -= len(charged)
        self.word_budget -= words
        section.lines.extend(lines)
        return True

    def _add_header(self, header: _Section) -> None:
        result, question = self.result, self.result.question
        name = result.id + (f" ({result.category})" if result.category else "")
        counts = _format_count(len(result.replies), "reply", "replies")
        lines = self._wrap_lines(f"== {name}: {counts}" if name else f"== {counts}", 2, DIM)
        sentences = split_own_sentences(question.text)
        asked = " ".join(filter(is_question, sentences))
        text = self.selector.select_excerpt(question, 3 * self.width)
        max_lines = 1 + (self.word_budget >= _MIN_WORD_BUDGET)
        if not question.title:
            is_complete = measure_width(text) < (self.width - 10) * max_lines
            lines += self._wrap_lines(text if is_complete else asked or text, max_lines, BOLD)
        else:
            lines += self._wrap_lines(question.title, max_lines, BOLD)
            is_asked_in_title = classify_question(question).main_sentence in question.title
            if max_lines > 1 and not (is_asked_in_title and is_question(question.title)):
                lines += self._wrap_lines(asked or text, 1 if self.is_long else 2, DIM)
        if result.short_caveats:
            lines += self._wrap_lines(f"Note: {'; '.join(result.short_caveats)}", 1, YELLOW)
        if atoms := result.details.get("atoms"):
            lines += self._wrap_lines(f"Also inferred: {', '.join(atoms)}", 2, DIM)
        self._add_block(header, lines, is_required=True)

    def _select_points(self) -> list[int]:
        """Return the indices of the top shared points, and of those in the top disputes."""
        shared = [i for i, point in enumerate(self.digest.points[:_MAX_POINTS]) if point.people > 1]
        disputed = [index for pair in self.digest.disputes[:_MAX_DISPUTES] for index in pair]
        return sorted({*shared, *disputed})

    def _format_point(self, index: int, letters: dict[int, str]) -> list[Line]:
        point = self.digest.points[index]
        digits = len(str(self.digest.points[0].people))
        noun = "person" if point.people == 1 else "people"
        prefix = f"{letters[index]}  {point.people:>{digits}} {noun}  "
        best = sorted(point.replies, key=compute_rank_key)
        marks = ""
        if is_accepted(best[0]) or ((get_votes(best[0]) or 0) > 1 and not self.is_compact):
            marks = f" ({'best: ' * (len(best) > 1)}{_format_marks(best[0])})"
        columns = self.width - len(prefix) - len(marks) - len(",...")
        best = best[: min(max(columns // (len(self.tags[best[0].id]) + 1), 1), _MAX_IDS)]
        sources = ",".join(self.tags[reply.id] for reply in point.replies if reply in best)
        sources += ",..." * (len(point.replies) > len(best)) + marks
        lines = self._wrap_lines(point.text, 2, prefix=prefix) or [(prefix, "", "")]
        indent = " " * len(prefix)
        if len(prefix) + measure_width(f"{lines[-1][1]}  {sources}") <= self.width:
            lines[-1] = (lines[-1][0], f"{lines[-1][1]}  {sources}", "")
        else:
            lines += self._wrap_lines(sources, 1, DIM, indent)
        opponents = [letters[i] for i, j in self.digest.disputes if j == index and i in letters]
        if opponents:
            lines += self._wrap_lines(f"Disagrees with {', '.join(opponents)}", 1, RED, indent)
        return lines + self._format_parent(best[0], indent) * (point.people == 1)

    def _add_answers(self, section: _Section, ranked: list[Post]) -> None:
        """Divide the budget among the top answers. Words that short ones leave go to the others."""
        answers = list(self._iter_informative_answers(ranked))
        budget = min(self.word_budget, self.line_budget * self.width / _WORD_WIDTH * 0.6) - 2
        max_count = _MAX_NAME_THREAD_ANSWERS if self.is_name_thread else _MAX_ANSWERS
        # A reply takes fewer words as a list item, without its ID and votes.
        items = self._list_items(answers[1 if self.is_long else max_count // 2 :])
        item_words = sum(count_words(text) for text, _ in items)
        budget -= min(item_words, budget * _LIST_BUDGET_FRACTION)
        answers = sorted(answers[:max_count], key=lambda reply: compute_rank_key(reply)[:2])
        sizes = [count_words(reply.text or reply.code) for reply in answers]
        overheads = [count_words(f"# {_format_marks(reply)}") for reply in answers]
        min_words = _MIN_EXCERPT_WORDS // (2 if self.is_long and budget < 30 else 1)

        def compute_cost(start: int, max_words: int) -> int:
            return sum(min(size, max_words) for size in sizes[start:]) + sum(overheads[start:])

        limit = self.width / _WORD_WIDTH * (1 if self.is_name_thread else _MAX_EXCERPT_LINES)
        start_budget = self.word_budget
        for rank, reply in enumerate(answers):
            remaining = budget - (start_budget - self.word_budget)
            max_words = min_words
            while max_words < limit and compute_cost(rank, max_words + 1) <= remaining:
                max_words += 1
            if section.lines and min(sizes[rank], min_words) > remaining:
                continue
            is_required = rank == 0 and (
                is_accepted(reply) or not (self.shown_points or self.is_long)
            )
            if not self._add_answer(section, reply, max_words) and not section.lines:
                self._add_answer(section, reply, _MIN_EXCERPT_WORDS // 2, is_required)

    def _iter_informative_answers(self, ranked: list[Post]) -> Iterator[Post]:
        """Skip downvoted replies, and those that add little to what the digest shows anyway."""
        points, count = self.digest.points, 0
        excerpted: set[int] = set()
        for rank, reply in enumerate(ranked):
            indices = self.point_indices[reply.id]
            listed = [points[i].text for i in indices if i in self.shown_points]
            other_words = count_words(reply.text) - count_words(" ".join(listed))
            is_claim = all(points[i].kind == "claim" for i in indices)
            is_redundant = bool(listed) and other_words <= (0 if is_claim else _MAX_REDUNDANT_WORDS)
            is_top_voted = rank < _REQUIRED_POINTS and (get_votes(reply) or 0) > 1
            is_redundant |= bool(indices) and excerpted.issuperset(indices) and not is_top_voted
            is_downvoted = (get_votes(reply) or 0) < 0 and rank > 0
            is_doubtful = not (indices or reply.is_answer) and count >= _MIN_ANSWERS
            if is_accepted(reply) or not (is_redundant or is_downvoted or is_doubtful):
                excerpted.update(i for i in indices if points[i].kind != "stance")
                count += 1
                yield reply

    def _add_answer(
        self, section: _Section, reply: Post, max_words: int, is_required: bool = False
    ) -> bool:
        prefix = f"{self.tags[reply.id]}  "
        marks = _format_marks(reply)
        marks = f"({marks}) " if marks else ""
        text = " ".join(f"{reply.text} {reply.code}"[:1000].split())
        # Convert both limits to characters, by the word length and character width of this reply.
        columns = (self.width - measure_width(prefix) - 6) * _MAX_EXCERPT_LINES - len(marks)
        max_length = int(columns * len(text) / (measure_width(text) or 1))
        target_length = int(max_words * len(text) / (count_words(text) or 1)) + 10
        max_length = max(min(max_length, int(target_length * _MAX_OVERRUN)), 20)
        excerpt = self.selector.select_excerpt(reply, max_length, target_length) or "(no text)"
        quotations = (self.digest.points[index].text for index in self.shown_points)
        is_quoted = any(quotation.startswith(excerpt.rstrip(".")) for quotation in quotations)
        if not is_accepted(reply) and (is_quoted or excerpt.casefold() in self.excerpts.values()):
            return False
        lines = self._wrap_lines(marks + excerpt, _MAX_EXCERPT_LINES + 1, prefix=prefix)
        lines += self._format_parent(reply, " " * measure_width(prefix))
        if is_added := self._add_block(section, lines, is_required):
            self.shown_ids.add(reply.id)
            self.excerpts[reply.id] = excerpt.casefold()
        return is_added

    def _format_parent(self, reply: Post, indent: str) -> list[Line]:
        parent = self.replies.get(str(reply.extra.get("parent"))) if needs_parent(reply) else None
        if parent is None:
            return []
        excerpt = self.selector.select_excerpt(parent, self.width)
        text = f"in reply to {self.tags[parent.id]}: {excerpt}"
        return self._wrap_lines(text, 1, DIM, indent)

    def _list_items(self, replies: list[Post]) -> list[tuple[str, list[Post]]]:
        """Return `(text, replies)` for the shared names and short answers that are not shown."""
        points = self.digest.points
        items = {
            f"{point.text} ({point.people})": list(point.replies)
            for index, point in enumerate(points)
            if point.kind == "name" and point.people > 1 and index not in self.shown_points
        }
        counted = self.shown_ids | {reply.id for posts in items.values() for reply in posts}
        is_any_name_listed = not self.is_long and (
            classify_question(self.result.question).asks_for_names
        )
        for reply in replies:
            indices = self.point_indices[reply.id]
            is_shown = reply.id in self.excerpts or reply.text.casefold() in self.excerpts.values()
            if is_shown or is_nested(reply) or not indices:
                continue
            text = " ".join(s for s in split_own_sentences(reply.text) if not is_filler(s))
            names = [points[i].text for i in indices if points[i].kind == "name"]
            if reply.id in counted:  # only the names that it adds to those counted
                own = [points[i] for i in indices if i not in self.shown_points]
                text = ", ".join(p.text for p in own if p.kind == "name" and p.people == 1)
            elif names and (is_any_name_listed or 0 <= text.find(names[0]) <= _MAX_NAME_OFFSET):
                text = text if count_words(text) <= _MAX_ITEM_WORDS else ", ".join(names[:3])
            if 0 < count_words(text) <= _MAX_ITEM_WORDS and not is_question(text):
                items.setdefault(replace_links(text, "").rstrip(".。"), []).append(reply)
        return list(items.items())[:_MAX_ITEMS]

    def _add_items(self, section: _Section, ranked: list[Post]) -> None:
        items = self._list_items([reply for reply in ranked if (get_votes(reply) or 0) >= 0])
        for count in range(len(items), 0, -1):
            caption = "Also" if self.shown_ids else "Answers"
            lines = self._wrap_lines(
                f"{caption}: {'; '.join(text for text, _ in items[:count])}", 5
            )
            if len(lines) < 5 and self._add_block(section, lines):
                self.shown_ids.update(reply.id for _, posts in items[:count] for reply in posts)
                return


def _format_marks(reply: Post) -> str:
    """Return the reply's accepted mark and its votes, or an empty string."""
    votes = get_votes(reply)
    marks = ["accepted"] * is_accepted(reply)
    if votes and votes != 1:  # on Reddit, 1 is the author's own vote
        marks.append(f"{votes:g} vote{'s' * (votes != -1)}")
    return ", ".join(marks)
