"""Helpers of the commands that inspect a model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from mlnqa.errors import UsageError
from mlnqa.utils.atomic_write import open_output
from mlnqa.utils.terminal import escape_controls

if TYPE_CHECKING:
    from mlnqa.cli._models import ModelArguments

json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON.")


def apply_model_argument(model_arguments: ModelArguments, name: str | None) -> ModelArguments:
    """Apply the positional argument `name`, a model or a weighted rule file."""
    from mlnqa.model.archive import is_model_file

    if not name:
        return model_arguments.resolve_built_in_model()
    if model_arguments.model or model_arguments.rules:
        raise UsageError("give one model, as an argument or as --model or --rules")
    is_rules = name.lower().endswith(".mln") and not is_model_file(name)
    return (
        replace(model_arguments, rules=name) if is_rules else replace(model_arguments, model=name)
    )


def print_result(text: str, record: Any, as_json: bool) -> None:
    from mlnqa.posts.writers import format_json_line

    with open_output(None) as stream:
        stream.write(format_json_line(record) if as_json else escape_controls(text) + "\n")
