import json
from pathlib import Path

from click.testing import CliRunner

from mlnqa.cli import commands


def run_cli(*arguments):
    """Run the CLI in-process and return its stdout. Exceptions propagate."""
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_cli_json(*arguments):
    return [json.loads(line) for line in run_cli(*arguments).splitlines()]


def write_files(**files):
    """Write one file per keyword argument: `a_db="text"` writes a.db."""
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text, "utf-8")
