"""The container format of a model file."""

import errno
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from cbow_gpu.io import files
from cbow_gpu.model import container
from cbow_gpu.runtime.errors import CbowError

TENSORS = {
    "strided": np.arange(42, dtype=np.float32).reshape(7, 6)[:, :3],
    "counts": np.arange(5),
    "empty": np.zeros((0, 3), np.int32),
}


@pytest.fixture(autouse=True)
def reduce_sync_interval(monkeypatch):
    monkeypatch.setattr(files, "SYNC_BYTES", 7)


def test_write_container_produces_valid_safetensors():
    container.write_container(Path("model"), {"words": ["é"]}, TENSORS)
    for tensors in load_file("model"), container.read_container(Path("model")).tensors:
        for name, expected in TENSORS.items():
            np.testing.assert_array_equal(tensors[name], expected, strict=True)


def test_write_container_reports_background_sync_failure(monkeypatch):
    def fail_in_background_thread(_):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.EIO, "disk failure")

    monkeypatch.setattr(os, "fsync", fail_in_background_thread)
    with pytest.raises(CbowError, match="disk failure"):
        container.write_container(Path("model"), {}, TENSORS)
    assert not list(Path().iterdir())
