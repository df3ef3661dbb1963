"""The stages that read a corpus in parallel: decoding, splitting, interning and writing ids."""

import re
import threading
from itertools import batched
from unittest.mock import patch

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from cbow_gpu.corpus.corpus import build_corpus, scan_corpus
from cbow_gpu.corpus.documents import ReadOptions
from cbow_gpu.corpus.id_file import IdFile
from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.corpus.readers import open_documents
from cbow_gpu.corpus.scanning.buffers import Scratch
from cbow_gpu.corpus.scanning.interner import StringInterner
from cbow_gpu.corpus.scanning.splitting import Syntax, split_strings
from cbow_gpu.corpus.sources import convert_to_texts
from cbow_gpu.io import files
from cbow_gpu.runtime.threads import TASKS_PER_THREAD, map_ordered
from cbow_gpu.settings.schema import Settings

from helpers import SAMPLE, open_source, write_file


def read_corpus(source, threads=1, **options):
    settings = Settings(**{"tokenizer": "words", "min_count": 1} | options)
    return build_corpus(scan_corpus(open_source(source), settings, threads), settings, threads=threads)


def read_ids(ids):
    return np.concatenate(list(ids.iter_buffers()))


@given(
    text=st.text("a é€😀\r\n\ufeff", max_size=40),
    buffer_size=st.integers(1, 9),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_encode_utf8_matches_each_decoded_text(text, buffer_size, encoding):
    for decoded in files.decode_buffers("name", map(bytes, batched(text.encode(encoding), buffer_size))):
        assert files.encode_utf8(decoded) == decoded.encode()


def test_encode_utf8_reuses_decoded_bytes():
    buffer = "déjà vu".encode()
    assert files.encode_utf8(list(files.decode_buffers("name", [b"first ", buffer]))[1]) is buffer


@given(text=st.text("ab .\n\0\xa0àÂ", max_size=200))
def test_split_strings_matches_regular_expression(text):
    data = text.encode()
    starts, stops = split_strings(np.frombuffer(data, np.uint8), Syntax.from_separators(b" ", b".", True), Scratch())
    strings = [data[start:stop].decode() for start, stop in zip(starts, stops, strict=True)]
    assert strings == re.findall(r"[\n\0]|[abàÂ]+(?:\.[abàÂ]+)*", text)


def test_scan_splits_an_oversized_buffer_without_changing_the_ids(monkeypatch):
    """A batch of `texts=` can exceed 2 GiB, which the int32 offsets of a lookup cannot address."""
    settings, text = Settings(tokenizer="words", min_count=1), "déjà\xa0vu €uro one two\n" * 100
    batch_sizes, look_up_batch = [], StringInterner.look_up_batch

    def compute_fingerprint():
        stream = open_documents(convert_to_texts([text, text]), ReadOptions())
        return build_corpus(scan_corpus(stream, settings), settings).fingerprint

    def record_batch_size(interner, batch):
        batch_sizes.append(sum(map(len, batch)))
        return look_up_batch(interner, batch)

    expected = compute_fingerprint()
    monkeypatch.setattr("cbow_gpu.corpus.scanning.scan_text.BATCH_BYTES", 50)
    monkeypatch.setattr("cbow_gpu.corpus.scanning.scan_text.MAX_BUFFER_BYTES", 17)
    monkeypatch.setattr(StringInterner, "look_up_batch", record_batch_size)
    assert compute_fingerprint() == expected
    assert max(batch_sizes) < 100


def test_interner_distinguishes_strings_that_differ_in_any_byte():
    strings = [f"{'a' * index}b{'a' * (length - index - 1)}" for length in range(1, 30) for index in range(length)]
    interner = StringInterner(Syntax.from_separators(b" "))
    for _ in "insertion", "lookup":
        assert interner.encode_strings(" ".join(strings).encode()).tolist() == list(range(len(strings)))
    assert interner.get_strings(np.arange(len(strings))) == strings


def test_interner_numbers_string_once_when_lookups_overlap():
    interner = StringInterner(Syntax.from_separators(b" "))
    lookups = [interner.look_up_batch([batch]) for batch in (b"a b a", b"c b d")]
    assert [interner.insert_missing(lookup).tolist() for lookup in lookups] == [[0, 1, 0], [2, 1, 3]]


def test_scan_text_splits_batches_at_no_break_spaces():
    assert read_corpus(write_file("text", "one\xa0two\xa0" * 400_000)).token_count == 800_000


@pytest.mark.parametrize(("boundary", "separator"), [("line", r"\n"), ("paragraph", r"\n\n"), ("none", r"\0")])
@given(
    chunks=st.lists(st.sampled_from(["a ", "b ", "a—b—a—b—a ", "— ", "\n", "\n"]), max_size=40),
    batch_size=st.integers(1, 12),
    threads=st.sampled_from([1, 3]),
)
def test_write_ids_is_independent_of_batch_size_and_threads(boundary, separator, chunks, batch_size, threads):
    text = "".join(["a b ", *chunks])
    with patch("cbow_gpu.corpus.token_ids.ID_BUFFER_SIZE", batch_size):
        corpus = read_corpus(write_file("text", text), threads, boundary=boundary)
    lines = list(filter(None, (re.findall("[ab]", line) for line in re.split(separator, text))))
    expected = [row for line in lines for row in (*map(corpus.vocabulary.index.get, line), BREAK)]
    assert read_ids(corpus.ids).tolist() == expected
    assert corpus.max_line_length == max(map(len, lines))


@pytest.mark.parametrize("options", [{}, {"phrases": True}, {"radius": "line"}], ids=str)
def test_fingerprint_hashes_final_words_and_ids(options):
    corpus = read_corpus([SAMPLE, write_file("phrases", "new york\n" * 9)], **options)
    content = repr(corpus.vocabulary.words).encode() + read_ids(corpus.ids).tobytes()
    assert corpus.fingerprint == xxhash.xxh3_64_hexdigest(content)


@pytest.mark.parametrize("max_lead", [0, 1, 2, 4])
def test_id_file_read_slices_pads_with_breaks_and_hides_overwritten_ids(max_lead):
    overwritten = IdFile()
    overwritten.append(np.arange(5))
    ids = IdFile(b"", overwritten, max_lead)
    ids.append(np.array([5, 6]))
    ids.append(np.array([7]))
    padded = [BREAK] * 6 + [5, 6, 7] + [BREAK] * 9
    for width in 2, 5:
        assert ids.read_slices(np.arange(-6, 6), width).tolist() == [
            padded[start : start + width] for start in range(12)
        ]


def test_map_ordered_bounds_read_ahead():
    items, has_enough_items, threads = iter(range(100)), threading.Event(), 3
    limit = TASKS_PER_THREAD * threads

    def wait_for_read_ahead(item):
        if item == threads - 1:
            has_enough_items.set()
        assert has_enough_items.wait(20)
        return -item

    for index, result in enumerate(map_ordered(wait_for_read_ahead, items, threads)):
        assert result == -index
        assert 100 - items.__length_hint__() <= index + 1 + limit
