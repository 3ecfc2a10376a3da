"""Threads with planted labels and noisy scores, under the paper's global formulas.

The model is written twice, and also written out as plain tables for toulbar2.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pytoulbar2

LABELS = "Equivalence Subsumption Summary Elaboration Partial Contradiction Unrelated".split()  # noqa: SIM905
SIMILAR, TRANSITIVE = 5, 3  # how many of the first labels are
WEIGHTS = {"similar": 0.4, "transitive": 0.4, "equivalent": 0.3}


def paper_spelling(similar, transitive, equivalent):
    """As the built-in rules have it: labels are `?` arguments, and domains are restricted."""
    return f"""
label = {{{", ".join(LABELS)}}}
coarse = {{Similar, Contradiction, Unrelated}}
transitivity = {{Transitive, Intransitive}}
alike: label = {{{", ".join(LABELS[:SIMILAR])}}}
chained: label = {{{", ".join(LABELS[:TRANSITIVE])}}}
observed answers(post): real
observed looks(post, post, label): real
hidden hasqa(j: post)
hidden hasaa(i: post, j: post) where i < j
hidden coarserel(i: post, j: post, coarse?) where i < j
hidden transrel(i: post, j: post, transitivity?) where i < j
hidden aarel(i: post, j: post, label?) where i < j
1 answers(j) * hasqa(j)
1 looks(i, j, l) * aarel(i, j, l)
!hasqa(j) => !hasaa(j, k).
!hasqa(k) => !hasaa(j, k).
hasaa(i, j) <=> EXIST l aarel(i, j, l).
hasaa(i, j) <=> EXIST c coarserel(i, j, c).
hasaa(i, j) <=> EXIST t transrel(i, j, t).
aarel(i, j, l) => (l in alike <=> coarserel(i, j, Similar)).
aarel(i, j, l) => (l in chained <=> transrel(i, j, Transitive)).
aarel(i, j, Unrelated) <=> coarserel(i, j, Unrelated).
{similar} coarserel(i, j, Similar) ^ coarserel(j, k, Similar) => coarserel(i, k, Similar)
{transitive} transrel(i, j, Transitive) ^ transrel(j, k, Transitive) => transrel(i, k, Transitive)
{equivalent} aarel(i, j, Equivalence) => aarel(i, k, +l) ^ aarel(j, k, +l)
{equivalent} aarel(j, k, Equivalence) => aarel(i, j, +l) ^ aarel(i, k, +l)
"""


def plain_spelling(similar, transitive, equivalent):
    """The same model without `?` or `where`: a predicate for each label, and explicit guards."""
    names = [*LABELS, "Related", "Alike", "Opposed", "Apart", "Chained", "Unchained"]
    lines = ["observed answers(post): real", "observed looks(post, post, label): real"]
    lines += ["hidden Answer(post)", *(f"hidden {name}(post, post)" for name in names)]
    lines += [f"!{a}(x, y) v !{b}(x, y)." for a, b in itertools.combinations(LABELS, 2)]
    for name, members in {
        "Related": LABELS,
        "Alike": LABELS[:SIMILAR],
        "Opposed": ["Contradiction"],
        "Apart": ["Unrelated"],
        "Chained": LABELS[:TRANSITIVE],
        "Unchained": LABELS[TRANSITIVE:],
    }.items():
        lines.append(f"{name}(x, y) <=> {' v '.join(f'{label}(x, y)' for label in members)}.")
    lines += ["Related(x, y) => x < y.", "Related(x, y) => Answer(x) ^ Answer(y)."]
    lines.append("1 answers(x) * Answer(x)")
    order = "x < y ^ y < z"
    for name, weight in (("Alike", similar), ("Chained", transitive)):
        lines.append(f"{weight} {order} ^ {name}(x, y) ^ {name}(y, z) => {name}(x, z)")
    for label in LABELS:
        lines += [
            f"1 looks(x, y, {label}) * {label}(x, y)",
            f"{equivalent} {order} ^ Equivalence(x, y) => {label}(x, z) ^ {label}(y, z)",
            f"{equivalent} {order} ^ Equivalence(y, z) => {label}(x, y) ^ {label}(x, z)",
        ]
    return "\n".join(lines)


@dataclass
class Planted:
    answers: np.ndarray  # the score of each reply being an answer
    pair_scores: dict  # by pair of replies: the score of each label

    @classmethod
    def draw(cls, count, generator, noise=1.0):
        """Each answer makes one or two of a few points; the labels follow from the points."""
        pool = max(3, count // 2)
        points = [
            set(generator.choice(pool, generator.integers(1, 3)).tolist()) for _ in range(count)
        ]
        answer = generator.random(count) < 0.9
        pair_scores = {}
        for i, j in itertools.combinations(range(count), 2):
            a, b = points[i], points[j]
            tests = [a == b, a < b, a > b, False, bool(a & b), min(a | b) == 0, True]
            scores = generator.normal(-0.5, noise, len(LABELS))
            scores[tests.index(True)] += 2.5 * (answer[i] and answer[j])
            pair_scores[i, j] = scores.round(3)
        return cls(
            (np.where(answer, 2, -2) * count / 2 + generator.normal(0, noise, count)).round(3),
            pair_scores,
        )

    def evidence(self):
        lines = [f"{score} answers({j})" for j, score in enumerate(self.answers)]
        for (i, j), scores in self.pair_scores.items():
            lines += [
                f"{s} looks({i}, {j}, {name})" for name, s in zip(LABELS, scores, strict=True)
            ]
        return "\n".join(lines) + "\n"

    def state(self, atoms):
        """True atoms of either spelling, as states of the variables of `tables`."""
        true = set(atoms)
        state = [
            int(bool({f"hasqa({j})", f"Answer({j})"} & true)) for j in range(len(self.answers))
        ]
        for i, j in self.pair_scores:
            atom_names = [{f"aarel({i}, {j}, {name})", f"{name}({i}, {j})"} for name in LABELS]
            state.append(sum(k for k, own in enumerate(atom_names, 1) if own & true))
        return state

    def tables(self, similar, transitive, equivalent):
        """The collapsed form: a variable for each reply, then one for each pair (0: no label)."""
        count = len(self.answers)
        pair = {key: count + k for k, key in enumerate(self.pair_scores)}
        ij, ik, jk = np.indices((8, 8, 8))
        triple = np.zeros((8, 8, 8))
        for last, weight in ((SIMILAR, similar), (TRANSITIVE, transitive)):
            a, b, c = ((state >= 1) & (state <= last) for state in (ij, jk, ik))
            triple -= weight * (a & b & ~c)
        for label in range(1, 8):
            triple -= equivalent * ((ij == 1) & ~((ik == label) & (jk == label)))
            triple -= equivalent * ((jk == 1) & ~((ij == label) & (ik == label)))
        needs_answer = np.zeros((2, 8))
        needs_answer[0, 1:] = -np.inf
        factors = [((j,), np.array([0, score])) for j, score in enumerate(self.answers)]
        for (i, j), scores in self.pair_scores.items():
            factors.append(((pair[i, j],), np.append(0, scores)))
            factors += [((reply, pair[i, j]), needs_answer) for reply in (i, j)]
        for i, j, k in itertools.combinations(range(count), 3):
            factors.append(((pair[i, j], pair[i, k], pair[j, k]), triple))
        return factors


def toulbar2_problem(factors, digits=6, **options):
    """Every variable has a factor of its own, and these come in order."""
    problem = pytoulbar2.CFN(resolution=digits, **options)
    for scope, table in factors:
        if len(scope) == 1:
            problem.AddVariable(f"v{scope[0]}", range(len(table)))
    for scope, table in factors:
        costs = np.where(table > -np.inf, table.max() - table, problem.Top)
        problem.AddFunction(list(scope), costs.ravel().tolist())
    return problem


def score_of(factors, state):
    return sum(table[tuple(state[v] for v in scope)] for scope, table in factors)
