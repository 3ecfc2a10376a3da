"""The hidden atoms that mining predicts, and the features of clauses on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from mlnqa.errors import LimitError, Span
from mlnqa.ground.database import Bindings, Database, JoinSource, Relation
from mlnqa.ground.mutex_groups import enumerate_atoms
from mlnqa.ground.query import Query
from mlnqa.logic.facts import get_facts, isin_rows
from mlnqa.logic.formatting import format_formula
from mlnqa.logic.syntax import (
    Atom,
    Comparison,
    Formula,
    Not,
    Rule,
    Variable,
    conjunction,
    find_free_variables,
)
from mlnqa.mining.clauses import Clause
from mlnqa.utils.arrays import IntArray, as_int32

MIN_NEGATIVES, NEGATIVES_PER_POSITIVE = 3_000, 10  # sampled for each predicate
FOLD_COUNT = 4
MAX_JOIN_ROWS = 5_000_000
ROW_ID = "#row"


class AtomSample:
    """All true hidden atoms, and a weighted sample of the false ones. Each is one row."""

    def __init__(self, database: Database, seed: int) -> None:
        self.database = database
        generator = np.random.default_rng(seed)
        labels, weights, row_count = [], [], 0
        for declaration in database.program.hidden:
            atoms = as_int32(enumerate_atoms(database, declaration, None))
            facts = get_facts(database.evidence, declaration)
            is_true = isin_rows(atoms, facts.rows[facts.values == 1])
            if database.evidence.unlisted_false:
                is_false = ~isin_rows(atoms, facts.rows[facts.values != 0])
            else:
                is_false = isin_rows(atoms, facts.rows[facts.values == 0])
            positives, negatives = np.flatnonzero(is_true), np.flatnonzero(is_false)
            size = min(len(negatives), max(MIN_NEGATIVES, NEGATIVES_PER_POSITIVE * len(positives)))
            indices = np.concatenate([positives, generator.choice(negatives, size, replace=False)])
            labels.append(is_true[indices])
            weights.append(np.where(is_true[indices], 1.0, len(negatives) / max(size, 1)))
            row_ids = row_count + np.arange(len(indices))
            row_count += len(indices)
            self._add_relation(f"#sample {declaration.name}", atoms[indices], row_ids)
            if declaration.candidates:  # a non-candidate exists, and is false
                declaration = replace(declaration, where=declaration.candidates.domain)
            if declaration.where:
                domain = enumerate_atoms(database, declaration, None)
                self._add_relation(f"#domain {declaration.name}", domain, np.arange(len(domain)))
        self.labels, self.weights = np.concatenate(labels), np.concatenate(weights)
        self.fold_ids = (generator.random(row_count) * FOLD_COUNT).astype(int)

    def _add_relation(self, name: str, atoms: IntArray, row_ids: IntArray) -> None:
        self.database.relations[name] = Relation(np.column_stack([atoms, row_ids]))

    def select_rows(self, atom: Atom) -> JoinSource:
        """Return the sampled instances of `atom`, with their row index bound to `ROW_ID`."""
        return self.database.source(Atom(f"#sample {atom.predicate}", atom.arguments), ROW_ID)

    def find_groundings(
        self, atoms: Sequence[Atom], conditions: Sequence[Formula], *sources: JoinSource
    ) -> Bindings:
        """Return the substitutions that satisfy `conditions`. `atoms` type their variables."""
        types = {
            term.name: type_name
            for atom in atoms
            for term, type_name in zip(
                atom.arguments, self.database.program.predicates[atom.predicate].types, strict=True
            )
            if isinstance(term, Variable)
        }
        formula = conjunction(*atoms)
        rule = Rule(formula, format_formula(formula), Span("mined rule"), types=types)
        query = Query(self.database, rule, MAX_JOIN_ROWS)
        return query.extend(self.database.start, types, conditions, sources)

    def compute_feature(self, clause: Clause) -> sparse.csc_array | None:
        """Return a column with each row's change in true groundings when its atom becomes true.

        The atom's own value is never read. None means that a join exceeds `MAX_JOIN_ROWS`, or
        that an existential body has a hidden atom.
        """
        predicates = self.database.program.predicates
        if clause.existential and any(predicates[atom.predicate].hidden for atom in clause.body):
            return None
        atoms = [atom for atom, _ in clause.literals]
        counts = np.zeros(len(self.labels), np.float32)
        for atom, value, conditions in self._iter_flips(clause):
            try:
                groundings = self.find_groundings(atoms, conditions, self.select_rows(atom))
            except LimitError:
                return None
            counts += np.bincount(groundings[ROW_ID], minlength=len(counts)) * (-1 if value else 1)
        if clause.existential:
            counts = np.sign(counts)
        rows = np.flatnonzero(counts != 0).astype(np.int32)
        offsets = np.array([0, len(rows)], np.int32)
        return sparse.csc_array((counts[rows], rows, offsets), shape=(len(counts), 1))

    def _iter_flips(self, clause: Clause) -> Iterator[tuple[Atom, bool, list[Formula]]]:
        """Yield `(atom, value, conditions)`: under `conditions`, `atom == value` violates `clause`.

        One ground atom may instantiate several literals, so each set of literals is a case.
        """
        literals = clause.literals
        for size in range(1, len(literals) + 1):
            for flipped in combinations(range(len(literals)), size):
                target, value = literals[flipped[0]]
                signs = {(literals[index][0].predicate, literals[index][1]) for index in flipped}
                if len(signs) > 1 or not self.database.program.predicates[target.predicate].hidden:
                    continue
                conditions = self._build_domain_conditions(clause.head)
                for index, (atom, truth) in enumerate(literals):
                    if index not in flipped:
                        conditions.append(atom if truth else Not(atom))
                    if index != flipped[0] and atom.predicate == target.predicate:
                        pairs = zip(atom.arguments, target.arguments, strict=True)
                        equations = [Comparison("=", a, b) for a, b in pairs if a != b]
                        is_flipped = index in flipped
                        conditions += equations if is_flipped else [Not(conjunction(*equations))]
                yield target, value, conditions

    def _build_domain_conditions(self, atom: Atom) -> list[Formula]:
        name = f"#domain {atom.predicate}"
        return [Atom(name, atom.arguments)] if name in self.database.relations else []

    def count_support(self, clause: Clause) -> tuple[int, int] | None:
        """Return the groundings with a true body that satisfy `clause`, and all of those.

        None means that there are more than `MAX_JOIN_ROWS`.
        """
        atoms = [*clause.body, clause.head]
        conditions = [*clause.body, *self._build_domain_conditions(clause.head)]

        def count_groundings(conditions: Sequence[Formula]) -> int:
            groundings = self.find_groundings(atoms, conditions)
            if clause.existential:
                groundings, _ = groundings.project_distinct(find_free_variables(clause.head))
            return len(groundings)

        try:
            total = count_groundings(conditions)
            true_count = count_groundings([*conditions, clause.head])
        except LimitError:
            return None
        return total - true_count if clause.negated else true_count, total
