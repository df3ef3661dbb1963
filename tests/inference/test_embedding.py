"""Text embedding through the Python API, the command line and scikit-learn."""

import pickle
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cbow_gpu
from cbow_gpu.model.loading import VectorFile
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.search import normalize_rows

from helpers import SAMPLE, assert_close, run_cli, write_file

SENTENCES = SAMPLE.read_text("utf-8").splitlines()
TEXTS = ["The dog sleeps.", "", "zzz qqq", "A red\nqueen, a KING's bread!", "the"]


@pytest.fixture(scope="module")
def model():
    return cbow_gpu.train(SAMPLE, phrases=True, phrase_threshold=0.3, epochs=20, device="cpu")


def compute_mean_vectors(model, texts):
    known = [[word for word in model.tokenize(text) if word in model.vectors] for text in texts]
    return [model.vectors[words].mean(axis=0) if words else np.zeros(model.vectors.vector_size) for words in known]


@given(st.lists(st.lists(st.sampled_from([*SENTENCES[:9], "the", "dog", "zzz", "\n", "\0", "’s", "…"])).map(" ".join)))
def test_embed_mean_averages_model_tokens(model, texts):
    assert model.vocabulary.phrases
    assert_close(model.embed([*texts, "dog"], mean=True), compute_mean_vectors(model, [*texts, "dog"]), 1e-5)


def test_embed_is_independent_of_batching_and_input_type(model, monkeypatch, caplog):
    expected = model.embed(TEXTS)
    assert expected.dtype == np.float32 and "2 of 5 texts have no known word" in caplog.text
    assert_close(np.linalg.norm(expected, axis=1), [1, 0, 0, 1, 1], 1e-6)
    monkeypatch.setattr("cbow_gpu.corpus.text_encoder.MAX_BATCH_TEXTS", 2)
    frame = pandas.DataFrame({"n": range(5), "text": [text or None for text in TEXTS]})
    for texts in iter(TEXTS), map(str.split, TEXTS), frame["text"], [TEXTS[0].split(), *TEXTS[1:]]:
        assert_close(model.embed(texts), expected, 1e-5)
    assert_close(model.embed(frame, column="text"), expected, 1e-5)
    rows = [{"first": "The dog", "second": "sleeps."}]
    assert_close(model.embed(rows, column=["first", "second"]), expected[:1], 1e-5)
    assert model.embed([]).shape == (0, model.settings.dim)
    with pytest.raises(CbowError, match="list of texts"):
        model.embed("The dog sleeps.")


def test_embed_attenuates_common_component(model):
    centroids = (normalize_rows(model.embed(SENTENCES, mean)).mean(axis=0) for mean in (False, True))
    weighted_norm, unweighted_norm = map(np.linalg.norm, centroids)
    assert weighted_norm < unweighted_norm / 2


def test_embed_weights_words_by_log_frequency():
    """A frequent word such as "where" must keep a significant weight, since question classifiers depend on it."""
    counts = np.array([10**4] + [1] * 90_000)  # relative frequencies: 0.1 for the first word, and 1e-5 for the others
    keys = ["where", *(f"word{n}" for n in range(90_000))]
    matrix = np.random.default_rng(0).standard_normal((len(keys), 64))
    imported = VectorFile(cbow_gpu.Vectors(keys, matrix, counts=counts), Path("unsaved"))
    frequent, rare, both = imported.embed(["where", "word0", "where word0"])
    coefficients = np.linalg.lstsq(np.stack([frequent, rare], axis=1), both)[0]
    assert coefficients[0] / coefficients[1] == pytest.approx(1 / 5, rel=0.4)


def test_embed_reflects_edited_vectors(model_path):
    model = cbow_gpu.load(model_path)
    before = model.embed(TEXTS)
    model.vectors.vectors *= -1
    assert_close(model.embed(TEXTS), -before, 1e-4)


def test_embed_tokenises_text_for_imported_vectors():
    imported = cbow_gpu.load(write_file("v.vec", "the 1 0 0\nOslo 0 1 0\nNew_York 0 0 1\n"))
    assert imported.embed(["The OSLO, New York."], mean=True).tolist() == [[np.float32(1 / 3)] * 3]
    hyphenated = cbow_gpu.load(write_file("h.vec", "e-mail 1 0\nmail 0 1\n"))
    assert hyphenated.embed([["e-mail"]], mean=True).tolist() == [[1, 0]]
    items = cbow_gpu.load(write_file("ids.vec", "AB-1 1 0\nab-1 0 1\n7 4 4\n"))
    assert items.embed(["ab-1", [7]], mean=True).tolist() == [[0, 1], [4, 4]]


@pytest.mark.parametrize("name", ["out.npy", "out.csv", "out.parquet"])
def test_embed_command_writes_one_row_per_text(model_path, name):
    texts = [text.replace("\n", " ") for text in TEXTS]
    pandas.DataFrame({"n": range(5), "text": TEXTS}).to_csv("texts.csv", index=False)
    readers = {
        ".npy": np.load,
        ".csv": pandas.read_csv,
        ".parquet": lambda path: list(pandas.read_parquet(path)["vector"]),
    }
    for source in [write_file("texts.txt", "\r\n".join(texts) + "\r\n")], ["texts.csv", "--column", "text"]:
        assert "2 of 5" in run_cli("embed", model_path, *source, "-o", name, "--force").stderr
        assert_close(readers[Path(name).suffix](name), cbow_gpu.load(model_path).embed(texts), 1e-5)


def test_embed_command_rejects_output_equal_to_input(model_path):
    path = write_file("a.csv", "text\na\n")
    assert "is an input" in run_cli("embed", model_path, path, "-o", "a.csv", "--force", expect_success=False).stderr


def test_embed_preserves_index_of_empty_table_row(model):
    embeddings = model.embed(write_file("a.csv", 'text\nthe dog sleeps here\n\n""\nthe red queen waits\n'))
    assert embeddings.any(axis=1).tolist() == [True, False, False, True]


def generate_labelled_texts(text_count):
    rng, words = np.random.default_rng(0), [["dog", "cat", "horse", "sheep"], ["red", "green", "blue", "yellow"]]
    labels = rng.integers(2, size=text_count)
    return [" ".join(rng.choice(words[label], 6)) for label in labels], labels


@pytest.mark.parametrize("source", ["none", "path", "model"])
def test_text_embedder_works_in_pipeline(model_path, source):
    from sklearn.base import clone
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    arguments = {"none": {"dim": 16, "epochs": 9}, "path": {"model": model_path}}.get(source)
    embedder = cbow_gpu.sklearn.TextEmbedder(**arguments or {"model": cbow_gpu.load(model_path)})
    texts, labels = generate_labelled_texts(200)
    frame = pandas.DataFrame({"text": texts})
    pipeline = clone(make_pipeline(make_column_transformer((embedder, ["text"])), LogisticRegression()))
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(frame[:150], labels[:150])))
    assert pipeline.score(frame[150:], labels[150:]) > 0.95
    assert len(pipeline[0].get_feature_names_out()) == 16


def test_text_embedder_supports_parallel_grid_search():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(cbow_gpu.sklearn.TextEmbedder(epochs=9), LogisticRegression())
    search = GridSearchCV(pipeline, {"textembedder__dim": [12]}, cv=2, n_jobs=2, error_score="raise").fit(
        *generate_labelled_texts(200)
    )
    assert search.best_score_ > 0.95 and search.best_estimator_[0].model_.settings.dim == 12
    with pytest.raises(CbowError, match="Did you mean dim"):
        pipeline.set_params(textembedder__size=3)
