"""Measure MODEL, a built-in name or a model file, for docs/models.md."""

import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations, product
from pathlib import Path

import click
import measuring
import numpy as np
from splits import (
    GENRES,
    REAL_SETS,
    is_corpus_test,
    is_real_test,
    is_validation,
    load_corpora,
    load_opinion_tests,
    load_real_threads,
    load_training_threads,
)

import mlnqa
from mlnqa.adapters.base import InferenceRequest
from mlnqa.infer.pipeline import solve_map
from mlnqa.logic.facts import remove_facts
from mlnqa.logic.weights import RuleWeights
from mlnqa.posts import read_threads
from mlnqa.threads.decoding.training_metadata import hash_questions
from mlnqa.threads.evaluation.metrics import ConfusionCounts
from mlnqa.threads.evaluation.significance import MACRO_ROW, compare_systems
from mlnqa.threads.evidence.converse_labels import CONVERSE_LABELS
from mlnqa.threads.label_semantics import LabelSemantics
from mlnqa.threads.schema import Schema
from mlnqa.threads.training_labels import POINTS_FIELD, get_point_labels

SEMEVAL_TRAINING = ("2015-dev", "2015-test", "2016-train-part2")
SEMEVAL_SPLITS = {"validation": "2016-dev", "test": "2016-test"}
OPINION_SETS = ("perspectrum", "argkp")
GLOBAL_RULE_FILES = ("default-global", "agreement", "stance")
SUBSET_LABELS = {"equivalence", "subsumption"}
OVERLAP_LABELS = {*SUBSET_LABELS, "summary", "partial"}
SIMILAR_LABELS = LabelSemantics().group + LabelSemantics().overlap

model_argument = click.argument("model_name", metavar="MODEL")
public_argument = click.argument("public", type=click.Path(exists=True, path_type=Path))
split_option = click.option("--split", type=click.Choice(["validation", "test"]), required=True)


def load_sets(public, split):
    """Return the threads of `split`, by set name."""
    is_test = split == "test"
    sets = {
        name: [t for t in load_real_threads(public, name) if is_real_test(t) == is_test]
        for name in REAL_SETS
    }
    if is_test:
        written = list(filter(is_corpus_test, load_corpora()))
        return sets | {"written": written} | load_opinion_tests(public)
    threads = list(filter(is_validation, load_training_threads(public)))
    sets["points"] = [
        thread
        for thread in threads
        if "topic" not in thread.extra and any(POINTS_FIELD in r.extra for r in thread.replies)
    ]
    sets["written"] = [thread for thread in threads if thread.category in GENRES]
    for name in OPINION_SETS:
        sets[name] = [
            t for t in threads if t.category == name and all(map(get_point_labels, t.replies))
        ]
    return sets


def predict_variants(model, threads, *, with_local=True):
    """Return results by `(answers_given, is_joint)`, computing the evidence only once.

    The local variant has the same evidence and label offsets, and weight 0 on the global rules.
    """
    threads = [replace(thread, relations=()) for thread in threads]
    adapter, options = model._create_adapter(threads), model.state.settings.build_solver_options()
    zero = RuleWeights(np.zeros((1, 0), np.int32), np.zeros(1))
    zeros = {
        index: zero
        for index, rule in enumerate(model.state.program.rules)
        if Path(rule.span.file).stem in GLOBAL_RULE_FILES
    }
    assert zeros
    weights = {True: model.weights}
    if with_local:
        weights[False] = replace(model.weights, rules=model.weights.rules | zeros)
    results, request = {}, InferenceRequest(keep_labels=True)
    for part in adapter.iter_batches(threads, None):
        task = adapter.batch_task(part, request)
        for answers_given, is_joint in product((True, False), weights):
            evidence = task.evidence
            if not answers_given:
                evidence = remove_facts(evidence, task.program.hidden)
            solution = solve_map(task.program, evidence, weights[is_joint], options)
            decoded = adapter.decode_results(
                replace(task, evidence=evidence), solution, None, request
            )
            results.setdefault((answers_given, is_joint), []).extend(decoded)
    return results


def count_inconsistent_triples(thread):
    """How many triples of answers no sets of points could give, and how many triples there are."""
    label = {(r.earlier, r.later): r.label for r in thread.relations}
    label |= {(j, i): CONVERSE_LABELS.get(name, name) for (i, j), name in label.items()}

    def is_inconsistent(part, whole, third):
        before, after = label[part, third], label[whole, third]
        return label[part, whole] in SUBSET_LABELS and (
            (before == "contradiction" and after != "contradiction")
            or (before in OVERLAP_LABELS and after not in {*OVERLAP_LABELS, "contradiction"})
            or (
                label[third, part] in SUBSET_LABELS
                and label[third, whole] not in {*SUBSET_LABELS, "contradiction"}
            )
        )

    answers = sorted({i for i, _ in label})
    whole = [t for t in combinations(answers, 3) if all(p in label for p in combinations(t, 2))]
    return sum(any(is_inconsistent(*order) for order in permutations(t)) for t in whole), len(whole)


