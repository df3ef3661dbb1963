"""Utilities shared by the benchmarks."""

import time
from pathlib import Path


def time_call(function, *arguments, **options):
    """Return the wall-clock seconds and the result of `function(*arguments, **options)`."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def iter_sentences(corpus):
    """Yield each line of the file `corpus` as a list of tokens."""
    with Path(corpus).open(encoding="utf-8") as file:
        yield from map(str.split, file)


def encode_corpus(source, settings, threads=1):
    """Encode `source` as a cbow-gpu `Corpus` with `settings`, on `threads` threads.

    The imports are local, so that other benchmarks do not load them.
    """
    from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
    from cbow_gpu.corpus.documents import ReadOptions
    from cbow_gpu.corpus.readers import open_documents
    from cbow_gpu.corpus.sources import convert_to_source

    scanned = scan_corpus(open_documents(convert_to_source(source), ReadOptions()), settings, threads)
    return build_corpus(scanned, settings, threads=threads)
