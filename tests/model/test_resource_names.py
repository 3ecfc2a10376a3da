"""Misspelled resource names are errors, unless a user-defined predicate may read them."""

import re
from pathlib import Path

import pytest

import mlnqa
from mlnqa import Post, Thread
from mlnqa.errors import UsageError
from mlnqa.threads.evidence import get_built_in_predicates
from mlnqa.threads.evidence.resource_names import list_resource_names

THREAD = Thread(Post("Which tea?"), (Post("Green", "1"), Post("Black", "2")))
ENDPOINT = {"llm_endpoint": "unused", "llm_model": "unused"}
RULES = """#include "thread"
-1 hasqarelation(q, j)
2 listed(j) => hasqarelation(q, j)
"""


@mlnqa.predicate
def listed(post: Post, *, batch) -> bool:
    return post.text == batch.resources.get("checkpoint")


@pytest.mark.parametrize(
    ("rules", "resources", "expected"),
    [
        ("neural", {"encodr": "bert"}, "did you mean encoder?"),
        ("neural", {"Encoder-Epochs": 1}, "did you mean encoder_epochs?"),
        ("llm", ENDPOINT | {"llm_cahce": "c"}, "did you mean llm_cache?"),
        ("llm", ENDPOINT | {"workers": 2}, "this model reads llm_cache, llm_concurrency"),
        ("default", {"workers": 2}, "this model reads no resources"),
    ],
)
def test_unknown_name_is_rejected(rules, resources, expected):
    with pytest.raises(UsageError, match=f"resource '{list(resources)[-1]}'") as caught:
        mlnqa.Model(rules, resources=resources).fit([THREAD])
    assert caught.value.hint.startswith(expected)


def test_near_match_is_rejected_with_user_defined_predicates():
    model = mlnqa.Model("neural", predicates=[listed], resources={"encoder_epoch": 1})
    with pytest.raises(UsageError, match="did you mean encoder_epochs"):
        model.fit([THREAD])


def test_undeclared_resource_reaches_user_defined_predicate():
    result = mlnqa.Model(RULES, predicates=[listed], resources={"checkpoint": "Black"}).predict(
        THREAD
    )
    assert [reply.is_answer for reply in result.replies] == [False, True]


def test_resource_of_another_built_in_model_is_ignored():
    model = mlnqa.Model.load("default", resources=ENDPOINT | {"encoder": "bert", "history": "h"})
    assert model.predict(THREAD).replies == mlnqa.Model.load("default").predict(THREAD).replies


def test_each_resource_in_the_source_is_listed():
    pattern = re.compile(r'(?:resources\.get\(|resources\[|\(resources, )"(\w+)"')
    paths = Path(mlnqa.__file__).parent.rglob("*.py")
    names = {name for path in paths for name in pattern.findall(path.read_text("utf-8"))}
    assert names | set(ENDPOINT) == set(list_resource_names(get_built_in_predicates().values()))
