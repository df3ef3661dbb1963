"""Compiles `step.cu` for a model's settings, and launches it."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbow_gpu.kernels.params import KernelParams
from cbow_gpu.nn.logistic import HierarchicalSoftmax, NegativeSampling
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE, Blocks
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings

WARP_SIZE = 32
SECTOR_SIZE = 8  # floats: a GPU reads and adds to memory in units of 32 bytes
WARPS_PER_BLOCK = 4
RESIDENT_BLOCKS = 2  # on each multiprocessor. That leaves a thread all of its 255 registers, for a group's rows
ARRAY_REGISTERS = 200  # the registers of a thread that are available for arrays
MAX_RESIDENT_THREADS = 2048  # on a multiprocessor, on any GPU
FLUSH_GROUPS = 8  # the groups that a warp trains between flushes of its position weight updates
MAX_POSITION_FLOATS = 8192  # in a warp's copy: each thread then keeps 6 KB for position weights

_TABLES = "inputs", "outputs", "subwords", "positions"  # in the order in which the kernel takes them
_INCLUDE = re.compile(r'^#include "(\w+\.cuh)"$', re.MULTILINE)


def read_source(path: Path | None = None) -> str:
    """Return the CUDA file at `path`, by default `step.cu`, with each of this package's headers inlined once.

    CuPy's cache is keyed by the source, so it would not notice a change in a header that the compiler included.
    """
    directory, included = files(__package__), set()

    def inline_header(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(inline_header, (directory / match[1]).read_text("utf-8"))

    return _INCLUDE.sub(inline_header, (path or directory / "step.cu").read_text("utf-8"))


def pad_width(width: int) -> int:
    """Return the row stride in floats: `width` rounded up, so that each row starts on a sector."""
    return -(-width // SECTOR_SIZE) * SECTOR_SIZE


def get_compile_options(settings: Settings) -> tuple[str, ...]:
    """Return the macros that specialise the source for `settings`."""
    macros = KernelParams.from_settings(settings)._asdict() | {
        "group": GROUP_SIZE,
        "subwords": settings.subwords,
        "width": pad_width(settings.dim),
        "position_dims": settings.position_width,
        "position_width": pad_width(settings.position_width),
        "flush_groups": FLUSH_GROUPS,
        "threads_per_block": WARP_SIZE * WARPS_PER_BLOCK,
        "resident_blocks": RESIDENT_BLOCKS,
    }
    return tuple(f"-D{name.upper()}={value:d}" for name, value in macros.items())


def compile_module(backend: Backend, settings: Settings, source: str) -> Any:
    """Compile `source` with the macros for `settings`, on the current GPU of `backend`, and return the module.

    CuPy caches it, in this process and on disk.
    """
    return backend.xp.RawModule(code=source, options=get_compile_options(settings))


def compile_kernels(backend: Backend, settings: Settings, source: str | None = None) -> tuple[Any, Any]:
    """Return the kernels `generate_examples` and `train_sgd`, compiled on `backend` for `settings`.

    `source` is the CUDA code, by default that of `step.cu`.
    """
    module = compile_module(backend, settings, source or read_source())
    return module.get_function("generate_examples"), module.get_function("train_sgd")


def count_position_floats(settings: Settings) -> int:
    """Return the number of floats in a warp's copy of the position weights under `settings`, including padding."""
    return settings.slot_count * -(-settings.position_width // WARP_SIZE) * WARP_SIZE


def count_resident_warps(backend: Backend) -> int:
    """Return the number of warps that the GPU of `backend` runs concurrently.

    Additional warps would be queued, and would increase the damping without increasing the throughput.
    """
    return backend.multiprocessor_count * RESIDENT_BLOCKS * WARPS_PER_BLOCK


def estimate_local_memory(backend: Backend, settings: Settings) -> int:
    """Return the bytes of local memory that the driver reserves for all threads on the GPU of `backend`.

    Local memory holds the kernel's arrays, sized by `settings`, that do not fit in registers.
    """
    rows = 4 * GROUP_SIZE * -(-settings.dim // WARP_SIZE)  # hidden vectors, changes, and two sets of loaded rows
    terms = 3 * KernelParams.from_settings(settings).negatives * GROUP_SIZE // WARP_SIZE
    floats = rows + terms + (2 + GROUP_SIZE) * count_position_floats(settings) // WARP_SIZE
    return 4 * max(floats - ARRAY_REGISTERS, 0) * backend.multiprocessor_count * MAX_RESIDENT_THREADS


class DeviceExamples(NamedTuple):
    """The output of `generate_examples` for N blocks of `width` ids."""

    blocks: Blocks
    tokens: Array  # (N, width) int32: the ids that subsampling kept
    windows: Array  # (N, width, 3) int32: a `Window` for each target
    target_counts: Array  # (N,) int32


class CudaKernel:
    """Launches the two kernels. CuPy checks no kernel argument, so each scalar here is given its C type."""

    def __init__(self, network: Network, tables: dict[str, Array], warps: int, source: str | None = None) -> None:
        """Compile the kernels that train `network` on `warps` concurrent warps.

        `tables` are the padded weights on the device. `source` replaces `step.cu`, for benchmarks.
        """
        backend, embedding, head = network.backend, network.embedding, network.head
        self._xp, self._tables, self._warps = backend.xp, tables, warps
        self._thresholds = network.windows.thresholds
        self._generate_examples, self._train_sgd = compile_kernels(backend, network.settings, source)

        def allocate_placeholder(dtype: type) -> Array:
            return backend.xp.empty(1, dtype)

        self._unused_table = allocate_placeholder(np.float32)
        ngrams = embedding.bags or (allocate_placeholder(np.int64), allocate_placeholder(np.int32))
        alias = head.alias if isinstance(head, NegativeSampling) else allocate_placeholder(np.uint64)
        tree, depth = (allocate_placeholder(np.int32), allocate_placeholder(np.int8)), 0
        if isinstance(head, HierarchicalSoftmax):
            tree, depth = (head.paths, head.codes), head.score_count
        position_lr_scale = np.float32(network.tables["positions"].lr_scale[0] if "positions" in tables else 0)
        self._model = *ngrams, alias, *tree, np.int32(len(network.counts)), np.int32(depth), position_lr_scale

    def generate_examples(self, blocks: Blocks, offsets: Array, width: int) -> DeviceExamples:
        """Subsample the blocks whose `width` ids begin at `blocks.ids[offsets]`, and list their targets."""
        xp, block_count = self._xp, len(offsets)
        tokens, columns = xp.empty((2, block_count, width), np.int32)
        windows, target_counts = xp.empty((block_count, width, 3), np.int32), xp.empty(block_count, np.int32)
        inputs = blocks.ids, offsets, blocks.starts, self._thresholds
        scalars = blocks.key, np.int32(block_count), np.int32(width), np.int32(blocks.margin)
        outputs = tokens, columns, windows, target_counts
        _launch_warps(self._generate_examples, block_count, *inputs, *outputs, *scalars)
        return DeviceExamples(blocks, tokens, windows, target_counts)

    def train_sgd(self, examples: DeviceExamples, lr_scales: dict[str, Array]) -> Array:
        """Train on `examples`, with each table's per-row learning rate factors in `lr_scales`.

        Return a device array (warps, 2) of each warp's summed loss and example count.
        """
        blocks, totals = examples.blocks, self._xp.empty((self._warps, 2), np.float64)
        tables = [arrays.get(name, self._unused_table) for name in _TABLES for arrays in (self._tables, lr_scales)]
        inputs = examples.tokens, examples.windows, examples.target_counts, blocks.starts, blocks.rates
        scalars = blocks.key, *map(np.int32, examples.tokens.shape), np.int32(self._warps)
        _launch_warps(self._train_sgd, self._warps, *tables, *self._model, *inputs, totals, *scalars)
        return totals


def _launch_warps(kernel: Any, warp_count: int, *arguments: Array) -> None:
    """Launch `kernel` with `arguments` on at least `warp_count` warps."""
    kernel((-(-warp_count // WARPS_PER_BLOCK),), (WARP_SIZE * WARPS_PER_BLOCK,), arguments)
