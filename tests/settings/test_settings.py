"""Tests of settings resolution, in order of precedence: user options, inherited, fitted, recipe defaults."""

from dataclasses import asdict

import pytest

from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.inheritance import inherit_from_model
from cbow_gpu.settings.recipes import RECIPES
from cbow_gpu.settings.resolve import resolve_settings, resolve_with_origins
from cbow_gpu.settings.stats import CorpusStats, VocabularyStats


def make_stats(token_count, word_count=50_000, max_line_length=40, **fields):
    return CorpusStats(
        token_count=token_count,
        vocabulary=VocabularyStats(word_count, word_count, token_count, max_line_length),
        **fields,
    )


LARGE, MEDIUM, SMALL = make_stats(17_000_000), make_stats(200_000, 4000), make_stats(900, 100)


@pytest.mark.parametrize(
    ("user_options", "inherited", "stats", "expected"),
    [
        ({}, {}, LARGE, {"dim": 160, "epochs": 5, "sample": 6e-5, "min_count": 5, "position_dims": 32, "lr": 0.08}),
        ({}, {}, LARGE, {"window": 11, "negatives": 6, "output_std": 0.12, "lr_exponent": 0.2}),
        ({}, {}, make_stats(5_600_000), {"epochs": 7, "sample": 1.4e-4, "window": 8, "negatives": 6}),
        ({}, {}, MEDIUM, {"dim": 96, "epochs": 17, "sample": 1.7e-3, "min_count": 5}),
        ({}, {}, SMALL, {"dim": 16, "epochs": 69, "min_count": 1, "position_dims": 6}),
        ({}, {}, make_stats(10**9), {"epochs": 2, "sample": 4e-5}),
        ({}, {}, make_stats(10**6, word_count=40), {"sample": 0.05, "dim": 16}),
        ({}, {"dim": 30}, LARGE, {"dim": 30, "position_dims": 10}),
        ({"dim": 60}, {"dim": 30}, LARGE, {"dim": 60, "position_dims": 20}),
        ({"recipe": "word2vec"}, {}, SMALL, {"dim": 100, "epochs": 5, "min_count": 5, "lr": 0.05, "window": 5}),
        ({}, {}, make_stats(900, is_tokenized=True), {"tokenizer": "whitespace"}),
        ({}, {"tokenizer": "ascii"}, make_stats(900, is_tokenized=True), {"tokenizer": "ascii"}),
        ({"window_kind": "skip-gram"}, {}, LARGE, {"context": "mean", "lr": 0.025}),
        ({"radius": "line"}, {}, LARGE, {"context": "mean", "window": 39}),
        ({"head": "softmax"}, {}, LARGE, {"vectors": "input", "batch_size": 128, "lr": 1.0}),
        ({"head": "softmax", "batch_size": 10}, {}, LARGE, {"lr": 0.3}),
        ({"head": "softmax"}, {"vectors": "sum"}, LARGE, {"vectors": "sum"}),
        ({}, {}, make_stats(9000, boundary="paragraph"), {"boundary": "paragraph", "spelling": True}),
        ({"recipe": "word2vec"}, {}, make_stats(9000, boundary="paragraph"), {"boundary": "line", "spelling": False}),
        ({"radius": "line"}, {}, make_stats(9000, max_line_length=5000), {"window": 1000}),
        ({}, {}, make_stats(9000, token_kind="ids"), {"recipe": "items", "min_count": 1, "spelling": False}),
        ({"tokenizer": "words"}, {}, make_stats(9000, token_kind="ids"), {"recipe": "tuned", "spelling": False}),
        ({}, {}, make_stats(9000, token_kind="ids", has_sets=True), {"window_kind": "around", "window": 16}),
        ({"radius": "random"}, {}, make_stats(9000, token_kind="ids", has_sets=True), {"window_kind": "before"}),
        ({"subwords": True}, {}, LARGE, {"spelling": False, "min_n": 4, "max_n": 5}),
        ({"subwords": True, "max_n": 3}, {}, LARGE, {"min_n": 3}),
        (
            {},
            {},
            CorpusStats(token_count=9000, vocabulary=VocabularyStats(900, 900, 9000, 9, 17_000_000)),
            {"epochs": 5},
        ),
        ({"epochs": 20}, {}, LARGE, {"lr": 0.04}),
        ({"epochs": 2}, {}, LARGE, {"lr": 0.08}),
        ({"epochs": 20, "lr": 0.1}, {}, LARGE, {"lr": 0.1}),
        ({"output_std": 0.0}, {}, LARGE, {"epochs": 13, "sample": 5e-5, "negatives": 3, "lr": 0.06, "lr_exponent": 0}),
        ({"head": "hierarchical-softmax"}, {}, LARGE, {"epochs": 13, "output_std": 0, "lr": 0.06}),
        ({"window_kind": "before"}, {}, LARGE, {"epochs": 13, "output_std": 0, "negatives": 3}),
        ({}, {"output_std": 0.0, "lr": 0.06}, LARGE, {"epochs": 13, "lr": 0.06}),
        ({"optimizer": "adagrad"}, {}, LARGE, {"lr": 0.2}),
        ({"recipe": "next-word", "head": "negative-sampling"}, {}, LARGE, {"batch_size": None, "lr": 0.05}),
        ({"recipe": "sampled-softmax"}, {}, make_stats(900, word_count=20), {"negatives": 10}),
    ],
    ids=str,
)
def test_resolve_settings_applies_layer_precedence(user_options, inherited, stats, expected):
    settings = asdict(resolve_settings(user_options, inherited, stats))
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize("recipe", RECIPES)
def test_resolve_settings_keeps_read_options_as_stats_are_added(recipe):
    initial, after_counting, final = (
        resolve_settings({"recipe": recipe}, {}, stats)
        for stats in (CorpusStats(), CorpusStats(token_count=900), SMALL)
    )
    assert (initial.tokenizer, initial.encoding) == (final.tokenizer, final.encoding)
    for name in ("min_count", "max_vocab", "unknown", "boundary", "phrases"):
        assert getattr(after_counting, name) == getattr(final, name)


