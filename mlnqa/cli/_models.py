"""The options of every command that runs a model."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from mlnqa.errors import UsageError
from mlnqa.infer.marginals import INFERENCE_METHODS
from mlnqa.infer.solvers import SOLVERS
from mlnqa.learn import LEARNERS
from mlnqa.utils.time_limit import mark_run_start

if TYPE_CHECKING:
    from mlnqa.estimator import Model

Command = Callable[..., Any]
DEFAULT_MODEL = "default"
_HISTORY_COLUMNS = "mlnqa.history_columns"  # in Context.meta: keys of --column that DATA ignores


def _parse_resources(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> Any:
    if not all("=" in entry for entry in values):
        raise click.BadParameter("write NAME=VALUE")
    return dict(entry.split("=", 1) for entry in values)


_MODEL_OPTIONS = {
    "model": click.option(
        "--model", metavar="MODEL", help="A trained model: a path or a built-in name."
    ),
    "rules": click.option(
        "--rules", metavar="RULES", help="A rule file: a path or a built-in name."
    ),
    "query": click.option(
        "--query",
        metavar="P,Q",
        multiple=True,
        help="Hidden predicates, atoms such as Friends(Bob, y), closed formulas, or a query file.",
    ),
    "dialect": click.option(
        "--dialect",
        type=click.Choice(["alchemy", "tuffy", "pracmln"], case_sensitive=False),
        help="Read rules and evidence as this tool does.",
    ),
    "closed": click.option(
        "--closed",
        metavar="P,Q",
        multiple=True,
        help="With --dialect: closed-world predicates, or `all` for every non-query predicate.",
    ),
    "predicates": click.option(
        "--predicates", metavar="FILE.py", multiple=True, help="Your Python predicates. Repeatable."
    ),
    "history": click.option(
        "--history",
        metavar="FILE",
        multiple=True,
        help="The answer history, for proximity predicates. Repeatable.",
    ),
    "resources": click.option(
        "--resource",
        "resources",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_resources,
        help="A named value that a predicate requires. Repeatable.",
    ),
}
_SETTINGS = {
    "method": click.option(
        "--method",
        "--learner",
        "method",
        type=click.Choice(list(LEARNERS)),
        help="The weight learner.  [default: the rule file's `//! train` line, or else "
        "likelihood; perceptron if --rate is given]",
    ),
    "epochs": click.option(
        "--epochs", type=int, metavar="N", help="Passes over the training data."
    ),
    "l2": click.option("--l2", type=float, help="L2 regularization towards the initial weights."),
    "rate": click.option("--rate", type=float, help="The learning rate."),
    "balance": click.option(
        "--balance", type=float, help="The weighting of rare labels, for --method margin."
    ),
    "solver": click.option(
        "--solver", type=click.Choice(list(SOLVERS)), help="cpsat is CP-SAT with no presolve."
    ),
    "time_limit": click.option(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="Limit the time of reading, grounding and search. For threads, of each batch.",
    ),
    "effort": click.option("--effort", type=float, help="Multiplies the solver's work budget."),
    "seed": click.option("--seed", type=int, metavar="N", help="The random seed.  [default: 0]"),
    "inference": click.option(
        "--inference",
        type=click.Choice(INFERENCE_METHODS),
        help="The method for marginals.  [default: auto, which selects one per component]",
    ),
    "samples": click.option(
        "--samples",
        type=int,
        metavar="N",
        help="Sample count for marginals.  [default: until convergence]",
    ),
    "jobs": click.option(
        "--jobs", "-j", type=int, metavar="N", help="Worker processes; 0 means one per core."
    ),
    "max_replies": click.option(
        "--max-replies",
        type=int,
        metavar="N",
        help="Reject threads with more replies.  [default: 5000; 200 with --all-pairs]",
    ),
    "all_pairs": click.option(
        "--all-pairs",
        is_flag=True,
        default=None,
        help="Relate every pair of answers of a long thread, instead of candidate pairs.",
    ),
    "scheduler": click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
}
LEARNER_OPTIONS = ("method", "epochs", "l2", "rate", "balance")
SOLVER_OPTIONS = ("solver", "time_limit", "effort", "seed", "max_replies", "all_pairs")
MARGINAL_OPTIONS = ("inference", "samples")
WORKER_OPTIONS = ("jobs", "scheduler")


@dataclass(frozen=True)
class ModelArguments:
    """The command-line arguments that select and configure a model."""

    model: str | None
    rules: str | None
    query: Sequence[str]
    dialect: str | None
    closed: Sequence[str]
    predicates: Sequence[str]
    history: Sequence[str]
    resources: Mapping[str, str]
    settings: Mapping[str, Any]

    def resolve_built_in_model(self) -> ModelArguments:
        """Replace the name of built-in rules by the trained model of the same name."""
        from mlnqa.model.archive import is_built_in_model

        if self.rules and not self.model and is_built_in_model(self.rules):
            return replace(self, model=self.rules, rules=None)
        return self

    def load_model(self, data: Sequence[str], default_is_trained: bool = True) -> Model:
        """Load the model: by default the built-in one, untrained unless `default_is_trained`."""
        from mlnqa.adapters.databases import is_database
        from mlnqa.estimator import Model

        if self.model and self.rules:
            raise UsageError("give --model or --rules, not both: a model holds its rules")
        if self.rules and os.path.isfile(self.rules) and is_database(self.rules):
            raise UsageError(f"{self.rules} is evidence, and stands in the place of the rules")
        if not (self.model or self.rules) and any(map(is_database, data)):
            raise UsageError(".db evidence needs rules", hint="give --rules RULES or --model MODEL")
        resources: dict[str, Any] = dict(self.resources)
        if self.history:
            from mlnqa.cli._history import read_history

            context = click.get_current_context()
            resources["history"], context.meta[_HISTORY_COLUMNS] = read_history(
                self.history, data, context.params
            )
        values = {name: vars(self)[name] for name in ("query", "dialect", "closed", "predicates")}
        options: dict[str, Any] = {name: value for name, value in values.items() if value}
        options |= {"resources": resources, "progress": True, **self.settings}
        if self.model or (default_is_trained and not self.rules):
            return Model.load(self.model or DEFAULT_MODEL, **options)
        return Model(self.rules or DEFAULT_MODEL, **options)

    def list_model_files(self, model: Model) -> list[str]:
        """Return the existing files that define `model`."""
        from mlnqa.utils.pickling import is_input_resource

        named = [self.model or "", *self.query, *self.predicates, *self.history]
        named += [
            *(value for name, value in self.resources.items() if is_input_resource(name)),
            *([self.rules, *model.state.spec.source.files] if self.rules else []),
        ]
        return [name for name in named if os.path.exists(name)]

    def list_input_paths(
        self, model: Model, data: Sequence[str], read_options: Mapping[str, Any]
    ) -> list[str]:
        """Return the input paths, which the output must not overwrite."""
        from mlnqa.logic.db_format import split_example_paths

        files = [file for entry in data for file in split_example_paths(entry)]
        return [
            *files,
            *self.list_model_files(model),
            *filter(None, [read_options.get("questions")]),
        ]


def model_options(*settings: str) -> Callable[[Command], Command]:
    """Add the model options and the options `settings`, passed as `model_arguments`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(*arguments: Any, **options: Any) -> Any:
            values = {name: value for name in settings if (value := options.pop(name)) is not None}
            model_arguments = ModelArguments(
                **{name: options.pop(name) for name in _MODEL_OPTIONS}, settings=values
            )
            with mark_run_start():
                return command(*arguments, model_arguments=model_arguments, **options)

        decorated: Command = run_command
        for option in reversed([*_MODEL_OPTIONS.values(), *(_SETTINGS[name] for name in settings)]):
            decorated = option(decorated)
        return decorated

    return decorate


def read_data(
    model: Model, data: Sequence[str], read_options: Mapping[str, Any], labelled: bool
) -> Any:
    """Return `data` as paths or threads. If `labelled`, validate labels against the rules."""
    if not model.state.spec.is_thread_data(list(data)):
        return list(data)
    from mlnqa.posts import read_threads
    from mlnqa.threads.schema import Schema

    labels = Schema.of(model.state.program).labels if labelled else ()
    if history_keys := click.get_current_context().meta.get(_HISTORY_COLUMNS):
        columns = {k: v for k, v in read_options["columns"].items() if k not in history_keys}
        read_options = {**read_options, "columns": columns}
    return read_threads(
        data, labels or None, max_replies=model.state.spec.reply_limit, **read_options
    )
