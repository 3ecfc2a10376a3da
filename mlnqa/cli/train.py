import os
from typing import Any

import click

from mlnqa.cli._models import (
    LEARNER_OPTIONS,
    SOLVER_OPTIONS,
    WORKER_OPTIONS,
    ModelArguments,
    model_options,
    read_data,
)
from mlnqa.cli._reader_options import reader_options
from mlnqa.errors import UsageError
from mlnqa.utils.atomic_write import has_data_suffix, open_output
from mlnqa.utils.terminal import escape_controls


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="MODEL", required=True, help="The model file to write.")
@model_options(*LEARNER_OPTIONS, *SOLVER_OPTIONS, *WORKER_OPTIONS)
@reader_options
def command(
    data: tuple[str, ...],
    output: str,
    model_arguments: ModelArguments,
    read_options: dict[str, Any],
) -> None:
    """Learn weights from labelled threads or .db evidence.

    The rules are --rules, by default the built-in `default`. With --model, that model is
    the warm start.
    """
    from mlnqa.logic.lexical import format_count
    from mlnqa.model.archive import is_model_file

    model = model_arguments.load_model(data, default_is_trained=False)
    with open_output(
        output, model_arguments.list_input_paths(model, data, read_options), binary=True
    ) as file:
        # `train -o *.jsonl` would replace the first file of labels.
        is_data = has_data_suffix(output) and os.path.isfile(output) and os.path.getsize(output)
        if is_data and not is_model_file(output):
            raise UsageError(
                f"{output} is a data file, which the model would replace",
                hint="-o names the model to write, as in -o my.mlnqa",
            )
        model.fit(read_data(model, data, read_options, labelled=True), warm_start=True).save(file)
    weights = sum(int((table.values != 0).sum()) for table in model.weights.rules.values())
    status = {True: ", converged", False: ", not converged", None: ""}[model.converged]
    if model.learner:
        click.echo(f"learner: {model.learner}{status}", err=True)
    click.echo(escape_controls(f"wrote {output}, with {format_count(weights, 'weight')}"), err=True)
