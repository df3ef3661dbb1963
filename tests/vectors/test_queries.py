"""Queries, evaluation and plots. gensim is the reference for queries and evaluation."""

import pickle
import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import cbow_gpu
from cbow_gpu import CbowError, Vectors, load
from cbow_gpu.vectors import plots

from helpers import ROOT, assert_close, write_file

KEYS = [f"{letter}{i}" for i in range(1500) for letter in ("wW" if i % 3 == 0 else "w")]
MATRIX = np.random.RandomState(0).normal(size=(len(KEYS), 6)).astype(np.float32)  # RandomState's stream is stable
COUNTS = np.arange(len(KEYS), 0, -1)
SMALL_SIZE = 320  # keys, for tests that record complete matrices
VECTORS = Vectors(KEYS, MATRIX, counts=COUNTS)


def make_small_vectors():
    return Vectors(KEYS[:SMALL_SIZE], MATRIX[:SMALL_SIZE].copy(), counts=COUNTS[:SMALL_SIZE])


def make_gensim_vectors(models, size=None):
    vectors = models.KeyedVectors(6)
    vectors.add_vectors(KEYS[:size], MATRIX[:size])
    vectors.expandos["count"] = COUNTS[:size].copy()
    return vectors


WORDS = ["w1", "w5", "w9", "w11"]
CALLS = {
    "most_similar": [
        ("w1",),
        (["w1", "w2"], ["w3"], 40),
        ([("w1", 0.3), ["w2", 2], MATRIX[5]], None, 5, 0, None, 100),
        ("w1", None, 5, 100),
        ("w150", None, 5, 100, 300),
        ("w1", None, None),
        ("w1", None, 0),
        ("w1", None, 3, 0, None, 0),
    ],
    "most_similar_cosmul": [(["w1", "w2"], ["w3"]), ("w1", None, None)],
    "similar_by_key": [("w1", 3, 50)],
    "similar_by_word": [("w1",), ("w1", None)],
    "similar_by_vector": [(MATRIX[9],)],
    "most_similar_to_given": [("w2", WORDS)],
    "similarity": [("w1", "w2")],
    "n_similarity": [(WORDS[:2], [*WORDS[2:], "missing"])],
    "relative_cosine_similarity": [("w1", "w2", 5)],
    "cosine_similarities": [(MATRIX[0], MATRIX[:5])],
    "distance": [("w1", "w2")],
    "distances": [("w1",), (MATRIX[3], WORDS)],
    "wmdistance": [(["w1", "w1", "w2", "missing"], WORDS), (WORDS[:1], WORDS, False), (["missing"], WORDS)],
    "rank": [("w1", "w2")],
    "closer_than": [("w1", "w2")],
    "rank_by_centrality": [([*WORDS, "missing"],), (WORDS, False)],
    "doesnt_match": [([*WORDS, "missing"],)],
    "get_mean_vector": [([*WORDS, "missing"], [1, 2, -3, 4, 5]), (["missing"],), (WORDS, None, False, True)],
    "get_vector": [("w1",), ("w1", True)],
    "get_index": [("w5",), ("missing", -1)],
    "get_vecattr": [("w5", "count")],
    "get_normed_vectors": [()],
    "has_index_for": [("w1",), ("missing",)],
    "vectors_for_all": [(["w5", "missing", "w1", "w5"],)],
    "add_vector": [("new", MATRIX[1])],
    "add_vectors": [(["new", "w1"], MATRIX[:2])],
    "__setitem__": [("w1", MATRIX[7]), (["new", "w1"], MATRIX[:2])],
    "__getitem__": [("w1",), (WORDS,)],
    "unit_normalize_all": [()],
}


def unpack_vectors(value):
    return [list(value.index_to_key), value.vectors] if hasattr(value, "index_to_key") else value


def find_changed_rows(vectors):
    """Return the length of `vectors`, followed by each row that differs from KEYS and MATRIX."""
    rows = enumerate(zip(*unpack_vectors(vectors), strict=True))
    return [len(vectors)] + [[i, key, row] for i, (key, row) in rows if key != KEYS[i] or any(row != MATRIX[i])]


