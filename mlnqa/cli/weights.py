import click

from mlnqa.cli._inspection import apply_model_argument, json_option, print_result
from mlnqa.cli._models import ModelArguments, model_options


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=20,
    metavar="N",
    help="Number of weights; 0 lists all.  [default: 20]",
)
@click.option(
    "--match", default="", metavar="TEXT", help="List only rules or constants that contain TEXT."
)
@json_option
@model_options()
def command(
    name: str | None, top: int, match: str, as_json: bool, model_arguments: ModelArguments
) -> None:
    """List a model's strongest weights."""

    weighted_rules = (
        apply_model_argument(model_arguments, name).load_model(()).strongest_weights(top, match)
    )
    empty_message = "no weight matches" if match else "the model has no weights"
    print_result(
        "\n".join(map(str, weighted_rules)) or empty_message,
        [each.to_dict() for each in weighted_rules],
        as_json,
    )
