"""Predict who advises whom in UW-CSE with each learner, holding out one research area at a time.

    python scripts/uwcse_folds.py DIRECTORY

DIRECTORY holds uwcse_fold1.db to uwcse_fold5.db, as they come with Forclift. The rules were written
before any run, and every learner has its default settings.
"""

import sys
import time
from pathlib import Path

import mlnqa
from mlnqa.learn import LEARNERS

RULES = """
observed Professor(person)
observed Publication(title, person)
observed Taughtby(course, person, term)
observed Ta(course, person, term)
observed Courselevel(course, level)
observed Phase(person, phase)
observed Yearsinprogram(person, years)
observed Tempadvisedby(person, person)
hidden Advisedby(s: person, p: person) where !Professor(s) ^ Professor(p)

define coauthors(a, b) = EXIST t Publication(t, a) ^ Publication(t, b) ^ a != b

Advisedby(s, p)
coauthors(s, p) => Advisedby(s, p)
Publication(t, s) ^ Publication(t, p) => Advisedby(s, p)
Ta(c, s, q) ^ Taughtby(c, p, q) ^ Courselevel(c, +l) => Advisedby(s, p)
Phase(s, +h) => Advisedby(s, p)
Yearsinprogram(s, +y) => Advisedby(s, p)
Tempadvisedby(s, q) => !Advisedby(s, p)
Advisedby(s, p) ^ Advisedby(s, q) ^ p != q
coauthors(s, r) ^ Advisedby(s, p) ^ Advisedby(r, p)
"""


def main(directory: Path) -> None:
    areas = [directory / f"uwcse_fold{number}.db" for number in range(1, 6)]
    print("| learner | F1 | AUC-PR | log-likelihood | seconds |\n|---|---|---|---|---|")
    for method in LEARNERS:
        start = time.process_time()
        result = mlnqa.Model(RULES, method=method).evaluate(areas, folds=len(areas))
        seconds, scores = time.process_time() - start, result["predicates"]["Advisedby"]
        figures = " | ".join(f"{scores[name]:.3f}" for name in ("f1", "auc_pr", "log_likelihood"))
        print(f"| `{method}` | {figures} | {seconds:.1f} |")
        for flag in ("optimal", "converged"):
            if not result[flag]:
                print(f"{method}: not {flag} in every fold", file=sys.stderr)
    print(f"\n{scores['atoms']:,} pairs, of which {scores['true']} are true")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