def compute_calibration_error(confidences, outcomes):
    """Expected calibration error over ten bins of equal width."""
    confidences = np.array(confidences)
    bins = np.minimum(confidences * 10, 9).astype(int)
    return np.abs(np.bincount(bins, confidences - outcomes)).sum() / len(bins)


def simulate_calibration_errors(confidences, sample_count=1000):
    """Return the errors of a perfectly calibrated model, with independently sampled outcomes."""
    samples = np.random.default_rng(0).random((sample_count, len(confidences))) < confidences
    return [compute_calibration_error(confidences, outcomes) for outcomes in samples]


def format_calibration(confidences, outcomes):
    errors = simulate_calibration_errors(confidences)
    return (
        f"{compute_calibration_error(confidences, outcomes):.3f} "
        f"(if perfectly calibrated: mean {np.mean(errors):.3f}, "
        f"95th percentile {np.quantile(errors, 0.95):.3f}); "
        f"mean confidence {np.mean(confidences):.2f}, frequency {np.mean(outcomes):.2f}"
    )


def collect_answer_outcomes(truth, results):
    """Return `(confidences, outcomes)` of the replies."""
    replies = [
        (predicted.confidence, expected.is_answer)
        for thread, result in zip(truth, results, strict=True)
        for expected, predicted in zip(thread.replies, result.replies, strict=True)
    ]
    return tuple(zip(*replies, strict=True))


def collect_relation_outcomes(truth, results):
    """Return `(confidences, outcomes)` of the predicted relations whose pair has a label."""
    pairs = []
    for thread, result in zip(truth, results, strict=True):
        expected = {(r.earlier, r.later): r.label for r in thread.relations}
        non_answers = {reply.id for reply in thread.replies if reply.is_answer is False}
        for r in result.relations:
            if (r.earlier, r.later) in expected or non_answers & {r.earlier, r.later}:
                pairs.append((r.confidence, expected.get((r.earlier, r.later)) == r.label))
    return tuple(zip(*pairs, strict=True))


def count_digest_pairs(truth, results, min_confidence=None):
    """Count pairs by `(kind, expected label)`; the kinds are all, grouped and disagreeing.

    The label is None for a pair with a non-answer.
    """
    counts = Counter()
    for thread, result in zip(truth, results, strict=True):
        labels = {frozenset((r.earlier, r.later)): r.label for r in thread.relations}
        digest = result.digest(min_confidence)
        members = {group.name: [answer.id for answer in group.answers] for group in digest.groups}
        pairs = {
            "all": labels,
            "grouped": [pair for ids in members.values() for pair in combinations(ids, 2)],
            "disagreeing": [
                pair
                for link in digest.disagreements
                for pair in product(*map(members.get, link.groups))
            ],
        }
        counts.update((kind, labels.get(frozenset(p))) for kind in pairs for p in pairs[kind])
    return counts


def format_digest_scores(counts):
    """On opinions, similar pairs share a point, and contradictions are on opposite sides."""

    def count_pairs(kind, labels=None):
        return sum(
            n for (k, label), n in counts.items() if k == kind and (not labels or label in labels)
        )

    grouped, disagreeing = count_pairs("grouped"), count_pairs("disagreeing")
    correct, found = count_pairs("grouped", SIMILAR_LABELS), counts["disagreeing", "contradiction"]
    f1_score = 2 * correct / max(grouped + count_pairs("all", SIMILAR_LABELS), 1)
    equivalent = counts["grouped", "equivalence"] / max(counts["all", "equivalence"], 1)
    return (
        f"{grouped} grouped pairs: F1 {f1_score:.3f}, similar {correct / max(grouped, 1):.2f}, "
        f"opposite {counts['grouped', 'contradiction'] / max(grouped, 1):.3f}, "
        f"recall of equivalence {equivalent:.2f}; {disagreeing} disagreeing pairs: "
        f"precision {found / max(disagreeing, 1):.2f}, "
        f"recall {found / max(counts['all', 'contradiction'], 1):.2f}"
    )


def count_confusions(model, truth, results):
    return ConfusionCounts.from_predictions(Schema.of(model.state.program), truth, results)


def format_gain(model, truth, joint, local):
    counts = (count_confusions(model, truth, results) for results in (joint, local))
    gain = compare_systems(*counts)[MACRO_ROW]
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(gain["difference"], *gain["interval"])