def test_resolve_with_origins_records_each_layer():
    settings, origins = resolve_with_origins({"window": 8}, {"dim": 30, "window": 2}, MEDIUM)
    assert origins.keys() == asdict(settings).keys()
    assert [origins[name] for name in ("window", "dim", "epochs", "lr")] == ["user", "inherited", "fitted", "recipe"]


USER_OPTIONS = {"boundary": "none", "negatives": 9, "ns_exponent": -0.5, "window": 3, "lr": 0.01, "epochs": 77}


@pytest.mark.parametrize(
    ("old_options", "new_options", "expected"),
    [
        (USER_OPTIONS, {}, USER_OPTIONS | {"epochs": 17, "dim": 160}),
        ({"head": "softmax", "vectors": "sum"}, {"freeze": True}, {"head": "softmax", "vectors": "sum"}),
        (USER_OPTIONS, {"head": "sampled-softmax"}, {"negatives": 32, "lr": 1.0, "boundary": "none", "window": 3}),
        ({}, {"head": "hierarchical-softmax"}, {"vectors": "input"}),
        ({}, {"window_kind": "before"}, {"output_std": 0, "lr": 0.06, "epochs": 41}),
        ({}, {"window_kind": "skip-gram"}, {"context": "mean", "vectors": "blend", "lr": 0.025}),
        (USER_OPTIONS, {"recipe": "word2vec"}, {"window": 5, "negatives": 5, "boundary": "none", "vectors": "blend"}),
        ({}, {"recipe": "next-word"}, {"vectors": "input", "tokenizer": "text", "dim": 160}),
        ({"recipe": "word2vec"}, {"context": "positional"}, {"recipe": "word2vec", "window": 5}),
        ({"radius": "line"}, {"radius": "random"}, {"window": 8}),
    ],
    ids=str,
)
def test_inherit_from_model_keeps_compatible_settings(old_options, new_options, expected):
    settings = asdict(
        resolve_settings(
            new_options, inherit_from_model(*resolve_with_origins(old_options, {}, LARGE), new_options), MEDIUM
        )
    )
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("user_options", "stats", "pattern"),
    [
        ({}, make_stats(9000, token_kind="mixed"), "--recipe items"),
        ({"recipe": "next-word"}, make_stats(9000, max_line_length=3), "no line has 4 known words"),
        ({"head": "sampled-softmax", "negatives": 21}, make_stats(9000, word_count=20), "at most the vocabulary"),
    ],
    ids=str,
)
def test_resolve_settings_rejects_options_incompatible_with_corpus(user_options, stats, pattern):
    with pytest.raises(CbowError, match=pattern):
        resolve_settings(user_options, {}, stats)
