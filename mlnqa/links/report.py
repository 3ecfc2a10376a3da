"""Link prediction results, and their output as text, CSV, JSON Lines and plots."""

import csv
from dataclasses import asdict, dataclass, field
from typing import IO, TYPE_CHECKING, Any

from mlnqa.errors import UsageError, format_extra_hint
from mlnqa.posts.writers import format_json_line
from mlnqa.utils.csv_escape import escape_cell
from mlnqa.utils.terminal import align_columns, format_single_line

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DECILE_LABELS = [f"{10 * n}-{10 * n + 10}" for n in range(10)]


@dataclass(frozen=True)
class CategoryResult:
    """Counts and precisions for one category, or for all categories pooled."""

    nodes: int  # of the training graph
    links: int
    core: int  # users who answered in both periods
    old: int  # pairs of them linked in training
    new: int  # pairs of them linked in the test period only
    precision: dict[str, float]
    max_degree: int
    degree_distribution: list[int]  # node counts in 10 equal bins up to max_degree


@dataclass(frozen=True)
class Evaluation(CategoryResult):
    """Counts are sums over the categories, and precisions their means."""

    categories: dict[str, CategoryResult] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # category -> reason

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return format_tables(self)

    def plot(self) -> Figure:
        """The precisions and the degree distribution. Needs Matplotlib."""
        return plot_evaluation(self)


def format_tables(result: Evaluation) -> str:
    def list_rows(summary: str) -> list[tuple[str, CategoryResult]]:
        named = [(name or "(none)", outcome) for name, outcome in result.categories.items()]
        return [*named, (summary, result)] if len(named) > 1 else named or [("all", result)]

    network = [["", "nodes", "links", "core", "old", "new"]]
    for name, o in list_rows("total"):
        network.append([name, *(f"{n:,}" for n in (o.nodes, o.links, o.core, o.old, o.new))])
    precision = [["", *result.precision]]
    for name, o in list_rows("mean"):
        precision.append([name, *(f"{100 * fraction:.2f}" for fraction in o.precision.values())])
    degrees = [["", "highest", *_DECILE_LABELS]]
    for name, o in list_rows("total"):
        degrees.append([name, *(f"{n:,}" for n in (o.max_degree, *o.degree_distribution))])
    sections = [
        f"Network\n{align_columns(network)}",
        f"Precision, %\n{align_columns(precision)}",
        f"Nodes by degree, in % of the highest\n{align_columns(degrees)}",
    ]
    if result.skipped:
        lines = (f"{name or '(none)'}: {reason}" for name, reason in result.skipped.items())
        sections.append("Left out\n" + "\n".join(map(format_single_line, lines)))
    return "\n\n".join(sections)


def write_pairs(pairs: pd.DataFrame, output_format: str, stream: IO[str]) -> None:
    """Write `pairs` as CSV, TSV or JSON Lines; any other `output_format` gives text."""
    header = list(pairs)
    rows = zip(*(pairs[name].tolist() for name in header), strict=True)
    if output_format in ("csv", "tsv"):
        writer = csv.writer(
            stream, delimiter="," if output_format == "csv" else "\t", lineterminator="\n"
        )
        writer.writerow(header)
        writer.writerows(map(escape_cell, row) for row in rows)
    elif output_format in ("jsonl", "ndjson", "json"):
        stream.writelines(format_json_line(dict(zip(header, row, strict=True))) for row in rows)
    else:
        cells = [[user, other, f"{score:.6g}"] for user, other, score in rows]
        print(align_columns([header, *cells], names=2), file=stream)


def create_figure() -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise UsageError("a plot needs Matplotlib", hint=format_extra_hint("plot")) from None
    return Figure(figsize=(11, 4.2), layout="constrained")


def plot_evaluation(result: Evaluation) -> Figure:
    figure = create_figure()
    left, right = figure.subplots(1, 2)
    names = list(result.precision)
    colours = ["tab:orange" if name == "default" else "tab:blue" for name in names]
    left.barh(names, [100 * fraction for fraction in result.precision.values()], color=colours)
    has_categories = len(result.categories) > 1
    for outcome in result.categories.values() if has_categories else ():
        left.plot(
            [100 * fraction for fraction in outcome.precision.values()], names, "k.", alpha=0.4
        )
    left.invert_yaxis()
    left.set(xlabel="precision, %" + " (bars: mean; dots: categories)" * has_categories)
    left.set(title=f"Predicting {result.new:,} new links")
    right.bar(_DECILE_LABELS, result.degree_distribution, log=True)
    right.tick_params(axis="x", labelrotation=45)
    right.set(xlabel="degree, % of the highest", ylabel="nodes", title="Degree distribution")
    return figure
