import shutil
import sys
from functools import cache, partial

import pytest
from hypothesis import HealthCheck, settings

import cbow_gpu
from cbow_gpu.runtime.backend import CPU, Cuda

import recording
import synthetic
from fakes import cupy
from helpers import SAMPLE

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail, rather than skip, without a GPU.")
    parser.addoption("--record-gensim", action="store_true", help="Run gensim, and record its results.")


@cache
def open_real_gpu():
    """Return the `Cuda` backend, or the `CbowError` that explains why it is unavailable."""
    try:
        return Cuda()
    except cbow_gpu.CbowError as error:
        return error


@pytest.fixture
def fake_cupy(monkeypatch):
    """The module `fakes.cupy`, installed as `cupy` for the duration of the test."""
    if not shutil.which("g++") or sys.platform == "win32":
        pytest.skip("emulating a kernel needs g++ and POSIX")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


def _create_backend(request):
    """Return the backend that `request.param` names. Without a GPU, "cupy" skips, or fails under --require-gpu."""
    if request.param == "numpy":
        return CPU
    if request.param == "fake":
        request.getfixturevalue("fake_cupy")
        return Cuda()
    if isinstance(open_real_gpu(), Exception):
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(f"no GPU: {open_real_gpu()}")
    return open_real_gpu()


_REAL_GPU = pytest.param("cupy", marks=pytest.mark.gpu)


@pytest.fixture(params=["numpy", "fake", _REAL_GPU])
def backend(request):
    return _create_backend(request)


@pytest.fixture(params=["fake", _REAL_GPU])
def gpu(request):
    return _create_backend(request)


@pytest.fixture
def gensim(request):
    """`recording.query_gensim`, bound to the current test, which may call it once."""
    return partial(recording.query_gensim, request.node.name, request.config.getoption("--record-gensim"))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def circle(tmp_path_factory):
    """The paths of a synthetic corpus of 800,000 tokens, and of word pairs with ground-truth similarities."""
    directory = tmp_path_factory.mktemp("circle")
    corpus_path = synthetic.write_corpus(directory / "circle.txt", 800_000, 3200)
    return corpus_path, synthetic.write_pairs(directory / "pairs", 3200)


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The path of a model trained on `SAMPLE` with the default recipe."""
    path = tmp_path_factory.mktemp("model") / "sample.cbow"
    cbow_gpu.train(SAMPLE, output=path, dim=16, device="cpu")
    return path
