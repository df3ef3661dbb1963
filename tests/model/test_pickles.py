"""Pickling, the pickles of release 0.2.0, and the record of whether a model's vectors were edited."""

import copy
import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.model import container
from cbow_gpu.sklearn import TextEmbedder

from helpers import DATA_DIRECTORY, assert_close, assert_same_model, train_model

VERSION_2 = DATA_DIRECTORY / "version-2"
EXPECTED_RESULTS = json.loads((VERSION_2 / "pickle-answers.json").read_text("utf-8"))
MODEL_FILES = [path for path in sorted(DATA_DIRECTORY.glob("version-*/*.c[bh]*")) if path.stem != "imported"]


def load_legacy_pickle(name):
    shutil.copy(VERSION_2 / "fasttext.bin", ".")
    return pickle.loads((VERSION_2 / f"{name}.pickle").read_bytes())


def copy_with_pickle(value):
    return pickle.loads(pickle.dumps(value))


def copy_with_joblib(value):
    joblib.dump(value, "value.joblib")
    return joblib.load("value.joblib", mmap_mode="r")


def assert_results_match(value, expected):
    if "rows" in expected:
        assert (value.options, value.mean) == (expected["options"], expected["mean"])
        assert_close(value.transform(expected["texts"]), expected["rows"], 1e-4)
        return
    vectors, expected_vectors = getattr(value, "wv", value), expected["vectors"]
    assert (vectors.index_to_key, vectors.read_only.tolist()) == (expected_vectors["words"], expected_vectors["matrix"])
    assert (None if vectors.counts is None else vectors.counts.tolist()) == expected_vectors["counts"]
    for query, vector in expected_vectors["queries"].items():
        assert (vectors[query].tolist() if query in vectors else None) == (vector and pytest.approx(vector, abs=1e-6))
    if "tokens" in expected:
        assert value.tokenize("the cat sleeps in New York") == expected["tokens"]
    if "losses" in expected:
        assert value.record.losses == expected["losses"]
        assert_close(
            [probability for _, probability in value.predict(expected["text"], 3)], expected["probabilities"], 1e-5
        )


@pytest.mark.parametrize("name", EXPECTED_RESULTS)
def test_legacy_pickle_preserves_results_across_copies(name):
    value = load_legacy_pickle(name)
    for restored in value, copy_with_pickle(value), copy.deepcopy(value), copy_with_joblib(value):
        assert type(restored) is type(value)
        assert_results_match(restored, EXPECTED_RESULTS[name])


def test_legacy_pickle_loads_before_package_import():
    code = "import pickle, sys; print(*(len(pickle.load(open(path, 'rb')).wv) for path in sys.argv[1:]))"
    code = f"import pickle; pickle.load(open({str(VERSION_2 / 'aligned-vectors.pickle')!r}, 'rb')); {code}"
    output = subprocess.check_output([sys.executable, "-c", code, VERSION_2 / "model.pickle"], text=True)
    assert int(output) == len(EXPECTED_RESULTS["model"]["words"])


@pytest.mark.parametrize("name", EXPECTED_RESULTS)
def test_pickle_references_no_internal_module(name):
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(load_legacy_pickle(name)))).load()
    expected = {"cbow_gpu.restore"} | ({"cbow_gpu.sklearn.TextEmbedder"} if "embedder" in name else set())
    assert {name for name in names if not name.startswith("numpy")} == expected


@pytest.mark.parametrize("copy_function", [copy_with_pickle, copy.deepcopy, copy_with_joblib])
def test_copy_preserves_edits_and_added_keys(copy_function):
    model = cbow_gpu.load(VERSION_2 / "tuned.cbow")
    model.vectors.vectors[0] = 1
    model.vectors["zebra"] = np.arange(4)
    restored = copy_function(TextEmbedder(model)).model
    assert_same_model(restored, model, 0)
    assert (restored.settings, restored.path, restored.is_edited) == (model.settings, model.path, True)
    assert np.array_equal(restored.vectors.read_only, model.vectors.read_only)
    assert restored.embed(["zebra"], mean=True).tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("copy_function", [copy_with_pickle, copy.copy, copy.deepcopy, copy_with_joblib])
def test_copy_of_vectors_is_independent(copy_function):
    original = cbow_gpu.Vectors(np.arange(2), np.eye(2))
    restored = copy_function(original)
    original.vectors[0] = 5
    restored.vectors[1] = 7
    assert (original.read_only.tolist(), restored.read_only.tolist()) == ([[5, 5], [0, 1]], [[1, 0], [7, 7]])


def test_restore_rejects_newer_format_version():
    with pytest.raises(cbow_gpu.CbowError, match=r"version 99.*Upgrade"):
        cbow_gpu.restore("model", 99, {})


@pytest.mark.parametrize("recipe", ["word2vec", "tuned"])
def test_is_edited_records_writes_but_not_reads(recipe):
    model = train_model(recipe=recipe)
    model.vectors.vectors *= 1
    model.save("unedited")
    model = copy_with_pickle(model)
    assert not model.is_edited and not cbow_gpu.load("unedited").is_edited
    model.vectors.vectors[-1, 0] += 1e-3
    model.save("edited")
    cbow_gpu.load("edited").save("saved-again")
    assert model.is_edited and cbow_gpu.load("saved-again").is_edited
    with pytest.raises(cbow_gpu.CbowError, match="were edited"):
        train_model(start_from="edited")


@pytest.mark.parametrize("path", MODEL_FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_is_edited_is_inferred_for_older_format_versions(path):
    model = cbow_gpu.load(path)
    assert not model.is_edited
    _, description, tensors = container.read_container(path)
    container.write_container(Path("rotated"), description, tensors | {"vectors": -model.vectors.read_only})
    assert cbow_gpu.load("rotated").is_edited


def test_is_edited_is_inferred_for_legacy_pickles():
    assert [load_legacy_pickle(name).is_edited for name in ("model", "edited-model")] == [False, True]
