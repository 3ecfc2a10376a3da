"""`mlnqa links`: link prediction between answerers."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from mlnqa.cli._reader_options import create_reader_options
from mlnqa.cli._view_options import get_suffix
from mlnqa.utils.atomic_write import open_output

_SCORES = "default, cn, aa, pa, wcn, waa, wpa, jaccard, ra, dcn, daa, dpa"
_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.group("links")
def command() -> None:
    """Predict who will answer the same questions.

    DATA is thread files, a Stack Exchange Posts.xml, or tables with the columns question, user,
    time and, optionally, category. Choose other columns as in --column user=Author.
    """


def _add_shared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        create_reader_options("columns", "header", "dates", "encoding", "skip_bad"),
        click.option(
            "-o", "--output", metavar="FILE", help="Output file.  [default: standard output]"
        ),
        click.option(
            "--max-answerers",
            type=click.IntRange(min=2),
            metavar="N",
            help="Exclude questions with more than N answerers.",
        ),
        click.option(
            "--half-life",
            type=_POSITIVE,
            metavar="DAYS",
            help="Decay of dcn, daa and dpa.  [default: median answer age / 3]",
        ),
        click.option("--category", metavar="NAME", help="Use this category only."),
        click.argument("data", nargs=-1, required=True),
    ):
        function = decorate(function)
    return function


@command.command()
@click.option("--split", required=True, metavar="DATE", help="Start of the test period.")
@click.option("--days", type=_POSITIVE, metavar="N", help="The length of each period.")
@click.option("--scores", default=_SCORES, show_default=True, metavar="A,B")
@click.option("--pool", is_flag=True, help="One experiment for all categories together.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
@click.option("--plot", metavar="FILE", help="Also draw the results, as .png, .svg or .pdf.")
@_add_shared_options
def evaluate(
    data: tuple[str, ...],
    scores: str,
    as_json: bool,
    plot: str | None,
    output: str | None,
    read_options: dict[str, Any],
    **options: Any,
) -> None:
    """Rank pairs on the answers before a date, and count the hits after it."""
    from mlnqa import links
    from mlnqa.links.report import create_figure

    plot_format = Path(plot or "").suffix[1:].lower()
    if plot and plot_format not in create_figure().canvas.get_supported_filetypes():
        raise click.BadParameter("expected a .png, .svg or .pdf file", param_hint="--plot")
    if plot and output and Path(plot).resolve() == Path(output).resolve():
        raise click.BadParameter("must differ from --output", param_hint="--plot")
    with ExitStack() as stack:
        stream = stack.enter_context(open_output(output, data))
        plot_stream = plot and stack.enter_context(open_output(plot, data, binary=True))
        result = links.evaluate(
            data, scores=scores.split(","), progress=True, **options, **read_options
        )
        if plot_stream:
            result.plot().savefig(plot_stream, format=plot_format)
        print(json.dumps(result.to_dict(), indent=2) if as_json else result, file=stream)


@command.command()
@click.option("--top", type=click.IntRange(min=1), default=20, show_default=True, metavar="K")
@click.option("--user", metavar="NAME", help="Only the pairs that have this user.")
@click.option("--score", default="default", metavar="NAME", help=f"One of {_SCORES}.")
@click.option("--before", metavar="DATE", help="Use only the answers before this date.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "csv", "tsv", "jsonl"]),
    help="[default: from the output suffix, else text]",
)
@_add_shared_options
def predict(
    data: tuple[str, ...],
    output_format: str | None,
    output: str | None,
    read_options: dict[str, Any],
    **options: Any,
) -> None:
    """List the unlinked pairs that are most likely to answer the same question."""
    from mlnqa import links
    from mlnqa.links.report import write_pairs

    output_format = output_format or get_suffix(output)[1:]
    with open_output(output, data) as stream:
        pairs = links.predict(data, **options, **read_options)
        write_pairs(pairs, output_format, stream)
    if pairs.empty:
        click.echo("no unlinked pair scores above 0", err=True)
