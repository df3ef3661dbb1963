"""Tests of the damping rule and of the merging of threads' private rows."""

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.engines import selection
from cbow_gpu.engines.cpu import CpuEngine
from cbow_gpu.parallel.damping import compute_damping, compute_merge_periods

import synthetic
from helpers import assert_close, train_model, write_file
from simulated_threads import RoundRobinEngine


def test_compute_damping_sums_rare_rows_and_averages_frequent_rows():
    assert_close(
        compute_damping(np.array([0, 1e-6, 0.05, 0.5, 50]), 16), [1, 1, 1, 1 / (16 - 16 * np.exp(-0.5)), 1 / 16], 1e-9
    )


def test_merge_periods_are_inversely_proportional_to_update_rate():
    assert compute_merge_periods(np.array([1000, 128, 64, 1, 0]), 128).tolist() == [1, 1, 2, 128, 2**30]


@pytest.fixture
def engines(monkeypatch):
    created = []
    monkeypatch.setattr(selection, "CpuEngine", lambda *arguments: created.append(CpuEngine(*arguments)) or created[-1])
    return created


@pytest.mark.parametrize(
    ("second_delta", "lr", "expected"),
    [([1, 0], 1e9, [1, 0]), ([0, 1], 1e9, [1, 1]), ([-1, 2], 1e9, [0, 2]), ([1, 3], 1e9, [1, 3]), ([1, 0], 0, [2, 0])],
    ids=["identical", "orthogonal", "opposite", "partly-parallel", "zero-contraction"],
)
def test_merge_rows_subtracts_duplicate_correction(circle, engines, second_delta, lr, expected):
    train_model(circle[0], threads=2, epochs=1)
    (engine,) = engines
    engine.shared[:] = 0
    for worker in engine.workers:
        worker.merge_rows(0)
    for worker, delta in zip(engine.workers, ([1, 0], second_delta), strict=True):
        worker.matrix.private[0, :2] = delta
        worker.merge_rows(lr)
    assert_close(engine.shared[worker.replica.rows[0], :2], expected, 1e-6)


def test_private_rows_are_selected_by_update_frequency_not_index(circle, engines):
    write_file("old.txt", "".join(f"unused{i} {' 0.1' * 16}\n" for i in range(5000)))
    model = cbow_gpu.train(circle[0], start_from="old.txt", recipe="word2vec", threads=2, epochs=1, device="cpu")
    rows, word_count = engines[0].workers[0].replica.rows, len(model.vocabulary)
    assert model.vocabulary.index["f0"] in rows and model.vocabulary.counts[rows % word_count].min() > 0


@pytest.mark.parametrize("threads", [16, 64])
def test_concurrent_threads_converge_and_preserve_quality(circle, monkeypatch, threads):
    monkeypatch.setattr("cbow_gpu.engines.limits.TOKENS_PER_THREAD", 1000)
    rng, (_, pairs) = np.random.default_rng(0), circle
    baskets = 10 * rng.integers(5, size=(12_000, 1)) + rng.integers(10, size=(12_000, 8))
    text, options = synthetic.write_corpus(write_file("text", ""), 300_000, 3200), {"sample": 0, "epochs": 1, "lr": 0.1}
    single_thread_score = train_model(text, threads=1, **options).vectors.evaluate_word_pairs(pairs).score

    monkeypatch.setattr(selection, "CpuEngine", RoundRobinEngine)
    assert (
        train_model(text, threads=threads, **options).vectors.evaluate_word_pairs(pairs).score
        > single_thread_score - 0.03
        > 0.5
    )
    vectors = train_model(baskets, threads=threads, radius="line", **options).vectors
    assert all(other // 10 == item // 10 for item in range(50) for other, _ in vectors.most_similar(item, topn=9))
