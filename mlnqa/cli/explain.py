from typing import Any

import click

from mlnqa.cli._inspection import json_option, print_result
from mlnqa.cli._models import SOLVER_OPTIONS, ModelArguments, model_options, read_data
from mlnqa.cli._reader_options import reader_options


@click.command()
@click.argument("atom")
@click.argument("data", nargs=-1, required=True)
@click.option("--example", metavar="ID", help="The example to explain, if DATA has several.")
@click.option(
    "--top", type=click.IntRange(1), default=10, metavar="N", help="Maximum lines per list."
)
@json_option
@model_options(*SOLVER_OPTIONS)
@reader_options
def command(
    atom: str,
    data: tuple[str, ...],
    example: str | None,
    top: int,
    as_json: bool,
    model_arguments: ModelArguments,
    read_options: dict[str, Any],
) -> None:
    """Show why an atom, such as 'Cancer(Anna)', has its value.

    Lists each rule's contribution to the score lost by flipping the atom.
    A thread's posts are numbers in posting order, and the question is 0: 'hasqarelation(0, 2)'.
    """

    model = model_arguments.resolve_built_in_model().load_model(data)
    explanation = model.explain(
        atom, read_data(model, data, read_options, labelled=False), example=example
    )
    print_result(explanation.format_text(top), explanation.to_dict(), as_json)
