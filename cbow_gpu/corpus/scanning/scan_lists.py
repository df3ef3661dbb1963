"""Scanning of token lists. Here a chunk is one input token.

The tokens are joined into a byte string, which can be interned much faster than Python objects, and on other threads.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cbow_gpu.corpus.scanning.interner import Batch, StringInterner
from cbow_gpu.corpus.scanning.scanned import Chunks, ScannedCorpus
from cbow_gpu.corpus.scanning.splitting import Syntax
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.io.keys import Key, convert_to_key, is_missing
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import exhaust_iterator

JOIN_BATCH_SIZE = 1 << 13  # tokens; few enough that their strings stay in the CPU cache until joined and freed
BATCH_BYTES = 1 << 21  # large enough that a lookup takes longer than a thread's waits for the GIL

_SEPARATOR, _PLACEHOLDER_PREFIX, _LINE_END = "\x1f", "\x1e", "\n"
_PLAIN = re.compile(r"[^\0-\x1f\ud800-\udfff]+")


class _TokenEscaper(dict[Any, str]):
    """A mapping from tokens to their escaped form. Any token but a plain string becomes an index into `tokens`."""

    def __init__(self) -> None:
        self.tokens: list[Any] = []

    def __missing__(self, token: Any) -> str:
        if isinstance(token, str) and _PLAIN.fullmatch(token):
            self[token] = token
        else:
            self[token] = f"{_PLACEHOLDER_PREFIX}{len(self.tokens)}"
            self.tokens.append(token)
        return self[token]

    def unescape_token(self, chunk: str) -> Any:
        return self.tokens[int(chunk[1:])] if chunk[0] == _PLACEHOLDER_PREFIX else chunk


def scan_lists(
    sentences: Iterable[Iterable[Key]], tokenizer: Tokenizer, threads: int, unsplit_keys: Container[Key] = ()
) -> ScannedCorpus:
    """Intern and count the tokens of `sentences`, with `threads` worker threads.

    Each token is kept unchanged if it is in `unsplit_keys`, or else passed to `tokenizer`.
    """
    escaper = _TokenEscaper()
    batches = _iter_batches(_join_tokens(tokens, ends, escaper) for tokens, ends in _concatenate_sentences(sentences))
    interner, chunks = StringInterner(Syntax.from_separators(_SEPARATOR.encode())), Chunks()
    exhaust_iterator(chunks.append_batches(batches, interner, threads))
    numbers = np.arange(len(interner) + 1, dtype=np.int32)
    if tokenizer.name == "whitespace" and not tokenizer.stop_words and not escaper.tokens:
        return ScannedCorpus(chunks, Ragged(numbers, numbers[:-1]), interner.get_strings)  # each chunk is one word

    distinct_tokens = list(map(escaper.unescape_token, interner.get_strings(numbers[:-1])))
    words: defaultdict[Key, int] = defaultdict(itertools.count().__next__)
    chunk_tokens = [
        [words[word] for word in token_words]
        for token_words in _iter_token_words(distinct_tokens, tokenizer, unsplit_keys)
    ]
    word_list, starts = list(words), np.cumsum([0, *map(len, chunk_tokens)])
    tokens = np.fromiter(itertools.chain.from_iterable(chunk_tokens), np.int32)
    return ScannedCorpus(chunks, Ragged(starts, tokens), lambda numbers: [word_list[n] for n in numbers.tolist()])


def _iter_token_words(tokens: list[Any], tokenizer: Tokenizer, unsplit_keys: Container[Key]) -> Iterator[Sequence[Key]]:
    keys = [
        token if type(token) in (str, int) else None if is_missing(token) else convert_to_key(token) for token in tokens
    ]
    key_type = str if any(isinstance(key, str) for key in keys) else int
    for key in keys:
        if key is None or (tokenizer.stop_words and tokenizer.is_stop_word(str(key))):
            yield []
        else:
            yield (
                [key_type(key)]
                if tokenizer.name == "whitespace" or key in unsplit_keys
                else tokenizer.split_text(str(key))
            )


def _concatenate_sentences(sentences: Iterable[Iterable[Key]]) -> Iterator[tuple[list[Any], list[int]]]:
    """Yield batches of the tokens of `sentences`, with a line end after each sentence, and the line ends' indices."""
    tokens: list[Any] = []
    ends: list[int] = []
    for sentence in sentences:
        tokens += sentence if type(sentence) is list else copy_token_list(sentence)
        ends.append(len(tokens))
        tokens.append(_LINE_END)
        if len(tokens) >= JOIN_BATCH_SIZE:
            yield tokens, ends
            tokens, ends = [], []
    yield tokens, ends


def copy_token_list(sentence: Any) -> list[Any]:
    """Return `sentence` as a new list. A set is sorted, since its iteration order varies between runs."""
    if isinstance(sentence, set | frozenset):
        return sorted(sentence, key=str)
    if isinstance(sentence, str | bytes | dict):
        raise CbowError(
            f"Each sentence must be a list of tokens, got {repr(sentence)[:40]}. "
            "Split it first, or pass raw strings as texts=."
        )
    try:
        return list(sentence.tolist() if isinstance(sentence, np.ndarray) else sentence)
    except TypeError as error:
        raise _make_token_type_error(error) from error


def _join_tokens(tokens: list[Any], ends: list[int], escaper: _TokenEscaper) -> bytes:
    with suppress(TypeError, UnicodeEncodeError):
        data = _SEPARATOR.join(tokens).encode()
        if _are_tokens_plain(data, len(tokens) - len(ends), len(ends)):
            return data
    try:
        escaped = list(map(escaper.__getitem__, tokens))
    except TypeError as error:
        raise _make_token_type_error(error) from error
    for end in ends:
        escaped[end] = _LINE_END
    return _SEPARATOR.join(escaped).encode()


def _are_tokens_plain(data: bytes, token_count: int, line_end_count: int) -> bool:
    """Return whether all `token_count` tokens in `data` are non-empty and free of control characters.

    `data` also contains `line_end_count` line ends. A control character in a token increases the control byte count,
    and an empty token decreases the run count.
    """
    is_control = np.frombuffer(data, np.uint8) <= ord(_SEPARATOR)
    control_count, run_count = np.count_nonzero(is_control), np.count_nonzero(is_control[1:] > is_control[:-1])
    separator_count = token_count + line_end_count - 1
    return (control_count, run_count) == (separator_count + line_end_count, token_count)


def _iter_batches(texts: Iterable[bytes]) -> Iterator[Batch]:
    """Yield `texts` in batches of about BATCH_BYTES, split between tokens, even if the corpus is a single sentence."""
    pending = bytearray()
    for text in texts:
        pending += text
        while (split_index := pending.find(_SEPARATOR.encode(), BATCH_BYTES)) > 0:
            yield [bytes(pending[:split_index])]
            del pending[:split_index]
    yield [bytes(pending)]


def _make_token_type_error(error: TypeError) -> CbowError:
    return CbowError(f"Each sentence of corpus must be a list of strings or integers ({error}).")
