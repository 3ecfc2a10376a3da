"""Threads as the examples of a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlnqa.adapters.base import BatchSolver, InferenceRequest, Task, split_batches
from mlnqa.adapters.databases import extract_paths
from mlnqa.adapters.objects import ObjectAdapter
from mlnqa.adapters.results import Prediction
from mlnqa.errors import LimitError, Span, UsageError
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.facts import Labels, add_facts
from mlnqa.logic.weights import Weights
from mlnqa.model.state import ModelState
from mlnqa.posts import Post, Thread, build_thread_record, parse_thread, read_threads
from mlnqa.posts.labels import LabelSet
from mlnqa.posts.limits import build_reply_limit_error
from mlnqa.posts.normalization import clean_author
from mlnqa.predicates.batch import Batch
from mlnqa.threads import batch as threads
from mlnqa.threads.block import Block
from mlnqa.threads.blocking.prediction import BlockedThread, Solved, solve_long_threads
from mlnqa.threads.blocking.splitting import split_training_thread
from mlnqa.threads.decoding.calibration import Calibration
from mlnqa.threads.decoding.labels import (
    collect_reasons,
    decode_labels,
    decode_stances,
    iter_labelled_threads,
)
from mlnqa.threads.decoding.training_metadata import compute_training_metadata
from mlnqa.threads.evidence.llm.predicates import uses_llm_evidence
from mlnqa.threads.label_encoding import NO_RELATION, UNKNOWN
from mlnqa.threads.llm_evidence import (
    LLM_FIELD,
    SkippableThreads,
    add_training_labels,
    list_warnings,
)
from mlnqa.threads.rare_tokens import drop_rare_tokens
from mlnqa.threads.schema import SIDES, Schema
from mlnqa.threads.training_labels import get_stance_index
from mlnqa.threads.views.result import Result

# A batch ends at this much text, or at this many triples of replies, which global rules range over.
_BATCH_CHARACTERS = 1_000_000
_BATCH_TRIPLES = 100_000
_BLOCKING_THRESHOLD = 30  # replies; a longer thread is solved in blocks
_BLOCKED_TRIPLES_PER_REPLY = 100  # approximate
_MAX_WEIGHT_THREADS = 2000
_MIN_SAMPLING_REPLIES = 5  # smaller threads get the sampling weight of this size


class ThreadAdapter(ObjectAdapter):
    """Converts threads to evidence, and MAP states to labelled threads."""

    model: ModelState
    requires_map_state = True

    def __init__(self, model: ModelState) -> None:
        super().__init__(model)
        self.schema = Schema.of(model.program)
        self.max_replies: int = model.spec.reply_limit
        # A query for particular atoms names posts by their position in the whole thread.
        queried = (name.strip() for entry in model.spec.query for name in entry.split(","))
        self._can_block = all(name in model.program.predicates for name in queried)
        # Other hidden predicates may constrain a whole thread, so block them only if necessary.
        is_pairwise = {p.name for p in model.program.hidden} <= self.schema.decoded_predicates
        self._blocking_threshold: int = model.spec.unblocked_reply_limit
        if self.schema.relation and is_pairwise and not model.spec.all_pairs:
            self._blocking_threshold = _BLOCKING_THRESHOLD
        self._uses_llm = uses_llm_evidence(model.program, model.spec.predicates)

    @property
    def objects(self) -> Mapping[str, Callable[[Any], Iterable[Any]]]:
        return threads.OBJECTS

    def is_single_example(self, data: Any) -> bool:
        return isinstance(data, Thread | Mapping)

    def examples(self, data: Any) -> Iterable[Thread]:
        if extract_paths(data):
            return read_threads(data, max_replies=self.max_replies)
        single = self.is_single_example(data) or not isinstance(data, Iterable)
        return map(self._check_reply_limit, map(_convert_to_thread, [data] if single else data))

    def _enumerate_examples(self, data: Any, labels: Sequence[Labels] | None) -> Iterator[Any]:
        if self._uses_llm:  # a request covers a whole thread, so it precedes blocks and workers
            data = self.attach_llm_evidence(data)
        return super()._enumerate_examples(data, labels)

    def attach_llm_evidence(self, data: Any) -> Iterable[Thread]:
        """Return the threads of `data`, with the language model's evidence if the rules use it."""
        if not self._uses_llm:
            return self.examples(data)
        from mlnqa.threads.evidence.llm.requests import add_llm_evidence

        model = self.model
        model.get_required_predicates()  # report a missing resource or predicate first
        on_bad = data.on_bad if isinstance(data, SkippableThreads) else None
        return add_llm_evidence(
            self.examples(data), model.spec.resources, model.settings.progress, on_bad
        )

    def _check_reply_limit(self, thread: Thread) -> Thread:
        if len(thread.replies) > self.max_replies:
            raise build_reply_limit_error(
                self.max_replies, thread.span or Span(f"thread {thread.id}")
            )
        return thread

    def name(self, example: Thread, number: int) -> str:
        return str(example.span) if example.span else f"thread {example.id or number}"

    def estimate_batch_fraction(self, example: Thread) -> float:
        characters = sum(len(post.text) for post in example.posts)
        count = len(example.replies)
        triples = count * _BLOCKED_TRIPLES_PER_REPLY if self.is_long(example) else count**3 / 6
        return characters / _BATCH_CHARACTERS + triples / _BATCH_TRIPLES

    def is_long(self, thread: Thread, labels: Labels | None = None) -> bool:
        """Return whether `thread` is solved in blocks. `labels` name its posts by position."""
        return self._can_block and not labels and len(thread.replies) > self._blocking_threshold

    def build_check_task(self, data: Any, labels: Sequence[Labels] | None) -> Task:
        entries = self._split_long_threads(self._enumerate_examples(data, labels))
        return self._build_object_task(entries, False, keep_labels=True)

    def _split_long_threads(self, entries: Iterable[Any]) -> list[Any]:
        return [
            (number, part, labels)
            for number, thread, labels in entries
            for part in (
                split_training_thread(thread) if self.is_long(thread, labels) else [thread]
            )
        ]

    def _build_object_task(self, part: list[Any], training: bool, keep_labels: bool) -> Task:
        part = self._split_long_threads(part) if training else part
        limit = self.model.spec.unblocked_reply_limit
        for number, thread, _ in part:
            if len(thread.replies) > limit and not isinstance(thread, Block):
                raise LimitError(
                    f"the thread exceeds the limit of {limit:,} replies for one network",
                    Span(self.name(thread, number)),
                    "this operation cannot split a thread into blocks; raise --max-replies",
                )
        return super()._build_object_task(part, training, keep_labels)

    def solve_batch(self, batch: Any, request: InferenceRequest, solve: BatchSolver) -> list[Any]:
        long = {number: thread for number, thread, labels in batch if self.is_long(thread, labels)}
        if not long:
            return solve(batch, request, 1.0)
        short = [entry for entry in batch if entry[0] not in long]
        reply_count = sum(len(thread.replies) for _, thread, _ in batch)
        long_fraction = sum(len(thread.replies) for thread in long.values()) / reply_count
        short_results = iter(solve(short, request, 1 - long_fraction) if short else ())
        blocked = iter(self.solve_blocks(long, request, solve, long_fraction))
        return [
            self._merge_blocks(next(blocked), request) if number in long else next(short_results)
            for number, _, _ in batch
        ]

    def solve_blocks(
        self,
        long: Mapping[int, Thread],
        request: InferenceRequest,
        solve: BatchSolver,
        time_fraction: float = 1.0,
    ) -> list[BlockedThread]:
        """Solve the blocks of the threads in `long`, whose keys are their indices in the input."""

        def solve_stage(
            blocks: list[tuple[int, Block]], keep_labels: bool, stage_fraction: float
        ) -> list[Solved]:
            stage_request = replace(request, map_state=True, keep_labels=keep_labels)
            entries: list[Any] = [(number, block, {}) for number, block in blocks]
            solved = []
            for part in split_batches(entries, lambda e: self.estimate_batch_fraction(e[1])):
                fraction = time_fraction * stage_fraction * len(part) / len(entries)
                solved += solve(part, stage_request, fraction)
            return solved

        return solve_long_threads(
            long,
            solve_stage,
            has_relations=bool(self.schema.relation),
            keep_labels=request.keep_labels,
            cover_labelled_pairs=request.scored,
        )

    def _merge_blocks(self, blocked: BlockedThread, request: InferenceRequest) -> Any:
        prediction = blocked.merge_prediction(self.model.program)
        if request.atoms or not request.map_state:
            return prediction
        return self._attach_atoms(blocked.merge_result(), prediction)

    def unlabelled(self, example: Thread) -> Thread:
        return threads.strip_labels(example, keep_llm_evidence=self._uses_llm)

    def labelled(self, examples: list[Thread], labels: list[Labels]) -> Sequence[Thread]:
        return [self._normalize_labels(thread) for thread in examples]

    def _normalize_labels(self, thread: Thread) -> Thread:
        if not self.schema.relation:
            return replace(thread, relations=())
        if all(relation.label in self.schema.scheme.labels for relation in thread.relations):
            return thread
        spell = LabelSet(self.schema.labels).normalize_label
        relations = (replace(r, label=spell(r.label, thread.span)) for r in thread.relations)
        return replace(thread, relations=tuple(relations))

    def add_own_labels(
        self, batch: Batch, examples: list[Thread], evidence: Evidence, training: bool
    ) -> None:
        evidence.unlisted_false = False
        given, posts = self.schema.encode_labels(examples), threads.get_posts(batch)
        if self.schema.answer:
            known = np.flatnonzero(given.answer != UNKNOWN)
            rows = np.column_stack([posts.example[known], 0 * known, posts.position[known]])
            add_facts(evidence, self.schema.answer, rows, given.answer[known].astype(float))
        if self.schema.relation:
            label, codes = (
                given.get_training_labels(),
                evidence.symbols.encode(self.schema.constants),
            )
            # A pair without a relation is each label's atom, false.
            chosen = label[:, None] == np.arange(len(codes))
            pair, code = np.nonzero(chosen | (label[:, None] == NO_RELATION))
            earlier, later = (side[pair] for side in threads.get_pairs(batch))
            columns = [posts.example[earlier], posts.position[earlier], posts.position[later]]
            rows = np.column_stack([*columns, codes[code]])
            add_facts(evidence, self.schema.relation, rows, chosen[pair, code])
        if self.schema.stance and training:
            sides = np.array([get_stance_index(post) for t in examples for post in t.posts])
            known = np.flatnonzero((sides >= 0) & (posts.position > 0))
            codes = evidence.symbols.encode(SIDES)[sides[known]]
            rows = np.column_stack([posts.example[known], posts.position[known], codes])
            add_facts(evidence, self.schema.stance, rows, np.ones(len(rows)))

    def settle(self, evidence: Evidence, training: bool, **more: Any) -> Task:
        if training:
            model = self.model
            drop_rare_tokens(evidence, model.program, model.spec.predicates, model.weights)
            if not any(rule.plus for rule in model.program.rules):  # so there are few weights
                _subsample_threads(more["batch"], model.settings.seed)
        return super().settle(evidence, training, **more)

    def compute_metadata(
        self, task: Task, weights: Weights, refit_weights: Callable[..., Weights]
    ) -> Any:
        return compute_training_metadata(self.model, task, weights, refit_weights)

    def decode_results(
        self, task: Task, solution: Any, marginals: Any, request: InferenceRequest
    ) -> list[Any]:
        """For blocks, return `(Result, Prediction)` pairs, which `solve_batch` merges."""
        is_block = isinstance(task.examples[0], Block)
        query = task.query
        if not (request.atoms or request.marginals):
            query = tuple(name for name in query if name not in self.schema.decoded_predicates)
        atoms = super().decode_results(replace(task, query=query), solution, marginals, request)
        predictions = [
            replace(prediction, id=thread.id or prediction.id)
            for prediction, thread in zip(atoms, task.examples, strict=True)
        ]
        if solution is None or (request.atoms and not is_block):
            return predictions
        solved = zip(self._decode_threads(task, solution, request), predictions, strict=True)
        return list(solved) if is_block else [self._attach_atoms(*pair) for pair in solved]

    def _attach_atoms(self, result: Result, prediction: Prediction) -> Result:
        """Add the solver status, the atoms of the user's predicates, and any marginals."""
        decoded = self.schema.decoded_predicates
        atoms = {name: true for name, true in prediction.atoms.items() if name not in decoded}
        record = replace(prediction, atoms=atoms).to_dict()
        keys = ["atoms"] * bool(atoms)
        if prediction.marginals is not None:
            keys += ["marginals", "exact", "converged", "inference_methods"]
        details = {**result.details, **{key: record[key] for key in keys}}
        return replace(result, optimal=prediction.optimal, gap=prediction.gap, details=details)

    def _decode_threads(self, task: Task, solution: Any, request: InferenceRequest) -> list[Result]:
        assert task.batch
        schema, notes = self.schema, self.model.fitted.metadata
        posts = threads.get_posts(task.batch)
        explained = request.reasons and schema.relation
        contents = iter_labelled_threads(
            decode_labels(solution, schema, posts, task.evidence.symbols),
            Calibration.from_dict(notes.get("calibration", {})),
            schema,
            collect_reasons(solution, task.program, posts) if explained else {},
        )
        known = notes.get("languages")
        stances: Sequence[dict[str, str] | None] = [None] * len(task.examples)
        if schema.stance:
            stances = decode_stances(solution, posts, task.evidence.symbols)
        return [
            _build_result(thread, replies, relations, sides, language, known, schema)
            for thread, (replies, relations), sides, language in zip(
                task.batch.examples,
                contents,
                stances,
                threads.get_languages(task.batch),
                strict=True,
            )
        ]


