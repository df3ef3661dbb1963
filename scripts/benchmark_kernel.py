#!/usr/bin/env python
"""Check CUDA sources against the array engine, time them with events, and compare them with the GPU's peak row rate.

A source defines the kernels `generate_examples` and `train_sgd`, with the parameters that they have in
cbow_gpu/kernels/cuda, and may include the headers there. Macros follow a colon: `mine.cu:FLUSH_GROUPS=4,FAST=1`.
With no path before the colon, they apply to the project's own source.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
from cbow_gpu.corpus.documents import ReadOptions
from cbow_gpu.corpus.readers import open_documents
from cbow_gpu.corpus.sources import convert_to_source
from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.engines.array import ArrayEngine
from cbow_gpu.engines.cuda import CudaEngine
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.engines.selection import choose_warp_count
from cbow_gpu.kernels.cuda import step
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE
from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.runtime.backend import CPU, Cuda
from cbow_gpu.runtime.machine import count_usable_cores
from cbow_gpu.settings.resolve import resolve_settings
from cbow_gpu.settings.stats import CorpusStats

import synthetic
from benchmark import print_table

DEFAULT_MODELS = [{"recipe": "word2vec"}, {"recipe": "tuned"}]
CHECK_TOKEN_COUNT, CHECK_WORD_COUNT = 4000, 320  # in the corpus on which one warp must equal the array engine
TOLERANCE = 1e-3  # relative to a table's largest value, as in the tests
TIMED_LAUNCH_COUNT = 7  # after one warm-up launch. The median is reported
PEAK_WARP_COUNTS = 8, 16, 32  # per multiprocessor. The highest row rate is reported as the "ceiling"
ROWS_IN_FLIGHT = 8  # as in row_throughput.cu
MAX_PEAK_ROWS = 2**23  # per launch: about two milliseconds


def load_source(specification):
    """Return the CUDA source for `specification`, which has the form `[PATH][:NAME=VALUE,...]`."""
    path, _, macros = specification.partition(":")
    definitions = (macro.partition("=") for macro in macros.split(",") if macro)
    prelude = "".join(f"#undef {name}\n#define {name} {value}\n" for name, _, value in definitions)
    return prelude + step.read_source(Path(path) if path else None)


def load_corpus(path, options):
    """Return the encoded corpus at `path`, and the settings that `train` would resolve for it from `options`."""
    documents = open_documents(convert_to_source(path), ReadOptions())
    scanned = scan_corpus(documents, resolve_settings(options, {}, CorpusStats()), count_usable_cores())
    stats = CorpusStats(token_count=int(scanned.counts.sum()), boundary=documents.report.detected_boundary)
    corpus = build_corpus(scanned, resolve_settings(options, {}, stats))
    return corpus, resolve_settings(options, {}, replace(stats, vocabulary=corpus.stats))


def make_network(backend, corpus, settings):
    subwords = SubwordIndex.from_vocabulary(corpus.vocabulary, settings, None) if settings.subwords else None
    ngrams = None if subwords is None else subwords.find_rows(corpus.vocabulary.words)
    return Network(backend, settings, corpus.vocabulary.counts, ngrams)


def train_epoch(engine_type, backend, corpus, settings, *arguments):
    """Return the weights after one epoch on `corpus` with `settings`, on `backend`.

    `arguments` are passed to the constructor of `engine_type`.
    """
    network = make_network(backend, corpus, settings)
    engine = engine_type(network, Schedule(corpus, settings), network.initialize_weights(), *arguments)
    engine.train_blocks(0, range(engine.block_count))
    return engine.finalize_weights()


def compute_error(actual, expected):
    """Return the maximum over tables of max|`actual` - `expected`| / max|`expected`|. NaN propagates."""
    return np.max([np.abs(actual[name] - table).max() / np.abs(table).max() for name, table in expected.items()])


def time_launch(xp, launch, *arguments):
    """Return the GPU time of `launch(*arguments)` in seconds, and its result. `xp` is the CuPy module."""
    start, stop = xp.cuda.Event(), xp.cuda.Event()
    start.record()
    result = launch(*arguments)
    stop.record()
    stop.synchronize()
    return xp.cuda.get_elapsed_time(start, stop) / 1e3, result


def compute_row_traffic(network):
    """Return the expected updates per example of each embedding row and head row of `network`."""
    traffic = {name: table.update_frequency for name, table in network.tables.items() if name != "positions"}
    if network.settings.head == "negative-sampling":  # a group shares its noise rows
        noise_traffic = network.settings.negatives / GROUP_SIZE * network.head.noise_distribution
        traffic["outputs"] = network.token_frequency + noise_traffic
    return np.concatenate(list(traffic.values()))


def measure_peak_row_rate(network):
    """Return the rows per second that the GPU can load and update, with rows sampled as `network` accesses them."""
    backend, settings, traffic = network.backend, network.settings, compute_row_traffic(network)
    source = step.read_source(Path(__file__).with_name("row_throughput.cu"))
    kernel = step.compile_module(backend, settings, source).get_function("load_and_add_rows")
    generator = np.random.default_rng(0)
    table = backend.to_device(generator.random((len(traffic), step.pad_width(settings.dim)), np.float32))
    warp_counts = [warps * backend.multiprocessor_count for warps in PEAK_WARP_COUNTS]
    row_multiple = max(warp_counts) * ROWS_IN_FLIGHT
    row_count = -(-min(MAX_PEAK_ROWS, int(network.counts.sum())) // row_multiple) * row_multiple
    indices = backend.to_device(generator.choice(len(traffic), row_count, p=traffic / traffic.sum()).astype(np.int32))

    def measure_rate(warp_count):
        launch = (warp_count,), (step.WARP_SIZE,), (table, indices, np.int32(row_count // warp_count))
        seconds = [time_launch(backend.xp, kernel, *launch)[0] for _ in range(1 + TIMED_LAUNCH_COUNT)]
        return row_count / statistics.median(seconds[1:])

    return max(map(measure_rate, warp_counts))


def time_source(network, schedule, source, warp_count):
    """Time the CUDA `source` on `warp_count` warps, training `network` on the first launch's blocks of `schedule`.

    Return the median words/s and rows/s, and the fraction of the time that is spent generating examples.
    """
    backend, engine = network.backend, CudaEngine(network, schedule, network.initialize_weights(), warp_count, source)
    blocks, measurements = range(min(engine.blocks_per_step, engine.block_count)), []
    offsets = backend.to_device(schedule.block_width * np.arange(len(blocks)))
    lr_scales = engine.rates.get_lr_scales(network.settings.lr)
    for epoch in range(1 + TIMED_LAUNCH_COUNT):
        ids = schedule.read_blocks(epoch, blocks)._replace(rates=np.full(len(blocks), network.settings.lr, np.float32))
        arguments = ids.to_device(backend), offsets, schedule.block_width
        generate_seconds, examples = time_launch(backend.xp, engine.kernel.generate_examples, *arguments)
        train_seconds, totals = time_launch(backend.xp, engine.kernel.train_sgd, examples, lr_scales)
        measurements.append((generate_seconds, train_seconds, backend.to_host(totals)[:, 1].sum()))
    generate_seconds, train_seconds, example_count = np.median(measurements[1:], axis=0)
    return {
        "words": len(blocks) * schedule.block_size / (generate_seconds + train_seconds),
        "rows": example_count * compute_row_traffic(network).sum() / train_seconds,
        "generating": generate_seconds / (generate_seconds + train_seconds),
    }


def benchmark_model(backend, options, corpus_path, check_path, specifications, warp_counts):
    """Yield a table row for each of `specifications` and `warp_counts`, training with `options` on `backend`.

    Each source is compared with the array engine on the corpus `check_path` and, if it agrees, timed on `corpus_path`.
    """
    corpus, settings = load_corpus(corpus_path, options)
    network, schedule = make_network(backend, corpus, settings), Schedule(corpus, settings)
    check = load_corpus(check_path, {"recipe": "word2vec", "min_count": 1})[0], replace(settings, sample=0.01)
    expected, peak_rate = train_epoch(ArrayEngine, CPU, *check, GROUP_SIZE), measure_peak_row_rate(network)
    for specification in specifications:
        row = {"model": " ".join(map(str, options.values())), "source": specification or "step.cu"}
        try:
            source = load_source(specification)
            error = compute_error(train_epoch(CudaEngine, backend, *check, 1, source), expected)
        except Exception as failure:
            yield row | {"result": f"FAILED: {' '.join(str(failure).split())[:300]}"}
            continue
        if not error <= TOLERANCE:
            yield row | {"result": f"FAILED: differs from the array engine by {error:.2g} (tolerance {TOLERANCE})"}
            continue
        for warp_count in warp_counts or [choose_warp_count(network, Cluster())]:
            rates = time_source(network, schedule, source, warp_count)
            yield row | {
                "error": f"{error:.0e}",
                "warps": str(warp_count),
                "M words/s": f"{rates['words'] / 1e6:.4g}",
                "generating": f"{rates['generating']:.0%}",
                "M rows/s": f"{rates['rows'] / 1e6:.4g}",
                "ceiling": f"{peak_rate / 1e6:.4g}",
                "of ceiling": f"{rates['rows'] / peak_rate:.0%}",
            }


def benchmark_sources(corpus_path, specifications=("",), models=DEFAULT_MODELS, warp_counts=()):
    """Return the table rows for each of `models` (dicts of `train` options) and `specifications`.

    Each source is timed on the corpus `corpus_path` with each of `warp_counts`, by default the count that `train` uses.
    """
    backend = Cuda(needs_blas=False)
    with tempfile.TemporaryDirectory() as directory, backend.activate_device():
        check_path = synthetic.write_corpus(Path(directory, "check"), CHECK_TOKEN_COUNT, CHECK_WORD_COUNT)
        arguments = corpus_path, check_path, specifications, warp_counts
        return [row for model in models for row in benchmark_model(backend, model, *arguments)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a text file")
    parser.add_argument("sources", nargs="*", default=[""], metavar="[PATH][:NAME=VALUE,...]")
    parser.add_argument(
        "--models", nargs="+", type=json.loads, default=DEFAULT_MODELS, metavar="JSON", help="options of train"
    )
    parser.add_argument("--warps", nargs="+", type=int, default=[], help="warp counts (default: as in train)")
    options = parser.parse_args()
    rows = benchmark_sources(options.corpus, options.sources, options.models, options.warps)
    print_table(rows)
    sys.exit(any("result" in row for row in rows))


if __name__ == "__main__":
    main()
