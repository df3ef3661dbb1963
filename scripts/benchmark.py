#!/usr/bin/env python
"""Time cbow-gpu and other libraries alternately on the same cores, and print medians, ratios and quality scores.

The corpus must contain space-separated tokens, at most 10,000 per line (gensim truncates longer lines). The case
`board` accepts any text: the other libraries, which have no tokenizer, receive the output of cbow-gpu's.
Libraries that are not installed are reported and skipped.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from launch import build_mpiexec_command

WORD2VEC = {"recipe": "word2vec", "device": "cpu"}
EVENTS = {"column": "item", "group_by": "user", "order_by": "time"}
LISTS = {"lists": True}  # pass token lists, built before timing
ABLATIONS = {  # overrides of the default recipe
    "no spelling": {"spelling": False},
    "input vectors": {"vectors": "input"},
    "summed vectors": {"vectors": "sum"},
    "no position weights": {"context": "mean"},
    "dim 100": {"dim": 100},
    "3 epochs": {"epochs": 3},
    "phrases": {"phrases": True},
    "skip-gram": {"window_kind": "skip-gram"},
    "subwords": {"subwords": True},
    "default": {},
}
TASKS = "write-text", "read-text", "read-binary", "analogies", "similar", "export", "all", "embed", "recommend"
LOWER_BOUND_TASKS = "write-binary", "save", "load", "single", "single-many", "batch"  # also timed as a "floor"
USAGE_FUNCTIONS = {"cbow-gpu": "using.time_cbow_gpu", "gensim": "using.time_gensim", "floor": "using.time_lower_bound"}
TRAINERS = "training.time_cli", "training.time_api", "training.time_gensim"  # these accept both `seed` and `epochs`


def make_cli_benchmark(**options):
    """Return the (function, arguments) of `cbow-gpu train`, with `options` overriding `WORD2VEC`."""
    return "training.time_cli", WORD2VEC | options


def make_training_case(library="gensim", **options):
    """Return a case that trains cbow-gpu and `library` with the same `options`."""
    return {"cbow-gpu": make_cli_benchmark(**options), library: (f"training.time_{library}", options)}


def make_reading_case(tokenizer, **options):
    """Return a case that compares corpus reading under `tokenizer` with the vocabulary scan of gensim."""
    return {
        "cbow-gpu": ("reading.time_cbow_gpu", {"tokenizer": tokenizer} | options),
        "gensim": ("reading.time_gensim", options),
    }


def make_usage_case(task, *labels):
    """Return a case that times `task` with cbow-gpu and with each of `labels`."""
    return {label: (USAGE_FUNCTIONS[label], {"task": task}) for label in ("cbow-gpu", *labels)}


# Each case maps a label to a function in benchmarks/ and its arguments. The last entry is the baseline.
CASES = {
    "word2vec": {
        "cbow-gpu": make_cli_benchmark(),
        "Python API": ("training.time_api", WORD2VEC),
        "deterministic": make_cli_benchmark(deterministic=True),
        "fasttext": ("training.time_fasttext", {}),
        "gensim": ("training.time_gensim", {}),
    },
    "lists": {"cbow-gpu": ("training.time_api", WORD2VEC | LISTS), "gensim": ("training.time_gensim", LISTS)},
    **{f"dim-{dim}": make_training_case(dim=dim) for dim in (50, 300, 1000)},
    "hierarchical": make_training_case(head="hierarchical-softmax"),
    "skip-gram": make_training_case(window_kind="skip-gram", sample=1e-4, lr=0.025),
    "subwords": make_training_case("fasttext", subwords=True, sample=1e-4, ns_exponent=0.5),  # fastText's exponent
    "board": {  # each library's defaults, on untokenized text
        "cbow-gpu": make_cli_benchmark(recipe="tuned"),
        "gensim": ("training.time_gensim", {"lr": 0.025, "tokenize": True}),
        "fasttext": ("training.time_fasttext", {"defaults": True, "tokenize": True}),
    },
    "events": {  # a Parquet file with the columns user, item and time
        "no options": ("training.time_cli", EVENTS),
        "cbow-gpu": make_cli_benchmark(**EVENTS),
        "pandas and gensim": ("training.time_pandas_and_gensim", {}),
    },
    "choices": {name: make_cli_benchmark(recipe="tuned", **options) for name, options in ABLATIONS.items()},
    "first-run": {
        "first run": make_cli_benchmark(recipe="tuned", first_run=True),
        "later run": make_cli_benchmark(recipe="tuned"),
    },
    "threads": {f"{count} thread(s)": make_cli_benchmark(threads=count) for count in (64, 16, 2)},
    "stale": {
        "array engine": make_cli_benchmark(recipe="tuned", threads=1, engine="array"),
        "2 ranks": make_cli_benchmark(recipe="tuned", threads=1, launcher=build_mpiexec_command(2)),
        **{
            f"{count} thread(s)": make_cli_benchmark(recipe="tuned", threads=count, simulated=count > 1)
            for count in (64, 16, 1)
        },
    },
    "overhead": {"cbow-gpu": make_cli_benchmark(recipe="tuned", epochs=1, stride=100)},  # whole less training
    "simulated-wide": {
        f"{count} thread(s)": make_cli_benchmark(threads=count, simulated=count > 1, window=15, negatives=20, epochs=2)
        for count in (64, 16, 1)
    },
    "deterministic": {"cbow-gpu": make_cli_benchmark(deterministic=True), "gensim": ("training.time_gensim", {})},
    "mpi": {
        f"{count} rank(s)": make_cli_benchmark(threads=1, launcher=build_mpiexec_command(count)) for count in (8, 2, 1)
    },
    "next-word": {
        "cbow-gpu": make_cli_benchmark(recipe="next-word", epochs=1),
        "NumPy loop": ("training.time_numpy_loop", {}),
    },
    "sampled-softmax": {
        "cbow-gpu": make_cli_benchmark(recipe="sampled-softmax", epochs=1),
        "TensorFlow": ("training.time_tensorflow", {}),
    },
    **{f"tokenize-{tokenizer}": make_reading_case(tokenizer) for tokenizer in ("text", "words", "whitespace", "ascii")},
    "read-table": {"cbow-gpu": ("reading.time_cbow_gpu", {"tokenizer": "text"}), "pandas": ("reading.time_pandas", {})},
    "read-lists": {"floor": ("reading.time_generator", {})} | make_reading_case("whitespace", lists=True),
    "read-kept-lists": make_reading_case("whitespace", lists=True, in_memory=True),
    "phrases": make_reading_case("whitespace", phrases=True),
    **{task: make_usage_case(task, "gensim") for task in TASKS},
    **{task: make_usage_case(task, "floor", "gensim") for task in LOWER_BOUND_TASKS},
}


def run_benchmark(function, arguments, datasets=(), timeout=None):
    """Call `function` with `arguments` in a subprocess, and return its measurements and peak memory.

    Any vectors that it writes are evaluated on `datasets`. `timeout` is in seconds.
    """
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "vectors")
        script = Path(__file__).with_name("benchmarks")
        prefix = ["timeout", str(timeout)] if timeout else []
        command = [*prefix, sys.executable, script, function, json.dumps(arguments | {"output_path": str(output_path)})]
        with Path(directory, "log").open("w+") as log:
            child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
            with child.stdout:
                stdout = child.stdout.read()
            _, child.returncode, usage = os.wait4(child.pid, 0)
            if child.returncode:
                log.seek(0)
                raise RuntimeError((log.read().strip().splitlines() or ["killed or timed out"])[-1])
        result = json.loads(stdout.splitlines()[-1])
        result["MB"] = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return result | (evaluate_vectors(output_path, datasets) if output_path.exists() else {})


def evaluate_vectors(vectors_path, datasets):
    """Return the scores, in percent, of the file `vectors_path` on `datasets`: (`evaluate` option, path) pairs.

    Analogies are restricted to the 30,000 most frequent words. "semantic" pools the sections not named gram*.
    """
    scores = {}
    for option, path in datasets:
        limit = ["--restrict-vocab=30000"] if option == "--analogies" else []
        command = [sys.executable, "-m", "cbow_gpu", "evaluate", vectors_path, option, path, "--json", *limit]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        scores[Path(path).stem] = 100 * (result["score"] or 0)
        sections = {name: section for name, section in result.get("sections", {}).items() if section["covered"]}
        semantic = [section for name, section in sections.items() if not name.startswith("gram")]
        if 0 < len(semantic) < len(sections):
            correct_count = sum(section["score"] * section["covered"] for section in semantic)
            scores["semantic"] = 100 * correct_count / sum(section["covered"] for section in semantic)
    return scores


def summarize_runs(runs, baseline):
    """Return a table row for `runs`: the median time, the median speedups over `baseline`, and the other means."""
    seconds = statistics.median(run["seconds"] for run in runs)
    row = {"seconds": f"{seconds:.3g}"}
    if "words" in runs[0]:
        row["M words/s"] = f"{runs[0]['words'] / seconds / 1e6:.3g}"
    for key, name in (("seconds", "ratio"), ("whole", "whole ratio")):
        if baseline and key in runs[0] and key in baseline[0]:
            ratios = [other[key] / run[key] for run, other in zip(runs, itertools.cycle(baseline))]
            spread = f" ({min(ratios):.3g}-{max(ratios):.3g})" if min(ratios) < max(ratios) else ""
            row[name] = f"{statistics.median(ratios):.3g}{spread}"
    digits = {"loss": 4, "accuracy": 4, "MB": 0}
    if "phases" in runs[0]:
        row["result"] = ", ".join(f"{name} {seconds:.2f}" for name, seconds in runs[0]["phases"].items())
    for name in [name for name in runs[0] if name not in ("seconds", "words", "phases")]:
        row[name] = f"{statistics.mean(run[name] for run in runs):.{digits.get(name, 1)}f}"
    return row


def print_table(rows):
    """Print `rows`, which are dicts of strings, as a Markdown table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    for cells in [columns, ["---"] * len(columns), *([row.get(name, "") for name in columns] for row in rows)]:
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def build_arguments(function, case_arguments, options, seed):
    """Return the keyword arguments of `function`, from `case_arguments`, the command-line `options` and `seed`."""
    arguments = {"corpus": options.corpus, "threads": options.threads} | case_arguments
    if function in (*TRAINERS, "training.time_numpy_loop"):
        arguments["seed"] = seed
    if options.epochs and function in (*TRAINERS, "training.time_fasttext"):
        arguments["epochs"] = options.epochs
    if function.startswith("using"):
        arguments |= {"analogies": next(iter(options.analogies), None), "text": options.text}
    return arguments


