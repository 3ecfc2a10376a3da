"""Greedy selection of clauses by held-out pseudo-likelihood."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import count, islice

import numpy as np
from scipy import optimize, sparse, special

from mlnqa.logic.syntax import Atom, Variable
from mlnqa.mining.clauses import Clause
from mlnqa.mining.sample import FOLD_COUNT, AtomSample
from mlnqa.mining.screening import build_head_groups
from mlnqa.utils.arrays import FloatArray

MIN_GAIN = 4.0  # in log-likelihood, for a clause to be added
MIN_AVERAGED_GAIN = 1.5  # the same, if the weights of several folds are averaged
MIN_RELATIVE_GAIN = 0.01  # in held-out log-likelihood, since the last accepted round
MAX_CLAUSES_PER_HEAD = 4  # added in one round
MAX_FAILED_ROUNDS = 2  # consecutive rounds without a held-out gain
MIN_HELD_OUT_POSITIVES = 250  # further folds are searched until they hold this many true atoms
MIN_HELD_OUT_POSITIVES_PER_PREDICATE = 50  # the same limit for an all-hidden schema
PRIOR_PRECISION = 0.5
_MAX_ITERATIONS = 40  # of L-BFGS, which each round restarts from the previous weights

_logger = logging.getLogger(__name__)


class ClauseSearch:
    """Adds clauses in rounds. `given` clauses take part in the fit, but are not returned."""

    def __init__(self, sample: AtomSample, given: Sequence[Clause]) -> None:
        self.sample, program = sample, sample.database.program
        self.groups = build_head_groups(sample, program.hidden)
        self.min_gain, self.train_weights = MIN_GAIN, sample.weights
        self.held_out_weights = np.zeros_like(sample.weights)
        self.features: dict[Clause, sparse.csc_array] = {}
        self.visited: set[object] = set()
        self.given = {clause for clause in given if self._add_candidate(clause)}
        self.pinned = list(self.features)  # never removed, and unbounded in sign
        biases = []
        is_all_hidden = len(program.hidden) == len(program.predicates)
        for declaration in program.hidden:
            names = ["x", "y", *(f"x{index}" for index in range(2, len(declaration.types)))]
            arguments = tuple(map(Variable, names[: len(declaration.types)]))
            biases.append(Clause((), Atom(declaration.name, arguments)))
            if self._add_candidate(biases[-1]):
                self.pinned.append(biases[-1])
            if len(arguments) == 2 and len(set(declaration.types)) == 1:
                reflexive = Clause((), Atom(declaration.name, arguments[:1] * 2), negated=True)
                self._add_candidate(reflexive)
            # `R(x, z) => !R(x, y)` is a soft at-most-one constraint. Screening cannot rank it,
            # because its body reads the head. Its groundings with z = y offset the bias, which
            # `limit_biases` would undo in an all-hidden schema.
            for index in range(len(arguments)) if len(arguments) > 1 and not is_all_hidden else ():
                if index not in declaration.exclusive:
                    terms = (*arguments[:index], Variable("z"), *arguments[index + 1 :])
                    body = (Atom(declaration.name, terms),)
                    self._add_candidate(Clause(body, biases[-1].head, negated=True))
        self.retained = {c for c in self.features if c.body}  # their features stay cached
        rows = [sample.select_rows(bias.head).relation.rows[:, -1] for bias in biases]
        offsets = np.cumsum([0, *map(len, rows)])
        self.predicate_rows = sparse.csr_array(
            (np.ones(offsets[-1]), np.concatenate(rows), offsets),
            shape=(len(rows), len(sample.labels)),
        )
        # By bias, the log-odds that an atom is listed. Empty unless the schema is all hidden.
        self.base_logits: dict[Clause, float] = {}
        if is_all_hidden:
            for bias, own in zip(biases, rows, strict=True):
                rate = (sample.labels[own].sum() + 0.5) / (sample.weights[own].sum() + 1)
                self.base_logits[bias] = float(special.logit(rate))

    def limit_biases(self, weights: dict[Clause, float]) -> dict[Clause, float]:
        """Lower each bias of an all-hidden schema to at most its predicate's base rate.

        Pseudo-likelihood sees only states next to the data. With higher biases, inference would
        favor a dense state, in which the unlisted atoms satisfy each other's clauses.
        """
        return {c: min(weight, self.base_logits.get(c, np.inf)) for c, weight in weights.items()}

    def select_clauses(self, max_rules: int) -> dict[Clause, float]:
        """Return the biases and at most `max_rules` clauses, with weights fitted on all rows."""
        refit = partial(
            self._fit_weights, row_weights=self.sample.weights, max_iterations=3 * _MAX_ITERATIONS
        )
        min_positives = MIN_HELD_OUT_POSITIVES
        if self.base_logits:
            min_positives = MIN_HELD_OUT_POSITIVES_PER_PREDICATE * len(self.base_logits)
        fold_count = math.ceil(min_positives * FOLD_COUNT / self.sample.labels.sum())
        if self.base_logits and fold_count > 1:
            self.min_gain = MIN_AVERAGED_GAIN
        results = [self._search_fold(k, max_rules) for k in range(min(fold_count, FOLD_COUNT))]
        # A joint refit of the union gives weight to weak clauses that rely on unlimited biases,
        # so an all-hidden schema averages the folds' separately refitted weights instead.
        if self.base_logits:
            results = [refit(result)[0] for result in results]
        # `pinned` clauses are first in every result, so `most_common` retains them.
        votes = Counter(clause for result in results for clause in result)
        weights = {
            clause: sum(result.get(clause, 0) for result in results) / len(results)
            for clause, _ in votes.most_common(max_rules + len(self.pinned))
        }
        if not self.base_logits:
            weights, _ = refit(weights)
        return {
            clause: weight
            for clause, weight in weights.items()
            if clause not in self.given and (weight or clause in self.pinned)
        }

    def _search_fold(self, fold_id: int, max_rules: int) -> dict[Clause, float]:
        """Return the clauses of the last round that improved the rows of fold `fold_id`."""
        self.held_out_weights = self.sample.weights * (self.sample.fold_ids == fold_id)
        self.train_weights = self.sample.weights - self.held_out_weights
        self.visited = {clause.compute_key() for clause in self.features}
        weights, logits = self._fit_weights(dict.fromkeys(self.pinned, 0.0), self.train_weights)
        best, best_loss = weights, self._compute_loss(logits, self.held_out_weights)
        failed_rounds = 0
        for round_index in count():
            quota = min(1 + round_index, MAX_CLAUSES_PER_HEAD)
            capacity = max_rules + len(self.pinned) - len(weights)
            if not capacity or not (added := self._propose_clauses(weights, logits, quota)):
                break
            initial = weights | dict.fromkeys(added[:capacity], 0.0)
            weights, logits = self._fit_weights(initial, self.train_weights)
            weights = self._prune_clauses(weights, logits)
            weights, logits = self._fit_weights(weights, self.train_weights, _MAX_ITERATIONS // 4)
            loss = self._compute_loss(logits, self.held_out_weights)
            _logger.info("%d clauses, held-out log-likelihood %.1f", len(weights), -loss)
            if loss < best_loss - max(1.0, MIN_RELATIVE_GAIN * best_loss):
                best, best_loss, failed_rounds = weights, loss, 0
            elif (failed_rounds := failed_rounds + 1) == MAX_FAILED_ROUNDS:
                break
        return best

    def _add_candidate(self, clause: Clause) -> bool:
        """Compute the feature of `clause`, unless an equivalent one has been visited."""
        if (key := clause.compute_key()) in self.visited:
            return False
        self.visited.add(key)
        if (feature := self.sample.compute_feature(clause)) is not None:
            self.features[clause] = feature
        return feature is not None

    def _stack_features(self, clauses: Sequence[Clause]) -> sparse.csc_array:
        empty = sparse.csc_array((len(self.sample.labels), 0))
        columns = [empty, *(self.features[clause] for clause in clauses)]
        return sparse.hstack(columns, "csc", np.float64)

    def _compute_loss(self, logits: FloatArray, row_weights: FloatArray) -> float:
        return float(row_weights @ (np.logaddexp(0, logits) - self.sample.labels * logits))

    def _compute_curvatures(self, logits: FloatArray) -> FloatArray:
        return self.train_weights * special.expit(logits) * special.expit(-logits)

    def _compute_variances(self, features: sparse.csc_array, curvatures: FloatArray) -> FloatArray:
        """Return each feature's second derivative of the loss, given that the biases adapt."""
        by_predicate = self.predicate_rows.multiply(curvatures).tocsr()
        explained = (1 / (by_predicate.sum(axis=1) + 1)) @ (by_predicate @ features).power(2)
        return np.maximum(curvatures @ features.power(2) - explained, 0) + 1

    def _propose_clauses(
        self, selected: dict[Clause, float], logits: FloatArray, quota: int
    ) -> list[Clause]:
        """Return up to `quota` clauses per head that improve both splits, best first."""
        errors = self.sample.labels - special.expit(logits)
        residuals, curvatures = self.train_weights * errors, self._compute_curvatures(logits)
        for group in self.groups:
            for index in range(len(group.heads)):
                ranked = group.iter_ranked_clauses(index, residuals, curvatures, self.min_gain / 2)
                shortlist_size = max(2 * quota, 50 // len(group.heads))
                list(islice(filter(self._add_candidate, ranked), shortlist_size))
        candidates = [clause for clause in self.features if clause not in selected]
        features = self._stack_features(candidates)
        gradients = np.maximum(residuals @ features, 0)
        gains = gradients**2 / (2 * self._compute_variances(features, curvatures))
        gains[(self.held_out_weights * errors) @ features <= 0] = 0
        by_head: dict[Atom, list[Clause]] = {}
        proposed = []
        for index in np.argsort(-gains, kind="stable")[: (gains > self.min_gain).sum()].tolist():
            clause = candidates[index]
            own = by_head.setdefault(clause.head, [])
            # Clauses with equal features would share one weight between them.
            if len(own) < quota and all(
                (self.features[clause] - self.features[c]).nnz for c in own
            ):
                own.append(clause)
                proposed.append(clause)
        for index in np.flatnonzero(gains < self.min_gain / 4).tolist():
            if candidates[index] not in self.retained:
                del self.features[candidates[index]]
        self.retained.update(proposed)  # the best round may include them
        return proposed

    def _prune_clauses(
        self, weights: dict[Clause, float], logits: FloatArray
    ) -> dict[Clause, float]:
        """Remove the clauses whose weight is within two standard errors of 0."""
        features = self._stack_features(list(weights))
        variances = self._compute_variances(features, self._compute_curvatures(logits))
        return {
            clause: weight
            for (clause, weight), variance in zip(weights.items(), variances, strict=True)
            if clause in self.pinned or weight**2 * variance > 4
        }

    def _fit_weights(
        self,
        initial: dict[Clause, float],
        row_weights: FloatArray,
        max_iterations: int = _MAX_ITERATIONS,
    ) -> tuple[dict[Clause, float], FloatArray]:
        """Maximize the pseudo-likelihood from `initial`; return the weights and all logits."""
        features, start = self._stack_features(list(initial)), np.array(list(initial.values()))
        probabilities = special.expit(features @ start)
        curvatures = row_weights * probabilities * (1 - probabilities)
        scales = np.sqrt(curvatures @ features.power(2) + 1)  # a diagonal preconditioner
        is_pinned = np.array([clause in self.pinned for clause in initial])
        precisions = np.where(is_pinned, 0.01, PRIOR_PRECISION)

        def evaluate_loss(scaled: FloatArray) -> tuple[float, FloatArray]:
            weights = scaled / scales
            logits = features @ weights
            gradient = (row_weights * (special.expit(logits) - self.sample.labels)) @ features
            loss = self._compute_loss(logits, row_weights) + precisions @ weights**2 / 2
            return loss, (gradient + precisions * weights) / scales

        upper = np.array([max(self.base_logits.get(clause, np.inf), 0) for clause in initial])
        result = optimize.minimize(
            evaluate_loss,
            start * scales,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(np.where(is_pinned, -np.inf, 0), upper * scales),
            options={"maxiter": max_iterations, "ftol": 1e-6},
        )
        weights = result.x / scales
        return dict(zip(initial, weights.tolist(), strict=True)), features @ weights
