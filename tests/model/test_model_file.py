"""Saving and loading model files, including those of earlier format versions."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cbow_gpu
from cbow_gpu.io import filetypes
from cbow_gpu.model import container, schema
from cbow_gpu.model.record import EpochProgress, Record
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

from helpers import DATA_DIRECTORY, assert_close, assert_same_model, posix_only, train_model, write_file


@pytest.mark.parametrize(
    "options",
    [{}, {"recipe": "tuned", "subwords": True, "phrases": True}, {"corpus": [[7, 2**70, -1] * 9], "sample": 0}],
    ids=str,
)
def test_save_and_load_preserve_model(options):
    model = train_model(**options)
    model.save("model")
    loaded = cbow_gpu.load("model")
    assert_same_model(loaded, model, 0)
    assert (loaded.settings, loaded.record) == (model.settings, model.record)
    assert (loaded.vocabulary.words, loaded.vocabulary.phrases) == (model.vocabulary.words, model.vocabulary.phrases)
    assert np.array_equal(loaded.vectors.vectors, model.vectors.vectors)


VERSION_1 = DATA_DIRECTORY / "version-1"
EXPECTED_RESULTS = {
    f"{version}/{name}": results
    for version in ("version-1", "version-2")
    for name, results in json.loads((DATA_DIRECTORY / version / "answers.json").read_text("utf-8")).items()
}


@pytest.mark.parametrize("name", EXPECTED_RESULTS)
def test_load_reproduces_recorded_results_for_released_files(name):
    expected, model = EXPECTED_RESULTS[name], cbow_gpu.load(DATA_DIRECTORY / name)
    model.save("resaved")
    for loaded in (model, cbow_gpu.load("resaved")):
        assert loaded.vectors.index_to_key == expected["words"]
        assert_close(loaded.vectors.vectors.sum(axis=0), expected["sum"], 1e-5)
        if "losses" not in expected:
            with pytest.raises(CbowError, match="no head"):
                loaded.predict("a b")
            continue
        assert loaded.record.losses == expected["losses"]
        assert json.loads(json.dumps(asdict(loaded.settings))).items() >= expected["settings"].items()
        assert_close(
            [probability for _, probability in loaded.predict(expected["text"], 3)], expected["probabilities"], 1e-5
        )


@pytest.mark.parametrize("name", ["sgd", "adagrad"])
def test_version_1_checkpoint_resumes_at_saved_epoch(name):
    write_file("model.checkpoint", (VERSION_1 / f"{name}.checkpoint").read_bytes())
    reports, expected = [], EXPECTED_RESULTS[f"version-1/{name}.checkpoint"]
    model = cbow_gpu.train(VERSION_1 / "corpus.txt", output="model", resume=True, progress=reports.append)
    assert model.record.losses[:-2] == expected["losses"] and model.record.losses[-1] < expected["losses"][-1]
    assert {report.epoch for report in reports} == {2, 3}


def test_version_2_checkpoint_resumes_to_recorded_model():
    write_file("model.checkpoint", (DATA_DIRECTORY / "version-2" / "sgd.checkpoint").read_bytes())
    expected = EXPECTED_RESULTS["version-2/sgd.checkpoint"]["resumed"]
    model = cbow_gpu.train(VERSION_1 / "corpus.txt", output="model", resume=True, threads=1, device="cpu")
    assert_close(model.record.losses, expected["losses"], 1e-5)
    assert_close(model.vectors.vectors.sum(axis=0), expected["sum"], 1e-4)


def test_schema_has_key_for_every_field():
    for data_class, keys in (
        (Settings, schema.SETTING_KEYS),
        (Record, schema.RECORD_KEYS),
        (EpochProgress, schema.EPOCH_KEYS),
    ):
        assert {entry.name for entry in fields(data_class)} == {schema.RENAMED.get(key, key) for key in keys}


def test_load_accepts_any_valid_safetensors_header():
    content = (VERSION_1 / "tuned.cbow").read_bytes()
    length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + length])
    header["__metadata__"] = {"format": "np"} | header.pop("__metadata__")  # last, and with another key first
    text = json.dumps(header, indent=1).encode()
    write_file("rewritten", len(text).to_bytes(8, "little") + text + content[8 + length :])
    assert_same_model(cbow_gpu.load("rewritten"), cbow_gpu.load(VERSION_1 / "tuned.cbow"), 0)


@pytest.mark.parametrize("setting", [{"unknown_option": True}, {"head": "transformer"}], ids=str)
def test_load_reports_unknown_setting_as_newer_release(setting):
    _, description, tensors = container.read_container(VERSION_1 / "tuned.cbow")
    description["settings"] |= setting
    container.write_container(Path("model"), description, tensors)
    with pytest.raises(CbowError, match=r"newer release.*Upgrade"):
        cbow_gpu.load("model")


def test_save_overwrites_file_only_with_force():
    path, model = write_file("model", "existing"), train_model()
    with pytest.raises(CbowError, match="already exists"):
        model.save(path)
    assert path.read_text() == "existing"
    model.save(path, force=True)
    assert len(cbow_gpu.load(path).vectors) == len(model.vectors)


@pytest.mark.parametrize("output", ["no/such/directory/model", ".", "x" * 300], ids=range(3))
def test_train_rejects_unwritable_output_before_reading(output):
    with pytest.raises(CbowError, match="Cannot write"):
        train_model(write_file("unreadable.txt", b"\xff"), output=output, force=True)


def test_load_rejects_newer_format_version(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("cbow_gpu.model.container.VERSION", 99)
        train_model(output="model")
    with pytest.raises(CbowError, match=r"version 99.*Upgrade"):
        cbow_gpu.load("model")


@given(st.data())
def test_load_reports_any_corruption(data):
    content = bytearray((VERSION_1 / "subwords.cbow").read_bytes())
    offset = data.draw(st.integers(0, 900) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[offset:]
    else:
        content[offset] ^= data.draw(st.sampled_from([1, 2, 4, 8, 16, 64, 128]))
    with pytest.raises(CbowError, match=r"corrupt|empty|neither|Upgrade"):
        cbow_gpu.load(write_file(Path("model"), bytes(content)))


@posix_only
def test_save_uses_default_or_existing_permissions():
    model, default_mode = train_model(output="model"), write_file("other", "").stat().st_mode
    assert Path("model").stat().st_mode == default_mode
    Path("model").chmod(0o640)
    model.save("model", force=True)
    assert Path("model").stat().st_mode & 0o777 == 0o640


def test_detect_binary_format_accepts_any_header_length():
    formats = {
        filetypes.detect_binary_format(length.to_bytes(8, "little") + b'{"__metadata__"') for length in range(1 << 16)
    }
    assert formats == {filetypes.MODEL}
