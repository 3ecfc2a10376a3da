"""Speed and memory of link prediction, on generated sites. Times are process CPU time.

python scripts/benchmark_links.py peers            # needs igraph and networkit
python scripts/benchmark_links.py scale [--answers N...] [--skew S]
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from measuring import run_mlnqa

from mlnqa import links
from mlnqa.links.ranking import find_top_pairs
from mlnqa.links.scores import ScorerFactory

CORE, TOP = 2_351, 67_970  # of the paper's largest graph, which has 9,991 nodes and 149,230 links
SPLIT = "2024-07-01"
MAX_IN_PROCESS_ANSWERS = 10**6  # answers; with more, start-up no longer tells the interfaces apart
CALLS = {
    "predict": links.predict,
    "predict --score aa": partial(links.predict, score="aa"),
    # Scores are measured one after another, and these three need the most memory.
    f"evaluate --split {SPLIT} --scores waa,daa,default": partial(
        links.evaluate, split=SPLIT, scores=["waa", "daa", "default"]
    ),
}


def generate_site(answers: int, users: int, per_question: float, skew: float) -> pd.DataFrame:
    """A year of answers. Every user answers; the n-th most active in proportion to n ** -skew."""
    random = np.random.default_rng(0)
    sizes = random.geometric(1 / per_question, answers)
    question = np.repeat(np.arange(answers), sizes)[:answers]
    frequency = (np.arange(users) + 10.0) ** -skew
    user = np.append(
        np.arange(users), random.choice(users, answers - users, p=frequency / frequency.sum())
    )
    seconds = question / question[-1] * 365 * 86_400 + random.exponential(20_000, answers)
    timestamps = np.datetime64("2024-01-01") + seconds.astype("timedelta64[s]")
    return pd.DataFrame(
        {"question": question, "user": random.permutation(user), "time": timestamps}
    )


def measure_cpu_time(function, repeats: int) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def select_top_scores(scores) -> np.ndarray:
    return -np.sort(np.partition(-np.asarray(scores), TOP)[:TOP])


def benchmark_peers() -> None:
    import igraph
    import networkit

    networkit.setNumberOfThreads(1)
    graph = links.build_graph(generate_site(52_000, 9_991, 4.1, 0.8))
    size = len(graph.users)
    print(f"{size:,} nodes, {graph.links:,} links, top {TOP:,} pairs by Adamic/Adar")
    edges = np.column_stack(graph.weights.nonzero())
    edges = edges[edges[:, 0] < edges[:, 1]].tolist()
    igraph_graph, networkit_graph = igraph.Graph(size, edges), networkit.Graph(size)
    for x, y in edges:
        networkit_graph.addEdge(x, y)

    # Each side starts from its own graph. The libraries are timed on scoring alone, and are handed
    # the unlinked pairs; mlnqa also finds those, and picks and sorts the best.
    core = np.sort(np.argsort(-graph.degree, kind="stable")[:CORE])
    unlinked = np.triu(graph.weights[core][:, core].toarray() == 0, 1)
    candidates = list(map(tuple, core[np.argwhere(unlinked)].tolist()))
    pattern = graph.weights.astype(bool).astype(float)
    discount = 1 / np.log(np.maximum(graph.degree, 2))
    peers = {
        "igraph": (
            lambda: igraph_graph.similarity_inverse_log_weighted(core.tolist()),
            lambda rows: np.array(rows)[:, core][unlinked],
        ),
        "NetworKit": (
            lambda: networkit.linkprediction.AdamicAdarIndex(networkit_graph).runOn(candidates),
            lambda scored: [score for _, score in scored],
        ),
        "SciPy": (
            lambda: (pattern[core] * discount) @ pattern[core].T,
            lambda product: product.toarray()[unlinked],
        ),
    }
    mlnqa_seconds, expected = measure_cpu_time(
        lambda: find_top_pairs(ScorerFactory(graph)["aa"], core, TOP)[2], 5
    )
    print(f"mlnqa      {mlnqa_seconds:.3f} s  (pairs of the {CORE:,} best-linked users)")
    for name, (score, unpack) in peers.items():
        seconds, scores = measure_cpu_time(score, 3)
        np.testing.assert_allclose(select_top_scores(unpack(scores)), expected, rtol=1e-9)
        print(f"{name:10} {seconds:.3f} s  {seconds / mlnqa_seconds:.1f}x, same scores")
    seconds, _ = measure_cpu_time(lambda: links.predict(graph, top=TOP, score="aa"), 5)
    print(f"links.predict, over all users and with their names: {seconds:.3f} s")


def benchmark_scaling(answers: int, skew: float) -> None:
    """The command, start-up and reading included; and Python, on answers that are read already."""
    print(f"{answers:,} answers by {answers // 10:,} users, skew {skew}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "answers.csv")
        generate_site(answers, answers // 10, 3, skew).to_csv(path, index=False)
        for options in CALLS:
            start_seconds = sum(os.times()[2:4])
            megabytes = run_mlnqa("links", *options.split(), path).megabytes
            seconds = sum(os.times()[2:4]) - start_seconds
            print(f"mlnqa links {options:54}{seconds:8.1f} s {megabytes / 1024:5.2f} GB")
        if answers > MAX_IN_PROCESS_ANSWERS:
            return
        seconds, activity = measure_cpu_time(partial(links.read_activity, path), 2)
    print(f"Python {'read_activity':57}{seconds:10.3f} s")
    for options, call in CALLS.items():
        print(f"Python {options:57}{measure_cpu_time(partial(call, activity), 2)[0]:10.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["peers", "scale"])
    parser.add_argument("--answers", type=int, nargs="+", default=[10**4, 10**6, 10**7])
    parser.add_argument("--skew", type=float, default=0.8)
    arguments = parser.parse_args()
    if arguments.what == "peers":
        benchmark_peers()
    else:
        links.evaluate(
            generate_site(1000, 100, 3, 1), SPLIT
        )  # compiles, on the first run after installing
        for count in arguments.answers:
            benchmark_scaling(count, arguments.skew)
