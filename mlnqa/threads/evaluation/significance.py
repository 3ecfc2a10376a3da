"""Paired significance tests. The sampling unit is the thread, as its pairs are dependent."""

from typing import Any

import numpy as np

from mlnqa.model.evaluation import compute_f1
from mlnqa.threads.evaluation.metrics import ConfusionCounts
from mlnqa.utils.arrays import FloatArray

RESAMPLE_COUNT = 2000
MACRO_ROW = "macro_f1"


def compare_systems(
    system: ConfusionCounts, baseline: ConfusionCounts, seed: int = 0
) -> dict[str, dict[str, Any]]:
    """Return per row the F1 of `system` minus that of `baseline`, with significance tests.

    The 95% interval and `bootstrap_p` come from a paired bootstrap. The sign test counts the
    threads on which each system has the higher F1.
    """
    from scipy.stats import binomtest

    def compute_f1_differences(counts: FloatArray) -> FloatArray:
        by_row = compute_f1(*counts[0]) - compute_f1(*counts[1])
        return np.concatenate([by_row, system.compute_macro_average(by_row)[..., None]], axis=-1)

    counts = np.array(
        [system.count_outcomes(), baseline.count_outcomes()], float
    )  # system, count, thread, row
    thread_count, rng = counts.shape[2], np.random.default_rng(seed)
    uniform = np.full(thread_count, 1 / thread_count)
    resampled = np.concatenate(
        [
            compute_f1_differences(rng.multinomial(thread_count, uniform, 100) @ counts)
            for _ in range(RESAMPLE_COUNT // 100)
        ]
    )
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    tail_counts = np.minimum((resampled <= 0).sum(axis=0), (resampled >= 0).sum(axis=0))
    by_thread, overall = compute_f1_differences(counts), compute_f1_differences(counts.sum(axis=2))
    tests = {}
    for index, row in enumerate([*system.list_rows(), MACRO_ROW]):
        wins, losses = (
            int((by_thread[:, index] > 1e-12).sum()),
            int((by_thread[:, index] < -1e-12).sum()),
        )
        tests[row] = {
            "difference": float(overall[index]),
            "interval": [float(low[index]), float(high[index])],
            "bootstrap_p": min(1.0, 2 * float(tail_counts[index] + 1) / (RESAMPLE_COUNT + 1)),
            "wins": wins,
            "losses": losses,
            "sign_p": float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0,
        }
    return tests
