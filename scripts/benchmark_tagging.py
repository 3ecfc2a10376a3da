"""Chunking on CoNLL-2000: chunk F1, CPU time and peak memory, beside python-crfsuite.

    python scripts/benchmark_tagging.py PUBLIC_DIRECTORY [--sentences 1000] [--learner perceptron]

Each system runs in its own process, after a warm-up on 1,000 sentences. An earlier process compiles
the kernels, so peak memory excludes compilation. Both systems call the same Python feature
function, and its time is included in training and in tagging.
"""

import argparse
import json
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

from measuring import run

LEARNERS = ("default", "perceptron")
SYSTEMS = ("mlnqa", "crfsuite")
WARM_UP_SENTENCES = 1000  # enough to load the kernels that only large inputs use
PADDING = [("<none>", "<none>")] * 2


def read_sentences(path, limit):
    """Return each sentence's (word, part of speech) pairs, and its chunk labels."""
    blocks = groupby(map(str.split, path.read_text().splitlines()), bool)
    sentences = [list(rows) for has_text, rows in blocks if has_text][:limit]
    tokens = [[(word, tag) for word, tag, _ in rows] for rows in sentences]
    return tokens, [[label for *_, label in rows] for rows in sentences]


def list_windows(sentence):
    padded = PADDING + sentence + PADDING
    return [padded[index : index + 5] for index in range(len(sentence))]


def extract_features(window):
    (_, tag0), (word1, tag1), (word2, tag2), (word3, tag3), (_, tag4) = window
    return [
        f"w-1={word1}",
        f"w0={word2}",
        f"w+1={word3}",
        f"t-2={tag0}",
        f"t-1={tag1}",
        f"t0={tag2}",
        f"t+1={tag3}",
        f"t+2={tag4}",
        f"t-1,0={tag1} {tag2}",
        f"t0,+1={tag2} {tag3}",
    ]


class MlnqaTagger:
    def __init__(self, learner, directory):
        import mlnqa

        self.model = mlnqa.Model(
            "observed feature(token, attribute)\n" + (directory / "rules.mln").read_text(),
            predicates=[mlnqa.predicate(name="feature")(extract_features)],
            objects={"token": list_windows},
            method=None if learner == "default" else learner,
        )

    def fit(self, sentences, labels):
        self.model.fit(sentences, [{"tag": list(enumerate(row))} for row in labels])

    def predict(self, sentences):
        predictions = self.model.predict(sentences)
        return [[label for _, label in sorted(row.atoms["tag"])] for row in predictions]


class CrfsuiteTagger:
    """L-BFGS with CRFsuite's defaults, or its averaged perceptron with our default of 10 epochs."""

    def __init__(self, learner, directory):
        self.learner, self.model_file = learner, tempfile.NamedTemporaryFile()  # noqa: SIM115

    def fit(self, sentences, labels):
        import pycrfsuite

        settings = ("ap", {"max_iterations": 10}) if self.learner == "perceptron" else ("lbfgs", {})
        trainer = pycrfsuite.Trainer(*settings, verbose=False)
        for sentence, row in zip(sentences, labels, strict=True):
            trainer.append(list(map(extract_features, list_windows(sentence))), row)
        trainer.train(self.model_file.name)
        self.tagger = pycrfsuite.Tagger()
        self.tagger.open(self.model_file.name)

    def predict(self, sentences):
        return [
            self.tagger.tag(list(map(extract_features, list_windows(sentence))))
            for sentence in sentences
        ]


def extract_chunks(sentence_labels):
    """Return (sentence, first, last, type) tuples. An I label after another type starts a chunk."""
    chunks = []
    for sentence, labels in enumerate(sentence_labels):
        previous_type = None
        for index, label in enumerate(labels):
            prefix, _, chunk_type = label.partition("-")
            if prefix == "I" and chunk_type == previous_type:
                chunks[-1][2] = index
            elif prefix != "O":
                chunks.append([sentence, index, index, chunk_type])
            previous_type = chunk_type
    return set(map(tuple, chunks))


def measure_system(system, learner, directory, limit):
    sentences, labels = read_sentences(directory / "train.txt", limit)
    test_sentences, test_labels = read_sentences(directory / "test.txt", limit)
    tagger = (MlnqaTagger if system == "mlnqa" else CrfsuiteTagger)(learner, directory)
    tagger.fit(sentences[:WARM_UP_SENTENCES], labels[:WARM_UP_SENTENCES])
    tagger.predict(sentences[:WARM_UP_SENTENCES])
    start_time = time.process_time()
    tagger.fit(sentences, labels)
    fit_time = time.process_time()
    predicted_labels = tagger.predict(test_sentences)
    end_time = time.process_time()
    actual, expected = extract_chunks(predicted_labels), extract_chunks(test_labels)
    f1 = 200 * len(actual & expected) / (len(actual) + len(expected))
    return {"f1": f1, "training": fit_time - start_time, "tagging": end_time - fit_time}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("public_directory", type=Path)
    parser.add_argument("--sentences", type=int, help="use only this many of each split")
    parser.add_argument("--learner", help="run only this learner: default, or a --method name")
    parser.add_argument("--system", choices=SYSTEMS, help="run only this system")
    parser.add_argument("--worker", action="store_true", help="run in this process; print JSON")
    options = parser.parse_args()
    directory = options.public_directory / "benchmarks" / "conll2000"
    if options.worker:
        result = measure_system(options.system, options.learner, directory, options.sentences)
        print(json.dumps(result))
        return
    print("| system | learner | chunk F1 | training, s | tagging, s | peak memory, MB |")
    print("|---|---|---|---|---|---|")
    for learner in [options.learner] if options.learner else LEARNERS:
        results = []
        for system in [options.system] if options.system else SYSTEMS:
            worker = [sys.executable, *sys.argv, "--worker", "--system", system]
            if system == "mlnqa":
                run(*worker, "--learner", learner, "--sentences", WARM_UP_SENTENCES)
            process = run(*worker, "--learner", learner)
            f1, training, tagging = json.loads(process.output).values()
            results.append((training, tagging, process.megabytes))
            figures = f"{f1:.2f} | {training:.2f} | {tagging:.2f} | {process.megabytes:.0f}"
            print(f"| {system} | {learner} | {figures} |", flush=True)
        if len(results) == 2:
            ratios = (f"{ours / peer:.2f}" for ours, peer in zip(*results, strict=True))
            print(f"| ratio | {learner} | | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
