"""Time rule files that are too large to ground, through the Python API under default settings.

Usage: python scripts/benchmark_mean_field.py PUBLIC_DIRECTORY [TASK ...] [--split dev]

Each task runs in its own process, so that the peak memory is its own. The knowledge graphs train on
train.csv; the marginals, given those triples, rank the head and the tail of each held-out triple.
"""

import argparse
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import mlnqa

TASKS = ("cora-expressgnn", "kinship", "nations")


def read_triples(directory: Path) -> dict[str, np.ndarray]:
    """Return (relation, head, tail) rows by split, as indices in sorted order."""
    frames = {name: pd.read_csv(directory / f"{name}.csv") for name in ("train", "dev", "test")}
    union = pd.concat(frames.values())
    relations, entities = np.unique(union["relation"]), np.unique(union[["head", "tail"]])
    return {
        name: np.column_stack(
            [relations.searchsorted(f["relation"]), entities.searchsorted(f[["head", "tail"]])]
        )
        for name, f in frames.items()
    }


def compute_filtered_mrr(scores: np.ndarray, triples: dict[str, np.ndarray], split: str) -> float:
    """Rank each head and tail among the entities of no known triple; ties get their mean rank."""
    known = np.zeros(scores.shape, bool)
    known[tuple(np.concatenate(list(triples.values())).T)] = True
    ranks = []
    for relation, head, tail in triples[split]:
        score = scores[relation, head, tail]
        for line in (np.s_[relation, head, :], np.s_[relation, :, tail]):
            others = scores[line][~known[line]]
            ranks.append(1 + np.sum(others > score) + np.sum(others == score) / 2)
    return float(np.mean(1 / np.array(ranks)))


def measure_knowledge_graph(directory: Path, split: str) -> str:
    triples = read_triples(directory)
    train = triples["train"]
    relation_count, *maxima = np.concatenate(list(triples.values())).max(axis=0) + 1
    tables = {
        f"R{index}": pd.DataFrame(train[train[:, 0] == index, 1:], columns=["a", "b"])
        for index in range(relation_count)
    }
    start = time.process_time()
    model = mlnqa.Model(directory / "collective.mln").fit(tables)
    trained = time.process_time()
    frames = model.predict_proba(tables, keep_labels=True)
    finished = time.process_time()
    scores = np.zeros((relation_count, max(maxima), max(maxima)))
    for name, frame in frames.items():
        scores[int(name[1:]), frame["a"].astype(int), frame["b"].astype(int)] = frame["probability"]
    return (
        f"training {trained - start:.1f} s, marginals {finished - trained:.1f} s, "
        f"filtered MRR on {split}.csv {compute_filtered_mrr(scores, triples, split):.3f}"
    )


def measure_cora(directory: Path) -> str:
    start = time.process_time()
    query = ["SameBib", "SameAuthor", "SameTitle", "SameVenue"]
    model = mlnqa.Model(directory / "prog.mln", dialect="alchemy", query=query)
    marginals = model.predict_proba(directory / "evidence.db", keep_labels=True)
    atom_count = sum(map(len, marginals.values()))
    return f"marginals of {atom_count:,} atoms {time.process_time() - start:.1f} s"


def measure_task(directory: Path, split: str) -> str:
    warnings.filterwarnings("ignore", ".*not converged")
    is_cora = directory.name == "cora-expressgnn"
    summary = measure_cora(directory) if is_cora else measure_knowledge_graph(directory, split)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{directory.name}: {summary}, peak memory {peak_megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_directory", type=Path)
    parser.add_argument("tasks", nargs="*", choices=TASKS)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args()
    for task in arguments.tasks or TASKS:
        with ProcessPoolExecutor(1) as executor:
            directory = arguments.public_directory / "benchmarks" / task
            print(executor.submit(measure_task, directory, arguments.split).result(), flush=True)


if __name__ == "__main__":
    main()
