"""Observed predicates written in Python."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, product, starmap
from numbers import Integral, Real
from operator import countOf
from types import ModuleType
from typing import Any, NamedTuple, overload

import numpy as np

from mlnqa.errors import ModelError, Span
from mlnqa.logic.syntax import Declaration
from mlnqa.predicates.batch import Atoms, Batch, Indices, Names
from mlnqa.predicates.signatures import get_signature
from mlnqa.utils.arrays import FloatArray, as_int32

Function = Callable[..., Any]
# For one example: the index of its first call, its domains and the keyword arguments.
_Calls = tuple[int, list[list[Any]], dict[str, Any]]
_WORKER_CHUNK_SIZE = 16  # examples that go to a worker together

# For a return annotation: the number of further arguments, and whether atoms are real-valued.
_RESULTS = {
    r"bool_?": (0, False),
    r"float(32|64)?": (0, True),
    r"str|(list|(frozen)?set|iterable|iterator|sequence|collection)\[str\]": (1, False),
    r"(dict|mapping)\[str,(float|int)\]|counter\[str\]": (1, True),
}


@dataclass(frozen=True, eq=False)
class Predicate:
    """A function that computes the observed predicate of this name in a rule file."""

    name: str
    function: Function
    batch: bool = False
    needs: tuple[str, ...] = ()  # resources without which a model refuses to run
    types: tuple[str, ...] = ()  # if given, rule files need not declare the predicate
    real: bool = False
    dependencies: tuple[str, ...] = ()  # predicates whose facts it reads from `Batch.evidence`

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    @property
    def arity(self) -> int:
        """How many of its arguments are objects that it is called on."""
        return len(_get_positional_parameters(get_signature(self.function)))

    def declaration(self, objects: Collection[str]) -> Declaration | None:
        """From `types`, or else from annotations. None if it is left to the rule file."""
        if self.types:
            return Declaration(self.name, self.types, real=self.real)
        signature = get_signature(self.function)
        returned = _format_annotation(signature.return_annotation)
        result = next(
            (kind for form, kind in _RESULTS.items() if re.fullmatch(form, returned)), None
        )
        if self.batch or result is None:
            return None
        types = [
            _format_annotation(parameter.annotation)
            for parameter in _get_positional_parameters(signature)
        ]
        if not set(types) <= set(objects):
            return None
        further, real = result
        return Declaration(self.name, (*types, *[f"{self.name}_value"] * further), real=real)

    def atoms(self, batch: Batch, declaration: Declaration) -> Atoms:
        if not self.batch:
            return _evaluate_per_atom(self, batch, declaration)
        atoms = self.function(batch)
        if not isinstance(atoms, Atoms):
            raise self.build_error(f"returned a {type(atoms).__name__}, and not mlnqa.Atoms")
        return atoms

    def build_error(self, problem: str, hint: str = "") -> ModelError:
        code = getattr(self.function, "__code__", None)
        span = Span(code.co_filename, code.co_firstlineno) if code else None
        return ModelError(f"the predicate '{self.name}' {problem}", span, hint)


@overload
def predicate(function: Function, /) -> Predicate: ...
@overload
def predicate(
    *,
    name: str = "",
    batch: bool = False,
    needs: str | Iterable[str] = (),
    types: Sequence[str] = (),
    real: bool = False,
) -> Callable[[Function], Predicate]: ...
def predicate(
    function: Function | None = None,
    /,
    *,
    name: str = "",
    batch: bool = False,
    needs: str | Iterable[str] = (),
    types: Sequence[str] = (),
    real: bool = False,
) -> Predicate | Callable[[Function], Predicate]:
    """Make a function the observed predicate of the same name.

    It is called on each combination of an example's objects, and returns a bool, a number (for a
    real-valued predicate), or strings (the values of a further argument). With a keyword-only
    parameter `example` it is also given the whole example, and with one named `batch`, the `Batch`.

    With `batch=True` it is called once, on a `Batch`, and returns `Atoms`. `needs` names entries of
    `Batch.resources` that must be supplied whenever the model runs.

    The rule file declares the predicate, unless its annotations do, or `types` and `real`.
    """
    resources = (needs,) if isinstance(needs, str) else tuple(needs)

    def decorate(function: Function) -> Predicate:
        return Predicate(name or function.__name__, function, batch, resources, tuple(types), real)

    return decorate(function) if function else decorate


def find_predicates(module: ModuleType) -> list[Predicate]:
    """The predicates that a module holds, by name or in a list."""
    found = []
    for value in vars(module).values():
        members = value if isinstance(value, list | tuple) else [value]
        found += [member for member in members if isinstance(member, Predicate)]
    return list(dict.fromkeys(found))


def _format_annotation(annotation: Any) -> str:
    """An annotation as text in lower case, without modules and spaces, and not optional."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"\w+\.|['\s]|\|\s*None$", "", text).lower()
    return re.sub(r"^optional\[(.*)\]$", r"\1", text)


def _get_positional_parameters(signature: inspect.Signature) -> list[inspect.Parameter]:
    parameters = signature.parameters.values()
    return [p for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]


def _evaluate_per_atom(predicate: Predicate, batch: Batch, declaration: Declaration) -> Atoms:
    parameters = get_signature(predicate.function).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} & {"example", "batch"}
    arity = predicate.arity
    further = len(declaration.types) - arity
    if further < 0:
        raise predicate.build_error(
            f"takes {arity} arguments, but is declared with {len(declaration.types)}"
        )

    domains = [build_domain(predicate, batch, name) for name in declaration.types[:arity]]
    call_counts = np.ones(len(batch.examples), np.int64)
    for domain in domains:
        call_counts *= domain.counts
    call_starts = np.cumsum(call_counts) - call_counts

    def build_calls(index: int) -> _Calls:
        given = {"example": batch.examples[index], "batch": batch}
        objects = [domain.get_objects(index) for domain in domains]
        return int(call_starts[index]), objects, {name: given[name] for name in keywords}

    parts = batched(map(build_calls, range(len(batch.examples))), _WORKER_CHUNK_SIZE, strict=False)
    spread: Any = map if "batch" in keywords else batch.map  # a batch stays in its process
    packed = bytearray()
    calls: list[int] = []
    counts: list[int] = []
    values = []
    for chunk in spread(partial(_call_predicate, predicate, further, declaration.real), parts):
        calls += chunk.calls
        counts += chunk.counts
        packed += chunk.constants
        values.append(chunk.values)
    if not calls:
        return Atoms(*[()] * len(declaration.types), values=(), example=())

    repeats, call_indices = np.array(counts), np.array(calls)
    examples = np.searchsorted(call_starts, call_indices, side="right") - 1
    quotients = call_indices - call_starts[examples]
    columns: list[Any] = []
    for type_name, domain in reversed(list(zip(declaration.types, domains, strict=False))):
        quotients, positions = np.divmod(quotients, domain.counts[examples])
        indices = as_int32(domain.starts[examples] + positions).repeat(repeats)
        columns.insert(0, indices if type_name in batch.objects else Names(indices, domain.objects))
    if further:
        from mlnqa.predicates.interning import intern_strings  # imports Numba

        constants = intern_strings(packed)
        columns += [Names(constants.codes[k::further], constants.names) for k in range(further)]
    return Atoms(
        *columns,
        values=np.concatenate(values),
        example=as_int32(examples).repeat(repeats),
    )


