"""Synthetic answer logs, and a reference implementation of the scores."""

import math
from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01", tz="UTC")


def build_answers(*rows):
    """From (question, users, day) to one row an answer."""
    answers = [(q, u, START + pd.Timedelta(days=day)) for q, users, day in rows for u in users]
    return pd.DataFrame(answers, columns=["question", "user", "time"])


def generate_site(seed, users=25, questions=60, answers=3):
    """Over 100 days, with uneven activity, repeated answers and answers that come late."""
    random = np.random.default_rng(seed)
    question = np.repeat(np.arange(questions), random.integers(1, 2 * answers, questions))
    frequency = 1 / np.arange(2, users + 2)
    user = random.choice(users, len(question), p=frequency / frequency.sum())
    hours = (question * 2400 / questions + random.exponential(50, len(question))).round()
    return pd.DataFrame(
        {
            "question": [f"q{q}" for q in question],
            "user": [f"u{u}" for u in user],
            "time": START + pd.to_timedelta(hours, unit="h"),
        }
    )


class ReferenceGraph:
    def __init__(self, answers, half_life=None):
        answers = answers.sort_values("time").drop_duplicates(["question", "user"])
        ages = ((answers.time.max() - answers.time) / pd.Timedelta(days=1)).tolist()
        half_life = half_life or max(ages[len(ages) // 2] / 3, 1 / 86_400)
        self.users = sorted(set(answers.user))
        self.weight, self.decayed = defaultdict(Counter), defaultdict(Counter)
        rows = zip(answers.question, answers.user, ages, strict=True)
        for (q, x, age_x), (r, y, age_y) in combinations(rows, 2):
            if q == r:
                for a, b in ((x, y), (y, x)):
                    self.weight[a][b] += 1
                    self.decayed[a][b] += 0.5 ** ((age_x + age_y) / 2 / half_life)

    def list_non_edges(self, users=None):
        return [(x, y) for x, y in combinations(users or self.users, 2) if y not in self.weight[x]]

    def score(self, name, x, y):
        links = self.weight
        w = self.decayed if name[0] == "d" else links
        common = links[x].keys() & links[y].keys()
        mean = {z: (w[x][z] + w[y][z]) / 2 for z in common}
        match name:
            case "cn":
                return len(common)
            case "aa":
                return sum(1 / math.log(len(links[z])) for z in common)
            case "ra":
                return sum(1 / len(links[z]) for z in common)
            case "jaccard":
                return len(common) / max(len(links[x].keys() | links[y].keys()), 1)
            case "pa":
                return len(links[x]) * len(links[y])
            case "wcn" | "dcn":
                return sum(mean.values())
            case "waa" | "daa":
                return sum(mean[z] / math.log(links[z].total()) for z in common)
            case "wpa" | "dpa":
                return w[x].total() * w[y].total()


def compute_expected_precision(scores, new):
    """`scores` maps every candidate pair to its score."""
    scores = {pair: float(f"{score:.10g}") for pair, score in scores.items()}
    kth_score = sorted(scores.values())[-len(new)]
    above = {pair for pair, score in scores.items() if score > kth_score}
    tied = {pair for pair, score in scores.items() if score == kth_score}
    return (len(above & new) + (len(new) - len(above)) * len(tied & new) / len(tied)) / len(new)
