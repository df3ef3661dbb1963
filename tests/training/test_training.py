"""Recipes, options, parallel runs and progress reporting."""

import math
import threading

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.engines.cpu import Worker
from cbow_gpu.runtime.errors import CbowError, OptionError

from helpers import LIGHTHOUSE, assert_close, assert_same_model, train_model, write_file


def test_next_word_recipe_matches_reference_sgd():
    model = cbow_gpu.train(LIGHTHOUSE, recipe="next-word", epochs=3)
    ids = [model.vocabulary.index[word] for word in model.tokenize(LIGHTHOUSE.read_text())]
    initial_weights = model._build_network().initialize_weights()
    theta, losses = initial_weights["outputs"].T.astype(float), np.zeros(3)
    for epoch in range(3):
        for i in range(3, len(ids)):
            hidden = initial_weights["inputs"][ids[i - 3 : i]].ravel()
            probabilities = np.exp(hidden @ theta) / np.exp(hidden @ theta).sum()
            losses[epoch] -= np.log(probabilities[ids[i]]) / (len(ids) - 3)
            probabilities[ids[i]] -= 1
            theta -= 0.03 * np.outer(hidden, probabilities)
    assert theta.shape == (30, len(set(ids))) and np.array_equal(model.weights["inputs"], initial_weights["inputs"])
    assert_close(model.record.losses, losses, 1e-5)
    assert_close(model.weights["outputs"].T, theta, 1e-5)


def test_next_word_recipe_memorises_text_and_converges_faster_with_trained_embeddings():
    model = cbow_gpu.train(LIGHTHOUSE, recipe="next-word", validation=LIGHTHOUSE)
    assert model.continue_text("The keeper CLIMBS", 4) == ["the", "hundred", "iron", "steps"]
    assert_close(model.perplexity(LIGHTHOUSE).score, math.exp(model.record.validation_losses[-1]), 1e-5)
    trained = cbow_gpu.train(LIGHTHOUSE, recipe="next-word", train_embeddings=True, epochs=60)
    assert trained.record.losses[-1] < model.record.losses[-1]


def test_predict_fills_blank_and_logs_unknown_words(caplog):
    model = train_model(tokenizer="words", window=2, epochs=100, sample=0.01)
    ranking = model.predict("the cook pours a cup of _ and leaves it zzz", topn=10**6)
    assert {"tea", "coffee"} & {word for word, _ in ranking[:5]}
    assert_close(sum(probability for _, probability in ranking), 1, 1e-5)
    assert "'zzz'" in caplog.text


def test_predict_corrects_for_subsampling():
    """Check that, for i.i.d. words, the predicted probability equals the corpus frequency in any context."""
    words = np.random.default_rng(0).choice(list("abc"), (1, 60_000), p=[0.8, 0.1, 0.1])
    assert_close(dict(train_model(words, sample=0.05, head="hierarchical-softmax").predict("b _ c"))["a"], 0.8, 0.05)


def test_mean_loss_is_independent_of_thread_count(circle):
    single_thread_losses, multi_thread_losses = (
        train_model(circle[0], lr=1e-9, epochs=1, threads=threads).record.losses for threads in (1, 5)
    )
    assert_close(single_thread_losses, multi_thread_losses, 1e-9)
    # All scores are 0, and few negative samples are skipped.
    assert 5.9 * math.log(2) < single_thread_losses[0] < 6 * math.log(2)


@pytest.mark.parametrize(
    "options", [{"threads": 16}, {"threads": 16, "deterministic": True}, {"engine": "array"}], ids=str
)
def test_parallel_training_preserves_quality(circle, options):
    corpus, pairs = circle
    serial_score, parallel_score = (
        train_model(corpus, **run_options).vectors.evaluate_word_pairs(pairs).score
        for run_options in ({"threads": 1}, options)
    )
    assert parallel_score > serial_score - 0.02 > 0.8


@pytest.mark.parametrize("head", ["negative-sampling", "hierarchical-softmax"])
@pytest.mark.parametrize(
    "options", [{"threads": 16}, {"threads": 16, "deterministic": True}, {"batch_size": 2048}], ids=str
)
def test_training_does_not_diverge_on_few_frequent_ids(options, head):
    rng = np.random.default_rng(0)
    baskets = 10 * rng.integers(5, size=(100_000, 1)) + rng.integers(10, size=(100_000, 8))
    vectors = train_model(baskets, sample=0, radius="line", epochs=1, head=head, **options).vectors
    assert all(other // 10 == item // 10 for item in range(50) for other, _ in vectors.most_similar(item, topn=9))


def test_default_recipe_clusters_small_id_vocabulary():
    rng = np.random.default_rng(0)
    baskets = 6 * rng.integers(5, size=(1000, 1)) + rng.integers(6, size=(1000, 4))
    vectors = cbow_gpu.train(baskets, radius="line", ns_exponent=-0.5, dim=16).vectors
    assert all(other // 6 == item // 6 for item in range(30) for other, _ in vectors.most_similar(item, topn=5))


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3, "deterministic": True}], ids=str)
def test_same_seed_gives_identical_vectors(circle, options):
    first, repeated, other = (train_model(circle[0], epochs=1, seed=seed, **options) for seed in (5, 5, 6))
    assert_same_model(repeated, first, 0)
    assert not np.array_equal(other.weights["inputs"], first.weights["inputs"])


