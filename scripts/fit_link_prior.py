"""Fit the starting coefficients of the default link score, on training periods alone.

    python scripts/fit_link_prior.py LINKS

LINKS holds a table for each site, and expected.tsv with their splits. Answers from a site's split
on are dropped as they are read. Prints `PRIOR` for mlnqa/links/forecast.py, and the precision
inside each site's training period with a prior that was fitted to the other sites.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from mlnqa import links
from mlnqa.links import forecast
from mlnqa.links.activity import to_microseconds
from mlnqa.links.times import parse_cutoff

# Where an inner experiment starts, splits and ends, as fractions of the training period's answers.
WINDOWS = [
    *((0, split, 2 * split) for split in (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)),
    *((0, split, 1) for split in (0.55, 0.6, 0.67, 0.75)),
    *((0.3, 0.65, 1), (0.15, 0.57, 1), (0.2, 0.5, 0.8)),
]
PRIOR_PRECISION = dict.fromkeys(forecast.PRIOR, 300.0)
LINKS_PER_WINDOW = 100  # a window counts as at most so many links, so large sites do not decide


def read_splits(directory: Path) -> pd.Series:
    return pd.read_csv(directory / "expected.tsv", sep="\t", index_col="set")["split"]


def build_windows(table: Path, split: str) -> list[tuple[links.Activity, int]]:
    training = links.read_activity(table).between(None, to_microseconds(parse_cutoff(split)))
    times = np.quantile(training.time, WINDOWS).astype(np.int64)
    return [(training.between(start, end + 1), int(cut)) for start, cut, end in times]


def build_backtests(parts: list[tuple[links.Activity, int]]) -> list[forecast.Backtest]:
    return [
        forecast.build_backtest(answers.select_first_answers().compact(), cut)
        for answers, cut in parts
    ]


def fit_prior(backtests: list[forecast.Backtest]) -> dict[str, float]:
    weighted = [replace(r, weight=min(1, LINKS_PER_WINDOW / r.linked.sum())) for r in backtests]
    fitted = forecast.fit_coefficients(
        weighted, dict.fromkeys(forecast.PRIOR, 0.0), PRIOR_PRECISION
    )
    return {name: round(value, 2) for name, value in fitted.items()}


def patch_held_out_prior(site: str, backtests: dict[str, list[forecast.Backtest]]):
    """Return a context manager that sets `PRIOR` to a fit that excludes `site`."""
    others = [
        r for name, site_backtests in backtests.items() if name != site for r in site_backtests
    ]
    return patch.dict(forecast.PRIOR, fit_prior(others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("links", type=Path)
    directory = parser.parse_args().links
    splits = read_splits(directory)
    sites = {
        site: build_windows(directory / f"{site}.csv", split) for site, split in splits.items()
    }
    backtests = {site: build_backtests(parts) for site, parts in sites.items()}
    print(
        "PRIOR =", fit_prior([r for site_backtests in backtests.values() for r in site_backtests])
    )

    rows = {}
    for site, parts in sites.items():
        with patch_held_out_prior(site, backtests):
            results = [
                links.evaluate(answers, pd.Timestamp(cut, unit="us"), scores=["waa", "default"])
                for answers, cut in parts
            ]
        rows[site] = pd.DataFrame([result.precision for result in results]).mean()
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.assign(ratio=table["default"] / table["waa"]).round(4))


if __name__ == "__main__":
    main()
