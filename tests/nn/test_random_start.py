"""Tests of random output initialisation and per-row learning rates, which let the default recipe use few epochs."""

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.parameters import compute_lr_scales
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings.schema import Settings

from helpers import SAMPLE, assert_close, train_model, write_file


def test_compute_lr_scales_follows_frequency_within_bounds():
    frequency = np.array([4.0, 1, 1, 1, 1, 0])  # the weighted geometric mean is 2
    assert_close(compute_lr_scales(frequency, 0.5), [0.5**0.5, *[2**0.5] * 4, 2], 1e-9)
    assert compute_lr_scales(np.array([1e6, *[1] * 10**6]), 1)[:2].tolist() == [0.25, 2]
    assert compute_lr_scales(frequency, 0).tolist() == [1] * 6


def test_initialize_weights_randomizes_only_frequent_output_rows():
    counts = np.array([10**7, 120, 1, 0])
    weights = Network(CPU, Settings(dim=2000, output_std=0.1, sample=0), counts).initialize_weights()
    deviations = weights["outputs"].std(axis=1)
    assert deviations[0] == pytest.approx(0.1, rel=0.1) and deviations[1] == pytest.approx(0.05, rel=0.1)
    assert deviations[2] < 0.002 and deviations[3] == 0
    assert not weights["inputs"].any()


@pytest.mark.parametrize("vectors", ["blend", "input", "output", "sum"])
@pytest.mark.parametrize("spelling", [False, True])
def test_word_without_context_has_zero_vector(vectors, spelling):
    corpus = write_file("text", SAMPLE.read_text() + "sleeper\n" * 200)
    model = cbow_gpu.train(corpus, boundary="line", epochs=3, vectors=vectors, spelling=spelling, device="cpu")
    assert model.weights["outputs"][model.vocabulary.index["sleeper"]].any()
    assert not model.vectors["sleeper"].any() and model.vectors["sleeps"].any()
    assert np.isfinite(model.vectors.vectors).all()


def test_random_initialization_converges_faster_than_zero_initialization():
    options = {"recipe": "tuned", "dim": 32, "epochs": 5, "negatives": 8, "lr": 0.08, "lr_exponent": 0.2}
    random_start, zero_start = (
        train_model(**options, **start).record.losses for start in ({"output_std": 0.2}, {"output_std": 0})
    )
    assert random_start[-1] < 0.95 * zero_start[-1]


@pytest.mark.parametrize(
    "options", [{"head": "hierarchical-softmax"}, {"window_kind": "before"}, {"train_embeddings": False}], ids=str
)
def test_output_std_is_rejected_if_inputs_cannot_be_zero_initialized(options):
    with pytest.raises(OptionError, match=r"--output-std 0\.1 requires"):
        train_model(output_std=0.1, **options)