def assert_nested_close(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_nested_close(*pair)
    elif isinstance(expected, str | None):
        assert actual == expected
    else:
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.filterwarnings("ignore:Adding single vectors")
@pytest.mark.parametrize("method", CALLS)
def test_method_matches_gensim_result_and_side_effects(gensim, method):
    def run_calls(make_vectors):
        pairs = [(make_vectors(), arguments) for arguments in CALLS[method]]
        return [
            [unpack_vectors(getattr(vectors, method)(*arguments)), find_changed_rows(vectors)]
            for vectors, arguments in pairs
        ]

    assert_nested_close(
        run_calls(make_small_vectors),
        gensim(lambda models: run_calls(partial(make_gensim_vectors, models, SMALL_SIZE))),
    )


def test_docs_list_every_gensim_method(gensim):
    page = (ROOT / "docs" / "gensim.md").read_text("utf-8")
    names = gensim(lambda models: list(vars(models.KeyedVectors)))
    calls = [name for name in names if not name.startswith("_") and "log_" not in name]
    assert [name for name in calls if not re.search(f"`{name}[`(]", page)] == []
    shared = {name for name in calls if callable(getattr(Vectors, name, None))}
    assert shared - set(CALLS) == {"save_word2vec_format", "evaluate_word_analogies", "evaluate_word_pairs"}


@pytest.mark.parametrize(
    ("arguments", "options"), [((None, True), {}), (("counts",), {}), ((), {"write_header": False})]
)
def test_save_word2vec_format_accepts_gensim_arguments(gensim, arguments, options):
    def load_with_gensim(models):
        vectors = models.KeyedVectors.load_word2vec_format("saved", *arguments, no_header=bool(options))
        return find_changed_rows(vectors), vectors.get_vecattr("w5", "count")

    make_small_vectors().save_word2vec_format("saved", *arguments, **options)
    changed, count = gensim(load_with_gensim, *sorted(Path().iterdir()))  # fails unless gensim read identical bytes
    saved = load("saved").vectors
    assert find_changed_rows(saved) == changed
    if "counts" in arguments:
        assert f"\nw5 {count}\n" in Path("counts").read_text()


@pytest.mark.parametrize(("name", "hint"), [("size", "dim"), ("iter", "epochs"), ("sentences", "the first argument")])
def test_train_suggests_replacement_for_legacy_gensim_option(name, hint):
    with pytest.raises(CbowError, match=f"Did you mean {hint}"):
        cbow_gpu.train(**{name: 5})


def test_pickle_stores_matrix_once():
    vectors = Vectors(KEYS, np.tile(MATRIX, 20))
    expected = vectors.most_similar("w1")
    assert len(data := pickle.dumps(vectors)) < 1.1 * vectors.vectors.nbytes
    assert pickle.loads(data).most_similar("w1") == expected


def test_most_similar_batch_equals_individual_queries():
    batch = VECTORS.most_similar_batch(KEYS[:30], topn=3)
    assert [list(dict(ranking)) for ranking in batch] == [
        list(dict(VECTORS.most_similar(key, topn=3))) for key in KEYS[:30]
    ]


def test_integer_key_is_not_row_index():
    vectors = Vectors([2, 0, 9], np.eye(3))
    assert vectors[0].tolist() == vectors["0"].tolist() == [0, 1, 0] and 1 not in vectors and 1 not in VECTORS


def test_lookup_normalises_query_and_suggests_spellings(model_path):
    vectors = load(model_path).vectors
    assert vectors.most_similar("King") == vectors.most_similar("king")
    with pytest.raises(KeyError, match="Did you mean 'queen'"):
        vectors["qeuen"]


@pytest.mark.parametrize("limit", [300_000, 900])
def test_evaluate_word_analogies_matches_gensim(gensim, limit):
    rng, lines = np.random.RandomState(1), []
    for number, (a, b, c) in enumerate(rng.choice(KEYS[:1200], (300, 3))):
        answer = VECTORS.most_similar([b, c], [a], restrict_vocab=900)[number % 2][0]
        lines += [f": part{number}"] * (number % 100 == 0) + [f"{a} {b} {c} {answer}"]
    path = write_file("questions", "\n".join([*lines, "w1 w2 w3 missing", "too few"]))

    def evaluate_with_gensim(models):
        score, sections = make_gensim_vectors(models).evaluate_word_analogies(path, limit)
        return score, [len(section["correct"] + section["incorrect"]) for section in sections[:-1]]

    score, covered = gensim(evaluate_with_gensim, path)
    result = VECTORS.evaluate_word_analogies(path, limit)
    assert 0.05 < result.score == score < 0.9 and (result.total, result.unusable) == (301, 1)
    assert [section.covered for _, section in result.sections] == covered


PAIRS = [(f"W{i}", f"w{i * 7 + 1}", i % 5 + 0.5) for i in range(1, 40)] + [("w1", "missing", 1.5)]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("# comment\n", "{}\t{}\t{}\n"),
        ("\ufeffWord 1,Word 2,Human (mean)\r\n", "{},{},{}\r\n"),
        ("", '"{}";"{}";{};;\n'),
        ("", "{}  {} {} \n\n"),
        ("word1\tword2\tPOS\tscore\tdeviation\n", "{}\t{}\tN\t{}\t0.3\n"),
        (",a,b,score\n", "3,{},{},{}\n"),
        ("Word 1,Word 2,Mean,1,2\n", "{},{},{},7,1\n"),
        ("", "{}\t{}\t{}\t7\t1\n"),
        ("word1,word2,frequency,sd,similarity\n", "{},{},40,0.3,{}\n"),
        ("\tword1\tword2\tconcreteness\tscore\n", "3\t{}\t{}\t1.5\t{}\n"),
        ("score,a,b\n", "{2},{0},{1}\n"),
        ("Rated pairs;;\r\n;;\r\nfirst;second;rating\r\n", "{};{};{}\r\n"),
        ("", "{}-n {}-v {}\n"),
    ],
)
def test_evaluate_word_pairs_matches_gensim_for_file_layout(gensim, header, line):
    clean = write_file("clean", "".join("{}\t{}\t{}\n".format(*pair) for pair in PAIRS))
    expected = gensim(lambda models: make_gensim_vectors(models).evaluate_word_pairs(clean)[1][0], clean)
    text = header + "".join(line.format(*pair) for pair in PAIRS)
    result = VECTORS.evaluate_word_pairs(write_file("pairs", text.replace(".", ",") if ";" in line else text))
    assert_close(result.score, expected, 1e-9)
    assert (result.covered, result.total, result.unusable) == (39, 40, 0)


