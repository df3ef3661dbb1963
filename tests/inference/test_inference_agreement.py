"""Prediction, embedding, comparison and evaluation give the same results on a GPU as on the CPU."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas
import pytest

import cbow_gpu
from cbow_gpu.cli.app import app
from cbow_gpu.runtime.backend import Cuda
from cbow_gpu.vectors.search import select_top_k

from helpers import CONTEXTS, HEADS, LIGHTHOUSE, SAMPLE, assert_close, train_model, write_file

TOLERANCE = 1e-4
DEVICES = "cuda", "cpu"
SENTENCES = SAMPLE.read_text("utf-8").splitlines()[:20]
HISTORIES = np.cumsum(np.random.default_rng(0).integers(1, 4, (300, 6)), axis=1) + np.arange(300)[:, None]


@cache
def train_cached_model(kind):
    options = {
        "text": {"recipe": "tuned", "epochs": 20},
        "subwords": {"recipe": "tuned", "subwords": True, "buckets": 200},
        "histories": {"corpus": HISTORIES, "recipe": "items", "radius": "random", "epochs": 10},
        "baskets": {"corpus": HISTORIES, "recipe": "items", "radius": "line", "epochs": 10},
    }
    return train_model(threads=1, **options[kind])


def load_model(kind):
    """Return a newly loaded model of `kind`, whose weights are not yet on any device."""
    train_cached_model(kind).save(kind, force=True)
    return cbow_gpu.load(kind)


@pytest.fixture
def uploaded_shapes(gpu, monkeypatch):
    """The shapes of the arrays that are copied to the GPU."""
    shapes, to_device = [], Cuda.to_device
    monkeypatch.setattr(Cuda, "to_device", lambda self, array: shapes.append(array.shape) or to_device(self, array))
    return shapes


@pytest.mark.parametrize(("width", "k"), [(5, 9), (50, 0), (50, 3), (1000, 3)])
def test_select_top_k_equals_a_full_sort(backend, width, k):
    scores = np.random.default_rng(0).random((4, width), np.float32)
    excluded = [[int(row.argmax()), width, -1] for row in scores]
    expected = np.argsort(-scores)[:, 1 : k + 1].tolist()
    result = select_top_k(backend, backend.to_device(scores.copy()), k, excluded)
    assert [list(dict(ranking)) for ranking in result.to_rankings()] == expected


def assert_predictions_agree(model):
    on_gpu, on_cpu = (model.predict_batch(SENTENCES, len(model.vocabulary), device=device) for device in DEVICES)
    for actual, expected in zip(map(dict, on_gpu), map(dict, on_cpu), strict=True):
        assert actual == pytest.approx(expected, rel=TOLERANCE)


@pytest.mark.parametrize(("head", "context"), list(zip(HEADS, [*CONTEXTS, "mean"], strict=True)))
def test_predict_on_gpu_matches_cpu(uploaded_shapes, head, context):
    model = train_model(head=head, context=context, window=2, batch_size=32)
    assert_predictions_agree(model)
    assert model.weights["outputs"].shape in uploaded_shapes


def test_predict_with_subwords_on_gpu_matches_cpu(gpu):
    assert_predictions_agree(load_model("subwords"))


@pytest.mark.parametrize("kind", ["histories", "baskets"])
def test_recommend_on_gpu_matches_cpu_and_uploads_weights_once(uploaded_shapes, monkeypatch, kind):
    monkeypatch.setattr("cbow_gpu.inference.predictor.MAX_BATCH_SIZE", dict.fromkeys(DEVICES, 7))
    model, options = load_model(kind), {"among": range(10, 200), "exclude_seen": True}
    on_gpu, on_cpu = (model.recommend(HISTORIES[:30], 3, device=device, **options).to_pydict() for device in DEVICES)
    assert_close(on_gpu.pop("probability"), on_cpu.pop("probability"), TOLERANCE)
    assert on_gpu == on_cpu
    assert_close(*(model.predict([20, 22], 3, device=device) for device in DEVICES), 1e-6)
    assert uploaded_shapes.count(model.weights["inputs"].shape) == 2  # inputs and outputs


@pytest.mark.parametrize("kind", ["histories", "baskets"])
def test_evaluate_next_item_on_gpu_matches_cpu(uploaded_shapes, kind):
    model = load_model(kind)
    assert_close(*(model.evaluate_next_item(HISTORIES[:50], device=device) for device in DEVICES), 1e-6)
    assert model.weights["outputs"].shape in uploaded_shapes


@pytest.mark.parametrize("mean", [False, True])
def test_embed_on_gpu_matches_cpu_and_uploads_vectors_once(uploaded_shapes, monkeypatch, mean):
    monkeypatch.setattr("cbow_gpu.corpus.text_encoder.MAX_BATCH_TEXTS", 7)
    model, texts = load_model("text"), [*SENTENCES, "", *[""] * 7]
    assert_close(*(model.embed(texts, mean, device=device) for device in DEVICES), TOLERANCE)
    assert uploaded_shapes.count(model.vectors.read_only.shape) == 1


def test_compare_on_gpu_matches_cpu(uploaded_shapes):
    first, second = load_model("text"), load_model("subwords")
    on_gpu, on_cpu = (sorted(cbow_gpu.compare(first, second, None, device=device)) for device in DEVICES)
    assert_close([shift[1:3] for shift in on_gpu], [shift[1:3] for shift in on_cpu], TOLERANCE)
    assert [shift.neighbours for shift in on_gpu] == [shift.neighbours for shift in on_cpu]
    assert (16, 16) in uploaded_shapes  # the shared axes


def test_word_evaluations_on_gpu_match_cpu(uploaded_shapes):
    model = load_model("text")
    vectors, words = model.vectors, model.vectors.index_to_key
    questions = [(a, b, c, vectors.most_similar([b, c], [a])[0][0]) for a, b, c in np.reshape(words[:60], (-1, 3))]
    analogies = write_file("analogies", "".join(f"{' '.join(question)}\n" for question in questions))
    pairs = write_file("pairs", "".join(f"{a} {b} {index}\n" for index, (a, b, *_) in enumerate(questions)))
    for evaluate, path in (
        (vectors.evaluate_word_analogies, analogies),
        (vectors.evaluate_word_pairs, pairs),
        (model.perplexity, LIGHTHOUSE),
    ):
        uploaded_shapes.clear()
        assert_close(*(evaluate(path, device=device).score for device in DEVICES), TOLERANCE)
        assert uploaded_shapes


def test_export_neighbours_on_gpu_matches_cpu(gpu):
    for device in DEVICES:
        load_model("histories").vectors.export_neighbours(f"{device}.parquet", 3, device=device)
    assert_close(*(pandas.read_parquet(f"{device}.parquet") for device in DEVICES), 1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        "predict 20",
        "predict 20 --continue 2",
        "recommend lines -o out.csv",
        "embed lines -o out.npy",
        "compare histories",
        "similar 20",
        "evaluate --next-item lines",
        "evaluate --perplexity lines",
        "evaluate --pairs lines",
        "evaluate --analogies lines",
    ],
)
def test_command_rejects_an_unknown_device(arguments):
    command, *options = arguments.split()
    load_model("histories"), write_file("lines", "20 21 22 23\n")
    with pytest.raises(cbow_gpu.CbowError, match=r"--device must be.*'nonsense'"):
        app([command, "histories", *options, "--device", "nonsense"], standalone_mode=False)
    assert not list(Path().glob("out.*"))
