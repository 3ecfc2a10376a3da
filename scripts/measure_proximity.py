"""What the proximity predicates add on SemEval-2016's development set, whose authors are real.

    python scripts/measure_proximity.py PUBLIC

PUBLIC holds semeval/ (answers, labelled by people) and labelled/ (model-labelled relations for some
of the same threads). The history is the replies of the training and development files.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import mlnqa
from mlnqa.links import History
from mlnqa.threads.decoding.training_metadata import hash_questions
from mlnqa.threads.evaluation.metrics import ConfusionCounts
from mlnqa.threads.schema import Schema

TRAINING = ("2015-dev", "2015-test", "2016-train-part2")
RESAMPLES = 2000


def read_semeval(public: Path, *names: str) -> list[mlnqa.Thread]:
    relations = {t.id: t.relations for t in mlnqa.read_threads(public / "labelled")}
    threads = mlnqa.read_threads([public / "semeval" / f"{name}.xml" for name in names])
    return [replace(thread, relations=relations.get(thread.id, ())) for thread in threads]


def compute_metrics(tally: ConfusionCounts) -> dict[str, float]:
    scores = tally.scores()
    return {
        "answer mean average precision": scores["answer_map"],
        "answer accuracy": scores["answer_accuracy"],
        "answer F1": scores["f1"]["answer"],
        "relation macro F1": scores["macro_f1"],
    }


def print_report(baseline: ConfusionCounts, proximity: ConfusionCounts) -> None:
    """With a 95% interval from resampling the threads, the same ones for both models."""
    count = len(baseline.answers)
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    before, after = (
        [list(compute_metrics(t[d]).values()) for d in draws] for t in (baseline, proximity)
    )
    intervals = 100 * np.percentile(np.subtract(after, before), [2.5, 97.5], axis=0).T
    for (name, old), (low, high) in zip(compute_metrics(baseline).items(), intervals, strict=True):
        old, new = 100 * old, 100 * compute_metrics(proximity)[name]
        print(f"  {name:30} {old:.1f} {new:.1f} {new - old:+.1f} ({low:+.1f} to {high:+.1f})")


def compute_known_fraction(history: History, threads: list[mlnqa.Thread]) -> float:
    """Return the fraction of replies whose author and asker are distinct known users."""
    known = []
    for thread in threads:
        cutoffs = np.full(len(thread.posts), history.find_cutoff(thread))
        asker, *others = history.find_user_indices([post.author for post in thread.posts], cutoffs)
        known += [min(asker, user) >= 0 and user != asker for user in others]
    return float(np.mean(known))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path)
    public = parser.parse_args().public
    test, training = read_semeval(public, "2016-dev"), read_semeval(public, *TRAINING)
    repeated = np.isin(hash_questions(training), hash_questions(test))
    training = [thread for thread, drop in zip(training, repeated, strict=True) if not drop]
    history = History([*training, *test])
    print(f"{len(training)} training threads, without {repeated.sum()} that repeat a question")
    print(f"{len(test)} development threads, {sum(bool(t.relations) for t in test)} with relations")
    print(f"{compute_known_fraction(history, test):.0%} of replies have a proximity to the asker")
    tallies = []
    for rules in ("paper", "paper-proximity"):
        model = mlnqa.Model(rules, resources={"history": history}).fit(training)
        tallies.append(
            ConfusionCounts.from_predictions(
                Schema.of(model.state.program), test, model.predict(test)
            )
        )
    print("paper, paper-proximity, their difference")
    print_report(*tallies)


if __name__ == "__main__":
    main()