def test_evaluate_word_pairs_detects_mean_column_without_header():
    expected = VECTORS.evaluate_word_pairs(write_file("clean", "".join("{} {} {}\n".format(*pair) for pair in PAIRS)))
    lines = (f"{a} {b} {score + i % 7} {score - i % 7} {score}\n" for i, (a, b, score) in enumerate(PAIRS))
    assert VECTORS.evaluate_word_pairs(write_file("raters", "".join(lines))) == expected


def test_evaluation_rejects_dataset_with_zero_coverage():
    for evaluate, text in (
        (VECTORS.evaluate_word_pairs, "w1 chat 1\n"),
        (VECTORS.evaluate_word_analogies, "w1 w2 w4 chat\n"),
    ):
        with pytest.raises(CbowError, match=r"Nothing in test is covered.*'chat'.*first keys are 'w0'"):
            evaluate(write_file("test", text))


@pytest.mark.parametrize("key", ["cat_NOUN", "cat|NOUN", "/c/en/cat", "ENTITY/Cat", "cat-n"])
def test_suggestions_include_tagged_and_prefixed_keys(key):
    with pytest.raises(KeyError, match=re.escape(f"Did you mean {key!r}")):
        Vectors(["cats", "cat_food", "wildcat", key], np.eye(4))["cat"]


def test_evaluation_counts_and_reports_unusable_lines(caplog):
    result = VECTORS.evaluate_word_pairs(write_file("pairs", "w1,w2,1\nw1,w3\nw2,w3,high\nw4,w5,2\nw4,w6,3\n"))
    assert (result.total, result.unusable) == (3, 2) and "2, 3" in caplog.text
    with pytest.raises(CbowError, match="no line with four words"):
        VECTORS.evaluate_word_analogies("pairs")


def test_plot_renders_labels_as_plain_text():
    keys = ["$x$", "[red]", "<b>&", "$\\frac{$"]
    plots.save_figure(Vectors(keys, MATRIX[:4]).plot("$x$"), Path("map.svg"), force=False)
    assert sorted(text.text for text in ElementTree.parse(Path("map.svg")).findall(".//{*}text")) == sorted(keys)


def test_most_similar_rejects_integer_as_negative():
    with pytest.raises(CbowError, match="topn=3"):
        Vectors(["a", "b", "3"], np.eye(3)).most_similar("a", 3)


def test_relative_cosine_similarity_of_a_zero_vector_is_nan():
    vectors = Vectors(["untrained", "a", "b"], np.array([[0, 0], [1, 0], [1, 1]]))
    assert np.isnan(vectors.relative_cosine_similarity("untrained", "a"))