class _Chunk(NamedTuple):
    """The atoms that some calls of a predicate returned, as flat lists."""

    calls: list[int]  # the index in the batch of each call that returned atoms
    counts: list[int]  # by call: its number of atoms
    constants: bytes  # by atom: the further arguments, from `pack_strings`
    values: FloatArray  # by atom


def _call_predicate(
    predicate: Predicate, further: int, real: bool, part: Sequence[_Calls]
) -> _Chunk:
    from mlnqa.predicates.interning import pack_strings  # imports Numba

    calls: list[int] = []
    counts: list[int] = []
    constants: list[Any] = []
    values: dict[int, float] = {}  # by atom index; the default is 1
    atom_count = 0
    # The usual result, a collection of strings, is copied whole and validated per chunk.
    plain_types = (list, tuple, set, frozenset) if further == 1 and not real else ()
    for first_call, domains, options in part:
        function = partial(predicate.function, **options) if options else predicate.function
        for call, result in enumerate(starmap(function, product(*domains)), first_call):
            if result is None or result is False:
                continue
            first = atom_count
            if type(result) in plain_types:
                constants += result
                atom_count += len(result)
            elif type(result) is str and further == 1:
                constants.append(result)
                atom_count += 1
            else:
                for names, value in _interpret_result(predicate, result, further):
                    constants += names
                    values[atom_count] = value
                    atom_count += 1
            calls.append(call)
            counts.append(atom_count - first)
    if countOf(map(type, constants), str) < len(constants):
        constants = [_convert_to_constants(predicate, name, 1)[0] for name in constants]
    value_array = np.ones(atom_count)
    value_array[list(values)] = list(values.values())
    return _Chunk(calls, counts, pack_strings(constants), value_array)


class Domain(NamedTuple):
    """The values of one argument: by example, a range of `objects`."""

    objects: list[Any]
    starts: Indices
    counts: Indices

    def get_objects(self, example: int) -> list[Any]:
        start = self.starts[example]
        return self.objects[start : start + self.counts[example]]


def build_domain(predicate: Predicate, batch: Batch, type_name: str) -> Domain:
    if type_name in batch.objects:
        items = batch.items(type_name)
        return Domain(items.objects, items.starts, items.counts)
    if type_name in batch.program.lists:
        names = list(dict.fromkeys(batch.program.lists[type_name]))
        starts = np.zeros(len(batch.examples), np.intp)
        return Domain(names, starts, starts + len(names))
    raise predicate.build_error(
        f"takes an argument of the type '{type_name}', and the examples have no such objects",
        f"they have: {', '.join(batch.objects)}. Other arguments come last, and are returned",
    )


def _interpret_result(
    predicate: Predicate, result: Any, further: int
) -> Iterator[tuple[tuple[str, ...], float]]:
    """The further constants and the value of each atom that one call stands for."""
    if not further:
        yield (), _convert_to_number(predicate, result)
        return
    if not isinstance(result, Mapping):
        several = isinstance(result, Iterable) and not isinstance(result, str)
        if further > 1 and isinstance(result, tuple):
            several = False
        result = dict.fromkeys(result if several else [result], 1.0)
    for key, value in result.items():
        yield _convert_to_constants(predicate, key, further), _convert_to_number(predicate, value)


def _convert_to_constants(predicate: Predicate, key: Any, further: int) -> tuple[str, ...]:
    if type(key) is str and further == 1:
        return (key,)
    constants: Sequence[Any] = key if isinstance(key, tuple) else (key,)
    named = all(isinstance(c, str | Integral) and not isinstance(c, bool) for c in constants)
    if len(constants) != further or not named:
        expected = "strings" if further == 1 else f"tuples of {further} strings"
        raise predicate.build_error(f"returned {key!r}, but its declaration asks for {expected}")
    return tuple(map(str, constants))


def _convert_to_number(predicate: Predicate, value: Any) -> float:
    if not isinstance(value, (float, int, np.bool_, Real)):
        raise predicate.build_error(
            f"returned a {type(value).__name__}, but its declaration asks for a bool or a number",
            "return bool(...) of it; to return strings, declare a further argument for them",
        )
    return float(value)
