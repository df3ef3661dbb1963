import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.corpus.documents import ReadOptions
from cbow_gpu.corpus.readers import SINGLE_SHARD, open_documents
from cbow_gpu.corpus.sources import convert_to_source

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = ROOT / "tests" / "data"
SAMPLE, LIGHTHOUSE = ROOT / "text" / "sample.txt", ROOT / "text" / "lighthouse.txt"
CLI_COMMAND = [sys.executable, "-m", "cbow_gpu"]
FAKE_CUPY_ENV = {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests" / "fakes"), str(ROOT / "tests")])}

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, pipes or links")

CONTEXTS = "mean", "positional", "concat"
HEADS = "negative-sampling", "hierarchical-softmax", "softmax", "sampled-softmax"


def assert_close(actual, expected, tolerance):
    """Assert that max|`actual` - `expected`| <= `tolerance` * max|`expected`|. NaN or an all-zero `expected` fails."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert expected.any()
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max() < np.inf


def assert_same_model(actual, expected, tolerance):
    """Assert that the losses and weights of the models `actual` and `expected` agree within `tolerance`."""
    assert_close(actual.record.losses, expected.record.losses, tolerance)
    assert actual.weights.keys() == expected.weights.keys()
    for name, table in expected.weights.items():
        assert_close(actual.weights[name], table, tolerance)


def train_model(corpus=SAMPLE, **options):
    """Train a small word2vec model on `corpus`. `options` override the defaults."""
    defaults = {"recipe": "word2vec", "dim": 16, "min_count": 1, "epochs": 2, "device": "cpu"}
    return cbow_gpu.train(corpus, **defaults | options)


def open_source(source, shard=SINGLE_SHARD, **options):
    """Return the `DocumentStream` of `shard` of `source`. `options` are fields of `ReadOptions`."""
    return open_documents(convert_to_source(source), ReadOptions(**options), shard)


def write_file(name, content):
    """Write `content`, a str or bytes, to the file `name`, creating its directories. Return its Path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def run_cli(*arguments, stdin="", env=None, expect_success=True, prefix=()):
    """Run `prefix` + cbow-gpu + `arguments`, check the exit status against `expect_success`, and return the process.

    `stdin` is the text of its standard input, and `env` overrides its environment variables.
    """
    command = [*prefix, *CLI_COMMAND, *map(str, arguments)]
    environment = os.environ | (env or {})
    process = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", env=environment, timeout=120)
    assert (process.returncode == 0) == expect_success, process.stderr
    assert "Traceback" not in process.stderr
    return process


def parse_json_lines(process):
    """Return the JSON objects in `process.stdout`, one per line."""
    return [json.loads(line) for line in process.stdout.splitlines()]
