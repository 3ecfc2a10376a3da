import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlnqa.cli._models import (
    MARGINAL_OPTIONS,
    SOLVER_OPTIONS,
    WORKER_OPTIONS,
    ModelArguments,
    model_options,
    read_data,
)
from mlnqa.cli._reader_options import reader_options
from mlnqa.cli._view_options import FORMAT_OF_SUFFIX, create_view, view_options
from mlnqa.errors import UsageError

if TYPE_CHECKING:
    from mlnqa.estimator import Model
    from mlnqa.model.writer import ResultWriter

_ATOM_FORMAT_OF_SUFFIX = FORMAT_OF_SUFFIX | {".db": "db"}


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="Output file.  [default: standard output]")
@click.option(
    "--format",
    type=click.Choice(["text", "jsonl", "csv", "db", "html"]),
    help="[default: from the output suffix, else text]",
)
@click.option("--marginals", is_flag=True, help="Add the probability of each hidden atom.")
@click.option("--keep-labels", is_flag=True, help="Condition on the existing labels of threads.")
@click.option("--resume", is_flag=True, help="Resume an interrupted run that wrote this output.")
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Label only a random sample of N threads, which --seed selects.",
)
@model_options(*SOLVER_OPTIONS, *MARGINAL_OPTIONS, *WORKER_OPTIONS)
@view_options
@reader_options
def command(
    data: tuple[str, ...],
    output: str | None,
    format: str | None,
    marginals: bool,
    keep_labels: bool,
    resume: bool,
    sample: int | None,
    model_arguments: ModelArguments,
    view_settings: dict[str, Any],
    read_options: dict[str, Any],
) -> None:
    """Label threads, or find the MAP state of .db evidence.

    With neither --model nor --rules, the built-in model labels Japanese and English threads.
    """
    from mlnqa.adapters.base import InferenceRequest
    from mlnqa.estimator import select_adapter
    from mlnqa.model.checkpoint import Checkpoint
    from mlnqa.model.listing import PredictionWriter
    from mlnqa.model.prediction import render_predictions

    model_arguments = model_arguments.resolve_built_in_model()
    model = model_arguments.load_model(data)
    is_thread_data = model.state.spec.is_thread_data(list(data))
    atom_format = format or _ATOM_FORMAT_OF_SUFFIX.get(Path(output or "").suffix.lower(), "text")
    writer: ResultWriter[Any] = (
        create_view(format, output, view_settings, "jsonl" if marginals else "text")
        if is_thread_data and atom_format != "db"
        else PredictionWriter(atom_format, marginals)
    )
    if marginals and is_thread_data and writer.format not in ("jsonl", "db"):
        raise UsageError("for threads, --marginals needs --format jsonl or db")
    if sample and not is_thread_data:
        raise UsageError("--sample is for threads")
    request = InferenceRequest(
        True, marginals, keep_labels, writer.needs_reasons, isinstance(writer, PredictionWriter)
    )
    checkpoint = None
    if is_thread_data and output and _is_regular_output(output):
        signature = _build_signature(
            model, model_arguments, Path(output).resolve(), request, writer
        )
        checkpoint = Checkpoint(Path(output).resolve(), signature, resume)
    elif resume:
        raise UsageError("--resume is for threads, with the -o FILE of the run that was stopped")
    examples = read_data(model, data, read_options, labelled=keep_labels)
    if sample:
        from mlnqa.posts.sampling import sample_threads

        examples = sample_threads(examples, sample, model.state.settings.seed)
    if is_thread_data and (on_bad := read_options.get("on_bad")):
        from mlnqa.threads.llm_evidence import SkippableThreads

        examples = SkippableThreads(examples, on_bad)
    with checkpoint or nullcontext():
        adapter = select_adapter(model.state.spec, examples)(model.state)
        results = render_predictions(
            model.state, adapter, examples, request, writer.render_batch, checkpoint
        )
        inputs = model_arguments.list_input_paths(model, data, read_options)
        writer.write(results, output, [*inputs, *filter(None, [view_settings.get("point_rules")])])


def _is_regular_output(output: str) -> bool:
    """Return whether `output` is a file or directory, rather than a pipe or a device."""
    if output == "-" or output.startswith(("/dev/std", "/dev/fd/")):
        return False
    return os.path.isfile(output) or os.path.isdir(output) or not os.path.exists(output)


def _build_signature(
    model: Model, model_arguments: ModelArguments, output: Path, *options: Any
) -> bytes:
    """Serialize every input of a result, other than its thread."""
    import mlnqa
    from mlnqa.predicates.loader import list_predicate_dependencies
    from mlnqa.utils.dependencies import list_files

    paths = [
        *map(Path, model_arguments.list_model_files(model)),
        *list_predicate_dependencies(model_arguments.predicates),
    ]
    parameters = click.get_current_context().params
    paths += map(Path, filter(None, [parameters.get("point_rules")]))
    paths.append(Path(mlnqa.__file__).parent)  # the code, and the built-in rules and models
    files = {file for path in paths for file in list_files(path.resolve())}
    versions = [
        (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns)
        for file in sorted(files)
        # A resource directory may contain the output, its journal and its temporary file.
        if file != output and not file.name.startswith(f".{output.name[:50]}")
    ]
    settings = model.state.replace_options(jobs=1, scheduler=None).settings
    parameters = parameters if model_arguments.history else {}
    history_options = [parameters.get(name) for name in ("encoding", "dates", "columns")]
    selected = (replace(model_arguments, settings={}), history_options)
    return ascii((model.state.spec.source, versions, settings, selected, options)).encode()
