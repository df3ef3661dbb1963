"""A strict fake of CuPy: mixing host and device arrays raises an error, and only the names listed here exist.

With this directory and its parent on PYTHONPATH, any process imports it as `cupy`.
"""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from fakes import emulator

FUNCTIONS = (
    *("abs", "arange", "argpartition", "argsort", "concatenate", "cumsum", "einsum", "exp", "expm1", "eye"),
    *("flatnonzero", "log", "log1p", "logaddexp", "matmul", "maximum", "minimum", "multiply", "nonzero", "ones"),
    *("searchsorted", "sqrt", "take_along_axis", "tile", "tril", "unique", "where", "zeros"),
)
METHODS = "astype", "copy", "max", "ravel", "reshape", "sum", "view"
ATTRIBUTES = "T", "dtype", "ndim", "shape"
free_bytes = 8 << 30
device_properties = {"name": b"fake, not a GPU", "multiProcessorCount": 2}


def _unwrap_arrays(value):
    """Replace the device arrays in `value` by their NumPy data. Raise TypeError if it contains a host array."""
    if isinstance(value, np.ndarray):
        raise TypeError(f"expected a device array, got a host array of shape {value.shape}")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap_arrays, value))
    return value._data if isinstance(value, ndarray) else value


def _wrap_arrays(value):
    """Replace the NumPy arrays and scalars in `value` by device arrays."""
    if isinstance(value, tuple):
        return tuple(map(_wrap_arrays, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _wrap_function(function):
    """Return a version of the NumPy `function` that takes and returns device arrays."""
    return lambda *args, **options: _wrap_arrays(
        function(*_unwrap_arrays(args), **{name: _unwrap_arrays(value) for name, value in options.items()})
    )


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self._data = data

    def get(self):
        if self._data.ndim == 2 and self._data.strides[0] > self._data[:1].nbytes and len(self._data) > 1:
            raise MemoryError(f"get() would copy this non-contiguous view of shape {self.shape} in device memory")
        return self._data.copy()

    def set(self, host):
        if (host.shape, host.dtype) != (self._data.shape, self._data.dtype) and host.size:
            raise ValueError(f"host must be {self.dtype} of shape {self.shape}, got {host.dtype} of shape {host.shape}")
        self._data[...] = host

    def __getattr__(self, name):
        if name in METHODS:
            return _wrap_function(getattr(self._data, name))
        if name in ATTRIBUTES:
            return _wrap_arrays(getattr(self._data, name))
        raise AttributeError(name)

    def __array__(self, *args, **options):
        raise TypeError("implicit conversion of a device array to a host array is not allowed: use .get()")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _wrap_function(ufunc)(*args, **options) if method == "__call__" else NotImplemented

    def __getitem__(self, index):
        return _wrap_arrays(self._data[_unwrap_arrays(index)])

    def __setitem__(self, index, value):
        self._data[_unwrap_arrays(index)] = _unwrap_arrays(value)

    def __len__(self):
        return len(self._data)

    def __bool__(self):
        return bool(self._data)

    def __int__(self):
        return int(self._data)

    def __float__(self):
        return float(self._data)


def asarray(value):
    return value if isinstance(value, ndarray) else ndarray(np.array(value, order="C"))


class RawKernel:
    def __init__(self, code, name, options=()):
        self._source = code, name, options

    def __call__(self, grid, block, args):
        if min(*grid, *block) < 1:
            raise ValueError(f"grid and block dimensions must be positive, got grid={grid}, block={block}")
        emulator.launch_kernel(*self._source, grid, block, _unwrap_arrays(args))


class RawModule:
    def __init__(self, *, code, options=()):
        self._code, self._options = code, options

    def get_function(self, name):
        emulator.build_library(self._code, self._options)
        return RawKernel(self._code, name, self._options)


class _Device(nullcontext):
    compute_capability = "90"
    mem_info = property(lambda self: (free_bytes, free_bytes))


class _Event:
    def record(self):
        self.milliseconds = 1e3 * time.perf_counter()

    def synchronize(self):
        pass


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


def _allocate_aligned(shape, dtype=float):
    """Return a 32-byte-aligned array of `shape` and `dtype`, filled with 0xFF to expose uninitialised reads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.full(size + 32, 0xFF, np.uint8)
    return buffer[-buffer.ctypes.data % 32 :][:size].view(dtype).reshape(shape)


globals().update({name: _wrap_function(getattr(np, name)) for name in FUNCTIONS})
empty = _wrap_function(_allocate_aligned)
add = SimpleNamespace(at=_wrap_function(np.add.at))
cuda = SimpleNamespace(
    Device=_Device,
    Event=_Event,
    get_elapsed_time=lambda start, stop: stop.milliseconds - start.milliseconds,
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        CUDARuntimeError=RuntimeError,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: device_properties,
        driverGetVersion=lambda: 13_000,
    ),
)