def print_relation_scores(model, truth, joint, local):
    scores = count_confusions(model, truth, joint).scores()
    print(f"  macro F1 {scores['macro_f1']:.3f} on {scores['labelled_pairs']} pairs")
    print("  " + ", ".join(f"{label} {value:.2f}" for label, value in scores["f1"].items()))
    print(f"  joint minus local: {format_gain(model, truth, joint, local)}")
    counts = np.array([list(map(count_inconsistent_triples, x)) for x in (local, joint)]).sum(1)
    if counts.any():
        fractions = counts[:, 0] / counts[:, 1]
        print("  inconsistent triples: {:.1%} local, {:.1%} joint".format(*fractions))
    calibration = format_calibration(*collect_relation_outcomes(truth, joint))
    print(f"  calibration error of relations {calibration}")


@click.group(help=__doc__)
def main():
    pass


@main.command("accuracy")
@model_argument
@public_argument
@split_option
@click.option("--set", "set_names", multiple=True, help="Measure only this set. Repeatable.")
def measure_accuracy(model_name, public, split, set_names):
    """Macro F1, the gain of joint inference, calibration and the digest, per set.

    `written` is the model-written Japanese threads, which are scored end to end.
    """
    model, pooled = mlnqa.Model.load(model_name), ([], [], [])
    for name, truth in load_sets(public, split).items():
        if set_names and name not in set_names:
            continue
        is_seen = np.isin(hash_questions(truth), model.state.fitted.metadata["threads"])
        print(f"{name}: {len(truth)} threads, of which {is_seen.sum()} have a training question")
        results = predict_variants(model, truth, with_local=name not in OPINION_SETS)
        if name not in OPINION_SETS:
            joint, local = (results[name != "written", is_joint] for is_joint in (True, False))
            print_relation_scores(model, truth, joint, local)
            calibration = format_calibration(*collect_answer_outcomes(truth, results[False, True]))
            print(f"  calibration error of answers {calibration}")
            if name in ("stackexchange", "forum"):  # the Japanese set has no triples
                for pool, threads in zip(pooled, (truth, joint, local), strict=True):
                    pool += threads
        for title, answers_given in (("answers given", True), ("end to end", False)):
            counts = count_digest_pairs(truth, results[answers_given, True])
            print(f"  digest, {title}: {format_digest_scores(counts)}")
    if pooled[0]:
        print(f"stackexchange and forum, joint minus local: {format_gain(model, *pooled)}")


@main.command("semeval")
@click.argument("rules")
@public_argument
@split_option
@click.option(
    "--checkpoints", type=click.Path(), help="A directory from which fine-tuning resumes."
)
def measure_semeval(rules, public, split, checkpoints):
    """Train RULES on the SemEval files that precede the split, and rank its answers."""
    names = SEMEVAL_TRAINING + (SEMEVAL_SPLITS["validation"],) * (split == "test")
    test = list(read_threads(public / "semeval" / f"{SEMEVAL_SPLITS[split]}.xml"))
    training = list(read_threads([public / "semeval" / f"{name}.xml" for name in names]))
    repeated = np.isin(hash_questions(training), hash_questions(test))
    training = [thread for thread, drop in zip(training, repeated, strict=True) if not drop]
    resources = {"encoder_epochs": 1, "checkpoints": checkpoints}
    model = mlnqa.Model(rules, resources=resources, progress=True).fit(training)
    results = list(model.predict_each(test))
    scores = count_confusions(model, test, results).scores()
    print(f"{len(training)} training threads, without {repeated.sum()} that repeat a test question")
    print(f"MAP {scores['answer_map']:.2%}, accuracy {scores['answer_accuracy']:.2%}")
    print(f"F1 {scores['f1']['answer']:.2%}")
    print(f"calibration error {format_calibration(*collect_answer_outcomes(test, results))}")


@main.command("speed")
@model_argument
@public_argument
@click.option("--threads", "thread_count", default=20, show_default=True)
def measure_speed(model_name, public, thread_count):
    """CPU time once loaded, and peak memory, on forum threads of ten replies and the corpora."""
    model = mlnqa.Model.load(model_name)
    forum = [t for t in load_real_threads(public, "forum") if len(t.replies) == 10][:thread_count]
    corpora = load_corpora()[:: max(1, 2000 // thread_count)]
    model.predict([forum[0], *corpora[:2]])
    for name, threads in {"forum": forum, "corpora": corpora}.items():
        start_time = time.process_time()
        list(model.predict_each(threads))
        seconds = (time.process_time() - start_time) / len(threads)
        print(f"{name}: {seconds:.4f} s a thread, {1 / seconds:.1f} threads a second")
    with tempfile.TemporaryDirectory() as directory:
        mlnqa.write_threads(forum[:20], path := Path(directory) / "forum.jsonl")
        run = measuring.run_mlnqa("infer", path, "--model", model_name)
    print(f"mlnqa infer on {len(forum[:20])} forum threads: peak {run.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
