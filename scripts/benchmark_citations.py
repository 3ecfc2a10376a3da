"""Compare marginals on Cora's citation graph with a long sampling run, and their time with PSL's.

python scripts/benchmark_citations.py PUBLIC_DIRECTORY
"""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import pandas as pd
from pslpython.model import Model as PslModel
from pslpython.partition import Partition
from pslpython.predicate import Predicate
from pslpython.rule import Rule
from sklearn.linear_model import LogisticRegression

import mlnqa


def measure_cpu_time(function, *arguments):
    """Return the CPU seconds of this process and its children during a call, and its result."""
    start_time = sum(os.times()[:4])
    result = function(*arguments)
    return sum(os.times()[:4]) - start_time, result


def pivot_probabilities(table):
    return table.pivot(index="paper", columns="topic", values="probability")


def create_psl_model(directory, words, links, labels):
    """`Local` is logistic regression on the words. Its training is not timed."""
    features = pd.crosstab(words.paper, words.word)
    classifier = LogisticRegression().fit(features.loc[labels.paper].to_numpy(), labels.topic)
    local = pd.DataFrame(
        classifier.predict_proba(features.to_numpy()), features.index, classifier.classes_
    )
    local = local.stack().reset_index().set_axis(["paper", "topic", "value"], axis=1)
    atoms, is_labelled = local[["paper", "topic"]], local.paper.isin(labels.paper)
    observed = atoms[is_labelled].merge(labels.assign(value=1.0), how="left").fillna(0.0)
    model, predicates = PslModel(), {}
    for name, partition, table in [
        ("Local", Partition.OBSERVATIONS, local),
        ("Link", Partition.OBSERVATIONS, links),
        ("Topic", Partition.OBSERVATIONS, observed),
        ("Topic", Partition.TARGETS, atoms[~is_labelled]),
    ]:
        if name not in predicates:
            predicates[name] = Predicate(name, size=2)
            model.add_predicate(predicates[name])
        table = table.set_axis(range(table.shape[1]), axis=1).astype({0: str, 1: str})
        predicates[name].add_data(partition, table)
    for line in (directory / "psl-rules.txt").read_text().splitlines():
        model.add_rule(Rule(line))
    return model, predicates["Topic"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_directory", type=Path)
    parser.add_argument("--reference-samples", type=int, default=40_000)
    arguments = parser.parse_args()
    directory = arguments.public_directory / "benchmarks" / "cora-citations"
    words, links, topics = (
        pd.read_csv(directory / f"{name}.csv") for name in ("words", "links", "topics")
    )
    labels = topics.loc[topics.split == "train", ["paper", "topic"]]
    truth = topics[topics.split == "test"].set_index("paper").topic
    data = {"Word": words, "Link": links, "Topic": labels}
    unknown = topics.loc[topics.split != "train", ["paper"]].merge(
        labels.topic.drop_duplicates(), how="cross"
    )
    training_labels = pd.concat([labels.assign(truth=True), unknown.assign(truth=None)])

    def print_row(name, seconds, probabilities):
        accuracy = (probabilities.idxmax(axis=1)[truth.index] == truth).mean()
        print(f"{name}: {seconds:.2f} s, test accuracy {100 * accuracy:.1f}", flush=True)

    seconds, model = measure_cpu_time(
        mlnqa.Model(directory / "rules.mln").fit, {**data, "Topic": training_labels}
    )
    print(f"training, with compilation on a first run: {seconds:.2f} s", flush=True)
    model.predict_proba(data)  # loads the kernels
    own_seconds, result = measure_cpu_time(model.predict_proba, data)
    actual = pivot_probabilities(result["Topic"])
    print_row("marginals", own_seconds, actual)
    print(result["Topic"].attrs, flush=True)

    psl_model, topic_predicate = create_psl_model(directory, words, links, labels)
    with contextlib.redirect_stdout(sys.stderr):
        seconds, result = measure_cpu_time(psl_model.infer)
    table = result[topic_predicate].set_axis(["paper", "topic", "probability"], axis=1)
    print_row("PSL", seconds, pivot_probabilities(table.astype({"paper": int})))
    print(f"PSL / marginals: {seconds / own_seconds:.1f}")

    sampler = model.with_options(inference="sampling", samples=arguments.reference_samples)
    seconds, result = measure_cpu_time(sampler.predict_proba, data)
    reference = pivot_probabilities(result["Topic"])
    print_row("reference", seconds, reference)
    errors = (actual - reference).drop(labels.paper, errors="ignore").abs().to_numpy()
    print(f"error against the reference: mean {errors.mean():.4f}, maximum {errors.max():.3f}")


if __name__ == "__main__":
    main()
