"""The NumPy and CuPy backends, selected at run time, and the operations whose implementations differ."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from importlib import import_module, resources
from typing import Any

import numpy as np

from cbow_gpu.runtime import devices, machine
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import map_ordered

Array = Any  # a NumPy or a CuPy array

log = logging.getLogger(__name__)

MIN_CUDA_13_CAPABILITY = 75  # compute capability: CUDA 13 dropped the V100, the GTX 1080 and older GPUs
_CUDA_EXTRAS = (
    "the extra cuda13, or cuda12 for a driver before 580 or a GPU older than a T4, such as a V100 or GTX 1080"
)
WARP_SIZE, BLOCK_SIZE = 32, 256  # threads, in the kernels of row_sums.cu


class Backend:
    """The CPU backend, and the base class of `Cuda`. `xp` is the array module."""

    xp: Any = np
    device = "cpu"
    name = "cpu"
    multiprocessor_count = 0
    row_batch_size = 1 << 10  # rows per batch, so that temporary arrays fit in the CPU cache

    def activate_device(self) -> AbstractContextManager[Any]:
        """Return a context manager in which `xp` allocates arrays on this device."""
        return nullcontext()

    def to_device(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def get_free_memory(self) -> int:
        return machine.get_free_memory()

    def add_rows(self, table: Array, rows: Array | None, scales: Array, values: Array) -> None:
        """Compute table (V, D)[rows (N,)] += scales (N,) * values (N, D) deterministically.

        `rows` may contain duplicates. None selects all rows.
        """
        rows = np.arange(len(table)) if rows is None else rows.astype(np.int64, copy=False)
        _import_row_sums().add_rows(table, rows, scales, np.ascontiguousarray(values))

    def sum_duplicate_rows(self, rows: Array, values: Array) -> tuple[Array, Array]:
        """Return the unique `rows` (M,), and for each the deterministic sum (M, D) of its `values` (N, D)."""
        rows, values = rows.astype(np.int64, copy=False), np.ascontiguousarray(values)
        slots, unique_rows = np.zeros(2 << len(rows).bit_length(), np.int32), np.empty_like(rows)
        sums = np.zeros(values.shape, values.dtype)
        count = _import_row_sums().sum_duplicate_rows(rows, values, slots, unique_rows, sums)
        return unique_rows[:count], sums[:count]

    def sum_segments(self, table: Array, segments: Ragged, weights: Array) -> Array:
        """Return (S, D): for each of `segments`, the sum of its rows of `table`, each times its item of `weights`.

        All arrays are contiguous. Row indices are int32, and `table` and `weights` float32. The sum is deterministic.
        """
        sums = np.zeros((segments.segment_count, table.shape[1]), np.float32)
        _import_row_sums().sum_segments(table, segments.values, weights, segments.starts, sums)
        return sums

    def dot_rows(self, left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
        """Return the dot products (N,) of `left[left_rows[n]]` and `right[right_rows[n]]`.

        All arrays are contiguous. Row indices are int32, and `left` and `right` float32.
        """
        products = np.empty(len(left_rows), np.float32)
        _import_row_sums().dot_rows(left, left_rows, right, right_rows, products)
        return products

    def map_row_batches[Result](
        self, function: Callable[[slice], Result], row_count: int, threads: int
    ) -> list[Result]:
        """Return the results of `function` for consecutive slices of `row_count` rows, on up to `threads` threads."""
        size = self.row_batch_size
        batches = [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]
        return list(map_ordered(function, batches, threads if len(batches) > 1 else 1))


@cache
def _import_row_sums() -> Any:
    return import_module("cbow_gpu.runtime.row_sums")  # lazily: it imports Numba, which queries do not need


class Cuda(Backend):
    """The backend for one GPU. The constructor verifies that a kernel compiles and runs on it."""

    device = "cuda"
    row_batch_size = 1 << 16  # large enough to amortise the kernel launch overhead

    def __init__(self, index: int = 0, needs_blas: bool = True) -> None:
        """Open GPU `index`. If `needs_blas`, also test cuBLAS, which takes up to two seconds to load.

        Only matrix products need cuBLAS, and the fused engine computes none.
        """
        count = count_gpus()
        if index >= count:
            raise CbowError(f"there is no device cuda:{index}; the last is cuda:{count - 1}")
        import cupy

        self.xp, self.index = cupy, index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name, self.multiprocessor_count = (
            f"cuda:{index} ({properties['name'].decode()})",
            properties["multiProcessorCount"],
        )
        try:
            cupy.cuda.nvrtc.getVersion()
        except Exception as error:
            raise CbowError(f"NVRTC, CUDA's run-time compiler, is missing ({self._get_install_advice()})") from error
        try:
            with self.activate_device():
                matrix = self.to_device(np.ones((2, 2), np.float32))
                (matrix @ matrix if needs_blas else matrix * matrix).get()  # synchronises; raises on failure
        except Exception as error:
            raise CbowError(
                f"{self.name} cannot run a kernel ({_summarize_error(error)}; {self._get_install_advice()})"
            ) from error

    def _get_install_advice(self) -> str:
        """Return the pip commands that install the CuPy build for this GPU and driver. Two builds conflict."""
        capability = int(self.xp.cuda.Device(self.index).compute_capability)
        supports_cuda_13 = capability >= MIN_CUDA_13_CAPABILITY and self.xp.cuda.runtime.driverGetVersion() >= 13_000
        required_version, other_version = (13, 12) if supports_cuda_13 else (12, 13)
        install_command = f'pip install "cupy-cuda{required_version}x[ctk]", which is the extra cuda{required_version}'
        return f"pip uninstall cupy-cuda{other_version}x, then {install_command}"

    def activate_device(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.index)

    def to_device(self, array: np.ndarray) -> Array:
        """Copy `array` to the GPU. `asarray` would allocate, and cache, pinned memory of up to twice its size."""
        device_array = self.xp.empty(array.shape, array.dtype)
        device_array.set(np.ascontiguousarray(array))
        return device_array

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def get_free_memory(self) -> int:
        return self.xp.cuda.Device(self.index).mem_info[0] + self.xp.get_default_memory_pool().free_bytes()

    def add_rows(self, table: Array, rows: Array | None, scales: Array, values: Array) -> None:
        values = scales[:, None] * values
        if rows is None:
            table += values
            return
        unique_rows, sums = self.sum_duplicate_rows(rows, values)
        table[unique_rows] += sums

    def sum_duplicate_rows(self, rows: Array, values: Array) -> tuple[Array, Array]:
        """Sum `values` by `rows` in fixed point, since atomic adds are unordered and float sums depend on order."""
        xp = self.xp
        unique_rows, inverse = xp.unique(rows, return_inverse=True)
        quantum = xp.maximum(xp.abs(values).max().astype(np.float64), 1e-30) * (len(rows) / 2.0**61)
        sums = xp.zeros((len(unique_rows), values.shape[1]), np.uint64)
        xp.add.at(sums, inverse, (values.astype(np.float64) / quantum).astype(np.int64).view(np.uint64))
        return unique_rows, (sums.view(np.int64) * quantum).astype(values.dtype)

    def sum_segments(self, table: Array, segments: Ragged, weights: Array) -> Array:
        segment_count, width = segments.segment_count, table.shape[1]
        sums = self.xp.empty((segment_count, width), np.float32)
        arrays = table, segments.values, weights, segments.starts, sums
        self._launch_kernel("sum_segments", segment_count * width, arrays, sums.shape)
        return sums

    def dot_rows(self, left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
        products = self.xp.empty(len(left_rows), np.float32)
        arrays = left, left_rows, right, right_rows, products
        self._launch_kernel("dot_rows", len(products) * WARP_SIZE, arrays, (len(products), left.shape[1]))
        return products

    def map_row_batches[Result](
        self, function: Callable[[slice], Result], row_count: int, threads: int
    ) -> list[Result]:
        """Return the results of `function` for consecutive slices of `row_count` rows, using one host thread.

        `threads` is ignored, since the GPU parallelises each batch.
        """
        return super().map_row_batches(function, row_count, threads=1)

    def _launch_kernel(
        self, kernel_name: str, thread_count: int, arrays: tuple[Array, ...], sizes: tuple[int, ...]
    ) -> None:
        if thread_count:  # CUDA rejects an empty grid
            kernel = self._row_sums_module.get_function(kernel_name)
            kernel((-(-thread_count // BLOCK_SIZE),), (BLOCK_SIZE,), (*arrays, *map(np.int64, sizes)))

    @cached_property
    def _row_sums_module(self) -> Any:
        return self.xp.RawModule(code=resources.files(__package__).joinpath("row_sums.cu").read_text("utf-8"))


CPU = Backend()


def count_gpus() -> int:
    """Return the number of GPUs visible to CuPy. If there is none, raise CbowError with the cause and the fix."""
    try:
        import cupy
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to import: {_summarize_error(error)}"
        raise CbowError(f"CuPy {problem} (install {_CUDA_EXTRAS})") from error
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if "cudaErrorNoDevice" in str(error):
            raise CbowError("there is no CUDA device (check nvidia-smi and CUDA_VISIBLE_DEVICES)") from error
        raise CbowError(
            "the NVIDIA driver is missing or too old for CuPy "
            f"({_summarize_error(error)}; see nvidia.com/drivers; for a driver before 580, install the extra cuda12)"
        ) from error


def select_backend(device: str, local_rank: int = 0, needs_blas: bool = True) -> Backend:
    """Return the backend for `device`: auto, cpu, cuda or cuda:N. Without N, use `local_rank` modulo the GPU count.

    If `needs_blas` is true, a GPU is usable only if cuBLAS works on it.
    """
    device_type, index = devices.parse_device(device)
    if device_type == "cpu":
        return CPU
    try:
        return Cuda(local_rank % count_gpus() if index is None else index, needs_blas)
    except CbowError as error:
        if device_type == "cuda":
            raise CbowError(f"Cannot use a GPU: {error}. To run on the CPU, use --device cpu.") from error
        log.info("Using the CPU: %s.", error)
        return CPU


def _summarize_error(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
