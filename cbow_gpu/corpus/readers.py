"""Conversion of each source type to a document stream. All later stages are independent of the source type."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cbow_gpu.corpus import token_kinds
from cbow_gpu.corpus.documents import Documents, ReadOptions, ReadReport
from cbow_gpu.corpus.events.sets import are_lines_sorted, iter_document_lines, split_line
from cbow_gpu.corpus.file_reader import FileReader
from cbow_gpu.corpus.scanning.scan_lists import copy_token_list
from cbow_gpu.corpus.sharding import Shard
from cbow_gpu.corpus.sources import Files, Source, Texts, TokenLists
from cbow_gpu.corpus.table_cells import cells_to_documents, iter_cells
from cbow_gpu.io.tables.table import Table, select_columns
from cbow_gpu.runtime.errors import CbowError, OptionError
from cbow_gpu.settings.stats import TokenKind

SINGLE_SHARD = Shard()
SAMPLE_CHARACTER_COUNT, SAMPLE_TOKEN_COUNT = 1 << 18, 5000  # sample sizes for classifying tokens as words or ids


class DocumentStream(NamedTuple):
    """The documents of an opened source, with the properties detected from a sample of them."""

    documents: Iterator[Any]  # of `Documents`: all text, or all token lists
    is_tokenized: bool
    token_kind: TokenKind
    report: ReadReport  # complete once the documents have been read
    is_unordered: Callable[[], bool] = lambda: False  # whether the sampled lines are Python sets, or are sorted


def open_documents(source: Source, options: ReadOptions, shard: Shard = SINGLE_SHARD) -> DocumentStream:
    if (options.columns or options.group_by) and not isinstance(source, Files | Table):
        option = "--column" if options.columns else "--group-by"
        raise OptionError(f"{option} has no effect on a corpus that is not a table. Remove it, or pass a table.")
    report = ReadReport()
    documents = _read_documents(source, options, shard, report)
    first = next(documents, "")
    is_tokenized = not isinstance(first, str)
    checked: Iterator[Any] = _check_uniform_type(itertools.chain([first], documents), is_tokenized)
    if options.separator and not is_tokenized:
        baskets = (split_line(line, options.separator) for line in iter_document_lines(checked))
        return _open_token_lists(baskets, report)._replace(token_kind="ids")
    if options.separator or options.group_by:
        return DocumentStream(checked, True, "ids", report)
    if is_tokenized:
        return _open_token_lists(itertools.chain.from_iterable(checked), report)
    return _open_text(checked, report)


def _open_token_lists(lists: Iterator[Any], report: ReadReport) -> DocumentStream:
    first = list(itertools.islice(lists, 1))
    are_sets = any(isinstance(tokens, set | frozenset) for tokens in first)
    # The lists are copied because a generator may yield the same list object repeatedly.
    sample = _take_sample(map(copy_token_list, itertools.chain(first, lists)), SAMPLE_TOKEN_COUNT)
    lines = [tokens[:SAMPLE_TOKEN_COUNT] for tokens in sample]
    kind: TokenKind = "ids" if are_sets else token_kinds.classify_tokens(list(itertools.chain.from_iterable(lines)))
    return DocumentStream(iter([sample, lists]), True, kind, report, lambda: are_sets or are_lines_sorted(lines))


def _open_text(buffers: Iterator[str], report: ReadReport) -> DocumentStream:
    sample = _take_sample(buffers, SAMPLE_CHARACTER_COUNT)
    text = "".join(sample)

    def is_unordered() -> bool:
        lines = [line.split() for line in iter_document_lines([text[:SAMPLE_CHARACTER_COUNT]])]
        return are_lines_sorted(lines[:-1])  # the last line may be truncated

    return DocumentStream(
        itertools.chain(sample, buffers), False, token_kinds.classify_text(text), report, is_unordered
    )


def _take_sample(items: Iterator[Any], size: int) -> list[Any]:
    """Consume and return the first `items`, until their lengths, plus 1 per item, sum to at least `size`."""
    sample = []
    for item in items:
        sample.append(item)
        if (size := size - 1 - operator.length_hint(item)) <= 0:
            break
    return sample


def _read_documents(source: Source, options: ReadOptions, shard: Shard, report: ReadReport) -> Iterator[Documents]:
    if options.group_by:
        from cbow_gpu.corpus.events.grouping import group_events

        # A user's events can be in any file, so each rank reads all files and keeps only the users in its shard.
        assert isinstance(source, Files | Table)
        rank_report = report if shard.rank == 0 else ReadReport()
        tables = FileReader(source, options, rank_report).iter_tables() if isinstance(source, Files) else [source]
        return group_events(tables, options, shard, rank_report)
    if isinstance(source, Files):
        return FileReader(source, options, report).iter_documents(shard)
    if isinstance(source, TokenLists):
        return iter([shard.select_items(source.lists)])
    if isinstance(source, Texts):
        return cells_to_documents(shard.select_items(source.texts), "texts=")
    report.columns = dict.fromkeys(select_columns(source, options.columns))
    return cells_to_documents(shard.select_items(iter_cells(source, list(report.columns))), source.name)


def _check_uniform_type(documents: Iterator[Documents], is_tokenized: bool) -> Iterator[Documents]:
    for batch in documents:
        if isinstance(batch, str) == is_tokenized:
            expected, actual = ("token lists", "a string") if is_tokenized else ("strings", "a token list")
            raise CbowError(
                f"The corpus mixes texts and lists of tokens: got {actual} after {expected}. "
                "Pass only strings, or only token lists."
            )
        yield batch
