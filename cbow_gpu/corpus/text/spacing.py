"""Rejection of text without spaces between words, in which entire clauses would be tokenized as words."""

import logging
import re
from collections.abc import Iterable, Iterator

import regex

from cbow_gpu.runtime.errors import CbowError

log = logging.getLogger(__name__)

ERROR_FRACTION, WARNING_FRACTION = 0.2, 0.02  # of the corpus
EARLY_CHECK_LENGTH = 1 << 24  # characters after which the check may fail without reading the remaining corpus
SAMPLE_COUNT, SAMPLE_LENGTH = 32, 256  # per buffer

# Runs longer than any word in these scripts. Katakana is excluded because its loanwords are long.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}]{7,}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{24,}")
_CANDIDATE_RUN = re.compile(r"[\u0e00-\U0010ffff]{7,}")  # fast prefilter: Thai has the lowest of those code points


def check_word_spacing(buffers: Iterable[str]) -> Iterator[str]:
    unspaced_length = total_length = 0.0
    for text in buffers:
        unspaced_length += 0 if text.isascii() else _estimate_unspaced_fraction(text) * len(text)
        total_length += len(text)
        if total_length > EARLY_CHECK_LENGTH:
            _check_unspaced_fraction(unspaced_length / total_length)
        yield text
    _check_unspaced_fraction(fraction := unspaced_length / max(total_length, 1))
    if fraction > WARNING_FRACTION:
        log.warning("About %.0f%% of the corpus has no spaces between its words.", 100 * fraction)


def _estimate_unspaced_fraction(text: str) -> float:
    starts = range(0, len(text), max(SAMPLE_LENGTH, len(text) // SAMPLE_COUNT))
    sample = " ".join(text[start : start + SAMPLE_LENGTH] for start in starts)
    return sum(map(len, _UNSPACED.findall(" ".join(_CANDIDATE_RUN.findall(sample))))) / len(sample)


def _check_unspaced_fraction(fraction: float) -> None:
    if fraction > ERROR_FRACTION:
        raise CbowError(
            f"{fraction:.0%} of the corpus is in a script without spaces between words, so entire clauses would become "
            "tokens. Segment it first, with a tool such as jieba, MeCab or PyThaiNLP."
        )
