"""Warm starts: preserving the old vectors, and projecting new words into their space."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu.nn.network import Network
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.runtime.errors import OptionError

from helpers import LIGHTHOUSE, SAMPLE, assert_close, train_model, write_file


@pytest.mark.parametrize("options", [{}, {"recipe": "tuned"}, {"subwords": True}, {"batch_size": 4}], ids=str)
def test_warm_start_adds_words_and_freeze_preserves_old_vectors(backend, options):
    old = train_model(output="old", tokenizer="words", **options).vectors
    warm_start_options = {"start_from": "old", "min_count": 1, "device": backend.device, "epochs": 2}
    warm_start_options["batch_size"] = options.get("batch_size")
    frozen, unfrozen = (
        cbow_gpu.train(LIGHTHOUSE, freeze=freeze, **warm_start_options).vectors for freeze in (True, False)
    )
    assert frozen.index_to_key[: len(old)] == old.index_to_key
    assert frozen.has_index_for("keeper") and not old.has_index_for("keeper")
    assert np.array_equal(frozen.vectors[: len(old)], old.vectors)
    assert (
        not np.array_equal(unfrozen["evening"], old["evening"])
        and unfrozen.vectors[old.get_index("queen")] @ old["queen"] > 0
    )


def test_freeze_preserves_vectors_or_rejects_changed_architecture():
    old = train_model(recipe="tuned", output="old").vectors
    for options in ({"recipe": "word2vec"}, {"window_kind": "skip-gram"}):
        new = cbow_gpu.train(LIGHTHOUSE, start_from="old", freeze=True, epochs=1, batch_size=8, **options).vectors
        assert np.array_equal(new.vectors[: len(old)], old.vectors)
    with pytest.raises(OptionError, match="--freeze requires the source's"):
        cbow_gpu.train(LIGHTHOUSE, start_from="old", freeze=True, head="softmax")


@pytest.mark.parametrize("options", [{"window_kind": "before"}, {"window": 3}, {"context": "concat"}], ids=str)
def test_warm_start_accepts_changed_window(options):
    old = train_model(recipe="tuned", output="old")
    new = cbow_gpu.train(LIGHTHOUSE, start_from="old", epochs=1, lr=1e-9, **options)
    assert_close(new.weights["inputs"][: len(old.vocabulary)], old.weights["inputs"], 1e-5)
    reset_table = "outputs" if options.get("context") == "concat" else "positions"  # its slots have changed
    assert np.abs(old.weights[reset_table]).max() > 1e-3
    assert_close(
        new.weights[reset_table] + 1,
        Network(CPU, new.settings, new.vocabulary.counts).initialize_weights()[reset_table] + 1,
        1e-6,
    )


def test_freeze_preserves_summed_softmax_vectors():
    old = train_model(head="softmax", vectors="sum", output="old").vectors
    new = cbow_gpu.train(LIGHTHOUSE, start_from="old", freeze=True, epochs=1).vectors
    assert np.array_equal(new.vectors[: len(old)], old.vectors)


def test_warm_start_accepts_vector_file():
    write_file("glove.txt", "dog 0.5 0.25 -1.0\nunicorn 1.0 2.0 3.0\n")
    vectors = cbow_gpu.train(SAMPLE, start_from="glove.txt", freeze=True).vectors
    assert vectors[["dog", "unicorn"]].tolist() == [[0.5, 0.25, -1], [1, 2, 3]] and "cat" in vectors
    with pytest.raises(OptionError, match="--dim must stay 3"):
        train_model(start_from="glove.txt")


HELD_OUT_WORDS = [f"w{number}" for number in range(64, 96)]  # one word from each topic of the circle corpus


@pytest.fixture(scope="module", name="source_directory")
def create_source_files(circle, tmp_path_factory):
    """Return a directory with a model trained without HELD_OUT_WORDS, and its exported vectors scaled by 0.01."""
    directory = tmp_path_factory.mktemp("source")
    lines = [
        [word for word in line.split() if word not in HELD_OUT_WORDS] for line in circle[0].read_text().splitlines()
    ]
    model = cbow_gpu.train(lines, recipe="tuned", dim=32, epochs=4, device="cpu", output=directory / "model")
    cbow_gpu.Vectors(list(model.vectors), 0.01 * model.vectors.read_only).export(directory / "exported")
    return directory


def continue_training(corpus, start_from, **options):
    return cbow_gpu.train(corpus, recipe="tuned", start_from=start_from, device="cpu", **options)


def read_first_lines(circle, line_count):
    return [line.split() for line in circle[0].read_text().splitlines()[:line_count]]


@pytest.mark.parametrize("old", ["model", "exported"])
def test_warm_start_on_small_shuffled_corpus_preserves_quality(circle, source_directory, old):
    before = cbow_gpu.load(source_directory / old).vectors
    shuffled = np.random.default_rng(0).permutation(np.ravel(read_first_lines(circle, 1000))).reshape(-1, 20)
    after = continue_training(shuffled, source_directory / old).vectors.truncate(len(before))
    assert after.evaluate_word_pairs(circle[1]).score > before.evaluate_word_pairs(circle[1]).score - 0.02 > 0.8
    assert np.median((after.get_normed_vectors() * before.get_normed_vectors()).sum(axis=1)) > 0.97


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("old", ["model", "exported"])
def test_new_vectors_match_old_neighbours_and_norms(circle, source_directory, old, freeze):
    before = cbow_gpu.load(source_directory / old).vectors
    after = continue_training(read_first_lines(circle, 2000), source_directory / old, freeze=freeze).vectors
    old_norm, retrained_norm, new_norm = (
        np.median(np.linalg.norm(rows, axis=1)) for rows in (before.vectors, after[list(before)], after[HELD_OUT_WORDS])
    )
    assert_close([retrained_norm, new_norm], [old_norm] * 2, 0.1)
    nearest = [ranking[0][0] for ranking in after.most_similar_batch(HELD_OUT_WORDS, restrict_vocab=len(before))]
    topic_distances = [
        (int(word[1:]) - int(other[1:]) + 16) % 32 - 16 for word, other in zip(HELD_OUT_WORDS, nearest, strict=True)
    ]
    assert np.median(np.abs(topic_distances)) <= 1
    assert (
        np.mean([word in HELD_OUT_WORDS for ranking in after.most_similar_batch(HELD_OUT_WORDS) for word, _ in ranking])
        < 0.3
    )


def test_new_head_is_fitted_before_old_rows_are_updated(circle, source_directory):
    model = continue_training(read_first_lines(circle, 2000), source_directory / "exported", epochs=1)
    assert model.record.losses[0] < 0.95 * model._build_network().estimate_initial_loss()


def test_total_counts_accumulate_across_warm_starts():
    single_run_counts = train_model(output="model").vocabulary.counts
    for _ in range(2):
        model = train_model(start_from="model", output="model", force=True)
    assert np.array_equal(cbow_gpu.load("model").vocabulary.total_counts, 3 * single_run_counts)
    assert np.array_equal(model.vocabulary.counts, single_run_counts)


def test_predict_ranks_word_absent_from_new_corpus():
    before = dict(train_model(SAMPLE, recipe="tuned", epochs=60, output="old").predict("the _ sleeps", 400))
    after = dict(cbow_gpu.train(LIGHTHOUSE, start_from="old", freeze=True).predict("the _ sleeps", 400))
    assert "dog" not in LIGHTHOUSE.read_text() and after["dog"] > before["dog"] / 3


@pytest.mark.parametrize("text", ["from Oslo to New_Delhi The end", "FROM OSLO to New Delhi. The End"])
def test_warm_start_normalises_text_to_source_keys(text):
    write_file("old.vec", "Oslo 0.9 0.1 0\nNew_Delhi 0.7 0.3 0\nthe 0 0.1 0.9\nfrom 0 1 0\nto 1 0 1\nend 1 1 1\n")
    for old in ("old.vec", "second"):
        model = cbow_gpu.train(write_file("trip", f"{text}\n" * 20), start_from=old, output="second", force=True)
        assert model.vocabulary.words == ["Oslo", "New_Delhi", "the", "from", "to", "end"]
        assert model.vocabulary.counts.tolist() == [20] * 6


def test_warm_start_preserves_case_of_ids():
    write_file("old.vec", "AB1 1 0\nCD2 0 1\n")
    assert "ab1" in cbow_gpu.train([["AB1", "ab1", "CD2"]] * 20, start_from="old.vec").vocabulary.words


def test_warm_start_rejects_edited_vectors():
    model = train_model(recipe="tuned")
    model.vectors.vectors = model.vectors.vectors[:, ::-1]
    model.save("rotated")
    with pytest.raises(OptionError, match="were edited"):
        train_model(start_from=Path("rotated"), freeze=True)


def test_warm_start_transfers_unknown_word_row():
    old = train_model(unknown=True, min_count=3, output="old").vocabulary
    new = train_model(LIGHTHOUSE, start_from="old", min_count=3).vocabulary
    assert new.earlier_counts[: len(old)].tolist() == old.counts.tolist() and new.counts[old.index["<unk>"]] > 0


def test_warm_start_refits_fitted_learning_rate():
    histories = np.random.default_rng(0).integers(300, size=(100, 10))
    assert cbow_gpu.train(np.tile(histories, (150, 1)), negatives=1, dim=16, output="old").settings.lr < 0.02
    assert cbow_gpu.train(histories, start_from="old").settings.lr == 0.05


def test_warm_start_inherits_explicit_settings_equal_to_fitted_values():
    histories = np.random.default_rng(0).integers(300, size=(100, 10))
    cbow_gpu.train(histories, lr=0.01, epochs=1, negatives=1, dim=16, output="items")
    wrapped = write_file(
        "wrapped.txt", "\n\n".join(textwrap.fill(line, 60) for line in SAMPLE.read_text().splitlines())
    )
    train_model(
        write_file("lines.txt", "the dog sleeps.\nthe cat sleeps.\n" * 50),
        recipe="tuned",
        boundary="line",
        output="text",
    )
    for _ in range(2):  # also through a model that has inherited them
        assert cbow_gpu.train(histories, start_from="items", output="items", force=True).settings.lr == 0.01
        assert (
            train_model(wrapped, recipe="tuned", start_from="text", output="text", force=True).settings.boundary
            == "line"
        )
    assert train_model(wrapped, recipe="tuned").settings.boundary == "paragraph"
