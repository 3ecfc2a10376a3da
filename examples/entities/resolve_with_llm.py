"""Entity resolution without training data: a language model judges only the candidate pairs.

The listings are invented. Run: python resolve_with_llm.py http://localhost:8080/v1 MODEL
"""

import argparse
from pathlib import Path

import pandas as pd

import mlnqa

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("llm_endpoint")
parser.add_argument("llm_model")
resources = vars(parser.parse_args())

listings = pd.read_csv(HERE / "listings.csv").reset_index()
descriptions = listings.name + ", " + listings.street

# Blocking: a join finds the listings of a town that share a word of their name or street.
words = listings.assign(word=descriptions.str.lower().str.findall("[a-z]{4,}")).explode("word")
words = words[~words.word.isin(["road", "street"])]
pairs = words.merge(words, on=["town", "word"]).query("index_x < index_y")
candidates = pd.DataFrame({"example": pairs.town, "a": pairs.index_x, "b": pairs.index_y})

judgement = mlnqa.llm_predicate(
    "judgement",
    "Are the listings {0} and {1} the same shop?",
    candidates="Candidate",
    text=lambda listing: descriptions[int(listing)],
)
model = mlnqa.Model(HERE / "llm_entities.mln", predicates=[judgement], resources=resources)
matches = model.predict({"Candidate": candidates.drop_duplicates()})["same"]
for _, a, b in matches.itertuples(index=False):
    print(f"{listings.name[a]} = {listings.name[b]}")
