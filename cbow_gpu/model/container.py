"""The container format of a model file: safetensors, with a format version and a checksum for each tensor."""

import json
import struct
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from cbow_gpu.io import files
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.threads import start_in_background

VERSION = 3
METADATA_KEY = "cbow-gpu"
CHECKSUM_DIGITS = 16  # hexadecimal
ALIGNMENT = 8  # of the first tensor, in bytes


class ContainerData(NamedTuple):
    version: int
    description: dict[str, Any]
    tensors: dict[str, np.ndarray]


def write_container(path: Path, description: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    """Write `description` (as JSON) and `tensors` to `path` atomically.

    The checksums are computed while the tensors are written, so the final header is written last.
    """
    tensors = tensors | {
        "description": np.frombuffer(json.dumps(description, separators=(",", ":")).encode(), np.uint8)
    }
    # Sorting by descending item size keeps every tensor aligned.
    tensors = {
        name: np.ascontiguousarray(tensors[name])
        for name in sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    }
    checksums = start_in_background(lambda: {name: compute_checksum(tensor) for name, tensor in tensors.items()})
    with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(_encode_header(tensors, dict.fromkeys(tensors, "0" * CHECKSUM_DIGITS)))
        files.write_with_early_sync(file, map(_get_bytes, tensors.values()))
        file.seek(0)
        file.write(_encode_header(tensors, checksums.result()))


def _encode_header(tensors: dict[str, np.ndarray], checksums: dict[str, str]) -> bytes:
    """Return the safetensors header for `tensors` in their given order: its length, then JSON with `checksums`."""
    header: dict[str, Any] = {"__metadata__": {METADATA_KEY: json.dumps({"version": VERSION, "checksums": checksums})}}
    offset = 0
    for name, tensor in tensors.items():
        dtype = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"  # F32, I64, U8
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [offset, offset + tensor.nbytes]}
        offset += tensor.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % ALIGNMENT)
    return struct.pack("<Q", len(encoded)) + encoded


def _get_bytes(tensor: np.ndarray) -> memoryview:
    return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data


def read_container(path: Path, select_names: Callable[[Collection[str]], Collection[str]] = set) -> ContainerData:
    """Read `path` and verify its checksums. `select_names` maps all tensor names to the subset to read."""
    try:
        with safe_open(path, "np") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise CbowError(f"{path} has no {METADATA_KEY!r} metadata: it is another tool's file, or is corrupt.")
            header = json.loads(file.metadata()[METADATA_KEY])
            if header["version"] > VERSION:
                raise build_version_error(path, f"format version {header['version']}")
            tensors = {
                name: file.get_tensor(name) for name in sorted({"description", *select_names(header["checksums"])})
            }
        for name, tensor in tensors.items():
            if compute_checksum(tensor) != header["checksums"][name]:
                raise ValueError(f"checksum mismatch in tensor {name!r}")
        if header["version"] < 1:
            raise ValueError(f"invalid format version {header['version']}")
        return ContainerData(header["version"], json.loads(tensors.pop("description").tobytes()), tensors)
    except (SafetensorError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise build_corruption_error(path, error) from error


def build_corruption_error(path: Path | str, error: Exception) -> CbowError:
    return CbowError(f"{path} is truncated or corrupt ({error}). Copy the file again, or retrain the model.")


def build_version_error(path: Path | str, feature: str) -> CbowError:
    return CbowError(f"{path} is from a newer release: {feature} is not supported. Upgrade cbow-gpu.")


def compute_checksum(tensor: np.ndarray) -> str:
    digest = xxhash.xxh3_64(f"{tensor.dtype.name}{list(tensor.shape)}".encode())
    digest.update(_get_bytes(tensor))
    return digest.hexdigest()
