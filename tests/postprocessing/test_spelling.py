"""Refinement of vectors with character n-grams."""

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.postprocessing import spelling, spelling_index
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.vectors.search import normalize_rows

from helpers import SAMPLE, assert_close, assert_same_model, run_cli

WORDS = ["walk", "walked", "walking", "talked", "talking", "carpet", "carpets", "carpenter", "cat", "cab", "banana"]


def run_refinement(vectors, words, counts, backend=CPU, thread_count=1):
    index = spelling_index.build_spelling_index(words)
    return spelling.refine_vectors(np.array(vectors, np.float32), np.asarray(counts), index, backend, thread_count)


def make_vocabulary(word_count=300, width=45):
    """Return random vectors (`word_count`, `width`), words that share many n-grams, and counts."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), rng.integers(1, 9))) for _ in range(word_count)]
    return rng.normal(0.2, 1, (word_count, width)), words, rng.integers(5, 999, word_count)


def extract_ngrams(word):
    return {f"<{word}>"[i : i + n] for n in (4, 5, 6) for i in range(len(word) + 3 - n)}


def test_refine_vectors_matches_reference_formula(backend, monkeypatch):
    monkeypatch.setattr(type(backend), "row_batch_size", 4)
    monkeypatch.setattr(spelling, "MEAN_SEGMENT_SIZE", 3)
    monkeypatch.setattr(spelling_index, "HASH_BATCH_SIZE", 3)
    rng = np.random.default_rng(0)
    vectors, counts = rng.normal(0.5, 1, (len(WORDS), 6)), rng.integers(5, 99, len(WORDS))
    mean = normalize_rows(vectors).mean(axis=0)
    centred, word_weights = (
        normalize_rows(normalize_rows(vectors) - mean),
        counts / (counts + spelling.HALF_WEIGHT_COUNT),
    )
    rare_count, expected = spelling.RARE_COUNT * (counts.sum() / spelling.REFERENCE_TOKEN_COUNT) ** 0.5, []
    for row, word in enumerate(WORDS):
        offsets = []
        for ngram in extract_ngrams(word):
            if others := [i for i, other in enumerate(WORDS) if i != row and ngram in extract_ngrams(other)]:
                total = word_weights[others] @ centred[others]
                agreement = max(normalize_rows(total) @ centred[row], 0) ** 0.5
                offsets.append(agreement * total / (np.linalg.norm(total) + spelling.HALF_WEIGHT_NORM))
        retention = 1 - spelling.MAX_SHRINKAGE * rare_count / (counts[row] + rare_count)
        refined = (
            mean
            + retention * (normalize_rows(vectors[row]) - mean)
            + spelling.GAIN * sum(offsets) / max(len(offsets), 1)
        )
        expected.append(normalize_rows(refined) * np.linalg.norm(vectors[row]))
    assert_close(run_refinement(vectors, WORDS, counts, backend), expected, 1e-4)


def test_refine_vectors_agrees_between_devices_and_is_reproducible(gpu):
    on_gpu = run_refinement(*make_vocabulary(), gpu)
    assert_close(on_gpu, run_refinement(*make_vocabulary()), 1e-5)
    assert np.array_equal(on_gpu, run_refinement(*make_vocabulary(), gpu))


def test_refine_vectors_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(type(CPU), "row_batch_size", 16)
    assert np.array_equal(run_refinement(*make_vocabulary(), thread_count=3), run_refinement(*make_vocabulary()))


def test_refine_vectors_uses_cpu_when_device_memory_is_insufficient(gpu, monkeypatch):
    monkeypatch.setattr(type(gpu), "get_free_memory", lambda _: 50_000)
    monkeypatch.setattr(type(gpu), "to_device", lambda *_: pytest.fail("an array was copied to the device"))
    assert np.array_equal(run_refinement(*make_vocabulary(), gpu), run_refinement(*make_vocabulary()))


@pytest.mark.parametrize("zero_rows", [slice(1), slice(None)], ids=["one", "all"])
def test_refine_vectors_accepts_zero_rows(backend, zero_rows):
    vectors, words, counts = make_vocabulary(word_count=30)
    vectors[zero_rows] = counts[zero_rows] = 0
    assert np.isfinite(run_refinement(vectors, words, counts, backend)).all()


def test_refine_vectors_accepts_words_without_shared_ngrams(backend):
    assert_close(run_refinement(np.eye(2), ["a", "b"], [10**9] * 2, backend), np.eye(2), 1e-5)


def test_train_refines_vectors_on_training_device(gpu, monkeypatch):
    widths, dot_rows = set(), type(gpu).dot_rows

    def record_width(self, left, *arguments):
        widths.add(left.shape[1])
        return dot_rows(self, left, *arguments)

    monkeypatch.setattr(type(gpu), "dot_rows", record_width)
    model = cbow_gpu.train(SAMPLE, epochs=1, dim=20, device="cuda")
    assert 20 in widths
    assert_close(model.vectors.vectors, model._compute_vectors(), 1e-4)


@pytest.mark.parametrize(
    ("pair", "cosine", "expect_attraction"),
    [
        (["carpet", "carpets"], 0.5, True),
        (["carpet", "carpenter"], 0, False),
        (["cat", "cab"], 0.5, False),
        (["198400", "198401"], 0.5, False),
        ([198400, 198401], 0.5, False),
    ],
    ids=str,
)
def test_refine_vectors_attracts_only_words_with_similar_spelling_and_vectors(pair, cosine, expect_attraction):
    vectors = np.array([[1, 0], [cosine, (1 - cosine**2) ** 0.5]])
    first, second, *_ = normalize_rows(run_refinement([*vectors, *-vectors], [*pair, "x", "y"], [10**6] * 4))
    assert first @ second > cosine + 0.2 if expect_attraction else abs(first @ second - cosine) < 0.01


def test_ngram_limit_preserves_ngrams_of_frequent_words(monkeypatch):
    vectors, counts = np.random.default_rng(0).normal(1, 1, (len(WORDS), 6)), [10**6] * len(WORDS)
    uncapped = run_refinement(vectors, WORDS, counts)
    monkeypatch.setattr(spelling_index, "MAX_NGRAMS", 5)
    capped = run_refinement(vectors, WORDS, counts)
    assert_close(capped[0], uncapped[0], 1e-6)
    assert_close(capped[5:], vectors[5:], 1e-3)


@pytest.mark.parametrize("table", ["blend", "input"])
def test_spelling_is_default_for_text_and_preserves_weights(table):
    enabled, disabled = (cbow_gpu.train(SAMPLE, epochs=3, vectors=table, spelling=choice) for choice in (None, False))
    assert_same_model(enabled, disabled, 0)
    assert np.array_equal(enabled.vectors_of(table).vectors, disabled.vectors.vectors)
    assert not np.allclose(enabled.vectors.vectors, disabled.vectors.vectors) and "Wednesdey" not in enabled.vectors


def test_no_spelling_flag_disables_refinement():
    run_cli("train", SAMPLE, "--no-spelling", "--epochs=1", "-o", "model")
    assert not cbow_gpu.load("model").settings.spelling
