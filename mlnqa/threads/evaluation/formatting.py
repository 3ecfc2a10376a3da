"""Format evaluation metrics as text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlnqa.adapters.results import THRESHOLD_MESSAGE
from mlnqa.logic.lexical import format_count
from mlnqa.threads.evaluation.metrics import ANSWER_ROW
from mlnqa.threads.evaluation.significance import MACRO_ROW
from mlnqa.utils.terminal import align_columns

Scores = Mapping[str, Any]


def format_scores(scores: Scores) -> str:
    if "predicates" in scores:
        return _format_predicate_scores(scores)
    rows = [ANSWER_ROW]
    if scores["labelled_pairs"]:
        rows += [*scores["super_f1"], *list(scores["f1"])[1:], MACRO_ROW]
    method = f", by {scores['folds']}-fold cross-validation" if scores["folds"] else ""
    parts = [
        f"{format_count(scores['threads'], 'thread')}, {scores['labelled_replies']:,} labelled "
        f"{'reply' if scores['labelled_replies'] == 1 else 'replies'} and "
        f"{format_count(scores['labelled_pairs'], 'labelled pair')}{method}; "
        f"{scores['optimal']:.1%} optimal",
        _format_main_table(scores, rows),
        f"answers: accuracy {scores['answer_accuracy']:.3f}, "
        f"mean average precision {scores['answer_map']:.3f}",
    ]
    parts += [
        _format_comparison(name, baseline, rows)
        for name, baseline in scores.get("against", {}).items()
    ]
    if len(categories := scores["categories"]) > 1:
        lines = [
            [row, *(get_row_f1(category, row) for category in categories.values())] for row in rows
        ]
        parts.append(format_table(["F1 by category", *categories], lines))
    if scores["labelled_pairs"]:
        labels, counts = scores["confusion"]["labels"], scores["confusion"]["counts"]
        lines = [[label, *line] for label, line in zip(labels, counts, strict=True)]
        parts.append(format_table(["true \\ predicted", *labels], lines))
    return "\n\n".join(parts)


def get_row_f1(scores: Scores, row: str) -> float:
    return {**scores["super_f1"], **scores["f1"], MACRO_ROW: scores["macro_f1"]}[row]


def _format_main_table(scores: Scores, rows: list[str]) -> str:
    columns = ("precision", "recall", "support")
    lines = [
        [row, get_row_f1(scores, row), *(scores[column].get(row, "") for column in columns)]
        for row in rows
    ]
    return format_table(["", "F1", *columns], lines)


def _format_comparison(name: str, baseline: Scores, rows: list[str]) -> str:
    lines = [
        [
            *(row, get_row_f1(baseline, row), f"{test['difference']:+.3f}"),
            "{:+.3f} to {:+.3f}".format(*test["interval"]),
            *(test["bootstrap_p"], f"{test['wins']}:{test['losses']}", test["sign_p"]),
        ]
        for row in rows
        for test in [baseline["tests"][row]]
    ]
    headers = [
        "baseline F1",
        "difference",
        "95% interval",
        "bootstrap p",
        "wins:losses",
        "sign test p",
    ]
    return format_table([f"against {name}", *headers], lines)


def _format_predicate_scores(scores: Scores) -> str:
    headers = ["F1", "precision", "recall", "AUC-PR", "log-likelihood", "atoms", "true"]
    lines = [[name, *values.values()] for name, values in scores["predicates"].items()]
    caveats = {
        "optimal": f"F1 is not that of a MAP state. The network is {THRESHOLD_MESSAGE}."
        if scores.get("thresholded")
        else "F1 includes states that are not proved optimal.",
        "exact": f"The probabilities are approximate ({', '.join(scores['inference_methods'])}).",
        "converged": "They have not converged: increase --samples, or select another --inference.",
    }
    return "\n".join(
        [
            format_table(["", *headers], lines),
            *(message for key, message in caveats.items() if not scores[key]),
        ]
    )


def format_table(headers: Sequence[str], lines: Sequence[Sequence[Any]]) -> str:
    def format_cell(cell: Any) -> str:
        return f"{cell:.3f}" if isinstance(cell, float) else "-" if cell is None else str(cell)

    return align_columns(map(format_cell, line) for line in (headers, *lines))
