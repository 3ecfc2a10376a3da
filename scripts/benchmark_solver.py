"""The default solver beside toulbar2 and CP-SAT alone, on threads of 5 to 20 answers.

Usage: python scripts/benchmark_solver.py [--threads N] [--seed N]

All three get the same collapsed network, on one core. Only solving is timed, and the optima
must agree. Each peer is timed at each of a few settings, and its best total counts.
"""

import argparse
import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import time_call
from ortools.sat.python import cp_model
from planted_threads import WEIGHTS, Planted, paper_spelling, score_of, toulbar2_problem

import mlnqa
from mlnqa.ground import Grounder
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.elimination.factor_tables import FactorTables
from mlnqa.infer.options import SolverOptions
from mlnqa.infer.solvers.cpsat import Encoding
from mlnqa.infer.tolerance import compute_tolerances
from mlnqa.logic import Source, parse, parse_evidence
from mlnqa.logic.weights import Weights
from mlnqa.posts import read_threads

CORPORA = Path(__file__).resolve().parents[1] / "corpora"
# A peer may take 200 times our time, within these seconds. It is counted as done by then.
TIMEOUT_RANGE_SECONDS = 1, 20
TOULBAR2_SETTINGS = [{}, {"vac": 1}]
CPSAT_SETTINGS = [{}, {"cp_model_presolve": True, "cp_model_probing_level": 2}]  # over our own


def load_paper_model():
    genres = [CORPORA / f"{genre}.jsonl" for genre in ("cook", "pc", "love")]
    return mlnqa.Model("paper").fit(list(read_threads(genres)))


def build_long_thread(answers, random):
    """A question that the model has not seen, with its answers and those of the next threads."""
    threads = list(read_threads(CORPORA / "japanese.jsonl"))
    first = random.integers(len(threads))
    pool = (
        r for thread in itertools.cycle(threads[first:] + threads[:first]) for r in thread.replies
    )
    chosen = itertools.islice((reply for reply in pool if reply.is_answer), answers)
    replies = tuple(replace(reply, id=str(k), time=None) for k, reply in enumerate(chosen))
    return replace(threads[first], replies=replies, relations=())


def build_learned_case(model, answers, random):
    task = model._build_task([build_long_thread(answers, random)])
    return task.program, task.evidence, model.weights


def build_planted_case(answers, random):
    program = parse(Source.from_text(paper_spelling(**WEIGHTS)))
    return program, parse_evidence(Planted.draw(answers, random).evidence(), program), Weights()


def compile_network(program, evidence, weights):
    return CompiledNetwork(Grounder(program, evidence).build_network(), weights)


def check_score(ours, theirs, factors):
    """Peers round their scores, so they may fall short of our optimum by that much."""
    assert -1e-9 <= ours - theirs <= 1e-6 * len(factors), (ours, theirs)


def compare_solvers(compiled):
    """Return the solve time, whether the state is optimal, and each peer's time by setting."""
    seconds, result = time_call(
        compiled.run_solver, SolverOptions().create_solver(), Budget(Deadline())
    )
    timeout = float(np.clip(200 * seconds, *TIMEOUT_RANGE_SECONDS))
    components = range(len(compiled.example_of))
    tables = FactorTables(compiled.graph, compiled.potentials)
    for component in components:
        tables.add(component)
    ours = score_of(tables.factors, result.state)

    toulbar2 = []
    for settings in TOULBAR2_SETTINGS:
        problem = toulbar2_problem(tables.factors, **settings)
        spent, found = time_call(problem.Solve, timeLimit=math.ceil(timeout))
        toulbar2.append(min(spent, timeout))
        if spent < timeout:
            check_score(ours, score_of(tables.factors, found[0]), tables.factors)

    tolerances = compute_tolerances(compiled.graph, compiled.potentials, 0, len(components))
    cpsat = np.zeros(len(CPSAT_SETTINGS))
    for component in components:
        encoding = Encoding(
            compiled.graph,
            compiled.potentials,
            component,
            compiled.potentials.unary > -np.inf,
            tolerances[component],
        )
        for index, settings in enumerate(CPSAT_SETTINGS):
            peer = encoding.create_solver(0)
            for name, value in {"max_time_in_seconds": timeout, **settings}.items():
                setattr(peer.parameters, name, value)
            spent, status = time_call(peer.solve, encoding.model)
            cpsat[index] += spent
            if status == cp_model.OPTIMAL:
                score = encoding.offset - peer.objective_value * encoding.unit
                assert abs(score - result.score[component]) < 1e-4
    return seconds, compiled.sum_by_example(result)[1][0] == 0, toulbar2, cpsat


def compute_ratios(ours, theirs):
    """At the peer's best setting: of the total times, and the median over the threads."""
    best = theirs[:, theirs.sum(0).argmin()]
    return f"{best.sum() / ours.sum():.0f}, {np.median(best / ours):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=10)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    model, random = load_paper_model(), np.random.default_rng(options.seed)
    makers = {
        "learned": lambda answers: build_learned_case(model, answers, random),
        "planted": lambda answers: build_planted_case(answers, random),
    }
    compare_solvers(compile_network(*build_planted_case(4, random)))  # loads every solver's code
    print("| weights | answers | mlnqa, ms | proved | toulbar2 / mlnqa | CP-SAT / mlnqa |")
    print("|---|---|---|---|---|---|")
    for (name, make), answers in itertools.product(makers.items(), (5, 10, 15, 20)):
        runs = [compare_solvers(compile_network(*make(answers))) for _ in range(options.threads)]
        ours, proved, toulbar2, cpsat = map(np.array, zip(*runs, strict=True))
        print(
            f"| {name} | {answers} | {ours.mean() * 1e3:.2f}, {np.median(ours) * 1e3:.2f} "
            f"| {proved.sum()} of {len(runs)} "
            f"| {compute_ratios(ours, toulbar2)} | {compute_ratios(ours, cpsat)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
