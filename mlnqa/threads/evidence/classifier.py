"""Any scikit-learn classifier as a predicate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlnqa.errors import DataError, UsageError
from mlnqa.posts.labels import LabelSet
from mlnqa.posts.thread import Thread
from mlnqa.predicates.batch import Atoms, Batch, Indices
from mlnqa.predicates.decorator import Predicate
from mlnqa.predicates.fit_steps import CrossFitted, Learned, State
from mlnqa.predicates.signatures import get_signature
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.threads.evidence.score_atoms import MIN_PROBABILITY, build_pair_atoms, build_reply_atoms
from mlnqa.threads.evidence.targets import encode_answer_labels, encode_pair_labels, get_label_names
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.interrupts import propagate_interrupts

FOLD_COUNT = 5


def classifier_predicate(name: str, classifier: Any, features: Callable[..., Any]) -> Predicate:
    """Return a real-valued predicate `name` whose values are the scores of `classifier`.

    `features(question, reply)` defines `name(reply)`, which scores answers, and
    `features(question, earlier, later)` defines `name(earlier, later, label)`. Either returns one
    input row: numbers, a string or a dictionary.

    A fitted `classifier` is used unchanged; an unfitted one is cross-fitted in training. Model
    files contain no code, so they store the training rows, and loading refits the classifier.
    """
    parameters = get_signature(features).parameters.values()
    arity = sum(parameter.default is parameter.empty for parameter in parameters)
    if arity not in (2, 3):
        raise UsageError(
            f"the features of '{name}' must take (question, reply) or (question, earlier, later)"
        )
    scorer = _Scorer(name, classifier, features, is_pairwise=arity == 3)
    types = ("post", "post", "label") if scorer.is_pairwise else ("post",)
    return Predicate(name, scorer.build_atoms, batch=True, types=types, real=True)


class _Scorer:
    def __init__(
        self, name: str, classifier: Any, features: Callable[..., Any], is_pairwise: bool
    ) -> None:
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        self.name, self.classifier, self.features = name, classifier, features
        self.is_pairwise = is_pairwise
        self.step: Learned | None = None
        try:
            check_is_fitted(classifier)
        except NotFittedError:
            self.step = Learned(f"{name} classifier", self.fit, self.refit)

    def select_posts(self, batch: Batch) -> list[Indices]:
        """Return one array of post indices per argument of `features`."""
        grid = get_pair_grid(batch)
        if self.is_pairwise:
            earlier = grid.row[grid.forward]
            return [grid.question[earlier], earlier, grid.column[grid.forward]]
        return [grid.question[grid.reply], np.flatnonzero(grid.reply)]

    def build_rows(self, batch: Batch) -> list[Any]:
        posts = get_pair_grid(batch).posts.objects
        return list(
            map(
                self.features,
                *([posts[k] for k in side] for side in self.select_posts(batch)),
                strict=True,
            )
        )

    def fit(self, batch: Batch, labelled: Sequence[Thread]) -> CrossFitted:
        grid, rows = get_pair_grid(batch), batch.shared(self.build_rows)
        if self.is_pairwise:
            targets, names = (
                encode_pair_labels(batch, labelled)[grid.forward],
                get_label_names(batch),
            )
        else:
            targets, names = encode_answer_labels(labelled)[grid.reply], [False, True]  # type: ignore[list-item]

        def build_state(mask: Any) -> State:
            known = np.flatnonzero(mask & (targets >= 0))
            if len(set(targets[known])) < 2:
                raise DataError(f"there are too few labelled threads to cross-fit '{self.name}'")
            training_rows: Any = [rows[k] for k in known]
            training_rows = (
                training_rows
                if isinstance(training_rows[0], str | dict)
                else np.array(training_rows, float)
            )
            return {
                "rows": training_rows,
                "labels": [names[k] for k in targets[known]],
                "seed": batch.seed,
            }

        fold = grid.posts.example[self.select_posts(batch)[0]] % FOLD_COUNT
        held_out = np.zeros((len(rows), len(names)))
        for k in np.unique(fold):
            test_rows = [rows[row] for row in np.flatnonzero(fold == k)]
            held_out[fold == k] = self.compute_scores(
                batch, self.refit(build_state(fold != k)), test_rows
            )
        return CrossFitted(build_state(True), held_out)

    @propagate_interrupts()
    def refit(self, state: State) -> Any:
        from sklearn.base import clone

        estimator = clone(self.classifier)
        parameters = estimator.get_params().items()
        unseeded = [
            key for key, value in parameters if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, state["seed"]))
        return estimator.fit(state["rows"], state["labels"])

    def compute_scores(self, batch: Batch, classifier: Any, rows: list[Any]) -> FloatArray:
        """Return scores of shape (row, class). Classes absent from training score lowest."""
        if self.is_pairwise:
            labels = get_label_names(batch)
            normalize_label = LabelSet(labels).normalize_label
            columns = [labels.index(normalize_label(str(label))) for label in classifier.classes_]
        elif list(classifier.classes_) == [False, True]:
            labels, columns = ["no", "yes"], [0, 1]
        else:
            raise UsageError(f"the classes of '{self.name}' must be False and True")
        if not rows:
            return np.zeros((0, len(labels)))
        if hasattr(classifier, "predict_proba"):
            known = np.log(np.maximum(classifier.predict_proba(rows), MIN_PROBABILITY))
        elif (known := classifier.decision_function(rows)).ndim == 1:
            known = np.column_stack([0 * known, known])
        scores = np.tile(known.min(1, keepdims=True) + np.log(MIN_PROBABILITY), len(labels))
        scores[:, columns] = known
        return scores

    def build_atoms(self, batch: Batch) -> Atoms:
        scores = batch.held_out(self.step) if self.step else None
        if scores is None:
            classifier = batch.state(self.step) if self.step else self.classifier
            scores = self.compute_scores(batch, classifier, batch.shared(self.build_rows))
        if self.is_pairwise:
            return build_pair_atoms(batch, scores)
        return build_reply_atoms(batch, scores[:, 1] - scores[:, 0])
