"""Explanation of an atom of a thread; in a long one, within the block that decided it."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from mlnqa.adapters.base import InferenceRequest
from mlnqa.errors import UsageError
from mlnqa.logic import format_atom
from mlnqa.logic.facts import Labels
from mlnqa.model.explanation import AtomExplanation, explain_example_atom, parse_atom, select_object
from mlnqa.model.prediction import solve_examples
from mlnqa.model.state import ModelState
from mlnqa.threads.adapter import ThreadAdapter
from mlnqa.threads.batch import POST
from mlnqa.threads.schema import ANSWER

_ATOM = re.compile(r"(\w+)\(([^()]*)\)")


def explain_thread_atom(
    model: ModelState, atom: str, data: Any, labels: Labels | None, example: str | int | None
) -> AtomExplanation:
    """Explain `atom` in the thread `example` of `data`, whose positions number the posts."""
    adapter, program = ThreadAdapter(model), model.program
    thread = select_object(adapter, data, example)
    if not adapter.is_long(thread, labels):
        return explain_example_atom(model, adapter, atom, thread, labels)
    name, arguments = parse_atom(atom, program)
    typed = zip(arguments, program.predicates[name].types, strict=True)
    posts = [argument for argument, type_name in typed if type_name == POST]
    post_count = len(thread.posts)
    if not all(post.isdecimal() and int(post) < post_count for post in posts):
        raise UsageError(f"{atom}: the posts of this thread are 0 to {post_count - 1}")
    [thread] = adapter.attach_llm_evidence([thread])
    solve = partial(solve_examples, adapter, model.weights, model.settings, None, 1)
    [blocked] = adapter.solve_blocks({0: thread}, InferenceRequest(), solve)
    if (index := blocked.find_owner(map(int, posts))) is None:
        raise UsageError(
            f"{atom} was not inferred: the thread is long, and these replies are not candidates",
            hint="--all-pairs relates every pair of answers",
        )
    block = blocked.blocks[index]
    to_thread = {str(local): str(value) for local, value in enumerate((0, *block.positions))}

    def renumber_posts(text: str, numbers: dict[str, str]) -> str:
        def renumber_atom(match: re.Match[str]) -> str:
            declaration, values = program.predicates.get(match[1]), match[2].split(", ")
            if not declaration or len(declaration.types) != len(values):
                return match[0]
            pairs = zip(values, declaration.types, strict=True)
            renumbered = (numbers.get(v, v) if type_name == POST else v for v, type_name in pairs)
            return f"{match[1]}({', '.join(renumbered)})"

        return _ATOM.sub(renumber_atom, text)

    if adapter.schema.answer and not blocked.is_window(index):
        labels = {ANSWER: [(0, local) for local in range(1, len(block.posts))]}
    to_block = {value: local for local, value in to_thread.items()}
    block_atom = renumber_posts(format_atom(name, arguments), to_block)
    found = explain_example_atom(model, adapter, block_atom, block, labels)
    return replace(
        found,
        atom=format_atom(name, arguments),
        changed={renumber_posts(text, to_thread): value for text, value in found.changed.items()},
        forced=renumber_posts(found.forced, to_thread),
    )
