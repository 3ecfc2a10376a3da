"""Whole commands on the models of other Markov logic tools, on one thread.

Usage: python scripts/benchmark_peers.py PUBLIC [--alchemy BIN] [--tuffy COMMAND] [--pracmln PYTHON]

Each peer that is given runs side by side: Alchemy from its directory of executables, Tuffy by a
command that starts it, and pracmln by a Python that has it, with a timeout of 60 s.
"""

import argparse
import os
import re
import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

from measuring import run, run_mlnqa

import mlnqa
from mlnqa.ground.collapse import compute_allowed_states
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.pipeline import SolverOptions, solve_map


def build_file_arguments(directory, evidence="evidence.db", rules="prog.mln"):
    return f"{directory}/{evidence} --rules {directory}/{rules}"


UW_CSE = f"{build_file_arguments('tuffy-cse')} --query advisedBy --dialect tuffy"
VOTING = build_file_arguments("alchemy-voting", "voting-train.db", "voting.mln")
SMOKERS = build_file_arguments(
    "pracmln-smokers", "smoking-test.db", "wts.pybpll.smoking-train-smoking.mln"
)
SCENES = build_file_arguments("pracmln-object-recognition", "scenes-new.db", "object-detection.mln")
RC = f"{build_file_arguments('tuffy-class')} --query category --dialect tuffy"
KINSHIP = f"{build_file_arguments('expressgnn-kinship-s5')} --query male --dialect alchemy"
# The command, and for each peer that finishes the task its program and further options.
NATIVE_TASKS = {
    "UW-CSE, MAP": (f"infer {UW_CSE}", {"alchemy": "infer -m", "tuffy": "-threads 1"}),
    "RC, MAP": (f"infer {RC}", {"tuffy": "-threads 1"}),
    "kinship, MAP": (f"infer {KINSHIP}", {"alchemy": "infer -m"}),
    "UW-CSE, 1,000 samples": (
        f"infer {UW_CSE} --marginals --samples 1000",
        {"alchemy": "infer -ms -maxSteps 1000"},
    ),
    "voting, learning": (
        f"train {VOTING} --query Democrat --dialect alchemy",
        {"alchemy": "learnwts -d"},
    ),
}
# The command, and pracmln's grammar and method for it.
PRACMLN_TASKS = {
    "smokers, exact marginals": (
        f"infer {SMOKERS} --query Cancer,Smokes --dialect pracmln --marginals",
        "StandardGrammar EnumerationAsk",
    ),
    "voting, pseudo-likelihood": (
        f"train {VOTING} --query Democrat --dialect alchemy --method pseudolikelihood",
        "StandardGrammar DBPLL_CG",
    ),
    "objects, pseudo-likelihood": (
        f"train {SCENES} --query object --dialect pracmln --method pseudolikelihood",
        "PRACGrammar DBPLL_CG",
    ),
}
PRACMLN = r"""
import os, re, signal, sys, tkinter.filedialog
signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
signal.alarm(60)
tkinter.filedialog.StringVar = tkinter.StringVar  # where pracmln looks for it
import pracmln
grammar, method, command, evidence, _, rules, _, query = sys.argv[1:9]
text = open(rules).read()
if "alchemy" in sys.argv:  # it needs a weight before each rule
    text = re.sub(r"(?m)^(?=.*\(x\))", "0 ", text)
mln = pracmln.mln.base.parse_mln(text, grammar=grammar, logic="FirstOrderLogic")
examples = pracmln.Database.load(mln, evidence)
if command == "infer":
    pracmln.query(mln=mln, db=examples[0], method=method, queries=query, cw=True).run().write()
else:
    options = {"qpreds": query, "discr_preds": 0, "use_prior": True, "prior_stdev": 2}
    pracmln.learn(mln=mln, db=examples, method=method, **options).run().write()
"""


def compute_median(runs):
    return sorted(runs, key=lambda own: own.seconds)[len(runs) // 2]


def time_command(command, repeats):
    with tempfile.TemporaryDirectory() as directory:
        return compute_median(
            [run_mlnqa(*command.split(), "-o", f"{directory}/out") for _ in range(repeats)]
        )


def time_peer(peer, executable, mode, command):
    """Return the seconds that `peer` takes for the counterpart of mlnqa's `command`."""
    if peer == "pracmln":
        return run(executable, "-c", PRACMLN, *mode, *command).seconds
    action, evidence, _, rules, _, query = command[:6]
    with tempfile.TemporaryDirectory() as directory:
        if peer == "alchemy":  # it closes the predicates that have evidence without Tuffy's `*`
            text = re.sub(r"(?m)^\*", "", Path(rules).read_text())
            (rules := Path(directory, "rules.mln")).write_text(text)
            executable, *mode = Path(executable, mode[0]), *mode[1:]
        flags = ("-e", "-q", "-r") if action == "infer" else ("-t", "-ne", "-o")
        files = chain(*zip(flags, (evidence, query, f"{directory}/out"), strict=True))
        return run(executable, "-i", rules, *files, *mode).seconds


def compute_score_gain(directory, query):
    """Return the MAP score minus that of the all-false state, and the optimality gap."""
    model = mlnqa.Model(f"{directory}/prog.mln", query=query, dialect="tuffy")
    task = model._build_task(f"{directory}/evidence.db")
    best = solve_map(task.program, task.evidence, model.weights)
    false = compute_allowed_states(
        best.network.mutex_groups, best.network.variables, unlisted_false=True
    )
    empty = CompiledNetwork(replace(best.network, allowed=false), model.weights)
    result = empty.run_solver(SolverOptions().create_solver(), Budget(Deadline()))
    return best.score[0] - empty.sum_by_example(result)[0][0], best.gap[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path)
    for peer in ("--alchemy", "--tuffy", "--pracmln"):
        parser.add_argument(peer, type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.chdir(options.public / "mln")
    for directory, query in (("tuffy-cse", "advisedBy"), ("tuffy-class", "category")):
        print(
            "{}: gain {:.2f}, gap {:.2f}".format(directory, *compute_score_gain(directory, query))
        )
    print("\n| task | mlnqa, s | MB | peer, s | peer / mlnqa |\n|---|---|---|---|---|")
    rows = [
        (task, command, *peer)
        for task, (command, peers) in NATIVE_TASKS.items()
        for peer in peers.items()
    ]
    rows += [(task, command, "pracmln", mode) for task, (command, mode) in PRACMLN_TASKS.items()]
    for task, command, peer, mode in rows:
        if executable := getattr(options, peer):
            own = time_command(command, options.repeats)
            seconds = time_peer(peer, executable, mode.split(), command.split())
            print(
                f"| {task} | {own.seconds:.2f} | {own.megabytes:.0f} | {peer}, {seconds:.1f} "
                f"| {seconds / own.seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
