import contextlib
import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlnqa
from mlnqa.errors import LimitError, MlnqaError, ModelError
from mlnqa.model import archive as file
from tests.threads.samples import SMALL_RULES, load_corpus

pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.errors.MlnqaWarning")


def saved(model):
    stream = io.BytesIO()
    model.save(stream)
    return stream.getvalue()


@pytest.fixture(scope="module")
def model():
    return mlnqa.Model(SMALL_RULES, epochs=2).fit(load_corpus("pc")[:20])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "model"


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, model, change):
    parts = members(saved(model))
    manifest = json.loads(parts["model.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_load_preserves_model(model, path):
    model.save(path)
    again = mlnqa.Model.load(path)
    assert again.predict(load_corpus("pc")[20:25]) == model.predict(load_corpus("pc")[20:25])
    assert saved(again) == path.read_bytes()


def test_save_omits_author_names(model):
    def anonymous(thread):
        question, *replies = (replace(post, author=None) for post in thread.posts)
        return replace(thread, question=question, replies=tuple(replies))

    other = mlnqa.Model(SMALL_RULES, epochs=2).fit(map(anonymous, load_corpus("pc")[:20]))
    assert saved(other) == saved(model)


def test_archive_round_trips_arrays_and_text(path):
    document = {"a": [np.arange(6, dtype=">i2").reshape(2, 3).T, {"b": np.zeros((0, 4))}, "\ud800"]}
    with path.open("wb") as stream:
        file.write_document(document, stream)
    np.testing.assert_equal(file.read_document(path), document)


def test_load_rejects_newer_version_and_zip_bomb(model, path, monkeypatch):
    rewrite(path, model, lambda manifest: manifest.update(version=2))
    with pytest.raises(ModelError, match="later release"):
        mlnqa.Model.load(path)
    monkeypatch.setattr(file, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LimitError):
        mlnqa.Model.load(path)


def test_load_rejects_or_tolerates_corrupt_bytes(model, path):
    whole, random, refused = saved(model), np.random.default_rng(0), 0
    for offset in [
        *range(40),
        *range(len(whole) - 200, len(whole)),
        *random.integers(len(whole), size=40),
    ]:
        flipped = (
            whole[:offset] + bytes([whole[offset] ^ 1 << random.integers(8)]) + whole[offset + 1 :]
        )
        for content in (whole[:offset], flipped):
            path.write_bytes(content)
            try:
                assert file.read_document(path)["source"] == model.state.spec.source.to_dict()
            except MlnqaError:
                refused += 1
    assert refused > 300


junk = st.sampled_from(
    [None, True, -1, 0, 2**70, 1e400, "", "x", "|O", [], [0], ["x"], {}, {"x": 1}]
)


@settings(max_examples=120)
@given(st.lists(st.integers(0, 99), min_size=2, max_size=6), junk)
def test_load_raises_mlnqa_error_for_malformed_document(model, path, route, value):
    def change(manifest):
        node = manifest["model" if route[0] % 4 else "arrays"]
        for step in route[1:]:
            parent = node
            key = list(node)[step % len(node)] if isinstance(node, dict) else step % len(node)
            node = node[key]
            if not (node and isinstance(node, dict | list)):
                break
        parent[key] = value

    rewrite(path, model, change)
    with contextlib.suppress(MlnqaError):
        loaded = mlnqa.Model.load(path)
        assert all(np.isfinite(table.values).all() for table in loaded.weights.rules.values())
