"""Tests of example generation and random sampling against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.nn.huffman import HuffmanTree
from cbow_gpu.nn.logistic import NegativeSampling
from cbow_gpu.nn.softmax import SampledSoftmax
from cbow_gpu.nn.windows import GROUP_SIZE, Windows
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.settings.schema import Settings

from helpers import assert_close, open_source


def list_examples(lines, **options):
    """Return the examples of one epoch over `lines`, as sorted (target, context) pairs."""
    settings = Settings(**{"min_count": 1, "sample": 0, "radius": "fixed"} | options)
    corpus = build_corpus(scan_corpus(open_source(lines), settings), settings)
    schedule, windows = Schedule(corpus, settings), Windows(CPU, settings, corpus.vocabulary.counts)
    examples = windows.generate_examples(schedule.read_blocks(0, range(schedule.block_count)))
    batch, words = windows.build_batch(examples, np.arange(len(examples.centres))), np.array(corpus.vocabulary.words)
    rows = zip(batch.targets, batch.words, batch.present, strict=True)
    return sorted((words[target], list(words[context[present]])) for target, context, present in rows)


LINES = st.lists(st.lists(st.integers(0, 9), max_size=150), max_size=5).map(lambda lines: [[1, 2], *lines])


@given(LINES, st.integers(1, 6))
def test_generate_examples_covers_every_word_and_stops_at_line_ends(lines, window):
    around = [
        (w, line[max(i - window, 0) : i] + line[i + 1 : i + 1 + window]) for line in lines for i, w in enumerate(line)
    ]
    before = [(w, line[i - window : i]) for line in lines for i, w in enumerate(line) if i >= window]
    pairs = [(word, [other]) for word, context in around for other in context]
    assert list_examples(lines, window=window) == sorted(example for example in around if example[1])
    assert list_examples(lines, window=window, window_kind="before") == sorted(before)
    assert list_examples(lines, window=window, window_kind="skip-gram") == sorted(pairs)


def generate_examples(token_count, **options):
    settings = Settings(**{"min_count": 1, "sample": 0} | options)
    corpus = build_corpus(scan_corpus(open_source([range(token_count)]), settings), settings)
    schedule, windows = Schedule(corpus, settings), Windows(CPU, settings, corpus.vocabulary.counts)
    return schedule, windows.generate_examples(schedule.read_blocks(0, range(schedule.block_count)))


def test_generate_examples_strides_group_members_and_shares_their_counter():
    schedule, examples = generate_examples(2**16)
    is_member = examples.counters == examples.counters[len(examples.counters) // 2]
    distances = np.diff(examples.tokens[examples.centres[is_member]])
    assert distances.tolist() == [schedule.block_size // GROUP_SIZE] * (GROUP_SIZE - 1)
    assert len(set(examples.first[is_member])) == 1 and np.ptp(np.flatnonzero(is_member)) == GROUP_SIZE - 1
    assert len(set(examples.counters)) == pytest.approx(2**16 / GROUP_SIZE, abs=1)


def test_schedule_reshuffles_blocks_each_epoch_except_for_softmax():
    schedule, _ = generate_examples(2**14)
    first, second = (schedule.locate_blocks(epoch, range(schedule.block_count)).starts for epoch in (0, 1))
    assert sorted(first) == sorted(second) and abs(np.corrcoef(first, second)[0, 1]) < 0.3
    assert abs(np.corrcoef(first, np.arange(len(first)))[0, 1]) < 0.3
    schedule, _ = generate_examples(2**14, head="softmax")
    assert (np.diff(schedule.locate_blocks(0, range(schedule.block_count)).starts) == schedule.block_size).all()


@pytest.mark.parametrize(("kind", "expected"), [("linear", [0.4, 0.3, 0.2, 0.1]), ("constant", [0.4] * 4)])
def test_schedule_computes_linear_and_constant_learning_rates(kind, expected):
    schedule, _ = generate_examples(2**14 - 1, lr=0.4, epochs=2, schedule=kind)
    rates = [
        schedule.locate_blocks(epoch, range(schedule.block_count)).rates[:: schedule.block_count // 2]
        for epoch in (0, 1)
    ]
    assert_close(np.concatenate(rates), expected, 1e-3)


def test_stride_starts_at_first_full_window():
    examples = list_examples([list(range(12))], window=3, window_kind="before", stride=4)
    assert examples == [(3, [0, 1, 2]), (7, [4, 5, 6]), (11, [8, 9, 10])]


def test_random_radius_is_uniform():
    sizes = [len(context) for _, context in list_examples([list(range(50)) * 400], window=4, radius="random")]
    assert_close(np.bincount(sizes)[2::2], [5000] * 4, 0.05)


def test_generate_examples_drops_rare_and_subsampled_words_before_windowing():
    line = [word for i in range(4000) for word in (0, 0, 0, 1 + i % 500, 1000 + i)]
    examples = list_examples([line], window=2, min_count=2, sample=0.01)
    ratio = 0.01 / 0.75
    assert_close(sum(target == 0 for target, _ in examples), 12_000 * (ratio**0.5 + ratio), 0.06)
    assert sum(len(context) < 4 for _, context in examples) == 4


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("exponent", [0.75, 0, -0.5])
def test_negative_sampling_matches_noise_distribution(size, exponent):
    counts = 100_000 // np.arange(1, size + 1)
    head = NegativeSampling(CPU, Settings(ns_exponent=exponent), counts)
    rows, signs = head.select_output_rows(np.zeros(400_000, int), np.arange(400_000, dtype=np.uint64))
    expected = counts**exponent / np.sum(counts**exponent) * rows[:, 1:].size
    assert np.abs((np.bincount(rows[:, 1:].ravel()) - expected) / np.sqrt(expected)).max() < 5
    assert np.array_equal(signs[:, 1:] == 0, rows[:, 1:] == 0)


def test_draw_samples_matches_expected_counts():
    head, sample_counts, expected_counts = (
        SampledSoftmax(CPU, Settings(negatives=8), np.ones(50)),
        np.zeros(50),
        np.zeros(50),
    )
    for counter in range(3000):
        samples, draw_count = head.draw_samples(np.array([counter], np.uint64))
        assert len(set(samples)) == 8
        sample_counts[samples] += 1
        expected_counts += 1 - (1 - head.probabilities) ** draw_count
    assert_close(sample_counts, expected_counts, 0.05)


def test_huffman_tree_has_optimal_code_lengths():
    _, codes = HuffmanTree(np.array([5, 45, 9, 16, 12, 13])).compute_paths()
    assert np.count_nonzero(codes, axis=1).tolist() == [4, 1, 4, 3, 3, 3]
