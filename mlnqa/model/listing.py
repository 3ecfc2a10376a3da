"""Predicted atoms in each output format."""

import csv
import io
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from mlnqa.adapters.results import THRESHOLD_MESSAGE, Prediction, format_atoms
from mlnqa.errors import MlnqaWarning, UsageError
from mlnqa.logic.lexical import is_formula_name
from mlnqa.model.writer import ResultWriter
from mlnqa.utils.csv_escape import escape_cell
from mlnqa.utils.terminal import escape_controls

_CSV_HEADER = "example,predicate,atom,true,probability"


@dataclass(frozen=True)
class PredictionWriter(ResultWriter[Prediction]):
    """Writes predictions as `text`, `jsonl`, `csv` or `db`."""

    format: str = "text"
    marginals: bool = False

    def __post_init__(self) -> None:
        if self.format not in ("text", "jsonl", "csv", "db"):
            raise UsageError(f"{self.format} output is for threads, and this is .db evidence")

    @property
    def header(self) -> str:
        return _CSV_HEADER + ",converged" * self.marginals + "\n" if self.format == "csv" else ""

    @property
    def separator(self) -> str:
        return {"text": "\n", "db": "---\n"}.get(self.format, "")

    def render(self, prediction: Prediction) -> str:
        if self.format in ("text", "db"):
            return self._render_text(prediction)
        if prediction.marginals is None and not any(prediction.atoms.values()):
            message = f"{prediction.id}: {_describe_empty_prediction(prediction)}"
            warnings.warn(message, MlnqaWarning, stacklevel=2)
        if self.format == "jsonl":
            record = prediction.to_dict()
            line = json.dumps(record, ensure_ascii=False)
            return (line if line.isprintable() else json.dumps(record)) + "\n"
        if not (prediction.optimal or prediction.thresholded):
            message = f"{prediction.id}: {_describe_state(prediction)}"
            warnings.warn(message, MlnqaWarning, stacklevel=2)
        buffer, example_cell = io.StringIO(), escape_cell(prediction.id)
        status = [] if prediction.marginals is None else [int(prediction.converged)]
        for name in prediction.atoms:
            name_cell = escape_cell(name)
            csv.writer(buffer, lineterminator="\n").writerows(
                (example_cell, name_cell, escape_cell(text), int(is_true), probability, *status)
                for text, is_true, probability in _iter_atoms(prediction, name)
            )
        return buffer.getvalue()

    def _render_text(self, prediction: Prediction) -> str:
        statuses = [_describe_state(prediction)]
        if not any(prediction.atoms.values()):
            statuses.append(_describe_empty_prediction(prediction))
        if prediction.marginals is not None:
            status = "approximate, " + ("converged" if prediction.converged else "not converged")
            methods = ", ".join(prediction.inference_methods)
            statuses.append(
                f"probabilities are {'exact' if prediction.exact else status} ({methods})"
            )
        buffer = io.StringIO()
        buffer.write(" ".join(f"// {prediction.id}: {'; '.join(statuses)}".splitlines()) + "\n")
        suffixes = ("", "" if prediction.thresholded else "  // true in the MAP state")
        for name in prediction.atoms:
            # A formula is not valid evidence, so a .db file has it as a comment.
            prefix = "// " if self.format == "db" and is_formula_name(name) else ""
            buffer.writelines(
                f"{prefix}{text}\n"
                if probability is None
                else f"{prefix}{probability:.6f} {text}{suffixes[is_true]}\n"
                for text, is_true, probability in _iter_atoms(prediction, name)
            )
        return escape_controls(buffer.getvalue())


def _iter_atoms(prediction: Prediction, predicate: str) -> Iterator[tuple[str, bool, float | None]]:
    """Return `(text, is_true, probability)` for each atom; without marginals, each true atom."""
    true_atoms = dict.fromkeys(prediction.atoms[predicate])
    atoms = prediction.marginals[predicate] if prediction.marginals else true_atoms
    is_true = map(true_atoms.__contains__, atoms)
    return zip(format_atoms(predicate, atoms), is_true, atoms.values(), strict=True)


def _describe_state(prediction: Prediction) -> str:
    if prediction.thresholded:
        return THRESHOLD_MESSAGE
    return "optimal" if prediction.optimal else f"not proved optimal, gap {prediction.gap:.4g}"


def _describe_empty_prediction(prediction: Prediction) -> str:
    condition = (
        "has a probability above 0.5" if prediction.thresholded else "is true in the MAP state"
    )
    return f"no atom of {', '.join(prediction.atoms)} {condition}"