@pytest.mark.parametrize("options", [{}, {"batch_size": 8}, {"head": "softmax"}], ids=str)
def test_divergence_raises_and_writes_no_model(tmp_path, options):
    with pytest.raises(CbowError, match=r"diverged.*--lr"):
        train_model(lr=1e4, sample=0, output="model", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("deterministic", [False, True])
def test_worker_exception_propagates(circle, monkeypatch, deterministic):
    def fail_in_worker_thread(*arguments):
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError
        return original_train_blocks(*arguments)

    original_train_blocks = Worker.train_blocks
    monkeypatch.setattr(Worker, "train_blocks", fail_in_worker_thread)
    with pytest.raises(ZeroDivisionError):
        train_model(circle[0], threads=4, deterministic=deterministic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "--dim must be at least 1"),
        ({"lr": math.nan}, "--lr must be"),
        ({"dim": 2.5}, "--dim must be of type int"),
        ({"vector_size": 9}, "no option 'vector_size'. Did you mean dim"),
        ({"epoch": 9}, "Did you mean epochs"),
        ({"head": "softmax", "negatives": 3}, "--negatives has no effect"),
        ({"head": "softmax", "engine": "fused"}, "--engine fused is incompatible with --head softmax"),
        ({"head": "hierarchical-softmax", "vectors": "sum"}, "--vectors sum is incompatible"),
        ({"window_kind": "skip-gram", "context": "concat"}, "skip-gram is incompatible"),
        ({"min_n": 2}, "--min-n has no effect"),
        ({"freeze": True}, "--freeze has no effect"),
        ({"warps": 4}, "--warps has no effect"),
        ({"resume": True}, "require --output"),
    ],
    ids=str,
)
def test_train_rejects_invalid_options_before_reading(options, message):
    with pytest.raises(OptionError, match=message):
        train_model(write_file("unreadable.txt", b"\xff"), **options)


def test_train_rejects_model_larger_than_free_memory(monkeypatch):
    monkeypatch.setattr("cbow_gpu.runtime.backend.Backend.get_free_memory", lambda self: 1000)
    with pytest.raises(CbowError, match=r"The model is .*--dim"):
        train_model(progress=pytest.fail)


def test_progress_callback_receives_epoch_and_batch_events():
    reports = []
    model = train_model(recipe="sampled-softmax", report_every=5, progress=reports.append)
    assert [report.loss for report in reports if report.event == "epoch"] == model.record.losses
    assert [report.batches for report in reports if report.event == "batches"] == [5, 10, 15, 20]
    assert reports[-1].fraction == 1


def test_vectors_option_selects_table():
    for choice, (input_weight, output_weight) in {"input": (1, 0), "output": (0, 1), "sum": (1, 1)}.items():
        model = train_model(vectors=choice)
        assert_close(
            model.vectors.vectors, input_weight * model.weights["inputs"] + output_weight * model.weights["outputs"], 0
        )


def test_blend_is_weighted_sum_of_unit_vectors():
    model = train_model(vectors="blend")
    inputs, outputs = (
        table / np.linalg.norm(table, axis=1)[:, None] for table in map(model.weights.get, ("inputs", "outputs"))
    )
    assert_close(model.vectors.vectors, inputs + 0.7 * outputs, 1e-6)


def test_position_weights_favour_informative_position():
    """Train on lines whose last word is determined by its predecessor and independent of the first word."""
    predecessors = np.random.default_rng(0).integers(20, size=(20_000, 1))
    lines = np.hstack([np.random.default_rng(1).integers(20, size=(20_000, 1)), predecessors, predecessors + 20])
    options = {"window_kind": "before", "radius": "fixed", "window": 2, "sample": 0}
    far, near = 1 + train_model(lines, context="positional", **options).weights["positions"].mean(axis=1)
    assert near > 1.1 > 0.9 > far


def test_subwords_compose_vector_for_misspelt_word():
    train_model(subwords=True, epochs=30, sample=0, tokenizer="words", output="model")
    vectors = cbow_gpu.load("model").vectors
    assert not vectors.has_index_for("Wednesdey") and vectors.most_similar("Wednesdey")[0][0].endswith("day")


@pytest.mark.parametrize(
    ("is_terminal", "progress", "expect_output"), [(1, None, 1), (0, None, 0), (1, False, 0), (0, True, 1)]
)
def test_progress_is_displayed_by_default_only_in_terminal(monkeypatch, capsys, is_terminal, progress, expect_output):
    monkeypatch.setattr("sys.stderr.isatty", lambda: bool(is_terminal))
    train_model(progress=progress)
    stderr = capsys.readouterr().err
    assert "Settings:" in stderr and "words/s" in stderr if expect_output else not stderr
    train_model(progress=False)
    assert not capsys.readouterr().err
