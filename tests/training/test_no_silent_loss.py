"""Guards against overwriting inputs, and against invalid results that would be reported as success."""

import copy
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cbow_gpu
from cbow_gpu import CbowError, Vectors

from helpers import SAMPLE, assert_close, posix_only, run_cli, train_model, write_file


@posix_only
@pytest.mark.parametrize("force", [False, True])
def test_train_never_overwrites_input(force):
    text = SAMPLE.read_text()
    write_file("texts/c.txt", text), write_file("m.checkpoint", text), write_file("v.txt", "dog 1.0 2.0\n")
    Path("soft").symlink_to("texts/c.txt"), os.link("texts/c.txt", "hard")
    for corpus, options in [
        *(("texts/c.txt", {"output": name}) for name in ("texts/../texts/c.txt", "soft", "hard")),
        ("texts", {"output": "texts/c.txt"}),
        ("m.checkpoint", {"output": "m"}),
        (SAMPLE, {"output": "soft", "validation": "hard"}),
        (SAMPLE, {"output": "v.txt", "start_from": "v.txt"}),
    ]:
        with pytest.raises(CbowError, match="is an input") as error_info:
            cbow_gpu.train(corpus, force=force, **options)
        assert "--force" not in str(error_info.value)
    result = run_cli(
        "train", "-", "-o", "hard", "--force", prefix=("sh", "-c", '"$@" <soft', "sh"), expect_success=False
    )
    assert "is an input" in result.stderr and Path("texts/c.txt").read_text() == text


def test_model_file_is_replaceable_by_warm_start_but_not_by_export():
    first = train_model(output="m")
    assert train_model(start_from="m", output="m", force=True).record.origin == cbow_gpu.load("m").record.origin != ""
    with pytest.raises(CbowError, match="is a model"):
        first.vectors.export("m", force=True)
    first.vectors.export("v.tsv")
    for name, output in ("m", "m"), ("v.tsv", "v.tsv"), ("v.tsv", "v_metadata.tsv"):
        assert "is an input" in run_cli("export", name, output, "--force", expect_success=False).stderr


@pytest.mark.parametrize(
    ("corpus", "options", "advice"),
    [
        (SAMPLE.read_text(), {"sample": 1e-9}, "--sample 0"),
        ("a b\n" * 5, {"sample": 1e-4}, "--sample 0"),
        ("".join(f"a rare{i}\nb other{i}\n" for i in range(9)), {"phrases": True, "min_count": 5}, "--boundary none"),
        (SAMPLE.read_text(), {"stride": 10**6, "sample": 0}, "--stride"),
    ],
    ids=range(4),
)
def test_train_writes_no_model_with_too_few_examples(corpus, options, advice):
    reports = []
    with pytest.raises(CbowError, match=f"examples.*no model was written.*{advice}"):
        train_model(write_file("text", corpus), output="model", progress=reports.append, **options)
    assert not Path("model").exists() and all(report.loss != 0 for report in reports)


def test_train_warns_when_vocabulary_is_below_max_vocab(caplog):
    train_model(max_vocab=300, min_count=5)
    assert "fewer than --max-vocab 300" in caplog.text
    caplog.clear()
    assert len(train_model(max_vocab=300).vocabulary) == 300 and not caplog.text


def centre_matrix_in_place(vectors):
    vectors.vectors -= vectors.vectors.mean(axis=0)


def edit_view_after_query(vectors):
    view = vectors.vectors[:, :8]
    vectors.most_similar("dog")
    view[:] = 0


def truncate_dimensions(vectors):
    vectors.vectors = vectors.vectors[:, :5].astype(float)


@pytest.mark.parametrize("edit", [centre_matrix_in_place, edit_view_after_query, truncate_dimensions])
@pytest.mark.parametrize("choice", ["input", "blend"])
def test_queries_and_saved_file_reflect_matrix_edit(edit, choice):
    model = train_model(vectors=choice)
    vectors, weights = model.vectors, model.weights["inputs"].copy()
    before = vectors.most_similar("dog")
    edit(vectors)
    expected = Vectors(vectors.index_to_key, vectors.vectors.copy()).most_similar("dog")
    model.save("model")
    assert before != vectors.most_similar("dog") == expected == cbow_gpu.load("model").vectors.most_similar("dog")
    assert np.array_equal(model.weights["inputs"], weights)


def test_unsupported_edits_raise_or_have_no_effect():
    vectors = train_model(subwords=True).vectors
    before = vectors.most_similar("dog")
    vectors.get_normed_vectors()[:] = 0
    for edit in (
        lambda: random.Random(0).shuffle(vectors.index_to_key),
        lambda: vectors.index_to_key.sort(),
        lambda: centre_matrix_in_place(vectors),
        lambda: truncate_dimensions(vectors),
    ):
        with pytest.raises((CbowError, ValueError), match=r"cannot be changed|read-only"):
            edit()
    with pytest.raises(TypeError, match="does not support item deletion"):
        del vectors.key_to_index["dog"]
    copy.copy(vectors.index_to_key).sort()
    assert vectors.most_similar("dog") == before == pickle.loads(pickle.dumps(vectors)).most_similar("dog")


def test_out_of_vocabulary_vector_has_typical_norm():
    vectors = train_model(subwords=True, vectors="blend", epochs=30, sample=0).vectors
    assert_close(np.linalg.norm(vectors["Wednesdey"]), np.linalg.norm(vectors.vectors, axis=1).mean(), 0.2)


@pytest.mark.parametrize("invalid_count", [-1, 2.5, ["dog"], True], ids=str)
def test_count_parameters_reject_invalid_values(model_path, invalid_count):
    model = cbow_gpu.load(model_path)
    for run_query in (
        lambda: model.predict("the _", topn=invalid_count),
        lambda: model.continue_text("the", invalid_count),
        lambda: model.vectors.most_similar("dog", topn=invalid_count),
        lambda: model.vectors.most_similar("dog", restrict_vocab=invalid_count),
        lambda: model.vectors.most_similar_cosmul("dog", restrict_vocab=invalid_count),
        lambda: model.vectors.evaluate_word_pairs(write_file("pairs", "dog cat 1\n"), invalid_count),
    ):
        with pytest.raises(CbowError, match="must be a non-negative integer"):
            run_query()


def test_concurrent_runs_restore_blas_thread_counts():
    def get_blas_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info()]

    train_model(head="softmax")  # loads every BLAS library that training uses
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = get_blas_thread_counts()
        list(pool.map(lambda epochs: train_model(head="softmax", threads=1, epochs=epochs), [2, 9, 20]))
        assert get_blas_thread_counts() == before
