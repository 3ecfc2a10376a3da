"""A cheap ranking of all candidate clauses, by the effect of each body on its head alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from mlnqa.errors import LimitError
from mlnqa.ground.database import JoinSource, Relation
from mlnqa.logic.syntax import Atom, Declaration, find_free_variables
from mlnqa.mining import clauses
from mlnqa.mining.clauses import HEAD_VARIABLES, Body, Clause
from mlnqa.mining.sample import ROW_ID, AtomSample
from mlnqa.utils.arrays import FloatArray


class HeadGroup:
    """The heads whose variables have `types`, and the grounding counts of their bodies."""

    def __init__(self, sample: AtomSample, types: Sequence[str], heads: Sequence[Atom]) -> None:
        self.predicates = sample.database.program.predicates
        self.heads = heads
        self.bodies: list[tuple[Body, bool]] = []  # with the value of `Clause.existential`
        names = ["", *find_free_variables(heads[0]), ROW_ID]
        tables = [
            source.relation.rows[:, [source.columns[name] for name in names]]
            for source in map(sample.select_rows, heads)
        ]
        tuples, inverse = np.unique(np.concatenate(tables)[:, :-1], axis=0, return_inverse=True)
        self.row_ids = [table[:, -1] for table in tables]
        self.tuple_ids = np.split(inverse, np.cumsum(list(map(len, tables)))[:-1])
        relation = Relation(np.column_stack([tuples, np.arange(len(tuples))]))
        source = JoinSource(relation, {name: index for index, name in enumerate(names)})
        indices, counts, offsets = [np.empty(0, np.int32)], [np.empty(0, np.float32)], [0]
        for body in clauses.enumerate_bodies(sample.database, types):
            try:
                matches = sample.find_groundings([*body, heads[0]], body, source)[ROW_ID]
            except LimitError:
                matches = indices[0]
            unique, multiplicities = np.unique(matches, return_counts=True)
            is_observed = not any(self.predicates[atom.predicate].hidden for atom in body)
            has_repeats = len(unique) < len(matches)
            for existential in (False, True) if is_observed and has_repeats else (False,):
                self.bodies.append((body, existential))
                indices.append(unique.astype(np.int32))
                values = np.sign(multiplicities) if existential else multiplicities
                counts.append(values.astype(np.float32))
                offsets.append(offsets[-1] + len(unique))
        self.counts = sparse.csr_array(
            (np.concatenate(counts), np.concatenate(indices), offsets),
            shape=(len(self.bodies), len(tuples)),
        )
        self.squares = self.counts.power(2)

    def iter_ranked_clauses(
        self, head_index: int, residuals: FloatArray, curvatures: FloatArray, min_gain: float
    ) -> Iterator[Clause]:
        """Yield the clauses of one head whose estimated gain exceeds `min_gain`, best first."""
        row_ids, head = self.row_ids[head_index], self.heads[head_index]
        vectors = np.zeros((2, self.counts.shape[1]), np.float32)
        vectors[:, self.tuple_ids[head_index]] = residuals[row_ids], curvatures[row_ids]
        gradients = self.counts @ vectors[0]
        explained = (self.counts @ vectors[1]) ** 2 / (vectors[1].sum() + 1)  # by the bias
        gains = gradients**2 / (2 * np.maximum(self.squares @ vectors[1] - explained, 0) + 2)
        for index in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > min_gain)]:
            body, existential = self.bodies[index]
            clause = Clause(body, head, bool(gradients[index] < 0), existential)
            if self._is_admissible(clause):
                yield clause

    def _is_admissible(self, clause: Clause) -> bool:
        head, exclusive = clause.head, self.predicates[clause.head.predicate].exclusive
        for atom in (atom for atom in clause.body if atom.predicate == head.predicate):
            pairs = enumerate(zip(atom.arguments, head.arguments, strict=True))
            if all(left == right or index in exclusive for index, (left, right) in pairs):
                return False  # the body reads the head, or its mutex group
        bound = {name for atom in clause.body for name in find_free_variables(atom)}
        is_collective = any(self.predicates[atom.predicate].hidden for atom in clause.body)
        return clause.negated or not is_collective or bound >= set(find_free_variables(head))


def build_head_groups(sample: AtomSample, declarations: Sequence[Declaration]) -> list[HeadGroup]:
    """Group the heads by type. A mutex argument also yields a head per frequent constant."""
    heads: dict[tuple[str, ...], list[Atom]] = defaultdict(list)
    for declaration in declarations:
        name, types = declaration.name, declaration.types
        if not 0 < len(types) <= clauses.MAX_ARITY:
            continue
        heads[types].append(Atom(name, HEAD_VARIABLES[: len(types)]))
        for index in declaration.exclusive if len(types) > 1 else ():
            variables = HEAD_VARIABLES[: len(types) - 1]
            for constant in clauses.find_frequent_constants(sample.database, name, index):
                head = Atom(name, (*variables[:index], constant, *variables[index:]))
                heads[types[:index] + types[index + 1 :]].append(head)
    return [HeadGroup(sample, types, atoms) for types, atoms in heads.items()]
