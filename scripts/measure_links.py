"""The default link score against weighted Adamic/Adar, on public sites.

    python scripts/measure_links.py PUBLIC

PUBLIC holds links/ (a table for each site, and expected.tsv), stackexchange/ (Posts.xml dumps) and
semeval/.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from fit_link_prior import build_backtests, build_windows, patch_held_out_prior, read_splits

from mlnqa import links
from mlnqa.links.activity import to_microseconds
from mlnqa.links.times import parse_cutoff

SCORES = ["waa", "dcn", "daa", "dpa", "default"]
OTHER_SPLITS = (0.6, 0.7, 0.8)  # fractions of the answers. Later than any answer used for tuning.


def evaluate_site(answers: links.Activity, split: str | float) -> links.Evaluation:
    if isinstance(split, float):
        split = pd.Timestamp(int(np.quantile(answers.time, split)), unit="us")
    return links.evaluate(answers, split, scores=SCORES, pool=True)


def print_report(title: str, results: dict[str, links.Evaluation]) -> None:
    table = 100 * pd.DataFrame({name: result.precision for name, result in results.items()}).T
    table.loc["mean"] = table.mean()
    table["default/waa"] = table["default"] / table["waa"]
    table["new"] = pd.Series({name: result.new for name, result in results.items()}, dtype="Int64")
    print(f"{title}\n{table.round(2).to_string()}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path)
    public = parser.parse_args().public
    splits = read_splits(public / "links")
    tables = {name: public / "links" / f"{name}.csv" for name in splits.index}
    sites = {name: links.read_activity(table) for name, table in tables.items()}
    print_report(
        "The given splits", {name: evaluate_site(sites[name], splits[name]) for name in sites}
    )
    for fraction in OTHER_SPLITS:
        assert all(
            np.quantile(a.time, fraction) > to_microseconds(parse_cutoff(splits[n]))
            for n, a in sites.items()
        )
        results = {name: evaluate_site(answers, fraction) for name, answers in sites.items()}
        print_report(f"Split after {fraction:.0%} of the answers", results)

    backtests = {name: build_backtests(build_windows(tables[name], splits[name])) for name in sites}
    for name, answers in sites.items():
        with patch_held_out_prior(name, backtests):
            results[name] = evaluate_site(answers, splits[name])
    print_report("The given splits, with a prior from the other sites", results)

    others = {path.name.split(".")[0]: path for path in sorted(public.glob("stackexchange/*.xml"))}
    others["Qatar Living"] = sorted(public.glob("semeval/*.xml"))
    unseen = {name: links.read_activity(data) for name, data in others.items() if name not in sites}
    print_report(
        "Other sites, split after 50%", {name: evaluate_site(a, 0.5) for name, a in unseen.items()}
    )


if __name__ == "__main__":
    main()
