"""Compare the marginals of `Model.predict_proba` with closed forms.

    python -m scripts.benchmark_closed_forms

Exits with status 1 if a marginal is wrong by more than 0.02.
"""

import argparse
import itertools
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import mlnqa
from scripts.closed_forms import FAMILIES, Network, build_network

MAX_ERROR = 0.02


def measure_error(network: Network, evidence_path: Path, **options: Any) -> tuple[float, Any]:
    """Return the largest error of a marginal, and the result of `predict_proba`."""
    evidence_path.write_text("object = {P0}\n")
    with warnings.catch_warnings(action="ignore", category=mlnqa.MlnqaWarning):
        result = mlnqa.Model(network.rules, **options).predict_proba(evidence_path)
    actual = result["S"]
    return max(abs(actual.get(atom, 0.0) - p) for atom, p in network.expected.items()), result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[20, 50, 100])
    parser.add_argument("--spreads", nargs="+", type=float, default=[0.0, 0.5])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--inference", default="auto")
    arguments = parser.parse_args()
    failure_count = 0
    print("family           size spread seed  error converged CPU s  methods")
    with tempfile.TemporaryDirectory() as directory:
        for family, size, spread, seed in itertools.product(
            arguments.families, arguments.sizes, arguments.spreads, arguments.seeds
        ):
            network = build_network(family, size, spread, seed)
            start = time.process_time()
            error, result = measure_error(
                network, Path(directory, "evidence.db"), inference=arguments.inference
            )
            seconds = time.process_time() - start
            failure_count += not error <= MAX_ERROR
            print(
                f"{family:16} {size:4} {spread:6} {seed:4} {error:6.4f} {result.converged!s:9} "
                f"{seconds:5.1f}  {', '.join(result.inference_methods)}",
                flush=True,
            )
    print(f"{failure_count} networks with an error above {MAX_ERROR}")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
