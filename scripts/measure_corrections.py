"""Measure the gain from correcting a new site's threads in the report's labelling queue.

The gold labels of real forum threads stand in for the user. The model is warm-started on the
corrections, and scored end to end on the threads of the same half that were not corrected.
"""

from dataclasses import replace
from pathlib import Path

import click
from measure_models import count_confusions
from splits import is_real_test, load_real_threads

import mlnqa
from mlnqa.threads.evaluation.metrics import ANSWER_ROW
from mlnqa.threads.evaluation.significance import MACRO_ROW, compare_systems
from mlnqa.threads.views.labelling_queue import build_queue


def simulate_corrections(thread, items):
    """Return `thread` with only the labels that a user gives for the queue's `items`."""
    non_answers = {reply.id for reply in thread.replies if reply.is_answer is False}
    labelled = {id for item in items for id in item if len(item) == 1 or id in non_answers}
    replies = (r if r.id in labelled else replace(r, is_answer=None) for r in thread.replies)
    relations = (r for r in thread.relations if (r.earlier, r.later) in items)
    return replace(thread, replies=tuple(replies), relations=tuple(relations))


@click.command(help=__doc__)
@click.argument("public", type=click.Path(exists=True, path_type=Path))
@click.option("--split", type=click.Choice(["validation", "test"]), required=True)
@click.option("--model", "model_name", default="default", show_default=True)
@click.option("--threads", "thread_count", default=20, show_default=True)
def main(public, split, model_name, thread_count):
    threads = [
        t for t in load_real_threads(public, "forum") if is_real_test(t) == (split == "test")
    ]
    model = mlnqa.Model.load(model_name)
    ranked = sorted(
        zip(threads, map(build_queue, model.predict(threads)), strict=True),
        key=lambda entry: -entry[1].uncertainty,
    )
    corrections = [simulate_corrections(t, queue.items) for t, queue in ranked[:thread_count]]
    others = [thread for thread, _ in ranked[thread_count:]]
    before = count_confusions(model, others, model.predict(others))
    model.fit(corrections, warm_start=True)
    after = count_confusions(model, others, model.predict(others))

    reply_count = sum(r.is_answer is not None for t in corrections for r in t.replies)
    pair_count = sum(len(thread.relations) for thread in corrections)
    print(f"corrected {len(corrections)} threads: {reply_count} replies and {pair_count} pairs")
    print(f"scored on {len(others)} other threads, with 95% paired bootstrap intervals")
    gains, scores = compare_systems(after, before), before.scores()
    initial = {MACRO_ROW: scores[MACRO_ROW], ANSWER_ROW: scores["f1"][ANSWER_ROW]}
    for row, name in ((MACRO_ROW, "macro F1"), (ANSWER_ROW, "answer F1")):
        difference, (low, high) = gains[row]["difference"], gains[row]["interval"]
        print(
            f"{name}: {initial[row]:.3f} to {initial[row] + difference:.3f}, "
            f"{difference:+.3f} ({low:+.3f} to {high:+.3f})"
        )


if __name__ == "__main__":
    main()
