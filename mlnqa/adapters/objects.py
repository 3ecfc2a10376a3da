"""Examples that are Python objects, whose evidence the model's predicates compute."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, count, repeat
from typing import Any

from mlnqa.adapters.base import DataAdapter, InferenceRequest, Task, split_batches
from mlnqa.errors import DataError, Span
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.facts import Labels, add_labels
from mlnqa.logic.lexical import disable_gc
from mlnqa.predicates.batch import Batch
from mlnqa.predicates.observation import create_empty_evidence, evaluate_predicates


class ObjectAdapter(DataAdapter):
    @property
    def objects(self) -> Mapping[str, Callable[[Any], Iterable[Any]]]:
        return self.model.spec.objects

    def examples(self, data: Any) -> Iterable[Any]:
        return data

    def name(self, example: Any, number: int) -> str:
        return f"example {number}"

    def estimate_batch_fraction(self, example: Any) -> float:
        """Return the fraction of a batch's capacity that `example` uses."""
        return 0.0

    def unlabelled(self, example: Any) -> Any:
        """Return `example` without its labels, for evaluating predicates."""
        return example

    def add_own_labels(
        self, batch: Batch, examples: list[Any], evidence: Evidence, training: bool
    ) -> None:
        """Add the labels that the examples carry in themselves."""

    def build_task(self, data: Any, labels: Sequence[Labels] | None, *, training: bool) -> Task:
        return self._build_object_task(
            list(self._enumerate_examples(data, labels)), training, keep_labels=training
        )

    def build_labelled_task(self, data: Any, labels: Sequence[Labels] | None) -> Task:
        return self._build_object_task(
            list(self._enumerate_examples(data, labels)), False, keep_labels=True
        )

    def iter_batches(self, data: Any, labels: Sequence[Labels] | None) -> Iterator[Any]:
        return split_batches(
            self._enumerate_examples(data, labels),
            lambda entry: self.estimate_batch_fraction(entry[1]),
        )

    def batch_task(self, part: Any, request: InferenceRequest) -> Task:
        return self._build_object_task(part, False, keep_labels=request.keep_labels)

    def select_task(self, part: Any, task: Task, mask: Any, request: InferenceRequest) -> Task:
        return self.batch_task(list(compress(part, mask)), request)

    def _enumerate_examples(self, data: Any, labels: Sequence[Labels] | None) -> Iterator[Any]:
        examples = self.examples(data)
        if labels is None:
            return zip(count(), examples, repeat({}))
        if len(examples := list(examples)) != len(labels := list(labels)):
            raise DataError(f"there are {len(examples)} examples, and labels for {len(labels)}")
        return zip(count(), examples, labels)

    def _build_object_task(self, part: list[Any], training: bool, keep_labels: bool) -> Task:
        if not part:
            raise DataError("the data is empty")
        model, program = self.model, self.model.program
        predicates = model.get_required_predicates()
        examples = [example for _, example, _ in part]
        labels = [labels for _, _, labels in part]
        batch = model.build_batch(
            [self.unlabelled(example) for example in examples],
            self.objects,
            labelled=self.labelled(examples, labels) if training else None,
        )
        evidence = create_empty_evidence(batch, [self.name(example, n) for n, example, _ in part])
        if keep_labels:
            self.add_own_labels(batch, examples, evidence, training)
        with disable_gc():
            add_labels(evidence, program, labels)
        _check_positions(batch, evidence)
        evaluate_predicates(predicates, batch, evidence)
        return self.settle(evidence, training, batch=batch, examples=examples)

    def labelled(self, examples: list[Any], labels: list[Labels]) -> Sequence[Any]:
        """Return the labelled examples that are passed to fit steps."""
        return list(zip(examples, labels, strict=True))


def _check_positions(batch: Batch, evidence: Evidence) -> None:
    for name, facts in evidence.facts.items():
        for position, type_name in enumerate(batch.program.predicates[name].types, 1):
            if type_name in batch.objects:
                counts = batch.items(type_name).counts[facts.rows[:, 0]]
                for row in facts.rows[facts.rows[:, position] >= counts][:1]:
                    raise DataError(
                        f"a label of {name} names the {type_name} "
                        f"{evidence.symbols.names[row[position]]}, which does not exist",
                        Span(evidence.examples[row[0]]),
                        "objects go by their position in the example, from 0",
                    )
