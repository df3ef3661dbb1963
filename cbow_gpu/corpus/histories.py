"""Item histories: a corpus read as one list of items per line, user or basket."""

from collections.abc import Iterator
from itertools import chain

import xxhash

from cbow_gpu.corpus.events.sets import iter_document_lines
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.readers import DocumentStream
from cbow_gpu.io.keys import Key, convert_to_keys


def iter_item_lists(stream: DocumentStream, reader: QueryReader) -> Iterator[list[Key]]:
    """Yield each non-empty line of `stream` as a list of keys. `reader` splits untokenized lines."""
    lines = (
        chain.from_iterable(stream.documents)
        if stream.is_tokenized
        else map(reader.split_words, iter_document_lines(stream.documents))
    )
    return filter(None, map(convert_to_keys, lines))


def iter_histories(stream: DocumentStream, reader: QueryReader, are_baskets: bool) -> Iterator[list[Key]]:
    """Yield each history in `stream` without stop words. Its last item is the prediction target.

    `reader` splits untokenized lines and defines the stop words. If `are_baskets`, unordered baskets are shuffled, so
    that the target of a sorted one is not always its highest id.
    """
    lines = iter_item_lists(stream, reader)
    histories = filter(
        None, ([item for item in line if not reader.tokenizer.is_stop_word(str(item))] for line in lines)
    )
    return map(_shuffle_basket, histories) if are_baskets and stream.is_unordered() else histories


def drop_last_items(stream: DocumentStream, reader: QueryReader, are_baskets: bool) -> DocumentStream:
    truncated = (history[:-1] for history in iter_histories(stream, reader, are_baskets))
    return stream._replace(documents=iter([truncated]), is_tokenized=True)


def _shuffle_basket(basket: list[Key]) -> list[Key]:
    """Return `basket` in a pseudo-random order that depends only on its items, so training and scoring agree."""
    seed = xxhash.xxh3_64_intdigest(ascii(sorted(map(str, basket))).encode())
    return sorted(basket, key=lambda item: xxhash.xxh3_64_intdigest(ascii(str(item)).encode(), seed))
