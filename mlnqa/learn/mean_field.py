"""Weight learning without grounding: pseudo-likelihood whose logits are mean-field messages.

At a labelled world, an atom's message is its exact conditional log-odds. Unknown atoms enter with
their mean-field marginals, which are re-estimated between rounds of optimization.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from mlnqa.errors import DataError, UnsatisfiableError
from mlnqa.ground.hash_index import HashIndex
from mlnqa.infer.base import Budget
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.mean_field.estimator import solve_mean_field
from mlnqa.infer.mean_field.plan import DIRECTION
from mlnqa.infer.mean_field.polynomial import WEIGHT
from mlnqa.infer.mean_field.tensor_network import Arrays, TensorNetwork
from mlnqa.learn.problem import LearnerOptions
from mlnqa.logic.evidence import Evidence
from mlnqa.logic.syntax import Program, Rule
from mlnqa.logic.weights import RuleWeights, Weights
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.progress import create_progress_bar
from mlnqa.utils.time_limit import TimeLimitError, call_within_limit

LEARNER_NAME = "lifted pseudolikelihood"
_DEFAULT_L2 = 0.25
_STEPS_PER_EPOCH = 30
_IMPUTATION_ROUNDS = 3
_IMPUTATION_EFFORT = 0.2
_GRADIENT_TOLERANCE = 0.01  # after preconditioning, so about a hundredth of a standard error


def fit_mean_field_weights(
    program: Program, evidence: Evidence, options: LearnerOptions, start: Weights
) -> Weights:
    """Fit weights, regularized towards `start`. `program` already has the class constants."""
    from threadpoolctl import threadpool_limits

    budget = Budget(Deadline(options.search.time_limit), _IMPUTATION_EFFORT, options.seed)
    with threadpool_limits(1, "blas"):
        objective = call_within_limit(
            lambda: _Objective(program, evidence, start, options.l2), "computing features"
        )
        has_unknown = any(example.has_unknown for example in objective.examples)
        vector: FloatArray = objective.prior
        converged = True
        for round_index in range(_IMPUTATION_ROUNDS if has_unknown else 1):
            try:
                update = partial(objective.update_features, vector, budget, round_index > 0)
                call_within_limit(update, "computing features")
            except TimeLimitError:
                if not round_index:
                    raise
            if round_index and not budget.deadline.get_remaining_seconds():
                converged = False
                break
            if len(vector):
                vector, converged = objective.minimize(vector, options, budget.deadline)
    weights = objective.unflatten_weights(vector, start)
    return replace(weights, learner=LEARNER_NAME, converged=converged)


class _Objective:
    """The regularized negative pseudo-log-likelihood, over the vector of learnable weights."""

    def __init__(
        self, program: Program, evidence: Evidence, start: Weights, l2: float | None
    ) -> None:
        self.symbol_names = evidence.symbols.names
        priors = set(evidence.soft_facts.values())  # in training, soft facts are labels
        rules = dict(enumerate(program.rules))
        skipped = {k for k, rule in rules.items() if priors & {a.predicate for a in rule.factors}}
        self.examples = [
            _Example(TensorNetwork(program, evidence.example(index), skipped), start)
            for index in range(len(evidence.examples))
        ]
        if not any(mask.any() for own in self.examples for mask in own.labelled.values()):
            raise DataError(
                "the training data has no labels to learn from",
                hint=f"it must give atoms of {' or '.join(own.name for own in program.hidden)}",
            )
        self.keys: dict[int, IntArray] = {}  # by rule, in the order of the vector
        prior, unit = [np.empty(0)], [np.empty(0)]
        offset = 0
        for index, rule in rules.items():
            if rule.hard or rule.fixed or index in skipped:
                continue
            keys = [example.list_weight_keys(index) for example in self.examples]
            distinct = HashIndex(np.concatenate(keys))
            self.keys[index] = distinct.keys()
            for example, own in zip(self.examples, keys, strict=True):
                shape = example.initial_weights[index].shape
                example.weight_indices[index] = (offset + distinct.find(own)).reshape(shape)
            values = [example.initial_weights[index].ravel() for example in self.examples]
            prior.append(np.concatenate(values)[distinct.first])
            unit.append(np.full(len(distinct), _compute_feature_scale(rule, evidence)))
            offset += len(distinct)
        self.prior, self.squared_scale = np.concatenate(prior), np.concatenate(unit) ** 2
        self.precision = (_DEFAULT_L2 if l2 is None else l2) * self.squared_scale

    def update_features(self, vector: FloatArray, budget: Budget, impute: bool) -> None:
        """Recompute the features, after imputing unknown atoms under `vector` if `impute`."""
        for example in self.examples:
            if impute:
                if not budget.deadline.get_remaining_seconds():
                    return
                example.impute_unknown_atoms(vector, budget)
            example.compute_features(len(vector))

    def minimize(
        self, initial: FloatArray, options: LearnerOptions, deadline: Deadline
    ) -> tuple[FloatArray, bool]:
        """Run preconditioned L-BFGS; return the weights and whether the gradient vanished."""
        from scipy.optimize import minimize

        curvature = sum(example.curvature for example in self.examples)
        scale = np.sqrt(curvature + self.precision + self.squared_scale)

        def compute_loss(scaled: FloatArray) -> tuple[float, FloatArray]:
            vector = scaled / scale
            gradient = self.precision * (vector - self.prior)
            loss = float(gradient @ (vector - self.prior)) / 2
            loss += sum(example.add_gradient(vector, gradient) for example in self.examples)
            return loss, gradient / scale

        def report_step(_: FloatArray) -> None:
            bar.update()
            if not deadline.get_remaining_seconds():
                raise StopIteration  # SciPy then returns the current weights

        step_count = options.epochs * _STEPS_PER_EPOCH
        with create_progress_bar(options.progress, "step", total=step_count) as bar:
            result = minimize(
                compute_loss,
                initial * scale,
                jac=True,
                method="L-BFGS-B",
                callback=report_step,
                options={
                    "maxiter": step_count,
                    "maxcor": 30,
                    "gtol": _GRADIENT_TOLERANCE,
                    "ftol": 0,
                },
            )
        return result.x / scale, bool(np.abs(result.jac).max() <= _GRADIENT_TOLERANCE)

    def unflatten_weights(self, vector: FloatArray, start: Weights) -> Weights:
        """Convert `vector` to `Weights`, keeping the entries of `start` that it does not cover."""
        tables: dict[int, dict[tuple[str, ...], float]] = {index: {} for index in self.keys}
        for index, names, value in start.items():
            tables.setdefault(index, {})[names] = value
        values = iter(vector.tolist())
        for index, keys in self.keys.items():
            for key in keys.tolist():
                tables[index][tuple(self.symbol_names[code] for code in key)] = next(values)
        weights = Weights(constants=dict(start.constants))
        for index, table in tables.items():
            if table:
                keys = np.array([weights.symbols.encode(names) for names in table], np.int32)
                weights.rules[index] = RuleWeights(keys, np.array(list(table.values())))
        return weights


class _Example:
    """The conditional distributions of one example's labelled mutex groups."""

    def __init__(self, network: TensorNetwork, start: Weights) -> None:
        self.network, self.initial_weights = network, network.build_weights(start, default=0.0)
        self.weight_indices: dict[int, IntArray] = {}  # by learnable rule: indices into the vector
        self.spaces = {name: network.build_state_space(name) for name in network.shapes}
        default = 0.0 if network.evidence.unlisted_false else np.nan
        self.clamped_spaces = {
            name: network.build_state_space(name, network.build_truth(name, default))
            for name in network.shapes
        }
        self.world: Arrays = {}  # the labels, and the marginals of unknown atoms
        self.labelled: dict[str, BoolArray] = {}  # by mutex group
        for name in network.shapes:
            self.world[name], self.labelled[name] = self._read_labels(name)
        self.has_unknown = any(
            np.any(~self.labelled[name] & space.allowed) for name, space in self.spaces.items()
        )
        self._check_hard_rules()

    def list_weight_keys(self, rule_index: int) -> IntArray:
        shape = self.initial_weights[rule_index].shape
        types = self.network.signatures[f"{WEIGHT}{rule_index}"]
        return self.network.decode_indices(types, np.argwhere(np.ones(shape, bool)))

    def impute_unknown_atoms(self, vector: FloatArray, budget: Budget) -> None:
        if self.has_unknown:
            weights = self.initial_weights | self._gather_weights(vector)
            marginals = solve_mean_field(self.network, self.clamped_spaces, weights, budget)
            for name, labelled in self.labelled.items():
                self.world[name] = np.where(labelled, self.world[name], marginals[name])

    def compute_features(self, weight_count: int) -> None:
        """Compute the messages that do not change with the weights, for the current `world`."""
        from scipy.sparse import csc_array

        network = self.network
        fixed = {k: w for k, w in self.initial_weights.items() if k not in self.weight_indices}
        self.offsets = self._add_messages(fixed, network.create_zeros())
        self.plus_plans = {
            index: network.planners[index].plan_weight_gradient()
            for index, indices in self.weight_indices.items()
            if indices.ndim
        }
        # A rule with one weight is a column of each predicate's design matrix.
        entries: dict[str, list[tuple[int, IntArray, FloatArray]]] = {k: [] for k in self.world}
        for index in sorted(self.weight_indices.keys() - self.plus_plans.keys()):
            names = {message.output.tensor for message in network.messages[index]}
            outputs: Arrays = {name: np.zeros(network.shapes[name]) for name in names}
            for name, message in self._add_messages({index: np.ones(())}, outputs).items():
                rows: IntArray = np.flatnonzero(
                    message * self.labelled[name] * self.spaces[name].allowed
                )
                entries[name].append((int(self.weight_indices[index]), rows, message.ravel()[rows]))
        self.designs, self.curvature = {}, np.zeros(weight_count)
        for name, columns in entries.items():
            counts, world = np.zeros(weight_count + 1, np.int64), self.world[name]
            rate = float(world.sum()) / max(world.size, 1)
            variance = max(rate * (1 - rate), 1e-3)
            for column, rows, values in columns:
                counts[column + 1] = len(rows)
                self.curvature[column] += variance * (values @ values)
            data = np.concatenate([np.empty(0), *(values for *_, values in columns)])
            indices = np.concatenate([np.empty(0, np.int64), *(rows for _, rows, _ in columns)])
            self.designs[name] = csc_array(
                (data, indices, np.cumsum(counts)), shape=(world.size, weight_count)
            )

    def add_gradient(self, vector: FloatArray, gradient: FloatArray) -> float:
        """Add the gradient of the negative pseudo-log-likelihood, and return its value."""
        logits = {
            name: np.asarray(offset + (self.designs[name] @ vector).reshape(offset.shape))
            for name, offset in self.offsets.items()
        }
        self._add_messages({k: vector[self.weight_indices[k]] for k in self.plus_plans}, logits)
        loss, tensors = 0.0, dict(self.world)
        for name, space in self.spaces.items():
            labelled, target = self.labelled[name], self.world[name]
            probabilities, log_partition = space.normalize(logits[name])
            loss += np.sum(labelled * (log_partition - space.sum_groups(target * logits[name])))
            residual = tensors[DIRECTION + name] = labelled * (probabilities - target)
            gradient += self.designs[name].T @ residual.ravel()
        for index, plan in self.plus_plans.items():
            output = np.zeros(self.weight_indices[index].shape)
            outputs: Arrays = {f"{WEIGHT}{index}": output}
            self.network.add_contractions({index: plan}, {index: np.ones(())}, tensors, outputs)
            gradient[self.weight_indices[index]] += output
        return float(loss)

    def _gather_weights(self, vector: FloatArray) -> dict[int, FloatArray]:
        return {index: np.asarray(vector[own]) for index, own in self.weight_indices.items()}

    def _add_messages(self, weights: Mapping[int, FloatArray], outputs: Arrays) -> Arrays:
        return self.network.add_contractions(self.network.messages, weights, self.world, outputs)

    def _read_labels(self, predicate: str) -> tuple[FloatArray, BoolArray]:
        """Return the label distribution, with the base rate where unknown, and labelled groups."""
        network, space = self.network, self.clamped_spaces[predicate]
        state_counts = space.sum_groups(space.allowed) + space.empty_allowed
        world, labelled = space.allowed / state_counts, state_counts == 1
        if source := network.evidence.soft_facts.get(predicate):
            facts = network.evidence.facts[source]
            values = 1 / (1 + np.exp(-facts.values))
            types = network.signatures[predicate]
            soft = network.scatter_values(types, facts.rows[:, 1:], values, np.nan)
            is_soft = ~np.isnan(soft) & space.allowed
            soft = np.where(is_soft, soft, 0.0)
            mass, soft_counts = space.sum_groups(soft), space.sum_groups(is_soft)
            other_counts = state_counts - soft_counts
            total = np.where(other_counts > 0, np.maximum(mass, 1), np.maximum(mass, 1e-300))
            remainder = space.allowed * (1 - mass / total) / np.maximum(other_counts, 1)
            world, labelled = np.where(is_soft, soft / total, remainder), labelled | (mass > 0)
        exists = labelled & self.spaces[predicate].allowed
        if exists.any() and not space.axes:
            world = np.where(labelled, world, np.asarray(world)[exists].mean())
        return np.asarray(world), labelled

    def _check_hard_rules(self) -> None:
        if self.has_unknown or self.network.evidence.soft_facts:
            return  # imputation checks them
        if rule := self.network.find_violated_rule(self.world, 0.5):
            raise UnsatisfiableError(
                f"{self.network.evidence.examples[0]}: the labels violate the hard rule "
                f"`{rule.label}`",
                rule.span,
            )


def _compute_feature_scale(rule: Rule, evidence: Evidence) -> float:
    """Return the product of the root mean squares of the rule's nonzero real factors."""
    scale = 1.0
    for atom in rule.factors:
        if (facts := evidence.facts.get(atom.predicate)) and facts.values.any():
            scale *= math.sqrt(np.mean(facts.values[facts.values != 0] ** 2))
    return scale
