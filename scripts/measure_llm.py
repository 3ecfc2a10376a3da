"""Measure the `llm` model at an OpenAI-compatible endpoint, for docs/llm.md."""

import random
from collections import Counter
from itertools import combinations

import click
from measure_models import (
    count_confusions,
    count_digest_pairs,
    format_digest_scores,
    predict_variants,
    public_argument,
)
from splits import is_real_test, load_opinion_tests, load_real_threads

import mlnqa
from mlnqa.posts import read_threads
from mlnqa.threads.evaluation.metrics import ANSWER_ROW
from mlnqa.threads.evaluation.significance import MACRO_ROW, compare_systems
from mlnqa.threads.llm_evidence import LLM_FIELD, get_answer, get_point_pairs
from mlnqa.threads.point_sets import has_conflict

OPINION_THREAD_COUNT = 36  # of each set
SITE_THREAD_COUNT = 200


def count_raw_pairs(truth, results):
    """Like `count_digest_pairs`, without rules: a shared point groups, and a conflict disagrees."""
    counts = Counter()
    for thread, result in zip(truth, results, strict=True):
        labels = {(r.earlier, r.later): r.label for r in thread.relations}
        conflicts = get_point_pairs(result, "conflicts")
        answers = {reply.id: get_answer(result, reply) for reply in result.replies}
        points = {key: {p[0] for p in a.points} if a else set() for key, a in answers.items()}
        for (i, a), (j, b) in combinations(points.items(), 2):
            label = labels.get((i, j))
            counts["all", label] += label is not None
            counts["grouped", label] += not a.isdisjoint(b)
            counts["disagreeing", label] += has_conflict(a, b, conflicts)
    return counts


def sample_site_threads(public):
    """Return forum threads of 5 to 12 replies that share no question with the labelled set."""
    labelled = {thread.question.text for thread in load_real_threads(public, "forum")}
    paths = [f"{public}/semeval/{name}.xml" for name in ("2015-dev", "2015-test")]
    threads = {t.question.text: t for t in read_threads(paths) if t.question.text not in labelled}
    candidates = [thread for thread in threads.values() if 5 <= len(thread.replies) <= 12]
    return random.Random(0).sample(candidates, SITE_THREAD_COUNT)


@click.group(help=__doc__)
@click.option("--endpoint", required=True)
@click.option("--llm-model", required=True)
@click.pass_context
def main(context, endpoint, llm_model):
    resources = {"llm_endpoint": endpoint, "llm_model": llm_model}
    context.obj = mlnqa.Model.load("llm", resources=resources, progress=True)


@main.command("opinions")
@public_argument
@click.pass_obj
def measure_opinions(model, public):
    """Groups and disagreements against people's labels, with and without the rules."""
    for name, threads in load_opinion_tests(public).items():
        truth = random.Random(0).sample(threads, OPINION_THREAD_COUNT)
        results = model.predict(truth)
        rejected = sum(result.extra[LLM_FIELD]["rejected_quotations"] for result in results)
        print(f"{name}: {len(truth)} threads, {rejected} quotations rejected")
        print(f"  responses: {format_digest_scores(count_raw_pairs(truth, results))}")
        print(f"  with rules: {format_digest_scores(count_digest_pairs(truth, results))}")
        baseline = mlnqa.Model.load("default").predict(truth)
        print(f"  default: {format_digest_scores(count_digest_pairs(truth, baseline))}")


@main.command("distillation")
@public_argument
@click.option("--split", type=click.Choice(["validation", "test"]), required=True)
@click.pass_obj
def measure_distillation(model, public, split):
    """What `default` gains on the forum from threads that `llm` labelled."""
    sample = sample_site_threads(public)
    labelled = model.predict(sample)
    scores = count_confusions(model, sample, labelled).scores()
    print(f"llm on the {len(sample)} threads: answer F1 {scores['f1'][ANSWER_ROW]:.3f}")
    truth = [t for t in load_real_threads(public, "forum") if is_real_test(t) == (split == "test")]
    students = [mlnqa.Model.load("default") for _ in range(2)]
    students[1].fit(labelled, warm_start=True)
    variants = [predict_variants(student, truth, with_local=False) for student in students]
    print(f"default on {len(truth)} other threads, with 95% paired bootstrap intervals")
    for title, answers_given, row in (
        ("answer F1", False, ANSWER_ROW),
        ("macro F1, end to end", False, MACRO_ROW),
        ("macro F1, answers given", True, MACRO_ROW),
    ):
        before, after = (count_confusions(model, truth, v[answers_given, True]) for v in variants)
        gain, scores = compare_systems(after, before)[row], before.scores()
        initial = (scores | scores["f1"])[row]
        interval = "{:+.3f} to {:+.3f}".format(*gain["interval"])
        print(f"  {title}: {initial:.3f}, {gain['difference']:+.3f} ({interval})")


if __name__ == "__main__":
    main()
