"""Tests of NumPy against CuPy, and of each fused kernel against the array engine.

Tolerances are relative to a table's largest absolute value.
"""

from pathlib import Path

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE
from cbow_gpu.runtime.errors import CbowError

import synthetic
from helpers import CONTEXTS, HEADS, LIGHTHOUSE, SAMPLE, assert_close, assert_same_model, train_model, write_file

STEP_TOLERANCE, RUN_TOLERANCE = 1e-5, 1e-3


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("context", CONTEXTS)
def test_cuda_training_matches_cpu(gpu, context, head, optimizer):
    options = {"context": context, "head": head, "optimizer": optimizer, "window": 2, "batch_size": 32}
    # Two batches, because the outputs are zero in the first, so that the inputs have no gradient.
    two_batches = {"corpus": [list("gabcadbefacb")], "epochs": 2, "sample": 0}
    for case, tolerance in ((two_batches, STEP_TOLERANCE), ({}, RUN_TOLERANCE)):
        assert_same_model(train_model(device="cuda", **options | case), train_model(**options | case), tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "next-word", "corpus": LIGHTHOUSE},
        {"recipe": "next-word", "corpus": LIGHTHOUSE, "train_embeddings": True},
        {"recipe": "sampled-softmax"},
        {"subwords": True, "batch_size": 16},
        {"window_kind": "skip-gram", "batch_size": 16},
    ],
    ids=str,
)
def test_cuda_training_matches_cpu_for_recipes_and_options(gpu, options):
    on_gpu, on_cpu = (train_model(device=device, validation=LIGHTHOUSE, **options) for device in ("cuda", "cpu"))
    assert_same_model(on_gpu, on_cpu, RUN_TOLERANCE)
    assert_close(on_gpu.record.validation_losses, on_cpu.record.validation_losses, RUN_TOLERANCE)
    assert_close(on_cpu.perplexity(LIGHTHOUSE, "cuda").score, on_cpu.perplexity(LIGHTHOUSE).score, STEP_TOLERANCE)


FUSED_CASES = {
    "word2vec": {},
    "exact": {"gradient": "exact", "lr": 0.3},
    "hierarchical": {"head": "hierarchical-softmax"},
    "repeated-noise": {"corpus": [list("abcabbcadacb" * 20)], "negatives": 20, "sample": 0, "lr": 0.02},
    "many-negatives": {"negatives": 40, "lr": 0.01, "epochs": 1},
    "skip-gram": {"window_kind": "skip-gram", "window": 2},
    "before": {"window_kind": "before", "radius": "fixed", "window": 3, "stride": 2, "sample": 0},
    "line": {"radius": "line", "ns_exponent": -0.5},
    "frozen": {"train_embeddings": False},
    "positional": {"context": "positional", "position_dims": 5, "lr": 0.2},
    "wide-positions": {"dim": 300, "context": "positional", "position_dims": 130, "window": 9, "epochs": 1},
    "random-start": {"output_std": 0.1, "lr_exponent": 0.2},
    "subwords": {"subwords": True, "buckets": 200},
    "everything": {"dim": 150, "context": "positional", "position_dims": 20, "subwords": True, "gradient": "exact"},
}


@pytest.mark.parametrize("name", FUSED_CASES)
def test_fused_kernel_with_one_worker_matches_array_engine(backend, name):
    options = {"sample": 0.01} | FUSED_CASES[name]
    one_worker = {"warps": 1} if backend.device == "cuda" else {"threads": 1}
    fused, reference = (
        train_model(engine="fused", device=backend.device, **one_worker | options),
        train_model(batch_size=GROUP_SIZE, **options),
    )
    assert (fused.record.engine, reference.record.engine) == ("fused", "array")
    assert_same_model(fused, reference, RUN_TOLERANCE)


def test_many_warps_train_on_every_example_once(gpu):
    options = {"lr": 1e-9, "epochs": 1}  # so that the order of updates does not matter
    assert_same_model(train_model(device="cuda", warps=7, **options), train_model(**options), RUN_TOLERANCE)


