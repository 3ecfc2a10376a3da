import click

from mlnqa.cli._inspection import apply_model_argument
from mlnqa.cli._models import ModelArguments, model_options
from mlnqa.utils.atomic_write import open_output


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("-o", "--output", metavar="FILE", help="Output file.  [default: standard output]")
@model_options()
def command(name: str | None, output: str | None, model_arguments: ModelArguments) -> None:
    """Write a model as a weighted rule file.

    The file gives the same answers, read without --dialect or --query. With --rules and --dialect,
    this translates another tool's file.
    """

    model_arguments = apply_model_argument(model_arguments, name)
    model = model_arguments.load_model(())
    with open_output(output, model_arguments.list_model_files(model)) as stream:
        stream.write(model.export())
