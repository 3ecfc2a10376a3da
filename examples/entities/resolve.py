"""Entity resolution with tables in and out: learn on two towns, and match the third's listings.

The listings are invented. Run: python resolve.py
"""

from itertools import pairwise
from pathlib import Path

import pandas as pd

import mlnqa

HERE = Path(__file__).parent
MIN_CANDIDATE_OVERLAP = 0.1


def overlap(first, second):
    a, b = (set(pairwise(text)) for text in (first.lower(), second.lower()))
    return len(a & b) / len(a | b)


def build_tables(listings):
    """Each town is an example. Columns are a predicate's arguments, in order."""
    pairs = listings.merge(listings, on="town").query("index_x < index_y")
    keys = pd.DataFrame({"example": pairs.town, "a": pairs.index_x, "b": pairs.index_y})
    overlaps = [
        keys.assign(
            field=field,
            value=list(map(overlap, pairs[f"{field}_x"], pairs[f"{field}_y"], strict=True)),
        )
        for field in ("name", "street")
    ]
    is_candidate = overlaps[0].value + overlaps[1].value > MIN_CANDIDATE_OVERLAP
    evidence = {"overlap": pd.concat(overlaps), "Candidate": keys[is_candidate]}
    return evidence, {"same": keys[is_candidate & (pairs.shop_x == pairs.shop_y)]}


listings = pd.read_csv(HERE / "listings.csv").reset_index()
evidence, labels = build_tables(listings[listings.town != "Cedar"])
model = mlnqa.Model(HERE / "entities.mln").fit(evidence, labels)

evidence, _ = build_tables(listings[listings.town == "Cedar"])
for _, a, b in model.predict(evidence)["same"].itertuples(index=False):
    print(f"{listings.name[a]} = {listings.name[b]}")
