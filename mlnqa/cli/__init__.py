"""The `mlnqa` command. Each subcommand imports its heavy dependencies lazily."""

import gc
import importlib
import logging
import os
import pkgutil
import sys
import warnings
from typing import Any

import click

from mlnqa.errors import MlnqaError
from mlnqa.utils.atomic_write import WRITE_ERRNOS
from mlnqa.utils.terminal import escape_controls


class _Commands(click.Group):
    """Every public module of this package is a command, named after it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # click would treat it as Ctrl-D, and print only "Aborted!"
            raise RuntimeError(f"unexpected end of file: {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mlnqa")
def commands() -> None:
    """Markov logic for Python, and a reader of Q&A threads built on it."""


def main() -> None:
    gc.set_threshold(200_000)  # imports and batches make many objects, and few cycles
    warnings.formatwarning = lambda message, *_, **__: escape_controls(f"warning: {message}") + "\n"
    if sys.stdout is None:  # closed by the shell; a read-only descriptor makes each write fail
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr and sys.stderr.isatty():
        logging.getLogger("mlnqa").addHandler(logging.StreamHandler())
        logging.getLogger("mlnqa").setLevel(logging.INFO)
    try:
        commands(prog_name="mlnqa")
    except MlnqaError as error:
        sys.exit(escape_controls(f"error: {error}"))
    except OSError as error:  # from --help, --version or a temporary file
        if error.errno not in WRITE_ERRNOS:
            raise
        target = error.filename or "standard output or a temporary file"
        sys.exit(escape_controls(f"error: cannot write {target}: {error.strerror}"))
    finally:
        _flush_stdout()
        gc.freeze()  # skip the final collection at interpreter exit


def _flush_stdout() -> None:
    """Discard output that cannot be written, or the interpreter reports the error again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
