"""Reject misspelled resource names, which would leave an optional resource at its default."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from mlnqa.errors import UsageError
from mlnqa.llm import settings
from mlnqa.logic.lexical import suggest_name
from mlnqa.predicates.decorator import Predicate
from mlnqa.threads.evidence import get_built_in_predicates

NEURAL_RESOURCES = (
    "encoder",
    "encoder_epochs",
    "encoder_held_out",
    "encoder_stages",
    "checkpoints",
)
_NEURAL_PACKAGE = "mlnqa.threads.evidence.neural."
_MIN_MISSPELLING_SIMILARITY = 0.85  # one wrong character in a name of 7 or more


def list_resource_names(predicates: Iterable[Predicate]) -> list[str]:
    """Return the required and optional resources that `predicates` are known to read."""
    names: set[str] = set()
    for predicate in predicates:
        names.update(predicate.needs)
        if set(settings.REQUIRED_RESOURCES) <= set(predicate.needs):
            names.update(settings.OPTIONAL_RESOURCES)
        if str(getattr(predicate.function, "__module__", "")).startswith(_NEURAL_PACKAGE):
            names.update(NEURAL_RESOURCES)
    return sorted(names)


def check_resource_names(
    names: Collection[str], used: Collection[Predicate], user_defined: Collection[Predicate]
) -> None:
    """Raise `UsageError` if one of `names` is misspelled.

    A name that only unused predicates read is valid, because baselines share a model's resources.
    A `user_defined` predicate may read a resource without declaring it, so if there are any, only
    a near match of a missing resource of the `used` predicates is an error.
    """
    used_names = list_resource_names(used)
    if not (unused_names := [name for name in names if name not in used_names]):
        return
    known = list_resource_names([*get_built_in_predicates().values(), *user_defined])
    missing = [name for name in used_names if name not in names]
    for name in (str(name) for name in unused_names if name not in known):
        if not user_defined:
            fallback = f"this model reads {', '.join(used_names) or 'no resources'}"
            hint = suggest_name(name, known, fallback)
            raise UsageError(f"no predicate reads the resource '{name}'", hint=hint)
        if close := get_close_matches(name.casefold(), missing, 1, _MIN_MISSPELLING_SIMILARITY):
            hint = f"did you mean {close[0]}? If your predicate reads it, declare needs='{name}'"
            raise UsageError(f"no predicate declares the resource '{name}'", hint=hint)
