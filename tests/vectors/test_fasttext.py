"""fastText's .bin files. gensim writes them, and is the reference for their vectors."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.runtime.errors import CbowError

from helpers import assert_close, write_file

WORDS = ["the", "a", "straße", "кошка", "猫", "😀x", "walking"]
UNSEEN_WORDS = ["straßen", "кошки", "b", "walked", "猫猫"]
BUCKET_COUNT = 199  # small, because the recording stores the complete files


def write_fasttext_model(gensim, query=lambda vectors: None, **options):
    """Write model.bin with gensim's `options`, and return the result of `query` on gensim's vectors of it."""

    def train_and_query(models):
        model = models.FastText([WORDS] * 3, **{"vector_size": 6, "min_count": 1, "bucket": BUCKET_COUNT} | options)
        model.wv.vectors_ngrams[BUCKET_COUNT:] = 1  # so that a large file compresses well
        models.fasttext.save_facebook_model(model, "model.bin")
        return Path("model.bin").read_bytes(), query(models.fasttext.load_facebook_vectors("model.bin"))

    data, result = gensim(train_and_query)
    write_file("model.bin", data)
    return result


@pytest.mark.parametrize("sizes", [(3, 6), (1, 2), (3, 3)])
def test_load_matches_gensim_for_known_and_unseen_words(gensim, sizes, monkeypatch):
    def query_vectors(vectors):
        return vectors[WORDS + UNSEEN_WORDS], vectors.vectors, list(dict(vectors.most_similar("walked")))

    monkeypatch.setattr("cbow_gpu.vectors.fasttext.WORD_BATCH_SIZE", 3)
    monkeypatch.setattr("cbow_gpu.vectors.fasttext.CHUNK_BYTES", 400)
    expected_vectors, matrix, neighbours = write_fasttext_model(gensim, query_vectors, min_n=sizes[0], max_n=sizes[1])
    actual = cbow_gpu.load("model.bin").vectors
    assert_close(actual[WORDS + UNSEEN_WORDS], expected_vectors, 1e-5)
    assert_close(actual.vectors, matrix, 1e-5)
    assert list(dict(actual.most_similar("walked"))) == neighbours
    assert actual.get_vecattr("the", "count") == 3 and len(cbow_gpu.load("model.bin", limit=2).vectors) == 2


def test_model_without_ngrams_has_no_out_of_vocabulary_vectors(gensim):
    matrix, actual = (
        write_fasttext_model(gensim, lambda vectors: vectors.vectors, max_n=0),
        cbow_gpu.load("model.bin").vectors,
    )
    assert_close(actual.vectors, matrix, 1e-6)
    assert "walked" not in actual


def test_most_similar_bounds_peak_memory(gensim, monkeypatch):
    monkeypatch.setattr("cbow_gpu.vectors.fasttext.CHUNK_BYTES", 100_000)
    write_fasttext_model(gensim, bucket=200_000, vector_size=16)
    cbow_gpu.load("model.bin").vectors.most_similar("walked")  # triggers the lazy imports
    tracemalloc.start()
    cbow_gpu.load("model.bin").vectors.most_similar("walked")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("model.bin").stat().st_size / 20


def test_load_rejects_truncated_or_compressed_file(gensim):
    write_fasttext_model(gensim)
    data = Path("model.bin").read_bytes()
    for size in np.geomspace(8, len(data) / 3, 12).astype(int):
        with pytest.raises(CbowError, match="truncated"):
            cbow_gpu.load(write_file("truncated.bin", data[:size]))
    with pytest.raises(CbowError, match="Decompress it first"):
        cbow_gpu.load(write_file("model.bin.gz", gzip.compress(data)))
