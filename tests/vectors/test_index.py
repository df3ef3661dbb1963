"""The search index: quantisation does not change results, and edits invalidate the index."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cbow_gpu import Vectors
from cbow_gpu.vectors.matrix import Matrix
from cbow_gpu.vectors.quantised import QuantisedMatrix
from cbow_gpu.vectors.search import normalize_rows

ROW_COUNT = 20_000


def make_edge_case_matrix():
    """Return a matrix with a dense cluster, duplicate rows, extreme norms, a row of zeros and a row of NaNs."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((ROW_COUNT, 37), np.float32)
    matrix[1:300] = matrix[0] + 0.02 * matrix[1:300]
    matrix[300:310] = matrix[310]
    matrix *= 10 ** rng.uniform(-9, 9, (ROW_COUNT, 1))
    matrix[500], matrix[501] = 0, np.nan
    return matrix


@pytest.fixture
def force_quantisation(monkeypatch):
    """Make the index quantise at the first query, and search on 3 threads."""
    monkeypatch.setattr("cbow_gpu.vectors.index.Index._should_quantise", lambda *_: True)
    monkeypatch.setattr("cbow_gpu.vectors.quantised.MIN_BYTES_PER_THREAD", 1000)
    monkeypatch.setattr("cbow_gpu.vectors.quantised.count_usable_cores", lambda: 3)


def run_queries(vectors):
    limits = {}, {"clip_start": 7, "clip_end": 15_000}, {"restrict_vocab": 4}
    return [vectors.most_similar(key, topn=12, **limit) for key in (3, 0, 305, 500, 9000) for limit in limits]


def test_quantised_search_equals_exact_search(request):
    matrix = make_edge_case_matrix()
    expected = run_queries(Vectors(range(ROW_COUNT), Matrix(matrix)))
    cosines = np.nan_to_num(normalize_rows(matrix.astype(float)) @ normalize_rows(matrix[9000].astype(float)))
    assert [key for key, _ in expected[-3]] == np.argsort(-cosines)[1:13].tolist()
    request.getfixturevalue("force_quantisation")
    vectors = Vectors(range(ROW_COUNT), Matrix(matrix))
    assert run_queries(vectors) == run_queries(vectors) == expected
    assert vectors._matrix.get_index()._quantised


def test_quantisation_error_is_bounded():
    index = Matrix(make_edge_case_matrix()).get_index()
    quantised = QuantisedMatrix(index.matrix, index.norms)
    for direction in normalize_rows(index.matrix[:400:40]):
        errors = np.abs(quantised.compute_cosines(direction, slice(None)) - index.compute_cosines(direction))
        assert np.nanmax(errors) < quantised.max_error < 0.02


def test_index_quantises_only_large_matrix_after_many_queries(monkeypatch):
    monkeypatch.setattr("cbow_gpu.vectors.index.MIN_QUANTISED_BYTES", 1 << 20)
    large, small = (Vectors(range(size), Matrix(make_edge_case_matrix()[:size])) for size in (ROW_COUNT, 1000))
    for query_count, expected_quantised in (5, [False, False]), (20, [True, False]):
        for key in range(query_count):
            assert large.most_similar(key) and small.most_similar(key)
        assert [bool(vectors._matrix.get_index()._quantised) for vectors in (large, small)] == expected_quantised


def test_index_detects_edits_while_view_is_referenced(force_quantisation):
    vectors = Vectors(range(ROW_COUNT), Matrix(make_edge_case_matrix()))
    view = vectors.vectors[8000:][:2]
    for source in 9000, 9001:
        run_queries(vectors)
        view[0] = 5 * vectors[source]
        assert vectors.most_similar(source, topn=1) == [(8000, pytest.approx(1))]
    run_queries(vectors)
    view[1] = vectors[9002]
    del view
    assert vectors.most_similar(9002, topn=1) == [(8001, pytest.approx(1))]
    assert not vectors._matrix._may_have_changed


def test_index_is_not_stale_in_concurrent_queries():
    vectors = Vectors(range(ROW_COUNT), Matrix(make_edge_case_matrix()))
    with ThreadPoolExecutor(2) as pool:
        for key in range(9000, 9030):
            vectors.vectors[8000] = 50 * vectors[key]
            results = pool.map(vectors.most_similar, [key] * 2, [None] * 2, [1] * 2)
            assert list(results) == [[(8000, pytest.approx(1))]] * 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="requires the fork start method")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_quantised_search_works_after_fork(force_quantisation):
    vectors = Vectors(range(ROW_COUNT), Matrix(make_edge_case_matrix()))
    run_queries(vectors)
    child = multiprocessing.get_context("fork").Process(target=run_queries, args=[vectors], daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0
