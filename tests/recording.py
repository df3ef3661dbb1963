"""Record and replay of gensim's results, the reference for queries and files. PyPI has no gensim for this Python.

To record them again, install gensim from conda-forge and run `pytest --record-gensim`, in one process.
"""

import base64
import hashlib
import json
import lzma
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from xopen import xopen

RECORDING_PATH = Path(__file__).parent / "data" / "gensim_answers.json"


def query_gensim(test_name, should_record, query, *files):
    """Return the result of `query(gensim.models)` recorded for `test_name`, with arrays as lists.

    `should_record` runs `query` and updates the recording. The digests of its input `files` must match the recording.
    """
    digests = [_compute_digest(file) for file in files]
    if should_record:
        _load_recording()[test_name] = {"files": digests, "answer": query(import_module("gensim.models"))}
        lines = (
            f"{json.dumps(name)}: {json.dumps(entry, default=_encode_json_value)}"
            for name, entry in _load_recording().items()
        )
        RECORDING_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        _load_recording.cache_clear()
    entry = _load_recording()[test_name]
    assert entry["files"] == digests, f"The digests of {files} differ from the recording. Run pytest --record-gensim."
    return entry["answer"]


@cache
def _load_recording():
    return json.loads(RECORDING_PATH.read_text(), object_hook=_decode_json_object)


def _compute_digest(file):
    """Return a hash of the decompressed content of `file`, since a compressed header may contain a timestamp."""
    with xopen(file, "rb", threads=0) as stream:
        return hashlib.sha256(stream.read()).hexdigest()[:16]


def _encode_json_value(value):
    """Convert `value`, which is bytes or a NumPy array or scalar, to a JSON-serializable value."""
    if isinstance(value, bytes):
        return {"xz": base64.b64encode(lzma.compress(value)).decode()}
    if isinstance(value, np.float32):
        return float(str(value))  # the shortest decimal that round-trips
    return list(value) if isinstance(value, np.ndarray) else value.item()


def _decode_json_object(fields):
    return lzma.decompress(base64.b64decode(fields["xz"])) if "xz" in fields else fields
