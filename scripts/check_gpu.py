#!/usr/bin/env python
"""Run all GPU tests and benchmarks, in under 8 minutes and without network access.

Sections run in order of priority, and each prints a table. Requires pytest, pytest-xdist and a CuPy build for the GPU.
A part with any other missing dependency is reported as not installed. The default corpus is synthetic.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from cbow_gpu.runtime.machine import count_usable_cores

import synthetic
from benchmark import add_quality_options, get_quality_datasets, print_table, run_benchmark, summarize_runs
from benchmark_kernel import benchmark_sources
from launch import MPIEXEC, build_mpiexec_command

ROOT = Path(__file__).parent.parent
GPU_FIXTURE = re.compile(r"def test_\w+\([^)]*\b(gpu|backend)\b")
# The other test files may import libraries that a GPU image lacks, such as Polars and DuckDB.
GPU_TEST_FILES = [
    path for path in sorted(ROOT.glob("tests/**/test_*.py")) if GPU_FIXTURE.search(path.read_text("utf-8"))
]
PYTEST = sys.executable, "-m", "pytest", "-q", "--require-gpu", "-m", "gpu", *GPU_TEST_FILES
TOTAL_TIMEOUT, PART_TIMEOUT, MIN_TIMEOUT = 440, 150, 5  # seconds
SANITIZED_TESTS = "many_warps or everything or hierarchical or skip-gram"  # together they cover the whole kernel
MAX_SOFTMAX_TOKENS = 60_000  # in the corpus of the softmax heads, which are far slower
NOT_INSTALLED = [{"result": "not installed"}]


def run_command(*command, timeout):
    """Return a row with the last output line of `command`. Raise if it fails or exceeds `timeout` seconds."""
    process = subprocess.run(["timeout", str(timeout), *command], cwd=ROOT, capture_output=True, text=True)
    last_line = " ".join((process.stdout + process.stderr).strip().splitlines()[-1:])
    if process.returncode:
        print(process.stdout[-3000:], process.stderr[-3000:], file=sys.stderr)
        raise RuntimeError(last_line or f"timed out after {timeout} s")
    return [{"result": last_line}]


def run_sanitizer(tool, timeout):
    """Run `SANITIZED_TESTS` under the compute-sanitizer `tool` within `timeout` seconds, and return the result row."""
    if not shutil.which("compute-sanitizer"):
        return NOT_INSTALLED
    tests = *PYTEST, "-k", SANITIZED_TESTS
    return run_command("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *tests, timeout=timeout)


def run_trainer(function, datasets, timeout, **arguments):
    """Return a row with the speed of `function` in benchmarks/training.py, and its scores on `datasets`.

    `function` is called with `arguments`, and terminated after `timeout` seconds.
    """
    if "launcher" in arguments and not MPIEXEC.exists():
        return NOT_INSTALLED
    try:
        return [summarize_runs([run_benchmark(f"training.{function}", arguments, datasets, timeout)], None)]
    except RuntimeError as error:
        if re.search(r"No module named '(gensim|torch)'", str(error)):
            return NOT_INSTALLED
        raise


def list_sections(corpus, short_corpus, datasets):
    """Return the sections in order of priority. Each maps a part's name to a function from `timeout` to table rows.

    The parts train on `corpus` and are scored on `datasets`. The slower softmax heads train on `short_corpus`.
    """
    make_part = partial(partial, run_trainer, datasets=datasets, corpus=corpus)
    cuda, cpu = (partial(make_part, "time_cli", recipe="word2vec", device=device) for device in ("cuda", "cpu"))
    core_count, softmax_parts = count_usable_cores(), {}
    for device in "cuda", "cpu":
        make_short_part = partial(make_part, "time_cli", corpus=short_corpus, epochs=1, device=device)
        softmax_parts |= {
            f"full softmax, {device}": make_short_part(recipe="word2vec", head="softmax", batch_size=4096, min_count=1),
            f"sampled-softmax, {device}": make_short_part(recipe="sampled-softmax"),
            f"next-word, {device}": make_short_part(recipe="next-word"),
        }
    return [
        {"kernel": lambda timeout: benchmark_sources(corpus)},
        {
            "word2vec, cuda": cuda(),
            "word2vec, cpu": cpu(),
            "default recipe, cuda": cuda(recipe="tuned"),
            "default recipe, cpu": cpu(recipe="tuned"),
        },
        {
            "default recipe, cuda, by phase": make_part("time_phases", datasets=(), recipe="tuned", device="cuda"),
            "GPU tests": partial(run_command, *PYTEST, "--numprocesses", str(min(core_count, 8))),
            **{f"compute-sanitizer {tool}": partial(run_sanitizer, tool) for tool in ("memcheck", "racecheck")},
        },
        {
            "dim 300, cuda": cuda(dim=300),
            "dim 300, cpu": cpu(dim=300),
            "hierarchical softmax, cuda": cuda(head="hierarchical-softmax"),
            "skip-gram, cuda": cuda(window_kind="skip-gram"),
            "two ranks on one GPU": cuda(launcher=build_mpiexec_command(2)),
            "deterministic, cuda, 1 epoch": cuda(deterministic=True, epochs=1),
            "word2vec, PyTorch": make_part("time_pytorch", dim=100, device="cuda"),
            "word2vec, gensim": make_part("time_gensim", threads=core_count),
        },
        softmax_parts,
    ]


def run_check(name, part, deadline):
    """Run the function `part` with a timeout of at most `deadline`, and return its rows, labelled with `name`.

    An exception is returned as a FAILED row, so that the other parts still run.
    """
    print(f"{name} ...", file=sys.stderr, flush=True)
    try:
        if (remaining := int(deadline - time.monotonic())) < MIN_TIMEOUT:
            raise TimeoutError(f"the total timeout of {TOTAL_TIMEOUT} s expired")
        rows = part(timeout=min(remaining, PART_TIMEOUT))
    except Exception as error:
        rows = [{"result": f"FAILED: {error}"}]
    return [{"part": name} | row for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?")
    parser.add_argument("--tokens", type=int, default=17_000_000, help="token count of the synthetic corpus")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="run parts whose names contain TEXT")
    add_quality_options(parser)
    options, deadline, has_failed = parser.parse_args(), time.monotonic() + TOTAL_TIMEOUT, False
    subprocess.run([sys.executable, "-m", "cbow_gpu", "devices"], check=False)
    with tempfile.TemporaryDirectory() as directory:
        corpus, datasets, word_count = options.corpus, get_quality_datasets(options), max(options.tokens // 250, 320)
        if not corpus:
            corpus = synthetic.write_corpus(Path(directory, "corpus"), options.tokens, word_count)
            datasets = [("--pairs", synthetic.write_pairs(Path(directory, "circle"), word_count))]
        short_corpus = synthetic.write_corpus(
            Path(directory, "short"), min(options.tokens, MAX_SOFTMAX_TOKENS), word_count
        )
        for section in list_sections(os.path.realpath(corpus), str(short_corpus), datasets):
            names = [name for name in section if any(text in name for text in options.only)]
            if rows := [row for name in names for row in run_check(name, section[name], deadline)]:
                print_table(rows)
                has_failed |= any("FAILED" in row.get("result", "") for row in rows)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