def run_case(name, options):
    """Run each benchmark of `CASES[name]` `options.runs` times, print the table, and return its rows by label."""
    benchmarks = dict(CASES[name])
    if options.release and "cbow-gpu" in benchmarks:
        function, case_arguments = benchmarks["cbow-gpu"]
        benchmarks["release"] = function, case_arguments | {"release": options.release}
    benchmarks = {label: entry for label, entry in benchmarks.items() if label not in options.without}
    runs, failures = {label: [] for label in benchmarks}, {}
    for seed in range(1, options.runs + 1):
        for label, (function, case_arguments) in benchmarks.items():
            if seed > 1 and label in options.once:
                continue
            arguments = build_arguments(function, case_arguments, options, seed)
            try:
                if seed == 1 and function == "training.time_cli":
                    run_benchmark(function, arguments | {"epochs": 1})  # compiles the kernel
                runs[label].append(run_benchmark(function, arguments, get_quality_datasets(options)))
            except RuntimeError as error:
                failures[label] = str(error)
    baseline = list(runs.values())[-1]
    rows = [{name: label} | summarize_runs(results, baseline) for label, results in runs.items() if results]
    print_table(rows + [{name: label, "failed": message} for label, message in failures.items()])
    return {f"{name}: {row[name]}": row for row in rows}


