"""Alignment of two vector spaces, and detection of semantic shifts."""

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu import CbowError, Vectors

from helpers import assert_close, parse_json_lines, run_cli, train_model, write_file

KEYS, COUNTS = [f"w{number}" for number in range(2000)], 100_000 // np.arange(5, 2005)
MATRIX = np.random.default_rng(0).normal(size=(2000, 8))


def rotate_randomly(matrix, dim):
    return matrix @ np.linalg.qr(np.random.default_rng(dim).normal(size=(dim, dim)))[0][: matrix.shape[1]]


@pytest.mark.parametrize("dim", [8, 13])
def test_aligned_to_inverts_rotation_in_both_directions(dim):
    first, second = Vectors(KEYS, MATRIX), Vectors(KEYS[:99:-1], rotate_randomly(MATRIX, dim)[:99:-1])
    assert_close(first.aligned_to(second)[second], second.vectors, 1e-5)
    assert_close(second.aligned_to(first).vectors, first[second], 1e-5)
    assert first.aligned_to(second).index_to_key == KEYS and np.array_equal(first.vectors, MATRIX.astype(np.float32))


def test_aligned_to_rotates_out_of_vocabulary_vectors():
    first, second = train_model(subwords=True, dim=12).vectors, train_model().vectors
    assert_close(first.aligned_to(second).similarity("dogz", "dog"), first.similarity("dogz", "dog"), 1e-5)


def test_aligned_to_rejects_too_few_shared_keys():
    with pytest.raises(CbowError, match="share 3 keys"):
        Vectors(KEYS, MATRIX).aligned_to(Vectors(KEYS[:3], MATRIX[:3]))


def make_noisy_matrices(noise):
    """Return two copies of a 64-dimensional matrix, with Gaussian noise of scale `noise` / sqrt(count)."""
    rng = np.random.default_rng(1)
    base = rng.normal(size=(2000, 64))
    return [base + rng.normal(size=base.shape) * noise / COUNTS[:, None] ** 0.5 for _ in range(2)]


def compare_matrices(first, second):
    return cbow_gpu.compare(
        Vectors(KEYS, first, counts=COUNTS), Vectors(KEYS, rotate_randomly(second, 70), counts=COUNTS), None
    )


def test_compare_ranks_shifted_frequent_word_above_noisy_rare_words():
    first, second = make_noisy_matrices(noise=9)
    second[40] += 1.7 * second[41]
    shifts = compare_matrices(first, second)
    assert (shifts[0].word, shifts[0].counts) == ("w40", (COUNTS[40],) * 2)
    assert sum(other.distance > shifts[0].distance for other in shifts) > 20


def test_compare_detects_shifts_despite_uncorrelated_axes():
    rng = np.random.default_rng(2)
    base = rng.normal(size=(2000, 16))
    first, second = (np.hstack([base, 0.7 * rng.normal(size=(2000, 48))]) for _ in range(2))
    second[:400:20, :16] += rng.normal(size=(20, 16))
    assert len({shift.word for shift in compare_matrices(first, second)[:20]} & set(KEYS[:400:20])) >= 18


def test_compare_command_lists_unshared_keys():
    first, second = write_file("a.vec", "x 1 0\nwhale 1 1\ny 0 1\n"), write_file("b.vec", "x 1 0\ny 0 1\n")
    assert "only a.vec has them: whale ..." in run_cli("compare", first, second).stderr
    assert "cbow-gpu train" in run_cli("compare", ".", second, expect_success=False).stderr


def test_compare_reports_small_shifts_for_low_noise():
    assert compare_matrices(*make_noisy_matrices(noise=1))[0].shift < 1


def test_compare_command_detects_swapped_words(circle):
    lines = [line.split() for line in circle[0].read_text().splitlines()]
    swapped = [[{"w3": "w19", "w19": "w3"}.get(word, word) for word in line] for line in lines[20_000:]]
    first, second = train_model(lines[:20_000], output="first", dim=12), train_model(swapped, output="second")
    shifts = parse_json_lines(run_cli("compare", "first", "second", "-n", 2, "--json"))
    assert {line["word"] for line in shifts} == {"w3", "w19"}
    word = shifts[0]["word"]
    assert shifts[0]["counts"] == [model.wv.get_vecattr(word, "count") for model in (first, second)]
    assert shifts[0]["neighbours"] == [list(dict(model.wv.most_similar(word, topn=5))) for model in (first, second)]
