"""Two-stage inference: the answers in windows, then their relations in blocks of similar ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any

from mlnqa.adapters.results import Arguments, Prediction, merge_inference_methods
from mlnqa.logic.syntax import Program
from mlnqa.posts.thread import Post, Relation, Thread
from mlnqa.threads.batch import POST
from mlnqa.threads.block import Block
from mlnqa.threads.blocking.candidates import find_candidate_pairs
from mlnqa.threads.blocking.splitting import BlockBuilder, cover_pairs
from mlnqa.threads.decoding.clustering import get_confidence
from mlnqa.threads.views.result import Result

CANDIDATE_NOTE = "the thread is long, so only candidate pairs of answers were related"
WINDOW_NOTE = "the thread is long, so its replies were labelled in windows"

Solved = tuple[Result, Prediction]
# Takes blocks with their thread's index, whether to keep their labels, and a fraction of the time.
SolveBlocks = Callable[[list[tuple[int, Block]], bool, float], list[Solved]]
_WINDOW_TIME_FRACTION = 0.3


@dataclass(frozen=True)
class BlockedResult(Result):
    """A result merged from blocks. No bound on its distance from a MAP state is known."""

    @property
    def caveats(self) -> tuple[str, ...]:
        return self.notes

    @property
    def short_caveats(self) -> tuple[str, ...]:
        long_thread_notes = CANDIDATE_NOTE, WINDOW_NOTE
        return tuple("approximate labels" if n in long_thread_notes else n for n in self.notes)

    def to_dict(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return super().to_dict(*arguments, **options) | {"gap": None}  # JSON has no infinity


class BlockedThread:
    """The blocks of one long thread, and their solutions.

    Blocks overlap. An atom is owned by the first block that has all of its replies.
    """

    def __init__(self, thread: Thread, keep_labels: bool) -> None:
        self.thread, self.builder = thread, BlockBuilder(thread, keep_labels)
        self.blocks: list[Block] = []
        self.solutions: list[Solved] = []
        self._block_indices: dict[int, set[int]] = defaultdict(set)  # by position

    def add_windows(self) -> list[Block]:
        return self._add_blocks(map(self.builder.build_block, self.builder.split_windows()))

    def add_answer_blocks(self, cover_labelled_pairs: bool) -> list[Block]:
        """Add blocks that cover the candidate pairs of the answers that the windows found."""
        builder = self.builder
        answers = [index for index, reply in enumerate(self._merge_replies(), 1) if reply.is_answer]
        texts = [builder.own_texts[index] or builder.posts[index].code for index in answers]
        candidates = [(answers[i], answers[j]) for i, j in find_candidate_pairs(texts)]
        windows = [block.positions for block in self.blocks]
        added = cover_pairs(candidates, windows)
        if cover_labelled_pairs:
            labelled, is_answer = map(builder.get_pair, self.thread.relations), set(answers)
            added += cover_pairs(filter(is_answer.issuperset, labelled), windows + added)
        return self._add_blocks(builder.build_block(positions, True) for positions in added)

    def _add_blocks(self, blocks: Iterable[Block]) -> list[Block]:
        start = len(self.blocks)
        for block in blocks:
            for position in block.positions:
                self._block_indices[position].add(len(self.blocks))
            self.blocks.append(block)
        return self.blocks[start:]

    def find_owner(self, positions: Iterable[int]) -> int | None:
        """Return the index of the first block that has the posts at `positions`, if any."""
        indices = [self._block_indices[position] for position in positions if position]
        return min(set.intersection(*indices), default=None) if indices else 0

    def is_window(self, index: int) -> bool:
        return self.find_owner(self.blocks[index].positions[:1]) == index

    def _merge_replies(self) -> tuple[Post, ...]:
        labelled: dict[str, Post] = {}
        for result, _ in reversed(self.solutions):
            labelled |= {reply.id: reply for reply in result.replies}
        return tuple(replace(labelled[reply.id], text=reply.text) for reply in self.thread.replies)

    def merge_result(self) -> Result:
        replies, results = self._merge_replies(), [result for result, _ in self.solutions]
        relations: dict[tuple[int, int], Relation] = {}
        stances: dict[str, str] = {}
        for index, result in enumerate(results):
            if is_window := self.is_window(index):
                stances |= result.details.get("inferred_stances", {})
            for relation in result.relations:
                if self.find_owner(pair := self.builder.get_pair(relation)) == index:
                    probability = math.prod(get_confidence(replies[k - 1]) for k in pair)
                    relations[pair] = _scale_relation(relation, 1 if is_window else probability)
        language = Counter(result.details["language"] for result in results).most_common(1)[0][0]
        typical = next(result for result in results if result.details["language"] == language)
        details = dict(typical.details)
        if "inferred_stances" in details:
            details["inferred_stances"] = {r.id: stances[r.id] for r in replies if r.id in stances}
        note = CANDIDATE_NOTE if typical.scheme.labels else WINDOW_NOTE
        return replace(
            BlockedResult(**{field.name: getattr(typical, field.name) for field in fields(Result)}),
            replies=replies,
            relations=tuple(relations[pair] for pair in sorted(relations)),
            notes=(*typical.notes, note),
            details=details,
        )

    def merge_prediction(self, program: Program) -> Prediction:
        """Return the atoms of all blocks, with posts numbered as in the long thread."""
        parts = [prediction for _, prediction in self.solutions]

        def iter_owned(name: str, index: int, atoms: Iterable[Arguments]) -> Iterator[Any]:
            """Yield `(arguments in the thread, arguments in the block)`."""
            positions = (0, *self.blocks[index].positions)
            is_post = [type_name == POST for type_name in program.predicates[name].types]
            for atom in atoms:
                typed = list(zip(atom, is_post, strict=True))
                if self.find_owner(positions[value] for value, post in typed if post) == index:
                    yield tuple(positions[value] if post else value for value, post in typed), atom

        merged = replace(parts[0], atoms={}, optimal=False, gap=math.inf)
        for name in parts[0].atoms:
            merged.atoms[name] = sorted(
                atom
                for index, part in enumerate(parts)
                for atom, _ in iter_owned(name, index, part.atoms[name])
            )
        if parts[0].marginals is not None:
            merged.marginals = {name: {} for name in parts[0].marginals}
            for index, part in enumerate(parts):
                for name, table in (part.marginals or {}).items():
                    owned = iter_owned(name, index, table)
                    merged.marginals[name].update((atom, table[local]) for atom, local in owned)
            merged.exact, merged.converged = False, all(part.converged for part in parts)
            merged.inference_methods = merge_inference_methods(p.inference_methods for p in parts)
        return merged


def _scale_relation(relation: Relation, probability: float) -> Relation:
    """Multiply the probabilities of `relation` by the `probability` that both replies answer."""
    if probability == 1:
        return relation
    return replace(
        relation,
        confidence=get_confidence(relation) * probability,
        alike=(relation.alike or 0) * probability,
        same=(relation.same or 0) * probability,
        conflict=(relation.conflict or 0) * probability,
        probabilities=tuple(value * probability for value in relation.probabilities),
    )


def solve_long_threads(
    threads: Mapping[int, Thread],
    solve: SolveBlocks,
    *,
    has_relations: bool,
    keep_labels: bool = False,
    cover_labelled_pairs: bool = False,
) -> list[BlockedThread]:
    """Solve the blocks of `threads`. Labelled pairs are candidates if either flag is set."""
    blocked = [BlockedThread(thread, keep_labels) for thread in threads.values()]

    def run_stage(blocks: list[list[Block]], is_conditioned: bool, time_fraction: float) -> None:
        flat = [(n, block) for n, each in zip(threads, blocks, strict=True) for block in each]
        solutions = iter(solve(flat, is_conditioned, time_fraction))
        for thread, thread_blocks in zip(blocked, blocks, strict=True):
            thread.solutions += islice(solutions, len(thread_blocks))

    window_fraction = _WINDOW_TIME_FRACTION if has_relations else 1
    run_stage([thread.add_windows() for thread in blocked], keep_labels, window_fraction)
    if has_relations:
        cover = keep_labels or cover_labelled_pairs
        run_stage([each.add_answer_blocks(cover) for each in blocked], True, 1 - window_fraction)
    return blocked
