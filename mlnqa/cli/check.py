from dataclasses import replace
from typing import Any

import click

from mlnqa.cli._inspection import json_option, print_result
from mlnqa.cli._models import ModelArguments, model_options, read_data
from mlnqa.cli._reader_options import reader_options


@click.command()
@click.argument("files", metavar="RULES [DATA]...", nargs=-1)
@json_option
@model_options()
@reader_options
def command(
    files: tuple[str, ...],
    as_json: bool,
    model_arguments: ModelArguments,
    read_options: dict[str, Any],
) -> None:
    """Find errors in a rule file, and rules that never fire.

    With DATA, also count each rule's groundings and test that the hard rules are satisfiable.
    A model, --rules or --model can replace RULES.
    """
    from mlnqa.model.archive import is_model_file

    if not (model_arguments.rules or model_arguments.model):
        if not files:
            raise click.UsageError("Missing argument 'RULES'.")
        name, files = files[0], files[1:]
        model_arguments = (
            replace(model_arguments, model=name)
            if is_model_file(name)
            else replace(model_arguments, rules=name)
        )
    model = model_arguments.load_model(files)
    report = model.check(read_data(model, files, read_options, labelled=True) if files else None)
    print_result(str(report), report.to_dict(), as_json)
