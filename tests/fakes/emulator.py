"""A CUDA emulator: it compiles a source with g++ against `warp.h`, and launches its kernels on host arrays."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

CACHE_DIRECTORY = Path(__file__).with_name("__pycache__")  # persistent, since many test processes use the same kernel
C_TYPES = {
    "float": "f4",
    "double": "f8",
    "signed char": "i1",
    "int": "i4",
    "unsigned": "u4",
    "long long": "i8",
    "u64": "u8",
}


@cache
def build_library(code, options):
    """Compile the CUDA source `code` with the compiler `options`, and return the loaded shared library."""
    launchers = "".join(
        f"\nLAUNCHER({name})" for name in re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)", code)
    )
    code = code.replace("{ return *address; }", "{ return __ldcg((const float*)address); }")  # counts the tables' reads
    header = Path(__file__).with_name("warp.h")
    flags = "-O1", "-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none"
    cache_key = repr((flags, options, header.read_text(), code + launchers))
    library = CACHE_DIRECTORY / f"kernel-{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = library.with_suffix(f".{os.getpid()}")
        command = ["g++", *flags, *options, "-include", header, "-o", temporary_path, "-x", "c++", "-"]
        subprocess.run(command, input=code + launchers, text=True, check=True)
        temporary_path.replace(library)
    return ctypes.CDLL(str(library))


def count_sectors(code, options, function):
    """Return `function()`, and the numbers of 32-byte table sectors that the kernels in `code` read and added to.

    `options` are the compiler options with which `code` is built.
    """
    set_counting, sector_counts = build_library(code, options).count_sectors, (ctypes.c_longlong * 2)()
    set_counting(True, sector_counts)
    try:
        result = function()
    finally:
        set_counting(False, sector_counts)
    return result, *sector_counts


def parse_parameters(code, name):
    """Return (name, dtype, is_pointer) for each parameter of the kernel `name` in `code`."""
    declarations = re.search(rf" {name}\((.*?)\)", re.sub(r"//.*", "", code), re.DOTALL)[1]
    matches = re.findall(r"(?:const )?(\w[\w ]*?)(\*?) (?:__restrict__ )?(\w+)\s*(?:,|$)", declarations)
    return [(parameter, np.dtype(C_TYPES[c_type]), bool(star)) for c_type, star, parameter in matches]


def launch_kernel(code, name, options, grid, block, arguments):
    """Check `arguments` against the signature of the kernel `name` in `code`, and launch it on `grid` and `block`.

    `options` are the compiler options with which `code` is built.
    """
    buffers = []
    for (parameter, dtype, is_pointer), value in zip(parse_parameters(code, name), arguments, strict=True):
        if not isinstance(value, np.ndarray if is_pointer else np.generic) or value.dtype != dtype:
            raise TypeError(f"{parameter} must be {'an array of ' * is_pointer}{dtype}, got {value!r}")
        if is_pointer and not value.flags.c_contiguous:
            raise TypeError(f"{parameter} must be C-contiguous, got strides {value.strides}")
        buffers.append(np.array(value.ctypes.data if is_pointer else value))
    addresses = (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers))
    build_library(code, options)[f"launch_{name}"](*grid, *block, addresses)
