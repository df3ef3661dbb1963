"""Classification of a corpus's tokens as words or ids, from a sample at its start."""

import numbers
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import regex

from cbow_gpu.settings.stats import MISSING_VALUE_MARKERS, TokenKind

SAMPLE_COUNT, SAMPLE_LENGTH = 16, 2048  # characters
# Thresholds on the fraction of tokens that are words. Even sports reports and lab notes exceed 0.25.
MAX_WORD_FRACTION_IN_IDS, MIN_WORD_FRACTION_IN_TEXT = 0.1, 0.25
MAX_DELIMITED_FRACTION = 0.2  # of tokens that contain a delimiter. In prose, a space follows the delimiter
MAX_EVENT_COLUMNS = 12

_WORD = regex.compile(r"\W*\p{L}[\p{L}\p{M}'’.]*\W*|.*[^\0-\x7f].*")  # ids are ASCII
_TAGGED_WORD = re.compile(r"[A-Za-z][a-z']*[_/|][A-Z]{1,5}\$?")  # cat_NOUN
_DELIMITED_TOKEN = re.compile(r"(?!\W*\d{1,3}(,\d{3})+\D*$).*\w\"?[,;|]\"?\w")
_TIMESTAMP = re.compile(r"1\d{9}(\d{3}|\.\d+)?|[89]\d{8}|\d{4}-\d\d-\d\d.*|\d\d?/\d\d?/\d{4}")


def classify_text(text: str) -> TokenKind:
    step = max(SAMPLE_LENGTH, len(text) // SAMPLE_COUNT)  # evenly spaced: a book may start with a table of contents
    tokens = [token for start in range(0, len(text), step) for line in _sample_lines(text, start) for token in line]
    are_delimited = [bool(_DELIMITED_TOKEN.match(token[:200])) and not _is_word(token) for token in tokens]
    if tokens and fmean(are_delimited) > MAX_DELIMITED_FRACTION:
        return "separated"
    kind = classify_tokens(tokens)
    rows = _sample_lines(text, 0)[1:-1]  # excludes the header and the truncated last line
    return "events" if kind != "words" and _has_timestamp_column(rows) else kind


def classify_tokens(tokens: Sequence[Any]) -> TokenKind:
    texts = [str(token) for token in tokens if isinstance(token, str | numbers.Number) and token == token]
    are_words = [
        _is_word(text) for text in texts if any(map(str.isalnum, text)) and text.lower() not in MISSING_VALUE_MARKERS
    ]
    word_fraction = fmean(are_words) if are_words else 1
    return (
        "ids"
        if word_fraction <= MAX_WORD_FRACTION_IN_IDS
        else "mixed"
        if word_fraction < MIN_WORD_FRACTION_IN_TEXT
        else "words"
    )


def _sample_lines(text: str, start: int) -> list[list[str]]:
    return [tokens for line in re.split(r"[\n\0]", text[start : start + SAMPLE_LENGTH]) if (tokens := line.split())]


def _is_word(token: str) -> bool:
    return bool(_WORD.fullmatch(token) or _TAGGED_WORD.fullmatch(token))


def _has_timestamp_column(rows: list[list[str]]) -> bool:
    if len(rows) < 2 or len(set(map(len, rows))) > 1 or len(rows[0]) > MAX_EVENT_COLUMNS:
        return False
    return {all(map(_TIMESTAMP.fullmatch, column)) for column in zip(*rows, strict=True)} == {True, False}
