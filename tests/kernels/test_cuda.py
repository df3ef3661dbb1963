"""Tests of CUDA kernel compilation, the fake CuPy, device selection and GPU error messages."""

import inspect
import sys
import threading
from functools import reduce
from unittest.mock import Mock

import numpy as np
import pytest

from cbow_gpu.kernels.cuda.step import get_compile_options, read_source
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

from fakes import cupy, emulator
from helpers import FAKE_CUPY_ENV, parse_json_lines, run_cli, train_model, write_file

MODELS = [
    Settings(),
    Settings(dim=300, context="positional", position_dims=32, subwords=True, head="hierarchical-softmax"),
    Settings(dim=160, window=7, context="positional", position_dims=32),
    Settings(dim=2048, window=1000, window_kind="skip-gram", negatives=10_000),
]


@pytest.mark.parametrize("settings", MODELS, ids=["word2vec", "all-features", "tuned", "max-sizes"])
@pytest.mark.parametrize("capability", [75, 80, 90])
def test_nvrtc_compiles_the_kernel(capability, settings):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    architecture = f"--gpu-architecture=sm_{capability}"
    options = [option.encode() for option in (architecture, *get_compile_options(settings))]
    _, program = nvrtc.nvrtcCreateProgram(read_source().encode(), b"step.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


def test_fake_cupy_defines_only_real_cupy_names():
    real_cupy = pytest.importorskip("cupy")
    names = [name for name, value in vars(cupy).items() if callable(value) and not inspect.isclass(value)]
    names += [f"ndarray.{name}" for name in (*cupy.METHODS, *cupy.ATTRIBUTES, "get", "set", "__array_ufunc__")]
    names += [
        f"cuda.{submodule}.{name}" for submodule in ("nvrtc", "runtime") for name in vars(getattr(cupy.cuda, submodule))
    ]
    names += ["add.at", "RawModule.get_function", "cuda.Device.mem_info", "cuda.Event.record", "cuda.get_elapsed_time"]

    def get_real_attribute(dotted_name):
        return reduce(lambda owner, name: getattr(owner, name, None), dotted_name.split("."), real_cupy)

    assert not [name for name in names if name[0] != "_" and get_real_attribute(name) is None]


def test_fake_cupy_rejects_mixed_host_and_device_arrays():
    host, device = np.ones(3), cupy.ones(3)
    for operation in (lambda: host + device, lambda: device @ host, lambda: cupy.exp(host), lambda: np.asarray(device)):
        with pytest.raises(TypeError):
            operation()


def test_fake_cupy_validates_kernel_arguments(fake_cupy):
    kernel = cupy.RawKernel('extern "C" __global__ void fill(float* out, int value) { *out = value; }', "fill")
    out = cupy.zeros(1, np.float32)
    kernel((1,), (1,), (out, np.int32(7)))
    assert out.get() == 7
    for invalid_arguments in (out, 7), (cupy.zeros(1), np.int32(7)), (out.get(), np.int32(7)), (out,):
        with pytest.raises((TypeError, ValueError)):
            kernel((1,), (1,), invalid_arguments)


def test_cli_trains_on_cuda_end_to_end(fake_cupy):
    summary = parse_json_lines(run_cli("train", "--device", "cuda", "--epochs", 3, "--json", env=FAKE_CUPY_ENV))[-1]
    assert (summary["device"], summary["engine"]) == ("cuda", "fused")
    assert len(run_cli("similar", summary["model"], "dog").stdout.splitlines()) == 10
    assert "cuda:0 (fake" in run_cli("devices", env=FAKE_CUPY_ENV).stdout


@pytest.mark.parametrize(
    ("submodule", "name", "message", "cause"),
    [
        ("runtime", "getDeviceCount", "cudaErrorInsufficientDriver", "NVIDIA driver"),
        ("runtime", "getDeviceCount", "cudaErrorNoDevice", "no CUDA device"),
        ("nvrtc", "getVersion", "libnvrtc.so", "NVRTC"),
    ],
)
def test_cuda_error_names_missing_component(fake_cupy, monkeypatch, submodule, name, message, cause):
    monkeypatch.setattr(getattr(fake_cupy.cuda, submodule), name, Mock(side_effect=RuntimeError(message)))
    with pytest.raises(CbowError, match=f"{cause}.*--device cpu"):
        train_model(device="cuda", progress=pytest.fail)


def test_auto_device_selects_gpu_only_if_available_and_job_is_large(fake_cupy, monkeypatch, caplog):
    caplog.set_level("INFO")
    assert train_model(device="auto").record.device == "cpu" and "too small" in caplog.text
    monkeypatch.setattr("cbow_gpu.engines.limits.MIN_GPU_WORK", 0)
    assert train_model(device="auto").record.device.startswith("cuda:0")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert train_model(device="auto").record.device == "cpu" and "CuPy is not installed (install" in caplog.text


def test_warp_count_is_limited_to_resident_warps(fake_cupy, caplog):
    caplog.set_level("INFO")
    train_model([[f"w{i}" for i in range(100)]] * 3000, device="cuda", epochs=1, sample=1e-7)
    assert "16 warps" in caplog.text  # the staleness limit for this corpus is 24


def test_auto_device_selects_cpu_for_deterministic_training(fake_cupy, monkeypatch):
    monkeypatch.setattr("cbow_gpu.engines.limits.MIN_GPU_WORK", 0)
    record = train_model(device="auto", deterministic=True).record
    assert (record.device, record.engine) == ("cpu", "fused")


@pytest.mark.parametrize(
    ("capability", "driver", "extra"),
    [("70", 13_000, 12), ("61", 13_000, 12), ("75", 12_080, 12), ("75", 13_000, 13)],
)
def test_cuda_error_recommends_extra_for_capability_and_driver(fake_cupy, monkeypatch, capability, driver, extra):
    monkeypatch.setattr(fake_cupy.cuda.Device, "compute_capability", capability)
    monkeypatch.setattr(fake_cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(fake_cupy.ndarray, "get", lambda self: 1 / 0)
    with pytest.raises(CbowError, match=f"cannot run a kernel.*which is the extra cuda{extra}"):
        train_model(device="cuda")


def test_only_array_engine_requires_cublas(fake_cupy, monkeypatch):
    monkeypatch.setattr(fake_cupy.ndarray, "__matmul__", lambda *_: 1 / 0)
    assert train_model(device="cuda").record.engine == "fused"
    with pytest.raises(CbowError, match="cannot run a kernel"):
        train_model(device="cuda", engine="array")


def test_concurrent_gpu_startup_failure_aborts_corpus_reading(fake_cupy, monkeypatch):
    is_reading = threading.Event()

    def generate_sentences():
        yield ["a", "b"]
        is_reading.set()
        for _ in range(10**7):
            yield ["a", "b"]
        pytest.fail("reading continued after GPU startup failed")

    def get_device_count():
        raise RuntimeError("cudaErrorNoDevice" if is_reading.wait(20) else "reading did not start within 20 s")

    monkeypatch.setattr(fake_cupy.cuda.runtime, "getDeviceCount", get_device_count)
    with pytest.raises(CbowError, match="no CUDA device"):
        train_model(generate_sentences(), device="cuda")


@pytest.mark.parametrize(
    ("options", "max_read", "max_added"),
    [
        ({"dim": 100}, 115, 115),
        ({"recipe": "tuned", "dim": 160, "position_dims": 32, "window": 8, "negatives": 3}, 220, 220),
    ],
    ids=["word2vec", "positional"],
)
def test_kernel_sector_count_per_example_is_bounded(fake_cupy, options, max_read, max_added):
    """The kernel has no code for particular cards, so these counts hold for all of them."""
    words = np.random.default_rng(0).integers(500, size=4000)
    options |= {"corpus": write_file("text", " ".join(map(str, words))), "sample": 0, "epochs": 1}
    settings = train_model(**options).settings
    macros = get_compile_options(settings)
    _, *sector_counts = emulator.count_sectors(read_source(), macros, lambda: train_model(device="cuda", **options))
    read_per_example, added_per_example = (count / len(words) for count in sector_counts)
    assert "__CUDA_ARCH__" not in read_source()
    print(f"{read_per_example:.0f} sectors read and {added_per_example:.0f} added to per example")
    assert max_read / 2 < read_per_example <= max_read and max_added / 2 < added_per_example <= max_added
