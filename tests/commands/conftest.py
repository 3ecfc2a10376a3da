from itertools import islice

import pytest

import mlnqa
from tests.threads.samples import ROOT, SMALL_RULES


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.mlnqa"
    threads = islice(mlnqa.read_threads(ROOT / "corpora/pc.jsonl"), 30)
    mlnqa.Model(SMALL_RULES, epochs=3).fit(threads).save(path)
    return str(path)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
