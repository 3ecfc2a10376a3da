"""Entity resolution under hard transitivity.

Train and infer on Cora's citation records, without blocking:
python scripts/benchmark_entities.py PUBLIC_DIRECTORY

Find the MAP state of generated records, with ten candidate pairs for each:
python scripts/benchmark_entities.py --records 10000 100000
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import measure_cpu_time
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import mlnqa

FIELDS = ("author", "title", "venue", "year", "pages")
MIN_CALIBRATED_PROBABILITY = 0.05
BIN_COUNT = 10
PAIRS_PER_RECORD = 10
BLOCKING_RECALL = 0.98
BLOCK_SIZE = 50
BLOCKED_RULES = """
observed Candidate(record, record)
observed score(record, record): real
hidden same(a: record, b: record) where a < b only Candidate(a, b)
1 score(a, b) * same(a, b)
same(a, b) ^ same(b, c) => same(a, c).
same(a, b) ^ same(a, c) => same(b, c).
same(a, c) ^ same(b, c) => same(a, b).
"""


def build_pairs(records):
    """Return each pair's label, and the Jaccard index of each field's character bigrams."""
    first, second = np.triu_indices(len(records), 1)
    ids, clusters = records.record.to_numpy(), records.cluster.to_numpy()
    pairs = pd.DataFrame(
        {"a": ids[first], "b": ids[second], "same": clusters[first] == clusters[second]}
    )
    for field in FIELDS:
        vectorizer = CountVectorizer(analyzer="char", ngram_range=(2, 2), binary=True)
        bigrams = vectorizer.fit_transform(records[field])
        shared = (bigrams @ bigrams.T).toarray()
        union = shared.diagonal()[first] + shared.diagonal()[second] - shared[first, second]
        pairs[field] = shared[first, second] / np.maximum(union, 1)
    return pairs


def build_evidence(records, pairs):
    similarity = pairs.melt(["a", "b"], FIELDS, var_name="field")
    return {"Listed": records[["record"]], "similarity": similarity[similarity.value > 0]}


def format_scores(labels, probabilities):
    """Return the pairwise F1 and the expected calibration error, over bins of equal width."""
    selected = probabilities > MIN_CALIBRATED_PROBABILITY
    bins = np.minimum(probabilities[selected] * BIN_COUNT, BIN_COUNT - 1).astype(int)
    error = abs(np.bincount(bins, (probabilities - labels)[selected])).sum() / selected.sum()
    return f"F1 {f1_score(labels, probabilities > 0.5):.3f}, calibration error {error:.3f}"


def fit_model(rules, records):
    pairs = build_pairs(records)
    labels = {"same": pairs.loc[pairs.same, ["a", "b"]]}
    return measure_cpu_time(mlnqa.Model(rules).fit, build_evidence(records, pairs), labels)


def report_marginals(model, records):
    pairs = build_pairs(records)
    seconds, result = measure_cpu_time(model.predict_proba, build_evidence(records, pairs))
    table = pairs.merge(result["same"].astype({"a": int, "b": int}), how="left").fillna(0.0)
    scores = format_scores(table.same.to_numpy(), table.probability.to_numpy())
    print(
        f"marginals of {len(records)} records: {seconds:.1f} s, {scores}, "
        f"converged: {result['same'].attrs['converged']}",
        flush=True,
    )


def generate_pairs(record_count, block_size):
    """Return candidate pairs with labels and noisy scores. No pair leaves its block.

    Clusters have 4 records on average. 9% of the matches score below 0, and 2% of the others above.
    """
    random = np.random.default_rng(0)
    records = np.arange(record_count)
    cluster = np.cumsum((random.random(record_count) < 0.25) | (records % block_size == 0))
    table = pd.DataFrame({"record": records, "cluster": cluster})
    matches = table.merge(table, on="cluster").query("record_x < record_y")
    matches = matches[["record_x", "record_y"]].sample(frac=BLOCKING_RECALL, random_state=0)
    first = random.integers(record_count, size=2 * PAIRS_PER_RECORD * record_count)
    second = first - first % block_size + random.integers(block_size, size=len(first))
    others = np.column_stack([first, second % record_count])
    others = others[cluster[others[:, 0]] != cluster[others[:, 1]]]
    rows = np.concatenate([matches, others])
    pairs = pd.DataFrame(np.sort(random.permutation(record_count)[rows]), columns=["a", "b"])
    pairs["same"] = cluster[rows[:, 0]] == cluster[rows[:, 1]]
    pairs = pairs.drop_duplicates().head(PAIRS_PER_RECORD * record_count)
    return pairs.assign(value=random.normal(np.where(pairs.same, 2.0, -3.0), 1.5))


def predict_matches(pairs):
    evidence = {"Candidate": pairs[["a", "b"]], "score": pairs[["a", "b", "value"]]}
    return mlnqa.Model(BLOCKED_RULES).predict(evidence)["same"]


def measure_blocked_map(record_count, block_size):
    """Return a line of results. The memory is the process's peak, so use a new process."""
    predict_matches(generate_pairs(200, min(block_size, 200)))  # loads the kernels
    pairs = generate_pairs(record_count, block_size)
    seconds, result = measure_cpu_time(predict_matches, pairs)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    matches = result.astype(int)
    graph = coo_array((np.ones(len(matches)), (matches.a, matches.b)), (record_count,) * 2)
    sizes = np.bincount(connected_components(graph, directed=False)[1])
    missing_count = (sizes * (sizes - 1) // 2).sum() - len(matches)
    predicted = pairs.merge(matches, how="left", indicator=True)["_merge"].to_numpy() == "both"
    return (
        f"{record_count:,} records, {len(pairs):,} pairs, blocks of {block_size:,}: "
        f"{seconds:.1f} s, {gigabytes:.2f} GB, score {pairs.value[predicted].sum():.0f}, "
        f"gap {result.attrs['gap']:.0f}, {missing_count} pairs missing from the closure, "
        f"F1 {f1_score(pairs.same, predicted):.3f} "
        f"(threshold: {f1_score(pairs.same, pairs.value > 0):.3f})"
    )


def report_cora(directory):
    records = pd.read_csv(directory / "records.csv", keep_default_na=False)
    train, test = (records[records.split == split] for split in ("train", "test"))

    sample = train.iloc[::20]  # loads the kernels
    fit_model(directory / "rules.mln", sample)[1].predict_proba(
        build_evidence(sample, build_pairs(sample))
    )
    seconds, model = fit_model(directory / "rules.mln", train)
    print(f"training on {len(train)} records: {seconds:.1f} s", flush=True)
    report_marginals(model, test.sample(150, random_state=0).sort_index())
    report_marginals(model, test)

    train_pairs, test_pairs = build_pairs(train), build_pairs(test)
    classifier = LogisticRegression().fit(train_pairs[list(FIELDS)], train_pairs.same)
    probabilities = classifier.predict_proba(test_pairs[list(FIELDS)])[:, 1]
    print(f"logistic regression: {format_scores(test_pairs.same.to_numpy(), probabilities)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("public_directory", type=Path, nargs="?")
    inputs.add_argument("--records", type=int, nargs="+", default=[])
    arguments = parser.parse_args()
    if arguments.public_directory:
        report_cora(arguments.public_directory / "benchmarks" / "cora-entities")
    for record_count in arguments.records:
        for block_size in (BLOCK_SIZE, record_count):
            with ProcessPoolExecutor(1) as pool:
                line = pool.submit(measure_blocked_map, record_count, block_size).result()
            print(line, flush=True)


if __name__ == "__main__":
    main()