def _subsample_threads(batch: Batch, seed: int) -> None:
    """Limit `batch.usable`, which trains the weights and calibration, to `_MAX_WEIGHT_THREADS`.

    A thread's sampling weight is inversely proportional to its number of reply pairs, so large
    threads dominate neither the objective nor the running time.
    """
    usable = np.flatnonzero(batch.usable)
    reply_counts = np.maximum(threads.get_posts(batch).counts[usable] - 1, _MIN_SAMPLING_REPLIES)
    keys = (
        np.random.default_rng(seed).exponential(size=len(usable))
        * reply_counts
        * (reply_counts - 1)
    )
    batch.usable[usable[np.argsort(keys)[_MAX_WEIGHT_THREADS:]]] = False


def _build_result(
    thread: Thread,
    replies: Any,
    relations: Any,
    stances: Mapping[str, str] | None,
    language: str,
    known: Sequence[str] | None,
    schema: Schema,
) -> Result:
    is_unknown_language = known is not None and language not in known
    details: dict[str, Any] = {"language": language, "language_known": not is_unknown_language}
    if stances is not None:
        details["inferred_stances"] = {
            r.id: stances[r.id] for r in replies if r.is_answer and r.id in stances
        }
    notes = ("the model was not trained on this thread's language",) * is_unknown_language
    if LLM_FIELD in thread.extra:
        replies = tuple(add_training_labels(thread, reply) for reply in replies)
        notes += list_warnings(thread)
    return Result(
        thread.question,
        replies,
        relations,
        thread.id,
        thread.category,
        thread.extra,
        thread.span,
        scheme=schema.scheme,
        notes=notes,
        details=details,
    )


def _convert_to_thread(example: Any) -> Thread:
    if isinstance(example, Mapping):
        return parse_thread(example)
    if not isinstance(example, Thread):
        raise UsageError(
            f"expected threads, and got a {type(example).__name__}",
            hint="give threads, paths, or a DataFrame for each predicate; for examples of your "
            "own kind, give the model `objects`",
        )
    ids = {reply.id for reply in example.replies}
    if "" in ids or len(ids) < len(example.replies):  # number them, or refuse, as in a file
        return parse_thread(build_thread_record(example))
    question, *replies = map(_clear_placeholder_author, example.posts)
    return replace(example, question=question, replies=tuple(replies))


def _clear_placeholder_author(post: Post) -> Post:
    """An author such as `[deleted]` becomes None, as it does when read from a file."""
    return replace(post, author=None) if post.author and not clean_author(post.author) else post
