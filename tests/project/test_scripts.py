"""Functional tests of the benchmark and setup scripts. No timing is asserted."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cbow_gpu.kernels.cuda.step import read_source
from cbow_gpu.nn.network import Network
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.settings.schema import Settings

import check_gpu
from benchmark import summarize_runs
from benchmark_kernel import benchmark_sources, compute_row_traffic
from helpers import FAKE_CUPY_ENV, ROOT, SAMPLE, posix_only, write_file


def run_script(name, *arguments, **env):
    """Run scripts/`name` with `arguments` and the additional environment variables `env`."""
    command = [sys.executable, ROOT / "scripts" / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_summarize_runs_reports_median_of_paired_ratios():
    runs, baseline = ([{"seconds": seconds} for seconds in times] for times in ([1, 2, 4], [8, 4, 20]))
    assert summarize_runs(runs, baseline) == {"seconds": "2", "ratio": "5 (2-8)"}


@posix_only
def test_next_word_benchmark_loss_matches_numpy_loop():
    table = run_script("benchmark.py", SAMPLE, "--cases", "next-word", "--runs", 1).stdout
    engine_loss, reference_loss = re.findall(r"\| ([1-9]\.\d{4}) \|", table)
    assert engine_loss == reference_loss


@posix_only
def test_gpu_check_continues_after_failure(fake_cupy):
    process = run_script("check_gpu.py", "--tokens", 1000, "--only", "by phase", "kernel", **FAKE_CUPY_ENV)
    assert process.returncode == 0 and "fake, not a GPU" in process.stdout
    assert re.findall(r"^\| (kernel|default recipe)", process.stdout, re.MULTILINE) == ["kernel"] * 2 + [
        "default recipe"
    ]
    assert re.search(
        r"importing \S+ reading \S+ waiting for the device \S+ setting up \S+ training \S+ saving", process.stdout
    )
    failed_process = run_script("check_gpu.py", "--tokens", 4000, "--only", "sampled-softmax", CUDA_VISIBLE_DEVICES="")
    assert failed_process.returncode == 1 and re.search(r"cuda \| FAILED.*\n.*cpu \|  \| \d", failed_process.stdout)


@posix_only
def test_gpu_check_runs_without_optional_dependencies(monkeypatch):
    for name in "polars", "duckdb":
        write_file(f"hidden/{name}.py", f"raise ModuleNotFoundError({name!r})")
    command = [*check_gpu.PYTEST, "--collect-only", "-p", "no:cacheprovider"]
    monkeypatch.setenv("PYTHONPATH", str(Path("hidden").resolve()))
    (row,) = check_gpu.run_command(*command, timeout=120)
    assert re.match(r"[1-9]\d+/\d+ tests collected", row["result"])

    monkeypatch.setattr(check_gpu, "MPIEXEC", Path("missing"))
    assert check_gpu.run_trainer("time_cli", (), 10, launcher=["missing"]) == [{"result": "not installed"}]


def test_kernel_benchmark_times_correct_source_and_rejects_incorrect_source(fake_cupy):
    incorrect_source = write_file("wrong.cu", read_source().replace("group.lr * sign", "2 * group.lr * sign"))
    sources, models = [":FLUSH_GROUPS=2", str(incorrect_source), "missing.cu"], [{"recipe": "word2vec", "dim": 16}]
    correct_row, incorrect_row, missing_row = benchmark_sources(SAMPLE, sources, models, [2])
    assert "result" not in correct_row and float(correct_row["error"]) < 1e-3
    assert {"M words/s", "M rows/s", "ceiling", "of ceiling"} < correct_row.keys()
    assert "differs from the array engine" in incorrect_row["result"] and "M rows/s" not in incorrect_row
    assert "FAILED" in missing_row["result"]


def test_kernel_benchmark_counts_shared_noise_rows_once_per_group():
    network = Network(CPU, Settings(window=5, negatives=5), np.arange(100, 0, -1))
    assert compute_row_traffic(network).sum() == pytest.approx(6 + 1 + 5 / 4)


@posix_only
def test_run_script_rejects_old_python_without_creating_venv(tmp_path):
    shutil.copytree(ROOT / "scripts", "scripts")
    for name in "pyproject.toml", ".python-version":
        shutil.copy(ROOT / name, ".")
    process = subprocess.run(
        [sys.executable, "scripts/run"], capture_output=True, text=True, env={"PYTHON": "/bin/false"}
    )
    assert process.returncode == 1 and "needs Python 3.14" in process.stderr and not (tmp_path / ".venv").exists()