def test_default_warp_count_preserves_quality(gpu):
    is_real = gpu.multiprocessor_count > 2  # the fake is too slow for a corpus that saturates a GPU
    token_count, word_count = (13_000_000, 32_000) if is_real else (30_000, 96)
    corpus, pairs = (
        synthetic.write_corpus(Path("c"), token_count, word_count),
        synthetic.write_pairs(Path("p"), word_count),
    )
    on_gpu, on_cpu = (
        train_model(corpus, epochs=1, sample=0.01, **options) for options in ({"device": "cuda"}, {"threads": 1})
    )
    assert (
        on_gpu.vectors.evaluate_word_pairs(pairs).score > on_cpu.vectors.evaluate_word_pairs(pairs).score - 0.02 > 0.5
    )


def test_many_warps_damp_frequent_rows(fake_cupy):
    """Check that damping shrinks the updates, which is its only effect when emulated warps run sequentially."""
    text = [list("ab") * 2000 + [f"rare{i}" for i in range(50)]]
    one, many = (train_model(text, device="cuda", warps=warps, sample=0, epochs=1, dim=4) for warps in (1, 4096))
    assert np.abs(many.weights["outputs"][:2]).max() < 0.1 * np.abs(one.weights["outputs"][:2]).max()


def test_gpu_validation_uses_large_batches(fake_cupy, monkeypatch):
    batch_sizes, original = [], Network.compute_hidden
    monkeypatch.setattr(
        Network,
        "compute_hidden",
        lambda *arguments: batch_sizes.append(len(arguments[2].targets)) or original(*arguments),
    )
    train_model(device="cuda", epochs=1, validation=write_file("held-out", SAMPLE.read_text() * 20))
    assert len(batch_sizes) == 1 and batch_sizes[0] > 10_000


def test_cuda_engine_streams_corpus_exceeding_gpu_memory(fake_cupy, monkeypatch):
    text = [SAMPLE.read_text().split()[:40] * 500]
    resident = train_model(text, device="cuda", warps=1)
    monkeypatch.setattr(fake_cupy, "free_bytes", 100_000)
    assert_same_model(train_model(text, device="cuda", warps=1), resident, 0)


def test_check_memory_rejects_model_exceeding_gpu_memory(fake_cupy, monkeypatch):
    monkeypatch.setattr(fake_cupy, "free_bytes", 10_000)
    with pytest.raises(CbowError, match=r"cuda:0 .* free\. Lower --dim, --max-vocab"):
        train_model(device="cuda", progress=pytest.fail)


def test_check_memory_includes_scratch_memory(fake_cupy, monkeypatch):
    monkeypatch.setattr(fake_cupy, "free_bytes", 1_000_000)
    train_model(device="cuda")
    for options in {"validation": LIGHTHOUSE}, {"batch_size": 4096}, {"negatives": 5000}:
        with pytest.raises(CbowError, match="free"):
            train_model(device="cuda", progress=pytest.fail, **options)


def test_deterministic_gpu_runs_are_identical(gpu):
    assert_same_model(train_model(device="cuda", deterministic=True), train_model(device="cuda", deterministic=True), 0)


def test_most_similar_batch_on_gpu_matches_cpu(gpu):
    vectors = cbow_gpu.Vectors(range(1000), np.random.default_rng(0).normal(size=(1000, 8)))
    on_gpu, on_cpu = (
        vectors.most_similar_batch(range(50), topn=np.int64(3), device=device) for device in ("cuda", "cpu")
    )
    assert_close(on_gpu, on_cpu, 1e-7)


def test_assert_close_rejects_nan_and_all_zeros():
    for pair in ([np.nan], [1.0]), ([1.0], [np.nan]), ([np.nan], [np.nan]), ([0.0], [0.0]):
        with pytest.raises(AssertionError):
            assert_close(*pair, 1)
