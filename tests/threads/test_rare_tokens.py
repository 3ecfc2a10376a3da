import io
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import mlnqa
from mlnqa.threads.evidence.lexical.hashing import hash_strings
from tests.threads.samples import load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")

PHONE_NUMBER = "5550173946"
ENCODER = Path(__file__).parents[1] / "model" / "stored" / "encoder"


def build_threads(thread_count):
    """Every reply of the first `thread_count` threads ends in the phone number."""
    threads = list(load_corpus("english")[:8])
    for index, thread in enumerate(threads[:thread_count]):
        replies = (replace(r, text=f"{r.text} Call {PHONE_NUMBER}") for r in thread.replies)
        threads[index] = replace(thread, replies=tuple(replies))
    return threads


def contains_phone_number(model):
    model.save(stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    return PHONE_NUMBER.encode() in content or hash_strings([PHONE_NUMBER]).tobytes() in content


@pytest.mark.parametrize("rules", ["paper", "default", "neural"])
@pytest.mark.parametrize(("thread_count", "expected"), [(2, False), (3, True)])
def test_saved_model_has_only_tokens_of_three_threads(rules, thread_count, expected):
    resources = {}
    if rules == "neural":
        pytest.importorskip("transformers")
        resources = {"encoder": ENCODER, "encoder_epochs": 0}
    model = mlnqa.Model(rules, resources=resources).fit(build_threads(thread_count))
    assert contains_phone_number(model) == expected


@pytest.mark.parametrize("rules", ["paper", "default"])
def test_warm_start_adds_no_rare_token(rules):
    model = mlnqa.Model(rules).fit(build_threads(0))
    assert not contains_phone_number(model.fit(build_threads(2)[:2], warm_start=True))


def test_warm_start_keeps_evidence_of_stored_tokens():
    model = mlnqa.Model("paper").fit(build_threads(3))
    evidence = model._build_task(build_threads(1)[:1], training=True).evidence
    assert evidence.symbols.codes[PHONE_NUMBER] in evidence.facts["unigram"].rows[:, -1]