def plot_quality(rows, datasets, path):
    """Plot the mean score on `datasets` of each of `rows` against its total time, and save the figure to `path`."""
    from matplotlib.figure import Figure

    axes = Figure((8, 4.5), layout="constrained").subplots()
    for (label, row), marker in zip(rows.items(), itertools.cycle("osD^")):
        score = statistics.mean(float(row[Path(dataset).stem]) for _, dataset in datasets)
        axes.plot(float(row["whole"]), score, marker, label=label)
    axes.set(xscale="log", xlabel="whole run, seconds", ylabel=f"mean of {len(datasets)} scores")
    axes.figure.legend(loc="outside right upper", frameon=False)
    axes.figure.savefig(path)


def add_quality_options(parser):
    parser.add_argument("--analogies", nargs="+", default=[], metavar="FILE")
    parser.add_argument("--pairs", nargs="+", default=[], metavar="FILE")


def get_quality_datasets(options):
    """Return an (`evaluate` option, path) pair for each of `options.analogies` and `options.pairs`."""
    return [("--analogies", path) for path in options.analogies] + [("--pairs", path) for path in options.pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a text file, or a model file for the cases that query vectors")
    parser.add_argument(
        "--cases", nargs="+", default=["word2vec"], choices=CASES, metavar="CASE", help=", ".join(CASES)
    )
    parser.add_argument("--without", nargs="+", default=[], metavar="LABEL", help="benchmarks to skip")
    parser.add_argument("--text", metavar="FILE", help="input of the cases embed and recommend")
    parser.add_argument("--once", nargs="+", default=[], metavar="LABEL", help="slow benchmarks to run only once")
    parser.add_argument("--release", metavar="PYTHON", help="interpreter of another cbow-gpu version to compare")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--plot", metavar="FILE", help="output path of a plot of quality against time")
    add_quality_options(parser)
    options = parser.parse_args()
    rows = {}
    for name in options.cases:
        rows |= run_case(name, options)
    if options.plot:
        plot_quality(rows, get_quality_datasets(options), options.plot)


if __name__ == "__main__":
    main()
